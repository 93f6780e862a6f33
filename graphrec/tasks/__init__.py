"""Each task names its sampler, loss, scorer, evaluator and callbacks."""

import importlib

import graphrec.compat  # noqa: F401
from graphrec.data.dataset import Dataset
from graphrec.models.base import Model
from graphrec.tasks.base import Task

_CLASSES = {"ctr": "ClickTask", "next-item": "NextItemTask", "next-place": "NextPlaceTask", "interest": "InterestTask"}


def create_task(dataset: Dataset, model: Model) -> Task:
    """Import only the model's task, because some tasks need libraries that are slow to load."""
    if dataset.schema.labels:
        return importlib.import_module("graphrec.tasks.multilabel").MultiLabelTask(dataset, model)
    module = importlib.import_module(f"graphrec.tasks.{model.task.replace('-', '_')}")
    return getattr(module, _CLASSES[model.task])(dataset, model)
