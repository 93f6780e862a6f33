from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest

from graphrec.evaluation.intervals import (
    bootstrap,
    compute_difference_intervals,
    compute_intervals,
    get_clusters,
)


def bootstrap_mean(values, clusters):
    metrics = bootstrap(lambda rows: {"mean": values[rows].mean() if len(rows) else None}, clusters)
    return metrics["mean_ci_lower"], metrics["mean_ci_upper"]


def create_evaluator():
    return SimpleNamespace(
        dataset=SimpleNamespace(nodes={}),
        compute_metrics=lambda results: {"hr@1": float(results["hit"].mean()), "rows": len(results)},
    )


@pytest.mark.parametrize("row_count", [400, 200_000])
def test_bootstrap_independent_rows_matches_standard_error(row_count):
    lower, upper = bootstrap_mean(np.random.default_rng(0).normal(size=row_count), np.arange(row_count))
    assert (upper - lower) / 2 == pytest.approx(1.96 / row_count**0.5, rel=0.25)


def test_bootstrap_correlated_clusters_covers_true_mean():
    rng, clusters = np.random.default_rng(0), np.arange(600) % 30
    intervals = [bootstrap_mean(rng.normal(size=30)[clusters] + rng.normal(size=600), clusters) for _ in range(200)]
    assert 0.91 <= np.mean([lower < 0 < upper for lower, upper in intervals]) <= 0.99


@pytest.mark.parametrize("row_count", [0, 1])
def test_bootstrap_too_few_rows_returns_undefined_interval(row_count):
    assert bootstrap_mean(np.ones(row_count), np.arange(row_count)) == (None, None)


def test_compute_intervals_rare_hits_is_clipped_and_repeatable():
    arguments = create_evaluator(), np.arange(100), pd.DataFrame({"hit": np.arange(100) == 0})
    metrics = compute_intervals(*arguments)
    assert list(metrics) == ["hr@1", "rows", "hr@1_ci_lower", "hr@1_ci_upper"]
    assert metrics["hr@1_ci_lower"] == 0 < metrics["hr@1"] < metrics["hr@1_ci_upper"] < 0.05
    assert metrics == compute_intervals(*arguments)


def test_compute_difference_intervals_correlated_models_detects_small_gain():
    hits = np.random.default_rng(0).random(1000)
    better, reference = (pd.DataFrame({"hit": hits < rate}) for rate in (0.52, 0.5))
    metrics = compute_difference_intervals(create_evaluator(), np.arange(1000), better, reference)
    assert metrics["hr@1"] == pytest.approx(better["hit"].mean() - reference["hit"].mean())
    assert 0 < metrics["hr@1_ci_lower"] < 0.02 < metrics["hr@1_ci_upper"] < 0.04


def test_get_clusters_anonymous_rows_are_separate():
    users = SimpleNamespace(ids=pl.Series(["ann", "", "bob"]))
    dataset = SimpleNamespace(nodes={"user": users}, events=SimpleNamespace(user=np.array([0, 1, 1, 0, 2])))
    assert pd.factorize(get_clusters(dataset, np.arange(5)))[0].tolist() == [0, 1, 2, 0, 3]
