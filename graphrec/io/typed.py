"""Readers of sources with typed columns: Parquet, Feather, JSON, spreadsheets and in-memory tables."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphrec.errors import InputError
from graphrec.io.dialect import SAMPLE_ROWS, find_header
from graphrec.io.formats import InputFile
from graphrec.io.options import ReadOptions
from graphrec.io.reader import Batch, Reader
from graphrec.io.text import convert_pandas_to_text, to_text


class PandasReader(Reader):
    """Reads a DataFrame, a dict of columns or a list of dicts. Named index levels are columns."""

    def __init__(self, source: Any) -> None:
        # With dtype=object, a missing value does not turn a column of integer ids into floats.
        if isinstance(source, Mapping):
            columns = {k: pd.Series(v, dtype=object) if isinstance(v, list | tuple) else v for k, v in source.items()}
            if len({len(column) for column in columns.values() if isinstance(column, pd.Series | np.ndarray)}) != 1:
                raise InputError("The dict is not a table. Give lists of equal length, or a list of dicts for rows.")
            source = pd.DataFrame(columns)
        elif not isinstance(source, pd.DataFrame):
            source = pd.DataFrame(list(source), dtype=object)
        levels = [name for name in source.index.names if name is not None and name not in source]
        self.frame = source.reset_index(levels) if levels else source
        self.header = [to_text(name) for name in self.frame.columns.tolist()]

    def read_batches(self, indices: list[int], max_rows: int, max_bytes: int) -> Iterator[Batch]:
        for start in range(0, len(self.frame), max_rows):
            rows = self.frame.iloc[start : start + max_rows] if len(self.frame) > max_rows else self.frame
            yield convert_pandas_to_text(rows, indices)

    def get_float_indices(self) -> list[int]:
        float_types = ("floating", "mixed-integer-float", "decimal")
        return [
            index
            for index, dtype in enumerate(self.frame.dtypes.tolist())
            if dtype.kind == "f"
            or (dtype.kind == "O" and pd.api.types.infer_dtype(self.frame.iloc[:, index]) in float_types)
        ]


class ArrowReader(Reader):
    """Reads the batches of `scan(column_names, max_rows)`. An unnamed pandas index is dropped."""

    def __init__(self, schema: pa.Schema, scan: Callable[[list[str], int], Iterable[pa.RecordBatch]]) -> None:
        self.scan = scan
        fields = [field for field in schema if not re.fullmatch(r"__index_level_\d+__", field.name)]
        metadata, self.ranges = dict(schema.metadata or {}), {}
        if pandas_metadata := schema.pandas_metadata:
            for index in pandas_metadata["index_columns"]:  # A RangeIndex is stored as metadata alone.
                if isinstance(index, dict) and index["name"] is not None and str(index["name"]) not in schema.names:
                    self.ranges[str(index["name"])] = index
            metadata[b"pandas"] = json.dumps(pandas_metadata | {"index_columns": []})
        self.schema = pa.schema([*(pa.field(name, pa.int64()) for name in self.ranges), *fields], metadata)
        self.header = self.names = self.schema.names

    @classmethod
    def from_table(cls, table: pa.Table | pa.RecordBatch | pl.DataFrame | pl.LazyFrame) -> "ArrowReader":
        if isinstance(table, pl.DataFrame | pl.LazyFrame):
            frame = table.lazy().collect()
            objects = [series for series in frame if series.dtype == pl.Object]
            table = frame.with_columns(pl.Series(s.name, list(map(to_text, s)), pl.String) for s in objects).to_arrow()
        table = pa.table(table)
        return cls(table.schema, lambda names, max_rows: table.select(names).to_batches(max_rows))

    def read_batches(self, indices: list[int], max_rows: int, max_bytes: int) -> Iterator[Batch]:
        names, start = [self.names[index] for index in indices], 0
        for batch in self.scan([name for name in names if name not in self.ranges] or self.names[-1:], max_rows):
            rows, start = np.arange(start, start + len(batch)), start + len(batch)
            ranges = {name: pa.array(index["start"] + index["step"] * rows) for name, index in self.ranges.items()}
            yield [ranges[name] if name in ranges else batch.column(name) for name in names]


def open_parquet(file: InputFile) -> Reader:
    def scan(names: list[str], max_rows: int) -> Iterator[pa.RecordBatch]:
        with file.open_seekable() as stream:
            yield from pyarrow.parquet.ParquetFile(stream).iter_batches(max_rows, columns=names)

    with file.open_seekable() as stream:
        return ArrowReader(pyarrow.parquet.ParquetFile(stream).schema_arrow, scan)


def open_parquet_directory(name: str, directory: Path) -> Reader:
    """Read the files in natural order. The `key=value` directory names become text columns, so `007` stays `007`."""
    import pyarrow.dataset as ds  # Slow to import.

    unpartitioned = ds.dataset(directory, format="parquet")
    files = sorted(unpartitioned.files, key=lambda path: re.sub(r"\d+", lambda match: match[0].zfill(20), path))
    if not files:
        raise InputError(f"{name} is a directory without Parquet files. Give the path of a table.")
    schemas = [fragment.physical_schema for fragment in unpartitioned.get_fragments()]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    parts = (part for file in files for part in Path(file).parent.relative_to(directory).parts)
    keys = dict.fromkeys((part.partition("=")[0] for part in parts if "=" in part), pa.string())
    partition_schema = pa.schema({key: dtype for key, dtype in keys.items() if key not in schema.names})
    partitioning = ds.partitioning(partition_schema, flavor="hive")
    schema = pa.unify_schemas([schema, partition_schema])
    dataset = ds.dataset(files, schema, "parquet", partitioning=partitioning, partition_base_dir=str(directory))
    return ArrowReader(schema, lambda names, rows: dataset.to_batches(names, batch_size=rows, fragment_readahead=1))


def open_spreadsheet(name: str, file: InputFile, options: ReadOptions, expected: Sequence[str]) -> Reader:
    import fastexcel  # Only spreadsheets need it.

    try:
        workbook = fastexcel.read_excel(file.read_bytes())
        samples = {
            sheet: workbook.load_sheet(sheet, header_row=None, skip_rows=0, dtypes="string")
            .to_polars()
            .head(SAMPLE_ROWS)
            for sheet in workbook.sheet_names
        }
        sheets = [sheet for sheet, sample in samples.items() if min(sample.shape) > 1]
        if len(sheets) > 1:
            raise InputError(f"{name} has a table in each of the sheets {sheets}. Save one sheet as its own file.")
        sheet = sheets[0] if sheets else max(samples, key=lambda sheet: len(samples[sheet]))
        sample = [[(value or "").strip() for value in row] for row in samples[sheet].rows()]
        positions = [position for position, row in enumerate(sample) if any(row)]
        header, index, has_header = find_header(name, [sample[position] for position in positions], options, expected)
        frame = workbook.load_sheet(
            sheet, header_row=None, skip_rows=positions[index] + has_header, schema_sample_rows=None
        ).to_polars()
    except fastexcel.FastExcelError as error:
        raise OSError(error) from None
    reader = ArrowReader.from_table(frame)
    reader.header, reader.num_title_lines, reader.is_report = header, index, True
    return reader


def open_json(file: InputFile) -> Reader:
    read = pl.read_json if file.suffix == ".json" else pl.read_ndjson
    content = io.BytesIO(file.read_bytes().removeprefix(codecs.BOM_UTF8))
    return ArrowReader.from_table(read(content, infer_schema_length=None))


def open_feather(file: InputFile) -> Reader:
    with file.open_seekable() as stream:
        return ArrowReader.from_table(pa.ipc.open_file(stream).read_all())
