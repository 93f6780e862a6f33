"""The values that are accepted as a table."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import polars as pl
import pyarrow as pa

type Source = str | Path | pd.DataFrame | pl.DataFrame | pa.Table | Mapping[str, Any] | Sequence[Mapping[str, Any]]
type Sources = Source | Sequence[Source]


def is_source(value: object) -> bool:
    """Whether `value` is one table: a path, a data frame, an Arrow table, a dict of columns or a list of dicts."""
    if isinstance(value, list | tuple):
        is_dicts = bool(value) and all(isinstance(row, Mapping) for row in value)
        return is_dicts and any(map(pd.api.types.is_scalar, value[0].values()))  # Otherwise they are dicts of columns.
    return isinstance(
        value, str | PathLike | pd.DataFrame | pl.DataFrame | pl.LazyFrame | pa.Table | pa.RecordBatch | Mapping
    )


def to_source_list(sources: Any) -> list[Any]:
    """Return a list of tables. A list of dicts is one table, with one row per dict."""
    return list(sources) if isinstance(sources, list | tuple) and not is_source(sources) else [sources]
