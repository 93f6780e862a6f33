"""The named input arrays of an exported model."""

import numpy as np

from graphrec.data.columns import Codes
from graphrec.data.dataset import Dataset
from graphrec.loader.arrays import GraphArrays
from graphrec.loader.histories import HistoryIndex

type Inputs = dict[str, np.ndarray]


def get_code_inputs(prefix: str, *tables: tuple[Codes, np.ndarray]) -> Inputs:
    """Return `codes` and the padded `list_0`, `list_1`, ... of the rows of each `(codes, rows)` pair, side by side."""
    single = np.concatenate([codes.single_rows[rows] for codes, rows in tables], axis=1, dtype=np.int64)
    lists = [multi.to_padded(rows).astype(np.int64) for codes, rows in tables for multi in codes.multi]
    return {f"{prefix}codes": single} | {f"{prefix}list_{index}": array for index, array in enumerate(lists)}


def get_click_inputs(dataset: Dataset, rows: np.ndarray, history: HistoryIndex | None) -> Inputs:
    """`item_index` holds each row's candidate and then the items of its history, as indices into the distinct ones."""
    roles = [role for role in ("user", "item") if role in dataset.nodes]
    entities = [(dataset.nodes[role].codes, getattr(dataset.events, role)[rows]) for role in roles]
    inputs = get_code_inputs("", *entities, (dataset.events.codes, rows))
    if history is None:
        return inputs
    items, mask, label, age, totals = history.get_events(dataset, rows)
    distinct, inputs["item_index"] = np.unique(items, return_inverse=True)
    item_inputs = get_code_inputs("item_", (dataset.nodes["item"].codes, distinct))
    inputs |= {name: array[:, None] for name, array in item_inputs.items()}
    outcome = ((2 * label - 1).T * mask.T).T
    return inputs | {"history_mask": mask, "history_outcome": outcome, "history_age": age, "history_totals": totals}


def get_graph_inputs(graph: GraphArrays) -> Inputs:
    """Return `TYPE.attribute` for nodes and `SOURCE.RELATION.TARGET.attribute` for edges.

    `graphs` and each `TYPE` are zeros, whose shape gives the number of graphs and the layout of the nodes.
    """
    inputs = {"graphs": np.zeros(graph.num_graphs, bool)}
    for name, store in graph.nodes.items():
        inputs[name] = np.zeros(store.shape, bool)
        inputs |= {f"{name}.{key}": value for key, value in vars(store).items() if isinstance(value, np.ndarray)}
        if getattr(store, "values", None) is not None:
            inputs |= get_code_inputs(f"{name}.", store.values)
    for edge_type, arrays in graph.edges.items():
        inputs |= {".".join([*edge_type, key]): array for key, array in arrays.items()}
    return inputs


def get_item_inputs(dataset: Dataset, item_vectors: np.ndarray) -> Inputs:
    """Return the items that a next-item model scores: the first ones as vectors, and at least one more as codes."""
    items = dataset.nodes["item"]
    count = min(len(item_vectors), len(items) - 1)
    rows = np.arange(count, len(items))
    return {"item_vectors": item_vectors[:count]} | get_code_inputs("new_item_", (items.codes, rows))
