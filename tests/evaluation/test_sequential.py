import numpy as np
import pandas as pd
import pytest
from scipy.stats import hypergeom

import graphrec
from graphrec.evaluation import next_item


@pytest.fixture(scope="module")
def dataset():
    """Of 402 items, 40 are more popular than item 40, the target of 1,200 users, and all others less."""
    item = np.repeat(np.arange(402), [3] * 40 + [2] + [1] * 361)
    train = pd.DataFrame({"user": range(len(item)), "item": item, "step": 0, "split": "train"})
    test = pd.DataFrame({"user": range(1000, 2200), "item": 40, "step": 1, "split": "test"})
    return graphrec.build(pd.concat([train, test, test[:1].assign(user=5000, split="valid")]), task="next-item")


def test_sampled_metrics_follow_hypergeometric_distribution(dataset):
    metrics = graphrec.train(dataset, model="popularity", sampled_metrics=True).evaluate()
    assert (metrics["hr@20"], metrics["mrr"]) == (0, pytest.approx(1 / 41))
    for k in (5, 10, 20):
        assert metrics[f"sampled_hr@{k}"] == pytest.approx(hypergeom(401, 40, 100).cdf(k - 1), abs=0.04)


def test_evaluate_large_catalog_covers_all_test_rows(dataset, monkeypatch):
    monkeypatch.setattr(next_item, "MAX_VALIDATION_SCORES", 1)
    run = graphrec.train(dataset, model="popularity")
    assert run.task.evaluator.max_validation_rows < run.evaluate()["rows"] == 1200
