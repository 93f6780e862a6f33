"""Reads the edge weights on a field graph through hooks, so a model made of `graphrec.nn` layers needs no code here."""

import inspect
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from graphrec.graph import EdgeBlock, GraphBatch
from graphrec.models.click.base import ClickModel
from graphrec.nn import EdgeSelection, GraphAttention, GraphLayer, SimilarityAttention, WeightedAggregation
from graphrec.nn.conv.edge_sum import EdgeFeatureSum

BEFORE, AFTER = "before the threshold", "after the threshold"
SIMILARITY, ATTENTION, EFFECT = "similarity attention", "attention", "effect"
MATRICES = {  # A figure's name -> its title, its caption, and the matrices that share its color scale.
    "association": (
        "Association matrix",
        "The weight of each edge in message passing. It measures neither a pair's strength nor the evidence for it.",
        [BEFORE, AFTER],
    ),
    "similarity": ("Similarity attention", "Each field attends most to the fields least similar to it.", [SIMILARITY]),
    "attention": ("Attention", "How much each field attends to each other field.", [ATTENTION]),
}


def capture_layers(model: ClickModel, batch: GraphBatch) -> list[dict[str, Tensor]]:
    """Return each layer's matrices, as `[rows, target, source]` or, if all rows share one, `[target, source]`.

    EFFECT is what each edge adds to the logit in that layer, to first order.
    """
    num_nodes = len(model.node_names)
    edges = EdgeBlock.complete(num_nodes, model.device)
    layers: list[dict[str, Tensor]] = []
    scales: list[Tensor] = []

    def hook(layer: nn.Module, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]] | None:
        arguments = dict(inspect.signature(layer.forward).bind(*args, **kwargs).arguments)
        if arguments.get("edges") is not edges or isinstance(layer, EdgeFeatureSum):  # That one is a readout.
            return None
        if not (layers and isinstance(layer, SimilarityAttention)):  # That one belongs to the preceding layer.
            layers.append({})
            scales.append(torch.ones(batch.num_graphs, num_nodes, num_nodes, device=model.device, requires_grad=True))
        for name, weight in _get_edge_weights(layer, arguments).items():  # Heads and ensemble members are averaged.
            layers[-1][name] = edges.apply_edge_mask(weight.flatten(0, -4).mean(0) if weight.dim() > 3 else weight)
        return (), arguments | {"edges": EdgeBlock(edges.mask, scales[-1])}

    with ExitStack() as hooks, torch.enable_grad():
        for layer in model.modules():
            if isinstance(layer, GraphLayer) and layer.explain is not False:  # Edge scorers pass no messages.
                hooks.enter_context(layer.register_forward_pre_hook(hook, with_kwargs=True))
        logit = model(batch, edges).sum()
        gradients = torch.autograd.grad(logit, scales, materialize_grads=True) if scales else []
    return [layer | {EFFECT: gradient} for layer, gradient in zip(layers, gradients, strict=True)]


@torch.no_grad()
def _get_edge_weights(layer: nn.Module, arguments: dict[str, Any]) -> dict[str, Tensor]:
    match layer:
        case EdgeSelection():
            x, edges = arguments["x"], arguments["edges"]
            return {BEFORE: layer.get_association(x, edges, False), AFTER: layer.get_association(x, edges)}
        case SimilarityAttention():
            return {SIMILARITY: layer.get_attention(**arguments)[0]}
        case GraphAttention():
            return {ATTENTION: layer.get_attention(**arguments)}
        case WeightedAggregation() if arguments.get("weight") is not None:
            return {ATTENTION: arguments["weight"].detach()}
    return {}
