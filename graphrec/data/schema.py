"""The role, type and format of each column: decided at training, and applied unchanged to later tables."""

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict

from graphrec.data.parsing import DecimalMark, IdFormat
from graphrec.data.times import ORDERS, TimeOptions
from graphrec.errors import InputError

TaskName = Literal["ctr", "next-item", "next-place", "interest"]
EntityType = Literal["user", "item", "row"]
IGNORED = "ignored"  # the reason in `Schema.excluded_columns` for a column of `ignore`


def get_label_roles(roles: Mapping[str, str]) -> list[str]:
    """The role `label`, or else `label1`, `label2`, ... for the columns of the option `labels`."""
    return [role for role in roles if role.startswith("label")]


def get_label_names(roles: Mapping[str, str]) -> list[str]:
    """The columns of the option `labels`; none for a single `label`."""
    return [roles[role] for role in get_label_roles(roles) if role != "label"]


class Field(BaseModel):
    """One node of the field graph."""

    model_config = ConfigDict(extra="forbid")

    name: str  # unique; the column's name, or such as "time (hour)"
    column: str
    field_type: Literal["categorical", "numeric", "multi", "hour", "weekday"]
    entity_type: EntityType  # which of Nodes.codes and Events.codes holds it
    determined_by: Literal["user", "item"] | None = None  # a row field that is nearly constant per user or item
    is_integer: bool | None = None  # inferred from integers that may be codes or amounts, so encoded as both
    decimal: DecimalMark | None = None
    separator: str | None = None  # between the values of a multi-valued cell
    list_literals: bool | None = None  # whether a cell like ['a', 'b'] is a list too
    time_format: str | None = None  # of a date column, whose numeric field is the fractional year
    time_options: TimeOptions | None = None
    is_elapsed: bool | None = None  # the numeric field of a date is the days from that date to the event instead
    content: Literal["text", "vector"] | None = None  # of a multi-valued field: terms, or quantized components
    vector_length: int | None = None
    text_model: str | None = None  # the sentence encoder that maps a text column to this vector field


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid")

    task: TaskName
    roles: dict[str, str]  # role -> column
    # Sorted by entity type (user, item, row); within one, the id is first and multi-valued fields are last.
    fields: list[Field]
    excluded_columns: dict[str, str]  # column -> reason
    has_timestamps: bool  # False for an ordinal time, or none
    time_format: str | None = None  # of the time role
    time_options: TimeOptions = TimeOptions()
    decimal_marks: dict[str, DecimalMark] = {}  # by role
    id_formats: dict[str, IdFormat] = {}  # by role
    label_is_rate: bool = False  # rather than 0 or 1, or a count of clicks
    negative_labels: list[str] = []  # with `positive`, the other label values, normalized
    drops_duplicates: bool = False  # whether a repeated event counts once
    item_attribute_columns: list[str] = []  # columns of the event table that describe the item
    split_method: str = ""  # a description for the summary
    messages: list[str] = []  # further lines of the summary, such as counts of dropped rows

    def get_fields(self, entity_type: EntityType) -> list[Field]:
        return [field for field in self.fields if field.entity_type == entity_type]

    @property
    def label_roles(self) -> list[str]:
        return get_label_roles(self.roles)

    @property
    def labels(self) -> list[str]:
        return get_label_names(self.roles)

    @property
    def has_decimal_comma(self) -> bool:
        return "," in [*self.decimal_marks.values(), *(field.decimal for field in self.fields)]

    def set_time_format(self, time_format: str | None) -> None:
        """Parse the dates of later tables with `time_format`."""
        if time_format is None or time_format == self.time_format:
            return
        date_fields = [field for field in self.fields if field.time_format]
        if not self.time_format and not date_fields:
            raise InputError("`time_format` has no effect: the run was trained without dates. Remove it.")
        if self.time_format and self.has_timestamps == (time_format in ORDERS):
            trained_on = "dates" if self.has_timestamps else "an ordinal time"
            raise InputError(f"`time_format={time_format}` does not fit a run trained on {trained_on}. Remove it.")
        if self.has_timestamps:
            self.time_format = time_format
        for field in date_fields if "%" in time_format else []:
            field.time_format = time_format
