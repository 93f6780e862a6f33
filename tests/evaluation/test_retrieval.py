"""Lists from the indexes of large catalogs, against exact ranking. The thresholds are lowered to a small catalog."""

import numpy as np
import pytest

import graphrec
from experiments.retrieval import compute_recall, generate_tables
from graphrec.data.columns import Ragged
from graphrec.evaluation.filters import NO_ITEM, AllowedItems, ItemFilter
from graphrec.evaluation.retrieval.index import VectorIndex
from graphrec.evaluation.retrieval.places import PlaceRetriever

ITEM_COUNT, USERS = 3000, list(range(8))
SETTINGS = {
    "ctr": {"dim": 4, "members": 1, "history": 4, "neighbours": 4, "batch_size": 256},
    "next-item": {"dim": 16, "batch_size": 8},
    "next-place": {"dim": 8, "batch_size": 128, "query_gaps": 1},
}


@pytest.fixture(scope="module", params=SETTINGS)
def run(request):
    events, items = generate_tables(request.param, ITEM_COUNT, 1600)
    run = graphrec.train(events, task=request.param, items=items, epochs=1, **SETTINGS[request.param])
    run.task.scorer.min_indexed_items, run.events = 0, events
    run.warm_up()
    return run


def assert_matches_exact(run, **arguments):
    top, exact = run.recommend(USERS, **arguments), run.recommend(USERS, 10**4, exact=True, **arguments)
    scores = top.merge(exact, on=["user", "item"], validate="1:1")
    assert len(scores) == len(top) == 10 * len(USERS)
    np.testing.assert_allclose(scores["score_x"], scores["score_y"], atol=1e-4)
    assert compute_recall(top, exact[exact["rank"] <= 10], "user") >= 0.95
    return top


def test_recommend_from_index_finds_exact_lists_among_few_candidates(run):
    scorer, allowed = run.task.scorer, AllowedItems(ITEM_COUNT, None, None, [], np.arange(1))
    items, _ = scorer.get_retriever(ITEM_COUNT, 10).search(scorer, np.arange(1), None, 10, allowed)
    top = assert_matches_exact(run)
    assert items.shape[1] < ITEM_COUNT / 2
    assert run.recommend(3)["item"].tolist() == top[top["user"] == "3"]["item"].tolist()


def test_recommend_from_index_fills_lists_when_best_items_are_excluded(run):
    assert_matches_exact(run, exclude=run.recommend(USERS, 700, exact=True)[["user", "item"]])


def test_recommend_from_index_reads_history_and_shared_candidates(run):
    history = run.events[:3].assign(item=["unknown", 5, 7], time=1_710_000_000)
    assert_matches_exact(run, history=history, candidates=["unknown", *range(500, ITEM_COUNT)])


def test_similar_from_index_finds_exact_lists(run, monkeypatch):
    monkeypatch.setattr("graphrec.evaluation.similar.MIN_INDEXED_ITEMS", 0)
    top, exact = (run.similar(range(0, ITEM_COUNT, 100), exact=exact) for exact in (False, True))
    assert "index" in vars(run.task.scorer.shared["similarity"])
    assert (len(top), (top["item"] == top["similar_item"]).any()) == (len(exact), False)
    assert compute_recall(top, exact, "item") >= 0.95


def test_vector_index_with_few_allowed_items_returns_them_all():
    vectors = np.random.default_rng(0).normal(size=(2000, 8)).astype(np.float32)
    worst = np.argsort(vectors @ vectors[0])[:3]
    allowed = AllowedItems(2000, None, ItemFilter(Ragged(np.array([0, 3]), worst), False), [], np.arange(1))
    items = VectorIndex(vectors, vectors[:20]).search(vectors[:1], 5, 5, allowed)
    assert items.tolist() == [[*worst[::-1], NO_ITEM, NO_ITEM]]


def test_place_retriever_with_insufficient_recall_is_not_used():
    events, items = generate_tables("next-place", ITEM_COUNT, 400)
    scorer = graphrec.train(events, task="next-place", items=items, model="visit-count").task.scorer
    assert PlaceRetriever.create(scorer) is not None
    scorer.score_items = lambda users, time: [np.full((len(users), ITEM_COUNT), 1e6)]
    assert PlaceRetriever.create(scorer) is None
