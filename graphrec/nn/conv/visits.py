"""STAM's layer for any candidate, and the layers for the places or items in a user's own history, which FCAN shares."""

import math
from typing import Self

import torch
from torch import Tensor, nn

from graphrec.graph import EdgeBlock
from graphrec.nn.conv.base import Edges, GraphLayer, to_adjacency
from graphrec.nn.dense import MLP
from graphrec.nn.interfaces import SupportsWarmStart

GAIN = 3.0  # The scores of a user's places lie many units apart, which small weights would be slow to reach.


class TransposedEdgeBlock(EdgeBlock):
    """A block whose edge values are source-major in memory: twice as fast where targets far outnumber sources."""

    def dot(self, target: Tensor, source: Tensor) -> Tensor:
        return (source @ target.mT).mT

    def softmax(self, score: Tensor) -> Tensor:
        return score.mT.softmax(-2).mT if self.mask is None else super().softmax(score)

    def degree(self, weight: Tensor) -> Tensor:
        return self.apply_edge_mask(weight).mT.sum(-2)


class CandidateMatching(GraphLayer):
    r"""Each candidate attends over the history, and scores the mean of its matches under that attention.

    .. math:: m_{ij} = c_i \cdot W h_j / \sqrt{d} + b_{ij}, \quad y_i = \sum_j \mathrm{softmax}_j(m_{ij})\, m_{ij}

    Shapes: `history` holds source values, `candidate` target values and `bias` edge values; one score per target.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.key = nn.Linear(channels, channels)

    def forward(self, history: Tensor, candidate: Tensor, edges: Edges, bias: Tensor) -> Tensor:
        edges = to_adjacency(edges, candidate)
        match = edges.dot(candidate, self.key(history) / math.sqrt(history.size(-1))) + bias
        return edges.degree(edges.softmax(match) * match)


class VisitCounts(GraphLayer):
    """Sums the check-in -> (user, place) messages. Shapes: `[edges, kernels]` in, `[visits, kernels]` out."""

    def __init__(self) -> None:
        super().__init__(explain=False)

    def forward(self, kernels: Tensor, edges: Edges, visits: Tensor) -> Tensor:
        """`visits` is any matrix with a row per target."""
        return to_adjacency(edges, visits).degree(kernels.T).T.contiguous()


class VisitScore(GraphLayer):
    """The edge update on user -> place: an MLP on a visit's attributes, the user's state and the place's vector.

    A first score pools the user's visits into a context, against which each visit's score is then corrected.

    Shapes: `counts`, `features` and `place` have a row per visit, and `state` one per user; `edges` lead from each
    visit, in order, to its user. `log_q` is each visit's log probability of being sampled. One score per visit.
    """

    def __init__(self, num_counts: int, num_features: int, channels: int, hidden_channels: int) -> None:
        super().__init__(explain=False)
        self.edge_projection = nn.Linear(2 * num_counts + num_features, hidden_channels)
        self.state_projection = nn.Linear(channels + num_counts, hidden_channels, bias=False)
        self.query_projection = nn.Linear(channels, channels)
        self.match_projection = nn.Linear(channels, hidden_channels, bias=False)
        width = hidden_channels // 2
        self.bottleneck, self.first_score = nn.Linear(hidden_channels, width), nn.Linear(width, 1)
        self.context_projection, self.correction = nn.Linear(width, width), MLP(width, width, 1)

    def forward(
        self, counts: Tensor, features: Tensor, place: Tensor, state: Tensor, edges: Edges, log_q: Tensor
    ) -> Tensor:
        edges = to_adjacency(edges, state)
        totals = edges.aggregate(self, (-log_q).exp(), counts)
        fractions = counts / edges.gather_target(totals + 0.5)
        # The constants bring each attribute near unit scale.
        x = self.edge_projection(torch.cat([(counts + 0.05).log_() / 2, fractions.sqrt_() * 3, features], 1))
        x = x + edges.gather_target(self.state_projection(torch.cat([state, totals.log1p() / 2], 1)))
        match = edges.gather_target(self.query_projection(state)) * place
        x = self.bottleneck(torch.addmm(x, match, self.match_projection.weight.T).relu_())
        score = GAIN * self.first_score(x.relu()).squeeze(1)
        context = self.context_projection(edges.aggregate(self, edges.softmax(score - log_q), x))
        return score + GAIN * self.correction((x + edges.gather_target(context)).relu_()).squeeze(1)


class VisitCalibration(nn.Module, SupportsWarmStart):
    """A linear function of a visit's score, its log count and its item's fitted features, with an intercept.

    `weights` pass the score alone until validation rows determine them.

    Shapes: `score`, `count` and the item's `code` have one entry per visit, as has the output.
    """

    weights: Tensor
    item_features: Tensor

    def __init__(self, num_codes: int, num_item_features: int) -> None:
        super().__init__()
        self.register_buffer("weights", torch.tensor([1.0] + [0.0] * (2 + num_item_features)))
        self.register_buffer("item_features", torch.zeros(num_codes, num_item_features))

    def warm_start_from(self, previous: Self) -> None:
        self.weights.copy_(previous.weights)

    def forward(self, score: Tensor, count: Tensor, code: Tensor) -> Tensor:
        terms = torch.stack([score, count.log1p(), torch.ones_like(score)], 1)
        return torch.cat([terms, self.item_features[code]], 1) @ self.weights
