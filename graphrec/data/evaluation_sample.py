"""The text of a bounded sample of validation and test rows, for metrics by segment and for explanations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from graphrec.data.parsing import combine_hashes
from graphrec.io.read import to_frame

MAX_ROWS = 200_000  # per split


def sample_positions(rows: np.ndarray) -> np.ndarray:
    """The positions of the rows with the lowest hashes, so that a stream can be downsampled incrementally."""
    if len(rows) <= MAX_ROWS:
        return np.arange(len(rows))
    return np.sort(np.argpartition(combine_hashes(0, rows), MAX_ROWS)[:MAX_ROWS])


def sample_rows(rows: np.ndarray) -> np.ndarray:
    return rows[sample_positions(rows)]


@dataclass
class EvaluationSample:
    rows: np.ndarray  # ascending
    load_text: Callable[[], pl.DataFrame]  # lazy, because most commands do not need it

    @cached_property
    def text(self) -> pl.DataFrame:
        return self.load_text()

    def select(self, rows: np.ndarray) -> "EvaluationSample":
        selected = np.flatnonzero(np.isin(rows, self.rows))
        text = self.text[self.rows.searchsorted(rows[selected])]
        return EvaluationSample(selected, lambda: text)

    def concat(self, other: "EvaluationSample", offset: int) -> "EvaluationSample":
        rows = np.concatenate([self.rows, other.rows + offset])
        return EvaluationSample(rows, lambda: pl.concat([self.text, other.text], how="diagonal"))


class StreamSampler:
    """Builds an EvaluationSample from a stream of chunks in bounded memory."""

    def __init__(self) -> None:
        self._row_count = 0
        self._rows = np.arange(0)
        self._chunks: list[pa.Table] = []

    def add_chunk(self, chunk: pa.Table) -> None:
        self._rows = np.concatenate([self._rows, self._row_count + np.arange(len(chunk))])
        self._row_count += len(chunk)
        self._chunks.append(chunk)
        if len(self._rows) > 2 * MAX_ROWS:
            self._downsample()

    def _downsample(self) -> None:
        is_sampled = np.zeros(len(self._rows), bool)
        is_sampled[sample_positions(self._rows)] = True
        masks = np.split(is_sampled, np.cumsum([len(chunk) for chunk in self._chunks]))
        self._rows = self._rows[is_sampled]
        self._chunks = [chunk.filter(mask) for chunk, mask in zip(self._chunks, masks, strict=False)]

    def get_sample(self) -> EvaluationSample:
        if len(self._rows) > MAX_ROWS:
            self._downsample()
        return EvaluationSample(self._rows, self._load_text)

    def _load_text(self) -> pl.DataFrame:
        frames = [to_frame(dict(zip(chunk.column_names, chunk.columns, strict=True))) for chunk in self._chunks]
        return pl.concat(frames, how="diagonal")
