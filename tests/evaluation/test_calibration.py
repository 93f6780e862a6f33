import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, logit

import graphrec
from graphrec.codes import UNSEEN
from graphrec.evaluation.calibration import estimate_design_effect, estimate_intercept, fit_continued_calibration
from graphrec.graph import FieldValues, RaggedCodes
from graphrec.models.click.parent import replace_new_codes, score_with_parent


def generate_day(day, row_count=1500, has_outlier=False):
    """Items differ in click rate. An outlier is one user who has the last fifth of the rows, and clicks at random."""
    rng, step = np.random.default_rng(day), np.arange(row_count)
    table = pd.DataFrame(
        {"user": rng.integers(20 * day + 100, size=row_count), "item": rng.integers(9, size=row_count)}
    )
    is_outlier = has_outlier & (step >= 0.8 * row_count)
    probability = np.where(is_outlier, 0.35, expit((table["item"] - 4) / 3))
    table = table.assign(user=table["user"].mask(is_outlier, 999), time=1_700_000_000 + day * 86_400 + step)
    return table.assign(label=(rng.random(row_count) < probability).astype(int)), probability


@pytest.fixture(scope="module")
def parent():
    return graphrec.train(generate_day(0)[0], epochs=1, dim=4, history=4, batch_size=128)


@pytest.mark.parametrize("refit", [False, True])
def test_from_run_one_user_in_validation_rows_stays_calibrated(parent, refit):
    run = graphrec.train(generate_day(1, has_outlier=True)[0], from_run=parent, refit=refit)
    table, probability = generate_day(2)
    score = run.predict(table)["score"]
    assert (score - probability).groupby(table["item"]).mean().abs().mean() < 0.06


def test_score_with_parent_overlapping_rows_scores_only_unseen_ones(parent):
    table = pd.concat([generate_day(0)[0][1000:], generate_day(1, 300)[0]])
    run = graphrec.train(table, from_run=parent)
    scores = score_with_parent(parent.model, parent.dataset, run.dataset)
    rows = table.set_index("time").loc[run.dataset.events.time[scores.rows] // 1_000_000].reset_index()
    assert rows["time"].min() == 1_700_000_000 + 1200 and len(rows) > 400
    expected = logit(parent.predict(rows, history=table)["score"])
    assert (scores.components @ parent.model.calibration.double()).tolist() == pytest.approx(
        expected.tolist(), abs=1e-4
    )


@pytest.mark.parametrize("parent_slope", [1.0, -1.0])
def test_fit_continued_calibration_pools_parent_unless_contradicted(parent_slope):
    """The parent's rows have another click rate, and in the second case the opposite effect."""
    rng = np.random.default_rng(0)
    x = np.column_stack([rng.normal(size=8300), np.ones(8300)])
    logits = np.where(np.arange(8300) < 300, x[:, 0], parent_slope * x[:, 0] + 1)
    labels = pd.DataFrame({"label": (rng.random(8300) < expit(logits)) * 1.0, "weight": 1.0})
    defaults = {"interactions": 0.3, "intercept": 0.0}
    slope, intercept = fit_continued_calibration(*torch.from_numpy(x).split([300, 8000]), labels, defaults, 1.0)
    assert slope == pytest.approx(1, abs=0.05 if parent_slope > 0 else 0.3) and abs(intercept) < 0.3


def test_estimate_intercept_validation_rows_of_one_user_count_less():
    """The training rows imply a shift of 0.4, and the validation rows 0, which is 4 standard errors away."""
    training = pd.DataFrame({"logit": [0.0], "weight": 1.0})
    validation = pd.DataFrame({"logit": 0.0, "weight": 1.0, "label": np.arange(400) % 2})
    effects = [estimate_design_effect(users) for users in (np.arange(400), np.zeros(400, int))]
    assert effects == pytest.approx([1, 1 + 0.02 * 399])
    assert [estimate_intercept(training, expit(0.4), validation, x) for x in effects] == pytest.approx([0.1, 0.4])


def test_replace_new_codes_maps_every_field_type_to_unseen():
    codes = torch.tensor([[3, 5], [5, 0]])
    values = FieldValues(codes, [codes, RaggedCodes(torch.tensor([3, 4, 5]), torch.tensor([0, 1, 3]))])
    single, (padded, ragged) = replace_new_codes(values, [4, 6, 5, 4])
    assert single.tolist() == [[3, 5], [UNSEEN, 0]] and padded.tolist() == [[3, UNSEEN], [UNSEEN, 0]]
    assert ragged.codes.tolist() == [3, UNSEEN, UNSEEN]
