"""The base class of the layers."""

from torch import Tensor
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.inits import reset

from graphrec.graph import Adjacency, CSRAdjacency, EdgeList

type Edges = Adjacency | CSRAdjacency | Tensor


class GraphLayer(MessagePassing):
    """A layer whose message is the source's value times the edge's weight.

    Args:
        explain: False exempts the layer from the edge masks of PyG's explainers, for edges other than the explained.
    """

    def __init__(self, explain: bool | None = None) -> None:
        super().__init__(aggr="sum", node_dim=-2)
        if explain is not None:
            self.explain = explain

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """PyG would generate code for TorchScript here, and leave a temporary file behind for each class."""

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    def message(self, x_j: Tensor, edge_weight: Tensor) -> Tensor:
        return edge_weight.unsqueeze(-1) * x_j


def to_adjacency(edges: Edges, target: Tensor) -> Adjacency:
    """Wrap a PyG `edge_index` whose target nodes have the values `target`, or expand a CSR adjacency."""
    if isinstance(edges, Tensor):
        return EdgeList(edges, target.size(-2))
    return edges.to_edge_list() if isinstance(edges, CSRAdjacency) else edges
