"""Several labels in one model, from the table to the scores."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

import graphrec
from graphrec.errors import InputError
from graphrec.loader.clicks import History
from graphrec.loader.resident import ResidentClickSampler
from graphrec.models import MODELS
from graphrec.models.click.multilabel import LabelOrder
from graphrec.models.config import TrainerConfig
from graphrec.training.config import ModelSpec
from graphrec.training.fitting import initialize_task
from graphrec.training.step import TrainingStep

LABELS = ["click", "buy", "like"]
SCORES = [f"score_{name}" for name in LABELS]


def create_log(rows=900, seed=0, start=0):
    """`buy` implies `click`, and a third of `like` is not observed."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({name: rng.integers(size, size=rows) for name, size in {"user": 12, "item": 8}.items()})
    table = table.assign(step=start + np.arange(rows), price=rng.random(rows).round(2))
    click = rng.random(rows) < expit(table["item"] - 3.5)
    like = (rng.random(rows) < expit(3.5 - table["item"])).astype(float).mask(rng.random(rows) < 1 / 3)
    return table.assign(click=click.astype(int), buy=(click & (rng.random(rows) < 0.95)).astype(int), like=like)


def create_task(dataset, name):
    task = initialize_task(dataset, ModelSpec.resolve(name).resolve_config(dataset, None, {}), torch.device("cpu"))
    for callback in task.create_callbacks():
        callback.on_train_start()
    return task


@pytest.fixture(scope="module")
def dataset():
    return graphrec.build(create_log(), labels=LABELS, time="step")


@pytest.fixture(scope="module")
def run(dataset, tmp_path_factory):
    return graphrec.train(dataset, epochs=2, batch_size=128, out=tmp_path_factory.mktemp("labels") / "run")


def test_build_with_labels_makes_none_of_them_a_field(dataset):
    assert dataset.schema.labels == LABELS
    assert [field.name for field in dataset.schema.fields] == ["user", "item", "price"]
    np.testing.assert_array_equal(dataset.events.labels, create_log()[LABELS])


def test_build_with_positive_applies_it_to_every_label():
    table = pd.DataFrame({"x": list("ab") * 2, "a": ["won", "lost", "", "won"], "b": ["None", "won", "won", ""]})
    labels = graphrec.build(table, labels="a,b", positive="won").events.labels
    np.testing.assert_array_equal(labels, [[1, 0], [0, 1], [np.nan, 1], [1, np.nan]])


def test_build_with_impressions_divides_every_count():
    table = pd.DataFrame({"x": list("ab") * 2, "a": [2, 0, 4, 1], "b": [1, 0, None, 0], "shown": [4, 2, 8, 1]})
    labels = graphrec.build(table, labels="a,b", impressions="shown").events.labels
    np.testing.assert_array_equal(labels, [[0.5, 0.25], [0, 0], [0.5, np.nan], [1, 0]])


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"label": "click", "ignore": "like"}, "'buy'.*leakage.*`labels=click,buy`"),
        ({}, {"labels": "like,click"}, "'buy'.*the label 'click'.*`labels=like,click,buy`"),
        ({}, {"labels": LABELS, "label": "click"}, "either `label` or `labels`"),
        ({}, {"labels": "click,sold"}, "no column 'sold'. Check `labels`"),
        ({}, {"labels": "click,Click"}, "`labels` twice"),
        ({}, {"labels": LABELS, "ignore": "buy"}, "`labels` and `ignore`"),
        ({}, {"labels": LABELS, "task": "next-item"}, "`labels` does not apply"),
        ({"like": None}, {"labels": LABELS}, "'like': every training row has an empty cell"),
        ({"like": 0}, {"labels": LABELS}, "'like': every label is 0"),
        ({"like": [None, 1, "maybe"] * 300}, {"labels": LABELS}, "row.* column 'like': 'maybe' is not a label"),
    ],
)
def test_build_with_invalid_labels_names_the_cause(changes, options, message):
    with pytest.raises(InputError, match=message):
        graphrec.build(create_log().assign(**changes), time="step", **options)


def test_history_holds_every_earlier_outcome_and_not_the_rows_own(run):
    table, row = create_log(), 60
    earlier = table[:row].query(f"user == {table['user'][row]}")[LABELS].fillna(0.5)[::-1]
    history = History.from_batch(run.task.sampler.sample(np.array([row])))
    np.testing.assert_array_equal(history.label[history.mask], earlier)
    np.testing.assert_allclose(history.totals[0, 1:], (2 * earlier - 1).sum() / (len(earlier) + 2), rtol=1e-6)


def test_evaluate_matches_sklearn_on_the_observed_rows(run):
    table = create_log(300, seed=1, start=1000).assign(step=1000).drop_duplicates(["user", "item"])
    metrics, scored = run.evaluate(table), run.predict(table.drop(columns=LABELS))
    assert list(scored.columns[-3:]) == SCORES
    for name in LABELS:
        label, score = (x[table[name].notna()] for x in (table[name], scored[f"score_{name}"]))
        assert metrics[f"auc_{name}"] == pytest.approx(roc_auc_score(label, score)) and metrics[f"auc_{name}"] > 0.7
        assert metrics[f"logloss_{name}"] == pytest.approx(log_loss(label, score))
    assert metrics["auc"] == pytest.approx(np.mean([metrics[f"auc_{name}"] for name in LABELS]))


def test_predict_with_empty_cells_does_not_count_them_as_negative(run):
    table = create_log()
    assert run.predict(table)["score_like"].mean() == pytest.approx(table["like"].mean(), abs=0.05)


def test_predict_with_an_implied_label_respects_the_order(run):
    reloaded = graphrec.load(run.path)
    reloaded.model.heads[1].calibration[2] += 20  # The intercept.
    scored = reloaded.predict(create_log(seed=2))
    assert (scored["score_buy"] <= scored["score_click"]).all()
    assert (scored["score_buy"] == scored["score_click"]).any()
    assert (scored["score_like"] > scored["score_click"]).any()


@pytest.mark.parametrize(
    ("label", "weights"),
    [(None, [1, 0, 0]), ("like", [0, 0, 1]), ("click=1, like=5", [1, 0, 5]), ({"buy": 2, "like": -1}, [0, 2, -1])],
)
def test_recommend_with_label_ranks_by_the_weighted_predictions(run, label, weights):
    latest = create_log().query("user == 1").tail(1)
    rows = latest.loc[latest.index.repeat(8)].assign(item=range(8), step=latest["step"].item() + 1)
    expected = run.predict(rows)[SCORES].to_numpy() @ weights
    top = run.recommend(users=1, k=8, label=label)
    assert top["item"].astype(int).tolist() == np.argsort(-expected).tolist()
    np.testing.assert_allclose(top["score"], np.sort(expected)[::-1], atol=1e-5)


@pytest.mark.parametrize(
    ("label", "message"), [("sold", "no label 'sold'"), ("buy=x", "finite"), ("buy=0", "weight 0")]
)
def test_recommend_with_an_invalid_label_raises(run, label, message):
    with pytest.raises(InputError, match=message):
        run.recommend(label=label)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[1, 1], [1, 0], [0, 0]], [(1, 0)]),
        ([[1, 1], [1, 0], [0, 0], [0, 1]], []),
        ([[1, 1], [1, 0], [0, np.nan]], []),  # Observed only after a click, so its score is conditional on one.
        ([[1, 0], [0, 0]], []),
        ([[1, 1, np.nan], [1, 0, 0], [0, 0, np.nan], [np.nan, 1, 1], [np.nan, 1, 0]], [(1, 0), (2, 0), (2, 1)]),
    ],
)
def test_label_order_finds_the_implications(labels, expected):
    order = LabelOrder(len(labels[0]))
    order.fit(np.array(labels))
    assert [(i, j) for i, j in order.implies.nonzero().tolist() if i != j] == expected


def test_train_with_different_planted_pairs_gives_each_label_its_own():
    rng = np.random.default_rng(0)
    signs = rng.choice([-1, 1], (5, 3000))
    table = pd.DataFrame(dict(zip("abcde", np.where(signs > 0, "x", "y"), strict=True)))
    logits = {"first": 1.5 * signs[0] * signs[1], "second": 1.5 * signs[2] * signs[3] - 1}
    table = table.assign(**{name: rng.random(3000) < expit(logit) for name, logit in logits.items()})
    run = graphrec.train(table, labels="first,second", epochs=2, batch_size=256)
    assert [head.get_kept_mask().triu().nonzero().tolist() for head in run.model.heads] == [[[0, 1]], [[2, 3]]]
    assert min(run.metrics["auc_first"], run.metrics["auc_second"]) > 0.75


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.task == "ctr"])
def test_model_with_labels_equals_its_heads_and_stores_shared_weights_once(dataset, name):
    task = create_task(dataset, name)
    batch, model = task.sampler.sample(np.arange(0, 900, 100)), task.model
    torch.testing.assert_close(model(batch), model.apply_order(torch.stack([head(batch) for head in model.heads], 1)))
    tensors = list(model.state_dict(keep_vars=True).values())
    assert len(set(tensors)) == len(tensors) and set(model.parameters()) <= set(tensors)
    assert task.compute_loss(model.train(), task.sampler.sample_train(np.arange(50))).isfinite().all()


def test_step_with_labels_embeds_once_and_reads_no_value_on_the_host(dataset, monkeypatch):
    task, rows, calls = create_task(dataset, "edgeselect"), np.array([0, 3, 250, 17, 479]), []
    actual = task.compute_loss(task.model, task.create_resident_sampler(1e9)(torch.from_numpy(rows)))
    torch.testing.assert_close(actual, task.compute_loss(task.model, task.sampler.sample_train(rows)))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # The meta device has none.
    sample, model = ResidentClickSampler(task.sampler, torch.device("meta")), task.model.to("meta").train()
    for module in (model.heads[0].states.embedding, model.heads[0].history.items):
        module.register_forward_hook(lambda module, *_: calls.append(module))
    step = TrainingStep(task, model, TrainerConfig(), num_batches=10)
    step.optimizer.adams.clear()  # Fused AdamW has no meta kernel.
    assert step.update(sample(torch.arange(32, device="meta"))).shape == (2,)
    assert len(calls) == 2


def test_resume_with_labels_equals_an_uninterrupted_training(dataset, run, tmp_path):
    graphrec.train(dataset, epochs=1, batch_size=128, out=tmp_path / "run")
    resumed = graphrec.train(dataset, epochs=2, batch_size=128, out=tmp_path / "run", resume=True)
    assert resumed.metrics == pytest.approx(run.metrics)


def test_from_run_with_refit_keeps_the_labels_and_their_order(run):
    new = create_log(300, seed=3, start=1000).assign(buy=0)
    continued = graphrec.train(new, from_run=run.path, labels=LABELS, refit=True, epochs=1)
    assert continued.metrics["auc_like"] > 0.7 and continued.metrics["auc_buy"] is None
    assert torch.equal(continued.model.order.implies, run.model.order.implies)
    with pytest.raises(InputError, match="`labels` contradicts the earlier run"):
        graphrec.train(new, from_run=run.path, labels="click,buy")


def test_compare_with_labels_reports_each_label(dataset):
    results = graphrec.compare(dataset, models="lr,fm", seeds=1, epochs=1).results
    assert (results[["auc_click", "auc_like"]] > 0.7).all(axis=None)
