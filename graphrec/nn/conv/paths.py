"""Aggregation along two-hop paths through a large fitted graph."""

import torch
from torch import Tensor

from graphrec.graph import CSRAdjacency, EdgeList
from graphrec.graph.csr import build_csr
from graphrec.nn.conv.base import GraphLayer


class PathAggregation(GraphLayer):
    r"""Sums the paths query <- source -> target: :math:`y_{qt} = \sum_s w_{sq} a_{st}`.

    Shapes: `query_edges` lead from sources to queries and `edges` from sources to targets; `[queries, targets]` out.
    """

    def forward(self, query_edges: EdgeList | Tensor, edges: CSRAdjacency | Tensor) -> Tensor:
        if isinstance(query_edges, Tensor):
            query_edges = EdgeList(query_edges, int(query_edges[1].max()) + 1)
        if isinstance(edges, Tensor):
            num_sources, num_targets = (edges.amax(1) + 1).tolist()
            matrix = build_csr(edges[0].cpu(), edges[1].cpu(), (num_sources, num_targets))
            edges = CSRAdjacency().set_matrix(matrix).to(edges.device)
        (source, query), num_queries, weight = query_edges.edge_index, query_edges.num_targets, query_edges.weight
        if source.is_cpu and not self.explain and (weight is None or not weight.requires_grad):
            return edges.aggregate_groups(source, query, num_queries, weight)
        x = (torch.ones(len(source), device=source.device) if weight is None else weight).unsqueeze(1)
        paths = edges.get_out_edges(source, query, num_queries)
        return paths.aggregate(self, paths.create_unit_weights(x), x).view(num_queries, edges.num_targets)
