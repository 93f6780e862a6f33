"""The selection of a schema's fields, from the training rows alone."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from graphrec.data.column_store import ColumnStore
from graphrec.data.columns import Nodes
from graphrec.data.leakage import LeakageCheck
from graphrec.data.nodes import ENTITY_TYPES, create_node_column
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.roles import ITEM_ROLES
from graphrec.data.schema import Field, Schema
from graphrec.data.type_inference import ColumnExcluded, TypeInference, create_date_fields
from graphrec.errors import InputError

MAX_FIELDS = 500
SAMPLE_ROWS = 100_000
MAX_CHANGE_RATIO = 0.1  # of an attribute: its changes within a user or item, relative to those between any rows


@dataclass
class FieldSelector:
    """Fills `schema.fields`, and `schema.excluded_columns` for the columns that give no field."""

    table: ColumnStore
    schema: Schema
    inference: TypeInference
    train: np.ndarray
    arrays: Mapping[str, np.ndarray]  # of the events, by role

    def __post_init__(self) -> None:
        self.feature_columns = [name for name in self.table.columns if name not in self.schema.roles.values()]
        self.typed_columns, self.rows = self.inference.typed_columns, np.flatnonzero(self.train)
        if len(self.rows) > SAMPLE_ROWS:
            self.rows = np.sort(np.random.default_rng(0).choice(self.rows, SAMPLE_ROWS, replace=False))
        order = np.arange(len(self.rows))
        has_order = "time" in self.arrays and self.feature_columns
        self.time_order = np.argsort(self.arrays["time"][self.rows], kind="stable") if has_order else order
        rows_by_time = self.rows[self.time_order]
        self.node_orders = {
            role: self.time_order.take(self.arrays[role][rows_by_time].argsort(kind="stable"))
            for role in ENTITY_TYPES
            if role in self.arrays and self.feature_columns
        }
        if self.schema.task == "ctr":
            self.leakage = LeakageCheck(self.table.name, self.schema, self.arrays, self.rows)

    def select_item_attributes(self) -> list[str]:
        """The event columns that describe the item. Sequence models use no other."""
        if self.schema.task == "ctr":
            return []
        roles = self.schema.roles
        columns = [roles[role] for role in ITEM_ROLES if roles.get(role) in self.table.columns]
        for name in self.feature_columns:
            column = self.table.sample_column(name, self.rows)
            if name in self.typed_columns["keep"] or self._compute_change_ratio(column, "item") <= MAX_CHANGE_RATIO:
                columns.append(name)
                continue
            self.schema.excluded_columns[name] = "not an attribute of the item"
            for option in [option for option, typed in self.typed_columns.items() if name in typed]:
                raise InputError(
                    f"`{option}` has no effect on column {name!r}, which is not an attribute of the item. "
                    "Remove it there, or pass it to `keep` too."
                )
        return columns

    def add_node_fields(
        self, role: str, nodes: Nodes, values: Mapping[str, pl.Series], inference: TypeInference
    ) -> None:
        roles, entity_type = self.schema.roles, ENTITY_TYPES[role]
        fields = [Field(name=roles[role], column=roles[role], field_type="categorical", entity_type=entity_type)]
        if (
            role == "item"
            and "category" in roles
            and not any(roles["category"] in self.typed_columns[option] for option in ("multi", "text", "vector"))
        ):
            categorical = self.typed_columns["categorical"] | {roles["category"]}
            inference = replace(inference, typed_columns=self.typed_columns | {"categorical": categorical})
        sampled_nodes, row_per_node = self.arrays[role][self.rows], np.full(len(nodes), -1)
        row_per_node[sampled_nodes] = np.arange(len(self.rows))
        if self.schema.task == "ctr" and roles[role] not in self.typed_columns["keep"]:
            self.leakage.validate_ids(roles[role], sampled_nodes, (nodes.ids == "").to_numpy()[sampled_nodes])
        for name, text in values.items():
            if name == roles[role] or (role == "item" and name in (roles.get("lat"), roles.get("lon"))):
                continue
            column = create_node_column(text[: nodes.num_train_nodes], name, role, nodes.ids, self.table.decimal)
            try:
                fields += inference.infer_fields(column, entity_type)
            except ColumnExcluded as reason:
                self.schema.excluded_columns[name] = str(reason)
                continue
            if self.schema.task == "ctr" and name not in self.typed_columns["keep"]:
                self.leakage.validate(column.take(sampled_nodes), fields[-1], row_per_node[row_per_node >= 0])
        self._add_fields(fields)

    def add_row_fields(self) -> None:
        """The last step of the selection."""
        if self.schema.task == "ctr":
            self._add_click_fields()
        if self.inference.options.text_model and not any(field.text_model for field in self.schema.fields):
            raise InputError(f"`text_model` has no effect: {self.table.name} has no text field. Name one with `text`.")

    def _add_click_fields(self) -> None:
        results = self.table.map_columns(self._infer_row_fields, self.table.columns)
        for name, fields in zip(self.table.columns, results, strict=True):
            if isinstance(fields, ColumnExcluded):
                self.schema.excluded_columns[name] = str(fields)
        self._add_fields([field for fields in results if isinstance(fields, list) for field in fields])
        if not self.schema.fields:
            reasons = "".join(f" {name!r} is excluded ({why})." for name, why in self.schema.excluded_columns.items())
            raise InputError(f"{self.table.name} has no column to learn from.{reasons} Add one, or pass `keep`.")

    def _infer_row_fields(self, name: str) -> list[Field] | ColumnExcluded:
        schema = self.schema
        if name == schema.roles.get("time") and schema.has_timestamps:
            if name not in self.typed_columns["keep"]:
                self.leakage.validate_times(name, self.arrays["time"][self.rows], self.arrays["utc_offset"][self.rows])
            return create_date_fields(name, "row", schema.time_format, schema.time_options)
        if name not in self.feature_columns:
            return []
        column = self.table.sample_column(name, self.rows)
        try:
            fields = self.inference.infer_fields(column, "row")
        except ColumnExcluded as reason:
            return reason
        if name not in self.typed_columns["keep"]:
            self.leakage.validate(column, fields[-1])
        ratios = {role: self._compute_change_ratio(column, role) for role in self.node_orders}
        if ratios and ratios[role := min(ratios, key=ratios.__getitem__)] <= MAX_CHANGE_RATIO:
            return [field.model_copy(update={"determined_by": role}) for field in fields]
        if fields[-1].time_format and schema.has_timestamps:
            fields[-1].name, fields[-1].is_elapsed = f"{name} (days elapsed)", True
        return fields

    def _compute_change_ratio(self, column: DictionaryColumn, role: str) -> float:
        """How often the value changes between a node's consecutive rows, relative to any consecutive rows.

        Missing values are skipped or count as a value, whichever gives less. Without enough repeated nodes it is 1.
        """
        is_present, values = ~column.missing[column.index], np.where(column.missing, 0, column.hashes)[column.index]
        ratios = [1.0]
        for mask in [is_present] if is_present.all() else [is_present, np.ones(len(column), bool)]:
            by_time, by_node = (order[mask[order]] for order in (self.time_order, self.node_orders[role]))
            nodes = self.arrays[role].take(self.rows[by_node])
            is_change, is_repeat = np.diff(values.take(by_time)) != 0, np.diff(nodes) == 0
            if is_change.any() and is_repeat.sum() >= min(0.1 * len(by_node), 1000):
                ratios.append((np.diff(values[by_node]) != 0)[is_repeat].mean() / is_change.mean())
        return min(ratios)

    def _add_fields(self, fields: list[Field]) -> None:
        used_names = {field.name for field in self.schema.fields}
        for field in sorted(fields, key=lambda field: field.field_type == "multi"):
            # On a name collision, the event table's column keeps its name and the side table's gets a prefix.
            is_event_column = field.entity_type == "row" or field.column in (
                self.schema.roles[field.entity_type],
                *self.schema.item_attribute_columns,
            )
            while field.name in used_names or (not is_event_column and field.name in self.table.columns):
                field.name = f"{field.entity_type} {field.name}"
            used_names.add(field.name)
            self.schema.fields.append(field)
        if len(self.schema.fields) > MAX_FIELDS:
            raise InputError(
                f"{self.table.name} gives {len(self.schema.fields):,} fields, more than the limit of {MAX_FIELDS}. "
                "Pass some columns to `ignore`, or join 0/1 columns into one list column like 'a|b'."
            )
