"""The reader of delimited text: CSV, TSV and the like."""

import codecs
import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from graphrec.errors import InputError
from graphrec.io.dialect import UNIT_SEPARATOR, find_header, infer_decimal, parse_rows, select_separator
from graphrec.io.formats import InputFile
from graphrec.io.options import ReadOptions
from graphrec.io.reader import MAX_CELL_LENGTH, Batch, Reader, format_location

_INVALID_BYTE = re.compile("[\udc80-\udcff]")  # As the error handler "surrogateescape" decodes it.
_SAMPLE_LENGTH = 1 << 20
_MIN_ENCLOSED_ROWS = 8  # A quoted value with this many consecutive row-shaped lines is taken for two stray quotes.


class DelimitedReader(Reader):
    is_report = True

    def __init__(self, name: str, file: InputFile, options: ReadOptions, expected: Sequence[str]) -> None:
        self.name, self.file, self.encoding = name, file, options.encoding
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise InputError(f"The `encoding` {self.encoding!r} is unknown. Try latin-1 or utf-16.") from None
        with self._wrap_text_errors():
            with self._open_text("surrogateescape") as text:
                sample = text.read(_SAMPLE_LENGTH)
            sample.partition("\n")[0].encode()  # An invalid byte in a later line is reported with its row and column.
            lines = _INVALID_BYTE.sub("?", sample).removeprefix("\ufeff").split("\n")
            lines = lines[:-1] if len(sample) == _SAMPLE_LENGTH and len(lines) > 1 else lines
            self.separator = select_separator(name, lines, options)
            records = parse_rows(lines, self.separator)
        rows = [values for _, _, values in records]
        self.header, index, has_header = find_header(name, rows, options, expected)
        self.num_title_lines, next_line, _ = records[index]
        self.first_line = next_line if has_header else self.num_title_lines
        with self._wrap_text_errors():
            "".join(sample.split("\n")[: self.first_line]).encode()
        self.has_rows = index + has_header < len(rows)
        self.decimal = infer_decimal(rows, self.separator)

    def read_batches(self, indices: list[int], max_rows: int, max_bytes: int) -> Iterator[Batch]:
        if not self.has_rows:
            return
        # Arrow splits at a single byte only, so for a separator such as `::` it returns whole lines.
        is_multibyte = len(self.separator.encode()) > 1
        names = [str(index) for index in range(1 if is_multibyte else len(self.header))]
        invalid_rows: list[pyarrow.csv.InvalidRow] = []

        def handle_invalid_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.replace(self.separator, "").strip(" \t\x1a"):
                return "skip"
            invalid_rows.append(row)
            return "error"

        read_options = pyarrow.csv.ReadOptions(
            column_names=names,
            skip_rows=self.first_line,
            encoding=self.encoding,
            block_size=max_bytes,
            use_threads=False,  # Arrow reports the number of an invalid row only on one thread.
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=UNIT_SEPARATOR if is_multibyte else self.separator,
            quote_char=False if is_multibyte else '"',
            newlines_in_values=not is_multibyte,
            invalid_row_handler=handle_invalid_row,
        )
        convert_options = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        start = 0
        with self._wrap_text_errors(), self.file.open_stream() as stream:
            try:
                for batch in pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options):
                    arrays = self._split_lines(batch.column(0), start) if is_multibyte else batch.columns
                    self._validate_quotes(arrays, start)
                    yield [arrays[index] for index in indices]
                    start += len(batch)
            except pa.ArrowInvalid:
                for row in invalid_rows[:1]:
                    row_index = row.number - self.first_line - 1
                    raise self._create_width_error(row_index, row.actual_columns, row.text) from None
                for _ in self._scan_malformed_rows():  # Raises UnicodeError if the encoding is the cause.
                    pass
                raise

    def _open_text(self, errors: str = "strict") -> io.TextIOWrapper:
        return io.TextIOWrapper(self.file.open_stream(), self.encoding, errors)

    def _locate_invalid_byte(self) -> str:
        """The row and column of the first byte that the encoding lacks, for an error message."""
        with suppress(UnicodeError, csv.Error), self._open_text("surrogateescape") as text:
            lines = (
                line.replace(self.separator, UNIT_SEPARATOR) for line in itertools.islice(text, self.first_line, None)
            )
            for row, values in enumerate(filter(None, csv.reader(lines, delimiter=UNIT_SEPARATOR))):
                for name, value in zip(self.header, values, strict=False):
                    if _INVALID_BYTE.search(value):
                        return f" See {format_location(self.name, row)}, column {name!r}."
        return ""

    def _split_lines(self, lines: pa.Array, start: int) -> Batch:
        lines = lines.filter(pc.not_equal(pc.utf8_trim(lines, f" \t{self.separator}"), ""))
        values = pc.split_pattern(lines, self.separator)
        widths = pc.list_value_length(values).to_numpy()
        for row in np.flatnonzero(widths != len(self.header))[:1].tolist():
            raise self._create_width_error(start + row, widths[row], lines[row].as_py())
        return [pc.list_element(values, index) for index in range(len(self.header))]

    def _create_width_error(self, row: int, width: int, text: str) -> InputError:
        return InputError(
            f"{format_location(self.name, row)} has {width} values instead of {len(self.header)}: {text[:80]!r}. "
            "Correct the row and its quotes, or pass the separator as `sep`."
        )

    def _validate_quotes(self, arrays: Batch, start: int) -> None:
        """Arrow accepts an unbalanced quote, which merges the following rows into one value."""
        num_separators = len(arrays) - 1
        for name, array in zip(self.header, arrays, strict=True):
            if (
                (data := array.buffers()[2]) is None
                or b"\n" not in (content := data.to_pybytes())
                and b"\r" not in content
            ):
                continue
            is_suspect = pc.and_(
                pc.match_substring_regex(array, "[\r\n]."),
                pc.greater_equal(pc.count_substring(array, self.separator), num_separators),
            )
            for row in np.flatnonzero(is_suspect).tolist():
                counts = [line.count(self.separator) for line in array[row].as_py().splitlines()[1:-1]]
                has_rows = num_separators and len(counts) >= _MIN_ENCLOSED_ROWS and set(counts) == {num_separators}
                if has_rows or (self._first_malformed_row is not None and start + row >= self._first_malformed_row):
                    raise InputError(
                        f"{format_location(self.name, start + row)}, column {name!r}: a quote opens here and encloses "
                        "the following rows. Close or remove the quote."
                    )

    @cached_property
    def _first_malformed_row(self) -> int | None:
        return next(self._scan_malformed_rows(), None)

    def _scan_malformed_rows(self) -> Iterator[int]:
        """Yield a lower bound on the index of each multi-line row that a strict CSV parser rejects."""
        with self._open_text() as text:
            reader = csv.reader(itertools.islice(text, self.first_line, None), delimiter=self.separator[0], strict=True)
            row = 0
            while True:
                start = reader.line_num
                try:
                    row += any(map(str.strip, next(reader)))
                except StopIteration:
                    return
                except csv.Error:
                    if reader.line_num > start + 1:
                        yield row
                    row += 1

    @contextmanager
    def _wrap_text_errors(self) -> Iterator[None]:
        try:
            yield
        except UnicodeError:
            location = self._locate_invalid_byte() if hasattr(self, "header") else ""
            raise InputError(
                f"{self.name} is not {self.encoding} text. Pass its `encoding`, such as latin-1, cp1252 or utf-16."
                + location
            ) from None
        except csv.Error:
            raise InputError(
                f"{self.name} has a value longer than the limit of {MAX_CELL_LENGTH:,} bytes. "
                "Shorten it, or close the quote that it opens."
            ) from None
