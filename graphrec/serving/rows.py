"""Rows of text, as requests and stored events hold them, passed to the run's encoder."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl
import pyarrow as pa

from graphrec.data.dataset import Dataset
from graphrec.data.evaluation_sample import EvaluationSample
from graphrec.data.events import Columns, find_dropped_rows, select_roles
from graphrec.data.new_rows import encode_columns
from graphrec.data.nodes import ENTITY_TYPES, get_event_attribute_names
from graphrec.data.parsing import LocationFormatter, parse_columns

type Row = dict[str, str]  # Column -> text, as in a CSV file. An optional column may be absent.

NO_SAMPLE = EvaluationSample(np.arange(0), pl.DataFrame)


def encode_rows(
    dataset: Dataset,
    rows: Sequence[Row],
    format_location: LocationFormatter = "rows[{}]".format,
    first_order: int = 0,
) -> Dataset:
    """`Dataset.encode` without a table reader, which would take several times as long for a few rows.

    Args:
        first_order: The ordinal time of the first row, if the run has no time column.
    """
    names, row_count = list(set().union(*rows)), len(rows)
    columns = parse_rows(dataset, rows, names, format_location)
    events, nodes = encode_columns(columns, row_count, dataset.encoder, dataset.config, dataset.nodes, first_order)
    if any(len(row) < len(names) for row in rows):
        fields = dataset.schema.get_fields("row")
        events.is_absent = np.array([[field.column not in row for field in fields] for row in rows], bool)
    return replace(dataset, events=events, nodes=nodes, evaluation_sample=NO_SAMPLE)


def parse_rows(dataset: Dataset, rows: Sequence[Row], names: list[str], format_location: LocationFormatter) -> Columns:
    text = pa.array([row.get(name, "") for name in names for row in rows], pa.string())
    arrays = {name: text.slice(index * len(rows), len(rows)) for index, name in enumerate(names)}
    return parse_columns(arrays, format_location, dataset.config.decimal)


def find_returns(dataset: Dataset, rows: Sequence[Row]) -> np.ndarray:
    """Return which rows have a negative quantity. Histories and training leave them out."""
    schema, masks = dataset.schema, {}
    if column := schema.roles.get("quantity"):
        by_role = select_roles(parse_rows(dataset, rows, [column], str), schema)
        masks = find_dropped_rows(by_role, schema, len(rows), drop_invalid=False)
    return np.logical_or.reduce([np.zeros(len(rows), bool), *masks.values()])


def find_node_updates(dataset: Dataset, groups: Sequence[Sequence[Row]], with_new_items: bool = False) -> np.ndarray:
    """Return which groups of rows give attributes to a user or item that has none, or else add an item."""
    has_update = np.zeros(len(groups), bool)
    for role in ENTITY_TYPES.keys() & dataset.nodes.keys():
        nodes, column = dataset.nodes[role], dataset.schema.roles[role]
        attributes, adds_nodes = set(get_event_attribute_names(dataset.schema, role)), with_new_items and role == "item"
        if not (attributes or adds_nodes):
            continue
        entries = [
            (index, row[column], has_attributes)
            for index, rows in enumerate(groups)
            for row in rows
            if (has_attributes := not attributes.isdisjoint(row)) or adds_nodes
        ]
        if entries:
            group_indices, ids, is_described = zip(*entries, strict=True)
            indices = nodes.find_indices(pl.Series(ids, dtype=pl.String))
            is_update = (indices < 0) | (nodes.lacks_attributes[indices] & np.array(is_described))
            has_update[np.array(group_indices)[is_update]] = True
    return has_update
