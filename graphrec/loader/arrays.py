"""`GraphArrays`: a `GraphBatch` before its conversion to tensors. An exported model takes the same arrays."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from graphrec.graph.stores import EdgeType, NodeStore

if TYPE_CHECKING:
    from torch import Tensor

    from graphrec.graph import GraphBatch

type EdgeArrays = dict[str, np.ndarray]


@dataclass
class GraphArrays:
    """The stores of a `GraphBatch` as NumPy arrays.

    Args:
        nodes: A store's `values` are a pair of `Codes` and row indices, as `gather_values` takes them.
        edges: The attributes of each edge type, and one array that defines its adjacency: `index` (`EdgeLookup`),
            `edge_index` (`EdgeList`), `mask` (`EdgeBlock`) or `sequence` (`EdgeBlock.causal`).
    """

    num_graphs: int
    nodes: dict[str, NodeStore] = field(default_factory=dict)
    edges: dict[EdgeType, EdgeArrays] = field(default_factory=dict)
    y: np.ndarray | None = None
    weight: "np.ndarray | Tensor | None" = None

    def to_batch(self) -> "GraphBatch":
        from graphrec.loader.tensors import create_batch

        return create_batch(**vars(self))


def create_edges(source: np.ndarray, target: np.ndarray, **attributes: np.ndarray) -> EdgeArrays:
    return {"edge_index": np.stack([source, target])} | attributes
