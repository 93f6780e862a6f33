"""Item-based nearest neighbors as a convolution."""

import torch
from torch import Tensor

from graphrec.nn.conv.base import Edges, GraphLayer, to_adjacency

INVERSE_TEMPERATURE = 4.5
SIMILARITY_OFFSET = 0.55
SHRINKAGE = 2.0  # Added to the sum of edge weights; shrinks the mean of a short history towards 0.


class ItemKNNConv(GraphLayer):
    r"""The similarity-weighted mean of the centered residuals in each candidate's history. Has no parameters.

    .. math:: y_i = \frac{\sum_j w_{ij} (r_j - \bar r_i)}{\sum_j w_{ij} + \lambda}, \quad
        w_{ij} = \mathrm{weight}_{ij} \exp(\beta (c_i \cdot e_j - s_0))

    Shapes: `history` and `residual` hold source values, `candidate` target values and `weight` edge values; the
    output has the channels of `residual` for each target.
    """

    def forward(
        self, history: Tensor, candidate: Tensor, edges: Edges, residual: Tensor, weight: Tensor | float = 1.0
    ) -> Tensor:
        edges = to_adjacency(edges, candidate)
        weight = (INVERSE_TEMPERATURE * (edges.dot(candidate, history) - SIMILARITY_OFFSET)).exp() * weight
        unit = torch.ones_like(weight)
        mean = edges.aggregate(self, unit, residual) / (edges.degree(unit).unsqueeze(-1) + SHRINKAGE)
        degree = edges.degree(weight).unsqueeze(-1)
        return (edges.aggregate(self, weight, residual) - degree * mean) / (degree + SHRINKAGE)
