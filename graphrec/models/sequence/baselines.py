"""The next-item models without gradients: counts, and weighted sums along a fitted item -> item graph."""

from typing import TYPE_CHECKING, Any, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from graphrec.codes import FIRST_VALUE
from graphrec.data.dataset import Dataset
from graphrec.graph import CSRAdjacency, EdgeList, FieldValues, GraphBatch
from graphrec.graph.event_types import ITEM, ITEM_TO_QUERY
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.models.config import ModelConfig, RankingConfig
from graphrec.models.sequence.base import NextItemModel
from graphrec.nn import PathAggregation
from graphrec.transforms.item_graphs import build_interaction_matrix, find_cosine_neighbors, fit_ease
from graphrec.transforms.statistics import DatasetStatistics

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Popularity(NextItemModel):
    """An item's vector is its training count, and every state is 1."""

    Settings: ClassVar[type[ModelConfig]] = RankingConfig
    uses_gradients = False
    counts: Tensor

    def __init__(self, statistics: DatasetStatistics, config: Any) -> None:
        super().__init__(statistics, config)
        self.register_buffer("counts", torch.tensor(statistics.item_fields.counts[0]).float())

    def get_sampler_options(self) -> dict[str, Any]:
        return {"max_history_length": 1, "num_recent_items": 1}

    def encode_items(self, items: FieldValues) -> Tensor:
        code = items.single[:, :1]
        return self.counts[code] * (code >= FIRST_VALUE)

    def encode(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        return self.counts.new_ones(batch.num_graphs, 1), self.encode_items(batch[ITEM].values)


class HistoryConfig(RankingConfig):
    max_history_length: int = Field(2000, ge=1, alias="length", description="Latest events per prediction")
    recency_decay: float = Field(1.0, gt=0, le=1, alias="decay", description="Weight of an event per later instant")


class ItemKNNConfig(HistoryConfig):
    recency_decay: float = Field(0.7, gt=0, le=1, alias="decay", description="Weight of an event per later instant")
    num_neighbors: int = Field(100, ge=1, alias="neighbors", description="Edges per item")
    shrinkage: float = Field(20.0, ge=0, description="Added to an item's number of users, in the cosine's denominator")


class EASEConfig(HistoryConfig):
    num_neighbors: int = Field(500, ge=1, alias="neighbors", description="Edges per item")
    l2: float = Field(200.0, ge=0.01, alias="prior", description="Ridge penalty")
    max_items: int = Field(16_000, ge=1, le=40_000, description="The most frequent items, which alone get edges")


class ItemGraphModel(Popularity):
    """Sums the paths query <- earlier item -> item. Popularity, scaled to below `tie_score`, breaks ties."""

    tie_score: ClassVar[float] = 1e-5

    def __init__(self, statistics: DatasetStatistics, config: HistoryConfig) -> None:
        super().__init__(statistics, config)
        self.counts *= self.tie_score / (self.counts.max() + 1)
        self.adjacency, self.paths = CSRAdjacency(), PathAggregation(explain=False)

    def get_sampler_options(self) -> dict[str, Any]:
        return super().get_sampler_options() | {"num_recent_items": self.config.max_history_length}

    def fit_edges(self, interactions: "csr_array") -> "csr_array":
        """Return the `[items, items]` edge weights for a binary `[users, items]` matrix."""
        raise NotImplementedError

    def fit(self, dataset: Dataset) -> None:
        interactions = build_interaction_matrix(SequenceIndex.from_dataset(dataset, training=True))
        self.adjacency.set_matrix(self.fit_edges(interactions)).to(self.device)

    def add_edge_scores(self, scores: Tensor, batch: GraphBatch, encoded: Any = None) -> Tensor:
        paths = self.paths(get_history_edges(batch, self.config.recency_decay), self.adjacency)
        scores[:, : paths.size(1)] += paths
        return scores


class ItemKNN(ItemGraphModel):
    """Item-based nearest neighbors: an edge's weight is the cosine similarity of its items' sets of users."""

    Settings = ItemKNNConfig

    def fit_edges(self, interactions: "csr_array") -> "csr_array":
        return find_cosine_neighbors(interactions, self.config.num_neighbors, self.config.shrinkage)


class EASE(ItemGraphModel):
    """EASE (Steck 2019): the ridge regression of each item on all others."""

    Settings = EASEConfig

    def fit_edges(self, interactions: "csr_array") -> "csr_array":
        return fit_ease(interactions, self.config.l2, self.config.max_items, self.config.num_neighbors)


class UserFrequency(Popularity):
    """A score is the user's number of earlier events with the item, plus a popularity below 1 that breaks ties."""

    Settings = HistoryConfig

    def __init__(self, statistics: DatasetStatistics, config: HistoryConfig) -> None:
        super().__init__(statistics, config)
        self.counts /= self.counts.max() + 1

    def get_sampler_options(self) -> dict[str, Any]:
        return super().get_sampler_options() | {"num_recent_items": self.config.max_history_length}

    def add_edge_scores(self, scores: Tensor, batch: GraphBatch, encoded: Any = None) -> Tensor:
        edges = get_history_edges(batch, self.config.recency_decay)
        item, query = edges.edge_index
        return scores.index_put_((query, item), edges.apply_edge_mask(scores.new_ones(1)), accumulate=True)


def get_history_edges(batch: GraphBatch, recency_decay: float) -> EdgeList:
    """Return the item -> query edges, with the dataset's item indices as sources."""
    edges = batch[ITEM_TO_QUERY]
    item, query = edges.adjacency.edge_index
    return EdgeList(torch.stack([batch[ITEM].node_id[item], query]), batch.num_graphs, recency_decay**edges.age)
