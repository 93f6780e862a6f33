"""The layout of a file: its separator, header, title rows and decimal mark."""

import csv
import glob
import io
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from graphrec.errors import InputError
from graphrec.io.options import ReadOptions
from graphrec.io.text import COMMA_DECIMAL, POINT_DECIMAL

SAMPLE_ROWS = 200
UNIT_SEPARATOR = "\x1f"
_SEPARATORS = ",;\t|"
_QUOTED_VALUE = re.compile(rf'(?<![^{_SEPARATORS}\n])(?:"[^"]*")+')

type Row = list[str]


def normalize_name(name: str) -> str:
    """Map `User ID`, `user_id` and `userId` to the same string."""
    return re.sub(r"[\s_.-]+", "", name).casefold() or name


def select_separator(table_name: str, lines: list[str], options: ReadOptions) -> str:
    lines = list(itertools.islice(filter(str.strip, lines), 40))
    if options.sep and any(options.sep in line for line in lines[: None if options.is_explicit("sep") else 5]):
        return options.sep
    lines = _QUOTED_VALUE.sub("_", "\n".join(lines)).split("\n")
    candidates = _find_separators(lines)
    if candidates and options.is_explicit("sep"):
        raise InputError(
            f"{table_name} has no separator {options.sep!r} in its first lines, but it has {candidates[0]!r}. "
            "Correct `sep`, or omit it."
        )
    return _sniff_separator(lines, candidates) if len(candidates) > 1 else next(iter(candidates), ",")


def _find_separators(lines: list[str]) -> list[str]:
    """A separator occurs in the header too, unlike the bar in `a|b` or the comma in `1,5`."""
    if _has_double_colons(lines):
        return ["::"]
    frequent = [char for char in _SEPARATORS if sum(char in line for line in lines) > len(lines) / 2]
    frequent = frequent or [char for char in _SEPARATORS if lines and char in lines[0]]
    # Title lines may contain any character, so prefer the separator whose contiguous run of lines starts first.
    starts = {char: max((i for i, line in enumerate(lines[:5]) if char not in line), default=-1) for char in frequent}
    return [char for char in frequent if starts[char] == min(starts.values())]


def _has_double_colons(lines: list[str]) -> bool:
    matches = ["::" in line for line in lines]
    if not any(matches) or not all(matches[(first := matches.index(True)) :]):
        return False
    # IPv6 addresses contain `::` too, but then the header shares another separator with them.
    return first == 0 or not any(char in lines[first - 1] and char in lines[first] for char in _SEPARATORS)


def _sniff_separator(lines: list[str], candidates: list[str]) -> str:
    """DuckDB takes no list of candidates, so the other separators are masked in its sample."""
    import duckdb  # The import takes 0.2 s, and most files have a single candidate.

    mask = {ord(char): "_" for char in _SEPARATORS if char not in candidates}
    sample = "\n".join(itertools.dropwhile(lambda line: not all(char in line for char in candidates), lines))
    config: dict = {"autoinstall_known_extensions": False, "autoload_known_extensions": False, "threads": 1}
    with tempfile.TemporaryDirectory() as directory, duckdb.connect(config=config) as connection:
        path = Path(directory, "sample.csv")
        path.write_text(sample.translate(mask) + "\n", encoding="utf-8")
        query = "SELECT Delimiter FROM sniff_csv(?, all_varchar = true, ignore_errors = true, comment = '')"
        return connection.execute(query, [glob.escape(str(path))]).fetchall()[0][0]


def parse_rows(lines: list[str], separator: str) -> list[tuple[int, int, Row]]:
    """Return (first line, next line, values) for the first non-empty rows."""
    if len(separator) > 1:
        text = "\n".join(lines).replace(separator, UNIT_SEPARATOR)
        reader = csv.reader(io.StringIO(text), delimiter=UNIT_SEPARATOR, quoting=csv.QUOTE_NONE)
    else:
        reader = csv.reader((line + "\n" for line in lines), delimiter=separator)
    rows, start = [], 0
    for values in reader:
        if any(map(str.strip, values)):
            rows.append((start, reader.line_num, [value.strip() for value in values]))
        if len(rows) == SAMPLE_ROWS:
            break
        start = reader.line_num
    return rows


def find_header(
    table_name: str, rows: list[Row], options: ReadOptions, expected: Sequence[str]
) -> tuple[Row, int, bool]:
    """Return the column names, the index of the table's first row, and whether that row is a header."""
    if not rows:
        raise InputError(f"{table_name} is empty. Give a table with a header and rows.")
    if options.no_header or options.columns:
        # Side tables and later files may have a header although the training table had none.
        first = rows[0]
        if (
            options.is_explicit("no_header")
            or _get_numbers(first)
            or not _has_name(first, [*expected, *options.columns])
        ):
            return _get_default_names(table_name, len(first), options), 0, False
        return first, 0, True

    def has_known_name(row: Row) -> bool:
        return _has_name(row, expected) or options.has_role_name(row)

    # Titles and notes above a header have fewer values than the header.
    width = Counter(len(row) for row in reversed(rows)).most_common(1)[0][0]
    counts = [sum(map(bool, row)) for row in rows[:20]]
    index = next((i for i, count in enumerate(counts) if len(rows[i]) == width and count > width / 2), 0)
    if not has_known_name(rows[index]):
        # A header with another width than its rows must be reported, not skipped as a title.
        min_count = 2 if _get_numbers(rows[index]) else max(3, width - 1)
        named = (i for i in range(index) if counts[i] > 1 and has_known_name(rows[i]))
        index = next(named, next((i for i in range(index) if counts[i] >= min_count), index))
        # A row of group labels may stand directly above the header.
        if index + 1 < len(counts) and counts[index] < counts[index + 1] and not _get_numbers(rows[index + 1]):
            index += has_known_name(rows[index + 1]) and not has_known_name(rows[index])
    header, numbers = rows[index], _get_numbers(rows[index])
    is_range = len(numbers) >= max(2, len(header) - 1) and numbers == [str(i) for i in range(len(numbers))]
    if numbers and not is_range and not has_known_name(header):
        raise InputError(
            f"{table_name}: the first row ({str(header[:5])[1:-1][:200]}) looks like data, not column names. "
            "Add a header, or pass `no_header` to name the columns c1, c2, ..."
        )
    return header, index, True


def _has_name(row: Row, names: Iterable[str]) -> bool:
    return not set(map(normalize_name, names)).isdisjoint(map(normalize_name, row))


def _get_numbers(row: Row) -> Row:
    return [value for value in row if re.fullmatch(r"[+-]?\d+([.,]\d+)?", value)]


def _get_default_names(table_name: str, width: int, options: ReadOptions) -> Row:
    if not options.columns:
        return [f"c{index + 1}" for index in range(width)]
    for names in options.get_column_lists():
        if len(names) == width:
            return names
    raise InputError(
        f"{table_name} has {width} columns, but the settings name {len(options.columns)}: "
        f"{str(options.columns[:45])[1:-1]}. Check `columns` and `sep`."
    )


def infer_decimal(rows: list[Row], separator: str) -> Literal[".", ","] | None:
    values = list(itertools.chain.from_iterable(rows))
    has_comma, has_point = (any(map(re.compile(pattern).match, values)) for pattern in (COMMA_DECIMAL, POINT_DECIMAL))
    if has_comma and not has_point and separator != ",":
        return ","
    return "." if has_point and not has_comma else None
