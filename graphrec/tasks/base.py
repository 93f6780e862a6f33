"""What a task consists of."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import Tensor

from graphrec.callbacks import Callback
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.graph import GraphBatch
from graphrec.loader.base import subsample_rows

MAX_BASELINE_SELECTION_ROWS = 2000


class Task:
    """Binds a model to a dataset. A subclass names its parts, which are cheap to construct.

    Attributes:
        sampler: A `Sampler`.
        scorer: A `Scorer`.
        evaluator: An `Evaluator`.
        compute_loss: Maps the online model and a training batch to the loss of each target.
        baselines: The names of the cheap models that a trained model is compared with.
    """

    sampler: Any
    scorer: Any
    evaluator: Any
    compute_loss: Callable[[Any, GraphBatch], Tensor]
    baselines: tuple[str, ...] = ()

    def __init__(self, dataset: Dataset, model: Any) -> None:
        self.dataset, self.model = dataset, model

    def with_dataset(self, dataset: Dataset) -> Self:
        return type(self)(dataset, self.model)

    def select_label(self, name: str | None, rows: np.ndarray) -> tuple["Task", np.ndarray]:
        """Return the task of one of several labels, by default the first, and those of `rows` that have that label."""
        if name not in (None, self.dataset.schema.roles.get("label")):
            raise InputError("`label` needs a run that was trained with `labels`. Leave it out.")
        return self, rows

    def create_resident_sampler(self, max_bytes: float) -> Callable[[Tensor], GraphBatch] | None:
        """Return a `sample_train` of static shapes on the model's device, if there is one that fits `max_bytes`."""
        return None

    def create_callbacks(self) -> list[Callback]:
        return []

    def create_baseline(self, name: str) -> "Task":
        """Return this task with one of `baselines`, fitted, as its model."""
        raise NotImplementedError

    def select_baseline(self) -> tuple[str, "Task"]:
        """Return the name and the task of the baseline with the best primary metric on validation rows."""
        tasks = {name: self.create_baseline(name) for name in self.baselines}
        rows = subsample_rows(self.evaluator.validation_rows, MAX_BASELINE_SELECTION_ROWS)
        if len(tasks) == 1 or not len(rows):
            return next(iter(tasks.items()))
        return max(tasks.items(), key=lambda item: item[1].evaluator.evaluate(rows)[self.evaluator.primary_metric] or 0)

    def get_messages(self) -> list[str]:
        """Return the choices to print before training."""
        return []

    def get_tables(self) -> dict[str, pd.DataFrame]:
        """Return further tables for the run directory, by name."""
        return {}
