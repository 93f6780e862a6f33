"""The loss of the click models."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import softplus

from graphrec.graph import GraphBatch


def compute_row_losses(logit: Tensor, batch: GraphBatch) -> Tensor:
    """Return the weighted log loss of `logit[..., rows]`."""
    assert batch.y is not None
    losses = softplus(logit) - batch.y * logit
    return losses if batch.weight is None else losses * batch.weight


def compute_click_loss(model: Any, batch: GraphBatch) -> Tensor:
    """Return the mean loss of a `ClickModel`'s ensemble members, with the gradient of their sum.

    The first-order term gets only the gradient of its own loss, so that overfitting members do not affect it.
    """
    additive, interactions = model.compute_first_order(batch), model.interactions(batch, model.get_edges(batch))
    logits = (additive.detach() if model.first_order else additive) + interactions
    losses = torch.atleast_2d(compute_row_losses(logits, batch))
    total = losses.sum(0) + compute_row_losses(additive, batch) if model.first_order else losses.sum(0)
    return losses.mean(0).detach() + total - total.detach()


def compute_multilabel_loss(model: Any, batch: GraphBatch) -> Tensor:
    """Return the sum of `compute_click_loss` over the heads of a `MultiLabelModel`. A NaN label has weight 0."""
    assert batch.y is not None
    labels = batch.y.T
    batch = replace(batch, cache={})
    weights = ~labels.isnan() * (1.0 if batch.weight is None else batch.weight)
    heads = zip(model.heads, labels.nan_to_num(), weights, strict=True)
    return torch.stack([compute_click_loss(head, replace(batch, y=y, weight=w)) for head, y, w in heads]).sum(0)
