import itertools
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import graphrec
from graphrec.demo import example
from graphrec.evaluation.contributions import name_terms
from graphrec.models import MODELS

FIELDS = ["a", "b", "c", "d", "noise"]
SIGN = np.array([-1.0, 0.0, 1.0])


def generate_planted(row_count, seed=0):
    """Return a table of uniform fields, and the terms of its true logit."""
    rng = np.random.default_rng(seed)
    x = dict(zip(FIELDS, rng.integers(3, size=(len(FIELDS), row_count)), strict=True))
    a, b, c, d = (SIGN[x[name]] for name in "abcd")
    truth = pd.DataFrame({"a": 1.2 * a, "d": -0.8 * d, "a*b": 1.5 * a * b, "b*c": -1.2 * b * c})
    table = pd.DataFrame({name: np.array([*"xyz"])[codes] for name, codes in x.items()})
    return table.assign(label=(rng.random(row_count) < expit(truth.sum(axis=1) - 0.5)).astype(int)), truth


def generate_log(row_count=400):
    rng, step = np.random.default_rng(0), np.arange(row_count)
    table = pd.DataFrame({"user": step % 12, "item": rng.integers(8, size=row_count), "time": 1_700_000_000 + step})
    table["tags"] = rng.choice(["p|q", "q", "q|r|s"], row_count)
    return table.assign(label=(rng.random(row_count) < expit(table["item"] / 2 - table["user"] / 3)).astype(int))


def get_terms(predictions, prefix="contribution_"):
    return predictions.filter(regex=f"^{prefix}").rename(columns=lambda name: name.removeprefix(prefix))


def compute_shapley_values(run, rows, background):
    """Enumerate all coalitions of FIELDS, with the other fields from each background row."""
    masks = list(itertools.product([False, True], repeat=len(FIELDS)))
    mixed = np.where(np.array(masks)[:, None, None], rows[FIELDS].to_numpy()[:, None], background[FIELDS].to_numpy())
    distinct, inverse = np.unique(mixed.reshape(-1, len(FIELDS)).astype("U1"), axis=0, return_inverse=True)
    logits = logit(run.predict(pd.DataFrame(distinct, columns=FIELDS))["score"].to_numpy())[inverse]
    worth, values = dict(zip(masks, logits.reshape(mixed.shape[:3]).mean(2), strict=True)), {}
    for index, name in enumerate(FIELDS):
        gains = [(worth[(*x[:index], True, *x[index + 1 :])] - worth[x], sum(x)) for x in masks if not x[index]]
        values[name] = sum(gain / len(FIELDS) / math.comb(len(FIELDS) - 1, size) for gain, size in gains)
    return pd.DataFrame(values)


@pytest.fixture(scope="module")
def run():
    return graphrec.train(generate_planted(8000)[0], epochs=2, dim=8, batch_size=256)


@pytest.fixture(scope="module")
def history_run():
    return graphrec.train(generate_log(), epochs=1, dim=4, members=2, history=4, batch_size=128)


def test_contributions_planted_effects_are_recovered(run):
    table, truth = generate_planted(500, seed=1)
    terms = get_terms(run.predict(table, contributions=True))
    assert terms.pop("base").tolist() == pytest.approx([-0.5] * 500, abs=0.1)
    assert set(terms) >= {*FIELDS, "a*b", "b*c"}
    errors = terms - truth.reindex(columns=terms.columns, fill_value=0)
    assert np.sqrt((errors**2).mean()).max() < 0.15
    assert all(terms[name].groupby(table[name]).std().max() < 1e-5 for name in FIELDS)


@pytest.mark.parametrize("model, tolerance", [("edgeselect", 0.03), ("fm", 1e-5), ("lr", 1e-5)])
def test_contributions_small_model_match_exact_shapley_values(run, model, tolerance):
    table = generate_planted(600)[0]
    run = run if model == "edgeselect" else graphrec.train(table, model=model, epochs=1)
    background = run.dataset.evaluation_sample.text.to_pandas()
    terms = get_terms(run.predict(table[:4], contributions=True))
    expected = compute_shapley_values(run, table[:4], background)
    for name in FIELDS:
        pairs = [column for column in terms if "*" in column and name in column.split("*")]
        actual = terms[name] + terms[pairs].sum(axis=1) / 2
        assert actual.tolist() == pytest.approx(expected[name].tolist(), abs=tolerance)


def test_contributions_with_history_sum_to_logit_in_any_batch(history_run):
    rows = generate_log().sample(40, random_state=0).assign(time=1_800_000_000, user=[99, *range(12)] * 3 + [1])
    history = generate_log()[:50].assign(time=1_750_000_000 + np.arange(50), label=1)
    together = history_run.predict(rows, history, contributions=True)
    terms = get_terms(together)
    assert together["score"].tolist() == pytest.approx(history_run.predict(rows, history)["score"].tolist(), abs=1e-7)
    assert terms.sum(axis=1).tolist() == pytest.approx(logit(together["score"]).tolist(), abs=1e-9)
    assert terms.filter(like="*").shape[1] == history_run.model.get_kept_mask().sum() // 2 > 0
    with ThreadPoolExecutor(2) as pool:
        alone = pool.map(lambda i: history_run.predict(rows[i : i + 1], history, contributions=True), range(6))
    pd.testing.assert_frame_equal(pd.concat(alone), together[:6], atol=1e-5)
    without = get_terms(history_run.predict(rows, contributions=True))
    assert (without["history"] - terms["history"]).abs().max() > 1e-3
    pd.testing.assert_frame_equal(without[["base", "user", "item"]], terms[["base", "user", "item"]], atol=1e-5)


def test_predict_command_contributions_streams_chunks(history_run, cli, tmp_path, monkeypatch):
    table = generate_log()[:30].assign(contribution_USER="mine")
    table.to_csv(tmp_path / "rows.csv", index=False)
    monkeypatch.setattr("graphrec.io.read.CHUNK_ROWS", 8)
    assert (
        cli("predict", history_run.path, tmp_path / "rows.csv", "--contributions", "--out", tmp_path / "out.csv")[0]
        == 0
    )
    written = pd.read_csv(tmp_path / "out.csv")
    pd.testing.assert_frame_equal(written, history_run.predict(table, contributions=True), atol=1e-5, check_dtype=False)
    assert "graphrec_contribution_user" in written and (written["contribution_USER"] == "mine").all()
    assert list(history_run.predict(table[:0], contributions=True)) == list(written)


@pytest.mark.parametrize("model", [name for name, model in MODELS.items() if model.task == "ctr"] + ["paper"])
def test_contributions_each_click_model_sums_or_refuses(model):
    settings = {"preset": "paper"} if model == "paper" else {"model": model}
    table = generate_log(200).drop(columns="time")
    run = graphrec.train(table, epochs=1, shares=(1, 0, 0), **settings, **{} if model == "lr" else {"dim": 8})
    if model in ("wemaps", "widedeep", "deepcrossing", "dcnv2", "xdeepfm"):
        with pytest.raises(graphrec.InputError, match="has no `contributions`.*train edgeselect"):
            run.predict(table, contributions=True)
    else:
        terms, logits = get_terms(run.predict(table, contributions=True)), logit(run.predict(table)["score"])
        assert terms.sum(axis=1).tolist() == pytest.approx(logits.tolist(), abs=1e-6)
        assert terms["base"][0] == pytest.approx(logits.mean(), abs=1e-5)


def test_contributions_without_stored_rows_center_on_training_counts():
    table = generate_planted(600)[0].assign(tags=["p|q", "q", "r"] * 200)
    run = graphrec.train(table, model="lr", epochs=1, shares=(1, 0, 0))
    terms = get_terms(run.predict(table, contributions=True))
    assert not len(run.dataset) and terms["a"].std() > 0.05 and terms[FIELDS].mean().abs().max() < 1e-3


def test_contributions_other_task_is_refused():
    data = example("interest", rows=300)
    with pytest.raises(graphrec.InputError, match="Only a click run has `contributions`"):
        graphrec.train(data.table, **data.options, model="last-cluster").predict(data.table, contributions=True)


def test_contributions_several_labels_sum_to_each_logit():
    table = generate_log().rename(columns={"label": "click"})
    table["buy"] = table["click"] * (np.arange(400) % 9 > 0)
    run = graphrec.train(table, labels="click,buy", epochs=1, dim=4, history=4, batch_size=128)
    run.model.heads[1].calibration[2] += 0.3  # So that the order lowers some scores.
    predictions, scores = run.predict(table, contributions=True), run.predict(table)
    for label in ("click", "buy"):
        total = get_terms(predictions, f"contribution_{label}_").sum(axis=1)
        assert total.tolist() == pytest.approx(logit(scores[f"score_{label}"]).tolist(), abs=1e-6)
    pd.testing.assert_frame_equal(predictions[scores.columns], scores)
    assert predictions["contribution_buy_order"].min() < 0 and "contribution_click_order" not in predictions


def test_name_terms_ambiguous_fields_are_parenthesized():
    names = name_terms(["base"], ["a", "b", "a*b", "base", "(base)"], [[0, 1], [0, 2]])
    assert names == ["base", "a", "b", "(a*b)", "((base))", "(base)", "a*b", "a*(a*b)"]
