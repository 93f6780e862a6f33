"""`GraphBatch`: the input of every model."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, cast

import graphrec.compat  # noqa: F401

# isort: split
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from graphrec.graph.adjacency import EdgeBlock, EdgeList
from graphrec.graph.convert import from_field_graph, from_hetero_data, to_field_graph, to_hetero_data
from graphrec.graph.stores import FIELD, EdgeStore, EdgeType, NodeStore


@dataclass
class GraphBatch:
    """A batch of heterogeneous graphs. `batch["item"]` is a node store, `batch["item", "is", "event"]` an edge store.

    Args:
        num_graphs: The number of samples.
        y, weight: The label and the loss weight of each sample, where known.
        cache: If set, it keeps the results of `cache_in_batch` methods, so that several models compute them once.
    """

    num_graphs: int
    nodes: dict[str, NodeStore] = field(default_factory=dict)
    edges: dict[EdgeType, EdgeStore] = field(default_factory=dict)
    y: Tensor | None = None
    weight: Tensor | None = None
    cache: dict[Any, Any] | None = None

    def __getitem__(self, key: str | EdgeType) -> Any:
        return self.nodes[key] if isinstance(key, str) else self.edges[key]

    def __contains__(self, key: str | EdgeType) -> bool:
        return key in self.nodes or key in self.edges

    def apply(self, function: Callable[[Tensor], Tensor]) -> "GraphBatch":
        """Return a copy with `function` applied to every tensor, in a fixed order."""
        return map_tensors(function, self)

    def to(self, device: torch.device) -> "GraphBatch":
        return self if device.type == "cpu" else self.apply(lambda tensor: tensor.to(device, non_blocking=True))

    def to_pyg(self, max_list_length: int = 1) -> Data | HeteroData:
        """Convert to a `Data` for field graphs, with any other types in its `history`, or else to a `HeteroData`.

        A field graph's `x` is padded to at least `max_list_length` columns, so that PyG can collate several.
        """
        data = to_hetero_data(self.nodes, self.edges, self.num_graphs)
        data.stores[0].update({name: value for name in ("y", "weight") if (value := getattr(self, name)) is not None})
        return to_field_graph(data, max_list_length) if FIELD in self.nodes else data

    @staticmethod
    def from_pyg(data: Data | HeteroData) -> "GraphBatch":
        """Invert `to_pyg`, for one of its results or for a PyG `Batch` of them."""
        hetero = data if isinstance(data, HeteroData) else from_field_graph(data)
        stores = from_hetero_data(hetero)
        return GraphBatch(int(hetero.graph_count.sum()), *stores, *(getattr(hetero, n, None) for n in ("y", "weight")))


def cache_in_batch[F: Callable[..., Any]](method: F) -> F:
    """Decorate a module's method whose result depends only on its first argument, a batch."""

    @functools.wraps(method)
    def get_result(module: Any, batch: GraphBatch, *arguments: Any) -> Any:
        cache = {} if batch.cache is None else batch.cache
        if (module, method) not in cache:
            cache[module, method] = method(module, batch, *arguments)
        return cache[module, method]

    return cast(F, get_result)


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Copy nested containers, stores and dataclasses, with `function` applied to each tensor."""
    match value:
        case Tensor():
            return function(value)
        case dict():
            return {key: map_tensors(function, item) for key, item in value.items()}
        case list():
            return [map_tensors(function, item) for item in value]
        case tuple() if hasattr(value, "_make"):
            return value._make(map_tensors(function, item) for item in value)
        case SimpleNamespace() | GraphBatch() | EdgeBlock() | EdgeList():
            result = type(value).__new__(type(value))
            vars(result).update(map_tensors(function, vars(value)))
            return result
    return value
