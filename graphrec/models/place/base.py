"""The base classes of the next-place models."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from graphrec.graph import FieldValues, GraphBatch, NodeStore
from graphrec.graph import event_types as types
from graphrec.graph.batch import map_tensors
from graphrec.graph.geo import EARTH_RADIUS_KM, EPSILON
from graphrec.loader.arrays import GraphArrays
from graphrec.loader.tensors import convert_nodes
from graphrec.models.base import Model
from graphrec.models.config import ModelConfig, RankingConfig
from graphrec.nn import EmbeddingConfig, FieldEmbedding
from graphrec.transforms.checkins import Target, find_category_field
from graphrec.transforms.statistics import DatasetStatistics


class TargetConfig(RankingConfig):
    target: Target = Field("place", description="Predict the next place, or its category")


class PlaceConfig(TargetConfig):
    dim: int = Field(64, ge=1, description="Embedding size")
    num_negatives: int = Field(128, ge=1, alias="negatives", description="Classes sampled per batch, beside its own")
    embedding_l2: float = Field(4.0, ge=0, alias="prior", description="Precision of the embeddings' Gaussian prior")
    oov_dropout_count: float = Field(
        1.0, ge=0, alias="rarity", description="A value with this many rows trains as unseen half of the time"
    )
    unknown_km: float | None = Field(
        None, gt=0, description="Distance to a place without coordinates. Default: the median between a user's places"
    )


class QueryTimeConfig(PlaceConfig):
    num_query_gaps: int = Field(
        3, ge=0, le=100, alias="query_gaps", description="Typical delays that `recommend` averages over without `at`"
    )


class NextPlaceModel(Model):
    """Scores candidate places, or categories, from a user's check-ins and the query time."""

    task = "next-place"
    num_query_gaps = 0  # Stays 0 if the scores do not depend on the query time.

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        return {"exclude_seen": False}

    def get_sampler_options(self) -> dict[str, Any]:
        """Return the arguments of the `CheckinSampler` for this model."""
        raise NotImplementedError

    def encode_candidates(self, candidates: NodeStore) -> NodeStore:
        """Return `candidates` with any attributes that `compute_scores` can reuse for several batches."""
        return candidates

    @torch.no_grad()
    def create_score_function(self, candidates: NodeStore) -> Callable[[GraphArrays], np.ndarray]:
        """Return `forward` on arrays, for graphs that all have these `candidates`."""
        encoded = self.encode_candidates(map_tensors(lambda x: x.to(self.device), convert_nodes(candidates)))

        @torch.no_grad()
        def score_graph(graph: GraphArrays) -> np.ndarray:
            graph.nodes[types.CANDIDATE] = encoded
            return self(graph.to_batch().to(self.device)).cpu().numpy()

        return score_graph

    def compute_scores(self, batch: GraphBatch) -> tuple[Tensor, Tensor | None]:
        """Return the `[queries, candidates]` scores and, if the model reads visits, a score for each."""
        raise NotImplementedError

    def forward(self, batch: GraphBatch) -> Tensor:
        """Return `[queries, distinct candidates]` scores, in which a visit's score replaces its candidate's."""
        (scores, visit_scores), node_id = self.compute_scores(batch), batch[types.CANDIDATE].node_id
        column = torch.arange(len(node_id), device=node_id.device)
        # PyG's collation repeats the candidates of each graph.
        if not torch.compiler.is_exporting() and not (node_id.diff() > 0).all():
            distinct, column = node_id.unique(return_inverse=True)
            scores = scores.new_empty(len(scores), len(distinct)).index_copy(1, column, scores)
        if visit_scores is None:
            return scores
        visit, candidate = batch[types.VISIT_TO_CANDIDATE].adjacency.edge_index
        user = batch[types.VISIT_TO_USER].adjacency.edge_index[1, visit]
        return scores.index_put_((user, column[candidate]), visit_scores[visit].to(scores.dtype))

    def get_attention(self, batch: GraphBatch) -> Tensor | None:
        """Return the `[queries, length, length]` attention between the check-ins, if the model has any."""
        return None

    def get_embeddings(self, role: str, values: FieldValues) -> Tensor | None:
        """Return the vectors of the fields of "user" or "item" nodes side by side, if the model learns any."""
        return None


class PlaceModel(NextPlaceModel):
    """A next-place model with embeddings. A subclass sets `places`, and may set `users`."""

    Settings: ClassVar[type[ModelConfig]] = PlaceConfig

    def __init__(self, statistics: DatasetStatistics, config: Any) -> None:
        super().__init__(statistics, config)
        self.users: Any = None

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        batch_size = int(np.clip(statistics.num_train_rows // 100, 32, 256))
        return super().defaults(statistics) | {"patience": 2, "lr": 6e-3, "average": 2.0, "batch_size": batch_size}

    def get_sampler_options(self) -> dict[str, Any]:
        options = {"num_negatives": self.config.num_negatives, "unknown_km": self.config.unknown_km}
        return options | {"max_history_length": 1, "visit_history_length": 0}

    def create_embedding(self, statistics: DatasetStatistics, role: str, attributes: bool = False) -> "NodeEmbedding":
        """Return a new embedding of each "user", "place" or "target"."""
        config = self.config
        fields = statistics.user_fields if role == "user" else statistics.item_fields
        counts = get_target_counts(statistics, config.target) if role == "target" else fields.counts
        options = EmbeddingConfig(l2=config.embedding_l2, oov_dropout_count=config.oov_dropout_count)
        return NodeEmbedding(counts if attributes else counts[:1], config.dim, options, fields.contents)

    def get_embeddings(self, role: str, values: FieldValues) -> Tensor | None:
        embedding: Any = self.users if role == "user" else self.places
        return None if embedding is None else embedding.embed_fields(values).flatten(1)


class NodeEmbedding(FieldEmbedding):
    """The vector of a node's id, plus those of its attributes if it has their counts. Shapes: `[nodes, channels]`."""

    def embed_fields(self, values: FieldValues) -> Tensor:
        return super().forward(values if len(self.sizes) > 1 else values.get_ids())

    def forward(self, values: FieldValues) -> Tensor:
        return self.embed_fields(values).sum(1)

    def get_log_counts(self, values: FieldValues) -> Tensor:
        return self.counts[values.single[:, 0]].log1p()


def get_target_counts(statistics: DatasetStatistics, target: Target) -> list[np.ndarray]:
    """Return the training counts of the fields that describe a class."""
    fields = statistics.item_fields
    return fields.counts if target == "place" else [fields.counts[find_category_field(fields, statistics.roles)]]


def impute_distance(km: Tensor, batch: GraphBatch) -> Tensor:
    default = batch[types.USER].unknown_km[0]  # `where` is slow on a CPU, and `float` would synchronize a GPU.
    is_eager_cpu = km.is_cpu and not torch.compiler.is_exporting()
    return km.nan_to_num(float(default)) if is_eager_cpu else torch.where(km.isnan(), default, km)


def compute_distances(a: Tensor, b: Tensor) -> Tensor:
    """Return `compute_pairwise_km` of `[n, 3]` and `[m, 3]`, independent of a matrix library's order of summation.

    `1 - a @ b.T` cancels for places a few meters apart. So the leading 25 bits go into one product, which is exact, and
    the remainders into a second.
    """
    b = b.T.contiguous()
    high_a, high_b = ((x * 2**25).round_().mul_(2**-25) for x in (a, b))
    right = torch.cat([high_b, torch.ones_like(b[:1]), b - high_b, b])
    haversine = pad(high_a * -0.5, (0, 1), value=0.5) @ right[:4]
    haversine.addmm_(pad(torch.cat([high_a, a - high_a], 1) * -0.5, (1, 0), value=-EPSILON), right[3:])
    return haversine.float().clamp_(0, 1).sqrt_().asin_().mul_(2 * EARTH_RADIUS_KM)


def compute_candidate_km(batch: GraphBatch) -> Tensor:
    """Return the `[places, candidates]` distances."""
    return impute_distance(compute_distances(batch[types.PLACE].point, batch[types.CANDIDATE].point), batch)


def gather_last(x: Tensor, batch: GraphBatch) -> Tensor:
    """Return the row of the place values `x` for each query's latest check-in."""
    return x[batch[types.PLACE_TO_CHECKIN].adjacency.index[:, 0]]
