"""From `GraphArrays` to a `GraphBatch`. Only this step of a query sampler needs torch."""

import math
from typing import Any

import numpy as np
import torch

from graphrec.graph import EdgeBlock, EdgeList, EdgeLookup, EdgeStore, EdgeType, GraphBatch, NodeStore
from graphrec.transforms.fields import gather_values


def create_batch(
    num_graphs: int, nodes: dict[str, NodeStore], edges: dict[EdgeType, dict], y: Any = None, weight: Any = None
) -> GraphBatch:
    """Take the attributes of `GraphArrays`. Tensors and `FieldValues` among them stay as they are."""
    return GraphBatch(
        num_graphs,
        {name: convert_nodes(store) for name, store in nodes.items()},
        {key: _convert_edges(arrays, math.prod(nodes[key[2]].shape)) for key, arrays in edges.items()},
        _to_tensor(y),
        _to_tensor(weight),
    )


def convert_nodes(store: NodeStore) -> NodeStore:
    attributes = {name: _to_tensor(value) for name, value in vars(store).items()}
    if type(attributes.get("values")) is tuple:
        attributes["values"] = gather_values(store.values)
    return NodeStore(**attributes)


def _convert_edges(arrays: dict, num_targets: int) -> EdgeStore:
    attributes = {name: _to_tensor(value) for name, value in arrays.items()}
    if "index" in attributes:
        return EdgeStore(EdgeLookup(attributes.pop("index")), **attributes)
    if "edge_index" in attributes:
        return EdgeStore(EdgeList(attributes.pop("edge_index"), num_targets), **attributes)
    if "sequence" in attributes:
        return EdgeStore(EdgeBlock.causal(attributes.pop("sequence")), **attributes)
    return EdgeStore(EdgeBlock(attributes.pop("mask")), **attributes)


def _to_tensor(value: Any) -> Any:
    return torch.from_numpy(value) if isinstance(value, np.ndarray) else value
