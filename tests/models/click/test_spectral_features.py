import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.codes import FIRST_VALUE
from graphrec.models.click.spectral import SpectralEncoder
from graphrec.transforms.fields import gather_row_values
from graphrec.transforms.spectral import NUM_COMPONENTS, compute_spectral_features

# With edge features, a model without spectral features also reaches the optimal AUC of 0.75 on this table.
SETTINGS = {"dim": 8, "members": 1, "epochs": 6, "edge_features": False}


def create_table(rows=9000, users=1500):
    """Each user interacts with one of 10 item clusters. Even clusters click in the morning, and odd ones later."""
    rng = np.random.default_rng(0)
    user, shared = rng.integers(users, size=rows), rng.random(rows) < 0.5
    item = np.where(shared, 100 + rng.integers(3, size=rows), user % 10 * 10 + rng.integers(10, size=rows))
    morning = rng.random(rows) < 0.5
    label = rng.random(rows) < np.where(morning == (user % 2 == 0), 0.75, 0.25)
    return pd.DataFrame({"user": user, "item": item, "morning": morning, "label": label})


def test_spectral_features_equal_dense_svd():
    dataset = graphrec.build(create_table(600, 30))
    rows = np.flatnonzero(dataset.events.is_trainable)
    user, item = (dataset.nodes[role].codes.single[getattr(dataset.events, role)[rows], 0] for role in ("user", "item"))
    features = compute_spectral_features(dataset, rows)
    adjacency = np.zeros([len(x) for x in features])
    np.add.at(adjacency, (user, item), 1)
    adjacency[:FIRST_VALUE] = adjacency[:, :FIRST_VALUE] = 0
    left, singular_values, _ = np.linalg.svd(
        adjacency / np.sqrt((adjacency.sum(1, keepdims=True) + 1) * (adjacency.sum(0) + 5))
    )
    expected = (left * singular_values)[FIRST_VALUE:, 1 : NUM_COMPONENTS + 1]
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(
        features[0][FIRST_VALUE:] @ features[0][FIRST_VALUE:].T, expected @ expected.T, atol=1e-3
    )
    assert features[0][:FIRST_VALUE].abs().max() < 0.01


def test_spectral_features_without_edges_are_zero():
    dataset = graphrec.build(create_table(600, 30))
    assert not torch.cat(compute_spectral_features(dataset, np.arange(0))).any()


def test_warm_start_rotates_new_features_into_previous_basis():
    torch.manual_seed(0)
    vectors, rotation = torch.randn(100, NUM_COMPONENTS), torch.linalg.qr(torch.randn(NUM_COMPONENTS, NUM_COMPONENTS)).Q
    previous, encoder = SpectralEncoder(80, 4), SpectralEncoder(100, 4)
    previous.vectors, encoder.vectors = vectors[:80], vectors @ rotation
    encoder.warm_start_from(previous)
    torch.testing.assert_close(encoder.vectors, vectors, atol=1e-4, rtol=0)
    torch.testing.assert_close(encoder(torch.arange(80)), previous(torch.arange(80)))


@pytest.fixture(scope="module")
def run():
    return graphrec.train(create_table(), **SETTINGS)


def test_spectral_features_sparse_users_improve_auc(run):
    baseline = graphrec.train(create_table(), profiles=False, **SETTINGS)
    assert run.metrics["auc"] > baseline.metrics["auc"] + 0.02


def test_embeddings_include_spectral_features(run):
    nodes = run.model.states.embedding(gather_row_values(run.dataset, np.arange(5)))
    exported = run.embeddings("user").iloc[run.dataset.events.user[:5], 1:]
    np.testing.assert_allclose(exported, nodes[:, 0].detach(), atol=1e-6)
