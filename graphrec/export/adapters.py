"""The functions that are traced: from the arrays of `runtime/inputs.py` to a `GraphBatch`, and on to scores."""

from typing import Any

import torch
from torch import Tensor

from graphrec.export.tracing import Tensors
from graphrec.extras import require
from graphrec.graph import FieldValues, GraphBatch, NodeStore
from graphrec.loader.clicks import History, create_click_batch
from graphrec.loader.tensors import create_batch

OPTIONAL_INDEX = """
<ir_version: 10, opset_import: ["": 18]>
default (optional(int64[?, ?]) item_index, int64[?, ?, ?] item_codes) => (int64[?, ?] item_index_or_default) {
    item_shape = Shape<end = 2>(item_codes)
    item_count = ReduceProd<keepdims = 0>(item_shape)
    item_start = Constant<value_int = 0>()
    item_step = Constant<value_int = 1>()
    item_range = Range(item_start, item_count, item_step)
    has_item_index = OptionalHasElement(item_index)
    item_index_or_default = If(has_item_index) <
        then_branch = given () => (int64[?, ?] given_index) { given_index = OptionalGetElement(item_index) },
        else_branch = absent () => (int64[?, ?] own_index) { own_index = Reshape(item_range, item_shape) }
    >
}
"""


def score_clicks(model: Any, inputs: Tensors) -> Tensor:
    history = None
    if "item_codes" in inputs:
        index = inputs["item_index"]
        mask, outcome, age, totals = (inputs[f"history_{name}"] for name in ("mask", "outcome", "age", "totals"))
        label = (outcome + 1) / 2 * (mask if outcome.dim() == 2 else mask.unsqueeze(2))
        history = History(_get_values(inputs, "item_"), index[:, 0], index[:, 1:], mask, label, age, totals)
    return model(create_click_batch(_get_values(inputs, ""), history)).sigmoid()


def make_item_index_optional(graph: Any) -> None:
    """Give `item_index` a default in the traced graph: each row has its own items in `item_codes`, in order."""
    ir, inputs = require("onnx_ir", "onnx"), {value.name: value for value in graph.inputs}
    default = ir.from_onnx_text(OPTIONAL_INDEX).graph
    traced, (optional, codes), nodes = inputs["item_index"], default.inputs, list(default)
    traced.replace_all_uses_with(default.outputs.pop())
    codes.replace_all_uses_with(inputs["item_codes"])
    default.inputs.clear()
    default.remove(nodes)
    graph.inputs[graph.inputs.index(traced)] = optional
    graph.insert_before(graph[0], nodes)


def score_items(model: Any, inputs: Tensors) -> Tensor:
    vectors = torch.cat([inputs["item_vectors"], model.encode_items(_get_values(inputs, "new_item_"))])
    return model(_create_query_batch(inputs), vectors)


def score_places(model: Any, inputs: Tensors) -> Tensor:
    return model(_create_query_batch(inputs))


def _create_query_batch(inputs: Tensors) -> GraphBatch:
    """Invert `get_graph_inputs`."""
    nodes: dict[str, NodeStore] = {}
    edges: dict[Any, Tensors] = {}
    for name, tensor in inputs.items():
        match name.split("."):
            case [node_type] if tensor.dtype == torch.bool:
                nodes[node_type] = NodeStore(*tensor.shape)
            case [node_type, "codes"]:
                nodes[node_type].values = _get_values(inputs, f"{node_type}.")
            case [node_type, attribute]:
                setattr(nodes[node_type], attribute, tensor)
            case [source, relation, target, attribute]:
                edges.setdefault((source, relation, target), {})[attribute] = tensor
    return create_batch(nodes.pop("graphs").shape[0], nodes, edges)


def _get_values(inputs: Tensors, prefix: str) -> FieldValues:
    lists: list = [x.flatten(0, -2) for name, x in inputs.items() if name.startswith(f"{prefix}list_")]
    return FieldValues(inputs[f"{prefix}codes"].flatten(0, -2), lists)
