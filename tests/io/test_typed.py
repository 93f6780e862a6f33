import datetime
import decimal
import gzip
import json
import uuid
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from graphrec.errors import InputError
from graphrec.io.options import ReadOptions
from graphrec.io.read import Table, open_tables
from graphrec.io.write import validate_table_path, write_table

COLUMNS = {"user": ["007", "NA"], "count": [3, None], "price": [6.172, 2.0]}
RECORDS = pa.table(COLUMNS).to_pylist()
CSV = b"user,count,price\n007,3,6.172\nNA,,2\n"
ROWS = [("007", "3", "6.172"), ("NA", None, "2")]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS).encode()
NOON = datetime.datetime(2024, 1, 2, 12)

# Column name -> (array, its text or None if it is unsupported).
TYPED_COLUMNS = {
    "null": (pa.nulls(2), ""),
    "bool": (pa.array([True, None]), "True"),
    "uint64": (pa.array([2**64 - 1, None], pa.uint64()), str(2**64 - 1)),
    "float16": (pa.array([0.5, None]).cast(pa.float16()), "0.5"),
    "decimal": (pa.array([decimal.Decimal("1.50"), None], pa.decimal256(40, 2)), "1.50"),
    "date": (pa.array([NOON.date(), None]), "2024-01-02"),
    "time": (pa.array([NOON.time(), None], pa.time32("ms")), "12:00:00.000"),
    "timestamp": (pa.array([NOON, None], pa.timestamp("ms", "Asia/Tokyo")), "2024-01-02 21:00:00.000+09:00"),
    "duration": (pa.array([2, None], pa.duration("s")), "0 days 00:00:02"),
    "dictionary": (pa.array(["a", None]).dictionary_encode(), "a"),
    "string_view": (pa.array(["a", None], pa.string_view()), "a"),
    "list": (pa.array([[1.0, 2.5], None]), "1|2.5"),
    "fixed_list": (pa.array([["a", "b"], None], pa.list_(pa.string(), 2)), "a|b"),
    "uuid": (pa.array([uuid.UUID(int=255).bytes, None], pa.uuid()), "00000000-0000-0000-0000-0000000000ff"),
    "utf8_binary": (pa.array([b"a", None]), "a"),
    "binary": (pa.array([b"\xff", None]), None),
    "map": (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())), None),
    "struct": (pa.array([{"a": 1}, None]), None),
}


def open_table(source):
    return Table(source, ReadOptions(), ["user"])


def write_zip(path, *names):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, CSV)


def write_workbook(path, *sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for rows in sheets:
            sheet = workbook.add_worksheet()
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)


SHEET = [list(COLUMNS), *(list(record.values()) for record in RECORDS)]
WRITERS = {
    "t.CSV.GZ": lambda path: path.write_bytes(gzip.compress(CSV)),
    "report.xlsx.csv": lambda path: path.write_bytes(CSV),
    "t.zip": lambda path: write_zip(path, "a/t.csv", "__MACOSX/a/._t.csv"),
    "t.jsonl": lambda path: path.write_bytes(JSONL),
    "t.ndjson.gz": lambda path: path.write_bytes(gzip.compress(JSONL)),
    "t.json": lambda path: path.write_text(json.dumps(RECORDS)),
    "[t]*.feather": lambda path: pyarrow.feather.write_feather(pa.table(COLUMNS), path),
    "parquet_without_suffix": lambda path: pq.write_table(pa.table(COLUMNS), path),
    "t.XLSX": lambda path: write_workbook(path, SHEET),
    "report.xlsx": lambda path: write_workbook(path, [["Notes"]], [[], ["Title"], [], *SHEET, [], ["Total", 3, 8]]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_table_file_formats_give_same_rows(tmp_path, name):
    WRITERS[name](tmp_path / name)
    table = open_table(tmp_path / name)
    assert table.columns == list(COLUMNS)
    assert table.read_frame().rows() == ROWS
    assert table.read_frame(["price", "user"]).rows() == [("6.172", "007"), ("2", "NA")]


@pytest.mark.parametrize("source", [COLUMNS, RECORDS, pd.DataFrame(COLUMNS), pl.DataFrame(COLUMNS), pa.table(COLUMNS)])
def test_open_tables_in_memory_sources_give_same_rows(source):
    [table] = open_tables(source, ReadOptions())
    assert table.read_frame().rows() == ROWS
    assert table.float_columns - {"count"} == {"price"}
    assert len(open_tables([source, source], ReadOptions())) == 2


def test_table_ambiguous_or_corrupt_source_raises(tmp_path):
    write_zip(tmp_path / "two.zip", "a.csv", "b.csv")
    write_workbook(tmp_path / "two.xlsx", SHEET, SHEET)
    cases = [
        (tmp_path / "two.zip", "2 files"),
        (tmp_path / "two.xlsx", "Sheet2"),
        ({"a": [1], "b": []}, "equal length"),
    ]
    for suffix in ("xlsx", "zip", "jsonl", "json", "feather", "parquet"):
        (tmp_path / f"text.{suffix}").write_bytes(CSV)
        cases.append((tmp_path / f"text.{suffix}", "Cannot read"))
    for source, message in [*cases, (tmp_path, "Cannot read"), (7, "Cannot read a int")]:
        with pytest.raises(InputError, match=message):
            open_table(source)


@pytest.mark.parametrize("repeats", [1, 50])
def test_table_pandas_values_become_text(repeats):
    frame = pd.DataFrame(
        {
            "float": [42.0, np.nan, 0.5],
            "big": pd.array([2**53 + 1, None, 7], "Int64"),
            "mixed": [42, "007", None],
            "flag": [True, False, True],
            "list": [["a", 1], [], None],
            "category": pd.Categorical(["x", None, "y"]),
        }
    )
    assert open_table(pd.concat([frame] * repeats)).read_frame().tail(3).rows() == [
        ("42", "9007199254740993", "42", "True", "a|1", "x"),
        (None, None, "007", "False", None, None),
        ("0.5", "7", None, "True", None, "y"),
    ]


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("index", "expected"),
    [
        (pd.Index([5, 2, 9]), {}),
        (pd.Index([5, 2, 9], name="user"), {"user": "529"}),
        (pd.RangeIndex(1, 7, 2, name="user"), {"user": "135"}),
        (
            pd.MultiIndex.from_arrays([[5, 2, 9], [0, 1, 2], list("abc")], names=["a", None, "b"]),
            {"a": "529", "b": "abc"},
        ),
    ],
)
def test_table_only_named_index_levels_are_columns(tmp_path, as_file, index, expected):
    frame = pd.DataFrame({"label": [1, 1, 0]}, index)
    frame.to_parquet(tmp_path / "t.parquet")
    text = open_table(tmp_path / "t.parquet" if as_file else frame).read_frame()
    assert {series.name: "".join(series) for series in text} == {"label": "110"} | expected


@pytest.mark.parametrize("writer", ["pandas", "polars"])
def test_table_partitioned_directory_keeps_partition_columns(tmp_path, writer):
    frame = pd.DataFrame({"row": [0, 1, 2], "day": [2, 2, 10], "shop": ["007", "a b", "007"]})
    if writer == "pandas":
        frame.to_parquet(tmp_path / "t", partition_cols=["day", "shop"])
    else:
        pl.DataFrame(frame).write_parquet(tmp_path / "t", partition_by=["day", "shop"])
    (tmp_path / "t" / "_SUCCESS").touch()
    assert open_table(tmp_path / "t").read_frame().rows() == [("0", "2", "007"), ("1", "2", "a b"), ("2", "10", "007")]


@pytest.fixture
def typed_path(tmp_path):
    columns = {name: array for name, (array, _) in TYPED_COLUMNS.items()}
    pq.write_table(pa.table({"user": [1, 2]} | columns), tmp_path / "in.parquet")
    return tmp_path / "in.parquet"


@pytest.mark.parametrize("name", TYPED_COLUMNS)
def test_table_arrow_type_is_text_or_raises_by_name(typed_path, name):
    table, expected = open_table(typed_path), TYPED_COLUMNS[name][1]
    if expected is None:
        with pytest.raises(InputError, match=f"column '{name}'( has the unsupported type|: .* not valid UTF-8)"):
            table.read_frame(["user", name])
    else:
        assert next(table.read_chunks([name]))[name].to_pylist() == [expected, ""]


@pytest.mark.parametrize("name", ["out.PARQUET", "out.feather"])
def test_write_table_binary_format_keeps_types(typed_path, name):
    path = typed_path.with_name(name)
    write_table((rows for _, rows in open_table(typed_path).read_chunks_with_rows(["user"])), path)
    assert (pq if name == "out.PARQUET" else pyarrow.feather).read_table(path).equals(pq.read_table(typed_path))


def test_write_table_text_format_accepts_every_type(typed_path):
    for name in ("out.csv", "out.jsonl"):
        write_table([pq.read_table(typed_path)], typed_path.with_name(name))
    row = open_table(typed_path.with_name("out.csv")).read_frame().row(0, named=True)
    assert (row["list"], row["binary"], row["struct"]) == ("1|2.5", "ff", '{"a": 1}')
    record = json.loads(typed_path.with_name("out.jsonl").read_text().splitlines()[0])
    assert (record["user"], record["list"], record["struct"]) == (1, [1.0, 2.5], {"a": 1})


@pytest.mark.parametrize(
    ("name", "expected"),
    [("a.b.CSV", b"a,b\nx,1\nx,1\n"), ("t.Tsv.GZ", b"a\tb\nx\t1\nx\t1\n"), ("t.jsonl", b'{"a":"x","b":1}\n' * 2)],
)
def test_write_table_suffix_selects_format(tmp_path, name, expected):
    write_table([pl.DataFrame({"a": ["x"], "b": [1]})] * 2, tmp_path / name)
    content = (tmp_path / name).read_bytes()
    assert (gzip.decompress(content) if name.endswith("GZ") else content) == expected


@pytest.mark.parametrize("name", ["t.xlsx", "t.json", "t.csv.zip", "t.csv.xz", "t.parquet.gz", "t.html"])
def test_validate_table_path_unsupported_suffix_raises(name):
    with pytest.raises(InputError, match="Cannot write"):
        validate_table_path(name)
