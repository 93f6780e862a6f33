import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

import graphrec
from graphrec.callbacks.edge_weights import L2, fit_conditional_logit
from graphrec.transforms import item_graphs

VALUES = np.array([[1, 1, 1, 0], [1, 1, 0, 0], [0, 0, 1, 1]], np.float32)  # [values, items]


@pytest.fixture(scope="module")
def run():
    """Each user buys 4 of the 6 items of one brand, which no other user buys. Items 5, 11, ... are never bought."""
    rng = np.random.default_rng(0)
    item = 6 * np.arange(80)[:, None] + rng.random((80, 5)).argsort()[:, :4]
    items = pd.DataFrame({"item": range(480), "brand": [f"b{n // 6}" for n in range(480)]})
    return graphrec.train(
        pd.DataFrame({"user": np.arange(80).repeat(4), "item": item.ravel()}), items=items, epochs=1, dim=4
    )


def test_find_attribute_neighbors_equals_tfidf_cosine():
    vectors = VALUES * np.log(5 / VALUES.sum(1, keepdims=True))
    vectors /= np.linalg.norm(vectors, axis=0)
    actual = item_graphs.find_attribute_neighbors(csr_array(VALUES), 3).toarray()
    np.testing.assert_allclose(actual, vectors.T @ vectors - np.eye(4), atol=1e-6)


def test_find_attribute_neighbors_over_budget_omits_frequent_values(monkeypatch):
    monkeypatch.setattr(item_graphs, "MAX_PATHS_PER_ITEM", 2)
    edges = item_graphs.find_attribute_neighbors(csr_array(VALUES), 3)
    assert np.transpose(edges.nonzero()).tolist() == [[0, 1], [1, 0], [2, 3], [3, 2]]


def test_fcan_items_without_events_are_ranked_by_their_attributes(run):
    assert run.metrics["new_item_fraction"] == 1
    assert run.metrics["new_item_recall@10"] > 0.95


def test_recommend_new_and_changed_items_follow_their_attributes(run):
    before = run.recommend(3, k=3)
    assert "23" in before["item"].tolist()
    top = run.recommend(3, k=3, items=pd.DataFrame({"item": ["900", "23"], "brand": ["b3", "b7"]}))
    assert "900" in top["item"].tolist() and "23" not in top["item"].tolist()
    pd.testing.assert_frame_equal(run.recommend(3, k=3), before)


def test_fit_conditional_logit_two_candidates_equals_logistic_regression():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(200, 3, 2))
    difference = features[:, 1] - features[:, 0]
    label = difference @ [2, -1] + rng.logistic(size=200) > 0
    counts = np.stack([~label, label, np.full(200, np.nan)], 1)  # The third candidate is padding.
    actual = fit_conditional_logit(torch.tensor(features).float(), torch.tensor(counts).float(), torch.zeros(2))
    expected = LogisticRegression(alpha=L2, fit_intercept=False, tol=1e-8).fit(difference, label).coef_[0]
    np.testing.assert_allclose(actual, expected, rtol=1e-3)
