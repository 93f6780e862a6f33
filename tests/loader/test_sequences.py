import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

import graphrec
from graphrec.graph import event_types as types
from graphrec.loader.sequences import SequenceSampler

START = 1_700_000_000


def create_baskets(num_baskets):
    """Return random baskets of 6 from 50 items, each with one timestamp and sorted by item."""
    rng, basket = np.random.default_rng(0), np.arange(6 * num_baskets) // 6
    item = np.sort(rng.random((num_baskets, 50)).argsort()[:, :6]).ravel()
    return pd.DataFrame({"user": basket % 40, "item": item, "time": START + 3600 * basket})


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 5)), min_size=2, max_size=30), st.integers(1, 5))
def test_training_targets_follow_the_previous_instant_once(events, length):
    user, step = np.array(events).T
    expected = [row for row in range(len(user)) if (step[user == user[row]] < step[row]).any()]
    assume(expected)
    table = pd.DataFrame({"user": user, "item": range(len(user)), "step": step, "split": "train"})
    dataset = graphrec.build(pd.concat([table, table[:1].assign(item=99, step=9, split="valid")]), task="next-item")
    sampler = SequenceSampler(dataset, length, future_target_decay=0.5)
    batch = sampler.sample_train(sampler.train_samples)
    row = dataset.items.ids.cast(int).to_numpy()[batch[types.ITEM].node_id.numpy()]
    targets, event_rows = (
        row[batch[key].adjacency.index.numpy()] for key in (types.ITEM_TO_TARGET, types.ITEM_TO_EVENT)
    )
    assert sorted(targets[:, 0]) == expected
    assert event_rows.shape[1] <= length
    slots, mask = batch[types.EVENT_TO_QUERY].adjacency.edge_index[0], batch[types.EVENT_EDGES].adjacency.mask
    for slot, future, weight in zip(slots.tolist(), targets, batch[types.TARGET].weight.numpy(), strict=True):
        is_own, time = user == user[future[0]], step[future[0]]
        earlier = sorted(np.flatnonzero(is_own & (step < time)), key=step.__getitem__)
        visible = event_rows[slot // mask.size(1), mask.flatten(0, 1)[slot].numpy()].tolist()
        assert visible == earlier[-len(visible) :]
        assert step[future[weight > 0]].tolist() == np.unique(step[is_own & (step >= time)])[:4].tolist()
        assert is_own[future].all()


@pytest.mark.parametrize("task", ["next-item", "next-place"])
def test_train_sorted_random_baskets_scores_at_chance(task):
    table = create_baskets(250)
    table = table.assign(lat=table["item"] / 100, lon=10.0) if task == "next-place" else table
    metrics = graphrec.train(table, task=task, shares="0.6,0.1,0.3", epochs=3, dim=8, exclude_seen=False).metrics
    assert metrics["hr@10"] == pytest.approx(0.2, abs=0.06)


def test_train_sorted_baskets_with_step_column_learns_the_order():
    table = create_baskets(250).drop(columns="time").assign(step=range(1500))
    assert graphrec.train(table, split="time", epochs=3, dim=8, exclude_seen=False).metrics["hr@10"] > 0.33


def test_loss_with_exclude_seen_masks_only_earlier_instants():
    table = pd.DataFrame({"user": 1, "item": [*"abcde"], "step": [0, 0, 1, 1, 2], "split": ["train"] * 4 + ["valid"]})
    task = graphrec.train(table, epochs=1, dim=4, lookahead=0, transitions=False, exclude_seen=True, baskets=False).task
    batch = task.sampler.sample_train(task.sampler.train_samples)
    states, items = task.model.encode(batch)
    unseen = batch[types.ITEM_TO_TARGET].adjacency.index[:, 0]
    torch.testing.assert_close(task.compute_loss(task.model, batch), -(items[unseen] @ states[0]).log_softmax(0))
