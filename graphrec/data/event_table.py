"""The first half of a build: which rows there are, with their roles, labels and splits."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from graphrec.data import filters, labels, names
from graphrec.data import nodes as node_tools
from graphrec.data.column_store import ColumnStore, get_shared_columns
from graphrec.data.columns import SPLIT_NAMES, TRAIN
from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.data.events import (
    NODE_ROLES,
    find_dropped_rows,
    get_time_arrays,
    localize_times,
    parse_coordinates,
    parse_event_times,
    parse_ids,
    select_roles,
)
from graphrec.data.incremental import find_supplied_rows, find_trained_rows
from graphrec.data.new_rows import encode_columns, get_input_columns, match_input_columns
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.roles import (
    NUMERIC_ROLES,
    RoleInference,
    get_named_columns,
    resolve_typed_columns,
    validate_against_base,
)
from graphrec.data.schema import IGNORED, Schema
from graphrec.data.split import split_rows, validate_split_options
from graphrec.data.times import ORDERS, TimeOptions, infer_format, is_date_column
from graphrec.errors import InputError
from graphrec.io.read import Table, open_tables, validate_options_apply
from graphrec.io.source import Sources


class EventTable:
    """Construct it, then call `parse_roles` and `assign_splits`.

    Attributes:
        table, by_role, ids, times, arrays: The remaining rows: as text, and their parsed role columns.
        split, train: The split of each row, and the mask of the training rows.
    """

    def __init__(self, sources: Sources, options: DataConfig, temporary_directory: Path, base: Dataset | None) -> None:
        self.explicit_options, self.temporary_directory, self.base = options, temporary_directory, base
        if base:
            validate_against_base(options, base.config, base.schema)
            ignored = list(dict.fromkeys([*base.config.ignore, *options.ignore]))
            options = base.config.merge(options).merge(
                DataConfig.model_validate({"ignore": ignored}) if ignored else None
            )
        self.options = options
        tables = open_tables(sources, options, [*base.schema.roles.values()] if base else get_named_columns(options))
        self.side_tables = {
            role: node_tools.open_side_table(role, source, options)
            for role in node_tools.ENTITY_TYPES
            if (source := getattr(options, f"{role}s")) is not None
        }
        validate_options_apply([*tables, *self.side_tables.values()], options)
        marks = {table.decimal for table in tables} - {None}
        self.table_decimal = marks.pop() if len(marks) == 1 else None
        columns = get_shared_columns(tables)
        all_columns = [*columns, *(column for table in self.side_tables.values() for column in table.columns)]
        self.typed_columns = resolve_typed_columns(self.explicit_options, tables[0].name, all_columns)
        self.ignored = self.typed_columns["ignore"] | set(names.match_columns(options.ignore, all_columns).values())
        self.table, self.schema = (
            self._reuse_schema(tables, columns, base) if base else self._infer_schema(tables, columns)
        )
        self.schema.excluded_columns |= {name: IGNORED for name in all_columns if name in self.ignored}
        self.schema.messages = [message for table in tables for message in table.messages]

    def _infer_schema(self, tables: list[Table], columns: list[str]) -> tuple[ColumnStore, Schema]:
        if self.options.no_header:  # later files may lack the label, which would shift c1, c2, ...
            self.options = self.options.merge(DataConfig.model_validate({"columns": columns}))
        columns = [name for name in columns if name not in self.ignored]
        table = ColumnStore(tables, columns, self.temporary_directory, self.options.decimal)
        item_columns = self.side_tables["item"].columns if "item" in self.side_tables else []
        item_columns = [name for name in item_columns if name not in self.ignored]
        task, roles = RoleInference(table, item_columns, self.typed_columns, self.options).infer_roles()
        return table, Schema(task=task, roles=roles, fields=[], excluded_columns={}, has_timestamps=False)

    def _reuse_schema(self, tables: list[Table], columns: list[str], base: Dataset) -> tuple[ColumnStore, Schema]:
        schema, columns = base.schema.model_copy(deep=True), [name for name in columns if name not in self.ignored]
        schema.set_time_format(self.explicit_options.time_format)
        schema.roles.pop("split_column", None)
        if split_column := names.find_column(self.options.split_column or "split", columns):
            schema.roles |= {} if split_column in schema.excluded_columns else {"split_column": split_column}
        required, optional = get_input_columns(schema, labeled=True, history=False)
        required += filter(None, [schema.roles.get("position"), self.explicit_options.split_column])
        renamed = {c: name for name, c in match_input_columns(tables[0].name, columns, required, optional).items()}
        columns = [renamed.get(column, column) for column in columns]
        return ColumnStore(
            tables, columns, self.temporary_directory, self.options.decimal, schema.has_decimal_comma
        ), schema

    def parse_roles(self) -> None:
        """Infer the formats of the role columns unless `base` has them, drop rows, and parse times and ids."""
        table, schema, options = self.table, self.schema, self.options
        columns = {name: table[name] for name in schema.roles.values() if name in table.columns}
        if not self.base:
            self._infer_formats({role: columns[name] for role, name in schema.roles.items() if name in columns})
        self.by_role, self.times = select_roles(columns, schema), None
        rows = np.arange(len(table))
        for reason, mask in find_dropped_rows(self.by_role, schema, len(table), options.drop_invalid).items():
            self._filter_rows(~mask[rows], reason)
            rows = rows[~mask[rows]]
        if not self.base and "time" in self.by_role:
            schema.time_format = options.time_format or infer_format(self.by_role["time"])
            schema.has_timestamps = schema.time_format not in ORDERS
        if not schema.has_timestamps and "utc_offset" in schema.roles:
            raise InputError("`utc_offset` needs a time column with dates. Name it with `time`.")
        if not schema.has_timestamps and schema.task == "interest" and "session" not in schema.roles:
            raise InputError(f"{table.name}: sessions cannot be derived without dates. Pass `session` or `time`.")
        parse_coordinates(self.by_role)
        times = parse_event_times(self.by_role, schema)
        if times and not self.base:
            schema.time_options.fit_zone(times)
            schema.time_options.utc_is_local &= "utc_offset" not in schema.roles
        self.times = localize_times(times, self.by_role, schema)
        self._drop_duplicates()
        if options.k_core:
            known_ids = {
                role: nodes.ids.gather(np.unique(getattr(self.base.events, role)))
                for role, nodes in (self.base.nodes if self.base else {}).items()
                if self.base and role in self.by_role
            }
            reason = f"have a user or item with fewer than {options.k_core} events (`k_core`)"
            self._filter_rows(filters.find_k_core(self.by_role, options.k_core, known_ids), reason)
        self.ids = parse_ids(self.by_role, schema, self.times)
        self.arrays = get_time_arrays(self.times, schema, len(table), self.base.next_order if self.base else 0)

    def _infer_formats(self, by_role: dict[str, DictionaryColumn]) -> None:
        schema = self.schema
        for role, column in by_role.items():
            if role in NODE_ROLES:
                schema.id_formats[role] = node_tools.infer_id_format(column, self.table)
            elif role in (*NUMERIC_ROLES, *schema.label_roles) and not (role == "time" and is_date_column(column)):
                schema.decimal_marks[role] = column.infer_decimal(self.table_decimal)
        if "time" in by_role and self.options.time_format not in ORDERS:
            schema.time_options = TimeOptions.infer_placeholders(by_role["time"])

    def _filter_rows(self, mask: np.ndarray, reason: str) -> None:
        if mask.all():
            return
        if not mask.any():
            raise InputError(f"{self.table.name}: all rows {reason}, so none is left. Check the table and that option.")
        rows = np.flatnonzero(mask)
        self.schema.messages.append(f"dropped {len(mask) - len(rows):,} rows that {reason}")
        self.table.filter_rows(mask)
        self.by_role = {role: column.take(rows) for role, column in self.by_role.items()}
        self.times = self.times and self.times.take(rows)

    def _drop_duplicates(self) -> None:
        table, schema = self.table, self.schema
        columns = filters.get_content_columns(table, schema)
        self._filter_rows(filters.find_first_table_copy(table, columns), "repeat the whole table")
        if self.times and not self.base:
            schema.drops_duplicates = filters.identifies_events(self.by_role, schema, self.times.time)
        if self.times and schema.drops_duplicates:
            hashes = filters.hash_instants(self.by_role, [*NODE_ROLES, "split_column"], self.times.time)
            keys = [schema.roles.get(role) for role in (*NODE_ROLES, "time")]
            columns = [name for name in columns if schema.task == "ctr" and name not in keys]
            is_first = filters.find_first_duplicates(table, columns, hashes) == np.arange(len(table))
            self._filter_rows(is_first, "repeat an earlier event")

    def _find_split_groups(self) -> np.ndarray:
        """A group id per row, equal for one user's instant, or for identical rows that do not repeat by chance."""
        table, schema = self.table, self.schema
        if self.times and (roles := [role for role in ("user", "session") if role in self.by_role][:1]):
            return filters.find_first_duplicates(table, [], filters.hash_instants(self.by_role, roles, self.times.time))
        outcomes = [schema.roles.get(role) for role in (*schema.label_roles, "weight", "impressions", "split_column")]
        columns = [name for name in filters.get_content_columns(table, schema) if name not in outcomes]
        rows, first_rows = np.arange(len(table)), filters.find_first_duplicates(table, columns)
        duplicate_count = np.count_nonzero(first_rows != rows)
        if not duplicate_count or not filters.has_high_cardinality(table, columns, first_rows):
            return rows
        schema.messages.append(f"{duplicate_count:,} rows repeat the features of an earlier row, and share its split")
        return first_rows

    def assign_splits(self, hold_out: bool) -> None:
        """Split the rows, and parse the labels, whose format the training rows decide."""
        table, schema, options, base = self.table, self.schema, self.options, self.base
        self.split, schema.split_method = np.zeros(len(table), np.int8), "every row is a training row"
        # The events of `base` that this dataset's run also trains on, and those of them that no vocabulary counted.
        self.inherited = self.uncounted = np.arange(0)
        if hold_out:
            keys = self.arrays | {role: ids.get_group_ids() for role, ids in self.ids.items() if role != "item"}
            self.split, schema.split_method = split_rows(
                len(table), self.by_role.get("split_column"), keys, schema, options, self._find_split_groups
            )
            validate_split_options(self.explicit_options, schema.split_method)
        if base and hold_out:
            self._resolve_overlap(base)
        elif base:
            self.inherited = np.flatnonzero(base.events.split == TRAIN)
        self.train = self.split == TRAIN

        if not base and schema.label_roles:
            by_name = {schema.roles[role]: column for role, column in self.by_role.items()}
            labels.infer_label_format(self.by_role, self.train, schema, options)
            self.by_role = {role: by_name[name] for role, name in schema.roles.items() if name in by_name}
            schema.decimal_marks |= {r: self.by_role[r].decimal or "." for r in self.by_role.keys() & {"impressions"}}
        self.arrays |= labels.parse_labels(self.by_role, schema, options)
        for role, label in zip(schema.label_roles, labels.split_labels(self.arrays), strict=True):
            if not base:
                labels.validate_observed(label[self.train], table.name, schema.roles[role])
                labels.validate_classes(label[~np.isnan(label)], table.name, schema.roles[role])
        for code, name in enumerate(SPLIT_NAMES) if "weight" in self.arrays else []:
            labels.validate_weights(self.arrays["weight"][self.split == code], schema, f"{name} rows of {table.name}")

    def _resolve_overlap(self, base: Dataset) -> None:
        """Hold out no row that an earlier run trained on, and inherit the rows that it held out."""
        table, encoder = self.table, replace(base.encoder, schema=self.schema)
        required, _ = get_input_columns(self.schema, labeled=True, history=False)
        columns = {name: table[name] for name in required}
        events, nodes = encode_columns(columns, len(table), encoder, self.options, base.nodes, base.next_order)
        is_leaked = find_trained_rows(base, events, nodes) & (self.split != TRAIN)
        if is_leaked.any():
            self.split[is_leaked] = TRAIN
            self.schema.messages.append(f"{is_leaked.sum():,} rows are not held out: an earlier run trained on them")
            if not self.split.any():
                raise InputError(
                    f"{table.name} has no rows to hold out, because the run of `from_run` has trained on them. "
                    "Give a table with newer rows."
                )
        held_out = np.flatnonzero(~base.events.is_trainable)
        self.inherited = self.uncounted = held_out[~find_supplied_rows(base, base.events.take(held_out), events, nodes)]
        if len(self.inherited):
            self.schema.messages.append(f"{len(self.inherited):,} held-out rows of the earlier run are trained on too")
