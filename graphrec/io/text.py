"""Conversion of typed values to the text that a CSV file would hold, so that every source is parsed alike."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

LIST_SEPARATOR = "|"
# Numbers whose decimal mark cannot be a thousands separator.
COMMA_DECIMAL = r"^[+-]?((\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|\d+,\d+[eE][+-]?\d+)|\d{1,3}(\.\d{3})+,\d+)$"
POINT_DECIMAL = r"^[+-]?(\d+\.(\d{1,2}|\d{4,})|(0|\d{4,})\.\d+|\d{1,3}(,\d{3})+(\.\d+|,\d{3}))$"
_MAX_EXACT_INTEGER = 2**53
_MAX_SCALAR_ROWS = 16  # Up to this row count, converting value by value is faster than column by column.
_LIST_TYPES = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType


class UnreadableText(Exception):
    """A cell is not Unicode text. `row` counts within the converted array."""

    def __init__(self, row: int, column_index: int = 0) -> None:
        self.row, self.column_index = row, column_index


def to_text(value: object) -> str:
    """42, 42.0 and "42" all give "42"; a missing value gives ""."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        number = float(value)
        if number.is_integer() and abs(number) <= _MAX_EXACT_INTEGER:
            return str(int(number))
        return "" if np.isnan(number) else repr(number)
    if isinstance(value, list | tuple | set | np.ndarray):
        return LIST_SEPARATOR.join(map(to_text, value))
    return "" if value is None or value is pd.NA or value is pd.NaT else str(value)


def convert_pandas_to_text(frame: pd.DataFrame, indices: list[int]) -> list[pa.Array]:
    values, arrays = frame.to_numpy(dtype=object) if len(frame) <= _MAX_SCALAR_ROWS else None, []
    for index in indices:
        try:
            arrays.append(
                _convert_series(frame.iloc[:, index]) if values is None else _convert_objects(values[:, index])
            )
        except UnreadableText as error:
            raise UnreadableText(error.row, index) from None
    return arrays


def convert_arrow_to_text(array: pa.Array) -> pa.Array:
    """Raises TypeError for a struct, map, union or interval, and for binary data that is not UTF-8."""
    dtype = array.type
    if types.is_dictionary(dtype):
        return convert_arrow_to_text(array.dictionary).take(array.indices).fill_null("")
    if types.is_run_end_encoded(dtype):
        return convert_arrow_to_text(pc.run_end_decode(array))
    if types.is_duration(dtype) or dtype == pa.uuid():
        return _convert_objects(array.to_pylist() if dtype == pa.uuid() else array.to_pandas())
    if isinstance(dtype, pa.BaseExtensionType):
        return convert_arrow_to_text(array.storage)
    if isinstance(dtype, _LIST_TYPES) and not types.is_map(dtype):
        offsets = np.r_[0, pc.list_value_length(array).fill_null(0).to_numpy().cumsum()]
        lists = pa.ListArray.from_arrays(offsets, convert_arrow_to_text(array.flatten()))
        return pc.binary_join(lists, LIST_SEPARATOR)
    if types.is_floating(dtype):
        number = pl.first().fill_nan(None)
        is_integer = (number == number.floor()) & (number.abs() <= _MAX_EXACT_INTEGER)
        digits = number.cast(pl.Int64, strict=False).cast(pl.String)
        text = pl.when(is_integer).then(digits).otherwise(number.cast(pl.String))
        array = pl.Series(array.cast(pa.float64())).to_frame().select(text).to_series().to_arrow()
    elif types.is_boolean(dtype):
        array = pc.if_else(array, "True", "False")
    elif types.is_timestamp(dtype):
        array = pl.Series(array).cast(pl.String).to_arrow()
    try:
        return array.cast(pa.string()).fill_null("")
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        raise TypeError(f"The type {dtype} has no text form.") from None


def _convert_series(series: pd.Series) -> pa.Array:
    dtype = series.dtype
    if isinstance(dtype, pd.StringDtype) or (dtype.kind in "iufbM" and not isinstance(dtype, pd.SparseDtype)):
        array = pa.array(series)
        return convert_arrow_to_text(array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array)
    return _convert_objects(series.to_numpy(dtype=object))  # Such a column may mix types.


def _convert_objects(values: Iterable[object]) -> pa.Array:
    texts = [to_text(value) for value in values]
    try:
        return pa.array(texts, pa.string())
    except UnicodeEncodeError as error:
        raise UnreadableText(texts.index(error.object)) from None
