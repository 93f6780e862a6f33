"""Where the user has been most often."""

from typing import Any

import torch
from torch import Tensor

from graphrec.graph import GraphBatch
from graphrec.graph.event_types import CANDIDATE, HISTORY_TO_VISIT, VISIT, VISITED, VISITED_TO_VISIT
from graphrec.models.place.base import NextPlaceModel, TargetConfig, get_target_counts
from graphrec.nn.conv.visits import VisitCounts
from graphrec.transforms.statistics import DatasetStatistics


class VisitCount(NextPlaceModel):
    """A score is the user's own visit count, plus a popularity below 1 that breaks ties."""

    Settings = TargetConfig
    uses_gradients = False
    popularity: Tensor

    def __init__(self, statistics: DatasetStatistics, config: TargetConfig) -> None:
        super().__init__(statistics, config)
        counts, self.visit_counts = torch.tensor(get_target_counts(statistics, config.target)[0]).float(), VisitCounts()
        self.register_buffer("popularity", counts / (counts.max() + 1), persistent=False)

    def get_sampler_options(self) -> dict[str, Any]:
        return {"max_history_length": 1, "visit_history_length": 10_000, "unknown_km": 1.0}

    def compute_scores(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        candidates, visited = (self.popularity[batch[name].values.single[:, 0]] for name in (CANDIDATE, VISITED))
        edges = batch[HISTORY_TO_VISIT]
        counts = self.visit_counts(edges.kernels[:, :1], edges.adjacency, batch[VISIT].lags)[:, 0]
        return candidates.repeat(batch.num_graphs, 1), counts + batch[VISITED_TO_VISIT].adjacency.gather(visited)
