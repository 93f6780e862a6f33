"""Attentional factorization machines (Xiao et al. 2017): one softmax over all pairs weighs their products."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import on_graphs
from graphrec.models.click.fm import FM, FMConfig
from graphrec.nn import MLP
from graphrec.transforms.statistics import DatasetStatistics


class AFM(FM):
    def __init__(self, statistics: DatasetStatistics, config: FMConfig) -> None:
        super().__init__(statistics, config)
        self.score = MLP(config.dim, 16, 1)
        self.head = nn.Parameter(torch.full((config.dim,), float(len(self.fields))))  # The softmax averages the pairs.

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        states = self.states(batch)
        x = on_graphs(states, edges)[0]
        weight = self.score(edges.gather_target(x) * edges.gather_source(x)).squeeze(-1).clamp(-20, 20).exp()
        # As in any softmax layer, the weights of `edges` scale the messages only.
        total = replace(edges, weight=None).degree(weight).view(len(states), -1).sum(1).clamp(min=1e-12)
        return (x * self.aggregate(x, edges, weight)).reshape(states.shape).sum(1) @ self.head / total
