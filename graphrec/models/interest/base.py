"""What the interest models share: the clusters, and the step from interests to items."""

from collections.abc import Callable
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.graph import CSRAdjacency, EdgeList, GraphBatch
from graphrec.graph.sequence_index import IndexRanges, SequenceIndex
from graphrec.loader.sessions import SessionSampler
from graphrec.models.base import Model
from graphrec.models.config import ModelConfig
from graphrec.models.interest.clusters import ItemClusters
from graphrec.models.interest.knn import SessionKNN
from graphrec.models.interest.vectors import (
    Representation,
    aggregate,
    aggregate_paths,
    encode_sessions,
    get_item_edges,
    get_recency_weight,
    normalize_rows,
)
from graphrec.transforms.clusters import NO_CLUSTER
from graphrec.transforms.cooccurrence import count_successors
from graphrec.transforms.statistics import DatasetStatistics

ITEMS_PER_CLUSTER = 25
REPEAT_WEIGHT = 0.3  # Of a session's own items in the blend; the kNN and transition scores have weight 1.
PAPER = {"clusters": 100, "recommender": "interests"}


class InterestConfig(ModelConfig):
    num_clusters: int = Field(100, ge=2, alias="clusters", description="The k of k-means. Default: 1 per 25 items")
    max_history_length: int = Field(50, ge=1, alias="length", description="Latest clicks of a session that are read")
    max_samples: int = Field(100_000, ge=1, description="Latest clicks to train on, and latest sessions in the kNN")
    recommender: Literal["blend", "interests", "items"] = Field(
        "blend", description="Score items by a blend, or by the sessions nearest in predicted interests or in items"
    )
    num_neighbors: int = Field(100, ge=1, alias="neighbours", description="Nearest sessions that score the items")


class VectorConfig(InterestConfig):
    session_representation: Representation = Field("concept", alias="vectors", description="The session vector")
    use_importance: bool = Field(True, alias="importance", description="Weight clusters by their importance")
    use_dwell: bool = Field(True, alias="dwell", description="Weight clusters by their fraction of the dwell time")


class InterestModel(Model):
    """Maps session graphs to `[sessions, clusters]`: the distribution of the next click's cluster, on the CPU."""

    task = "interest"
    Settings: ClassVar[type[ModelConfig]] = InterestConfig
    uses_gradients = False
    chunk_size: ClassVar[int] = 2048  # Sessions per call of `forward`.

    def __init__(self, statistics: DatasetStatistics, config: InterestConfig) -> None:
        super().__init__(statistics, config)
        self.clusters = ItemClusters(max(2, min(config.num_clusters, statistics.num_catalog_items)))
        self.knn, self.item_to_item = SessionKNN(config.num_neighbors), CSRAdjacency()
        self.initial_clusters: np.ndarray | None = None

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        return {"clusters": int(np.clip(statistics.num_catalog_items // ITEMS_PER_CLUSTER, 2, 100))}

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Move only what the trainer updates: a GPU sums in no fixed order, and rounding can flip a tree's decision."""
        for module in self.children():
            if self.uses_gradients and list(module.parameters()):
                module._apply(fn, recurse)
        return self

    def prepare_warm_start(self, dataset: Dataset, previous: Self, previous_dataset: Dataset) -> None:
        """Start from the previous clusters, so that they keep their ids."""
        cluster = previous.clusters.cluster.numpy()
        index = previous_dataset.nodes["item"].find_indices(dataset.nodes["item"].ids)
        self.initial_clusters = np.where(
            (index >= 0) & (index < len(cluster)), cluster.take(index, mode="clip"), NO_CLUSTER
        )

    def warm_start_from(self, previous: Self) -> None:
        """Everything but the cluster ids is fitted again."""

    def create_sampler(self, dataset: Dataset) -> SessionSampler:
        return SessionSampler(dataset, self.config.max_history_length, self.config.max_samples, self.chunk_size)

    def fit(self, dataset: Dataset) -> None:
        sampler = self.create_sampler(dataset)
        if not len(sampler.train_samples):
            raise InputError("No session has two training clicks at different times. Check `session` and `time`.")
        self.clusters.fit(dataset, sampler.train_sequences, self.config.seed, self.initial_clusters)
        self.fit_on_clusters(sampler)

    def fit_on_clusters(self, sampler: SessionSampler) -> None:
        """Fit everything but the clusters."""
        self.fit_recommender(sampler)
        if not self.uses_gradients:
            self.fit_decoder(sampler)
            self.fit_knn_interests(sampler)

    def fit_recommender(self, sampler: SessionSampler) -> None:
        """Fit the edges that `score_items` reads."""
        if self.config.recommender != "ranker":
            self.knn.fit(sampler.train_sequences, sampler.latest_sessions)
        if self.config.recommender == "blend":
            counts = count_successors(sampler.train_sequences)
            self.item_to_item.set_matrix(counts.multiply(1 / (counts.sum(1)[:, None] + 1)))

    def fit_decoder(self, sampler: SessionSampler) -> None:
        """Fit the parts that map a session to its interest distribution."""

    def fit_knn_interests(self, sampler: SessionSampler) -> None:
        """Predict the interests of the training sessions, once the model is trained."""
        if self.config.recommender == "interests":
            self.knn.set_interests(self.predict_interests(sampler, sampler.train_sequences, sampler.latest_sessions))

    @torch.no_grad()
    def predict_interests(self, sampler: SessionSampler, sequences: SequenceIndex, history: IndexRanges) -> Tensor:
        return torch.cat([self(batch) for batch in sampler.sample_chunks(sequences, history)])

    def score_items(self, batch: GraphBatch, interests: Tensor, item_cluster: Tensor) -> Tensor:
        """Return `[sessions, len(item_cluster)]` from the output of `forward`."""
        if self.config.recommender == "interests":
            return pad_scores(self.knn.score_by_interests(interests), len(item_cluster))
        if self.config.recommender == "items":
            return pad_scores(self.knn.score_by_items(batch), len(item_cluster))
        weight = get_recency_weight(batch)
        edges = get_item_edges(batch, weight)
        scores = self.knn.score_by_items(batch, weight) + normalize_rows(aggregate_paths(edges, self.item_to_item))
        scores, (item, session) = pad_scores(scores, len(item_cluster)), edges.edge_index
        total = aggregate(weight.unsqueeze(1), EdgeList.from_index(session, len(scores)))[session, 0]
        scores.index_put_((session, item), REPEAT_WEIGHT * weight / total, accumulate=True)
        return rescale_by_cluster(normalize_rows(scores), interests, item_cluster)


class VectorModel(InterestModel):
    """A model that reads the paper's session vectors."""

    @property
    def importance(self) -> Tensor:
        return self.clusters.importance if self.config.use_importance else torch.ones(self.clusters.num_clusters)

    def encode_sessions(self, batch: GraphBatch) -> Tensor:
        config = self.config
        return encode_sessions(self.clusters(batch), self.importance, config.session_representation, config.use_dwell)


def rescale_by_cluster(scores: Tensor, interests: Tensor, item_cluster: Tensor) -> Tensor:
    """Scale each cluster's total of `scores` to its geometric mean with the cluster's predicted probability."""
    factor = (interests / sum_item_scores(scores, item_cluster, interests.size(1)).clamp(min=1e-9)).sqrt()
    return scores * pad(factor, (0, 1), value=1.0)[:, item_cluster]  # NO_CLUSTER indexes the padding.


def sum_item_scores(scores: Tensor, item_cluster: Tensor, num_clusters: int) -> Tensor:
    """Map `[sessions, items]` to `[sessions, clusters]`."""
    item = torch.nonzero(item_cluster[: scores.size(1)] != NO_CLUSTER)[:, 0]
    return aggregate(scores.T, EdgeList(torch.stack([item, item_cluster[item]]), num_clusters)).T.contiguous()


def pad_scores(scores: Tensor, num_items: int) -> Tensor:
    return pad(scores, (0, num_items - scores.size(1)))
