"""Field graphs and heterographs to and from DGL.

DGL has no build for the Python that graphrec requires, so this file also works as a copy in a DGL environment: it
keeps to Python 3.11 and needs only torch, PyG and DGL. PyG's own converters drop labels, nodes without edges and most
attributes of heterographs.
"""

import importlib.util
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

__all__ = ["from_dgl", "to_dgl"]

DEFAULT_NODE_TYPE, DEFAULT_EDGE_TYPE = "_N", ("_N", "_E", "_N")  # DGL's types for a homogeneous graph
EdgeType = tuple[str, str, str]


class GraphParts(NamedTuple):
    """The tensors of a PyG graph, grouped as DGL stores them."""

    node_counts: dict[str, int]
    edge_indices: dict[EdgeType, Tensor]
    attributes: dict[str | EdgeType, dict[str, Tensor]]  # by type, with one row for each node or edge
    graph_data: dict[Any, Any]  # other tensors and nested graphs, by name or, if they belong to a type, (type, name)


def decompose_graph(data: Data | HeteroData) -> GraphParts:
    """Skips attributes that are neither tensors nor graphs."""
    graph_data = _select_values(data.stores[0], Tensor, Data, HeteroData)
    if isinstance(data, HeteroData):
        node_counts = {node_type: store.num_nodes or 0 for node_type, store in data.node_items()}
        stores = {key: _select_values(store, Tensor) for key, store in data.node_items() + data.edge_items()}
    else:
        node_counts = {DEFAULT_NODE_TYPE: data.num_nodes or 0}
        names = {DEFAULT_NODE_TYPE: data.node_attrs(), DEFAULT_EDGE_TYPE: data.edge_attrs()}
        stores = {key: {name: graph_data.pop(name) for name in names[key] if name in graph_data} for key in names}
    no_edges = torch.empty(2, 0, dtype=torch.long)
    edge_indices = {key: store.pop("edge_index", no_edges) for key, store in stores.items() if isinstance(key, tuple)}
    for key, store in stores.items():
        count = node_counts[key] if key in node_counts else edge_indices[key].size(1)
        graph_data |= {(key, name): store.pop(name) for name in list(store) if store[name].shape[:1] != (count,)}
    return GraphParts(node_counts, edge_indices, stores, graph_data)


def to_dgl(data: Data | HeteroData) -> Any:
    """A `dgl.DGLGraph` with the same nodes, edges and attributes, in the same order.

    DGL has no graph-level attributes, so these, such as the label `y`, are in the dict `graph.graph_data`.
    """
    if importlib.util.find_spec("dgl") is None:
        from graphrec.errors import InputError  # not at module level: a DGL environment has no graphrec

        raise InputError(
            "DGL has no build for Python 3.14 or later, so export the dataset as a DGL CSVDataset, "
            "or convert in an older environment (docs/dgl.md)."
        )
    parts = decompose_graph(data)
    edges = {edge_type: tuple(edge_index) for edge_type, edge_index in parts.edge_indices.items()}
    graph = importlib.import_module("dgl").heterograph(edges, parts.node_counts)
    for key, attributes in parts.attributes.items():
        (graph.nodes if key in parts.node_counts else graph.edges)[key].data.update(attributes)
    graph.graph_data = {key: v if isinstance(v, Tensor) else to_dgl(v) for key, v in parts.graph_data.items()}
    return graph


def from_dgl(graph: Any) -> Data | HeteroData:
    """The inverse of `to_dgl`, for any DGL graph."""
    is_homogeneous = graph.canonical_etypes == [DEFAULT_EDGE_TYPE]
    data = Data() if is_homogeneous else HeteroData()

    def get_store(key: str | EdgeType) -> Any:
        return data if is_homogeneous else data[key]

    for node_type in graph.ntypes:
        get_store(node_type).update({**graph.nodes[node_type].data, "num_nodes": graph.num_nodes(node_type)})
    for edge_type in graph.canonical_etypes:
        edge_index = torch.stack(graph.edges(etype=edge_type)).long()
        get_store(edge_type).update({**graph.edges[edge_type].data, "edge_index": edge_index})
    for key, value in getattr(graph, "graph_data", {}).items():
        store, name = (get_store(key[0]), key[1]) if isinstance(key, tuple) else (data, key)
        setattr(store, name, from_dgl(value) if isinstance(value, type(graph)) else value)
    return data


def _select_values(store: Any, *types: type) -> dict[Any, Any]:
    return {name: value for name, value in store.items() if isinstance(value, types)}
