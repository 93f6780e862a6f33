import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.graph import event_types as types
from graphrec.loader import visits
from graphrec.loader.checkins import CheckinSampler
from graphrec.nn.conv.visits import VisitCounts

KM_PER_DEGREE = 111.195
TOTAL, SAME_HOUR, FOLLOWS, TWO_FOLLOW, PRECEDES = 0, 7, 14, 18, 19
ROWS = [  # 1 January 2024 is a Monday
    ("ann", "home", "2024-01-01T07:00+09:00", 0, "house"),
    ("ann", "work", "2024-01-01T09:00+09:00", 1, "office"),
    ("bob", "work", "2024-01-01T10:00+09:00", 1, "office"),
    ("ann", "aunt", "2024-01-01T19:00+09:00", 3, "house"),
    ("ann", "home", "2024-01-02T07:00+09:00", 0, "house"),
    ("ann", "work", "2024-01-02T09:00+09:00", 1, "office"),
    ("bob", "home", "2024-01-02T10:30+09:00", 0, "house"),
]
TABLE = pd.DataFrame(ROWS, columns=["user", "place", "time", "lat", "category"]).assign(lon=10, split="train")
TABLE.loc[6, "split"] = "valid"


def sample_rows(rows, table=TABLE, **options):
    return CheckinSampler(graphrec.build(table), **options).sample(np.array(rows))


def get_counts(batch):
    edges = batch[types.HISTORY_TO_VISIT]
    return VisitCounts()(edges.kernels, edges.adjacency, batch[types.VISIT].lags)


def test_checkins_are_newest_first_and_in_local_time():
    batch = sample_rows([5, 6], max_history_length=3)
    checkins, edges = batch[types.CHECKIN], batch[types.CHECKIN_EDGES]
    assert batch[types.USER].week_hour.tolist() == [33, 34.5]
    assert checkins.mask.tolist() == [[True, True, True], [True, False, False]]
    assert checkins.age[checkins.mask].tolist() == [2, 14, 24, 24.5]
    assert checkins.week_hour[0].tolist() == [31, 19, 9]
    assert edges.hours[0, 0].tolist() == [0, 12, 22]
    np.testing.assert_allclose(edges.km[0] / KM_PER_DEGREE, [[0, 3, 1], [3, 0, 2], [1, 2, 0]], atol=1e-4)


def test_visits_equal_hand_computed_values():
    batch = sample_rows([5, 6])
    work, _, home, _ = range(4)  # Each user's visits are ordered by their latest check-in.
    counts = get_counts(batch)
    assert batch[types.VISIT_TO_USER].adjacency.edge_index[1].tolist() == [0, 0, 0, 1]
    assert counts[:, TOTAL].tolist() == [1, 1, 2, 1]
    assert batch[types.VISIT].lags[home].tolist() == [2, 26, 26, 0, 3, 3]
    np.testing.assert_allclose(batch[types.VISIT].km[work] / KM_PER_DEGREE, [1, 2], atol=1e-4)
    assert counts[work, SAME_HOUR] == 1
    assert counts[home, SAME_HOUR] == pytest.approx(2 / (1 + (2 / 1.5) ** 2) ** 2)
    assert counts[:, FOLLOWS].tolist() == [1, 0, 0, 0]
    assert counts[:, PRECEDES].tolist() == [0, 1, 0, 0]


def test_visits_within_an_instant_neither_follow_nor_precede():
    time = 1_700_000_000 + 3600 * np.array([0, 0, 0, 1, 2, 2, 3])
    table = pd.DataFrame({"user": 1, "place": [*"abcbdeb"], "time": time, "lat": 0.0, "lon": 10.0, "split": "train"})
    counts = get_counts(sample_rows([5], table))  # The visits are a, c and b; d is simultaneous.
    assert counts[:, TOTAL].tolist() == [1, 1, 2]
    assert counts[:, [FOLLOWS, TWO_FOLLOW]].sum() == 0  # In file order, c would follow b.
    assert counts[:, PRECEDES].tolist() == [1, 1, 1]


def test_visit_history_length_drops_the_oldest():
    batch = sample_rows([5], visit_history_length=3)
    assert get_counts(batch)[:, TOTAL].tolist() == [1, 1, 1]
    assert batch[types.VISIT].lags[2].tolist() == [2, 2, 2, 0, 0, 0]


def test_places_of_one_category_share_a_visit():
    assert get_counts(sample_rows([5], target="category"))[:, TOTAL].tolist() == [1, 3]


def test_checkins_without_dates_are_one_hour_apart():
    assert sample_rows([5], TABLE.drop(columns="time"), max_history_length=4)[types.CHECKIN].age.tolist() == [
        [1, 2, 3, 4]
    ]


@pytest.mark.parametrize("degrees", [0.001, 2])
def test_unknown_distance_follows_the_scale_of_the_data(degrees):
    table = pd.DataFrame({"user": 1, "place": [*"abababcc"], "lat": [0, degrees] * 3 + [None] * 2, "lon": 10.0})
    batch = sample_rows([7], table.assign(split="train"))
    assert batch[types.USER].unknown_km.item() == pytest.approx(degrees * KM_PER_DEGREE, rel=1e-4)


@pytest.mark.parametrize("num_places", [20, 600])
def test_training_batch_of_long_history_is_bounded_and_unbiased(num_places):
    place = np.random.default_rng(0).integers(num_places, size=1500)
    table = pd.DataFrame({"user": 1, "place": place, "lat": place / 1000, "lon": 10.0, "split": "train"})
    sampler, rows = CheckinSampler(graphrec.build(table)), np.arange(1000, 1064)
    torch.manual_seed(0)
    batch, exact = sampler.sample_train(rows), get_counts(sampler.sample(rows))
    assert batch[types.VISIT].shape[0] <= 64 * visits.MAX_TRAIN_VISITS
    assert batch[types.HISTORY].shape[0] <= 64 * visits.MAX_TRAIN_CHECKINS
    assert batch[types.VISIT].is_target.sum() == sum(place[row] in place[:row] for row in rows)
    estimate = (-batch[types.VISIT].log_q).exp() @ get_counts(batch)
    np.testing.assert_allclose(estimate[:6], exact.sum(0)[:6], rtol=0.1)
