"""PRME-G (Feng et al. 2015): metric embeddings, weighted by geographical distance."""

import torch
from pydantic import Field
from torch import Tensor

from graphrec.graph import GraphBatch
from graphrec.graph.event_types import CANDIDATE, CHECKIN, PLACE, USER
from graphrec.models.place.base import PlaceModel, QueryTimeConfig, compute_candidate_km, gather_last
from graphrec.transforms.statistics import DatasetStatistics


class PRMEConfig(QueryTimeConfig):
    preference_weight: float = Field(0.2, ge=0, le=1, alias="preference_share", description="Weight of the user space")
    gap_hours: float = Field(6.0, ge=0, description="After a longer gap the last place is ignored")


class PRMEG(PlaceModel):
    """The best candidate is near the user in one space, and near the last place in another."""

    Settings = PRMEConfig

    def __init__(self, statistics: DatasetStatistics, config: PRMEConfig) -> None:
        super().__init__(statistics, config)
        self.num_query_gaps = config.num_query_gaps
        self.users, self.places, self.preference_targets, self.transition_targets = (
            self.create_embedding(statistics, role) for role in ("user", "place", "target", "target")
        )

    def compute_scores(self, batch: GraphBatch) -> tuple[Tensor, None]:
        candidates = batch[CANDIDATE].values
        preference = compute_squared_distances(self.users(batch[USER].values), self.preference_targets(candidates))
        last = gather_last(self.places(batch[PLACE].values), batch)
        transition = compute_squared_distances(last, self.transition_targets(candidates))
        weight = (1 + gather_last(compute_candidate_km(batch), batch)) ** 0.25
        combined = weight * torch.lerp(transition, preference, self.config.preference_weight)
        return -torch.where(batch[CHECKIN].age[:, :1] > self.config.gap_hours, preference, combined), None


def compute_squared_distances(a: Tensor, b: Tensor) -> Tensor:
    return torch.addmm(a.square().sum(1, keepdim=True) + b.square().sum(1), a, b.T, alpha=-2)
