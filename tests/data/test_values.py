"""Numbers, times, field types and bins."""

import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphrec.data.config import DataConfig
from graphrec.data.field_encoders import Discretizer
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.roles import resolve_typed_columns
from graphrec.data.times import HOUR, infer_format, parse_times
from graphrec.data.type_inference import ColumnExcluded, TypeInference
from graphrec.errors import InputError

NEW_YEAR = 1_704_067_200_000_000  # 2024-01-01 00:00 UTC
DAY = 24 * HOUR


def column(cells, name="x"):
    return DictionaryColumn.distinct(name, pa.array([str(cell) for cell in cells]), lambda row: f"row {row + 1}")


def parse_numbers(cells):
    values = column(cells)
    return values.set_default_decimal(values.infer_decimal(None)).parse_valid_numbers()


def infer_fields(cells, name="x"):
    inference = TypeInference(resolve_typed_columns(DataConfig(), "t", [name]), DataConfig())
    return inference.infer_fields(column(cells, name), "row")


def times(cells, time_format=None):
    return parse_times(column(cells), time_format or infer_format(column(cells)))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,5", "1.234", "1.234,5"], [1.5, 1234, 1234.5]),
        (["1.5", "1,234", "1,234,567"], [1.5, 1234, 1234567]),
        (["0 days 00:00:01.5", "2 days, 0:00:03", "-1 days +23:59:57", "1 days"], [1.5, 172_803, -3, 86_400]),
        (["$12.50", "5%", "1 234", "−3", "N/A"], [12.5, 5, 1234, -3, np.nan]),
    ],
)
def test_parse_numbers_common_formats_give_values(cells, numbers):
    np.testing.assert_array_equal(parse_numbers(cells), numbers)


def test_infer_decimal_ambiguous_comma_raises():
    with pytest.raises(InputError, match="row 2.*decimal"):
        parse_numbers(["12", "1,234"])


def test_build_mixed_offsets_keep_their_local_hours(build):
    cells = ["2024-01-01T09:00+09:00", "2024-01-01T00:00Z", "2023-12-31 19:30:00.000 -0430"]
    events = build({"time": cells, "label": [0, 1, 0]}).events
    assert (events.time.tolist(), (events.codes.single[:, 0] - 3).tolist()) == ([NEW_YEAR] * 3, [9, 0, 19])


def test_parse_times_host_zone_has_no_effect():
    """In a new process, because libraries read `TZ` once."""
    program = f"""
import pyarrow as pa
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.times import parse_times
cells = pa.array(["2024-01-01 00:00", "2024-01-01T00:00Z", "{NEW_YEAR // 10**6}"])
print(parse_times(DictionaryColumn.distinct("t", cells, str), "%Y-%m-%d").get_local_time().tolist())
"""
    output = subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"TZ": "PST8"}, text=True)
    assert output.strip() == str([NEW_YEAR] * 3)


@pytest.mark.parametrize(
    "cell",
    [
        *["1705190400", "1705190400.0", "1705190400000", "1705190400000000", "1705190400000000000"],
        *["20240114", "2024011400", "2024/01/14", "14.01.2024 00:00", "1/14/2024 12:00:00 AM", "14-Jan-2024"],
        *["January 14, 2024", "Sun Jan 14 00:00:00 +0000 2024", "Sun, 14 Jan 2024 00:00:00 GMT", "1/14/24"],
    ],
)
def test_parse_times_common_formats_give_same_instant(cell):
    assert times([cell]).time.tolist() == [NEW_YEAR + 13 * DAY]


def test_infer_format_ambiguous_dates_need_evidence_or_format():
    with pytest.raises(InputError, match="'3/4/2024'.*time_format=%d/%m/%Y"):
        times(["3/4/2024", "5/4/2024"])
    assert times(["3/1/2024", "25/1/2024"]).time.tolist() == [NEW_YEAR + 2 * DAY, NEW_YEAR + 24 * DAY]
    assert times(["1/3/2024 01:00"], "%m/%d/%Y").time.tolist() == [NEW_YEAR + 2 * DAY + HOUR]
    assert times(["14102100"], "%y%m%d%H").time.astype("datetime64[us]") == np.datetime64("2014-10-21T00")
    with pytest.raises(InputError, match="row 2.*'2024-02-30'"):
        times(["2024-01-01", "2024-02-30"])


def test_infer_format_spreadsheet_serial_needs_format():
    with pytest.raises(InputError, match="time_format=excel"):
        times(["45292.5"])
    assert times(["45292.5"], "excel").time.tolist() == [NEW_YEAR + 12 * HOUR]


RNG = np.random.default_rng(0)
COUNTS = RNG.lognormal(2, 1.5, 3000).astype(int)


@pytest.mark.parametrize(
    ("name", "cells", "field_types"),
    [
        ("x", COUNTS, ["numeric"]),
        ("x", RNG.poisson(3, 3000), ["numeric"]),
        ("x", RNG.normal(50, 10, 3000).round(), ["numeric"]),
        ("x", RNG.random(100), ["numeric"]),
        ("x", RNG.integers(0, 200, 3000), ["categorical"]),
        ("x", RNG.zipf(1.3, 3000), ["categorical"]),
        ("x", RNG.permutation(10_000)[RNG.zipf(1.3, 3000) % 10_000], ["categorical"]),
        ("shopId", COUNTS, ["categorical"]),
        ("Age", RNG.integers(18, 70, 3000), ["numeric"]),
        ("item_price", range(100), ["numeric"]),
        ("x", ["02134", "10001"] * 20, ["categorical"]),
        ("x", ["a|b", "c", ""] * 20, ["multi"]),
        ("x", ["Paris, France", "Rome"] * 20, ["categorical"]),
        ("x", ["2024-01-01 10:00"] * 2, ["hour", "weekday", "numeric"]),
        ("x", np.arange(100) * 10**7, ["numeric"]),
        ("x", [1, 2, "1e30", ""] * 20, ["numeric"]),
        ("x", ["1.2.3", "0 days 00:00:02"] * 20, ["categorical"]),
        ("x", [f"{a},{b},{c}" for a in range(4) for b in range(4) for c in range(4)], ["multi"]),
        ("x", ["[100,1k)", "(250,500]", "500+"] * 20, ["categorical"]),
        ("x", [f"{a},{b}" for a in range(10) for b in range(10)], ["numeric"]),
        ("x", range(100), []),
        ("x", [f"r{n}" for n in range(100)], []),
        ("x", ["", "NA"], []),
    ],
)
def test_infer_fields_values_and_name_give_type(name, cells, field_types):
    try:
        fields = infer_fields(cells, name)
    except ColumnExcluded:
        fields = []
    assert [field.field_type for field in fields] == field_types


def test_infer_fields_typo_among_numbers_raises():
    with pytest.raises(InputError, match="row 51.*'1o.5'.*`categorical`"):
        infer_fields([*np.arange(50) / 4, "1o.5"])


def fit(cells, method="quantile", max_bins=4):
    return Discretizer.fit(np.array(cells, float), np.ones(len(cells)), method, max_bins)


def test_discretizer_frequent_value_gets_own_bin():
    bins = fit([0] * 20 + [1, 2, 3, 4, 5, 6, np.inf, np.nan])
    assert bins.get_labels() == ["0", "1 to 2", "3 to 4", "5 to 6"]
    assert bins.encode(np.array([-np.inf, 0, 2.5, 3, 1e30, np.inf, np.nan])).tolist() == [3, 3, 4, 5, 6, 6, 1]


def test_discretizer_log_squared_matches_formula():
    assert fit([0, 1, 2, 3, 4, 5, 100, 101], "log-squared").get_labels() == ["0", "1", "2", "3 to 4", "5", "100 to 101"]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(-20, 20), min_size=1, max_size=80), st.integers(2, 12))
def test_discretizer_any_numbers_give_monotonic_scale_invariant_codes(numbers, max_bins):
    numbers = np.sort(numbers) / 7
    bins = fit(numbers, max_bins=max_bins)
    codes = bins.encode(numbers)
    assert (np.diff(codes) >= 0).all()
    assert len(set(codes)) == len(bins) <= max_bins
    assert (fit(numbers * 1e9, max_bins=max_bins).encode(numbers * 1e9) == codes).all()
