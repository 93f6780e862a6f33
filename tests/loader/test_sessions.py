import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.loader.sessions import CLICK, CLICK_SESSION, SessionSampler


@pytest.fixture(scope="module")
def dataset():
    """Rows 5 and 6 are simultaneous."""
    table = pd.DataFrame({"session": [*"aaaabbbbb"], "item": [*"pqrpqsrpq"], "step": [0, 10, 40, 1000, 5, 7, 7, 8, 9]})
    return graphrec.build(table, task="interest", shares=(1, 0, 0))


def get_dwell(batch):
    return batch[CLICK].dwell.tolist()


def test_sample_hides_target_time_and_gives_last_click_longest_dwell(dataset):
    batch = SessionSampler(dataset).sample(np.array([3, 0, 5]))
    assert batch[CLICK_SESSION].adjacency.edge_index[1].tolist() == [0, 0, 0, 2]
    assert batch[CLICK].age.tolist() == [2, 1, 0, 0]
    assert get_dwell(batch) == [10, 30, 30, 0]  # Not 960, the time to the target.
    assert dataset.items.ids.gather(batch.y.numpy()).to_list() == [*"pps"]


def test_sample_simultaneous_clicks_share_history_age_and_dwell(dataset):
    batch = SessionSampler(dataset).sample(np.array([5, 6, 8]))
    assert batch[CLICK_SESSION].adjacency.edge_index[1].tolist() == [0, 1, 2, 2, 2, 2]
    assert batch[CLICK].age.tolist() == [0, 0, 2, 1, 1, 0]
    assert get_dwell(batch) == [0, 0, 2, 1, 1, 2]


def test_sampler_limits_keep_latest_clicks_and_sessions(dataset):
    assert SessionSampler(dataset).train_samples.size == 7
    sampler = SessionSampler(dataset, max_history_length=2, max_samples=1)
    assert sampler.train_sequences.rows[sampler.train_samples].tolist() == [3]
    assert sampler.latest_sessions.lengths.tolist() == [4]
    assert get_dwell(sampler.sample_train(sampler.train_samples)) == [30, 30]
