import json

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.demo import example
from graphrec.errors import InputError
from graphrec.models.interest import MODELS
from graphrec.transforms.clusters import NO_CLUSTER
from graphrec.transforms.statistics import DatasetStatistics

SMALL_FOREST = {"trees": 3, "layers": 2}


@pytest.fixture(scope="module")
def table():
    return example("interest", rows=6000).table


@pytest.fixture(scope="module")
def run(table):
    return graphrec.train(table, **SMALL_FOREST)


def create_session(*items, session="new", seconds=30):
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(seconds * np.arange(len(items)), unit="s")
    return pd.DataFrame({"session": session, "item": items, "time": times})


def get_cluster(run, item):
    return run.task.scorer.item_cluster[run.dataset.items.find_indices([item])[0]]


def test_clusters_recover_planted_departments(run):
    department = run.dataset.items.ids.to_pandas().str.split("-").str[0]
    counts = pd.crosstab(department, run.task.scorer.item_cluster)
    assert counts.idxmax(axis=1).nunique() == 8
    assert counts.max(axis=1).sum() > 0.85 * len(department)


def test_forest_on_planted_switches_beats_baselines(run, table):
    for name in ("last-cluster", "usercf", "item-knn"):
        evaluator = run.task.create_baseline(name).evaluator
        metrics = evaluator.evaluate(evaluator.test_rows)
        assert run.metrics["accuracy"] > metrics["accuracy"] + 0.04
        assert run.metrics["f1"] > metrics["f1"]
    interests = run.predict(create_session("camping-01", "camping-02", "camping-03"))["interest"]
    assert interests.tolist() == [get_cluster(run, item) for item in ("camping-01", "camping-01", "hiking-01")]


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "interest-forest", "preset": "paper", "clusters": 8, "windows": "4,8", **SMALL_FOREST},
        {"model": "gcforest", **SMALL_FOREST},
        {"model": "random-forest", "vectors": "random", "trees": 10},
        {"model": "cnn", "epochs": 3, "lr": 0.01},
        {"model": "usercf"},
    ],
    ids=lambda settings: settings["model"],
)
def test_model_on_planted_departments_beats_chance(settings, table):
    assert graphrec.train(table, **settings).metrics["accuracy"] > 0.35  # chance is 1 in 8


@pytest.mark.parametrize("name", MODELS)
def test_predict_is_independent_of_order_and_later_clicks(name, table):
    run = graphrec.train(
        table[:600], task="interest", model=name, **({"epochs": 1} if MODELS[name].uses_gradients else {})
    )
    rows = table[-200:].assign(item=lambda rows: rows["item"].mask(np.arange(200) % 9 == 0, "unknown"))
    together = run.predict(rows)
    assert together[["score", "score_2", "score_3"]].diff(axis=1).max(axis=None) <= 0
    pd.testing.assert_frame_equal(run.predict(rows.sample(frac=1, random_state=0)).sort_index(), together)
    start = rows[rows["session"] == rows["session"].mode()[0]][:3]
    pd.testing.assert_frame_equal(run.predict(start), together.loc[start.index])
    assert list(run.predict(rows[:0])) == list(together)


def test_predict_reads_stored_and_supplied_history(run, table):
    stored = table[table["session"] == table["session"].mode()[0]]
    pd.testing.assert_frame_equal(
        run.predict(stored[3:4]), run.predict(stored.assign(session="new"))[3:4].assign(session=stored["session"])
    )
    clicks = create_session("baking-01", "cycling-02", "unknown")
    pd.testing.assert_frame_equal(run.predict(clicks[2:], history=clicks[:2]), run.predict(clicks)[2:])


def test_evaluate_last_cluster_matches_hand_computed_metrics():
    """Two clusters of six items. Each training session clicks all of one, and `a` sessions are more common."""
    sessions = [[f"{prefix}{n}" for n in range(6)] for prefix in "aaabb"]
    training = pd.concat(create_session(*items, session=f"s{n}") for n, items in enumerate(sessions))
    run = graphrec.train(training, model="last-cluster", shares=(1, 0, 0), exclude_seen=False)
    assert run.task.get_tables()["clusters"]["importance"].tolist() == pytest.approx([0.6, 0.4])
    # The top 10 hold the six `a` items, and four of six tied `b` items, which therefore do not count.
    metrics = run.evaluate(create_session("a0", "a1", "a2", "b0"))
    precision, recall = (2 + 1 + 0) / 30, (2 / 3 + 1 / 2 + 0) / 3
    f1 = 2 * precision * recall / (precision + recall)
    expected = {"accuracy": 2 / 3, "precision": precision, "recall": recall, "f1": f1, "rows": 3}
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)
    assert run.evaluate(create_session("b0", "unknown"))["accuracy"] == 0
    undefined = run.evaluate(create_session("b0"))
    assert undefined == dict.fromkeys(metrics) | {"rows": 0}


def test_clusters_item_without_clicks_is_assigned_by_attributes(table):
    items = pd.DataFrame({"item": [*table["item"].unique(), "baking-99"]})
    items["department"] = items["item"].str.split("-").str[0]
    run = graphrec.train(table, items=pd.concat([items, pd.DataFrame({"item": ["bare"]})]), model="last-cluster")
    assert get_cluster(run, "baking-99") == get_cluster(run, "baking-01")
    assert get_cluster(run, "bare") == NO_CLUSTER


@pytest.mark.parametrize("content", ["text", "vector"])
@pytest.mark.parametrize("is_informative", [True, False])
def test_clusters_new_items_follow_the_informative_field(content, is_informative, table):
    """Either the text or vector names the department, or it is noise beside a category that does."""
    rng, known = np.random.default_rng(0), table["item"][:2000].unique()
    departments = sorted({item.split("-")[0] for item in known})
    items = pd.DataFrame({"item": [*known, *(f"{name}-99" for name in departments)]})
    department = items["item"].str.split("-").str[0]
    if content == "text":
        words = rng.choice([f"word{index}" for index in range(50)], (len(items), 12))
        items["content"] = [" ".join(row) for row in words] + (" " + department) * is_informative
    else:
        centers = rng.normal(size=(len(departments), 64))[department.map(departments.index)]
        items["content"] = (centers * is_informative + rng.normal(size=centers.shape)).tolist()
    items = items if is_informative else items.assign(department=department)
    run = graphrec.train(table[:2000], items=items, model="last-cluster", clusters=8, **{content: "content"})
    assert [get_cluster(run, f"{name}-99") for name in departments] == [
        get_cluster(run, f"{name}-01") for name in departments
    ]


def test_train_stores_baseline_equal_to_its_own_run(run, table):
    baseline = json.loads((run.path / "graphrec.json").read_text())["baseline"]
    assert baseline["metrics"] == graphrec.train(table, task="interest", model=baseline["model"]).metrics


@pytest.mark.parametrize("self_loops", [True, False])
def test_item_knn_scores_match_hand_computed_cosines(self_loops):
    sessions = ["ab", "ab", "bc"]
    training = pd.concat(create_session(*items, session=f"s{n}") for n, items in enumerate(sessions))
    run = graphrec.train(
        training, task="interest", model="item-knn", shares=(1, 0, 0), exclude_seen=False, self_loops=self_loops
    )
    top = graphrec.load(run.path).recommend("new", k=3, history=create_session("a", "b"))
    ab, bc = 2 / (7 * 8) ** 0.5, 1 / (8 * 6) ** 0.5  # The shrinkage adds 5 to each item's number of sessions.
    expected = {"a": ab + self_loops / 2, "b": ab / 2 + self_loops, "c": bc}
    assert top.set_index("item")["score"].to_dict() == pytest.approx(expected, abs=2e-4)


def test_forward_paper_preset_weights_only_the_class_vectors_between_levels(table):
    run = graphrec.train(table[:600], task="interest", preset="paper", clusters=4, trees=1, layers=2, shares=(1, 0, 0))
    model, sampler = run.model, run.task.sampler
    batch = sampler.sample_train(sampler.train_samples[:20])
    features = model.scanning(model.encode_sessions(batch).unsqueeze(1), model.clusters.importance)
    (level,) = model.cascade.fitted_levels
    torch.testing.assert_close(features.view(20, -1, 4).div(model.clusters.importance).sum(2), torch.ones(20, 2))
    torch.testing.assert_close(model(batch), level(features).mean(2)[:, 0])


def test_recommend_with_history_returns_its_department(run):
    top = run.recommend("new", k=5, history=create_session("unknown", "baking-01", "baking-02"))
    assert top["item"].str.startswith("baking").sum() >= 4


def test_scorer_describes_clusters_and_sessions(run):
    clusters = run.task.get_tables()["clusters"]
    assert clusters["importance"].is_monotonic_decreasing
    assert clusters["importance"].sum() == pytest.approx(1)
    assert clusters["size"].sum() == run.dataset.items.num_train_nodes
    assert "baking-01" in clusters["top_items"][get_cluster(run, "baking-01")]
    task, rows = run.get_evaluation_rows(create_session("baking-01", "cycling-01", "cycling-02"))
    session = task.scorer.describe_sessions(rows[1:2])
    assert session["score"].sum() == pytest.approx(1)
    assert session["dwell_share"][session["clicks"] > 0].tolist() == [0.5, 0.5]


def test_train_same_seed_gives_same_model_and_clusters(table):
    first, second, other = (graphrec.train(table[:600], model=name).model for name in [None, None, "usercf"])
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert torch.equal(other.clusters.cluster, first.clusters.cluster)


def test_fit_without_validation_rows_keeps_refit_depth(table):
    statistics = DatasetStatistics.from_dataset(graphrec.build(table[:600]))
    model = MODELS["interest-forest"](statistics, MODELS["interest-forest"].Settings(clusters=8, trees=1, layers=4))
    model.load_state_dict(model.state_dict() | {"depth": torch.tensor(3)})
    model.fit(graphrec.build(table[:600], shares=(1, 0, 0)))
    assert len(model.cascade.fitted_levels) == model.get_refit_state()["depth"] == 3


@pytest.mark.parametrize("preset", [None, "paper"])
def test_train_one_session_of_one_item_succeeds(preset):
    run = graphrec.train(
        create_session("a", "a", "a"), task="interest", preset=preset, shares=(1, 0, 0), **SMALL_FOREST
    )
    assert run.recommend()["item"].tolist() == ["a"]
    assert run.predict(create_session("a"))["interest"].tolist() == [0]


def test_train_single_click_sessions_raises():
    with pytest.raises(InputError, match="No session has two training clicks"):
        graphrec.train(create_session(*"abcde").assign(session=list("vwxyz")))


@pytest.mark.parametrize(
    "settings",
    [
        {"vectors": "one-hot"},
        {"windows": 5},
        {"stride": 1},
        {"lr": 0.1},
        {"epochs": 2},
        {"recommender": "ranker", "candidates": 0},
        {"context_features": False, "candidates": 0},
    ],
)
def test_train_setting_without_effect_raises(settings, table):
    with pytest.raises(InputError, match=next(iter(settings))):
        graphrec.train(table[:600], **settings)


def test_predict_simultaneous_clicks_do_not_see_each_other(run):
    clicks = create_session("baking-01", "cycling-01", "hiking-01", "hiking-02")
    clicks.loc[2, "time"] = clicks.loc[1, "time"]
    predictions = run.predict(clicks)
    for row, other in [(1, 2), (2, 1)]:
        pd.testing.assert_series_equal(run.predict(clicks.drop(other)).loc[row], predictions.loc[row])
    pd.testing.assert_frame_equal(run.predict(clicks[::-1]).sort_index(), predictions)


def test_evaluate_simultaneous_clicks_share_history_and_keep_their_targets(run):
    clicks = create_session("baking-01", "baking-02", "painting-01", "painting-02")
    clicks["time"] = clicks["time"].iloc[[0, 1, 1, 1]].to_numpy()
    assert run.evaluate(clicks)["accuracy"] == pytest.approx(1 / 3)
    assert run.evaluate(clicks[1:])["rows"] == 0


@pytest.mark.parametrize(("name", "settings"), [("interest-forest", SMALL_FOREST), ("cnn", {"epochs": 1})])
def test_train_from_run_keeps_interest_ids(name, settings, table):
    """The second table reverses the order of importance, by which a new run would number the clusters."""
    parent = graphrec.train(table[:3000], model=name, clusters=8, **settings)
    ids = parent.dataset.items.ids[: parent.dataset.items.num_train_nodes]
    before = parent.task.scorer.item_cluster[: len(ids)]
    later = table[3000:][table["item"][3000:].isin(ids.filter(before >= 5).to_list())]
    child = graphrec.train(later, from_run=parent.path)
    assert (child.task.scorer.item_cluster[child.dataset.items.find_indices(ids)] == before).mean() > 0.97
    assert child.model.clusters.importance.argmax() >= 5


def test_model_to_device_moves_only_parameters(table):
    model = graphrec.train(table[:600], model="cnn", epochs=1).model.to("meta")
    assert {tensor.device.type for tensor in model.parameters()} == {"meta"}
    assert {tensor.device.type for tensor in model.buffers()} == {"cpu"}
