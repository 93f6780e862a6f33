import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

import graphrec
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.clicks import POSITION, ClickSampler, History

EVENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(-3, 5), st.booleans()), min_size=1, max_size=30)
CLICKS = pd.DataFrame(
    {
        "user": [*"aaaa", "", ""],
        "item": ["late", "early", "tie", "last", "early", "late"],
        "time": [1700000060, 1700000001, 1700000060, 1700000090, 1700000001, 1700000002],
        "label": [1, 0, 1, 1, 0, 1],
        "split": ["train", "valid", *["train"] * 4],
    }
)


@given(EVENTS, st.integers(-1, 5), st.integers(-4, 6))
def test_get_history_before_returns_strictly_earlier_events(events, query_user, query_time):
    user, time, mask = map(np.array, zip(*events, strict=True))
    index = SequenceIndex(user, time, user, mask)
    rows = index.rows[index.get_history_before(np.array([query_user]), np.array([query_time])).to_coo()[1]]
    expected = np.flatnonzero(mask & (user == query_user) & (time < query_time))
    assert rows.tolist() == sorted(expected, key=time.__getitem__)


def test_click_history_excludes_tied_held_out_and_anonymous_events():
    sampler, rows = ClickSampler(graphrec.build(CLICKS), history_length=4), np.arange(6)
    assert History.from_batch(sampler.sample_train(rows)).mask.sum(1).tolist() == [0, 0, 0, 2, 0, 0]
    history = History.from_batch(sampler.sample(rows))
    assert history.mask.sum(1).tolist() == [1, 0, 1, 3, 0, 0]
    assert history.label[3].tolist() == [1, 1, 0, 0]
    assert history.age[3].tolist() == [5, 5, 7, 0]  # 30, 30 and 89 seconds.
    assert history.totals[3].tolist() == pytest.approx([np.log(4) / 4, 1 / 5])
    assert sampler.get_history_rows(rows)[0][3, :3].tolist() == [2, 0, 1]


def test_click_history_clicks_only_omits_non_clicks():
    batch = ClickSampler(graphrec.build(CLICKS), clicks_only=True).sample(np.arange(6))
    assert History.from_batch(batch).mask.sum(1).tolist() == [0, 0, 0, 2, 0, 0]


def test_position_nodes_are_in_training_batches_only():
    sampler = ClickSampler(graphrec.build(CLICKS.assign(slot=[1, 2, 2, 1, 1, 2]), position="slot"))
    codes = sampler.sample_train(np.array([0, 2, 3]))[POSITION].values.single.flatten().tolist()
    assert codes[0] == codes[2] != codes[1]
    assert POSITION not in sampler.sample(np.arange(6))


def test_field_graph_columns_with_pyg_attribute_names_collate():
    table = pd.DataFrame({"edge_index": ["a", "b"] * 10, "index": ["x|y", "x"] * 10, "label": [0, 0, 1, 1] * 5})
    dataset = graphrec.build(table, multi="index")
    assert isinstance(dataset[0], Data)
    assert dataset.field_names == ["edge_index", "index"]
    batch = next(iter(DataLoader(dataset, batch_size=2)))
    assert batch.edge_index.tolist() == [[0, 1, 2, 3], [1, 0, 3, 2]]
    assert (batch.x > 0).sum(1).tolist() == [1, 2, 1, 1]
    assert batch.x[0].max() < dataset.encoder.sizes[0] < batch.x[1].max() < dataset.num_values
    with pytest.raises(IndexError):
        dataset[20]


@pytest.mark.parametrize("model", ["edgeselect", "wemaps"])
def test_score_items_with_shared_history_equals_mixed_batches(model, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers([6, 20, 10**6, 2], size=(200, 4)), columns=["user", "item", "step", "label"])
    scorer = graphrec.train(table, model=model, time="step", epochs=1).task.scorer
    scorer.model.calibration.fill_(0.5)
    [expected] = scorer.score_items(np.arange(6), None)
    monkeypatch.setattr("graphrec.evaluation.pairs.MIN_ITEMS_PER_USER_BATCH", 1)
    [scores] = scorer.score_items(np.arange(6), None)
    np.testing.assert_allclose(scores, expected, atol=1e-6)
