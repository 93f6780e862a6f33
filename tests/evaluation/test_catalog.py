"""Requests with their own events, context and items, for every task."""

import pickle

import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec import InputError
from graphrec.data.incremental import append_events
from graphrec.evaluation.recommender import recommend

TASKS = ["ctr", "next-item", "next-place", "interest"]
ITEMS = pd.DataFrame({"item": [f"i{index}" for index in range(40)], "brand": [*"abcd"] * 10})
ITEMS = ITEMS.assign(tags=["x|y", "y|z", "z", "x", "w|x"] * 8, lat=np.arange(40) / 100, lon=np.arange(40) % 7 / 100)


def create_events(task):
    """The item `late` occurs only in the last row, so it is outside the catalog."""
    rng, role = np.random.default_rng(0), "session" if task == "interest" else "user"
    item = rng.integers(36, size=600)
    events = pd.DataFrame({role: rng.integers(25, size=600).astype(str), "item": [*ITEMS["item"][item[1:]], "late"]})
    events = events.assign(time=pd.date_range("2025-01-01", periods=600, freq="17min"))
    if task == "ctr":
        events = events.assign(device=rng.choice(["phone", "tv"], 600), label=rng.random(600) < 0.3)
        events = events.assign(color=np.append(item[1:] % 3, 0).astype(str) + "c", topics=rng.choice(["p|q", "r"], 600))
    return events


@pytest.fixture(scope="module")
def runs():
    class Runs(dict):
        def __missing__(self, task):
            items = ITEMS if task == "next-place" else ITEMS.drop(columns=["lat", "lon"])
            settings = {"model": "last-cluster", "clusters": 4} if task == "interest" else {"epochs": 1, "dim": 8}
            if task == "next-item":  # New items change the IDF weights of these edges, and so break exact ties.
                settings["neighbors"] = 0
            self[task] = graphrec.train(create_events(task), task=task, items=items, split="time", **settings)
            return self[task]

    return Runs()


def get_scores(top):
    return top.set_index(["user", "item"])["score"].sort_index()


def assert_scores_equal(actual, expected):
    pd.testing.assert_series_equal(get_scores(actual), get_scores(expected), atol=1e-5)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("at", [None, "2025-01-08T12:00"])
def test_recommend_with_history_equals_dataset_with_those_events(runs, task, at):
    run, events, users = runs[task], create_events(task), ["3", "new", "5", "unknown"]
    new = events[:12].assign(
        **{events.columns[0]: ["3", "new", "7"] * 4}, time=events["time"][:12] + pd.Timedelta("7D")
    )
    history = pd.concat([new.assign(item=["brand new", *new["item"][1:]]), events[~run.dataset.events.is_trainable]])
    dataset = append_events(run.dataset, run.dataset.encode(history, labeled=False, history=True))
    expected = recommend(run.task.with_dataset(dataset).scorer, users, 99, None, at, None, None, None, True)
    assert_scores_equal(run.recommend(users, 99, history, at), expected)
    assert not get_scores(run.recommend("3", 99, at=at)).equals(get_scores(expected[expected["user"] == "3"]))


@pytest.mark.parametrize("task", TASKS)
def test_with_history_for_one_sequence_holds_only_its_events(runs, task):
    run, events = runs[task], create_events(task)
    new = run.dataset.encode(events[-1:].assign(item="i1"), labeled=False, history=True)
    scorer = run.task.scorer.with_history(new, run.dataset.nodes[events.columns[0]].find_indices(["3"]))
    assert len(scorer.dataset) == (events.iloc[:, 0] == "3").sum() + 1
    assert scorer.popularity is run.task.scorer.popularity


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("count", [1, 25])
def test_recommend_candidates_equal_their_scores_among_all_items(runs, task, count):
    users, rng = ["1", "2", "unknown"], np.random.default_rng(count)
    pairs = pd.DataFrame({"user": np.repeat(users, count), "item": rng.choice(ITEMS["item"], 3 * count)})[1:]
    expected = runs[task].recommend(users, 99, exclude=["i7"]).merge(pairs.drop_duplicates())
    assert_scores_equal(runs[task].recommend(users, 99, candidates=pairs, exclude=["i7"]), expected)


def test_recommend_context_equals_predict_with_those_values(runs):
    context = {"Device": "tv", "topics": ["q", "r"], "color": "1c", "time": "2025-02-01T08:00"}
    top = runs["ctr"].recommend(["1", "2"], context=context)
    rows = top[["user", "item"]].assign(device="tv", topics="q|r", color="1c", time=context["time"])
    np.testing.assert_allclose(top["score"], runs["ctr"].predict(rows)["score"], atol=1e-6)


@pytest.mark.parametrize(
    ("task", "arguments", "message"),
    [
        ("ctr", {"context": {"brand": "a"}}, "no column 'brand' from `context`. Its columns are 'device'"),
        ("next-item", {"context": {"device": "tv"}}, "Leave it out"),
        ("ctr", {"context": {"time": "2025-02-01"}, "at": "2025-02-01"}, "both give the time"),
        ("ctr", {"items": {"item": ["n"], "size": [1]}}, "no column that describes an item. Add 'brand'"),
        ("ctr", {"items": {"name": ["n"], "brand": ["a"]}}, "no column 'item'"),
        ("next-place", {"items": {"item": ["n"], "lat": ["north"]}}, "'north' is not a latitude"),
        ("ctr", {"label": "label"}, "trained with `labels`"),
    ],
)
def test_recommend_invalid_argument_raises(runs, task, arguments, message):
    with pytest.raises(InputError, match=message):
        runs[task].recommend("1", **arguments)


@pytest.mark.parametrize("task", TASKS)
def test_recommend_new_item_scores_like_untrained_item_with_its_attributes(runs, task):
    """No event has i38, so its id vector is that of a new item."""
    run = runs[task]
    before, files = run.recommend("1", 99), {path: path.read_bytes() for path in run.path.rglob("*.*")}
    top = run.recommend("1", 99, items=ITEMS[38:].assign(item=["twin", "late"]))
    scores = top.set_index("item")["score"]
    assert (scores["twin"], "late" in scores) == (pytest.approx(scores["i38"], abs=1e-5), True)
    assert_scores_equal(top[top["item"].isin(before["item"])], before)
    pd.testing.assert_frame_equal(run.recommend("1", 99), before)
    assert files == {path: path.read_bytes() for path in run.path.rglob("*.*")}


@pytest.mark.parametrize("task", TASKS[:3])
def test_with_items_changed_item_keeps_its_id_and_other_columns(runs, task):
    run = runs[task].with_items({"Item": ["i0", "i1"], "BRAND": ["b", "b"]})
    old, new = (x.dataset.items.take(x.dataset.items.find_indices(["i0", "i1"])) for x in (runs[task], run))
    assert new.codes.single[:, 0].tolist() == old.codes.single[:, 0].tolist()
    assert new.codes.single[:, 1].tolist() == [old.codes.single[1, 1]] * 2
    assert new.codes.multi[0].values.tolist() == old.codes.multi[0].values.tolist()
    assert not run.embeddings().equals(runs[task].embeddings())
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(run)).recommend("1"), run.recommend("1"))


def test_recommend_items_with_row_field_equals_predict(runs):
    """`color` is a column of the event table that the item determines."""
    run, at = runs["ctr"], "2025-02-01T08:00"
    items = pd.DataFrame({"item": ["i0", "n"], "brand": "c", "color": "2c"})
    top = run.recommend("1", candidates=["i0", "n"], items=items, at=at, context={"device": "tv", "topics": "r"})
    rows = top[["user", "item"]].assign(device="tv", topics="r", color="2c", time=at)
    np.testing.assert_allclose(top["score"], run.predict(rows, items=items)["score"], atol=1e-6)
    assert len(top) == 2 and (run.predict(rows)["score"] != top["score"]).all()


def test_with_items_run_without_usable_attributes_raises():
    events = create_events("next-item")
    with pytest.raises(InputError, match="popularity run reads no item attributes"):
        graphrec.train(events, model="popularity").with_items(ITEMS)
    run = graphrec.train(create_events("ctr").drop(columns="color"), model="lr", epochs=1)
    with pytest.raises(InputError, match="without item attributes"):
        run.recommend(items=ITEMS)
    with pytest.raises(InputError, match="no item table"):
        run.predict(events, items=ITEMS)
    with pytest.raises(InputError, match="no item vectors"):
        run.similar("i1")


@pytest.mark.parametrize("task", TASKS[:3])
def test_similar_equals_cosines_of_embeddings(runs, task):
    vectors = runs[task].embeddings().set_index("item")
    vectors = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    top = runs[task].similar(["late", "i3"], k=5)
    assert top.columns[:4].tolist() == ["item", "rank", "similar_item", "score"]
    for item, rows in top.groupby("item"):
        expected = (vectors @ vectors.loc[item]).drop(["late", item]).nlargest(5)
        assert (rows["similar_item"].tolist(), rows["rank"].tolist()) == (expected.index.tolist(), [1, 2, 3, 4, 5])
        np.testing.assert_allclose(rows["score"], expected, atol=1e-5)
    assert runs[task].similar(k=99).groupby("item").size().to_dict() == dict.fromkeys(ITEMS["item"], 39)


def test_similar_new_item_needs_items(runs):
    with pytest.raises(InputError, match="'twin' is unknown"):
        runs["next-item"].similar("twin")
    top = runs["next-item"].similar("twin", 1, items=ITEMS[39:].assign(item="twin"))
    assert (top["similar_item"][0], top["score"][0]) == ("i39", pytest.approx(1))
