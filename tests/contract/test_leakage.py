"""No model sees held-out targets, later events, or other events of the same instant."""

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec


def assert_results_close(actual, expected):
    # Precision and recall are measured against the later clicks, and sampled negatives depend on the row.
    columns = expected.columns.difference(["precision", "recall", "sampled_rank"])
    assert len(expected)
    np.testing.assert_allclose(actual[columns].astype(float), expected[columns].astype(float), rtol=1e-4, atol=1e-5)


def test_train_changed_test_targets_gives_same_weights(case):
    changed, is_test = case.table.copy(), case.table["split"] == "test"
    if case.task == "ctr":
        changed.loc[is_test, "label"] = 1 - changed["label"]
    else:
        for column in (case.roles[role] for role in ("item", "lat", "lon", "category") if role in case.roles):
            if column in changed:
                changed.loc[is_test, column] = np.roll(changed.loc[~is_test, column], 7)[: is_test.sum()]
    torch.testing.assert_close(case.train(changed).model.state_dict(), case.run.model.state_dict(), rtol=0, atol=0)


def test_evaluate_rows_with_later_events_gives_same_results(case):
    events = case.get_new_sequence().head(8)
    expected = case.evaluate_rows(events.head(3))
    assert_results_close(case.evaluate_rows(events).loc[expected.index], expected)


def test_evaluate_rows_with_simultaneous_events_gives_same_result(case):
    events, time = case.get_new_sequence().drop_duplicates(case.roles["item"]).head(5), case.roles["time"]
    events.loc[events.index[2:], time] = events[time].iloc[-1]
    assert len(events) > 3
    expected = case.evaluate_rows(events.iloc[[0, 1, -1]]).tail(1)
    assert_results_close(case.evaluate_rows(events).tail(1), expected)


@pytest.mark.parametrize(
    ("task", "metric", "limit"),
    [("ctr", "auc", 0.7), ("next-item", "hr@10", 0.35), ("next-place", "hr@10", 0.35), ("interest", "accuracy", 0.35)],
)
def test_train_random_baskets_scores_at_chance(task, metric, limit):
    """A basket is 6 of the 10 items of a random group, with one label. Chance is 0.5 for AUC, and else 0.2."""
    rng = np.random.default_rng(0)
    basket, group = np.arange(1800) // 6, rng.integers(5, size=(300, 1))
    item = (10 * group + np.sort(rng.random((300, 10)).argsort()[:, :6])).ravel()
    table = pd.DataFrame({"session" if task == "interest" else "user": basket % 60, "item": item})
    table["time"] = 1_700_000_000 + 60 * basket
    settings = {"clusters": 5, "trees": 5} if task == "interest" else {"epochs": 2, "dim": 8, "exclude_seen": False}
    if task == "ctr":
        table["label"] = rng.integers(2, size=300)[basket]
    if task == "next-place":
        table = table.assign(lat=48 + item / 100, lon=2.0)
    metrics = graphrec.train(table, task=task, shares="0.6,0.1,0.3", **settings).metrics
    assert metrics["rows"] > 300
    assert metrics[metric] < limit
