"""Users, sessions and items: their indices, and their attributes from side tables and events."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from graphrec.data import names
from graphrec.data.column_store import ColumnStore, select_columns
from graphrec.data.columns import Codes, Nodes
from graphrec.data.config import DataConfig
from graphrec.data.encoder import Encoder
from graphrec.data.events import COORDINATE_LIMITS, Columns, parse_coordinates, select_roles
from graphrec.data.field_encoders import NO_VALUES, sort_by_count
from graphrec.data.parsing import FLOAT_ID, DecimalMark, DictionaryColumn, IdFormat, Lookup
from graphrec.data.roles import ITEM_ROLES
from graphrec.data.schema import EntityType, Schema
from graphrec.data.side_rows import merge_repeated_ids
from graphrec.errors import InputError
from graphrec.io.read import UNNAMED, Table, to_frame
from graphrec.io.source import Source

ENTITY_TYPES: dict[str, EntityType] = {"user": "user", "item": "item"}
MIN_REFORMATTED_IDS = 3  # fewer unknown ids may equal known ones as numbers by chance


@dataclass
class SideTable:
    name: str
    ids: DictionaryColumn
    columns: dict[str, DictionaryColumn]


def open_side_table(role: str, source: Source, options: DataConfig) -> Table:
    read_options = options.model_copy(update={"columns": getattr(options, f"{role}_columns"), "label": None}).merge(
        None
    )
    return Table(source, read_options, [getattr(options, role) or role, role, f"{role}_id", "id"])


def read_side_table(
    table: Table, role: str, schema: Schema, options: DataConfig, ignored: Collection[str]
) -> SideTable:
    if role not in schema.roles:
        raise InputError(f"`{role}s` needs a {role} column in the main table. Name it with `{role}`.")
    id_name = schema.roles[role]
    aliases = [group[0] for group in names.find_role_candidates(role, table.columns)]
    is_headerless = table.columns[0] == "c1"  # the id is then the first column
    id_names = ["c1"] if is_headerless else [id_name, *aliases, "id"]
    key = next(filter(None, (names.find_column(name, table.columns) for name in id_names)), None)
    if key is None:
        raise names.create_missing_column_error(table.name, id_name, table.columns, f"It must hold the {role} ids.")
    selected = {c: c for c in table.columns if c == key or not (c in ignored or c.startswith(UNNAMED))}
    has_comma = schema.has_decimal_comma or options.decimal == ","
    frame = pl.concat(
        [to_frame(select_columns(table, chunk, selected, has_comma)) for chunk in table.read_chunks(selected)]
    )
    columns = {
        text.name: DictionaryColumn.distinct(text.name, text.to_arrow(), table.format_location, options.decimal)
        for text in frame.fill_null("")
    }
    ids = columns.pop(key).normalize_ids(schema.id_formats.get(role, "text"))
    ids.validate_values(ids.is_empty, f"is no {role} id. Fill in the cell, or remove the row.")
    if is_headerless:
        columns = {f"{role} {name}": column for name, column in columns.items()}
    matches = names.match_columns(get_attribute_names(schema, role), list(columns))
    columns |= {name: columns[column] for name, column in matches.items()}
    return SideTable(table.name, *merge_repeated_ids(ids, columns, role, schema, options))


def infer_id_format(column: DictionaryColumn, table: ColumnStore) -> IdFormat:
    """`7.0` is the id `7` unless one table has ids like `7.0` beside others."""
    is_float = column.text.str.contains(FLOAT_ID).to_numpy()
    if not is_float.any():
        return "integer"
    float_tables, other_tables = (
        set(np.unique(table.get_table_indices(np.flatnonzero(mask[column.index]))))
        for mask in (is_float, ~is_float & ~column.missing)
    )
    return "text" if float_tables & other_tables else "integer" if other_tables else "float"


def index_nodes(
    column: DictionaryColumn, train: np.ndarray, side: SideTable | None, base: Nodes | None, inherited: np.ndarray
) -> tuple[Nodes, np.ndarray]:
    """Nodes without fields, and each row's node. `inherited` are nodes of `base` in further training rows."""
    train_ids = sort_by_count(column.text, column.count_values(train))
    if base:
        train_ids = pl.concat([train_ids, base.ids.gather(inherited).sort()]).unique(maintain_order=True)
    listed = [side.ids.text if side else NO_VALUES, base.ids[: base.num_catalog_nodes] if base else NO_VALUES]
    others = [column.text.filter(column.count_values() > 0), base.ids if base else NO_VALUES]
    catalog = pl.concat([train_ids, pl.concat(listed).sort()]).unique(maintain_order=True)
    ids = pl.concat([catalog, pl.concat(others).sort()]).unique(maintain_order=True).alias("id")
    nodes = Nodes(ids, Codes.from_fields([], len(ids)), len(train_ids), len(catalog))
    return nodes, nodes.lookup.find_hashes(column.hashes)[column.index]


def gather_first_values(column: DictionaryColumn, nodes: np.ndarray, order: np.ndarray, node_count: int) -> pl.Series:
    """For each node, the first value that is not missing among the rows of `order`."""
    is_missing = column.missing[column.index]
    order = order[~is_missing[order]]
    distinct, first = np.unique(nodes[order], return_index=True)
    index = np.full(node_count, -1)
    index[distinct] = column.index[order[first]]
    return _gather_or_null(column.text, index)


def gather_side_values(side: SideTable, ids: pl.Series) -> dict[str, pl.Series]:
    rows = Lookup(side.ids.to_series()).find_text(ids)
    return {name: _gather_or_null(column.to_series(), rows) for name, column in side.columns.items()}


def gather_attributes(nodes: Nodes, ids: pl.Series) -> dict[str, pl.Series]:
    rows = nodes.lookup.find_text(ids)
    return {} if nodes.attributes is None else {text.name: _gather_or_null(text, rows) for text in nodes.attributes}


def coalesce_values(*sources: Mapping[str, pl.Series]) -> dict[str, pl.Series]:
    """For each attribute and node, the first value that is not null."""
    merged: dict[str, pl.Series] = {}
    for values in sources:
        merged |= {name: merged[name].fill_null(text) if name in merged else text for name, text in values.items()}
    return merged


def _gather_or_null(values: pl.Series, index: np.ndarray) -> pl.Series:
    """Null where `index` is -1."""
    return values.extend_constant(None, 1).gather(index)


def get_attribute_names(schema: Schema, role: str) -> list[str]:
    fields = schema.get_fields(ENTITY_TYPES[role])[1:] if role in ENTITY_TYPES else []
    role_columns = [schema.roles[name] for name in ITEM_ROLES if role == "item" and name in schema.roles]
    return list(dict.fromkeys([*(field.column for field in fields), *role_columns]))


def get_event_attribute_names(schema: Schema, role: str) -> list[str]:
    """The attributes that an event table can supply: those whose name means nothing else there."""
    if not (attributes := get_attribute_names(schema, role)):
        return []
    reserved = {field.column for field in schema.fields if field.entity_type != role}
    reserved |= {name for other, name in schema.roles.items() if other not in ITEM_ROLES}
    declared = schema.item_attribute_columns if role == "item" else []
    return [name for name in attributes if name in declared or name not in reserved]


def create_node_column(
    text: pl.Series, name: str, role: str, ids: pl.Series, decimal: DecimalMark | None
) -> DictionaryColumn:
    return DictionaryColumn.distinct(name, text.fill_null("").to_arrow(), lambda row: f"{role} {ids[row]!r}", decimal)


def attach_attributes(
    nodes: Nodes, role: str, values: Mapping[str, pl.Series], schema: Schema, decimal: DecimalMark | None
) -> tuple[Nodes, dict[str, DictionaryColumn]]:
    """The nodes with their attributes as text, and the columns from which their fields are encoded."""
    nulls = NO_VALUES.extend_constant(None, len(nodes))
    text = {name: values.get(name, nulls) for name in get_attribute_names(schema, role)}
    nodes = replace(nodes, attributes=pl.DataFrame(text) if text else None)
    if role not in ENTITY_TYPES:
        return nodes, {}
    text_with_ids = text | {schema.roles[role]: nodes.ids}
    columns = {name: create_node_column(cells, name, role, nodes.ids, decimal) for name, cells in text_with_ids.items()}
    if role == "item" and "lat" in schema.roles:
        axes = {schema.roles[axis]: columns[schema.roles[axis]] for axis in COORDINATE_LIMITS}
        nodes.coordinates = np.stack(list(parse_coordinates(select_roles(axes, schema)).values()), axis=1)
    if role == "item" and "category" in schema.roles:
        category = columns[schema.roles["category"]]
        index = np.where(category.missing[category.index], -1, category.index)
        nodes.categories = _gather_or_null(category.text, index)
    return nodes, columns


def validate_id_format(nodes: Nodes, unknown: DictionaryColumn) -> None:
    """`7` and `007` are two ids. But if most `unknown` ids equal known ones as numbers, an export reformatted them."""
    if len(unknown) < MIN_REFORMATTED_IDS:
        return
    ids = unknown.to_series().unique(maintain_order=True)
    numbers = _parse_numeric_ids(ids)
    if numbers.count() < MIN_REFORMATTED_IDS:
        return
    known = _parse_numeric_ids(nodes.ids)
    is_reformatted = numbers.is_in(known.implode()).fill_null(False)
    if is_reformatted.sum() >= max(MIN_REFORMATTED_IDS, len(ids) / 2):
        first = is_reformatted.arg_true()[0]
        unknown.validate_values(
            (unknown.text == ids[first]).to_numpy(),
            f"is a new id, but training had {nodes.ids.filter(known == numbers[first])[0]!r}, and likewise for "
            f"{is_reformatted.sum() - 1:,} more. Save the ids as text, written as in the training table.",
        )


def _parse_numeric_ids(ids: pl.Series) -> pl.Series:
    """Null for text, and for numbers that floats cannot represent exactly."""
    is_grouped = ids.str.contains(r"^\d{1,3}([\s,.']\d{3})+$")
    numbers = ids.zip_with(~is_grouped, ids.str.replace_all(r"\D", "")).cast(pl.Float64, strict=False)
    return numbers.set((numbers.abs() < 2**53).fill_null(False).not_(), None)


def extend_nodes(
    nodes: Nodes, role: str, ids: DictionaryColumn, attributes: Columns, time: np.ndarray | None, encoder: Encoder
) -> tuple[Nodes, np.ndarray]:
    """`nodes` with the unknown `ids` appended, and each row's node.

    A node that is new, or has no attributes, takes them from its earliest rows.
    """
    indices = nodes.lookup.find_hashes(ids.hashes)[ids.index]
    is_new = indices < 0
    rows = np.flatnonzero(is_new | nodes.lacks_attributes[indices] if attributes else is_new)
    if not len(rows):
        return nodes, indices
    validate_id_format(nodes, ids.take(np.flatnonzero(is_new)))
    changed_ids = ids.take(rows).to_series().unique(maintain_order=True)
    changed = Lookup(changed_ids).find_hashes(ids.hashes)[ids.index]
    order = rows if time is None else rows[np.argsort(time[rows], kind="stable")]
    values = {name: gather_first_values(c, changed, order, len(changed_ids)) for name, c in attributes.items()}
    nodes, changed_indices = upsert_nodes(nodes, role, changed_ids, values, encoder, ids.decimal)
    indices[rows] = changed_indices[changed[rows]]
    return nodes, indices


def upsert_nodes(
    nodes: Nodes,
    role: str,
    ids: pl.Series,
    values: Mapping[str, pl.Series],
    encoder: Encoder,
    decimal: DecimalMark | None,
) -> tuple[Nodes, np.ndarray]:
    """`nodes` with the attributes of the distinct `ids` replaced, or appended for new ids, and the indices of `ids`."""
    changed = Nodes(ids, Codes.from_fields([], len(ids)), 0, 0)
    changed, columns = attach_attributes(changed, role, values, encoder.schema, decimal)
    if role in ENTITY_TYPES:
        changed.codes = encoder.encode(ENTITY_TYPES[role], columns, len(changed))
    indices = nodes.lookup.find_text(ids)
    is_new = indices < 0
    indices[is_new] = len(nodes) + np.arange(is_new.sum())
    if is_new.all():
        extended = nodes.concat(changed)
        extended.lookup = nodes.lookup.extend(ids, indices)
        return extended, indices
    sources = np.arange(len(nodes) + is_new.sum())
    sources[indices] = len(nodes) + np.arange(len(ids))
    return nodes.concat(changed).take(sources), indices
