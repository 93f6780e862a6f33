import numpy as np
import pandas as pd
import pytest

from graphrec.data.columns import TRAIN


def test_build_filters_report_dropped_rows(build):
    dataset = build("user,item\na,x\na,y\nc,z\nb,x\nb,y\nc,x\n,x", k_core=2, drop_invalid=True)
    assert dataset.users.ids.gather(dataset.events.user).to_list() == ["a", "a", "b", "b"]
    assert [message[:14] for message in dataset.schema.messages] == ["dropped 1 rows", "dropped 2 rows"]
    assert len(build("user,item\na,x\nnew,x", base=dataset)) == 1  # known nodes met `k_core` before


@pytest.mark.parametrize("task", ["ctr", "next-item"])
def test_build_repeated_events_count_once(build, log, task):
    repeated = pd.concat([log, log.sample(70, random_state=0)])
    dataset = build(repeated, hold_out=True, task=task)
    assert dataset.fingerprint == build(log, hold_out=True, task=task).fingerprint
    assert dataset.schema.messages == ["dropped 70 rows that repeat an earlier event"]


@pytest.mark.parametrize("task", ["ctr", "next-item"])
def test_build_table_given_twice_without_time_counts_once(build, log, task):
    table = log.drop(columns="time")
    assert build([table, table], task=task).fingerprint == build(table, task=task).fingerprint


@pytest.mark.parametrize("change", [{"time": "2024-01-01"}, {"user": ""}])
def test_build_equal_clicks_with_coarse_time_or_no_user_are_kept(build, log, change):
    table = log.assign(**change)
    assert len(build(pd.concat([table, table[:70]]))) == 270


def test_build_identical_high_cardinality_rows_share_split(build, log):
    table = log.drop(columns="time")
    dataset = build(pd.concat([table, table[:150]]), hold_out=True)
    np.testing.assert_equal(dataset.events.split[200:], dataset.events.split[:150])
    assert set(dataset.events.split) == {0, 1, 2} and dataset.schema.messages[0].startswith("150 rows")


def test_build_identical_low_cardinality_rows_are_independent(build, log):
    dataset = build(log[["city", "tags", "label"]], hold_out=True)
    assert (np.bincount(dataset.events.split).tolist(), dataset.schema.messages) == ([160, 20, 20], [])


def test_build_split_column_overrides_duplicates(build, log):
    dataset = build(pd.concat([log.assign(split="train"), log.assign(split="valid")]), hold_out=True)
    assert (len(dataset), np.count_nonzero(dataset.events.split == TRAIN)) == (400, 200)


@pytest.mark.parametrize("options", [{"split": "random"}, {"split": "leave-last-out"}, {}])
def test_build_basket_stays_in_one_split(build, log, options):
    baskets = pd.DataFrame({"user": np.arange(240) // 24, "item": np.arange(240) % 31, "step": np.arange(240) // 6})
    splits = build(baskets, hold_out=True, **options).events.split.reshape(-1, 6)
    assert (splits == splits[:, :1]).all() and set(splits[:, 0]) == {0, 1, 2}
