"""Dictionary-encoded text columns, the parsing of their numbers and ids, and hash lookups."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.errors import InputError
from graphrec.io.text import COMMA_DECIMAL, POINT_DECIMAL

type LocationFormatter = Callable[[int], str]  # row index -> text such as "a.csv, row 3"
type DecimalMark = Literal[".", ","]
# How training wrote whole-number ids: all as `7`, all as `7.0`, or ("text") in both ways, as different ids.
type IdFormat = Literal["integer", "float", "text"]

NA_VALUES = [
    *["", "NA", "na", "N/A", "n/a", "N/a", "#N/A", "#NA", "<NA>", "n.a.", "N.A.", "NaN", "nan", "NAN", "NaT"],
    *["NULL", "null", "Null", "(null)", "None", "\\N", "-", "--", "–", "—", "?", "."],
]
_NA_ARRAY = pa.array(NA_VALUES)

DURATION = r"^(?:(-?\d+) days?,? ?\+?)?(?:(\d+):(\d\d):(\d\d(?:\.\d+)?))?$"  # as pandas and `timedelta` print it
FLOAT_ID = r"^(-?\d+)\.0$"
_NUMBER_LIKE = r"^[^A-Za-z]*[0-9](?:[eE][+-]?[0-9]+| days?)?(?:[^A-Za-z0-9][^A-Za-z]*)?$"
_AMBIGUOUS_NUMBER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_GROUPED_NUMBER = r"^[+-]?\d{1,3}(MARK\d{3})+([.,]\d+)?$"


@dataclass
class DictionaryColumn:
    """Row `r` holds value `index[r]`. All other arrays have one entry per value."""

    name: str
    index: np.ndarray
    text: pl.Series  # stripped of surrounding whitespace
    hashes: np.ndarray
    missing: np.ndarray
    plain_numbers: np.ndarray  # the text cast to float, or NaN
    format_location: LocationFormatter
    decimal: DecimalMark | None = None  # decides ambiguous numbers such as 1,234; None reads as "."

    @classmethod
    def from_dictionary(
        cls,
        name: str,
        values: pa.Array,
        index: np.ndarray,
        format_location: LocationFormatter,
        decimal: DecimalMark | None = None,
    ) -> "DictionaryColumn":
        values = pc.utf8_trim_whitespace(values)
        missing = pc.is_in(values, _NA_ARRAY).to_numpy(zero_copy_only=False)
        text = pl.Series(values)
        return cls(name, index, text, text.hash().to_numpy(), missing, _cast_floats(text), format_location, decimal)

    @classmethod
    def distinct(
        cls, name: str, values: pa.Array, format_location: LocationFormatter, decimal: DecimalMark | None = None
    ) -> "DictionaryColumn":
        """Dictionary-encode `values`, which has one entry per row."""
        encoded = values.dictionary_encode()
        return cls.from_dictionary(name, encoded.dictionary, encoded.indices.to_numpy(), format_location, decimal)

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: np.ndarray) -> "DictionaryColumn":
        return replace(self, index=self.index[rows], format_location=lambda row: self.format_location(int(rows[row])))

    def clear_rows(self, mask: np.ndarray) -> "DictionaryColumn":
        values = self.text.extend_constant("", 1).to_arrow()
        index = np.where(mask, len(self.text), self.index)
        return self.from_dictionary(self.name, values, index, self.format_location, self.decimal)

    def set_default_decimal(self, decimal: DecimalMark | None) -> "DictionaryColumn":
        """The column with a stored decimal mark, unless the `decimal` option has set one."""
        return replace(self, decimal=decimal) if decimal == "," and not self.decimal else self

    def to_series(self) -> pl.Series:
        return self.text.gather(self.index)

    def get_group_ids(self) -> np.ndarray:
        """A dense id per row, equal for equal text. `index` differs between `a` and `a `."""
        return np.unique(self.hashes, return_inverse=True)[1][self.index]

    def count_values(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The row count of each value, where row `r` counts `weights[r]` times."""
        if weights is not None and weights.dtype == bool:
            return np.bincount(self.index[weights], minlength=len(self.hashes))
        return np.bincount(self.index, weights, minlength=len(self.hashes)).astype(np.int64)

    @property
    def is_empty(self) -> np.ndarray:
        """The counterpart of `missing` for ids, where `NA` is a value."""
        return self.hashes == _hash_empty_text()

    def validate_values(self, is_invalid: np.ndarray, problem: str) -> None:
        """Raise InputError for the first row that holds an invalid value."""
        if is_invalid.any():
            self.validate_rows(is_invalid[self.index], problem)

    def validate_rows(self, is_invalid: np.ndarray, problem: str) -> None:
        if is_invalid.any():
            row = int(is_invalid.argmax())
            value = self.text[int(self.index[row])]
            quoted = repr(value[:60]) if value else "an empty cell"
            raise InputError(f"{self.format_location(row)}, column {self.name!r}: {quoted} {problem}")

    def parse_numbers(self) -> np.ndarray:
        """Each value as a float or NaN, independently of the others. Reads 1,5, 1,234.5, $12, 5% and durations."""
        if self._is_plain():
            return self.plain_numbers
        numbers = self.plain_numbers.copy()
        is_formatted = (np.isnan(numbers) | (self.decimal == ",")) & self.text.str.contains(_NUMBER_LIKE).to_numpy()
        if is_formatted.any():
            numbers[is_formatted] = _parse_formatted_numbers(self.text.filter(is_formatted), self.decimal)
        return numbers

    def parse_valid_numbers(self, hint: str = "Correct the cell.") -> np.ndarray:
        """`parse_numbers`, raising for text, and for an ambiguous number in a column that contradicts `decimal`."""
        numbers = self.parse_numbers()
        if numbers is not self.plain_numbers:
            self.validate_values(np.isnan(numbers) & ~self.missing, f"is not a number. {hint}")
            text = _strip_units(self.text)
            if text.str.contains(POINT_DECIMAL if self.decimal == "," else COMMA_DECIMAL).any():
                self._validate_unambiguous(text.str.contains(_AMBIGUOUS_NUMBER))
        return numbers

    def infer_decimal(self, table_decimal: DecimalMark | None) -> DecimalMark:
        """The `decimal` option, else the mark that the column shows, else the one that its table shows."""
        if self.decimal:
            return self.decimal
        if table_decimal != "," and not self.text.str.contains(",", literal=True).any():
            return "."
        text = _strip_units(self.text)
        has_comma, has_point = text.str.contains(COMMA_DECIMAL).any(), text.str.contains(POINT_DECIMAL).any()
        if has_comma != has_point:
            return "," if has_comma else "."
        if not table_decimal and text.filter(~self.missing).str.contains(r"^[\d,+-]+$").all():
            self._validate_unambiguous(text.str.contains(_AMBIGUOUS_NUMBER))
        return table_decimal or "."

    def _is_plain(self) -> bool:
        return self.decimal != "," and not (np.isnan(self.plain_numbers) & ~self.missing).any()

    def _validate_unambiguous(self, is_ambiguous: pl.Series) -> None:
        self.validate_values(
            is_ambiguous.to_numpy(),
            "may have a decimal mark or a thousands separator. Pass `decimal=,` or `decimal=.` to choose.",
        )

    def normalize_ids(self, id_format: IdFormat) -> "DictionaryColumn":
        text = normalize_ids(self.text, id_format)
        return self if text is self.text else replace(self, text=text, hashes=text.hash().to_numpy())


def normalize_ids(ids: pl.Series, id_format: IdFormat) -> pl.Series:
    """`ids` with whole numbers written as in training."""
    pattern, replacement = (r"^(0|-?[1-9]\d*)$", "${1}.0") if id_format == "float" else (FLOAT_ID, "$1")
    # For few ids, a Python loop takes a tenth of the time of one Polars call.
    if id_format == "text" or (len(ids) <= 16 and not any(re.match(pattern, text or "") for text in ids.to_list())):
        return ids
    return ids.str.replace(pattern, replacement) if id_format == "float" or ids.str.ends_with(".0").any() else ids


def disambiguate_floats(values: pa.Array) -> pa.Array:
    """Write a typed 6.172 as 6.1720, which no decimal mark reads as 6172."""
    return pc.replace_substring_regex(values, r"^(-?\d{1,3}\.\d{3})$", r"\10")


def _parse_formatted_numbers(values: pl.Series, decimal: DecimalMark | None) -> np.ndarray:
    text = _strip_units(values)
    has_comma = ~text.str.contains(POINT_DECIMAL) if decimal == "," else text.str.contains(COMMA_DECIMAL)
    with_comma = _remove_group_marks(text, r"\.").str.replace(",", ".")
    numbers = _cast_floats(with_comma.zip_with(has_comma, _remove_group_marks(text, ",")))
    is_duration = values.str.contains(DURATION).to_numpy()
    if not is_duration.any():
        return numbers
    parts = values.str.extract_groups(DURATION).struct.unnest().cast(pl.Float64).fill_null(0)
    return np.where(is_duration, parts.to_numpy() @ [86_400, 3_600, 60, 1], numbers)


def _strip_units(text: pl.Series) -> pl.Series:
    text = text.str.replace("−", "-").str.replace_all(r"^(-?)\p{Sc}\s*|\s*[\p{Sc}%]$", "$1")
    return _remove_group_marks(text, r"[\s'’]")


def _remove_group_marks(text: pl.Series, mark: str) -> pl.Series:
    is_grouped = text.str.contains(_GROUPED_NUMBER.replace("MARK", mark))
    return text.str.replace_all(mark, "").zip_with(is_grouped, text) if is_grouped.any() else text


def _cast_floats(text: pl.Series) -> np.ndarray:
    return text.cast(pl.Float64, strict=False).to_numpy()


@functools.cache
def _hash_empty_text() -> np.uint64:
    """Not computed at import: a process that forks after Polars has started its threads hangs."""
    return pl.Series([""]).hash().to_numpy()[0]


def parse_columns(
    arrays: Mapping[str, pa.Array], format_location: LocationFormatter, decimal: DecimalMark | None
) -> dict[str, DictionaryColumn]:
    """Parse all columns as one array: for few rows, the overhead of a Polars call exceeds its work."""
    if not arrays:
        return {}
    full = DictionaryColumn.from_dictionary("", pa.concat_arrays(list(arrays.values())), np.arange(0), format_location)
    row_count = len(full.hashes) // len(arrays)
    index, columns = np.arange(row_count), {}
    for position, name in enumerate(arrays):
        rows = slice(position * row_count, (position + 1) * row_count)
        values = full.text.slice(rows.start, row_count), full.hashes[rows], full.missing[rows], full.plain_numbers[rows]
        columns[name] = DictionaryColumn(name, index, *values, format_location, decimal)
    return columns


def combine_hashes(hashes: np.ndarray | int, values: np.ndarray) -> np.ndarray:
    """Mix integer `values` into uint64 `hashes`. Runs store the result, so it must never change."""
    mixed = values.astype(np.uint64) + np.asarray(hashes, np.uint64)
    for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9):
        mixed *= np.uint64(factor)
        mixed ^= mixed >> np.uint64(31)
    return mixed


class Lookup:
    """Maps texts to integers by binary search on 64-bit hashes, which are never stored.

    Arrow's `index_in` rebuilds its hash table in every call: one query against 1,000,000 values takes 219 ms there
    and 2 µs here. At that size a query matches the wrong value with probability 5e-14.
    """

    _base: "Lookup | None" = None
    _added: tuple[pl.Series, np.ndarray]  # what `extend` added to `_base`

    def __init__(self, texts: pl.Series, values: np.ndarray | None = None) -> None:
        hashes = texts.hash().to_numpy()
        order = np.argsort(hashes, kind="stable")  # the first of equal texts wins
        self._hashes = np.append(hashes[order], np.uint64(2**64 - 1))
        self._values = np.append((order if values is None else values[order]).astype(np.int32), np.int32(-1))

    def extend(self, texts: pl.Series, values: np.ndarray) -> "Lookup":
        """A lookup that also has these texts, at a cost independent of the first ones. It has two levels at most."""
        if self._base is not None:
            texts, values = pl.concat([self._added[0], texts]), np.append(self._added[1], values)
        extended = Lookup(texts, values)
        extended._base, extended._added = self._base or self, (texts, values)
        return extended

    def find_hashes(self, hashes: np.ndarray, default: int = -1) -> np.ndarray:
        index = self._hashes.searchsorted(hashes)
        others = np.int32(default) if self._base is None else self._base.find_hashes(hashes, default)
        return np.where(self._hashes[index] == hashes, self._values[index], others)

    def find_text(self, texts: pl.Series, default: int = -1) -> np.ndarray:
        return self.find_hashes(texts.hash().to_numpy(), default)
