"""Logistic regression: a field graph without edges."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import ClickModel, FirstOrderConfig
from graphrec.transforms.statistics import DatasetStatistics


class LRConfig(FirstOrderConfig):
    first_order: Literal[True] = Field(True, description="Always true")


class LR(ClickModel):
    Settings = LRConfig
    has_static_shapes = True

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        return {key: value for key, value in super().defaults(statistics).items() if key in ("table_lr", "batch_size")}

    def get_kept_mask(self) -> Tensor:
        return torch.zeros_like(super().get_kept_mask())

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        return self.bias.new_zeros(batch.num_graphs)
