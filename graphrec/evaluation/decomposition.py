"""A click model's logit as a sum of one term per node and one per kept edge of the field graph."""

import copy
from contextvars import ContextVar
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from graphrec.evaluation.scorer import validate_finite
from graphrec.graph import EdgeBlock, GraphBatch
from graphrec.models.click.base import ClickModel
from graphrec.nn import FirstOrder, NodeReadout, NodeSum

_probe: ContextVar[Tensor | None] = ContextVar("probe", default=None)  # Zeros, `[batch, nodes]`.


class LogitTerms(NamedTuple):
    """`nodes` and `pairs` sum to `logit`. All are float64 tensors on the CPU."""

    logit: Tensor  # [rows]
    nodes: Tensor  # [rows, fields + 1]. The last holds the constant, and the history's terms.
    pairs: Tensor  # [rows, pairs]
    error: Tensor  # [rows], of the midpoint rule. `pairs` include it, in proportion to their sizes.


class LogitDecomposer:
    """Splits the logit by two more passes, each with one gradient.

    Without edges the logit is a sum over nodes, whose terms hooks read. What the edges add to that is the integral of
    the gradient of their weights from 0 to 1. The midpoint rule is exact for products of up to two edges.

    Args:
        model: A result of `copy_with_probes`, or one of its heads.

    Attributes:
        pairs: The kept pairs of nodes, `[pairs, 2]`.
    """

    def __init__(self, model: ClickModel) -> None:
        self.model, kept = model, model.get_kept_mask()
        self.pairs = (kept | kept.T).triu(1).nonzero().contiguous()

    @torch.enable_grad()
    def decompose(self, batch: GraphBatch) -> LogitTerms:
        batch = batch if batch.cache is not None else replace(batch, cache={})  # The passes share the embeddings.
        model, edges, num_fields = self.model, self.model.get_edges(batch), len(self.model.fields)
        assert isinstance(edges, EdgeBlock) and edges.mask is not None
        weight = model.bias.new_full((batch.num_graphs, *edges.mask.shape), 0.5).requires_grad_()
        probe = model.bias.new_zeros(batch.num_graphs, len(model.node_names)).requires_grad_()
        components = torch.stack([*model.get_logit_components(batch).values()], -1)
        midpoint_logit = model(batch, replace(edges, weight=weight)) if len(self.pairs) else 0
        token = _probe.set(probe)
        try:
            isolated_logit = model(batch, remove_edges(edges))
        finally:
            _probe.reset(token)
        total = (isolated_logit + midpoint_logit).sum() + 0 * probe[0, 0]  # Differentiable even without any term.
        nodes, gradient = torch.autograd.grad(total, [probe, weight], materialize_grads=True)
        first, second = (self.pairs if edges.fields is None else torch.searchsorted(edges.fields, self.pairs)).T
        pairs = gradient[:, first, second] + gradient[:, second, first]
        components, isolated_logit, nodes, pairs = (
            validate_finite(x.detach().cpu()).double()
            for x in (components, isolated_logit, nodes[:, :num_fields], pairs)
        )
        logit, sizes = (components * model.calibration.cpu()).sum(-1), pairs.abs() + 1e-4
        error = logit - isolated_logit - pairs.sum(1)
        pairs += error.unsqueeze(1) * sizes / sizes.sum(1, keepdim=True)
        return LogitTerms(logit, torch.column_stack([nodes, logit - nodes.sum(1) - pairs.sum(1)]), pairs, error)


def copy_with_probes[M: nn.Module](model: M) -> M:
    """Return a copy with hooks, which shares the tensors of `model` and records no gradients for them."""
    frozen = {id(x): nn.Parameter(x.detach(), requires_grad=False) for x in model.parameters()}
    model = copy.deepcopy(model, frozen | {id(x): x for x in model.buffers()})
    for module in model.modules():
        if isinstance(module, FirstOrder | NodeReadout | NodeSum):
            module.register_forward_hook(add_probe)
    return model


def add_probe(module: nn.Module, args: tuple, output: Tensor) -> Tensor:
    """Add each node's term times the probe, whose gradient is then that term with its calibration."""
    if (probe := _probe.get()) is None:
        return output
    if isinstance(module, FirstOrder):
        return output + probe[:, : output.size(-1)] * output
    fields = args[1].fields if isinstance(module, NodeReadout) else None
    terms = module.score_nodes(args[0], fields) if isinstance(module, NodeReadout) else args[0]
    return output + (probe[:, slice(terms.size(-1)) if fields is None else fields] * terms).sum(-1)


def remove_edges(edges: EdgeBlock) -> EdgeBlock:
    """If the model's layers take a subset of the fields, they get only one, which saves their cost."""
    assert edges.mask is not None
    if edges.fields is None:
        return EdgeBlock(torch.zeros_like(edges.mask))
    return EdgeBlock(edges.mask.new_zeros(1, 1), fields=edges.fields[:1])
