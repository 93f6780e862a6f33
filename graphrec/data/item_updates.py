"""New and changed items, applied to the dataset of a trained run."""

import logging
from dataclasses import replace

import numpy as np

from graphrec.data import names
from graphrec.data.columns import TEST, Events, Nodes
from graphrec.data.dataset import Dataset
from graphrec.data.nodes import (
    SideTable,
    gather_attributes,
    get_attribute_names,
    open_side_table,
    read_side_table,
    upsert_nodes,
    validate_id_format,
)
from graphrec.errors import InputError
from graphrec.io.source import Source

logger = logging.getLogger(__name__)


def update_items(dataset: Dataset, source: Source) -> tuple[Dataset, Events]:
    """Return `dataset` with the items of `source` in its catalog, and one row for each with its row fields.

    A column of `source` replaces that attribute, also by an empty cell. An id keeps its code, and so its vector.
    """
    schema, options, nodes = dataset.schema, dataset.config.merge(None), dataset.nodes["item"]
    attributes = get_attribute_names(schema, "item")
    row_columns = [field.column for field in schema.get_fields("row") if field.determined_by == "item"]
    if not (expected := list(dict.fromkeys(attributes + row_columns))):
        raise InputError(
            "This run was trained without item attributes, so it cannot tell new items apart. "
            "Train it with an item table, or continue it on the new items' events with `from_run`."
        )
    side = read_side_table(open_side_table("item", source, options), "item", schema, options, ())
    matches = names.match_columns(expected, list(side.columns))
    if not matches:
        raise InputError(f"{side.name} has no column that describes an item. Add {names.format_names(expected)}.")
    side, ids = (
        replace(side, columns={name: side.columns[match] for name, match in matches.items()}),
        side.ids.to_series(),
    )
    is_new = nodes.find_indices(ids) < 0
    validate_id_format(nodes, side.ids.take(np.flatnonzero(is_new)))
    if is_new.any() and (absent := [name for name in expected if name not in matches]):
        logger.info(f"{side.name} lacks {names.format_names(absent)}, so its new items have no value there.")
    values = gather_attributes(nodes, ids) | {name: column.to_series() for name, column in side.columns.items()}
    nodes, indices = upsert_nodes(nodes, "item", ids, values, dataset.encoder, options.decimal)
    nodes, new_index = _extend_catalog(nodes, indices)
    events = replace(dataset.events, item=new_index[dataset.events.item])
    updated = replace(dataset, nodes=dataset.nodes | {"item": nodes}, events=events)
    return updated, _encode_row_fields(dataset, side, row_columns, new_index[indices])


def _extend_catalog(nodes: Nodes, indices: np.ndarray) -> tuple[Nodes, np.ndarray]:
    """Move `indices` into the catalog, whose nodes stay where they are. Also return each node's new index."""
    is_listed = np.arange(len(nodes)) < nodes.num_catalog_nodes
    is_listed[indices] = True
    order = np.argsort(~is_listed, kind="stable")
    return replace(nodes.take(order), num_catalog_nodes=int(is_listed.sum())), order.argsort().astype(np.int32)


def _encode_row_fields(dataset: Dataset, side: SideTable, row_columns: list[str], items: np.ndarray) -> Events:
    """The rows are later than any event."""
    columns, count = {name: column for name, column in side.columns.items() if name in row_columns}, len(items)
    is_absent = np.tile([field.column not in columns for field in dataset.schema.get_fields("row")], (count, 1))
    codes, time = dataset.encoder.encode("row", columns, count), np.full(count, np.iinfo(np.int64).max)
    return Events(codes, np.full(count, TEST, np.int8), item=items, time=time, is_absent=is_absent.astype(bool))
