"""Distance2Pre (Cui et al. 2019): a GRU that learns both the next place and its distance."""

from typing import Any

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.graph import GraphBatch
from graphrec.graph.event_types import CANDIDATE, CHECKIN, PLACE, PLACE_TO_CHECKIN
from graphrec.models.place.base import PlaceConfig, PlaceModel, compute_candidate_km, gather_last, impute_distance
from graphrec.nn import Dropout
from graphrec.transforms.statistics import DatasetStatistics


class Distance2PreConfig(PlaceConfig):
    max_history_length: int = Field(
        10, ge=1, le=1000, alias="length", description="Latest check-ins that the GRU reads"
    )
    dropout: float = Field(0.2, ge=0, lt=1, description="Dropout rate")
    num_distance_bins: int = Field(
        24, ge=1, alias="distance_bins", description="The first bin ends near 100 m, and each next is 1.4 times as wide"
    )


class Distance2Pre(PlaceModel):
    Settings = Distance2PreConfig

    def __init__(self, statistics: DatasetStatistics, config: Distance2PreConfig) -> None:
        super().__init__(statistics, config)
        self.places, self.targets = (self.create_embedding(statistics, role) for role in ("place", "target"))
        self.hops = nn.Embedding(config.num_distance_bins, config.dim)
        nn.init.normal_(self.hops.weight, std=0.1)
        self.gru = nn.GRU(config.dim, config.dim, batch_first=True)
        self.preference = nn.Linear(config.dim, config.num_distance_bins)
        self.dropout = Dropout(config.dropout)
        self.norm = nn.LayerNorm(config.dim)  # A GRU's own state is too small to separate thousands of places.

    def get_sampler_options(self) -> dict[str, Any]:
        return super().get_sampler_options() | {"max_history_length": self.config.max_history_length}

    def get_bins(self, km: Tensor) -> Tensor:
        return (2 * (1 + km / 0.25).log2()).long().clamp(max=self.config.num_distance_bins - 1)

    def compute_scores(self, batch: GraphBatch) -> tuple[Tensor, None]:
        checkins, places = batch[CHECKIN], batch[PLACE_TO_CHECKIN].adjacency.gather(self.places(batch[PLACE].values))
        x = self.dropout(places + self.hops(self.get_bins(impute_distance(checkins.hop_km, batch))))
        # Oldest first with the padding last, where it cannot reach the state that is read.
        query, newest = torch.arange(len(x), device=x.device), checkins.mask[:, 1:].sum(1)
        order = (newest.unsqueeze(1) - torch.arange(x.size(1), device=x.device)).clamp(min=0)
        state = self.dropout(self.norm(self.gru(x[query.unsqueeze(1), order])[0][query, newest]))
        preference = self.preference(state).gather(1, self.get_bins(gather_last(compute_candidate_km(batch), batch)))
        return state @ self.targets(batch[CANDIDATE].values).T + preference, None
