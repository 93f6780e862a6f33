"""DCNv2 (Wang et al. 2021): full-rank cross layers beside an MLP."""

import torch
from torch import Tensor, nn

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import DeepConfig, DeepModel
from graphrec.transforms.statistics import DatasetStatistics


class DCNv2(DeepModel):
    def __init__(self, statistics: DatasetStatistics, config: DeepConfig) -> None:
        super().__init__(statistics, config)
        self.crosses = nn.ModuleList(nn.Linear(self.in_channels, self.in_channels) for _ in range(config.layers))
        self.head = nn.Linear(self.in_channels, 1)
        self.deep = self.create_mlp()

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        x = initial = self.states(batch).flatten(1)
        for cross in self.crosses:
            x = torch.addcmul(x, initial, cross(x))
        return (self.head(x) + self.deep(initial)).squeeze(1)
