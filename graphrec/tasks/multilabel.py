"""Click prediction with several labels: one probability for each row and label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from graphrec.callbacks import Callback
from graphrec.data.columns import UNLABELED
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.evaluation.metrics import Metrics
from graphrec.evaluation.multilabel import MultiLabelEvaluator, MultiLabelScorer
from graphrec.evaluation.objective import find_label_index
from graphrec.nn.click_loss import compute_multilabel_loss
from graphrec.tasks.ctr import ClickTask


class MultiLabelTask(ClickTask):
    """Binds a `MultiLabelModel`. What is fitted or explained per label is left to the `ClickTask` of each head."""

    def __init__(self, dataset: Dataset, model: Any) -> None:
        super().__init__(dataset, model)
        self.scorer, self.compute_loss = MultiLabelScorer(model, self.sampler), compute_multilabel_loss
        del self.evaluator  # Lazy, so that scoring alone never splits the events by label.

    @cached_property
    def label_tasks(self) -> dict[str, ClickTask]:  # type: ignore[override]
        heads = enumerate(zip(self.model.labels, self.model.heads, strict=True))
        return {name: ClickTask(self.dataset.select_label(index), head) for index, (name, head) in heads}

    @cached_property
    def evaluator(self) -> MultiLabelEvaluator:  # type: ignore[override]
        return MultiLabelEvaluator(self.scorer, {name: task.evaluator for name, task in self.label_tasks.items()})

    def select_label(self, name: str | None, rows: np.ndarray) -> tuple[ClickTask, np.ndarray]:
        name = self.model.labels[0 if name is None else find_label_index(name, self.model.labels)]
        task = self.label_tasks[name]
        if not len(rows := rows[task.dataset.events.split[rows] != UNLABELED]):
            raise InputError(f"The label {name!r} is empty in all these rows. Pass a table in which it has values.")
        return task, rows

    def create_callbacks(self) -> list[Callback]:
        tasks = enumerate(self.label_tasks.items())
        return [HeadCallback(hooks, index, name) for index, (name, task) in tasks for hooks in task.create_callbacks()]

    def get_messages(self) -> list[str]:
        labels, implies = self.model.labels, self.model.order.implies.nonzero().tolist()
        return [f"order         {labels[i]!r} implies {labels[j]!r}" for i, j in implies if i != j]


@dataclass
class HeadCallback(Callback):
    """Runs a single-label callback on one head."""

    callback: Callback
    index: int
    label: str

    def on_train_start(self) -> None:
        self.callback.on_train_start()

    def get_log_values(self) -> Metrics:
        return {f"{name}_{self.label}": value for name, value in self.callback.get_log_values().items()}

    def on_validation_end(self, online_model: Any, ends_epoch: bool) -> None:
        self.callback.on_validation_end(online_model.heads[self.index], ends_epoch)

    def on_train_end(self) -> None:
        self.callback.on_train_end()
