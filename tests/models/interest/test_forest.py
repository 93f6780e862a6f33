import itertools

import numpy as np
import pytest
import torch
from safetensors.torch import load, save

from graphrec.errors import InputError
from graphrec.models.interest.cascade import Cascade, Scanning
from graphrec.models.interest.forest import Forest, TrainingData, create_estimator


def generate_noise(samples, length, classes):
    """Labels are independent of the features."""
    rng = np.random.default_rng(0)
    features = torch.from_numpy(rng.random((samples, 1, length), np.float32))
    return TrainingData(features, rng.integers(classes, size=(samples, 1)), np.ones(samples), np.arange(samples) % 3)


def create_estimators():
    return (create_estimator(seed % 2, num_trees=2, min_samples_leaf=1, seed=seed) for seed in itertools.count())


@pytest.mark.parametrize("random_splits", [0, 1, 10])
def test_forest_after_save_and_load_matches_scikit_learn(random_splits):
    data = generate_noise(300, 4, 3)
    rows = data.features[:, 0].numpy()
    reference = create_estimator(random_splits, num_trees=7, min_samples_leaf=2, seed=0).fit(rows, 2 * data.label[:, 0])
    original, loaded = Forest(), Forest()
    original.load_estimators([reference], num_classes=6)
    loaded.load_state_dict(load(save(original.state_dict())))
    thresholds = np.concatenate([tree.tree_.threshold for tree in reference.estimators_]).astype(np.float32)
    rows = np.concatenate([rows, np.tile(thresholds[:, None], 4)])  # Rounding to float32 could flip these.
    scores = loaded(torch.from_numpy(rows).unsqueeze(1))[:, 0].numpy()
    np.testing.assert_allclose(scores[:, ::2], reference.predict_proba(rows), atol=1e-6)
    assert not scores[:, 1::2].any()


def test_forest_out_of_fold_on_noise_scores_at_chance():
    data, forest = generate_noise(300, 4, 2), Forest()
    forest.fit(data, 2, create_estimator(1, num_trees=5, min_samples_leaf=1, seed=0))
    assert (forest(data.features).argmax(2).numpy() == data.label).mean() == 1
    assert (forest(data.features, data.fold).argmax(2).numpy() == data.label).mean() < 0.6


def test_scanning_paper_sizes_gives_910_features():
    data, scanning, class_weight = generate_noise(12, 100, 5), Scanning([10], stride=1), torch.arange(1.0, 6.0)
    scanning.fit(data, 5, create_estimators())
    scanned = scanning(data.features, class_weight)
    assert scanned.shape == (12, 1, 910)
    torch.testing.assert_close((scanned.view(12, -1, 5) / class_weight).sum(2), torch.ones(12, 182))


def test_get_windows_uneven_length_covers_whole_vector():
    vector = torch.arange(5.0).view(1, 1, 5)
    assert Scanning([2], None).get_windows(vector, 2).tolist() == [[[0, 1], [2, 3], [3, 4]]]
    assert Scanning([9], None).get_windows(vector, 9).tolist() == [[[0, 1, 2, 3, 4]]]


def test_cascade_truncated_equals_earlier_depth():
    data, cascade, class_weight = generate_noise(60, 4, 3), Cascade(3, 2), torch.ones(3)
    scores = [cascade(data.features, class_weight) for _ in cascade.fit_levels(data, class_weight, create_estimators())]
    assert not torch.equal(scores[1], scores[2])
    cascade.truncate(2)
    assert torch.equal(cascade(data.features, class_weight), scores[1])


def test_scanning_beyond_available_memory_raises():
    with pytest.raises(InputError, match="stride"):
        Scanning([10], stride=1).validate_memory(torch.zeros(1, 1, 1000).expand(10**8, 1, 1000), num_classes=1000)


@pytest.mark.parametrize("depth", [1, 2])
def test_cascade_class_weight_scales_only_forwarded_vectors(depth):
    data, cascade, class_weight = generate_noise(60, 4, 3), Cascade(depth, 2), torch.tensor([0.7, 0.2, 0.1])
    list(cascade.fit_levels(data, class_weight, create_estimators()))
    features = data.features
    if depth == 2:
        features = torch.cat([features, (cascade.levels[0](features) * class_weight).flatten(2)], 2)
    torch.testing.assert_close(cascade(data.features, class_weight), cascade.levels[-1](features).mean(2))
