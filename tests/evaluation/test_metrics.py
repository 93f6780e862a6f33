import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import log_loss, ndcg_score, roc_auc_score

from graphrec.evaluation.calibration import estimate_intercept, fit_calibration
from graphrec.evaluation.metrics import compute_click_metrics, compute_rank_metrics
from graphrec.evaluation.ranking import compute_target_ranks

ROWS = st.lists(
    st.tuples(st.integers(0, 1), st.sampled_from([0.1, 0.3, 0.5, 0.9]), st.integers(1, 4), st.integers(0, 2)),
    min_size=2,
    max_size=40,
).map(lambda rows: pd.DataFrame(rows, columns=["label", "score", "weight", "user"]))


def compute_reference_auc(rows):
    return roc_auc_score(rows["label"], rows["score"], sample_weight=rows["weight"])


@given(ROWS)
def test_click_metrics_match_scikit_learn(rows):
    metrics = compute_click_metrics(rows, 0.5)
    assert metrics["logloss"] == pytest.approx(
        log_loss(rows["label"], rows["score"], sample_weight=rows["weight"], labels=[0, 1])
    )
    assert metrics["auc"] == (pytest.approx(compute_reference_auc(rows)) if rows["label"].nunique() == 2 else None)
    mixed = [group for _, group in rows.groupby("user") if group["label"].nunique() == 2]
    weights = [group["weight"].sum() for group in mixed]
    expected = pytest.approx(np.average([*map(compute_reference_auc, mixed)], weights=weights)) if mixed else None
    assert metrics["gauc"] == expected


@given(ROWS)
def test_click_metrics_rate_labels_equal_expanded_rows(rows):
    sums = rows.assign(label=rows["label"] * rows["weight"]).groupby(["user", "score"], as_index=False).sum()
    rates = compute_click_metrics(sums.assign(label=sums["label"] / sums["weight"]), 0.3)
    expanded = compute_click_metrics(rows.loc[rows.index.repeat(rows["weight"])].assign(weight=1), 0.3)
    for name in ("auc", "gauc", "logloss", "base_logloss", "mean_score", "click_rate"):
        assert rates[name] == pytest.approx(expanded[name])


def test_calibration_error_matches_hand_computed_value():
    rows = pd.DataFrame({"label": [0, 0, 0, 1, 1, 1], "score": [0.1] * 4 + [0.8] * 2, "weight": 1.0})
    assert compute_click_metrics(rows, 0.5)["calibration_error"] == pytest.approx((4 * 0.15 + 2 * 0.2) / 6)


@given(st.integers(0, 1000))
def test_rank_metrics_ndcg_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    scores, targets = rng.random((6, 30)), rng.integers(30, size=6)
    metrics = compute_rank_metrics(compute_target_ranks(torch.from_numpy(scores), targets))
    assert metrics["ndcg@10"] == pytest.approx(ndcg_score(np.eye(30)[targets], scores, k=10))


def test_rank_metrics_ties_and_unrankable_targets_rank_last():
    scores = torch.zeros(2, 11)
    scores[1, 0] = -torch.inf
    ranks = compute_target_ranks(scores, np.array([0, 0]))
    assert ranks.tolist() == [11, np.inf]
    assert (compute_rank_metrics(ranks)["hr@10"], compute_rank_metrics(ranks)["mrr"]) == (0, pytest.approx(1 / 22))


def test_fit_calibration_recovers_planted_factors():
    rng = np.random.default_rng(0)
    components = np.column_stack([rng.normal(size=(50_000, 2)), np.ones(50_000), rng.normal(size=(50_000, 2))])
    label = rng.random(50_000) < 1 / (1 + np.exp(-components @ [1.5, 0.4, -1, 0.7, -0.1]))
    defaults = {"first_order": 1.0, "interactions": 1.0, "intercept": 0.0, "count_features": 0.0, "item_knn": 0.0}
    labels = pd.DataFrame({"label": label * 1.0, "weight": 1.0})
    factors = fit_calibration(torch.from_numpy(components), labels, defaults)
    np.testing.assert_allclose(factors, [1.5, 0.4, -1, 0.7, 0], atol=0.04)  # No sign may change.


@pytest.mark.parametrize(("rows", "fraction"), [(0, 1), (100, 1), (6400, 1 / 16)])
def test_estimate_intercept_significant_validation_difference_shrinks_shift(rows, fraction):
    """The training rows imply a shift of 0.2, and the validation rows 0, with a standard error of 2 / sqrt(rows)."""
    training = pd.DataFrame({"logit": [0.0], "weight": 1.0})
    validation = pd.DataFrame({"logit": 0.0, "weight": 1.0, "label": np.arange(rows) % 2})
    assert estimate_intercept(training, 1 / (1 + np.exp(-0.2)), validation) == pytest.approx(0.2 * fraction)
