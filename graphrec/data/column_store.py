"""Tables written to disk by column, so that a build reads them once and holds few columns in memory."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from graphrec.data import names
from graphrec.data.parsing import DecimalMark, DictionaryColumn, disambiguate_floats
from graphrec.errors import InputError
from graphrec.io.read import UNNAMED, Chunk, Table, get_num_rows, to_frame

MAX_VALUES_IN_MEMORY = 16_000_000  # summed over the columns that threads hold at one time


class ColumnStore:
    """`decimal` is the option of that name. `has_decimal_comma` is true if an earlier build stored a comma."""

    def __init__(
        self,
        tables: Sequence[Table],
        columns: Sequence[str],
        directory: Path,
        decimal: DecimalMark | None,
        has_decimal_comma: bool = False,
    ) -> None:
        self.tables, self.name, self.columns, self.decimal = tables, tables[0].name, list(columns), decimal
        self._files = {column: directory / f"{index}.arrows" for index, column in enumerate(columns)}
        self._source_rows: np.ndarray | None = None  # of the rows that `filter_rows` kept
        matches = [self._match_columns(table) for table in tables]
        row_counts = [
            self._write_columns(table, match, has_decimal_comma or decimal == ",")
            for table, match in zip(tables, matches, strict=True)
        ]
        self._table_starts, self._row_count = np.cumsum([0, *row_counts]), sum(row_counts)
        if not self._row_count:
            raise InputError(f"{self.name} has no rows. Give a table with rows below its header.")

    def __len__(self) -> int:
        return self._row_count

    def _match_columns(self, table: Table) -> dict[str, str]:
        matches = names.match_columns(self.columns, table.columns)
        for column in self.columns:
            if column not in matches:
                raise names.create_missing_column_error(table.name, column, table.columns, f"{self.name} has it.")
        return matches

    def _write_columns(self, table: Table, matches: dict[str, str], has_decimal_comma: bool) -> int:
        row_count, pending = 0, iter(list[None]())
        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
            for chunk in table.read_chunks(matches.values()):  # read while the previous chunk is being written
                list(pending)
                arrays = select_columns(table, chunk, matches, has_decimal_comma)
                pending = pool.map(_append_values, self._files.values(), arrays.values())
                row_count += get_num_rows(chunk)
            list(pending)
        return row_count

    def filter_rows(self, mask: np.ndarray) -> None:
        self._source_rows = self._to_source_rows(np.flatnonzero(mask))
        self._row_count = len(self._source_rows)

    def _to_source_rows(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._source_rows is None else self._source_rows[rows]

    def get_table_indices(self, rows: np.ndarray) -> np.ndarray:
        return self._table_starts.searchsorted(self._to_source_rows(rows), "right") - 1

    def _format_source_row(self, row: int) -> str:
        index = int(self._table_starts.searchsorted(row, "right")) - 1
        return self.tables[index].format_location(row - int(self._table_starts[index]))

    def __getitem__(self, name: str) -> DictionaryColumn:
        chunks = list(self._read_chunks(name))
        merged = pa.chunked_array([chunk.dictionary for chunk in chunks]).cast(pa.large_string())
        merged = merged.dictionary_encode().combine_chunks()
        mappings = np.split(merged.indices.to_numpy(), np.cumsum([len(chunk.dictionary) for chunk in chunks]))
        index = np.concatenate([to[chunk.indices.to_numpy()] for to, chunk in zip(mappings, chunks, strict=False)])
        column = DictionaryColumn.from_dictionary(name, merged.dictionary, index, self._format_source_row, self.decimal)
        return column if self._source_rows is None else column.take(self._source_rows)

    def sample_column(self, name: str, rows: np.ndarray) -> DictionaryColumn:
        """The ascending `rows` of a column, with no value of any other row in its dictionary."""
        source_rows = self._to_source_rows(rows)
        return DictionaryColumn.distinct(
            name, self._take_values(name, rows), lambda row: self._format_source_row(source_rows[row]), self.decimal
        )

    def hash_values(self, name: str, rows: np.ndarray) -> np.ndarray:
        hashes = [
            pl.Series(chunk.dictionary).hash().to_numpy()[chunk.indices.to_numpy()]
            if len(chunk) > len(chunk.dictionary)
            else pl.Series(chunk.dictionary_decode()).hash().to_numpy()
            for chunk in self._take_chunks(name, rows)
        ]
        return np.concatenate(hashes)

    def get_byte_count(self, name: str) -> int:
        return self._files[name].stat().st_size

    def map_columns[In, Out](self, function: Callable[[In], Out], arguments: Sequence[In]) -> list[Out]:
        """Apply a function that holds one column in memory, on as many threads as memory allows."""
        thread_count = min(pl.thread_pool_size(), max(MAX_VALUES_IN_MEMORY // len(self), 1))
        with ThreadPoolExecutor(thread_count) as pool:
            return list(pool.map(function, arguments))

    def to_frame(self, rows: np.ndarray) -> pl.DataFrame:
        columns = self.map_columns(lambda name: to_frame({name: self._take_values(name, rows)}), self.columns)
        return pl.concat(columns, how="horizontal")

    def _take_values(self, name: str, rows: np.ndarray) -> pa.Array:
        return pa.concat_arrays([chunk.dictionary_decode() for chunk in self._take_chunks(name, rows)])

    def _take_chunks(self, name: str, rows: np.ndarray) -> Iterator[pa.DictionaryArray]:
        rows, start = self._to_source_rows(rows), 0
        for chunk in self._read_chunks(name):
            low, high = rows.searchsorted([start, start + len(chunk)])
            yield chunk if high - low == len(chunk) else chunk.take(rows[low:high] - start)
            start += len(chunk)
            if high == len(rows):
                return

    def _read_chunks(self, name: str) -> Iterator[pa.DictionaryArray]:
        with pa.memory_map(str(self._files[name])) as file:
            while file.tell() < file.size():
                yield from (batch.column(0) for batch in pa.ipc.open_stream(file))


def _append_values(file: Path, values: pa.Array) -> None:
    batch = pa.record_batch([values.dictionary_encode()], ["values"])
    with pa.OSFile(str(file), "a") as sink, pa.ipc.new_stream(sink, batch.schema) as stream:
        stream.write(batch)


def select_columns(table: Table, chunk: Chunk, matches: dict[str, str], has_decimal_comma: bool) -> Chunk:
    """The columns of `matches` under the schema's names. A decimal comma does not apply to typed floats."""
    floats = table.float_columns if has_decimal_comma else ()
    return {name: disambiguate_floats(chunk[c]) if c in floats else chunk[c] for name, c in matches.items()}


def get_shared_columns(tables: Sequence[Table]) -> list[str]:
    """The columns of tables that are read as one."""
    first = tables[0]
    named = [[column for column in table.columns if not column.startswith(UNNAMED)] for table in tables]
    for table, columns in zip(tables, named, strict=True):
        for extra in sorted(set(columns) - set(names.match_columns(named[0], columns).values())):
            raise InputError(
                f"{table.name} has a column {extra!r} that {first.name} lacks. Give all tables the same columns."
            )
    return first.columns if len(tables) == 1 else named[0]
