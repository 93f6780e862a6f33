"""Layers that sum their sources."""

import torch
from torch import Tensor, nn

from graphrec.graph import EdgeBlock, EdgeList
from graphrec.nn.conv.base import Edges, GraphLayer, to_adjacency
from graphrec.nn.dense import FieldLinear
from graphrec.nn.gru import GRUStep


class WeightedAggregation(GraphLayer):
    r"""The weighted sum, or mean, of each node's sources: :math:`a_i = \sum_j w_{ij} x_j`.

    Shapes: `x` holds source values and `weight` edge values (default 1); the output has one row per target.
    """

    def __init__(self, mean: bool = False, explain: bool | None = None) -> None:
        super().__init__(explain)
        self.mean = mean

    def forward(self, x: Tensor, edges: Edges, weight: Tensor | None = None) -> Tensor:
        edges = to_adjacency(edges, x)
        weight = edges.create_unit_weights(x) if weight is None else weight
        total = edges.aggregate(self, weight, x)
        return total / edges.degree(weight).clamp(min=1e-12).unsqueeze(-1) if self.mean else total


class GatedUpdate(GraphLayer):
    r"""A GRU step on the incoming messages: :math:`h_i' = \mathrm{GRU}(\sum_j m_j, h_i)`.

    Without `edges`, `messages` is already aggregated.

    Shapes: `messages`, `state` and the output are node values of `channels`.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.message_weight, self.state_weight = (nn.Parameter(torch.empty(3, channels, channels)) for _ in range(2))
        self.bias = nn.Parameter(torch.empty(3, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            parameter.data.uniform_(-1, 1).div_(parameter.size(-1) ** 0.5)

    def forward(self, messages: Tensor, state: Tensor, edges: Edges | None = None) -> Tensor:
        if edges is not None:
            edges = to_adjacency(edges, state)
            messages = edges.aggregate(self, edges.create_unit_weights(messages), messages).expand_as(state)
        # Nodes are independent from here on, so process them in memory order.
        axes = (max(-3, -state.dim()), -2)
        shape = state.transpose(*axes).shape
        a, h = (x.transpose(*axes).reshape(-1, *shape[-2:]) for x in (messages, state))
        return GRUStep.apply(a, h, self.message_weight, self.state_weight, self.bias).view(shape).transpose(*axes)


class NodeReadout(GraphLayer):
    r"""Scores each node, and sums a graph's nodes: :math:`y = \sum_i g(h_i)\, s_i(h_i)`.

    No map takes two nodes, so fields interact only along edges. `gated=False` omits :math:`g`.

    Shapes: node values of `channels` in; `edges` lead from nodes to graphs; one score per graph out.
    """

    def __init__(self, num_fields: int, channels: int, gated: bool = True, ensemble_size: int = 1) -> None:
        super().__init__(explain=False)
        self.score = FieldLinear(num_fields, channels, 2 if gated else 1, ensemble_size, gain=0.1)
        self.gated = gated

    def score_nodes(self, x: Tensor, fields: Tensor | None = None) -> Tensor:
        out = self.score(x, fields)
        return out[..., 0] * 2 * out[..., 1].sigmoid() if self.gated else out[..., 0]

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        edges = EdgeList(edges, int(edges[1].max()) + 1) if isinstance(edges, Tensor) else to_adjacency(edges, x)
        scores = self.score_nodes(x, edges.fields).unsqueeze(-1)
        out = edges.aggregate(self, edges.create_unit_weights(scores), scores)
        return out.flatten(-3 if isinstance(edges, EdgeBlock) else -2)
