"""Scores along fitted item -> item edges."""

from typing import Self

import torch
from torch import Tensor

from graphrec.graph import CSRAdjacency, EdgeList
from graphrec.nn.conv.base import GraphLayer, to_adjacency
from graphrec.nn.interfaces import SupportsWarmStart

SENSITIVITY = 30.0


class TransitionConv(GraphLayer, SupportsWarmStart):
    r"""Raises the scores of the items that followed a query's recent items, along query <- item -> item.

    .. math:: s_{qi}' = s_{qi} + c \log(1 + 30 \sum_j 0.6^{p_{jq}} A_{ji})

    The `scale` :math:`c` is 0 until validation rows determine it.

    Shapes: `scores` is `[queries, items]` and is updated in place; `node_id` holds each source's index in
    `adjacency`, and `position` the edge values :math:`p`.
    """

    scale: Tensor
    position_decay = 0.6

    def __init__(self) -> None:
        super().__init__(explain=False)
        self.adjacency = CSRAdjacency()
        self.register_buffer("scale", torch.zeros(()))

    def reset_parameters(self) -> None:
        self.scale.zero_()

    def warm_start_from(self, previous: Self) -> None:
        self.scale.copy_(previous.scale)

    def forward(self, scores: Tensor, node_id: Tensor, edges: EdgeList | Tensor, position: Tensor) -> Tensor:
        if not self.scale:
            return scores
        item, query = to_adjacency(edges, scores).edge_index  # type: ignore[union-attr]
        paths = self.adjacency.get_out_edges(node_id[item])
        source, next_item = paths.edge_index
        pair = (query * scores.size(1))[source] + next_item
        # Sum each (query, item) pair's paths at one of them: no sorting, and no dense matrix to initialize.
        path = torch.arange(len(pair), device=pair.device, dtype=torch.int32)
        representative = path.new_empty(scores.numel()).scatter_(0, pair, path).index_select(0, pair)
        pairs = EdgeList(torch.stack([source, representative]), len(pair), paths.weight)
        total = pairs.degree((self.position_decay**position).index_select(0, source))
        return scores.view(-1).scatter_add_(0, pair, self.compress(total).mul_(self.scale)).view_as(scores)

    def compress(self, total: Tensor) -> Tensor:
        return total.mul_(SENSITIVITY).log1p_()


class NeighborConv(TransitionConv):
    r"""Raises the scores of the items that resemble a query's recent items.

    .. math:: s_{qi}' = s_{qi} + c \sqrt{\sum_j 0.7^{p_{jq}} A_{ji}}

    Shapes: as `TransitionConv`.
    """

    position_decay = 0.7

    def compress(self, total: Tensor) -> Tensor:
        return total.sqrt_()
