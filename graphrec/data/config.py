"""The options of a dataset build. All are optional."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from graphrec.data.names import ROLE_ALIASES, find_role_candidates
from graphrec.data.schema import TaskName
from graphrec.data.times import EPOCH, EXCEL, ORDERS
from graphrec.io.options import Names, ReadOptions, split_commas
from graphrec.io.source import is_source
from graphrec.io.text import to_text

MAX_LABELS = 32


def _validate_source(value: Any) -> Any:
    if not is_source(value):
        raise ValueError("give a path or a table")
    return Path(value) if isinstance(value, str) else value


SideSource = Annotated[Any, BeforeValidator(_validate_source)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class DataConfig(ReadOptions):
    """Users set a field by its alias if it has one."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, serialize_by_alias=True)

    task: TaskName | None = Field(None, description="The task. Default: inferred from the roles.")

    label: str | None = Field(None, description="The column that indicates whether a row was clicked.")
    labels: Names = Field([], description="In place of `label`, several outcome columns for one model.")
    user: str | None = Field(None, description="The column of user ids.")
    session: str | None = Field(None, description="The column of session ids.")
    item: str | None = Field(None, description="The column of item or place ids.")
    time: str | None = Field(None, description="The column of event times: dates, epoch values or an ordinal time.")
    lat: str | None = Field(None, description="The column of latitudes, in degrees.")
    lon: str | None = Field(None, description="The column of longitudes, in degrees.")
    category: str | None = Field(None, description="The column of item or place categories.")
    weight: str | None = Field(None, description="The column of sample weights.")
    impressions: str | None = Field(None, description="The column of impressions, for a label of counts or rates.")
    position: str | None = Field(None, description="The column of positions at which items were shown.")
    quantity: str | None = Field(None, description="The column of purchased quantities. A negative one marks a return.")
    split_column: str | None = Field(None, description="The column that holds train, valid or test.")
    utc_offset: str | None = Field(None, description="The column of minutes from UTC to local time.")

    # Side tables are inputs rather than settings, so they are not serialized.
    users: SideSource = Field(None, exclude=True, description="A table of user attributes.")
    items: SideSource = Field(None, exclude=True, description="A table of item attributes.")

    ignore: Names = Field([], description="Columns that are neither used nor stored.")
    keep: Names = Field([], description="Columns to use although they look like row ids or target leakage.")
    categorical: Names = Field([], description="Columns to encode as categories.")
    numeric: Names = Field([], description="Columns to encode as binned numbers.")
    multi: Names = Field([], description="Columns whose cells are lists.")
    text: Names = Field([], description="Columns of free text.")
    vector: Names = Field([], description="Columns whose cells are lists of numbers of one length.")
    text_model: str | None = Field(None, min_length=1, description="A pretrained sentence encoder for the text fields.")

    user_columns: Names = Field([], description="The column names of a user table without a header.")
    item_columns: Names = Field([], description="The column names of an item table without a header.")
    multi_sep: str | None = Field(None, min_length=1, description="A list separator. Default: inferred per column.")
    time_format: str | None = Field(
        None, description="A strftime pattern, or epoch, excel, order or decimal-order. Default: inferred."
    )

    positive: Annotated[str, BeforeValidator(to_text)] | None = Field(
        None, description="The label value that counts as 1."
    )
    positive_threshold: float | None = Field(
        None, alias="positive_from", description="The lowest rating that counts as 1."
    )
    k_core: int | None = Field(None, ge=1, description="Keep only users and items with at least this many events.")
    drop_invalid: bool = Field(False, description="Drop events without an id, a time or valid coordinates.")
    split: Literal["time", "random", "leave-last-out"] | None = Field(
        None, description="The split method. Default: chosen by the task and the time column."
    )
    split_seed: int = Field(0, ge=0, description="The seed of a random split.")
    split_ratios: Annotated[tuple[Fraction, Fraction, Fraction], BeforeValidator(split_commas)] = Field(
        (0.8, 0.1, 0.1), alias="shares", description="The fractions of training, validation and test rows."
    )

    binning: Literal["quantile", "log-squared"] = Field(
        "quantile", alias="bins", description="How numbers are discretized."
    )
    max_bins: int | None = Field(None, ge=2, description="Quantile bins per field. Default: 8 to 64, by row count.")
    min_count: int | None = Field(
        None, ge=1, description="Training rows that a value needs for its own code. Default: 2; 1 for ranked ids."
    )
    max_vocabulary: int | None = Field(
        None, ge=1, description="Values per field. Default: 1,000,000; unlimited for ranked ids."
    )

    @classmethod
    def get_key(cls, name: str) -> str:
        """The user-facing key of the field `name`."""
        return cls.model_fields[name].alias or name

    @model_validator(mode="before")
    @classmethod
    def _drop_none_values(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        keys = set(map(cls.get_key, cls.model_fields))
        return {key: value for key, value in values.items() if value is not None or key not in keys}

    @model_validator(mode="after")
    def _validate_combinations(self) -> "DataConfig":
        if self.label is not None and self.labels:
            raise ValueError("pass either `label` or `labels`")
        if len(self.labels) > MAX_LABELS:
            raise ValueError(f"`labels` names {len(self.labels)} columns, more than the limit of {MAX_LABELS}")
        if self.positive is not None and self.positive_threshold is not None:
            raise ValueError("pass either `positive` or `positive_from`")
        if self.impressions and (self.positive is not None or self.positive_threshold is not None):
            raise ValueError("`impressions` needs a label of counts or rates, without `positive` or `positive_from`")
        if self.max_bins and self.binning != "quantile":
            raise ValueError("`max_bins` applies only to `bins=quantile`")
        return self

    @field_validator("time_format")
    @classmethod
    def _validate_time_format(cls, time_format: str) -> str:
        if "%" not in time_format and time_format not in (named := (EPOCH, EXCEL, *ORDERS)):
            raise ValueError(f"give a format such as '%d/%m/%Y %H:%M', or one of {', '.join(named)}")
        return time_format

    @field_validator("split_ratios")
    @classmethod
    def _validate_split_ratios(cls, ratios: tuple[float, float, float]) -> tuple[float, float, float]:
        if abs(sum(ratios) - 1) > 1e-6 or not ratios[0]:
            raise ValueError("give train, valid and test fractions that sum to 1, such as 0.8,0.1,0.1")
        return ratios

    def has_role_name(self, names: Sequence[str]) -> bool:
        return any(find_role_candidates(role, names) for role in ROLE_ALIASES)

    def get_column_lists(self) -> list[list[str]]:
        return [self.columns, [column for column in self.columns if column not in (self.label, *self.labels)]]
