import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch_geometric.data import Batch

import graphrec
from graphrec.graph import GraphBatch
from graphrec.graph import event_types as types
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.baskets import BasketSampler
from graphrec.transforms.repeats import compute_repeat_features


def create_table(baskets):
    """Expand (user, step, items, split) tuples, whose items are letters."""
    rows = [(user, item, step, split) for user, step, items, split in baskets for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "step", "split"])


@pytest.fixture(scope="module")
def alternating():
    """Each user alternates between two personal sets of 3 items, which counts alone cannot tell apart."""
    rng = np.random.default_rng(0)
    sets = rng.random((60, 200)).argsort()[:, :6].reshape(60, 2, 3)
    user, step, position = np.indices((60, 8, 3)).reshape(3, -1)
    return pd.DataFrame({"user": user, "item": sets[user, step % 2, position], "step": step})


@pytest.fixture(scope="module")
def run(alternating):
    return graphrec.train(alternating, epochs=3, dim=8)


def test_fcan_alternating_baskets_beats_the_baselines(run):
    assert run.metrics["ndcg@10"] > 0.95 > run.stored.manifest["baseline"]["metrics"]["ndcg@10"]


def test_recommend_shuffled_basket_rows_gives_same_scores(run, alternating):
    history = alternating.query("user == 0").assign(user="new")
    first, second = (
        run.recommend("new", history=x)["score"] for x in (history, history.sample(frac=1, random_state=0))
    )
    np.testing.assert_allclose(first, second, atol=1e-4)


@torch.no_grad()
def test_forward_collated_basket_graphs_equals_batch(run):
    rows, dataset = np.array([0, 4, 22, 35]), graphrec.load(run.path / "data")
    collated = GraphBatch.from_pyg(Batch.from_data_list([dataset[row] for row in rows]))
    assert dataset[22][types.BASKET].num_nodes == 7
    torch.testing.assert_close(run.model(collated), run.model(run.task.sampler.sample(rows)), rtol=1e-4, atol=1e-4)


def test_explain_row_labels_each_basket(run):
    item = next(item for item in run.explain(row=0).items if item.name == "row_history")
    assert item.table.astype(str).stack().str.endswith(" +2").sum() == 7


@settings(max_examples=12)
@given(
    st.lists(st.tuples(st.integers(0, 1), st.integers(0, 4), st.integers(0, 4)), min_size=2, unique=True),
    st.integers(1, 4),
)
def test_sample_train_each_target_sees_only_earlier_baskets(events, length):
    expected = sorted(event for event in events if any(u == event[0] and t < event[1] for u, t, _ in events))
    assume(expected)
    table = pd.DataFrame(events, columns=["user", "step", "item"]).assign(split="train")
    dataset = graphrec.build(pd.concat([table, table[:1].assign(step=9, split="valid")]))
    sampler = BasketSampler(dataset, length)
    batch = sampler.sample_train(sampler.train_samples)
    item = dataset.items.ids.cast(int).to_numpy()[batch[types.ITEM].node_id.numpy()]
    users = dataset.users.ids.cast(int).to_numpy()[sampler.train_sequences.instants.sequence_id[sampler.windows.start]]
    member, basket = batch[types.ITEM_TO_BASKET].adjacency.edge_index.numpy()
    visit_item, visit_query = (
        item[batch[types.ITEM_TO_VISIT].adjacency.index.numpy()],
        batch[types.VISIT_TO_QUERY].adjacency.edge_index[1].numpy(),
    )
    counts, actual = np.bincount(batch[types.HISTORY_TO_VISIT].adjacency.edge_index[1]), []
    for target, query in zip(
        batch[types.ITEM_TO_TARGET].adjacency.index[:, 0].tolist(),
        batch[types.QUERY_TO_TARGET].adjacency.index.tolist(),
        strict=True,
    ):
        slot = batch[types.EVENT_TO_QUERY].adjacency.edge_index[0, query]
        user, time = users[batch[types.EVENT].batch.flatten()[slot]], int(batch[types.EVENT].time.flatten()[slot])
        own = table[table["user"] == user]
        latest = item[member[basket == int(batch[types.BASKET_TO_EVENT].adjacency.index.flatten()[slot])]]
        assert sorted(latest) == sorted(own.loc[own["step"] == time, "item"])
        visits = dict(zip(visit_item[visit_query == query], counts[visit_query == query], strict=True))
        assert visits == own.loc[own["step"] <= time, "item"].value_counts().to_dict()
        actual.append((user, own.loc[own["step"] > time, "step"].min(), item[target]))
    assert sorted(actual) == expected


def test_evaluate_baskets_equals_hand_computed_metrics():
    # The popularity order is a, b, ..., l. User 1 buys ranks 1 (a repeat), 3 and 12, and user 2 rank 11.
    letters = "abcdefghijkl"
    baskets = [(10 + size, 0, letters[:size], "train") for size in range(1, 13)] + [(1, 0, "a", "train")]
    baskets += [(11, 1, "a", "valid"), (1, 1, "acl", "test"), (2, 1, "k", "test")]
    metrics = graphrec.train(create_table(baskets), model="popularity", exclude_seen=False).metrics
    expected = {"precision@10": 0.1, "recall@10": 1 / 3, "ndcg@10": 1.5 / (1.5 + 1 / np.log2(3)) / 2, "hr@10": 0.5}
    expected |= {"repeat_precision@10": 0.05, "repeat_recall@10": 1, "repeat_ndcg@10": 1, "precision@20": 0.1}
    expected |= {
        "explore_precision@10": 0.05,
        "explore_recall@10": 0.25,
        "explore_ndcg@10": 0.25 / (1 + 1 / np.log2(3)),
    }
    assert {name: metrics[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{"model": "caser"}, {"model": "tisasrec"}, {"loss": "binary"}, {"exclude_seen": True}]
)
def test_train_baskets_with_other_settings_lowers_the_loss(alternating, options):
    loss = graphrec.train(alternating[:240], epochs=3, dim=8, **options).epochs["loss"]
    assert loss.iloc[-1] < loss.iloc[0] < np.inf


def test_build_export_with_guests_and_returns_drops_and_counts_them():
    table = pd.DataFrame({"user": ["a", None, "a", None, "b"], "item": [*"vwxyz"], "Qty": [1, 2, -1, -3, None]})
    dataset = graphrec.build(table)
    assert sorted(dataset.items.ids) == ["v", "z"]
    assert "dropped 2 rows that have no 'user'" in dataset.describe()
    assert "dropped 1 rows that are returns" in dataset.describe()
    assert len(dataset.encode(table, labeled=True)) == 2
    assert len(dataset.encode(table.drop(columns="Qty"), labeled=False, history=True)) == 3
    assert len(graphrec.build(table, ignore="Qty")) == 3


def test_compute_repeat_features_equals_hand_computed_values():
    # User 0 buys {a, b}, {a, c}, {c}: 1 of 2, then 1 of 3 earlier items again. User 1 buys {b}.
    user, time, item = np.array([(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 2), (0, 2, 2), (1, 2, 1)]).T
    features = compute_repeat_features(SequenceIndex(user, time, item, np.ones(6, bool)), np.arange(3, 6), 6)
    first, second = 0.5 ** (40 / 6), 0.5 ** (20 / 6)
    expected = [
        [3, 1 + first + second, 3 / (2 + 5 / 6)],
        [3, 2 + first, 2 / (2 + 5 / 6)],
        [3, 2 + second, 3 / (2 + 1 / 3)],
    ]
    np.testing.assert_allclose(np.exp(features), [[1, 1, 1]] * 3 + expected)


def test_train_from_run_with_refit_on_new_items_ranks_their_repeats(run, alternating):
    later = alternating[:240].assign(item=lambda x: x["item"] + 500, step=lambda x: x["step"] + 8)
    top = graphrec.train(later, from_run=run, refit=True, epochs=1).recommend(0, k=10)
    assert set(top["item"].astype(int)) >= set(later["item"][:3])
