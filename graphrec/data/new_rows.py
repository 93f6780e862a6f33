"""Later tables, encoded by a fitted encoder: for prediction, evaluation and histories."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from graphrec.data import names
from graphrec.data.column_store import select_columns
from graphrec.data.columns import TEST, Events, Nodes
from graphrec.data.config import DataConfig
from graphrec.data.encoder import Encoder
from graphrec.data.events import (
    NODE_ROLES,
    Columns,
    find_dropped_rows,
    get_time_arrays,
    localize_times,
    parse_coordinates,
    parse_event_times,
    parse_ids,
    select_roles,
)
from graphrec.data.labels import parse_labels
from graphrec.data.nodes import ENTITY_TYPES, extend_nodes, get_event_attribute_names
from graphrec.data.parsing import LocationFormatter, parse_columns
from graphrec.data.schema import Schema
from graphrec.io.read import Chunk, Table, open_tables, validate_options_apply
from graphrec.io.source import Sources
from graphrec.io.text import convert_arrow_to_text

logger = logging.getLogger(__name__)

# What `InputChunk.raw` holds: only the input columns, all columns as text, or all with their stored types.
type RawColumns = Literal["input", "text", "typed"]


def get_input_columns(schema: Schema, labeled: bool, history: bool) -> tuple[list[str], list[str]]:
    """The required and the optional columns of a later table."""

    def get_columns(*roles: str) -> list[str]:
        return [schema.roles[role] for role in roles if role in schema.roles]

    fields = [field.column for field in schema.get_fields("row")] + get_columns("utc_offset")
    required = get_columns(*NODE_ROLES, "time") + ([] if history else fields)
    optional = fields + [name for role in ENTITY_TYPES for name in get_event_attribute_names(schema, role)]
    if labeled or history:
        required += get_columns(*schema.label_roles, *(["weight", "impressions"] if labeled else []))
        optional += get_columns("weight", "impressions", "position", "quantity")
    return list(dict.fromkeys(required)), [name for name in dict.fromkeys(optional) if name not in required]


@dataclass
class InputChunk:
    raw: pa.Table
    selected: Chunk  # the input columns as text, under the schema's names
    format_location: LocationFormatter

    def take(self, rows: np.ndarray) -> "InputChunk":
        selected = {name: values.take(rows) for name, values in self.selected.items()}
        return InputChunk(self.raw.take(rows), selected, lambda row: self.format_location(int(rows[row])))


def read_chunks(
    sources: Sources, schema: Schema, options: DataConfig, labeled: bool, history: bool, raw: RawColumns
) -> Iterator[InputChunk]:
    required, optional = get_input_columns(schema, labeled, history)
    options = options.model_copy(update={"label": schema.roles.get("label", options.label), "labels": schema.labels})
    has_decimal_comma = schema.has_decimal_comma or options.decimal == ","
    tables = open_tables(sources, options, required)
    validate_options_apply(tables, options)
    for table in tables:
        matches, start = match_input_columns(table.name, table.columns, required, optional), 0
        chunks: Iterator[tuple[Chunk, pa.Table]]
        if raw == "input":
            chunks = ((chunk, pa.table(chunk)) for chunk in table.read_chunks(matches.values()))
        else:
            chunks = table.read_chunks_with_rows(matches.values())
        for chunk, rows in chunks:
            selected = select_columns(table, chunk, matches, has_decimal_comma)
            yield InputChunk(_convert_to_text(rows) if raw == "text" else rows, selected, _locate_from(table, start))
            start += len(rows)
        for message in table.messages:
            logger.info(message)


def _convert_to_text(rows: pa.Table) -> pa.Table:
    """The columns that have a text form."""
    columns = {}
    for name, values in zip(rows.column_names, rows.columns, strict=True):
        with contextlib.suppress(TypeError):
            columns[name] = convert_arrow_to_text(values.combine_chunks())
    return pa.table(columns)


def match_input_columns(table: str, columns: list[str], required: list[str], optional: list[str]) -> dict[str, str]:
    matches = names.match_columns([*required, *optional], columns)
    for name in required:
        if name not in matches:
            raise names.create_missing_column_error(table, name, columns, "The run was trained with it: add it.")
    return matches


def _locate_from(table: Table, start: int) -> LocationFormatter:
    return lambda row: table.format_location(start + row)


def concat_chunks(chunks: list[InputChunk]) -> InputChunk:
    if len(chunks) == 1:
        return chunks[0]
    starts = np.cumsum([0, *(len(chunk.raw) for chunk in chunks)])

    def format_location(row: int) -> str:
        index = int(starts.searchsorted(row, "right")) - 1
        return chunks[index].format_location(row - int(starts[index]))

    text = pa.concat_tables([pa.table(chunk.selected) for chunk in chunks], promote_options="default")
    selected = {n: text[n].cast(pa.large_string()).fill_null("").combine_chunks() for n in text.column_names}
    try:
        raw = pa.concat_tables([chunk.raw for chunk in chunks], promote_options="permissive")
    except (pa.ArrowInvalid, pa.ArrowTypeError):  # the tables give one column different types
        raw = pa.concat_tables([_convert_to_text(chunk.raw) for chunk in chunks], promote_options="default")
    return InputChunk(raw, selected, format_location)


def drop_log_rows(chunk: InputChunk, schema: Schema, options: DataConfig, counts: Counter[str]) -> InputChunk:
    """Drop rows as a build does, and add their numbers to `counts`, by reason."""
    if not options.drop_invalid and schema.task != "next-item":
        return chunk
    arrays = {name: chunk.selected[name] for name in schema.roles.values() if name in chunk.selected}
    by_role = select_roles(parse_columns(arrays, chunk.format_location, options.decimal), schema)
    masks = find_dropped_rows(by_role, schema, len(chunk.raw), options.drop_invalid)
    counts.update({reason: np.count_nonzero(mask) for reason, mask in masks.items()})
    return chunk.take(np.flatnonzero(~np.logical_or.reduce([*masks.values()]))) if masks else chunk


def encode_columns(
    columns: Columns, row_count: int, encoder: Encoder, options: DataConfig, nodes: dict[str, Nodes], first_order: int
) -> tuple[Events, dict[str, Nodes]]:
    """The rows as test events, and `nodes` extended by their new users, sessions and items."""
    schema = encoder.schema
    by_role = select_roles(columns, schema)
    parse_coordinates(by_role)
    times = localize_times(parse_event_times(by_role, schema), by_role, schema)
    arrays = get_time_arrays(times, schema, row_count, first_order) | parse_labels(by_role, schema, options)
    if "position" in by_role and encoder.position is not None:
        arrays["position"] = encoder.position.encode_single(by_role["position"])
    is_absent = [field.column not in columns for field in schema.get_fields("row")]
    if any(is_absent):
        arrays["is_absent"] = np.tile(is_absent, (row_count, 1))
    columns, extended = {**columns, **{schema.roles[role]: column for role, column in by_role.items()}}, {}
    for role, ids in parse_ids(by_role, schema, times).items():
        attributes = {name: columns[name] for name in get_event_attribute_names(schema, role) if name in columns}
        extended[role], arrays[role] = extend_nodes(nodes[role], role, ids, attributes, arrays.get("time"), encoder)
    codes = encoder.encode("row", columns, row_count, times)
    return Events(codes, np.full(row_count, TEST, np.int8), **arrays), extended
