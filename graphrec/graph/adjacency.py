"""Dense and COO adjacencies. A layer is written in their common operations, and so runs on both.

    |             | EdgeBlock (dense)                | EdgeList (COO)         |
    | node values | [*, batch, nodes, channels]      | [*, nodes, channels]   |
    | edge values | [*, batch, targets, sources]     | [*, edges]             |

`*` is any leading dimensions, such as attention heads.
"""

import math
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import graphrec.compat  # noqa: F401

# isort: split
import torch
import torch_geometric.typing
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import scatter, softmax

MAX_UNFUSED_LENGTH = 64  # Up to this many nodes, a CPU trains faster without the fused attention kernel.


@dataclass
class EdgeBlock:
    """The dense adjacency of a batch of equally sized graphs. Its operations are matrix products.

    Args:
        mask: True where an edge exists; broadcasts to `[batch, targets, sources]`. None connects all nodes; an
            unweighted aggregation then has a single target, as when nodes are pooled into their graph.
        weight: Scales each edge's message; broadcasts likewise.
        fields: The field index of each node, if the graphs hold a subset of the fields.
        has_isolated_targets: If False, the output of `softmax` needs no second masking.
    """

    mask: Tensor | None = None
    weight: Tensor | None = None
    fields: Tensor | None = None
    has_isolated_targets: bool = True
    _masked_weight: Tensor | None = field(default=None, init=False, repr=False)

    @classmethod
    def complete(cls, num_nodes: int, device: torch.device | None = None) -> "EdgeBlock":
        """Connect every pair of distinct nodes."""
        return cls(~torch.eye(num_nodes, dtype=torch.bool, device=device), has_isolated_targets=num_nodes < 2)

    @classmethod
    def causal(cls, sequence: Tensor) -> "EdgeBlock":
        """Connect each event to itself and to the later events with the same `sequence[batch, events]`."""
        return cls((sequence.unsqueeze(-1) == sequence.unsqueeze(-2)).tril(), has_isolated_targets=False)

    def to_edge_list(
        self, batch_size: int, num_targets: int, num_sources: int, device: torch.device | None = None
    ) -> "EdgeList":
        """Return the same edges, with the nodes indexed graph by graph."""
        shape = (batch_size, num_targets, num_sources)
        mask = torch.ones(shape, dtype=torch.bool, device=device) if self.mask is None else self.mask.expand(shape)
        graph, target, source = mask.nonzero().unbind(1)
        edge_index = torch.stack([graph * num_sources + source, graph * num_targets + target])
        weight = None if self.weight is None else self.weight.expand(shape)[mask]
        return EdgeList(edge_index, batch_size * num_targets, weight)

    def gather_target(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-2)

    def gather_source(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-3)

    def gather_field_pairs(self, matrix: Tensor) -> Tensor:
        """Return each edge's entry in a `[target field, source field]` matrix."""
        return matrix if self.fields is None else matrix.index_select(0, self.fields).index_select(1, self.fields)

    def dot(self, target: Tensor, source: Tensor) -> Tensor:
        return _matmul(target, source.mT)

    def softmax(self, score: Tensor) -> Tensor:
        if self.mask is None:
            return score.softmax(-1)
        # A finite penalty keeps an isolated target from giving NaN; `aggregate` then masks its weights.
        penalty = ~self.mask * (torch.finfo(torch.float32).min / 2)
        weight = (score + penalty).softmax(-1).to(score.dtype)  # Short rows are faster in float32.
        self._masked_weight = None if self.has_isolated_targets else weight
        return weight

    def apply_edge_mask(self, weight: Tensor) -> Tensor:
        """Return `weight` as `aggregate` applies it: zero without an edge, and scaled by `self.weight`."""
        if self.mask is not None and weight is not self._masked_weight:
            weight = weight * self.mask.to(weight.dtype)
        return weight if self.weight is None else weight * self.weight

    def create_unit_weights(self, source: Tensor) -> Tensor:
        return source.new_ones(1, source.size(-2))

    def degree(self, weight: Tensor) -> Tensor:
        return self.apply_edge_mask(weight).sum(-1)

    def aggregate(self, layer: MessagePassing, weight: Tensor, x: Tensor) -> Tensor:
        weight = self.apply_edge_mask(weight)
        if weight.dim() == 2 and x.dim() > 2:  # The graphs share their weights, so one product serves all.
            node_major = x.transpose(-3, -2)
            out = weight.expand(*x.shape[:-3], -1, -1) @ node_major.flatten(-2)
            return out.unflatten(-1, node_major.shape[-2:]).transpose(-3, -2)
        return _matmul(weight, x)

    def attend(self, layer: MessagePassing, query: Tensor, key: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
        is_fused_slower = query.is_cpu and query.requires_grad and query.size(-2) <= MAX_UNFUSED_LENGTH
        if bias is not None or self.weight is not None or is_fused_slower:
            return self.aggregate(layer, compute_attention(self, query, key, bias), x)
        mask = self.mask if self.mask is None or self.mask.dim() == 2 else self.mask.unsqueeze(0)
        return scaled_dot_product_attention(query, key, x, mask)


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right`, without copying `right` per head or graph if they share it."""
    if right.dim() == 3 <= left.dim() and right.size(0) == 1:
        return left @ right[0]
    return torch.einsum("hbij,bjk->hbik", left, right) if (left.dim(), right.dim()) == (4, 3) else left @ right


@dataclass
class EdgeList:
    """The COO adjacency of any PyG graph. Its operations gather and scatter. Node `n` has field `n % num_fields`.

    Args:
        edge_index: `[2, edges]`, with the sources in row 0.
        num_targets: The number of target nodes.
        weight: Scales each edge's message.
    """

    edge_index: Tensor
    num_targets: int
    weight: Tensor | None = None
    fields: ClassVar[None] = None

    @classmethod
    def from_index(cls, index: Tensor, num_targets: int, weight: Tensor | None = None) -> "EdgeList":
        """Connect source `n` to target `index[n]`."""
        return cls(torch.stack([torch.arange(len(index), device=index.device), index]), num_targets, weight)

    def gather_target(self, x: Tensor) -> Tensor:
        return x.index_select(-2, self.edge_index[1])

    def gather_source(self, x: Tensor) -> Tensor:
        return x.index_select(-2, self.edge_index[0])

    def gather_field_pairs(self, matrix: Tensor) -> Tensor:
        source, target = self.edge_index % len(matrix)
        return matrix[target, source]

    def dot(self, target: Tensor, source: Tensor) -> Tensor:
        return (self.gather_target(target) * self.gather_source(source)).sum(-1)

    def softmax(self, score: Tensor) -> Tensor:
        if torch_geometric.typing.WITH_TORCH_SCATTER and not torch.compiler.is_exporting():
            return torch_geometric.typing.torch_scatter.scatter_softmax(score, self.edge_index[1], -1, self.num_targets)
        return softmax(score, self.edge_index[1], num_nodes=self.num_targets, dim=-1)

    def apply_edge_mask(self, weight: Tensor) -> Tensor:
        weight = weight.expand(*weight.shape[:-1], self.edge_index.size(1))
        return weight if self.weight is None else weight * self.weight

    def create_unit_weights(self, source: Tensor) -> Tensor:
        return source.new_ones(self.edge_index.size(1))

    def degree(self, weight: Tensor) -> Tensor:
        return scatter(self.apply_edge_mask(weight), self.edge_index[1], dim=-1, dim_size=self.num_targets)

    def aggregate(self, layer: MessagePassing, weight: Tensor, x: Tensor) -> Tensor:
        size = (x.size(-2), self.num_targets)
        return layer.propagate(self.edge_index, x=(x, None), edge_weight=self.apply_edge_mask(weight), size=size)

    def attend(self, layer: MessagePassing, query: Tensor, key: Tensor, x: Tensor, bias: Tensor | None) -> Tensor:
        return self.aggregate(layer, compute_attention(self, query, key, bias), x)


class EdgeLookup(NamedTuple):
    """Exactly one edge per target, such as item -> event. `index` has the targets' shape and holds flat sources."""

    index: Tensor  # type: ignore[assignment]

    def gather(self, x: Tensor) -> Tensor:
        """Return `x[index]`, several times faster on a CPU, as is its gradient."""
        return x.index_select(0, self.index.flatten()).unflatten(0, self.index.shape)


type Adjacency = EdgeBlock | EdgeList


def compute_attention(edges: Adjacency, query: Tensor, key: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return the scaled dot-product weight of each edge."""
    score = edges.dot(query / math.sqrt(query.size(-1)), key)
    return edges.softmax(score if bias is None else score + bias)
