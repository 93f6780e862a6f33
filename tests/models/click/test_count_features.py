import numpy as np
import pandas as pd
import torch
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

import graphrec
from graphrec.data.columns import TEST
from graphrec.graph import RaggedCodes
from graphrec.models.click.counts import CountFeatureEncoder
from graphrec.transforms.counts import L2_PENALTY, fit_logistic_regression
from graphrec.transforms.fields import gather_row_values
from graphrec.transforms.statistics import FieldSet


def fit_encoder(table, **options):
    dataset = graphrec.build(table, **options)
    encoder = CountFeatureEncoder(FieldSet.from_dataset(dataset))
    encoder.fit(dataset, base_rate=0.25)
    return dataset, encoder


def test_count_features_match_hand_computed_values():
    rows = {"city": [*"AAABBBAB"], "tags": ["x|y", "x", "x", "y", "y", "x|y", "x", "y"]}
    table = pd.DataFrame(rows).assign(label=[1, 0, 0, 0, 0, 0, 1, 1], split=["train"] * 6 + ["valid", "test"])
    dataset, encoder = fit_encoder(table, keep="city,tags")
    values = gather_row_values(dataset, np.array([0]))
    # A has 1 click and 2 non-clicks, and x and y each 1 and 3. The pseudo-counts are 1 and 3.
    expected = [[np.log(2), np.log(5), 0], [np.log(2), np.log(6), 0]]
    np.testing.assert_allclose(encoder.compute_features(values)[0], expected, atol=1e-4)
    leave_one_out = encoder.compute_features(values, own_counts=torch.tensor([[1.0, 0.0]]))
    np.testing.assert_allclose(leave_one_out[0], [[0, np.log(5), 1], [0, np.log(6), 1]], atol=1e-4)


def test_count_features_one_long_cell_stays_ragged_and_equals_padded(monkeypatch):
    rng = np.random.default_rng(0)
    tags = ["|".join(f"t{n}" for n in range(100)), *(f"t{n}|t{n + 1}" for n in rng.integers(30, size=299))]
    table = pd.DataFrame({"tags": tags, "label": rng.integers(2, size=300), "split": ["train"] * 280 + ["valid"] * 20})
    dataset, ragged = fit_encoder(table, multi="tags")
    values = gather_row_values(dataset, np.arange(300))
    assert isinstance(values.multi[0], RaggedCodes)
    monkeypatch.setattr("graphrec.transforms.fields.MAX_PADDED_LENGTH", 100)
    padded = fit_encoder(table, multi="tags")[1]
    torch.testing.assert_close(ragged(values), padded(gather_row_values(dataset, np.arange(300))), atol=1e-3, rtol=0)


def test_fit_logistic_regression_matches_scipy_minimum():
    rng = np.random.default_rng(0)
    x = rng.normal(2, 1, (5000, 4))
    label = rng.random(5000) < 1 / (1 + np.exp(3 - x @ [1, -0.5, 0, 0.3]))
    weight, bias = fit_logistic_regression(torch.tensor(x).float(), torch.tensor(np.c_[label, ~label]).float())

    def compute_loss(parameters):
        logit = x @ parameters[:4] + parameters[4]
        return (np.logaddexp(0, logit) - label * logit).sum() + L2_PENALTY / 2 * parameters[:4] @ parameters[:4]

    np.testing.assert_allclose([*weight, bias], minimize(compute_loss, np.zeros(5)).x, atol=0.03)


def test_count_encoder_learns_effect_of_rare_values_without_label_leakage():
    rng = np.random.default_rng(0)
    site = np.concatenate([rng.integers(20, size=4000), 20 + rng.integers(1500, size=4000)])
    table = pd.DataFrame({"site_id": site, "noise_id": rng.integers(2000, size=8000)})
    dataset, encoder = fit_encoder(table.assign(label=rng.random(8000) < np.where(site < 20, 0.1, 0.4)))
    rows = np.flatnonzero(dataset.events.split == TEST)
    assert roc_auc_score(site[rows] >= 20, encoder(gather_row_values(dataset, rows))) > 0.95
