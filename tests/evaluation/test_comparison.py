import json

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import graphrec
from graphrec.demo import example


def generate_log(start, row_count=600):
    rng, step = np.random.default_rng(start), np.arange(start, start + row_count)
    table = pd.DataFrame({"user": step % 30, "item": rng.integers(9, size=row_count), "time": 1_700_000_000 + step})
    table["color"] = rng.choice(["red", "blue"], row_count)
    return table.assign(label=(rng.random(row_count) < np.where(table["color"] == "red", 0.8, 0.2)).astype(int))


def train(table, **settings):
    return graphrec.train(table, model="lr", epochs=1, **settings)


@pytest.fixture(scope="module")
def runs():
    """A run with the one informative field, and a run without it."""
    return train(generate_log(0)), train(generate_log(0), ignore="color")


def test_evaluate_against_new_rows_matches_scikit_learn(runs):
    table = generate_log(1000)
    metrics = runs[0].evaluate(table, against=runs[1].path)
    for name, function in (("auc", roc_auc_score), ("logloss", log_loss)):
        value, other = (function(table["label"], run.predict(table)["score"]) for run in runs)
        assert [metrics[name + x] for x in ("", "_against", "_difference")] == pytest.approx(
            [value, other, value - other]
        )
    assert 0 < metrics["auc_difference_ci_lower"] < metrics["auc_difference"] < metrics["auc_difference_ci_upper"]
    assert metrics.items() >= runs[0].evaluate(table).items() and metrics["is_worse"] is False


def test_evaluate_command_worse_run_exits_with_3(runs, cli, tmp_path):
    generate_log(1000).to_csv(path := tmp_path / "next.csv", index=False)
    code, stdout, stderr = cli("evaluate", runs[1].path, path, "--against", runs[0].path, "--json")
    assert code == 3 and json.loads(stdout)["worse_metrics"] == "auc,logloss" and "is worse than" in stderr
    code, stdout, _ = cli("evaluate", runs[0].path, path, "--against", runs[1].path)
    metrics = runs[0].evaluate(path, against=runs[1])
    suffixes = ["", "_against", "_difference", "_difference_ci_lower", "_difference_ci_upper"]
    assert code == 0
    assert stdout.splitlines()[1].replace(" to", "").split() == [
        "auc",
        *(f"{metrics['auc' + x]:.4f}" for x in suffixes),
    ]


def test_evaluate_against_miscalibrated_run_is_worse_in_logloss_only(runs):
    shifted = graphrec.load(runs[0].path)
    shifted.model.calibration[2] += 1.5
    metrics = shifted.evaluate(generate_log(1000), against=runs[0])
    assert metrics["worse_metrics"] == "logloss" and metrics["calibration_error_difference_ci_lower"] > 0.05


def test_evaluate_against_overlapping_table_skips_trained_rows(runs):
    later = train(generate_log(1000), from_run=runs[0], refit=True)
    expected = later.evaluate(generate_log(2000), against=runs[0])
    for run, other, sign in ((later, runs[0], 1), (runs[0], later, -1)):
        metrics = run.evaluate(pd.concat([generate_log(1000), generate_log(2000)]), against=other)
        assert metrics["rows"] == 600 and metrics["auc_difference"] == pytest.approx(sign * expected["auc_difference"])
    with pytest.raises(graphrec.InputError, match="no row that is new to both"):
        later.evaluate(generate_log(1000), against=runs[0])


def test_evaluate_against_without_time_keeps_rows_that_match_by_chance():
    table = pd.DataFrame(np.random.default_rng(0).integers(6, size=(1200, 5)), columns=[*"abcd", "label"])
    table["label"] %= 2
    run = train(table[:600], refit=True)
    assert run.evaluate(table[600:], against=run)["rows"] == 600
    assert run.evaluate(table, against=run)["rows"] < 600


def test_evaluate_against_run_that_drops_other_rows_pairs_common_rows(runs):
    table, other = generate_log(1000), graphrec.load(runs[0].path)
    other.dataset.schema.drops_duplicates = not runs[0].dataset.schema.drops_duplicates
    metrics = runs[0].evaluate(pd.concat([table[:50], table]), against=other)
    assert metrics["rows"] == 600 and metrics["logloss_difference"] == pytest.approx(0, abs=1e-7)


def test_evaluate_against_incomparable_run_names_remedy(runs):
    table = generate_log(1000)
    for arguments, message in [
        ({"against": runs[1]}, "did not hold out the same rows"),
        ({"table": table, "against": runs[1], "by": "color"}, "Leave out `by`"),
        ({"table": table[:1], "against": runs[1]}, "too few to compare"),
        ({"table": table, "against": train(generate_log(0), positive="0")}, "read a different label"),
        ({"table": table, "against": graphrec.train(generate_log(0), model="popularity")}, "predicts next-item"),
    ]:
        with pytest.raises(graphrec.InputError, match=message):
            runs[0].evaluate(**arguments)


@pytest.mark.parametrize(
    "task, model, metric",
    [("next-item", "popularity", "ndcg@10"), ("next-place", "visit-count", "mrr"), ("interest", "last-cluster", "f1")],
)
def test_evaluate_against_ranking_task_subtracts_metrics(task, model, metric):
    data = example(task, rows=600)
    run, other = (graphrec.train(data.table, **data.options, model=model, exclude_seen=x) for x in (False, True))
    metrics = run.evaluate(against=other)
    assert metrics[f"{metric}_difference"] == pytest.approx(run.metrics[metric] - other.metrics[metric])
    assert metrics[f"{metric}_difference"] != 0
    itself = run.evaluate(data.table, against=run)
    assert itself[f"{metric}_difference_ci_upper"] == 0 and not itself["is_worse"] and itself["rows"] < 300


def test_evaluate_against_several_labels_rejects_run_with_one_worse_label(runs):
    first, second = (generate_log(start).assign(like=np.arange(600) % 7 < 2) for start in (0, 1000))
    run = train(first, labels="label,like")
    shifted = graphrec.load(run.path)
    shifted.model.heads[1].calibration[2] += 1.5
    assert shifted.evaluate(second, against=run)["worse_metrics"] == "logloss_like"
    with pytest.raises(graphrec.InputError, match="predicts the labels 'label', 'like'"):
        run.evaluate(second, against=runs[0])
