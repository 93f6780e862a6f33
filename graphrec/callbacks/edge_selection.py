"""Selects a click model's edges from the evidence in the training rows, before the first step."""

from dataclasses import dataclass

import numpy as np

from graphrec.callbacks import Callback
from graphrec.data.columns import VALID
from graphrec.data.dataset import Dataset
from graphrec.evaluation.metrics import Metrics
from graphrec.loader.base import subsample_rows
from graphrec.models.click.base import ClickModel
from graphrec.transforms.edge_evidence import EdgeEvidence, PairSearch
from graphrec.transforms.field_levels import LabeledLevels, get_grid_levels
from graphrec.transforms.statistics import FieldSet

MIN_ROWS, MAX_ROWS = 10_000, 250_000


@dataclass
class EdgeSelectionCallback(Callback):
    model: ClickModel
    dataset: Dataset

    def on_train_start(self) -> None:
        self.model.select_edges(self.dataset, find_evidence)

    def get_log_values(self) -> Metrics:
        return {"kept_pairs": int(self.model.get_kept_mask().sum()) // 2}


def find_evidence(dataset: Dataset, budget: int) -> EdgeEvidence:
    """Test all pairs of fields on as many rows as `budget`, a count of rows times pairs, allows."""
    events, fields = dataset.events, FieldSet.from_dataset(dataset)
    max_rows = int(np.clip(2 * budget / len(fields) ** 2, MIN_ROWS, MAX_ROWS))
    training = subsample_rows(np.flatnonzero(events.is_trainable), max_rows)
    rows = np.concatenate([training, subsample_rows(np.flatnonzero(events.split == VALID), max_rows // 4)])
    data = LabeledLevels.from_rows(dataset, rows, get_grid_levels(fields))
    is_training = np.arange(len(rows)) < len(training)
    search = PairSearch(data.get_levels(), data.nuisances, data.label, data.weight * is_training)
    return search.run(data.weight * ~is_training)
