"""Lists of numbers of one length, as one code per component."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from graphrec.codes import MISSING, VECTOR_LEVELS, VECTOR_STEP, VECTOR_ZERO
from graphrec.data.columns import Ragged
from graphrec.data.parsing import NA_VALUES, DictionaryColumn

MAX_VECTOR_LENGTH = 16_384
_WRAPPING = r"^(array|tensor)?[\s\[({]+|(, dtype=\w+)?[\s\])}]+$|np\.float\d+\(|\)"


def split_components(text: pl.Series) -> pl.Series:
    """Reads `[1.5, 2]`, `[1.5 2]`, `1.5|2`, `1.5,2`, and `1,5;2` with its decimal commas."""
    text = text.str.replace_all(_WRAPPING, "")
    has_other_separator = text.str.contains(r"[;|]|^[^,\s]*,\d[^,\s]*\s+[^,\s]")
    text = text.str.replace_all(",", ".", literal=True).zip_with(has_other_separator, text)
    if text.str.contains(r"[,;\s]").any():
        text = text.str.replace_all(r"\s*[,;|]\s*|\s+", "|")
    return text.str.split("|")


def infer_vector_length(column: DictionaryColumn) -> int:
    """The most frequent length."""
    lengths = split_components(column.text).list.len().to_numpy()
    counts = column.count_values() * ~_find_missing(column)
    length = int(np.bincount(lengths, counts).argmax())
    column.validate_values(
        (lengths == length) & (length > MAX_VECTOR_LENGTH),
        f"has more numbers than the limit of {MAX_VECTOR_LENGTH:,}. Shorten the vectors.",
    )
    return length


def _find_missing(column: DictionaryColumn) -> np.ndarray:
    return column.missing | column.text.str.contains(r"^[\[({]\s*[\])}]$").to_numpy()


def parse_vectors(column: DictionaryColumn, length: int) -> np.ndarray:
    """Each value of `column` as float32 `[values, length]`, with NaN for a missing vector or component."""
    is_present, lists = ~_find_missing(column), split_components(column.text)
    lengths = lists.list.len().to_numpy()
    components = lists.explode()
    numbers = components.cast(pl.Float32, strict=False).to_numpy()
    is_invalid = ~np.isfinite(numbers)
    is_invalid[is_invalid] = ~components.filter(is_invalid).is_in(NA_VALUES).to_numpy()
    column.validate_values(
        is_present & (np.bincount(np.repeat(np.arange(len(lists)), lengths)[is_invalid], minlength=len(lists)) > 0),
        "is not a list of finite numbers. Correct the cell, or pass the column to `ignore`.",
    )
    is_unequal = (is_present & (lengths != length))[column.index]
    if is_unequal.any():
        column.validate_rows(
            is_unequal,
            f"has {lengths[column.index[is_unequal.argmax()]]:,} numbers, but the column's vectors have {length:,}. "
            "Give every vector the same length, or pass a column of tags to `multi`.",
        )
    vectors = np.full((len(lists), length), np.nan, np.float32)
    vectors[is_present] = numbers[np.repeat(is_present, lengths)].reshape(-1, length)
    return vectors


@dataclass
class VectorQuantizer:
    """Standardizes each component, and rounds it to one of VECTOR_LEVELS codes."""

    means: np.ndarray
    scales: np.ndarray

    @classmethod
    def fit(cls, vectors: np.ndarray) -> "VectorQuantizer":
        counts = np.isfinite(vectors).sum(0).clip(1)
        means = np.nansum(vectors, 0, np.float64) / counts
        scales = np.sqrt(np.nansum(np.square(vectors - means), 0) / counts)
        return cls(means, np.where(scales > 1e-9 * np.abs(means), scales, 1.0))

    def encode(self, vectors: np.ndarray, index: np.ndarray) -> Ragged:
        """The codes of `vectors[index]`."""
        levels = np.rint((vectors - self.means) / (self.scales * VECTOR_STEP))
        levels = levels.clip(-(VECTOR_LEVELS // 2), VECTOR_LEVELS // 2) + VECTOR_ZERO
        codes = np.nan_to_num(levels, copy=False, nan=MISSING).astype(np.int32)[index]
        return Ragged(np.arange(len(index) + 1) * len(self.means), codes.ravel())

    def __len__(self) -> int:
        """A model keeps each component's weights in the row of one code, so there are at least as many codes."""
        return max(VECTOR_LEVELS, len(self.means))

    def get_labels(self) -> list[str]:
        return [f"{(level - VECTOR_LEVELS // 2) * VECTOR_STEP:.2f}" for level in range(len(self))]
