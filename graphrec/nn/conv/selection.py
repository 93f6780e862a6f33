"""The layers of the edge-selection model."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from graphrec.nn.conv.base import Edges, GraphLayer, to_adjacency
from graphrec.nn.dense import FieldLinear
from graphrec.nn.interfaces import HasFastParameters

type AttentionMode = Literal["softmax", "sigmoid", "factorized", "none"]


class PairScore(GraphLayer):
    r"""An edge's score :math:`\mathrm{LeakyReLU}(a \cdot [h_i \| h_j])`, without materializing the pairs.

    Shapes: node values of `channels` in, edge values out.
    """

    def __init__(self, channels: int) -> None:
        super().__init__(explain=False)
        self.projection = nn.Linear(channels, 2, bias=False)

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        edges = to_adjacency(edges, x)
        target, source = (end.contiguous() for end in self.projection(x).split(1, dim=-1))
        return leaky_relu(
            edges.gather_target(target).squeeze(-1) + edges.gather_source(source).squeeze(-1), inplace=True
        )


class EdgeSelection(GraphLayer, HasFastParameters):
    r"""Aggregates along the edges that pass a threshold: :math:`a_i = \sum_j A_{ij} W_j x_j`.

    The association matrix :math:`A` is a learned matrix :math:`\alpha` over the fields, weighted per sample by the
    edge's score :math:`s_{ij}`, and cut at `threshold` :math:`\theta`. By `attention`:

    - `"softmax"` (the paper): :math:`A = \alpha \cdot \mathrm{softmax}_j(s)` where that exceeds :math:`\theta`.
    - `"sigmoid"`: :math:`A = \mathrm{relu}(\alpha - \theta) \cdot 2\sigma(s) / \sqrt{fields}`, with a symmetric
      :math:`\alpha`. There is no denominator through which a pruned neighbor could act.
    - `"factorized"`: the same with :math:`2\sigma(u \cdot x_i) \cdot 2\sigma(v \cdot x_j)` for :math:`2\sigma(s)`. It
      scales the nodes before and after one shared product, so no matrix per sample is materialized.
    - `"none"`: the same without the score, so that all samples share one matrix.

    With `threshold=None`, :math:`\alpha` stays 1. Zeros in the buffer `edge_mask` prune pairs. Ensemble members share
    :math:`\alpha`, and each has its own :math:`W`.

    Shapes: `x` (scored), `values` (propagated; default `x`) and the output are node values of `channels`.
    """

    edge_mask: Tensor

    def __init__(
        self,
        num_fields: int,
        channels: int,
        threshold: float | None = 0.0,
        attention: AttentionMode = "sigmoid",
        ensemble_size: int = 1,
    ) -> None:
        super().__init__()
        self.threshold, self.attention = threshold, attention
        self.alpha = nn.Parameter(torch.ones(num_fields, num_fields), requires_grad=threshold is not None)
        self.register_buffer("edge_mask", torch.ones(num_fields, num_fields))
        self.score = None if attention == "none" else PairScore(channels)
        self.transform = FieldLinear(num_fields, channels, channels, ensemble_size)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.score is not None and self.attention != "softmax":  # Every row starts with the shared matrix.
            self.score.projection.weight.data.zero_()
        self.alpha.data.fill_(1)
        self.edge_mask.fill_(1)

    def get_fast_parameters(self) -> list[Tensor]:
        return [self.alpha, *(self.score.parameters() if self.score and self.attention == "factorized" else [])]

    def get_node_gates(self, x: Tensor) -> tuple[Tensor, ...]:
        """Return each node's factors as a target and as a source, under factorized attention."""
        assert self.score is not None
        axes = max(-3, -x.dim()), -2  # Field-major, as the nodes are in memory.
        return (2 * self.score.projection(x.transpose(*axes)).sigmoid()).transpose(*axes).split(1, -1)

    def get_gate(self, apply_threshold: bool = True) -> Tensor:
        """Return the factor of the association matrix that all samples share, `[fields, fields]`."""
        alpha = self.alpha if self.attention == "softmax" else (self.alpha + self.alpha.T) / 2
        if not apply_threshold:
            return alpha
        return self.edge_mask * (alpha if self.attention == "softmax" else (alpha - (self.threshold or 0)).relu())

    def get_association(self, x: Tensor, edges: Edges, apply_threshold: bool = True) -> Tensor:
        """Return the weight of each edge."""
        edges = to_adjacency(edges, x)
        gate = edges.gather_field_pairs(self.get_gate(apply_threshold))
        if self.score is None:
            return gate / math.sqrt(len(self.alpha))
        if self.attention == "factorized":
            target, source = self.get_node_gates(x)
            return (
                gate
                / math.sqrt(len(self.alpha))
                * (edges.gather_target(target) * edges.gather_source(source)).squeeze(-1)
            )
        score = self.score(x, edges)
        if self.attention == "sigmoid":
            return gate * (2 / math.sqrt(len(self.alpha))) * score.sigmoid()
        weight = gate * edges.softmax(score)
        return weight * (weight > self.threshold) if apply_threshold and self.threshold is not None else weight

    def forward(self, x: Tensor, edges: Edges, values: Tensor | None = None) -> Tensor:
        edges = to_adjacency(edges, x)
        messages = self.transform(x if values is None else values, edges.fields)
        if self.attention != "factorized":
            return edges.aggregate(self, self.get_association(x, edges), messages)
        target, source = self.get_node_gates(x)
        gate = edges.gather_field_pairs(self.get_gate()) / math.sqrt(len(self.alpha))
        return edges.aggregate(self, gate, messages * source) * target


class SimilarityAttention(GraphLayer):
    r"""Counters over-smoothing by favoring unlike nodes: :math:`\sum_j \mathrm{softmax}_j(-\cos(x_i, x_j)) x_j`.

    The softmax runs over the node itself and its edges where `mask` is not zero. Pass no self-loops.

    Args:
        detach_attention: In training, pass no gradient through the cosines. That saves three of four backward products.

    Shapes: node values in and out; `mask` holds edge values.
    """

    def __init__(self, detach_attention: bool = False) -> None:
        super().__init__()
        self.detach_attention = detach_attention

    def get_attention(self, x: Tensor, edges: Edges, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the attention on each edge, and each node's attention on itself."""
        x = x.detach() if self.training and self.detach_attention else x
        edges, scale = to_adjacency(edges, x), 1 / torch.linalg.vector_norm(x, dim=-1, keepdim=True).clamp(min=1e-6)
        factor = (edges.gather_target(-scale) * edges.gather_source(scale)).squeeze(-1)
        weight = (edges.dot(x, x) * factor).exp()  # A cosine is bounded, so this cannot overflow.
        if mask is not None:
            weight = weight * mask
        self_weight = math.exp(-1)
        total = (edges.degree(weight) + self_weight).unsqueeze(-1)
        return weight / edges.gather_target(total).squeeze(-1), self_weight / total

    def forward(self, x: Tensor, edges: Edges, mask: Tensor | None = None) -> Tensor:
        edges = to_adjacency(edges, x)
        weight, self_weight = self.get_attention(x, edges, mask)
        return torch.addcmul(edges.aggregate(self, weight, x), self_weight, x)
