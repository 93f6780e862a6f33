"""Table writers. The file name selects the format."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path

import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet

from graphrec.errors import InputError
from graphrec.io.formats import split_suffix
from graphrec.io.text import convert_arrow_to_text

# Text that a spreadsheet evaluates. Ids such as `-5` or `@ann` are harmless, and must be written unchanged.
FORMULA_NAME = r"^(\s*[=+\-@])"
FORMULA_ID = r"^(\s*(?:=|[+\-@].*[(|!+*]))"

_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t"}
_BINARY_SUFFIXES = (".parquet", ".feather")


def validate_table_path(path: str | Path) -> None:
    """Raise InputError unless `write_table` supports the suffix of `path`."""
    suffix, compression = split_suffix(Path(path))
    if suffix not in (*_SEPARATORS, ".jsonl") and (compression or suffix not in _BINARY_SUFFIXES):
        raise InputError(
            f"Cannot write {Path(path).name!r}. End the name in .csv, .tsv or .jsonl (optionally followed by .gz), "
            ".parquet or .feather."
        )


def write_table(chunks: Iterable[pl.DataFrame | pa.Table], path: Path, formulas: str | None = FORMULA_NAME) -> None:
    """Write one or more chunks. In CSV and TSV, text that matches the pattern `formulas` is escaped."""
    validate_table_path(path)
    suffix, compression = split_suffix(path)
    tables = (chunk if isinstance(chunk, pa.Table) else chunk.to_arrow() for chunk in chunks)
    with pa.output_stream(path, compression) as file:
        if suffix == ".feather":  # The format has one dictionary per column, so it cannot be streamed.
            pyarrow.feather.write_feather(pa.concat_tables(tables), file)
        elif suffix == ".parquet":
            first = next(tables)
            with pyarrow.parquet.ParquetWriter(file, first.schema) as writer:
                for table in itertools.chain([first], tables):
                    writer.write_table(table)
        else:
            for index, table in enumerate(tables):
                columns = [_convert_column(column.combine_chunks(), suffix == ".jsonl") for column in table.columns]
                frame = pl.DataFrame(pa.table(columns, table.column_names))
                if suffix == ".jsonl":
                    text = frame.write_ndjson()
                else:
                    frame = escape_formulas(frame, formulas) if formulas else frame
                    text = frame.write_csv(include_header=not index, separator=_SEPARATORS[suffix])
                file.write(text.encode())


def _convert_column(array: pa.Array, allow_nested: bool) -> pa.Array:
    """Convert a column to text unless a text format can represent its type."""
    if _is_writable(array.type, allow_nested):
        return array
    try:
        text = convert_arrow_to_text(array).to_pylist()
    except TypeError:
        text = [v.hex() if isinstance(v, bytes) else json.dumps(v, default=str) for v in array.to_pylist()]
    return pa.array(text, pa.string(), mask=array.is_null().to_numpy(zero_copy_only=False))


def _is_writable(dtype: pa.DataType, allow_nested: bool) -> bool:
    if allow_nested and (pa.types.is_struct(dtype) or pa.types.is_list(dtype) or pa.types.is_large_list(dtype)):
        return all(_is_writable(dtype.field(index).type, True) for index in range(dtype.num_fields))
    simple_types = (pa.string(), pa.large_string(), pa.string_view(), pa.bool_(), pa.float32(), pa.float64())
    return pa.types.is_integer(dtype) or dtype in simple_types


def escape_formulas(table: pl.DataFrame, pattern: str = FORMULA_NAME) -> pl.DataFrame:
    """Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    return table.with_columns(pl.col(pl.String).str.replace(pattern, "'${1}"))


def write_parquet(table: pl.DataFrame, path: Path) -> None:
    try:
        table.write_parquet(path)
    except pl.exceptions.ComputeError as error:  # Polars raises this for a full disk.
        raise OSError(f"Cannot write {path}: {error}") from None
