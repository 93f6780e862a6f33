"""PyG's own layers on graphrec's adjacencies."""

from torch import Tensor, nn
from torch_geometric.nn import MessagePassing

from graphrec.graph import EdgeBlock
from graphrec.nn.conv.base import Edges, to_adjacency


class PyGConv(nn.Module):
    """Calls `conv(x, edge_index)` for a PyG layer such as `SAGEConv`, and scales each message by its edge's weight.

    Shapes: node values in and out, `[batch, nodes, channels]` for an `EdgeBlock` and `[nodes, channels]` otherwise.
    """

    def __init__(self, conv: MessagePassing) -> None:
        super().__init__()
        self.conv = conv
        conv.explain = False  # An explainer's mask arrives as the edges' weights.

    def reset_parameters(self) -> None:
        self.conv.reset_parameters()

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        edges = to_adjacency(edges, x)
        if isinstance(edges, EdgeBlock):
            edges = edges.to_edge_list(x.size(0), x.size(1), x.size(1), x.device)
        weight = edges.weight

        def scale_messages(conv: MessagePassing, inputs: object, messages: Tensor) -> Tensor:
            if weight is None:
                return messages
            padded = nn.functional.pad(weight, (0, len(messages) - len(weight)), value=1)  # For appended self-loops.
            return (messages.movedim(0, -1) * padded).movedim(-1, 0)

        with self.conv.register_message_forward_hook(scale_messages):
            return self.conv(x.flatten(0, -2), edges.edge_index).unflatten(0, x.shape[:-1])
