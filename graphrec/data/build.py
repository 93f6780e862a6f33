"""The build of a stored dataset from tables."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from graphrec.data import nodes as node_tools
from graphrec.data.columns import TEST, VALID, Codes, Events, Nodes, Ragged
from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.data.encoder import Encoder
from graphrec.data.evaluation_sample import EvaluationSample, sample_rows
from graphrec.data.event_table import EventTable
from graphrec.data.events import (
    COORDINATE_LIMITS,
    parse_coordinates,
    select_roles,
)
from graphrec.data.fields import FieldSelector
from graphrec.data.schema import Field
from graphrec.data.store import EVENT_CODES, write_matrix
from graphrec.data.type_inference import TypeInference
from graphrec.errors import InputError
from graphrec.io.source import Sources


def build_dataset(
    sources: Sources, options: DataConfig, directory: Path, *, base: Dataset | None = None, hold_out: bool = True
) -> Dataset:
    """Encode `sources` into the empty `directory`.

    Args:
        base: A dataset whose schema, options and bins are reused. Every value that it knows keeps its code.
        hold_out: If False, every row is a training row.
    """
    with tempfile.TemporaryDirectory(dir=directory) as temporary_directory:
        events = EventTable(sources, options, Path(temporary_directory), base)
        events.parse_roles()
        events.assign_splits(hold_out)
        builder = _Builder(events)
        builder.build_nodes()
        builder.encode(directory).save(directory)
    return Dataset.open(directory)


class _Builder:
    """Indexes the nodes of `events`, selects the fields and encodes them."""

    def __init__(self, events: EventTable) -> None:
        self.events, self.base, self.options, self.schema = events, events.base, events.options, events.schema
        self.table, self.arrays, self.train = events.table, events.arrays, events.train

    def build_nodes(self) -> None:
        """Index the nodes, collect their attributes, and select the fields unless `base` has them."""
        schema, base = self.schema, self.base
        self.sides = {
            role: node_tools.read_side_table(table, role, schema, self.options, self.events.ignored)
            for role, table in self.events.side_tables.items()
        }
        schema.messages += [message for table in self.events.side_tables.values() for message in table.messages]
        self.nodes: dict[str, Nodes] = {}
        for role, ids in self.events.ids.items():
            inherited = np.unique(getattr(base.events, role)[self.events.inherited]) if base else self.events.inherited
            nodes, self.arrays[role] = node_tools.index_nodes(
                ids, self.train, self.sides.get(role), base.nodes[role] if base else None, inherited
            )
            self.nodes[role] = replace(nodes, id_format=schema.id_formats.get(role, "text"))
        for role, side in self.sides.items():
            self._validate_side_table(role, side)
        roles = [role for role in node_tools.ENTITY_TYPES if role in self.nodes]
        if base:
            self.attributes = {role: self._collect_attributes(role) for role in roles}
            return
        inference = TypeInference(self.events.typed_columns, self.options, self.events.table_decimal)
        selector = FieldSelector(self.table, schema, inference, self.train, self.arrays)
        schema.item_attribute_columns = selector.select_item_attributes()
        self.attributes = {role: self._collect_attributes(role) for role in roles}
        for role, values in self.attributes.items():
            decimal = self.events.side_tables[role].decimal if role in self.sides else self.events.table_decimal
            selector.add_node_fields(role, self.nodes[role], values, replace(inference, table_decimal=decimal))
        selector.add_row_fields()
        if self.options.time_format and not (schema.time_format or any(field.time_format for field in schema.fields)):
            raise InputError(f"`time_format` has no effect: {self.table.name} has no time column. Name it with `time`.")

    def _validate_side_table(self, role: str, side: node_tools.SideTable) -> None:
        schema, nodes = self.schema, self.nodes[role]
        match_count = np.count_nonzero(nodes.lookup.find_text(side.ids.text) < nodes.num_train_nodes)
        if not match_count and not self.base:
            raise InputError(
                f"{side.name}, column {side.ids.name!r}: none of its ids is among the {role}s of "
                f"{self.table.name}, such as {nodes.ids[0]!r}. Write the ids identically in both tables."
            )
        if (
            self.base
            and side.columns
            and not side.columns.keys()
            & {
                *node_tools.get_attribute_names(schema, role),
                *schema.excluded_columns,
            }
        ):
            raise InputError(f"`{role}s` has no effect: the earlier run uses no column of {side.name}. Remove it.")
        if (missing_count := nodes.num_train_nodes - match_count) > 0:
            schema.messages.append(
                f"{missing_count:,} of {nodes.num_train_nodes:,} training {role}s are not in {side.name}"
            )
        axes = {axis: name for axis in COORDINATE_LIMITS if (name := schema.roles.get(axis)) in side.columns}
        if role == "item" and axes:
            for axis in axes.keys() - schema.decimal_marks.keys():
                schema.decimal_marks[axis] = side.columns[axes[axis]].infer_decimal(
                    self.events.side_tables[role].decimal
                )
            parse_coordinates(select_roles({name: side.columns[name] for name in axes.values()}, schema))

    def _collect_attributes(self, role: str) -> dict[str, pl.Series]:
        """Each attribute from the side table, else from `base`, else from the events."""
        nodes, indices, sources = self.nodes[role], self.arrays[role], []
        if role in self.sides:
            sources.append(node_tools.gather_side_values(self.sides[role], nodes.ids))
        declared = self.schema.item_attribute_columns if role == "item" else []
        if self.base:
            sources.append(node_tools.gather_attributes(self.base.nodes[role], nodes.ids))
            declared = node_tools.get_event_attribute_names(self.schema, role)
        if declared := [name for name in declared if name in self.table.columns]:
            order = np.argsort(self.arrays.get("time", indices), kind="stable")
            # Held-out rows never describe a catalog node: training would learn which nodes they contain.
            order = order[(self.train | (indices >= nodes.num_catalog_nodes))[order]]
            parsed = {self.schema.roles[name]: column for name, column in self.events.by_role.items()}
            columns = {name: parsed[name] if name in parsed else self.table[name] for name in declared}
            sources.append(
                {n: node_tools.gather_first_values(c, indices, order, len(nodes)) for n, c in columns.items()}
            )
        return node_tools.coalesce_values(*sources)

    def encode(self, directory: Path) -> Dataset:
        schema, base = self.schema, self.base
        encoder = Encoder(schema)
        if base:
            field_encoders = dict(base.encoder.field_encoders)
            encoder = replace(base.encoder, schema=schema, field_encoders=field_encoders, field_counts={})
        for role, values in self.attributes.items():
            nodes, columns = node_tools.attach_attributes(self.nodes[role], role, values, schema, self.table.decimal)
            weights = np.bincount(self.arrays[role][self.train], minlength=len(nodes))
            if base:
                inherited_ids = base.nodes[role].ids.gather(getattr(base.events, role)[self.events.uncounted])
                weights += np.bincount(nodes.lookup.find_text(inherited_ids), minlength=len(nodes))
            fields = schema.get_fields(node_tools.ENTITY_TYPES[role])
            codes = [encoder.fit(field, columns[field.column], weights, self.options) for field in fields]
            self.nodes[role] = replace(nodes, codes=Codes.from_fields(codes, len(nodes)))
        if "position" in self.events.by_role:
            self.arrays["position"] = encoder.fit_position(self.events.by_role["position"], self.train)
        events = Events(self._encode_row_fields(encoder, directory), self.events.split, **self.arrays)
        rows = np.sort(
            np.concatenate([sample_rows(np.flatnonzero(self.events.split == code)) for code in (VALID, TEST)])
        )
        return Dataset(
            encoder, self.options, events, self.nodes, EvaluationSample(rows, lambda: self.table.to_frame(rows))
        )

    def _encode_row_fields(self, encoder: Encoder, directory: Path) -> Codes:
        """Encode one field at a time to disk, then transpose, because batches read rows."""
        fields = self.schema.get_fields("row")

        def encode_field(field: Field) -> Path | Ragged:
            column = (
                self.events.by_role["time"]
                if field.column == self.schema.roles.get("time")
                else self.table[field.column]
            )
            codes = encoder.fit(field, column, self.train, self.options, self.events.times)
            if isinstance(codes, Ragged):
                return codes
            file = self.events.temporary_directory / f"{fields.index(field)}.npy"
            np.save(file, codes.astype(np.min_scalar_type(codes.max())))
            return file

        encoded = self.table.map_columns(encode_field, fields)
        files = [codes for codes in encoded if isinstance(codes, Path)]
        lists = [codes for codes in encoded if isinstance(codes, Ragged)]
        return Codes(write_matrix(directory / EVENT_CODES, files, len(self.table)), lists)
