"""The losses of next-item and next-place: a sampled softmax, and the binary loss of FCAN's paper."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from graphrec.graph import GraphBatch
from graphrec.graph import event_types as types
from graphrec.nn.precision import use_onednn

SHAPE_STEP = 64  # Sizes are rounded up to this, so that shapes repeat.


def compute_next_item_loss(model: Any, batch: GraphBatch) -> Tensor:
    states, items = model.encode(batch)
    target = batch[types.ITEM_TO_TARGET].adjacency.index

    def correct_logits(logits: Tensor) -> None:
        subtract_log_q(logits, batch[types.ITEM].log_q, target[:, :1])
        if model.config.exclude_seen:  # Items that are never ranked need not lose to the target.
            slot, item = batch[types.EVENT_TO_QUERY].adjacency.edge_index[0], batch[types.ITEM_TO_EVENT].adjacency.index
            is_seen = batch[types.EVENT_EDGES].adjacency.mask.flatten(0, 1).index_select(0, slot)
            target_logits = logits.gather(1, target)
            logits.scatter_add_(1, item.index_select(0, slot // item.size(1)), torch.where(is_seen, -torch.inf, 0.0))
            logits.scatter_(1, target, target_logits)

    if model.config.loss == "binary":
        negative = batch[types.ITEM_TO_NEGATIVE].adjacency.index
        positive_logit, negative_logit = ((states * items[index]).sum(-1) for index in (target[:, 0], negative))
        losses = softplus(-positive_logit) + softplus(negative_logit)
    else:
        losses = SoftmaxLoss.apply(states, items, target, batch[types.TARGET].weight, correct_logits)
    return losses if batch.weight is None else losses * batch.weight


def compute_basket_loss(model: Any, batch: GraphBatch) -> Tensor:
    """Return each target row's loss under the one distribution that the query of its basket predicts."""
    states, items = model.encode(batch)
    target, query = batch[types.ITEM_TO_TARGET].adjacency.index, batch[types.QUERY_TO_TARGET].adjacency.index[:, None]
    logits = (states @ items.T).float()
    correction = -batch[types.ITEM].log_q.repeat(len(states), 1)  # Then 0 for the items that a query brings itself.
    seen, owner = batch[types.ITEM_TO_QUERY].adjacency.edge_index
    correction[owner, seen] = -torch.inf if model.config.exclude_seen else 0.0
    if model.uses_visits:
        visits = batch[types.VISIT_TO_QUERY].adjacency.edge_index[1], batch[types.ITEM_TO_VISIT].adjacency.index
        logits = logits.index_put(visits, model.score_visits(batch, states, items).float(), accumulate=True)
        correction[visits] = 0.0
    correction[query, target] = 0.0
    if model.config.loss == "binary":
        negative = batch[types.ITEM_TO_NEGATIVE].adjacency.index
        losses = softplus(-logits[query[:, 0], target[:, 0]]) + softplus(logits[query[:, 0], negative])
    else:
        losses = -((logits + correction).log_softmax(1)[query, target] * batch[types.TARGET].weight).sum(1)
    return losses if batch.weight is None else losses * batch.weight


def compute_next_place_loss(model: Any, batch: GraphBatch) -> Tensor:
    """Return the cross-entropy over the candidates and the user's visits, which replace their candidates."""
    scores, visit_scores = model.compute_scores(batch)
    target = batch[types.CANDIDATE_TO_TARGET].adjacency.index
    logits = subtract_log_q(scores.float(), batch[types.CANDIDATE].log_q, target)
    target_logit = logits.gather(1, target).squeeze(1)
    if visit_scores is None:
        total = logits.logsumexp(1)
    else:
        visits, user = batch[types.VISIT], batch[types.VISIT_TO_USER].adjacency.edge_index[1]
        visit, candidate = batch[types.VISIT_TO_CANDIDATE].adjacency.edge_index
        total = logits.index_put((user[visit], candidate), logits.new_full((), -1e4)).logsumexp(1)
        visit_logits = visit_scores.float() - visits.log_q
        top = total.detach().scatter_reduce(0, user, visit_logits.detach(), "amax")
        total = top + (total - top).exp().index_add(0, user, (visit_logits - top[user]).exp()).log()
        target_logit = target_logit.index_add(0, user, visits.is_target * (visit_logits - target_logit[user]))
    return total - target_logit if batch.weight is None else (total - target_logit) * batch.weight


def subtract_log_q(logits: Tensor, log_q: Tensor, target: Tensor) -> Tensor:
    """Correct `logits` in place for the sampling of their columns, except at `target`, which is always present."""
    return logits.sub_(log_q).scatter_add_(1, target, log_q[target])


class SoftmaxLoss(torch.autograd.Function):
    """Cross-entropy of `states @ items.T`, in few passes over the logits, which `correct` may shift in place.

    Shapes: `target` and `weight` are `[rows, targets]`, and each row's weights sum to 1. One loss per row.
    """

    @staticmethod
    def forward(
        ctx: Any, states: Tensor, items: Tensor, target: Tensor, weight: Tensor, correct: Callable[[Tensor], None]
    ) -> Tensor:
        num_rows, ctx.num_items = len(states), len(items)
        states, items = _pad_rows(states), _pad_rows(items)
        with use_onednn():
            logits = (states @ items.T).float()
        logits[:, ctx.num_items :] = -torch.inf
        correct(logits[:num_rows, : ctx.num_items])
        probability = torch.softmax(logits, 1, out=logits)
        losses = -(probability.gather(1, target).clamp(min=1e-38).log() * weight).sum(1)
        ctx.save_for_backward(states.float(), items.float(), probability.scatter_add_(1, target, -weight))
        return losses

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (states, items, error), scale = ctx.saved_tensors, _pad_rows(grad.unsqueeze(1))
        with use_onednn():
            d_states, d_items = (error @ items) * scale, error.T @ (states * scale)
        return d_states[: len(grad)], d_items[: ctx.num_items], None, None, None


def _pad_rows(x: Tensor) -> Tensor:
    return torch.nn.functional.pad(x, (0, 0, 0, -len(x) % SHAPE_STEP))
