"""FPMC with a local region (Rendle et al. 2010; Cheng et al. 2013): a factorized Markov chain."""

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.graph import GraphBatch
from graphrec.graph.event_types import CANDIDATE, PLACE, USER
from graphrec.models.place.base import PlaceConfig, PlaceModel, compute_candidate_km, gather_last
from graphrec.transforms.statistics import DatasetStatistics


class FPMCConfig(PlaceConfig):
    region_km: float = Field(2.0, gt=0, description="Radius of the region around the last place")


class FPMC(PlaceModel):
    """`<user, candidate> + <last place, candidate>`, plus a learned constant outside the region."""

    Settings = FPMCConfig

    def __init__(self, statistics: DatasetStatistics, config: FPMCConfig) -> None:
        super().__init__(statistics, config)
        self.users, self.places, self.preference_targets, self.transition_targets = (
            self.create_embedding(statistics, role) for role in ("user", "place", "target", "target")
        )
        self.outside_bias = nn.Parameter(torch.tensor(-1.0))

    def compute_scores(self, batch: GraphBatch) -> tuple[Tensor, None]:
        candidates = batch[CANDIDATE].values
        preference = self.users(batch[USER].values) @ self.preference_targets(candidates).T
        transition = gather_last(self.places(batch[PLACE].values), batch) @ self.transition_targets(candidates).T
        is_outside = gather_last(compute_candidate_km(batch), batch) > self.config.region_km
        return preference + transition + self.outside_bias * is_outside, None
