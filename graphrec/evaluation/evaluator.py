"""The interface of evaluation: from dataset rows to metrics."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from graphrec.data.columns import TEST, VALID
from graphrec.data.dataset import Dataset
from graphrec.evaluation.metrics import Metrics
from graphrec.loader.base import subsample_rows

MIN_RELATIVE_IMPROVEMENT = 1e-4

type ShardMapper = Callable[[Callable[[np.ndarray], Any], np.ndarray], list]


def map_single_shard[T](function: Callable[[np.ndarray], T], rows: np.ndarray) -> list[T]:
    return [function(rows)]


class Evaluator:
    """Computes a task's metrics from the scores of a `Scorer`.

    Attributes:
        monitor, maximize: The validation metric that training follows, and its direction.
        primary_metric: The metric that models are compared by; higher is better.
    """

    monitor: ClassVar[str]
    maximize: ClassVar[bool] = True
    primary_metric: ClassVar[str]

    def __init__(self, scorer: Any) -> None:
        self.scorer, self.model, self.sampler = scorer, scorer.model, scorer.sampler
        self.dataset: Dataset = scorer.dataset

    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the per-row results that `compute_metrics` aggregates, indexed by position in `rows`."""
        raise NotImplementedError

    def compute_metrics(self, results: pd.DataFrame) -> Metrics:
        raise NotImplementedError

    def evaluate(self, rows: np.ndarray) -> Metrics:
        return self.compute_metrics(self.evaluate_rows(rows))

    def validate(self, map_shards: ShardMapper = map_single_shard) -> Metrics:
        """Return the metrics of the training log, which include `monitor`.

        `map_shards` returns a function's results on consecutive shards of rows, which other processes may compute.
        """
        return self.compute_metrics(pd.concat(map_shards(self.evaluate_rows, self.validation_rows)))

    def get_min_improvement(self, value: float, epoch: float) -> float:
        """Return the gain in `monitor`, now at `value`, below which an epoch counts towards early stopping."""
        return MIN_RELATIVE_IMPROVEMENT * abs(value)

    @property
    def max_validation_rows(self) -> int:
        return 200_000

    @cached_property
    def validation_rows(self) -> np.ndarray:
        return subsample_rows(np.flatnonzero(self.dataset.events.split == VALID), self.max_validation_rows)

    @cached_property
    def test_rows(self) -> np.ndarray:
        """All rows of the test split or, if there is none, of the validation split."""
        rows = np.flatnonzero(self.dataset.events.split == TEST)
        return rows if len(rows) else np.flatnonzero(self.dataset.events.split == VALID)
