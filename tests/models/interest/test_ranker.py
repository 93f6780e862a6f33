import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.graph.csr import build_csr
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.sessions import SessionSampler
from graphrec.models.interest.clusters import ItemClusters
from graphrec.models.interest.context import ClusterContext
from graphrec.models.interest.ranker import NUM_FEATURES, ItemCandidates, ItemRanker, ItemRetriever
from graphrec.models.interest.vectors import find_repeats
from graphrec.transforms.cooccurrence import build_item_graph


def index_sessions(*sessions):
    """Each session is a list of (item, time)."""
    session = np.repeat(np.arange(len(sessions)), [len(clicks) for clicks in sessions])
    item, time = np.concatenate(sessions).T
    sequences = SequenceIndex(session, time, item, np.ones(len(item), bool))
    return sequences, sequences.get_sequences(np.arange(len(sessions)))


SEQUENCES = index_sessions([(0, 0), (0, 10), (1, 20)], [(1, 30), (2, 40)], [(3, 50)])[0]
ITEM_CLUSTER = torch.tensor([0, 0, 1, 2, -1])


@pytest.fixture(scope="module")
def graph():
    return build_item_graph(SEQUENCES, 10)


@pytest.fixture(scope="module")
def clusters():
    clusters = ItemClusters(3)
    clusters.set_buffers(cluster=ITEM_CLUSTER.numpy())
    return clusters


@pytest.fixture(scope="module")
def create_batch():
    dataset = graphrec.build(pd.DataFrame({"session": "s", "item": [*"abcde"]}), task="interest", shares=(1, 0, 0))
    return lambda *sessions: SessionSampler(dataset).sample_history(*index_sessions(*sessions))


def test_build_item_graph_matches_hand_computed_edges(graph):
    relations = graph.relations
    np.testing.assert_allclose(relations.successor.toarray()[:2, :3], [[0, 1 / 2, 0], [0, 0, 1 / 2]])
    window = [[0, 1.5 / 2.5, 0], [1.5 / 3.5, 0, 1 / 3.5], [0, 1 / 2, 0]]
    np.testing.assert_allclose(relations.window.toarray()[:3, :3], window, rtol=1e-6)
    np.testing.assert_allclose(relations.two_hop.toarray()[0], [0, 0, 0.6 / 3.5, 0], rtol=1e-6)
    assert relations.recent[1, 2] > relations.recent[1, 0]
    np.testing.assert_allclose(graph.popularity[:, 0], [2 / 6, 2 / 6, 1 / 6, 1 / 6])
    assert graph.popularity[:, 2].argmax() == 3
    assert graph.repeat_rate[0] == pytest.approx(1.3 / 4)


def test_find_repeats_ignores_simultaneous_clicks_and_other_sessions(create_batch):
    batch = create_batch([(0, 0), (0, 0), (1, 1), (0, 2)], [(1, 5)])
    assert find_repeats(batch).tolist() == [False, False, False, True, False]


@pytest.mark.parametrize("use_dwell", [True, False])
def test_cluster_context_reads_durations_only_with_dwell(use_dwell, graph, clusters, create_batch):
    context = ClusterContext(use_dwell)
    context.fit(SEQUENCES, clusters, graph)
    features = torch.stack(context(clusters(create_batch([(0, 0), (2, 10)], [(0, 0), (2, 30)])))[0])
    is_different = (features[:, 0] != features[:, 1]).any(1)
    assert is_different.sum() == 3 * use_dwell
    if use_dwell:  # The median gap is 10.
        np.testing.assert_allclose(features[is_different][1, :, 0], np.exp([-1, -3]), rtol=1e-6)


@pytest.mark.parametrize(("exclude_seen", "expected"), [(False, [0, 1, 2, 3, 4]), (True, [1, 2, 3])])
def test_item_retriever_follows_graph_interests_and_own_items(exclude_seen, expected, graph, clusters, create_batch):
    """Item 1 is one hop from item 0, item 2 two hops, item 3 in the predicted cluster, and item 4 new."""
    retriever = ItemRetriever(exclude_seen, True)
    retriever.fit(clusters, graph, np.zeros((4, 1), np.float32))
    candidates = retriever(create_batch([(4, 0), (0, 1)]), torch.tensor([[0.0, 0, 1]]), ITEM_CLUSTER)
    assert candidates.item.tolist() == expected
    assert candidates.features.shape == (len(expected), NUM_FEATURES)
    assert candidates.features.min() >= 0


def test_item_ranker_learns_planted_feature_and_ranks_candidates_first():
    torch.manual_seed(0)
    features, ranker = torch.rand(2000, NUM_FEATURES), ItemRanker()
    ranker.fit(features.clone(), (features[:, 7] > 0.5).float(), torch.ones(2000), seed=0)
    query = torch.full((2, NUM_FEATURES), 0.5)
    query[:, 7] = torch.tensor([0.2, 0.9])
    retrieval = build_csr(0, np.arange(4), (1, 5), [9, 8, 1, 2])
    scores = ranker(ItemCandidates(np.zeros(2, int), np.arange(2), query, retrieval))[0]
    assert scores.argsort(descending=True).tolist() == [1, 0, 3, 2, 4]
