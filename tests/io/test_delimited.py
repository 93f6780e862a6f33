import csv
import gzip
import subprocess
import sys

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphrec.errors import InputError
from graphrec.io import read
from graphrec.io.options import ReadOptions
from graphrec.io.read import Table, validate_options_apply

CLEAN = "user,tags,label\n007,a|b,1\nNA,,0\n"
ROWS = [("007", "a|b", "1"), ("NA", None, "0")]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "::")),
        'user|tags|label\n007|"a|b"|1\nNA||0\n',
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.rstrip(),
        "Clicks, March\n\n" + CLEAN,
        "Clicks, March\n\n" + CLEAN.replace(",", ";"),
        "Clicks,,\n,,\n" + CLEAN,
        "Details,Values,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Clicks\n" + CLEAN.replace(",", "::"),
        CLEAN.replace("user,tags", ' user ,"tags"'),
        *(CLEAN + total for total in ("Total:,,1\n", "TOTAL,,1\n,,\n", ",Total,1\n", "Total: 2 rows,,\n")),
        CLEAN.replace("NA", "Subtotal,,1\nNA"),
        CLEAN.replace("NA", "user,tags,label\nNA"),
        CLEAN.replace("NA", '\ufeff"user","tags","label"\nNA'),
    ],
)
def test_table_export_variants_give_same_rows(open_text, text):
    table = open_text(text)
    assert table.columns == ["user", "tags", "label"]
    assert table.read_frame().rows() == ROWS


@pytest.mark.parametrize("chunk_bytes", [40, 1000])
def test_table_skipped_rows_are_counted(open_text, monkeypatch, chunk_bytes):
    monkeypatch.setattr(read, "CHUNK_BYTES", chunk_bytes)
    table = open_text("Title\n" + CLEAN * 3 + ",,\nTotal,,3\n")
    assert table.read_frame(["label"])["label"].to_list() == ["1", "0"] * 3
    counts = ["1 lines above the header", "1 empty rows", "2 repeated headers", "1 total rows"]
    assert sorted(table.messages) == sorted(f"skipped {count} of {table.name}" for count in counts)


@pytest.mark.parametrize(
    "rows", ["Total,1\nShell,0\n", "Total,1\nShell,0\nTotal,0\n", "Shell,0\nTotal,x\n", "brand,1\n"]
)
def test_table_category_named_total_is_kept(open_text, rows):
    assert len(open_text("brand,label\n" + rows).read_frame()) == rows.count("\n")


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("user;label;price, EUR\n1;0;2,5\n2;1;3,5\n", ["user", "label", "price, EUR"]),
        ('Title\nuser,"a;b;c;d"\n1,"w;x;y;z"\n2,"w;x;y;z"\n', ["user", "a;b;c;d"]),
        ("Title\nuser,a;b,c\n1,x;y,2\n", ["user", "a;b", "c"]),
        ("user\ta|b\tc\n1\tx|y\t2\n", ["user", "a|b", "c"]),
    ],
)
def test_table_several_separator_candidates_are_sniffed(open_text, text, columns):
    assert open_text(text, name="[a]*'?.csv").columns == columns


def test_table_multiline_quoted_value_is_read(open_text):
    description = "Soft, warm, light.\nWash cold, dry flat, do not iron.\nRed, green, blue."
    table = open_text(f'user,description,label\n1,"{description}",0\n2,"Big" box,1\n')
    assert table.read_frame().rows() == [("1", description, "0"), ("2", "Big box", "1")]


def test_table_without_header_gets_default_or_given_names(open_text):
    table = open_text("1::Up: a film::a|b\n", no_header=True)
    assert table.read_frame().to_dicts() == [{"c1": "1", "c2": "Up: a film", "c3": "a|b"}]
    assert open_text("5\t6\n", columns="a,b").read_frame().to_dicts() == [{"a": "5", "b": "6"}]


def test_table_explicit_options_override_inference(open_text):
    assert open_text(CLEAN, no_header=True).read_frame().row(0) == ("user", "tags", "label")
    assert open_text("user,a;b\n1,2;3\n", sep=";").columns == ["user,a", "b"]
    with pytest.raises(InputError, match="no separator ';'"):
        open_text(CLEAN, sep=";")


def test_table_inherited_options_are_defaults(open_text):
    path, stored = open_text(CLEAN).name, ReadOptions(sep=";", no_header=True)
    assert Table(path, stored.merge(None), ["user"]).read_frame().rows() == ROWS
    with pytest.raises(InputError, match="`sep`"):
        Table(path, stored.merge(ReadOptions(sep="\t")).merge(None))


@pytest.mark.parametrize("option", [{"sep": ";"}, {"no_header": True}, {"encoding": "latin-1"}])
def test_validate_options_apply_typed_source_raises(option):
    options = ReadOptions(**option)
    tables = [Table({"user": [1]}, options)]
    validate_options_apply(tables, options.merge(None))
    with pytest.raises(InputError, match=f"`{next(iter(option))}` has no effect"):
        validate_options_apply(tables, options)


def test_table_encoding_option_decodes(open_text):
    assert open_text("city,n\nKöln,1\n".encode("utf-16"), encoding="utf-16").read_frame()["city"][0] == "Köln"
    with pytest.raises(InputError, match="is unknown"):
        open_text(CLEAN, encoding="nope")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1,2\n3,4\n", "`no_header`"),
        ("a,a\nx,y\n", "more than one column 'a'"),
        ("a,b\nx,y\nx,y\nz\n", "row 3 has 1 values instead of 2"),
        ("a,b\n1,2,\n3,4,\n", "row 1 has 3 values instead of 2"),
        ("a::b\nx::y\nx::y::z\n", "row 2 has 3 values"),
        ("a,b\nx,y\nb,a\ny,x\n", "row 2 is a second header"),
        ('a,b\nx,y\nx,"y\nx,y\nx,y\n', "row 2, column 'b': a quote opens"),
        ('a,b\nx,y\n"x,y\n"x,y\nx,y\n', "row 2, column 'a': a quote opens"),
        ('a,b\nx,"y\n' + "x,y\n" * 8 + 'x,12"\n', "row 1, column 'b': a quote opens"),
        ("a,b\nKöln,1\n".encode("latin-1"), "`encoding`"),
        (b"a,b\n" + b"x,y\n" * 300_000 + b"\xf6,y\n", "`encoding`"),
        ("a,b\nx," + "y" * 100_001, "limit of 100,000"),
        ("a,b\nx," + "y" * 200_000, "limit of 100,000"),
    ],
    ids=lambda value: repr(value[:20]),
)
def test_table_invalid_text_raises(open_text, content, message):
    with pytest.raises(InputError, match=message):
        open_text(content).read_frame()


def test_table_truncated_archive_raises(open_text):
    with pytest.raises(InputError, match="Cannot read"):
        open_text(gzip.compress(CLEAN.encode() * 100)[:-20], name="t.csv.gz").read_frame()


def test_read_module_imports_neither_data_nor_duckdb():
    script = "import sys, graphrec.io.read; assert not {'graphrec.data', 'duckdb'} & set(sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(st.tuples(st.integers(0, 9), *[st.text('ab1 ,;|"\t\n性', max_size=5)] * 2), max_size=6),
    separator=st.sampled_from(",;\t|"),
)
def test_table_csv_writer_output_round_trips(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("csv") / "t.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("user", "a", "b"), *rows])
    frame = Table(path, ReadOptions(), ["user"]).read_frame()
    assert frame.select(pl.all().fill_null("")).rows() == [(str(user), a, b) for user, a, b in rows]


@pytest.mark.parametrize(("text", "expected"), [(CLEAN, ROWS), ("user,tags,label\n", [])])
def test_chunks_with_rows_delimited_text_gives_all_columns(open_text, text, expected):
    [(chunk, rows)] = open_text(text).read_chunks_with_rows(["label"])
    assert list(chunk) == ["label"] and pl.DataFrame(rows).rows() == expected
