"""A second first-order term, from each value's counts of clicks and non-clicks."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.graph import FieldValues
from graphrec.loader.base import subsample_rows
from graphrec.nn import NodeSum, SupportsWarmStart, WeightedAggregation
from graphrec.transforms.counts import (
    NUM_FEATURES,
    compute_count_features,
    count_labels,
    expand_to_values,
    fit_logistic_regression,
    get_regression_row_count,
    get_row_counts,
)
from graphrec.transforms.fields import gather_row_values
from graphrec.transforms.statistics import FieldSet


class CountFeatureEncoder(nn.Module, SupportsWarmStart):
    """A logistic regression on the count features of the field nodes, with weights shared by a field's values.

    Shapes: `FieldValues` in, `[batch]` logits out.
    """

    offsets: Tensor
    counts: Tensor
    pseudo_counts: Tensor
    weight: Tensor
    bias: Tensor

    def __init__(self, fields: FieldSet) -> None:
        super().__init__()
        self.sizes = [len(counts) for counts in fields.counts]
        self.register_buffer("offsets", torch.tensor([0, *self.sizes[:-1]]).cumsum(0), persistent=False)
        self.register_buffer("counts", torch.zeros(sum(self.sizes), 2))
        self.register_buffer("pseudo_counts", torch.ones(2))  # One click, and the non-clicks at the base rate.
        self.register_buffer("weight", torch.zeros(len(self.sizes) * NUM_FEATURES))
        self.register_buffer("bias", torch.zeros(()))
        self.mean = WeightedAggregation(mean=True, explain=False)
        self.node_sum = NodeSum()

    def compute_features(self, values: FieldValues, own_counts: Tensor | None = None) -> Tensor:
        """Return the node features `[batch, fields, NUM_FEATURES]`, without each row's `own_counts[batch, 2]`."""
        num_single = values.single.size(1)
        nodes = [
            self._encode(values.single + self.offsets[:num_single], None if own_counts is None else own_counts[:, None])
        ]
        for field, (codes, edges) in enumerate(values.get_value_edges(), num_single):
            x = self._encode(
                codes + self.offsets[field], None if own_counts is None else expand_to_values(own_counts, edges)
            )
            nodes.append(self.mean(x, edges).reshape(-1, 1, NUM_FEATURES))
        return torch.cat(nodes, dim=1)

    def _encode(self, index: Tensor, own_counts: Tensor | None) -> Tensor:
        counts = nn.functional.embedding(index, self.counts)
        if own_counts is not None:
            counts = (counts - own_counts).clamp(min=0)
        return compute_count_features(counts, self.pseudo_counts)

    def forward(self, values: FieldValues) -> Tensor:
        return self.node_sum((self.compute_features(values) * self.weight.view(-1, NUM_FEATURES)).sum(-1)) + self.bias

    def fit(self, dataset: Dataset, base_rate: float) -> None:
        rows = np.flatnonzero(dataset.events.split == TRAIN)
        self.counts.copy_(count_labels(dataset, rows, self.offsets, len(self.counts)))
        self.pseudo_counts[1] = (1 - base_rate) / max(base_rate, 1e-6) + 1e-6
        rows = subsample_rows(rows, get_regression_row_count(len(self.sizes)))
        row_counts = get_row_counts(dataset, rows)
        features = self.compute_features(gather_row_values(dataset, rows), row_counts)
        self.weight, self.bias = fit_logistic_regression(features.flatten(1), row_counts)

    def warm_start_from(self, previous: Self) -> None:
        for new, old in zip(self.counts.split(self.sizes), previous.counts.split(previous.sizes), strict=True):
            new[: len(old)] += old
        self.weight, self.bias, self.pseudo_counts = previous.weight, previous.bias, previous.pseudo_counts
