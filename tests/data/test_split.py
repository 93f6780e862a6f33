import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphrec.data.config import DataConfig
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.schema import Schema
from graphrec.data.split import split_rows
from graphrec.errors import InputError


def split(task, has_timestamps, order, named=None, rows=None, **options):
    schema = Schema(task=task, roles={}, fields=[], excluded_columns={}, has_timestamps=has_timestamps)
    column = named and DictionaryColumn.distinct("split", pa.array(named), lambda row: f"row {row + 1}")
    order = {role: np.array(values) for role, values in order.items()}
    rows = rows or len(order["time"])
    return split_rows(rows, column, order, schema, DataConfig(**options), lambda: np.arange(rows))[0].tolist()


def test_split_rows_dates_keep_instant_together():
    assert split("ctr", True, {"time": [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]}) == [2, 1] + [0] * 8
    assert split("ctr", True, {"time": [0, 1, 1, 2, 3]}, shares=(0.4, 0.4, 0.2)) == [0, 0, 0, 1, 2]
    assert split("ctr", True, {"time": [5] * 4}) == [0, 0, 1, 2]


def test_split_rows_ordinal_time_holds_out_last_instants():
    order = {"user": [0, 0, 0, 0, 1, 1], "time": [3, 1, 1, 0, 0, 1]}
    assert split("next-item", False, order) == [2, 1, 1, 0, 0, 0]
    order = {"user": [0] * 10 + [1] * 20, "time": range(30)}
    assert split("ctr", False, order) == [0] * 8 + [1, 2] + [0] * 16 + [1, 1, 2, 2]


def test_split_rows_interest_keeps_session_together():
    assert split("interest", True, {"session": [2, 0, 1, 2], "time": [0, 1, 2, 3]}) == [0, 1, 2, 0]


def test_split_rows_random_depends_on_split_seed():
    first = split("ctr", False, {}, rows=100)
    assert np.bincount(first).tolist() == [80, 10, 10]
    assert first == split("ctr", False, {}, rows=100) != split("ctr", False, {}, rows=100, split_seed=1)


def test_split_rows_column_overrides_time():
    order = {"time": range(4)}
    assert split("ctr", True, order, ["Test", "dev", "train", "val"]) == [2, 1, 0, 1]
    assert split("ctr", True, order, ["test", "train", "train", "train"]) == [2, 0, 0, 1]
    with pytest.raises(InputError, match="row 2.*'later'"):
        split("ctr", True, order, ["train", "later", "train", "train"])


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=40),
    st.sampled_from(["ctr", "next-item"]),
    st.booleans(),
    st.sampled_from([(0.8, 0.1, 0.1), (0.1, 0.45, 0.45), (0.7, 0.3, 0)]),
)
def test_split_rows_any_events_hold_out_only_later_rows(events, task, has_timestamps, shares):
    user, time = np.array(events).T
    parts = np.array(split(task, has_timestamps, {"user": user, "time": time}, shares=shares))
    order = np.lexsort((time, user))
    assert (np.diff(parts[order])[np.diff(user[order]) == 0] >= 0).all()
    assert (parts == 0).any()
    if task == "next-item" and not has_timestamps:
        assert len(set(zip(user, time, parts, strict=True))) == len(set(events))
