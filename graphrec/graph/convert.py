"""Conversion between the stores of a `GraphBatch` and PyG's data objects.

Padding is dropped, and `values` become attribute nodes. Each store's `layout` string records what is needed to
restore it; unlike a tensor, a string passes through PyG's collation unchanged.
"""

import json
import math
from typing import Any

import graphrec.compat  # noqa: F401

# isort: split
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.utils import cumsum, sort_edge_index, to_dense_batch

from graphrec.codes import PADDING
from graphrec.graph.adjacency import EdgeBlock, EdgeList, EdgeLookup
from graphrec.graph.fields import FieldValues
from graphrec.graph.stores import FIELD, FIELD_EDGES, EdgeStore, EdgeType, NodeStore

STRUCTURE = ("mask", "batch", "ptr", "edge_index")  # Tensors of a store that are not attributes.


def to_hetero_data(nodes: dict[str, NodeStore], edges: dict[EdgeType, EdgeStore], num_graphs: int) -> HeteroData:
    data, masks = HeteroData(graph_count=torch.tensor([num_graphs])), {}
    for name, store in nodes.items():
        mask = masks[name] = _get_node_mask(store)
        data[name].update({key: value[mask] for key, value in _get_attributes(vars(store)).items()})
        layout: dict[str, Any] = {"width": store.shape[1] if len(store.shape) > 1 else None}
        if layout["width"] is not None and num_graphs > 1:
            data[name].batch = mask.nonzero()[:, 0] if store.batch is None else store.batch[mask]
        if (values := getattr(store, "values", None)) is not None:
            layout["fields"] = [values.single.size(1), values.num_fields]
            row, field, code = values.to_coo()
            node_index = row if layout["width"] is None else row * values.num_fields + field
            data[f"{name}_attribute"].update({"x": code, "field": field, "num_nodes": len(code)})
            data[f"{name}_attribute", "describes", name].edge_index = EdgeList.from_index(node_index, 0).edge_index
        data[name].update({"num_nodes": int(mask.sum()), "layout": json.dumps(layout)})
    for (source, relation, target), edge_store in edges.items():
        adjacency, attributes = edge_store.adjacency, _get_attributes(vars(edge_store))
        if isinstance(adjacency, EdgeBlock):
            mask = masks[target].unsqueeze(2) & masks[source].unsqueeze(1)
            mask = mask if adjacency.mask is None else mask & adjacency.mask
            edge_index = EdgeBlock(mask).to_edge_list(*mask.shape).edge_index
        elif isinstance(adjacency, EdgeLookup):
            mask = masks[target]
            edge_index = torch.stack([adjacency.index[mask], mask.flatten().nonzero()[:, 0]])
        else:
            mask, edge_index = ..., adjacency.edge_index  # type: ignore[assignment]
        ends = [(masks[n].flatten().cumsum(0) - 1)[i] for n, i in zip((source, target), edge_index, strict=True)]
        structure = {"edge_index": torch.stack(ends), "layout": json.dumps(_get_adjacency_name(adjacency))}
        data[source, relation, target].update({key: value[mask] for key, value in attributes.items()} | structure)
    return data


def from_hetero_data(data: HeteroData) -> tuple[dict[str, NodeStore], dict[EdgeType, EdgeStore]]:
    nodes, edges, slots = {}, {}, {}
    for name, store in data.node_items():
        if "layout" not in store:
            continue
        layouts, attributes = _get_layouts(store), _get_attributes(store)
        if layouts[0]["width"] is None:
            slots[name], nodes[name] = torch.arange(store.num_nodes), NodeStore(store.num_nodes, **attributes)
        else:
            shape = (int(data.graph_count.sum()), max(layout["width"] for layout in layouts))
            graph = store.get("batch", torch.zeros(store.num_nodes, dtype=torch.long))
            position = graph.argsort(stable=True).argsort() - cumsum(graph.bincount(minlength=shape[0]))[graph]
            slots[name] = graph * shape[1] + position
            attributes |= {"mask": torch.ones_like(graph, dtype=torch.bool)}
            dense = {key: _scatter_dense(value, slots[name], shape) for key, value in attributes.items()}
            batch = _scatter_dense(graph + 1, slots[name], shape) - 1
            nodes[name] = NodeStore(*shape, batch=batch, **dense)
        if fields := layouts[0].get("fields"):
            values, node_index = data[f"{name}_attribute"], data[f"{name}_attribute", "describes", name].edge_index[1]
            row = node_index if layouts[0]["width"] is None else node_index // fields[1]
            nodes[name].values = FieldValues.from_coo(row, values.field, values.x, (nodes[name].shape[0], *fields))
    for key, store in data.edge_items():
        if "layout" not in store:
            continue
        source, target = slots[key[0]][store.edge_index[0]], slots[key[2]][store.edge_index[1]]
        attributes, shape = _get_attributes(store), nodes[key[2]].shape
        if (layout := _get_layouts(store)[0]) == "coo":
            edges[key] = EdgeStore(EdgeList(torch.stack([source, target]), math.prod(shape)), **attributes)
            continue
        if layout == "dense":
            width = nodes[key[0]].shape[1]
            target, shape = target * width + source % width, (*shape, width)
        dense = {name: _scatter_dense(value, target, shape) for name, value in attributes.items()}
        if layout == "dense":
            edges[key] = EdgeStore(EdgeBlock(_scatter_dense(source >= 0, target, shape)), **dense)
        else:
            edges[key] = EdgeStore(EdgeLookup(_scatter_dense(source, target, shape)), **dense)
    return nodes, edges


def to_field_graph(data: HeteroData, max_list_length: int) -> Data:
    """Move the field graph out of `data` into a `Data`, whose `x` holds each node's codes plus its `offset`."""
    value_type, value_edges = f"{FIELD}_attribute", (f"{FIELD}_attribute", "describes", FIELD)
    node_index, fields = data[value_edges].edge_index[1], data[FIELD]
    width = max(max_list_length, int(node_index.bincount().max()))
    x = to_dense_batch(data[value_type].x + fields.offset[node_index], node_index, PADDING, width, fields.num_nodes)[0]
    graph = Data(x, sort_edge_index(data[FIELD_EDGES].edge_index), **fields, **data.stores[0])
    for key in (value_edges, FIELD_EDGES, value_type, FIELD):
        del data[key]
    if data.node_types:
        graph.history = data
    return graph


def from_field_graph(graph: Data) -> HeteroData:
    history = graph.get("history", HeteroData())
    data = HeteroData((Batch.from_data_list(history) if isinstance(history, list) else history).to_dict())
    data.stores[0].update({key: graph[key] for key in ("graph_count", "y", "weight") if key in graph})
    data[FIELD].update({key: graph[key] for key in ("offset", "batch", "layout") if key in graph})
    data[FIELD].num_nodes = len(graph.x)
    data[FIELD_EDGES].update({"edge_index": graph.edge_index, "layout": json.dumps("dense")})
    node_index, num_fields = (graph.x != PADDING).nonzero()[:, 0], _get_layouts(graph)[0]["width"]
    code = graph.x[graph.x != PADDING] - graph.offset[node_index]
    data[f"{FIELD}_attribute"].update({"x": code, "field": node_index % num_fields})
    data[f"{FIELD}_attribute", "describes", FIELD].edge_index = EdgeList.from_index(node_index, 0).edge_index
    return data


def _get_node_mask(store: NodeStore) -> Tensor:
    if store.batch is not None:
        return store.batch >= 0
    return torch.ones(store.shape, dtype=torch.bool) if store.mask is None else store.mask


def _get_attributes(store: Any) -> dict[str, Tensor]:
    return {key: value for key, value in store.items() if isinstance(value, Tensor) and key not in STRUCTURE}


def _get_adjacency_name(adjacency: EdgeBlock | EdgeList | EdgeLookup) -> str:
    return "dense" if isinstance(adjacency, EdgeBlock) else "coo" if isinstance(adjacency, EdgeList) else "lookup"


def _get_layouts(store: Any) -> list[Any]:
    """Return the layout of each collated graph."""
    return [json.loads(text) for text in ([store.layout] if isinstance(store.layout, str) else store.layout)]


def _scatter_dense(values: Tensor, slots: Tensor, shape: tuple[int, ...]) -> Tensor:
    return values.new_zeros(math.prod(shape), *values.shape[1:]).index_copy(0, slots, values).unflatten(0, shape)
