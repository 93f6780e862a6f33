"""Interests: the fitted item -> cluster edges."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from graphrec.data.dataset import Dataset
from graphrec.graph import CSRAdjacency, EdgeList, EdgeStore, GraphBatch, NodeStore
from graphrec.graph.csr import DynamicBufferModule, build_csr
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.sessions import ATTRIBUTE, ATTRIBUTE_ITEM, CLICK_SESSION, ITEM, ITEM_CLICK
from graphrec.models.interest.vectors import CLICK_INTEREST, INTEREST, aggregate_paths
from graphrec.transforms.clusters import (
    NO_CLUSTER,
    build_attribute_matrix,
    compute_cluster_importance,
    embed_items,
    fit_k_means,
    update_clusters,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class ItemClusters(DynamicBufferModule):
    """Adds interest nodes to session graphs, and an edge from each click to the interest of its item's cluster."""

    cluster: Tensor  # [items at training]
    importance: Tensor  # [clusters]

    def __init__(self, num_clusters: int) -> None:
        super().__init__("cluster", "importance")
        self.num_clusters = num_clusters
        self.attribute_to_cluster = CSRAdjacency()  # The evidence of a value for each cluster.

    def fit(
        self,
        dataset: Dataset,
        sequences: SequenceIndex,
        seed: int,
        initial: np.ndarray | None = None,
        num_starts: int = 3,
    ) -> None:
        """Keep the numbering of `initial`, each item's earlier cluster, or else number by descending importance."""
        items, item = np.unique(sequences.item, return_inverse=True)
        session = np.unique(sequences.sequence_id, return_inverse=True)[1]
        attributes = build_attribute_matrix(dataset, items)
        x, clicks = embed_items(session, item, attributes, seed), np.bincount(item)
        if initial is None:
            labels = fit_k_means(x, clicks, min(self.num_clusters, len(items)), seed, num_starts)
        else:
            labels = update_clusters(x, clicks, initial[items], self.num_clusters, seed)
        importance = compute_cluster_importance(session, labels[item], self.num_clusters)
        order = np.argsort(-importance, kind="stable") if initial is None else np.arange(self.num_clusters)
        cluster = np.full(max(dataset.nodes["item"].num_catalog_nodes, items[-1] + 1), NO_CLUSTER)
        if initial is not None:  # An item without training clicks keeps its cluster.
            cluster = np.where(initial < self.num_clusters, initial, NO_CLUSTER)[: len(cluster)]
        cluster[items] = order.argsort()[labels]
        self.set_buffers(cluster=cluster, importance=importance[order])
        self.fit_attribute_edges(attributes, self.get_membership(len(cluster))[items])

    def fit_attribute_edges(self, attributes: "csr_array", membership: "csr_array") -> None:
        """Weight the fraction of a value's items in a cluster by its log lift, so that a common value says little."""
        edges, prior = (attributes.T @ membership).tocoo(), membership.mean(0)
        totals, num_items = attributes.sum(0), attributes.sign().sum(0)
        lift = edges.data / totals[edges.row] / prior[edges.col]
        edges.data *= np.log(lift).clip(min=1e-3) / (num_items[edges.row] + 1)
        self.attribute_to_cluster.set_matrix(edges)

    def get_membership(self, num_items: int) -> "csr_array":
        """Return the `[num_items, clusters]` edges of the first items to their fitted clusters."""
        cluster = self.cluster.numpy()[:num_items]
        item = np.flatnonzero(cluster != NO_CLUSTER)
        return build_csr(item, cluster[item], (num_items, self.num_clusters))

    def assign(self, batch: GraphBatch) -> Tensor:
        """Return each item node's cluster. An item without training clicks gets it from its attribute values."""
        ids = batch[ITEM].id
        cluster = torch.where(ids < len(self.cluster), self.cluster[ids.clamp(max=len(self.cluster) - 1)], NO_CLUSTER)
        edges = batch[ATTRIBUTE_ITEM].adjacency.edge_index
        attribute, item = edges[:, cluster[edges[1]] == NO_CLUSTER]
        if len(item):
            items, item = item.unique(return_inverse=True)
            value_edges = EdgeList(torch.stack([batch[ATTRIBUTE].id[attribute], item]), len(items))
            score, best = aggregate_paths(value_edges, self.attribute_to_cluster).max(1)
            cluster[items] = torch.where(score > 0, best, NO_CLUSTER)
        return cluster

    def forward(self, batch: GraphBatch) -> GraphBatch:
        cluster = batch[ITEM_CLICK].adjacency.gather(self.assign(batch))
        click, session = batch[CLICK_SESSION].adjacency.edge_index
        edge_index = torch.stack([click, session * self.num_clusters + cluster])[:, cluster != NO_CLUSTER]
        nodes = {INTEREST: NodeStore(batch.num_graphs, self.num_clusters)}
        edges = {CLICK_INTEREST: EdgeStore(EdgeList(edge_index, batch.num_graphs * self.num_clusters))}
        return replace(batch, nodes=batch.nodes | nodes, edges=batch.edges | edges)
