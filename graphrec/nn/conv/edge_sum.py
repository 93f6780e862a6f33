"""The aggregation of edge features."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.graph import EdgeBlock, EdgeList
from graphrec.nn.conv.base import Edges, GraphLayer, to_adjacency


class EdgeFeatureSum(GraphLayer):
    r"""Sums the features of each field node's incoming edges: :math:`a_i = \sum_j e_{ij}`.

    Shapes: `features[batch, pairs, channels]` belong to the (target, source) fields `pairs[pairs, 2]`, and other edges
    have none; `[batch, fields, channels]` out.
    """

    def __init__(self, num_fields: int) -> None:
        super().__init__()
        self.num_fields = num_fields

    def forward(self, features: Tensor, pairs: Tensor, edges: Edges) -> Tensor:
        size, (target, source) = self.num_fields, pairs.unbind(1)
        edges = to_adjacency(edges, features.new_empty(features.size(0) * size, 0))
        fields = torch.arange(size, device=pairs.device)
        if isinstance(edges, EdgeBlock):
            active = fields if edges.fields is None else edges.fields
            node = torch.zeros_like(fields).scatter(0, active, fields[: len(active)])
            weight = edges.apply_edge_mask(features.new_ones(len(active), len(active)))[..., node[target], node[source]]
            incidence = (fields.unsqueeze(1) == target).to(features.dtype)
            return EdgeBlock().aggregate(self, incidence, features * weight.unsqueeze(-1))
        column = pairs.new_zeros(size, size).index_put(
            (target, source), torch.arange(len(pairs), device=pairs.device) + 1
        )
        messages = pad(features, (0, 0, 1, 0))[edges.edge_index[1] // size, edges.gather_field_pairs(column)]
        edges = EdgeList.from_index(edges.edge_index[1], edges.num_targets, edges.weight)
        return edges.aggregate(self, edges.create_unit_weights(messages), messages).unflatten(0, (-1, size))
