"""The baselines. They share the clusters and samples of the interest forest."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.graph import GraphBatch
from graphrec.loader.sessions import CLICK, CLICK_SESSION, ITEM, SessionSampler
from graphrec.models.interest.base import (
    PAPER,
    InterestConfig,
    InterestModel,
    VectorConfig,
    VectorModel,
    pad_scores,
    sum_item_scores,
)
from graphrec.models.interest.interest_forest import DEEP_FOREST, InterestForest
from graphrec.models.interest.vectors import (
    CLICK_INTEREST,
    aggregate_paths,
    get_item_edges,
    get_recency_weight,
    normalize_rows,
    sum_by_cluster,
)
from graphrec.nn import MLP
from graphrec.transforms.cooccurrence import COSINE_SHRINKAGE
from graphrec.transforms.item_graphs import build_interaction_matrix, find_cosine_neighbors
from graphrec.transforms.statistics import DatasetStatistics

ONE_HOT = {"vectors": "one-hot", "importance": False, "dwell": False}  # The input of the paper's baselines.
PRIOR_WEIGHT = 1e-3  # Of the cluster importance, in the models that only count.


class LastCluster(InterestModel):
    """Predicts the cluster of the latest click that has one."""

    paper = PAPER

    def forward(self, batch: GraphBatch) -> Tensor:
        batch, age, session = self.clusters(batch), batch[CLICK].age, batch[CLICK_SESSION].adjacency.edge_index[1]
        click = batch[CLICK_INTEREST].adjacency.edge_index[0]
        min_age = age.new_zeros(batch.num_graphs).scatter_reduce(
            0, session[click], age[click], "amin", include_self=False
        )
        last = sum_by_cluster(batch, age == min_age[session])[0]
        return normalize_rows(last + PRIOR_WEIGHT * self.clusters.importance)


class UserCFConfig(InterestConfig):
    recommender: Literal["items"] = Field("items", description="Score items by the sessions nearest in items")
    num_neighbors: int = Field(500, ge=1, alias="neighbours", description="Nearest sessions that score the items")


class UserCF(InterestModel):
    """Session kNN on items. A cluster's score is the sum of its items' scores."""

    Settings = UserCFConfig
    paper = PAPER | {"recommender": "items"}
    chunk_size = 256  # Each session is compared with every training session.

    def forward(self, batch: GraphBatch) -> Tensor:
        scores = sum_item_scores(self.knn.score_by_items(batch), self.clusters.cluster, self.clusters.num_clusters)
        return normalize_rows(scores + PRIOR_WEIGHT * self.clusters.importance)


class ItemKNNConfig(InterestConfig):
    recommender: Literal["cosine"] = Field(  # type: ignore[assignment]
        "cosine", description="Score items by their cosine to the session's items"
    )
    num_neighbors: int = Field(100, ge=1, alias="neighbours", description="Most similar items that each item scores")
    use_self_loops: bool = Field(True, alias="self_loops", description="An item is its own neighbor, with cosine 1")


class ItemKNN(InterestModel):
    """Sums the cosine neighbors of the session's items, weighted by recency."""

    Settings = ItemKNNConfig
    chunk_size = 256  # Each session has a score for every item.

    def fit_recommender(self, sampler: SessionSampler) -> None:
        interactions = build_interaction_matrix(sampler.train_sequences)
        self.item_to_item.set_matrix(find_cosine_neighbors(interactions, self.config.num_neighbors, COSINE_SHRINKAGE))

    def score_neighbors(self, batch: GraphBatch, num_items: int) -> Tensor:
        edges = get_item_edges(batch, weight := get_recency_weight(batch))
        scores, (item, session) = pad_scores(aggregate_paths(edges, self.item_to_item), num_items), edges.edge_index
        return scores.index_put_((session, item), weight * self.config.use_self_loops, accumulate=True)

    def score_items(self, batch: GraphBatch, interests: Tensor, item_cluster: Tensor) -> Tensor:
        return self.score_neighbors(batch, len(item_cluster))

    def forward(self, batch: GraphBatch) -> Tensor:
        cluster = self.clusters.cluster
        scores = self.score_neighbors(batch, max(len(cluster), int(batch[ITEM].id.numpy().max(initial=0)) + 1))
        scores = sum_item_scores(scores, cluster, self.clusters.num_clusters)
        return normalize_rows(scores + PRIOR_WEIGHT * self.clusters.importance)


class RandomForest(InterestForest):
    """One random forest on the session vector."""

    paper = PAPER | ONE_HOT

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        single_forest = {"candidates": 0, "windows": [], "layers": 1, "forests": 1, "folds": 1}
        return super().defaults(statistics) | single_forest | {"importance": False, "trees": 50, "leaf": 5}


class GCForest(InterestForest):
    """Zhou and Feng's deep forest: scanning and the cascade on one-hot vectors."""

    paper = PAPER

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        return super().defaults(statistics) | DEEP_FOREST | ONE_HOT


class CNNConfig(VectorConfig):
    dim: int = Field(8, ge=1, description="Convolution filters")
    use_importance: bool = Field(False, alias="importance", description="Weight clusters by their importance")


class CNN(VectorModel):
    """A convolution along the session vector, then two dense layers."""

    Settings = CNNConfig
    paper = PAPER | ONE_HOT
    uses_gradients = True

    def __init__(self, statistics: DatasetStatistics, config: CNNConfig) -> None:
        super().__init__(statistics, config)
        self.convolution = nn.Conv1d(1, config.dim, 3, padding=1)
        self.dense = MLP(config.dim * self.clusters.num_clusters, 128, self.clusters.num_clusters, dropout=0.2)

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        return super().defaults(statistics) | {"batch_size": 256}

    def compute_logits(self, batch: GraphBatch) -> Tensor:
        vectors = self.encode_sessions(batch.apply(Tensor.cpu)).to(self.device)
        return self.dense(self.convolution(vectors.log1p().unsqueeze(1)).relu().flatten(1))

    def forward(self, batch: GraphBatch) -> Tensor:
        return torch.softmax(self.compute_logits(batch), 1).cpu()
