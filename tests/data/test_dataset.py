import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphrec.codes import MISSING, UNSEEN
from graphrec.data import evaluation_sample
from graphrec.data.build import build_dataset
from graphrec.data.columns import TEST, VALID
from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.io import read

CLICKS = pd.DataFrame(
    {
        "user": [42, 42, 7, 7, 42, 7],
        "time": [f"2024-01-0{day}T09:00+09:00" for day in range(1, 7)],
        "city": ["A", "A", "B", "B", "A", "Z"],
        "tags": ["a|b", "a", "b|a", "", "a", "b"],
        "w": [1, 2, 3, 4, 5, 6],
        "label": [1, 0, 1, 0, 1, 0],
    }
)


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    return build_dataset(CLICKS, DataConfig(weight="w"), tmp_path_factory.mktemp("clicks"))


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    table = pd.DataFrame({"user": "u", "place": [*"xyxy"], "lat": [1, 2, 3, 4], "lon": 0, "category": "Bar"})
    return build_dataset(table, DataConfig(), tmp_path_factory.mktemp("visits"))


def test_encode_unseen_and_missing_values_get_reserved_codes(clicks):
    rows = pd.DataFrame(
        {
            "TAGS": ["a|b", "b|a", None, "a|new"],
            "extra": 1,
            "City": ["A", "C", None, "B"],
            "user": [42, "42", "new", ""],
            "time": "2024-01-07T23:00Z",
        }
    )
    new = clicks.encode(rows, labeled=False)
    assert new.events.codes.single.tolist() == [[3 + 8, 3, city] for city in (3, UNSEEN, MISSING, 4)]
    assert new.events.codes.multi[0].to_padded(np.arange(4)).tolist() == [
        [3, 4],
        [3, 4],
        [MISSING, 0],
        [UNSEEN, 3],
    ]
    assert new.events.user.tolist() == [0, 0, 2, 3]
    assert new.users.codes.single[:, 0].tolist() == [3, 4, UNSEEN, MISSING]
    assert new.events.label is None and new.events.weight is None and len(clicks.users) == 2
    drift = clicks.compute_drift(new).set_index("field")
    assert drift.loc["city"].tolist() == [4, 1, 1, 0.25, 0.25, 0, 0]
    assert drift.loc["user", "unseen"] == 1


def test_encode_absent_columns_raise_except_in_history(clicks):
    assert clicks.encode(CLICKS[:0], labeled=True).events.codes.single.shape == (0, 3)
    assert clicks.encode(CLICKS, labeled=True).events.weight.tolist() == [1, 2, 3, 4, 5, 6]
    for column in ("city", "label", "w"):
        with pytest.raises(InputError, match=f"no column '{column}'"):
            clicks.encode(CLICKS.drop(columns=column), labeled=True)
    history = clicks.encode(CLICKS[["user", "time", "label"]][:1], labeled=False, history=True)
    assert history.events.codes.single.tolist() == [[3 + 9, 3, MISSING]]
    joined = clicks.concat(history)
    assert joined.events.is_absent.tolist() == [[False] * 4] * 6 + [[False, False, True, True]]
    assert (joined.events.weight.tolist(), joined.events.label[-1]) == ([1, 2, 3, 4, 5, 6, 1], 1)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(0, 5), max_size=30))
def test_encode_any_subset_gives_training_codes(clicks, rows):
    new, old = clicks.encode(CLICKS.iloc[rows], labeled=True).events, clicks.select(rows).events
    np.testing.assert_equal(new.get_arrays() | {"split": 0}, old.get_arrays() | {"split": 0})
    np.testing.assert_equal(new.codes.single, old.codes.single)
    np.testing.assert_equal(vars(new.codes.multi[0]), vars(old.codes.multi[0]))


def test_read_batches_small_chunks_keep_rows_and_locations(clicks, monkeypatch):
    monkeypatch.setattr(read, "CHUNK_ROWS", 4)
    text, encoded = zip(*clicks.read_batches(CLICKS), strict=True)
    assert [len(part) for part in encoded] == [4, 2]
    assert pa.concat_tables(text)["tags"].to_pylist() == ["a|b", "a", "b|a", None, "a", "b"]
    assert clicks.encode(CLICKS.assign(user=[*"abcdda"]), labeled=True).events.user.tolist() == [
        2,
        3,
        4,
        5,
        5,
        2,
    ]
    with pytest.raises(InputError, match="row 6, column 'label'"):
        clicks.encode(CLICKS.assign(label=[0, 0, 0, 0, 0, 3]), labeled=True)


def test_encode_new_places_take_attributes_from_events(visits):
    rows = pd.DataFrame({"user": "v", "place": ["z", "x", "z"], "lat": [5, 6, 7], "lon": 179, "category": "Bar"})
    new = visits.encode(rows, labeled=False)
    assert (new.events.item.tolist(), new.events.time.tolist()) == ([2, 0, 2], [4, 5, 6])
    assert new.items.coordinates.tolist() == [[1, 0], [2, 0], [5, 179]]
    assert (new.items.codes.single[2].tolist(), new.items.categories[2]) == ([UNSEEN, 3], "Bar")
    assert (new.items.num_train_nodes, new.items.num_catalog_nodes) == (2, 2)
    assert len(visits.encode(rows[["user", "place"]], labeled=False, history=True)) == 3


def test_save_moved_subset_opens_unchanged(clicks, tmp_path):
    subset = clicks.select(np.array([5, 0, 4]))
    subset.save(tmp_path / "a")
    moved = Dataset.open((tmp_path / "a").rename(tmp_path / "b [1]"))
    assert moved.fingerprint == subset.fingerprint != clicks.fingerprint
    assert moved.select(np.arange(3)).fingerprint == moved.fingerprint
    for split, row, city in [(TEST, 0, "Z"), (VALID, 2, "A")]:
        rows, text = moved.get_evaluation_rows(split)
        assert (rows.tolist(), text["city"].to_list()) == ([row], [city])
    assert moved.encode(CLICKS, labeled=True).fingerprint == clicks.encode(CLICKS, labeled=True).fingerprint


def test_encode_many_rows_samples_text_independently_of_chunks(clicks, monkeypatch):
    monkeypatch.setattr(evaluation_sample, "MAX_ROWS", 5)
    table = pd.concat([CLICKS] * 10).assign(row=range(60))
    full, _ = clicks.encode(table, labeled=True).get_evaluation_rows(TEST)
    monkeypatch.setattr(read, "CHUNK_ROWS", 7)
    rows, text = clicks.encode(table, labeled=True).get_evaluation_rows(TEST)
    assert len(rows) == 5 and rows.tolist() == full.tolist() == text["row"].cast(int).to_list()


def test_select_for_run_keeps_all_held_out_events(build, log, monkeypatch):
    monkeypatch.setattr(evaluation_sample, "MAX_ROWS", 5)
    stored = build(log.drop(columns="item"), hold_out=True).select_for_run()
    assert (np.bincount(stored.events.split).tolist(), len(stored.evaluation_sample.text)) == ([0, 20, 20], 10)
    assert len(build(log, hold_out=True).select_for_run()) == 200


def test_open_truncated_file_raises(clicks, tmp_path):
    clicks.save(tmp_path)
    for file in list(tmp_path.iterdir()):
        full = file.read_bytes()
        file.write_bytes(full[:-3])
        with pytest.raises(InputError, match="corrupt"):
            Dataset.open(tmp_path).get_evaluation_rows(TEST)
        file.write_bytes(full)


def test_encode_headerless_file_without_label_keeps_columns(tmp_path):
    (tmp_path / "old.csv").write_text("1,a,b\n" * 4)
    (tmp_path / "new.csv").write_text("a,b\n")
    (tmp_path / "dataset").mkdir()
    dataset = build_dataset(tmp_path / "old.csv", DataConfig(no_header=True, label="c1"), tmp_path / "dataset")
    assert dataset.encode(tmp_path / "new.csv", labeled=False).events.codes.single.tolist() == [[3, 3]]


def test_parse_query_times_text_or_epoch_gives_instant_and_offset(clicks, visits):
    for text in ("2024-01-01T09:00+09:00", 1_704_067_200):
        times = clicks.parse_query_times(text, np.array([-1]))
        assert (times.time[0], times.utc_offset[0]) == (1_704_067_200_000_000, 540)
    for dataset in (clicks, visits):
        with pytest.raises(InputError, match="`at`"):
            dataset.parse_query_times("soon", np.array([-1]))
