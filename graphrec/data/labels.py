"""Labels and sample weights."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from graphrec.data import names
from graphrec.data.config import DataConfig
from graphrec.data.events import Columns
from graphrec.data.parsing import DictionaryColumn, normalize_ids
from graphrec.data.schema import Schema
from graphrec.errors import InputError

MIN_ROWS_WITH_BOTH_CLASSES = 20  # fewer rows may have one class by chance
_BOOLEANS = dict.fromkeys(["true", "t", "yes", "y"], 1.0) | dict.fromkeys(["false", "f", "no", "n"], 0.0)


def parse_booleans(column: DictionaryColumn) -> np.ndarray:
    """Each value as a number, with true/false and yes/no as 1 and 0; otherwise NaN."""
    numbers = column.parse_numbers()
    if np.isnan(numbers).any():
        booleans = column.text.str.to_lowercase().replace_strict(_BOOLEANS, default=np.nan).to_numpy()
        numbers = np.where(np.isnan(numbers), booleans, numbers)
    return numbers


def _parse_label_values(column: DictionaryColumn) -> np.ndarray:
    numbers = parse_booleans(column)
    column.validate_values(column.missing, "is no label. Fill in the cell, or remove the row.")
    column.validate_values(
        ~np.isfinite(numbers),
        "is not a label (0/1, -1/1, true/false or yes/no). Name the value that counts as 1 with `positive`.",
    )
    return numbers[column.index]


def _normalize_classes(values: pl.Series) -> pl.Series:
    return normalize_ids(values.str.strip_chars().str.to_lowercase(), "integer")


def _get_observed(column: DictionaryColumn, schema: Schema, options: DataConfig) -> np.ndarray:
    """The mask of rows to parse. Only under `labels` does an empty cell mean that the label was not observed."""
    is_missing = column.missing if options.positive is None else column.is_empty  # `None` may be a class
    return ~is_missing[column.index] if schema.labels else np.ones(len(column), bool)


def _select_rows(column: DictionaryColumn, mask: np.ndarray) -> DictionaryColumn:
    return column if mask.all() else column.take(np.flatnonzero(mask))


def infer_label_format(by_role: Columns, train: np.ndarray, schema: Schema, options: DataConfig) -> None:
    """Record in `schema` whether labels are classes, counts or rates, and which column holds the impressions."""
    roles, columns = schema.roles, [by_role[role] for role in schema.label_roles]
    if options.positive is not None:
        negatives = (_find_negative_classes(column, options.positive) for column in columns)
        schema.negative_labels = sorted(set().union(*negatives))
    if options.positive is not None or options.positive_threshold is not None:
        roles.pop("impressions", None)
        return
    values = np.concatenate([_parse_train_values(column, train, schema, options) for column in columns])
    has_counts = bool(values.max(initial=0) > 1)
    is_fraction: np.ndarray = np.logical_and(values > 0, values < 1)
    has_rates = not has_counts and bool(is_fraction.any())
    is_named_count = any(names.normalize_name(column.name) == "clicks" for column in columns)
    if not (options.impressions or has_counts or has_rates or is_named_count):
        roles.pop("impressions", None)  # beside 0/1 labels it is a feature, such as the ad's earlier views
    elif (has_counts or has_rates) and "impressions" not in roles and "weight" in roles:
        roles["impressions"] = roles.pop("weight")
    schema.label_is_rate = has_rates and "impressions" in roles


def _parse_train_values(column: DictionaryColumn, train: np.ndarray, schema: Schema, options: DataConfig) -> np.ndarray:
    is_observed = _get_observed(column, schema, options)
    is_train: np.ndarray = train[is_observed]
    return _parse_label_values(_select_rows(column, is_observed))[is_train]


def _find_negative_classes(column: DictionaryColumn, positive: str) -> list[str]:
    classes = _normalize_classes(column.text.filter(~column.is_empty & (column.count_values() > 0)))
    is_positive = classes == _normalize_classes(pl.Series([positive]))
    if not is_positive.any():
        raise InputError(
            f"Column {column.name!r} never holds {positive!r}. "
            f"Set `positive` to one of {names.format_names(classes.unique().sort().to_list(), 10)}."
        )
    return classes.filter(~is_positive).to_list()


def _parse_weights(column: DictionaryColumn) -> np.ndarray:
    numbers = column.parse_valid_numbers()
    column.validate_values(~((numbers >= 0) & (numbers < 1e30)), "is not a number from 0 up. Correct the cell.")
    return numbers[column.index]


def parse_labels(by_role: Columns, schema: Schema, options: DataConfig) -> dict[str, np.ndarray]:
    """The arrays `label` or `labels`, and `weight`, where `by_role` has their columns."""
    arrays = {"weight": _parse_weights(by_role["weight"])} if "weight" in by_role else {}
    if columns := [by_role[role] for role in schema.label_roles if role in by_role]:
        impressions = _parse_weights(by_role["impressions"]) if "impressions" in by_role else None
        if impressions is not None:
            arrays["weight"] = arrays.get("weight", 1) * impressions
        labels = np.full((len(columns[0]), len(columns)), np.nan, np.float32)
        for label, column in zip(labels.T, columns, strict=True):
            mask = _get_observed(column, schema, options)
            trials = None if impressions is None else impressions[mask]
            label[mask] = _parse_label(_select_rows(column, mask), trials, schema, options)
        arrays |= {"labels": labels} if schema.labels else {"label": labels[:, 0]}
    return {role: values.astype(np.float32) for role, values in arrays.items()}


def split_labels(arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """The values of each label in a result of `parse_labels`."""
    return list(arrays["labels"].T) if "labels" in arrays else [arrays["label"]] if "label" in arrays else []


def _parse_label(
    column: DictionaryColumn, impressions: np.ndarray | None, schema: Schema, options: DataConfig
) -> np.ndarray:
    if options.positive is not None:
        return _parse_classes(column, options.positive, schema.negative_labels)
    if options.positive_threshold is not None:
        return _parse_label_values(column) >= options.positive_threshold
    if impressions is None and not schema.label_is_rate:
        return _parse_binary(column)
    label = _parse_label_values(column)
    maximum = 1 if impressions is None or schema.label_is_rate else impressions
    expected = "a click rate from 0 to 1" if schema.label_is_rate else "from 0 to the row's impressions"
    column.validate_rows((label < 0) | (label > maximum), f"is not {expected}. Correct the cell.")
    return label / np.where(maximum, maximum, 1)


def _parse_classes(column: DictionaryColumn, positive: str, negatives: list[str]) -> np.ndarray:
    classes = _normalize_classes(column.text)
    is_positive = (classes == _normalize_classes(pl.Series([positive]))[0]).to_numpy()
    column.validate_values(
        ~is_positive & ~classes.is_in(negatives).to_numpy(),
        f"is none of the labels {names.format_names([positive, *negatives], 10)}. Correct the cell.",
    )
    return is_positive[column.index]


def _parse_binary(column: DictionaryColumn) -> np.ndarray:
    label = _parse_label_values(column)
    column.validate_rows(
        (label != 0) & (np.abs(label) != 1),
        "is not a label (0/1, -1/1, true/false or yes/no). For ratings pass `positive_from=4`; for classes, name one "
        "with `positive`; for counts or rates of clicks, name the column of impressions with `weight`.",
    )
    if (label == 0).any():
        column.validate_rows(label == -1, "is a third label beside 0 and 1. Use either 0/1 or -1/1.")
    return label == 1


def validate_observed(train_label: np.ndarray, table: str, column: str) -> None:
    if np.isnan(train_label).all():
        raise InputError(
            f"{table}, column {column!r}: every training row has an empty cell. Fill in some, or change `labels`."
        )


def validate_classes(label: np.ndarray, table: str, column: str) -> None:
    if len(label) >= MIN_ROWS_WITH_BOTH_CLASSES and (label.min() == 1 or label.max() == 0):
        hint = "To learn from positive events alone, pass `task=next-item` and no `label`."
        raise InputError(
            f"{table}, column {column!r}: every label is {label[0]:.0f}, but click prediction needs both classes. "
            + (hint if label[0] else "Check `label`, `positive` and `positive_from`.")
        )


def validate_weights(weight: np.ndarray | None, schema: Schema, rows: str) -> None:
    """`rows` describes the rows of `weight` for the message."""
    if weight is not None and len(weight) and not weight.any():
        column = schema.roles.get("weight") or schema.roles["impressions"]
        raise InputError(f"Column {column!r} gives weight 0 to all {rows}. Give some a positive weight.")
