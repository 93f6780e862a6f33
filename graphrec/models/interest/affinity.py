"""The features of the session -> cluster edges that the default model classifies."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from graphrec.graph import CSRAdjacency, EdgeList, GraphBatch
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.sessions import CLICK
from graphrec.models.interest.clusters import ItemClusters
from graphrec.models.interest.context import ClusterContext
from graphrec.models.interest.vectors import (
    aggregate_paths,
    compute_dwell_attention,
    get_click_items,
    get_item_edges,
    get_recency_weight,
    normalize_rows,
    sum_by_cluster,
    sum_by_session,
)
from graphrec.transforms.cooccurrence import ItemGraph, count_successors

PSEUDO_COUNT = 5  # Shrinks an item's transitions towards those of its cluster.


class Candidates(NamedTuple):
    cluster: Tensor  # [sessions, candidates]
    features: Tensor  # [sessions, candidates, features]
    remainder: Tensor  # [sessions, clusters]: the distribution over the clusters that are not candidates.

    def to_distribution(self, probability: Tensor) -> Tensor:
        """Extend the `probability` of each candidate to all clusters."""
        remainder = self.remainder * (1 - probability.sum(1, keepdim=True)).clamp(min=0.01)
        return normalize_rows(remainder.scatter(1, self.cluster, probability + 1e-6))


class ClusterAffinity(nn.Module):
    """Retrieves each session's candidate clusters along the transitions counted in training, and describes them."""

    def __init__(self, num_candidates: int, use_dwell: bool, use_context: bool) -> None:
        super().__init__()
        self.num_candidates, self.use_dwell = num_candidates, use_dwell
        self.item_to_cluster, self.cooccurrence, self.cluster_to_cluster = (CSRAdjacency() for _ in range(3))
        self.context = ClusterContext(use_dwell) if use_context else None

    def fit(self, sequences: SequenceIndex, clusters: ItemClusters, graph: ItemGraph) -> None:
        if self.context is not None:
            self.context.fit(sequences, clusters, graph)
        membership = clusters.get_membership(len(graph.clicks))
        transitions, successors = count_successors(sequences, 1) @ membership, count_successors(sequences)
        self.item_to_cluster.set_matrix(transitions)
        self.cluster_to_cluster.set_matrix(membership.T @ transitions)
        self.cooccurrence.set_matrix((successors + successors.T) @ membership)

    def forward(self, batch: GraphBatch, prior: Tensor) -> Candidates:
        age, item, recency = batch[CLICK].age, get_click_items(batch), get_recency_weight(batch)
        is_last, is_previous = (age == 0).float(), (age == 1).float()
        count, recent, last, previous = sum_by_cluster(batch, torch.ones_like(recency), recency, is_last, is_previous)
        recent, last, previous = normalize_rows(recent), normalize_rows(last), normalize_rows(previous)
        last_edges = EdgeList(last.nonzero().T.flip(0), len(last), last[last > 0])
        from_cluster = normalize_rows(aggregate_paths(last_edges, self.cluster_to_cluster) + prior)
        transitions = aggregate_paths(get_item_edges(batch, is_last), self.item_to_cluster)
        from_item = normalize_rows(transitions + PSEUDO_COUNT * from_cluster)
        click_edges = EdgeList(torch.stack([item, torch.arange(len(item))]), len(item))
        cooccurrence = normalize_rows(aggregate_paths(click_edges, self.cooccurrence) + prior)
        from_session = normalize_rows(sum_by_session(batch, cooccurrence, recency))
        score = recent + from_item + from_session

        edge_features = [count, count * prior, normalize_rows(count), recent, last, previous, prior.expand_as(count)]
        edge_features += [from_cluster, from_item, sum_by_session(batch, cooccurrence, is_last), from_session, score]
        edge_features += [score - score.amax(1, keepdim=True), score - (score * last).sum(1, keepdim=True)]
        session_features = [x.sum(1, keepdim=True) for x in (count, count.sign(), transitions, count * last)]
        if self.use_dwell:
            edge_features.append(compute_dwell_attention(batch))
            session_features.append(sum_by_session(batch, batch[CLICK].dwell.unsqueeze(1), is_previous))
        if self.context is not None:
            context_edge_features, context_session_features = self.context(batch)
            edge_features += context_edge_features
            session_features += context_session_features
        best = score.argsort(dim=1, descending=True, stable=True)[:, : self.num_candidates]
        features = [x.gather(1, best) for x in edge_features] + [x.expand(best.shape) for x in session_features]
        return Candidates(best, torch.stack(features, 2), normalize_rows(score.scatter(1, best, 0.0)))
