import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import haversine_distances

from graphrec.graph.geo import EARTH_RADIUS_KM, compute_pairwise_km, haversine_km, to_unit_vectors
from graphrec.models.place.base import compute_distances


@pytest.mark.parametrize(
    ("a", "b", "km"),
    [
        ((0, 0), (1, 0), 111.195),
        ((0, 179.5), (0, -179.5), 111.195),
        ((90, 0), (90, 77), 0),
        ((30, 10), (-30, -170), 20_015.114),
        ((np.nan, np.nan), (0, 0), np.nan),
    ],
)
def test_distance_known_points_equals_known_value(a, b, km):
    points = to_unit_vectors(np.array([a, b]))
    assert haversine_km(np.array(a), np.array(b)) == pytest.approx(km, abs=1e-2, nan_ok=True)
    for pairs in (compute_pairwise_km(points, points), compute_distances(*torch.tensor(np.stack([points] * 2)))):
        assert pairs[0, 1].item() == pytest.approx(km, abs=1e-2, nan_ok=True)


@pytest.mark.parametrize("half_width", [1e-3, 1, 40])
def test_distance_at_any_scale_equals_scikit_learn(half_width):
    degrees = (40.7, -74) + np.random.default_rng(0).uniform(-half_width, half_width, (50, 2))
    expected = haversine_distances(np.radians(degrees)) * EARTH_RADIUS_KM
    points = to_unit_vectors(degrees)
    np.testing.assert_allclose(haversine_km(degrees[:, None], degrees), expected, atol=1e-6)
    for pairs in (compute_pairwise_km(points, points), compute_distances(*torch.tensor(np.stack([points] * 2)))):
        np.testing.assert_allclose(pairs, expected, rtol=1e-5, atol=1e-4)
        assert not pairs.diagonal().any()


def test_compute_distances_within_meters_is_independent_of_summation_order():
    points = torch.from_numpy(to_unit_vectors((40.7, -74) + np.random.default_rng(0).uniform(-2e-5, 2e-5, (50, 2))))
    reordered = points.flip(1)
    torch.testing.assert_close(
        compute_distances(points, points), compute_distances(reordered, reordered), atol=1e-8, rtol=0
    )
