import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array

import graphrec
from graphrec.transforms import item_graphs

INTERACTIONS = np.random.default_rng(0).random((40, 12)) < np.linspace(0.7, 0.2, 12)


@pytest.fixture(scope="module")
def dataset():
    """User 99 has items 0 and 1 at one instant, then item 1 again, all held out."""
    user, item = INTERACTIONS.nonzero()
    train = pd.DataFrame({"user": user, "item": item, "step": item, "split": "train"})
    held_out = pd.DataFrame({"user": 99, "item": [0, 1, 1], "step": [0, 0, 1], "split": "valid"})
    return graphrec.build(pd.concat([train, held_out]))


def get_scores(dataset, **settings):
    top = graphrec.train(dataset, exclude_seen=False, **settings).recommend(99, k=12)
    return top.set_index(top["item"].astype(int))["score"].sort_index().to_numpy()


def test_ease_scores_equal_ridge_regressions(dataset):
    x, weight = INTERACTIONS.astype(float), np.zeros((12, 12))
    for item in range(12):
        others = np.arange(12) != item
        weight[others, item] = np.linalg.solve(
            x[:, others].T @ x[:, others] + 3 * np.eye(11), x[:, others].T @ x[:, item]
        )
    np.testing.assert_allclose(get_scores(dataset, model="ease", prior=3), weight[0] + 2 * weight[1], atol=1e-4)


def test_item_knn_scores_equal_decayed_cosines(dataset):
    x = INTERACTIONS / np.sqrt(INTERACTIONS.sum(0) + 2)
    cosine = x.T @ x * (1 - np.eye(12))
    actual = get_scores(dataset, model="item-knn", shrinkage=2, decay=0.5)
    np.testing.assert_allclose(actual, 0.5 * cosine[0] + 1.5 * cosine[1], atol=1e-4)


def test_user_frequency_scores_equal_counts_with_popularity_tiebreak(dataset):
    popularity = INTERACTIONS.sum(0)
    expected = np.array([1, 2] + [0] * 10) + popularity / (popularity.max() + 1)
    np.testing.assert_allclose(get_scores(dataset, model="user-frequency"), expected, rtol=1e-5)


def test_item_graphs_in_small_chunks_keep_the_largest_edges(monkeypatch):
    matrix = csr_array(INTERACTIONS * np.random.default_rng(1).random((40, 12), np.float32))
    head = np.argsort(-matrix.sum(0))[:8]
    cosine, ease = item_graphs.find_cosine_neighbors(matrix, 12).toarray(), np.zeros((12, 12))
    ease[np.ix_(head, head)] = item_graphs.fit_ease(matrix[:, head], 1.0, 8, 8).toarray()
    monkeypatch.setattr(item_graphs, "MAX_CHUNK_ENTRIES", 20)
    pruned = item_graphs.find_cosine_neighbors(matrix, 3), item_graphs.fit_ease(matrix, 1.0, 8, 3)
    for actual, full in zip(pruned, (cosine, ease), strict=True):
        np.testing.assert_allclose(actual.toarray(), full * (abs(full) >= np.sort(abs(full))[:, -3, None]), atol=1e-6)


def test_train_records_the_baseline_that_validates_best():
    """Users repeat their own item until the validation row. The test row is the most popular item."""
    user, step = np.divmod(np.arange(240), 6)
    table = pd.DataFrame({"user": user, "item": np.where((step == 0) | (step == 5), 99, user), "step": step})
    dataset = graphrec.build(table)
    baseline = graphrec.train(dataset, model="popularity").stored.manifest["baseline"]
    assert baseline["model"] == "user-frequency"
    assert (baseline["metrics"]["hr@1"], baseline["metrics"]["mrr"]) == (0, 0.5)
