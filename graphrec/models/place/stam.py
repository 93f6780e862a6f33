"""The spatio-temporal attention model: the default for next-place."""

import math
from typing import Any, Literal, Self, cast

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from graphrec.graph import GraphBatch, NodeStore
from graphrec.graph import event_types as types
from graphrec.loader.visits import NUM_DISTANCES, NUM_KERNELS, NUM_LAGS
from graphrec.models.config import AttentionConfig
from graphrec.models.place.base import PlaceModel, QueryTimeConfig, compute_candidate_km, impute_distance
from graphrec.nn import MLP, AttentionBlock, Dropout
from graphrec.nn.conv.visits import CandidateMatching, TransposedEdgeBlock, VisitCounts, VisitScore
from graphrec.transforms.checkins import WEEK_HOURS
from graphrec.transforms.statistics import DatasetStatistics

PERIODS = (24, 12, 8, 6, WEEK_HOURS, WEEK_HOURS / 2, WEEK_HOURS / 3)
GAP_CENTERS = range(-2, 8)  # In log hours: from minutes to weeks.
MAX_TRAIN_SAMPLES = 600_000  # Later gains are negligible, yet would keep early stopping from ending.


class STAMConfig(QueryTimeConfig, AttentionConfig):
    dim: int = Field(32, ge=1, description="Embedding size")
    heads: int = Field(1, ge=1, description="Attention heads")
    layers: int = Field(1, ge=0, description="Self-attention layers")
    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout rate")
    max_history_length: int = Field(8, ge=1, le=1000, alias="length", description="Latest check-ins for attention")
    time_gaps: bool | Literal["features"] = Field(
        True, description="Use times; false uses only their order, and 'features' omits just the attention terms"
    )
    distances: bool | Literal["features"] = Field(
        True, description="Use coordinates; 'features' omits just the attention terms"
    )
    interval_scale: Literal["log", "linear"] = Field("log", alias="intervals", description="Of gaps and distances")
    use_context_features: bool = Field(True, alias="context", description="Attributes, popularity, hour and weekday")
    use_visit_edges: bool = Field(True, alias="visits", description="Score visited places from their visit edges")
    visit_history_length: int = Field(2000, ge=1, alias="memory", description="Latest check-ins for the visit edges")
    hidden_channels: int = Field(128, ge=2, alias="hidden", description="Width of the MLP on the visit edges")

    @model_validator(mode="after")
    def _validate_visits(self) -> Self:
        if not self.use_visit_edges and (self.visit_history_length, self.hidden_channels) != (2000, 128):
            raise ValueError("`memory` and `hidden` have no effect with `visits=false`. Leave them out")
        return self


class STAM(PlaceModel):
    """Self-attention over the latest check-ins, over which each candidate then attends.

    Both attentions add a term for each edge's time gap and distance.
    """

    Settings = STAMConfig
    paper = {"visits": False, "context": False, "intervals": "linear", "dim": 50, "length": 16}
    frequencies: Tensor

    def __init__(self, statistics: DatasetStatistics, config: STAMConfig) -> None:
        super().__init__(statistics, config)
        dim, layers, has_context = config.dim, config.layers, config.use_context_features
        self.num_query_gaps = config.num_query_gaps
        self.users, self.places, self.targets = (
            self.create_embedding(statistics, role, has_context) for role in ("user", "place", "target")
        )
        self.context = MLP(4 * len(PERIODS) + len(GAP_CENTERS) + 1, dim, dim) if has_context else None
        self.dropout = Dropout(config.dropout)
        self.blocks = nn.ModuleList(AttentionBlock(dim, config.heads, config.dropout, False) for _ in range(layers))
        # The paper's unit vectors of time and distance, summed over their dimensions.
        self.interval_weights = nn.Parameter(torch.full((layers, 2, config.heads, 1, 1, 1), -0.2), bool(layers))
        self.candidate_interval_weights = nn.Parameter(torch.tensor([-0.2, -0.5]))
        self.matching = CandidateMatching(dim)
        self.distance_projection = nn.Linear(dim, 2) if has_context else None
        self.popularity_weight = nn.Parameter(torch.tensor(0.5)) if has_context else None
        sizes = (NUM_KERNELS, NUM_LAGS + NUM_DISTANCES + 1, dim, config.hidden_channels)
        self.visit_counts, self.visit_score = VisitCounts(), VisitScore(*sizes) if config.use_visit_edges else None
        self.register_buffer("frequencies", 2 * math.pi / torch.tensor(PERIODS), persistent=False)

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        epochs = np.ceil(MAX_TRAIN_SAMPLES / max(statistics.num_train_rows, 1))
        return super().defaults(statistics) | {"epochs": int(np.clip(epochs, 3, 20))}

    def get_sampler_options(self) -> dict[str, Any]:
        config = self.config
        return super().get_sampler_options() | {
            "max_history_length": config.max_history_length,
            "visit_history_length": config.visit_history_length * config.use_visit_edges,
            "use_time": bool(config.time_gaps),
            "use_coordinates": bool(config.distances),
        }

    def scale_gaps(self, hours: Tensor) -> Tensor:
        scaled = _log_hours(hours) if self.config.interval_scale == "log" else hours / 24
        return scaled if self.config.time_gaps is True else scaled.zero_()

    def scale_distances(self, km: Tensor) -> Tensor:
        scaled = _log_km(km) if self.config.interval_scale == "log" else km / 5
        return scaled if self.config.distances is True else scaled.zero_()

    def encode_cyclic(self, week_hour: Tensor) -> Tensor:
        angle = week_hour.unsqueeze(-1) * self.frequencies
        return torch.cat([angle.sin(), angle.cos()], -1)

    def embed_checkins(self, batch: GraphBatch) -> Tensor:
        users, checkins = batch[types.USER], batch[types.CHECKIN]
        places = batch[types.PLACE_TO_CHECKIN].adjacency.gather(self.places(batch[types.PLACE].values))
        x = self.dropout(places + self.users(users.values).unsqueeze(1))
        if self.context is None:
            return x
        query = self.encode_cyclic(users.week_hour).unsqueeze(1).expand(-1, x.size(1), -1)
        age = _log_hours(checkins.age).unsqueeze(-1) - torch.arange(
            GAP_CENTERS.start, GAP_CENTERS.stop, device=x.device
        )
        steps = torch.arange(1, x.size(1) + 1, device=x.device).reciprocal().expand(len(x), -1).unsqueeze(-1)
        return x + self.context(torch.cat([query, self.encode_cyclic(checkins.week_hour), age.tanh(), steps], -1))

    def compute_edge_biases(self, batch: GraphBatch) -> Tensor:
        """Return `[layers, heads, queries, length, length]`."""
        edges, (time_weight, distance_weight) = batch[types.CHECKIN_EDGES], self.interval_weights.unbind(1)
        km = impute_distance(edges.km, batch)
        return time_weight * self.scale_gaps(edges.hours) + distance_weight * self.scale_distances(km)

    @torch.no_grad()
    def get_attention(self, batch: GraphBatch) -> Tensor | None:
        if not self.blocks:
            return None
        layer, edges = cast(AttentionBlock, self.blocks[0]).attention, batch[types.CHECKIN_EDGES].adjacency
        return layer.get_attention(self.embed_checkins(batch), edges, self.compute_edge_biases(batch)[0]).mean(0)

    def encode_candidates(self, candidates: NodeStore) -> NodeStore:
        if hasattr(candidates, "x"):
            return candidates
        values = candidates.values
        return NodeStore(**vars(candidates), x=self.targets(values), log_count=self.targets.get_log_counts(values))

    def compute_scores(self, batch: GraphBatch) -> tuple[Tensor, Tensor | None]:
        x, checkins = self.embed_checkins(batch), batch[types.CHECKIN]
        for block, bias in zip(self.blocks, self.compute_edge_biases(batch), strict=True):
            x = block(x, batch[types.CHECKIN_EDGES].adjacency, bias)

        time_weight, slope = self.candidate_interval_weights
        offset = time_weight * self.scale_gaps(checkins.age)
        if self.distance_projection is not None:  # Each check-in's importance, and its own distance decay.
            importance, decay = self.distance_projection(x).unbind(-1)
            offset, slope = offset + importance, (slope + decay / 4).unsqueeze(-1)
        distances = batch[types.PLACE_TO_CHECKIN].adjacency.gather(self.scale_distances(compute_candidate_km(batch)))
        bias = torch.addcmul(offset.masked_fill(~checkins.mask, -1e4).unsqueeze(-1), slope, distances)
        candidates = self.encode_candidates(batch[types.CANDIDATE])
        scores = self.matching(x, candidates.x, TransposedEdgeBlock(), bias.mT)
        if self.popularity_weight is not None:  # Negative, so that training starts out expecting a revisit.
            scores = scores + self.popularity_weight * (candidates.log_count - 10)
        if self.visit_score is None:
            return scores, None

        visits, visited, edges = batch[types.VISIT], batch[types.VISITED].values, batch[types.HISTORY_TO_VISIT]
        counts, lookup = self.visit_counts(edges.kernels, edges.adjacency, visits.lags), batch[types.VISITED_TO_VISIT]
        popularity = lookup.adjacency.gather(self.targets.get_log_counts(visited)).unsqueeze(1)
        features = [_log_hours(visits.lags) - 4, _log_km(impute_distance(visits.km, batch)), popularity - 4]
        places, to_user = lookup.adjacency.gather(self.targets(visited)), batch[types.VISIT_TO_USER].adjacency
        return scores, self.visit_score(counts, torch.cat(features, 1) / 2, places, x[:, 0], to_user, visits.log_q)


def _log_km(km: Tensor) -> Tensor:
    """Overwrites `km`."""
    return km.add_(0.05).log_()


def _log_hours(hours: Tensor) -> Tensor:
    return (hours + 0.1).log_()
