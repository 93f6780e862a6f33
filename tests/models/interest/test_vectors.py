import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.sessions import SessionSampler
from graphrec.models.interest.base import rescale_by_cluster
from graphrec.models.interest.clusters import ItemClusters
from graphrec.models.interest.knn import SessionKNN
from graphrec.models.interest.vectors import compute_dwell_attention, encode_sessions
from graphrec.transforms.clusters import NO_CLUSTER, compute_cluster_importance, update_clusters
from graphrec.transforms.cooccurrence import count_successors

IMPORTANCE = torch.tensor([0.5, 0.3, 0.2])


def index_sessions(*sessions):
    """Each session is a list of (item, time)."""
    session = np.repeat(np.arange(len(sessions)), [len(clicks) for clicks in sessions])
    item, time = np.concatenate(sessions).T
    sequences = SequenceIndex(session, time, item, np.ones(len(item), bool))
    return sequences, sequences.get_sequences(np.arange(len(sessions)))


@pytest.fixture(scope="module")
def create_batch():
    """Items 0 and 1 are in cluster 0, item 2 in cluster 1, item 3 in cluster 2, and item 4 in none."""
    dataset = graphrec.build(pd.DataFrame({"session": "s", "item": [*"abcde"]}), task="interest", shares=(1, 0, 0))
    clusters = ItemClusters(3)
    clusters.set_buffers(cluster=np.array([0, 0, 1, 2, NO_CLUSTER]))
    return lambda *sessions: clusters(SessionSampler(dataset).sample_history(*index_sessions(*sessions)))


def test_cluster_importance_paper_example_matches():
    """Three patterns of support 2/5, 2/5 and 1/5. The first cluster has 3/7, none and 2/3 of their clicks."""
    counts = np.array([[2, 1, 0, 1, 0], [1, 1, 0, 1, 0], [0, 1, 2, 0, 0], [0, 3, 1, 0, 0], [2, 0, 0, 0, 1]])
    session, cluster = np.divmod(np.repeat(np.arange(25), counts.ravel()), 5)
    expected = [3 / 7 * 2 / 5 + 2 / 3 * 1 / 5, (2 / 7 + 4 / 7) * 2 / 5, 3 / 7 * 2 / 5, 2 / 7 * 2 / 5, 1 / 3 * 1 / 5]
    assert compute_cluster_importance(session, cluster, 5) == pytest.approx(expected)
    assert compute_cluster_importance(session, cluster * 8, 40)[::8] == pytest.approx(expected)


def test_update_clusters_moves_only_new_and_distant_rows():
    """The centers are 0 and 10. Rows of negligible weight at 5.5 and 9 were in cluster 1, and the one at 6 is new."""
    x, weight = np.array([[0], [10], [5.5], [9], [6]], np.float32), np.array([1, 1, 1e-9, 1e-9, 1])
    assert update_clusters(x, weight, np.array([1, 0, 1, 1, NO_CLUSTER]), 2, seed=0).tolist() == [1, 0, 1, 0, 0]


def test_dwell_attention_equals_dwell_fraction(create_batch):
    batch = create_batch([(0, 0), (2, 10), (1, 40)], [(3, 7)], [(0, 5), (2, 5)], [(4, 0)], [(4, 0), (2, 9)])
    expected = [[4 / 7, 3 / 7, 0], [0, 0, 1], [0.5, 0.5, 0], [0, 0, 0], [0, 1, 0]]
    np.testing.assert_allclose(compute_dwell_attention(batch), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("representation", "dwell", "expected"),
    [("concept", False, [1, 0.3, 0]), ("concept", True, [4 / 7, 0.3 * 3 / 7, 0]), ("one-hot", False, [1, 1, 0])],
)
def test_encode_sessions_matches_hand_computed_vector(representation, dwell, expected, create_batch):
    vectors = encode_sessions(create_batch([(0, 0), (2, 10), (1, 40)]), IMPORTANCE, representation, dwell)
    np.testing.assert_allclose(vectors[0], expected, rtol=1e-6)


def test_encode_sessions_random_sums_item_vectors(create_batch):
    first, second, both = encode_sessions(
        create_batch([(0, 0)], [(1, 0)], [(1, 0), (0, 1)]), IMPORTANCE, "random", False
    )
    assert (first != second).all()
    torch.testing.assert_close(first + second, both)


def create_knn(count):
    knn = SessionKNN(count)
    knn.fit(*index_sessions([(0, 0), (1, 1), (1, 2)], [(1, 0), (2, 1)], [(3, 0)]))
    knn.set_interests(torch.tensor([[1.0, 0, 0], [0.5, 0.5, 0], [0, 0, 1]]))
    return knn


def test_knn_by_interests_weights_by_inverse_distance():
    query, far = torch.tensor([[1.0, 0, 0]]), 1 / (1 + 0.5**0.5)
    np.testing.assert_allclose(create_knn(1).score_by_interests(query)[0], [0.5, 0.5, 0, 0])
    expected = np.array([1, 1 + far, far, 0]) / (2 + 2 * far)
    np.testing.assert_allclose(create_knn(2).score_by_interests(query)[0], expected, rtol=1e-6)


def test_knn_tied_neighbors_are_all_included():
    np.testing.assert_allclose(
        create_knn(1).score_by_interests(torch.tensor([[0.75, 0.25, 0]]))[0], [0.25, 0.5, 0.25, 0]
    )


def test_knn_by_items_weights_by_cosine(create_batch):
    scores = create_knn(5).score_by_items(create_batch([(2, 0), (2, 1), (3, 2)], [(4, 0)]))
    half = 0.5**0.5
    np.testing.assert_allclose(scores, [np.array([0, half, half, 1]) / (1 + 2 * half), [0] * 4], rtol=1e-6)


def test_rescale_by_cluster_gives_geometric_mean():
    scores, cluster = torch.tensor([[0.1, 0.1, 0.4, 0.4]]), torch.tensor([0, 0, 1, NO_CLUSTER])
    np.testing.assert_allclose(rescale_by_cluster(scores, torch.tensor([[0.8, 0.1]]), cluster)[0], [0.2, 0.2, 0.2, 0.4])


def test_count_successors_simultaneous_clicks_do_not_follow_each_other():
    sequences, _ = index_sessions([(0, 0), (1, 0), (2, 5), (0, 9)], [(1, 0), (2, 1)])
    np.testing.assert_allclose(count_successors(sequences).toarray(), [[0.5, 0, 1], [0.5, 0, 2], [1, 0, 0]])
