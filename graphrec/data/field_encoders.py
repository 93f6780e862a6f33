"""The encoders that map the values of one field to codes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from graphrec.codes import FIRST_VALUE, MISSING, UNSEEN
from graphrec.data.columns import Ragged
from graphrec.data.parsing import DictionaryColumn, Lookup
from graphrec.data.times import HOUR, Times

MAX_CELL_VALUES = 1_000
MIN_CODE_COUNT, MAX_CODE_BINS = 5, 50_000
NO_VALUES = pl.Series("value", [], pl.String)
NUMBER_HINT = "Correct the cell, or pass the column to `categorical`."
# A list as Python, NumPy, JSON or PostgreSQL prints it.
LIST_LITERAL = r"""^(\[[^\[\]]*\]|\[['"].*['"]\]|\{[^{}:]*\})$"""
_LITERAL_ELEMENT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[^,\s][^,]*"""
_MAX_CASELESS_VALUES = 1_000  # rarer values are typically hashes and codes, whose case matters
_VARIANTS: list[tuple[str, Callable[[pl.Series], pl.Series]]] = [
    (r"^-?\d+\.0$", lambda text: text.str.strip_suffix(".0")),
    (r"^-?\d+$", lambda text: text + ".0"),
    (" ", lambda text: text.str.replace_all(" ", "\N{NO-BREAK SPACE}")),
    (r"[^[:ascii:]]", lambda text: text.str.normalize("NFKC")),
    (r"[^[:ascii:]]", lambda text: text.str.normalize("NFD")),
]


def sort_by_count(values: pl.Series, counts: np.ndarray, min_count: int = 1) -> pl.Series:
    """The distinct values with at least `min_count`, by descending count. Ties are sorted by text, not row order."""
    table = pl.DataFrame({"value": values, "count": counts}).filter(counts > 0).group_by("value").sum()
    return table.filter(pl.col("count") >= min_count).sort("count", "value", descending=[True, False])["value"]


def split_lists(column: DictionaryColumn, separator: str, list_literals: bool) -> tuple[np.ndarray, pl.Series]:
    """The distinct elements of each value of `column`: the value's index, and the element."""
    lists = column.text.str.split(separator)
    if list_literals and (is_literal := column.text.str.contains(LIST_LITERAL)).any():
        content = column.text.str.slice(1).str.head(-1)
        content = content.str.replace_all(r"\s+", ",").zip_with(content.str.contains(r"^[\d\s.-]+$"), content)
        unquote = pl.element().str.replace(r"""^['"](.*)['"]$""", "$1")
        lists = content.str.extract_all(_LITERAL_ELEMENT).list.eval(unquote).zip_with(is_literal, lists)
    column.validate_values(
        lists.list.len().to_numpy() > MAX_CELL_VALUES,
        f"has more values than the limit of {MAX_CELL_VALUES:,}. Shorten it, or pass the column to `ignore`.",
    )
    elements = lists.to_frame("value").with_row_index("index").filter(~column.missing).explode("value")
    elements = elements.with_columns(pl.col("value").str.strip_chars()).filter(pl.col("value") != "").unique()
    return elements["index"].to_numpy().astype(np.int64), elements["value"]


def collect_lists(cells: np.ndarray, codes: np.ndarray, cell_count: int) -> Ragged:
    """The codes of each cell in ascending order, or MISSING if it has none."""
    empty = np.flatnonzero(np.bincount(cells, minlength=cell_count) == 0)
    pairs = np.sort(np.concatenate([cells << 32 | codes, empty << 32 | MISSING]))
    return Ragged.from_lengths(np.bincount(pairs >> 32), (pairs & 0xFFFFFFFF).astype(np.int32))


@dataclass
class Vocabulary:
    values: pl.Series
    holds_ids: bool = False  # ids match exactly, and only an empty one is missing

    @cached_property
    def _lookup(self) -> Lookup:
        values, codes = self.values, np.arange(len(self.values)) + FIRST_VALUE
        if self.holds_ids:
            return Lookup(values, codes)
        # Exports reformat values: 3 as 3.0, true as TRUE, ö in decomposed form. Exact matches take priority.
        variants, variant_codes = [values], [codes]
        has_variant = values.str.contains("|".join(pattern for pattern, _ in _VARIANTS))  # one pass over all values
        subset, subset_codes = values.filter(has_variant), codes[has_variant.to_numpy()]
        for pattern, reformat in _VARIANTS:
            matches = subset.str.contains(pattern)
            variants.append(reformat(subset.filter(matches)))
            variant_codes.append(subset_codes[matches.to_numpy()])
        frequent = values.head(_MAX_CASELESS_VALUES).str
        variants += [frequent.to_lowercase(), frequent.to_uppercase(), frequent.to_titlecase()]
        return Lookup(pl.concat(variants), np.concatenate([*variant_codes, *[codes[:_MAX_CASELESS_VALUES]] * 3]))

    def _find_missing(self, column: DictionaryColumn) -> np.ndarray:
        return column.is_empty if self.holds_ids else column.missing

    def _count_values(self, column: DictionaryColumn, weights: np.ndarray) -> tuple[pl.Series, np.ndarray]:
        return column.text, column.count_values(weights) * ~self._find_missing(column)

    def extend(self, column: DictionaryColumn, weights: np.ndarray, min_count: int, max_size: int | None) -> Self:
        """This vocabulary, followed by the new values that have `min_count`."""
        new = sort_by_count(*self._count_values(column, weights), min_count)
        if len(self.values):
            new = new.filter(self._lookup.find_text(new) < 0)
        return replace(self, values=pl.concat([self.values, new[: max_size and max(max_size - len(self), 0)]]))

    def encode(self, column: DictionaryColumn) -> np.ndarray | Ragged:
        return self.encode_single(column)

    def encode_single(self, column: DictionaryColumn) -> np.ndarray:
        codes = self._lookup.find_hashes(column.hashes, UNSEEN)
        codes[self._find_missing(column)] = MISSING
        return codes[column.index]

    def __len__(self) -> int:
        return len(self.values)

    def get_labels(self) -> list[str]:
        return self.values.to_list()


@dataclass
class ListVocabulary(Vocabulary):
    """For cells such as `a|b`, read as sets."""

    separator: str = "|"
    list_literals: bool = False

    def _count_values(self, column: DictionaryColumn, weights: np.ndarray) -> tuple[pl.Series, np.ndarray]:
        cells, elements = split_lists(column, self.separator, self.list_literals)
        return elements, column.count_values(weights)[cells]

    def encode(self, column: DictionaryColumn) -> Ragged:
        cells, elements = split_lists(column, self.separator, self.list_literals)
        lists = collect_lists(cells, self._lookup.find_text(elements, UNSEEN), len(column.text))
        return lists.take(column.index)


@dataclass
class Discretizer:
    """Bin `i` holds the numbers in `[edges[i - 1], edges[i])`."""

    edges: np.ndarray
    lows: np.ndarray  # each bin's lowest and highest training value, for its label
    highs: np.ndarray

    @classmethod
    def fit(
        cls, numbers: np.ndarray, counts: np.ndarray, method: str, max_bins: int | None, may_be_codes: bool = False
    ) -> "Discretizer":
        """With `may_be_codes` and no `max_bins`, each value of at least MIN_CODE_COUNT rows gets a bin of its own."""
        seen = np.isfinite(numbers) & (counts > 0)
        if not seen.any():
            return cls(np.empty(0), np.zeros(1), np.zeros(1))
        values, inverse = np.unique(numbers[seen], return_inverse=True)
        if method == "quantile":
            value_counts = np.bincount(inverse, counts[seen])
            starts = _find_quantile_starts(value_counts, max_bins or _choose_bin_count(int(counts.sum()), len(values)))
            if may_be_codes and not max_bins:
                frequent = np.argsort(-value_counts, kind="stable")[:MAX_CODE_BINS]
                frequent = frequent[value_counts[frequent] >= MIN_CODE_COUNT]
                starts = np.unique(np.concatenate([starts, frequent, (frequent + 1) % len(values)]))
            edges = values[starts[1:]]
        else:
            root = np.sqrt(np.floor(np.log(values.clip(min=2)) ** 2))
            floors = np.where(values > 2, np.exp(root).clip(np.nextafter(2, 3), values), np.floor(values))
            floors, starts = np.unique(floors, return_index=True)
            edges = floors[1:]
        return cls(edges, values[starts], values[np.append(starts[1:], len(values)) - 1])

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        codes = self.edges.searchsorted(numbers, "right") + FIRST_VALUE
        return np.where(np.isnan(numbers), MISSING, codes).astype(np.int32)

    def __len__(self) -> int:
        return len(self.edges) + 1

    def get_labels(self) -> list[str]:
        for digits in (4, 6, 9, 17):  # the fewest that distinguish the bins
            lows, highs = ([_format_number(number, digits) for number in ends] for ends in (self.lows, self.highs))
            if all(high != low for high, low in zip(highs, lows[1:], strict=False)):
                break
        return [low if low == high else f"{low} to {high}" for low, high in zip(lows, highs, strict=True)]


def _format_number(number: float, digits: int) -> str:
    return f"{number:.0f}" if 10**digits <= abs(number) < 1e12 else f"{number:.{digits}g}"


def _choose_bin_count(row_count: int, value_count: int) -> int:
    """A small table cannot fill many bins. Few distinct values may be codes, so each gets its own bin."""
    return value_count if value_count <= 24 else int(np.clip(1.5 * np.cbrt(row_count), 8, 64))


def _find_quantile_starts(counts: np.ndarray, max_bins: int) -> np.ndarray:
    """The first index of each bin among ascending values: one bin per frequent value, and quantiles of the rest."""
    if len(counts) <= max_bins:
        return np.arange(len(counts))
    frequent = np.argsort(-counts, kind="stable")[: (max_bins - 1) // 2]
    frequent = frequent[counts[frequent] >= counts.sum() / max_bins]
    starts = np.unique(np.concatenate([[0], frequent, frequent + 1]))
    starts = starts[starts < len(counts)]
    rest = counts.copy()
    rest[frequent] = 0
    quantiles = np.linspace(0, rest.sum(), max_bins - len(starts) + 2)[1:-1]
    return np.union1d(starts, np.cumsum(rest).searchsorted(quantiles, "right"))


@dataclass
class DatetimeEncoder:
    """The local hour or weekday of a date."""

    part: str

    def encode_times(self, times: Times) -> np.ndarray:
        hours = times.get_local_time() // HOUR
        values = hours % 24 if self.part == "hour" else (hours // 24 + 3) % 7  # 1970 began on a Thursday
        return np.where(times.known, values + FIRST_VALUE, MISSING).astype(np.int32)

    def __len__(self) -> int:
        return len(self.get_labels())

    def get_labels(self) -> list[str]:
        if self.part == "hour":
            return [f"{hour:02}:00" for hour in range(24)]
        return ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
