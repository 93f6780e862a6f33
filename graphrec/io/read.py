"""Any table source, streamed as chunks of text."""

import itertools
import os
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from polars.exceptions import PolarsError

from graphrec.errors import InputError
from graphrec.io import typed
from graphrec.io.delimited import DelimitedReader
from graphrec.io.formats import InputFile
from graphrec.io.options import ReadOptions
from graphrec.io.reader import MAX_CELL_LENGTH, Batch, Reader, format_location
from graphrec.io.row_filter import RowFilter
from graphrec.io.source import Source, Sources, is_source, to_source_list
from graphrec.io.text import UnreadableText, convert_arrow_to_text

type Chunk = dict[str, pa.Array]  # Column name -> text; a missing value is "".

CHUNK_BYTES = 8 << 20
CHUNK_ROWS = 65_536
MAX_COLUMNS = 2_000
UNNAMED = "Unnamed: "  # The prefix that pandas gives a column without a name.
_READ_ERRORS = (OSError, EOFError, RuntimeError, pa.ArrowException, PolarsError, zipfile.BadZipFile, zlib.error)
_HINT = "Give a path, a pandas or Polars DataFrame, an Arrow table, a dict of columns or a list of dicts."


class Table:
    """One file, Parquet directory or in-memory table.

    Args:
        expected: Column names that identify the header row.
    """

    def __init__(self, source: Source, options: ReadOptions, expected: Sequence[str] = ()) -> None:
        if not is_source(source):
            raise InputError(f"Cannot read a {type(source).__name__}. {_HINT}")
        self.name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data frame"
        with self._wrap_read_errors():
            self.reader = self._open_reader(source, options, expected)
        self.decimal = options.decimal or self.reader.decimal
        self.skipped_counts: Counter[str] = Counter()
        self.columns = [name.strip() or f"{UNNAMED}{index}" for index, name in enumerate(self.reader.header)]
        if not 0 < len(self.columns) <= MAX_COLUMNS:
            raise InputError(f"{self.name} has {len(self.columns):,} columns. Give 1 to {MAX_COLUMNS:,}.")
        if len(set(self.columns)) < len(self.columns):
            duplicate = Counter(self.columns).most_common(1)[0][0]
            raise InputError(f"{self.name} has more than one column {duplicate!r}. Rename or remove one.")

    def _open_reader(self, source: Source, options: ReadOptions, expected: Sequence[str]) -> Reader:
        if isinstance(source, pd.DataFrame | Mapping | list | tuple):
            return typed.PandasReader(source)
        if not isinstance(source, str | os.PathLike):
            return typed.ArrowReader.from_table(source)
        path = Path(source).expanduser().absolute()
        if path.is_dir():
            return typed.open_parquet_directory(self.name, path)
        if not path.is_file():
            problem = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{self.name} {problem}. Give the path of a table.")
        file = InputFile(path)
        if file.suffix in (".7z", ".tar", ".tgz", ".xz", ".rar", ".pkl", ".pickle"):
            raise InputError(f"{self.name} is a {file.suffix} file. Extract it, or save it as CSV or Parquet.")
        if file.suffix in (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"):
            return typed.open_spreadsheet(self.name, file, options, expected)
        if file.suffix in (".json", ".jsonl"):
            return typed.open_json(file)
        if file.suffix == ".feather":
            return typed.open_feather(file)
        if file.suffix == ".parquet" or file.read_bytes(4) == b"PAR1":
            return typed.open_parquet(file)
        return DelimitedReader(self.name, file, options, expected)

    @cached_property
    def float_columns(self) -> set[str]:
        """The columns that the source stores as floating-point or decimal numbers."""
        return {self.columns[index] for index in self.reader.get_float_indices()}

    @property
    def messages(self) -> list[str]:
        """What the last read skipped."""
        counts = {"lines above the header": self.reader.num_title_lines} | self.skipped_counts
        return [f"skipped {count:,} {reason} of {self.name}" for reason, count in counts.items() if count]

    def format_location(self, row: int) -> str:
        return format_location(self.name, row)

    def read_chunks(self, columns: Iterable[str] | None = None) -> Iterator[Chunk]:
        """Yield at least one chunk of `columns` (by default all). The other columns are not parsed."""
        return (chunk for chunk, _ in self._read(columns, read_all=False))

    def read_chunks_with_rows(self, columns: Iterable[str] | None = None) -> Iterator[tuple[Chunk, pa.Table]]:
        """Also yield all columns with their stored types. Delimited text and pandas sources give nullable text."""
        schema = self.reader.schema
        if schema is not None:
            schema = pa.schema(map(pa.Field.with_name, schema, self.columns), schema.metadata)
        for chunk, batch in self._read(columns, read_all=True):
            if schema is None:
                text, num_rows = pa.chunked_array(batch), len(batch[0])  # One call for all columns is faster.
                text = pc.if_else(pc.equal(text, ""), pa.scalar(None, pa.string()), text)
                yield chunk, pa.table([text.slice(i * num_rows, num_rows) for i in range(len(batch))], self.columns)
            else:
                yield chunk, pa.Table.from_arrays(batch, schema=schema)

    def read_frame(self, columns: Iterable[str] | None = None) -> pl.DataFrame:
        """Return all rows as text, with null for missing values."""
        return pl.concat([to_frame(chunk) for chunk in self.read_chunks(columns)])

    def _read(self, columns: Iterable[str] | None, read_all: bool) -> Iterator[tuple[Chunk, Batch]]:
        names = self.columns if columns is None else list(dict.fromkeys(columns))
        read_names = self.columns if read_all or self.reader.is_report or not names else names
        start = 0
        with self._wrap_read_errors():
            try:
                for batch in self._read_batches([self.columns.index(name) for name in read_names]):
                    if len(batch[0]):
                        arrays = dict(zip(read_names, batch, strict=True))
                        yield {name: self._convert_column(name, arrays[name], start) for name in names}, batch
                        start += len(batch[0])
            except UnreadableText as error:
                raise self._create_text_error(self.columns[error.column_index], start + error.row) from None
        if not start:
            types = self.reader.schema.types if self.reader.schema else [pa.string()] * len(self.columns)
            yield {name: pa.array([], pa.string()) for name in names}, [pa.nulls(0, dtype) for dtype in types]

    def _read_batches(self, indices: list[int]) -> Iterator[Batch]:
        batches = self.reader.read_batches(indices, CHUNK_ROWS, CHUNK_BYTES)
        if not self.reader.is_report:
            yield from batches
            return
        row_filter, start = RowFilter(self.name, self.reader.header), 0
        self.skipped_counts = row_filter.skipped_counts
        for batch, next_batch in itertools.pairwise(itertools.chain(batches, [[]])):
            text = list(map(convert_arrow_to_text, batch)) if self.reader.schema else batch
            is_data = row_filter.select_rows(text, start, is_last=not next_batch)
            yield batch if is_data.all() else [array.filter(is_data) for array in batch]
            start += int(is_data.sum())

    def _convert_column(self, name: str, array: pa.Array, start: int) -> pa.Array:
        if self.reader.schema:
            try:
                array = convert_arrow_to_text(array)
            except TypeError:
                if array.type in (pa.binary(), pa.large_binary()):
                    is_invalid = [cell and cell != cell.decode(errors="ignore").encode() for cell in array.to_pylist()]
                    raise self._create_text_error(name, start + is_invalid.index(True)) from None
                raise InputError(
                    f"{self.name}, column {name!r} has the unsupported type {array.type}. "
                    "Convert it to text, numbers or a list of them, or add it to `ignore`."
                ) from None
        if (data := array.buffers()[2]) is not None and data.size > MAX_CELL_LENGTH:
            for row in np.flatnonzero(pc.binary_length(array).to_numpy() > MAX_CELL_LENGTH)[:1].tolist():
                raise InputError(
                    f"{self.format_location(start + row)}, column {name!r}: the value is longer than the limit "
                    f"of {MAX_CELL_LENGTH:,} bytes. Shorten it, or close the quote that it opens."
                )
        return array

    def _create_text_error(self, name: str, row: int) -> InputError:
        return InputError(
            f"{self.format_location(row)}, column {name!r}: the value is not valid UTF-8 text. "
            "Correct the cell, or pass the column to `ignore`."
        )

    @contextmanager
    def _wrap_read_errors(self) -> Iterator[None]:
        try:
            yield
        except _READ_ERRORS as error:
            raise InputError(
                f"Cannot read {self.name}: {str(error).rstrip('.')}. "
                "Check that it is complete, and in the format that its suffix names."
            ) from None


def open_tables(sources: Sources, options: ReadOptions, expected: Sequence[str] = ()) -> list[Table]:
    tables = [Table(source, options, expected) for source in to_source_list(sources)]
    if not tables:
        raise InputError(f"No table was given. {_HINT}")
    return tables


def validate_options_apply(tables: Sequence[Table], options: ReadOptions) -> None:
    """Raise InputError for an explicit option that has no effect on any of `tables`."""
    has_text = any(isinstance(table.reader, DelimitedReader) for table in tables)
    has_header = any(table.reader.is_report for table in tables)
    applies = {"sep": has_text, "encoding": has_text or options.encoding == "utf-8", "no_header": has_header}
    for name in applies:
        if options.is_explicit(name) and not applies[name]:
            raise InputError(f"`{name}` has no effect on {tables[0].name}, which is not delimited text. Omit it.")


def get_num_rows(chunk: Chunk) -> int:
    return len(next(iter(chunk.values())))


def to_frame(chunk: Mapping[str, pa.Array | pa.ChunkedArray]) -> pl.DataFrame:
    """Empty strings become null, which Polars writes back as empty values."""
    text = pl.DataFrame(pa.table(dict(chunk)))
    return text.select(pl.when(pl.all() != "").then(pl.all()))
