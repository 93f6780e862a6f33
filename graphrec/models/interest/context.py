"""Further features of the session -> cluster edges: item graph messages, repeats, elapsed time and trends."""

import numpy as np
import torch
from torch import Tensor, nn

from graphrec.graph import CSRAdjacency, GraphBatch
from graphrec.graph.csr import DynamicBufferModule
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.sessions import CLICK
from graphrec.models.interest.clusters import ItemClusters
from graphrec.models.interest.vectors import (
    aggregate_paths,
    find_repeats,
    gather_items,
    get_click_items,
    get_item_edges,
    get_recency_weight,
    sum_by_cluster,
    sum_by_session,
)
from graphrec.transforms.cooccurrence import ItemGraph

TIME_SCALES = (0.25, 1, 10)  # Of the decay with elapsed time, in median gaps between clicks.


class ClusterContext(DynamicBufferModule):
    """Maps session graphs to a list of `[sessions, clusters]` edge features and one of `[sessions, 1]` features."""

    item_features: Tensor  # [items, 2]: log clicks and repeat rate.
    cluster_features: Tensor  # [3, clusters]: size, recent popularity and its ratio to the overall one.
    median_gap: Tensor  # [1]

    def __init__(self, use_dwell: bool) -> None:
        super().__init__("item_features", "cluster_features", "median_gap")
        self.use_dwell = use_dwell
        self.item_to_cluster = nn.ModuleList(CSRAdjacency() for _ in range(4))

    def fit(self, sequences: SequenceIndex, clusters: ItemClusters, graph: ItemGraph) -> None:
        membership, relations = clusters.get_membership(len(graph.clicks)), graph.relations
        one_hop = relations.window @ membership
        matrices = [
            one_hop,
            relations.window @ one_hop,
            relations.successor @ membership,
            relations.recent @ membership,
        ]
        for adjacency, matrix in zip(self.item_to_cluster, matrices, strict=True):
            adjacency.set_matrix(matrix)  # type: ignore[operator]
        overall, recent, _ = graph.popularity.T @ membership + 1e-4
        gaps = np.diff(sequences.time)[np.diff(sequences.sequence_id) == 0]
        self.set_buffers(
            item_features=np.stack([np.log1p(graph.clicks), graph.repeat_rate], 1, dtype=np.float32),
            cluster_features=np.stack([membership.sum(0), recent, recent / overall], dtype=np.float32),
            median_gap=np.array([np.median(gaps[gaps > 0]) if gaps.any() else 1], np.float32),
        )

    def forward(self, batch: GraphBatch) -> tuple[list[Tensor], list[Tensor]]:
        clicks, recency, is_repeat = batch[CLICK], get_recency_weight(batch), find_repeats(batch).float()
        is_last, is_previous = (clicks.age == 0).float(), (clicks.age == 1).float()
        item_features = gather_items(self.item_features, get_click_items(batch))
        values = [clicks.age == 2, 1 - is_repeat, recency * is_repeat, *(item_features.T * recency)]
        if self.use_dwell:
            values += [torch.exp(-clicks.elapsed / (scale * self.median_gap)) for scale in TIME_SCALES]
        edge_features = [
            *sum_by_cluster(batch, *values),
            *self.cluster_features.unsqueeze(1).expand(-1, batch.num_graphs, -1),
        ]
        for weight in (is_last, recency):
            edges = get_item_edges(batch, weight)
            edge_features += [aggregate_paths(edges, adjacency) for adjacency in self.item_to_cluster]
        values = [is_repeat, is_repeat * is_last, is_repeat * is_previous, *(item_features.T * is_last)]
        return edge_features, list(sum_by_session(batch, torch.stack(values, 1)).split(1, 1))
