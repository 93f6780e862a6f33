"""Attention along edges."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from graphrec.graph.adjacency import compute_attention
from graphrec.nn.conv.base import Edges, GraphLayer, to_adjacency
from graphrec.nn.dense import MLP, Dropout


class GraphAttention(GraphLayer):
    r"""Multi-head attention within one set of nodes, with an optional bias on each edge.

    .. math:: x_i' = \Vert_h \sum_j \mathrm{softmax}_j(Q_h x_i \cdot K_h x_j / \sqrt{d} + b_{ij})\, V_h x_j

    Shapes: node values of `channels` in and out; `bias` holds edge values, shared or `[heads, ...]`.
    """

    def __init__(self, channels: int, heads: int = 1) -> None:
        super().__init__()
        if channels % heads:
            raise ValueError(f"channels ({channels}) must be a multiple of heads ({heads})")
        self.heads = heads
        self.query, self.key, self.value = (nn.Linear(channels, channels, bias=False) for _ in range(3))

    def split_heads(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).movedim(-2, 0)

    def get_attention(self, x: Tensor, edges: Edges, bias: Tensor | None = None) -> Tensor:
        """Return the attention on each edge, `[heads, ...]`."""
        edges, query, key = to_adjacency(edges, x), self.split_heads(self.query(x)), self.split_heads(self.key(x))
        return edges.apply_edge_mask(compute_attention(edges, query, key, bias))

    def forward(self, x: Tensor, edges: Edges, bias: Tensor | None = None) -> Tensor:
        if self.heads == 1:  # The two projections fold into one.
            query, key = x @ (self.query.weight.T @ self.key.weight), x
        else:
            query, key = self.query(x), self.key(x)
        query, key, value = map(self.split_heads, (query, key, self.value(x)))
        return to_adjacency(edges, x).attend(self, query, key, value, bias).movedim(0, -2).flatten(-2)


class AttentionBlock(nn.Module):
    """`GraphAttention` and an optional feed-forward step, each with a residual connection and layer normalization."""

    def __init__(self, channels: int, heads: int, dropout: float, feed_forward: bool = True) -> None:
        super().__init__()
        self.attention = GraphAttention(channels, heads)
        self.feed_forward = MLP(channels, 2 * channels, channels) if feed_forward else None
        self.norms = nn.ModuleList(nn.LayerNorm(channels) for _ in range(1 + feed_forward))
        self.dropout = Dropout(dropout)

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    def forward(self, x: Tensor, edges: Edges, bias: Tensor | None = None) -> Tensor:
        x = self.norms[0](x + self.dropout(self.attention(x, edges, bias)))
        return self.norms[1](x + self.dropout(self.feed_forward(x))) if self.feed_forward else x


class CrossAttention(GraphLayer):
    r"""Each candidate :math:`c_i` attends over its history :math:`e_j`, on bipartite edges.

    .. math:: \beta_{ij} = \mathrm{softmax}_j(s(c_i, e_j) + b_{ij}), \quad x_i' = \sum_j \beta_{ij} v_j

    `score="dot"` is :math:`Q_h c_i \cdot e_j / \sqrt{d}` per head; `"mlp"` is an MLP of
    :math:`[c_i + e_j \| c_i - e_j \| c_i e_j]`. A candidate without a history gets zeros.

    Shapes: `history` and `values` (default `history`) hold source values, `candidate` target values and `bias`
    edge values; the output is `[heads, ...]` of the targets.
    """

    def __init__(
        self, channels: int, heads: int = 1, score: Literal["dot", "mlp"] = "dot", explain: bool | None = None
    ) -> None:
        super().__init__(explain)
        self.heads, self.uses_mlp = heads, score == "mlp"
        self.score = (
            MLP(3 * channels, 128, 64, channels, heads) if self.uses_mlp else nn.Linear(channels, heads * channels)
        )

    def get_attention(self, history: Tensor, candidate: Tensor, edges: Edges, bias: Tensor | None = None) -> Tensor:
        """Return the attention on each edge, `[heads, ...]`, before `apply_edge_mask`."""
        edges = to_adjacency(edges, candidate)
        if not self.uses_mlp:
            query = self.score(candidate).unflatten(-1, (self.heads, -1)).movedim(-2, 0)
            return compute_attention(edges, query, history, bias)
        x_i, x_j = edges.gather_target(candidate), edges.gather_source(history)
        score = self.score(torch.cat([x_i + x_j, x_i - x_j, x_i * x_j], dim=-1)).movedim(-1, 0)
        return edges.softmax(score if bias is None else score + bias)

    def forward(
        self, history: Tensor, candidate: Tensor, edges: Edges, bias: Tensor | None = None, values: Tensor | None = None
    ) -> Tensor:
        edges = to_adjacency(edges, candidate)
        weight = self.get_attention(history, candidate, edges, bias)
        return edges.aggregate(self, weight, history if values is None else values)
