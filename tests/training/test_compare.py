import json

import numpy as np
import optuna
import pandas as pd
import pytest

import graphrec
from graphrec.demo import example
from graphrec.models import MODELS
from graphrec.training import compare
from graphrec.training.config import ModelSpec
from graphrec.training.tune import SEARCH_SPACE


def test_compare_after_interruption_resumes(tmp_path, monkeypatch):
    table, trained, fit = example(rows=3000).table, [], compare.fit_task

    def interrupt_third_call(task, config, *arguments):
        trained.append((config.name, config.model.seed))
        if len(trained) == 3:
            raise KeyboardInterrupt
        return fit(task, config, *arguments)

    monkeypatch.setattr(compare, "fit_task", interrupt_third_call)
    settings = {"models": "lr,edgeselect", "seeds": 2, "epochs": 2, "dim": 8, "layers": 1, "batch_size": 256}
    with pytest.raises(KeyboardInterrupt):
        graphrec.compare(table, tmp_path / "out", **settings)
    (tmp_path / ".out.progress" / "notes.json").write_text("mine")
    summary = graphrec.compare(table, tmp_path / "out", **settings).summary
    assert trained == [("lr", 0), ("lr", 1), ("edgeselect", 0), ("edgeselect", 0), ("edgeselect", 1)]
    assert summary["model"].tolist() == ["edgeselect", "lr"]
    assert summary["gap_high"][1] < 0
    config = json.loads((tmp_path / "out" / "configs.json").read_text())["edgeselect"]
    assert graphrec.train(table, **config).metrics["auc"] == pytest.approx(
        pd.read_csv(tmp_path / "out/results.csv")["auc"][2]
    )
    assert [path.name for path in tmp_path.glob(".*/*")] == ["notes.json"]


def test_summarize_results_interval_is_paired():
    results = pd.DataFrame({"model": ["a", "b"], "seed": 0, "auc": [0.7, 0.8], "rows": 100})
    shared = np.linspace(0.5, 0.9, 20)
    blocks = pd.DataFrame([shared, shared + np.tile([0.09, 0.11], 10)], ["a", "b"])
    row = compare.summarize_results(results, blocks, "auc").iloc[1]
    margin = 2.093 * 0.01 / np.sqrt(19)
    assert (row["model"], row["gap_low"], row["gap_high"]) == (
        "a",
        pytest.approx(-0.1 - margin),
        pytest.approx(-0.1 + margin, rel=1e-4),
    )


def test_tune_searches_from_defaults_and_keeps_best_trial(monkeypatch):
    optimize = optuna.Study.optimize  # A trial count replaces the timeout, so that machine speed does not matter.
    monkeypatch.setattr(optuna.Study, "optimize", lambda *a, timeout=None, **k: optimize(*a, **{"n_trials": 5} | k))
    dataset, settings = graphrec.build(example(rows=600).table), {"model": "fm", "epochs": 1, "dim": 4}
    run = graphrec.tune(dataset, minutes=60, **settings)
    trials = pd.read_csv(run.path / "trials.csv")
    assert (len(trials), "params_dim" in trials) == (6, False)
    assert trials["value"].nunique() > 3
    assert trials["value"][0] == pytest.approx(graphrec.train(dataset, **settings).epochs["valid_logloss"][0])
    best = trials.loc[trials["value"].idxmin()]
    assert run.epochs["valid_logloss"].item() == pytest.approx(best["value"])
    assert run.settings["table_lr"] == best["params_table_lr"]


def test_search_space_has_only_existing_keys():
    assert set(SEARCH_SPACE) <= {key for name in MODELS for key in ModelSpec.resolve(name).keys}


@pytest.mark.parametrize("setting", [{"preset": "paper"}, {"dim": 4}])
def test_compare_setting_that_no_model_has_raises(setting):
    with pytest.raises(graphrec.InputError, match="any of these models"):
        graphrec.compare(example(rows=100).table, models="lr", **setting)
