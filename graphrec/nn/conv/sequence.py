"""The layers of FCAN and TiSASRec."""

import math

import torch
from torch import Tensor, nn

from graphrec.graph import Adjacency
from graphrec.nn.conv.attention import GraphAttention
from graphrec.nn.conv.base import Edges, GraphLayer, to_adjacency
from graphrec.nn.dense import FieldLinear

MAX_GAP = 256


class AttributeProducts(GraphLayer):
    """Multiplies each attribute by the mean of its neighbors. Attention alone learns such crosses only slowly.

    Shapes: `[events, attributes, channels]` or `[events * attributes, channels]` in, `[events, channels]` out.
    """

    def __init__(self, num_attributes: int, channels: int) -> None:
        super().__init__(explain=False)
        self.project, self.out = FieldLinear(num_attributes, channels, channels), nn.Linear(channels, channels)

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        x, edges = self.project(nn.functional.layer_norm(x, x.shape[-1:])), to_adjacency(edges, x)
        weight = edges.create_unit_weights(x)
        mean = edges.aggregate(self, weight, x) / edges.degree(weight).clamp(min=1).unsqueeze(-1)
        return self.out((x * mean).reshape(-1, *self.project.weight.shape[1:3]).mean(1))


class GapAttention(GraphAttention):
    """Attention whose keys and values add an embedding of each edge's integer time gap, up to `MAX_GAP`.

    Shapes: as `GraphAttention`, with the edge values `gap` in place of a bias. No per-edge vector is built.
    """

    def __init__(self, channels: int, heads: int = 1) -> None:
        super().__init__(channels, heads)
        self.gap_key, self.gap_value = (nn.Parameter(torch.zeros(MAX_GAP + 1, channels)) for _ in range(2))

    def reset_parameters(self) -> None:
        super().reset_parameters()
        nn.init.zeros_(self.gap_key)
        nn.init.zeros_(self.gap_value)

    def get_gap_index(self, x: Tensor, edges: Adjacency, gap: Tensor) -> Tensor:
        """Return each edge's flat index into `[targets, gaps]`, as `[heads, edges]`."""
        target = torch.arange(math.prod(x.shape[:-1]), device=x.device).view(*x.shape[:-1], 1)
        return (edges.gather_target(target).squeeze(-1) * (MAX_GAP + 1) + gap).flatten().expand(self.heads, -1)

    def get_attention(self, x: Tensor, edges: Edges, gap: Tensor) -> Tensor:  # type: ignore[override]
        query = self.split_heads(self.query(x)).flatten(1, -2)
        by_gap = query @ (self.split_heads(self.gap_key).mT / query.size(-1) ** 0.5)
        bias = by_gap.flatten(1).gather(1, self.get_gap_index(x, to_adjacency(edges, x), gap))
        return super().get_attention(x, edges, bias.view(self.heads, *gap.shape))

    def forward(self, x: Tensor, edges: Edges, gap: Tensor) -> Tensor:  # type: ignore[override]
        edges, weight = to_adjacency(edges, x), self.get_attention(x, edges, gap)
        by_gap = weight.new_zeros(self.heads, math.prod(x.shape[:-1]), MAX_GAP + 1)
        by_gap = by_gap.flatten(1).scatter_add(1, self.get_gap_index(x, edges, gap), weight.flatten(1)).view_as(by_gap)
        out = edges.aggregate(self, weight, self.split_heads(self.value(x)))
        return (out + (by_gap @ self.split_heads(self.gap_value)).view_as(out)).movedim(0, -2).flatten(-2)
