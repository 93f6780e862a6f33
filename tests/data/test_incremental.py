import numpy as np
import pandas as pd
import pytest

from graphrec.codes import UNSEEN
from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.data.incremental import merge_history
from graphrec.errors import InputError


@pytest.fixture
def continue_run(build, tmp_path_factory):
    """The dataset that a run trains on, and the one that it stores."""

    def continue_run(table, parent=None, **options):
        dataset = build(table, base=parent, hold_out=True, **options)
        dataset = merge_history(parent, dataset) if parent else dataset
        directory = tmp_path_factory.mktemp("run")
        dataset.select_for_run().save(directory)
        return dataset, Dataset.open(directory)

    return continue_run


def generate_log(columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.integers(0, 150, 600) for name in ("user", "item")})
    table = table.assign(**{name: rng.integers(0, 50, 600) for name in ("site_id", "app_id", "zip")})
    table = table.assign(time=1_700_000_000 + 61 * np.arange(600), label=rng.integers(0, 2, 600))
    return table[columns.split()]


@pytest.mark.parametrize(
    "columns",
    ["site_id app_id zip label", "site_id time label", "user item site_id app_id zip label", "user item time"],
)
def test_continued_run_never_holds_out_rows_of_ancestors(continue_run, columns):
    table, parent, trained = generate_log(columns), None, np.zeros(600, bool)
    for start, stop in [(0, 200), (200, 400), (0, 600)]:
        dataset, parent = continue_run(table[start:stop], parent, split="random")
        is_train = dataset.events.split[start - stop :] == TRAIN
        assert not (trained[start:stop] & ~is_train).any() and not is_train.all()
        trained[:start] = True
        trained[start:stop] |= is_train


@pytest.mark.parametrize("columns", ["site_id time label", "user item time label", "user item time"])
@pytest.mark.parametrize("overlap", [0, 30])
def test_continued_run_trains_on_parents_held_out_rows_once(continue_run, columns, overlap):
    table = generate_log(columns)
    first, parent = continue_run(table[:200])
    second, _ = continue_run(table[200 - overlap : 400], parent)
    times = np.concatenate([dataset.events.time[dataset.events.split == TRAIN] for dataset in (first, second)])
    np.testing.assert_equal(np.sort(times), table.time[: len(times)].to_numpy() * 10**6)
    assert len(times) > 350 and second.encoder.counts[-1].sum() == len(times)
    if "label" not in columns:
        items = second.events.item[second.events.split == TRAIN]
        assert items.max() < second.items.num_train_nodes and UNSEEN not in second.items.codes.single[items, 0]


def test_continued_run_low_cardinality_table_splits_as_usual(continue_run, log):
    table = log[["city", "label"]]
    dataset, _ = continue_run(table, continue_run(table)[1])
    assert np.bincount(dataset.events.split).tolist() == [160 + 40, 20, 20]


def test_continued_run_without_new_rows_raises(continue_run, log):
    with pytest.raises(InputError, match="no rows to hold out"):
        continue_run(log[:100], continue_run(log)[1])


def test_refit_after_continued_run_keeps_row_order(build, continue_run):
    table = generate_log("user item time")
    parent = continue_run(table[:200])[1]
    first, _ = continue_run(table[190:400], parent)
    refit = merge_history(parent, build(table[190:400], base=first))
    np.testing.assert_equal(refit.events.time, first.events.time)
    assert refit.events.item[refit.events.split == TRAIN].max() < refit.items.num_train_nodes


@pytest.mark.parametrize(
    "options",
    [
        *[{"label": "city"}, {"task": "next-item"}, {"ignore": "city"}, {"weight": "price"}, {"numeric": "city"}],
        *[{"positive_from": 1}, {"max_bins": 3}, {"bins": "log-squared"}, {"split_seed": 3}],
        {"items": {"item": [1], "brand": ["x"]}},
    ],
    ids=lambda options: next(iter(options)),
)
def test_continued_run_option_without_effect_raises(build, log, options):
    with pytest.raises(InputError, match=f"`{next(iter(options))}`"):
        build(log, base=build(log[:100], hold_out=True), hold_out=True, **options)


def test_continued_run_consistent_options_take_effect(build, log):
    base = build(log[:100].assign(w=1, email="a"), hold_out=True, weight="w", ignore="email")
    table = log[100:].assign(w=2, email="b", phone="c")
    options = {"label": "LABEL", "task": "ctr", "numeric": "price", "ignore": "phone", "shares": "0.5,0.5,0"}
    dataset = build(table, base=base, hold_out=True, **options)
    assert dataset.evaluation_sample.text.shape == (50, 8)
    with pytest.raises(InputError, match="no column 'w'"):
        build(table.drop(columns="w"), base=base)
