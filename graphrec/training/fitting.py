"""From a dataset and a config to a trained model."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.tasks import Task, create_task
from graphrec.training.checkpoint import Weights
from graphrec.training.config import RunConfig
from graphrec.training.memory import WeightBudget, validate_batch_memory
from graphrec.training.stored import StoredRun
from graphrec.training.trainer import EpochLog, Trainer
from graphrec.transforms.statistics import DatasetStatistics

logger = logging.getLogger(__name__)

LOG_COLUMNS = ["epoch", "rows", "seconds", "loss"]


def initialize_task(
    dataset: Dataset,
    config: RunConfig,
    device: torch.device,
    parent: Task | None = None,
    refit_state: Weights | None = None,
) -> Task:
    """Create the model and fit its transforms. It starts from the model of `parent` and keeps `refit_state`."""
    statistics = DatasetStatistics.from_dataset(dataset)
    torch.manual_seed(config.model.seed)
    with WeightBudget(device):
        model = config.spec.model_class.create(statistics, config.model)
    if refit_state:
        model.load_state_dict(model.state_dict() | refit_state)
    if parent:
        model.prepare_warm_start(dataset, parent.model, parent.dataset)
    model.fit(dataset)
    if parent and model.uses_gradients:
        model.warm_start_from(parent.model)
        if refit_state:
            model.load_state_dict(model.state_dict() | refit_state)
    return create_task(dataset, model.to(device).eval())


def fit_task(
    task: Task,
    config: RunConfig,
    checkpoint_path: Path | None = None,
    resume_path: Path | None = None,
    on_epoch_end: Callable[[EpochLog], bool | None] = lambda log: None,
) -> StoredRun:
    """Train `task.model` in place. The returned run has no metrics yet."""
    for message in (f"model         {config.name}", *task.get_messages()):
        logger.info(message)
    manifest: dict[str, Any] = {"model": config.name, "config": config.to_settings(), "data": task.dataset.fingerprint}
    if config.trainer is None:
        return StoredRun(task, config, manifest | {"converged": True}, pd.DataFrame(columns=LOG_COLUMNS))
    validate_batch_memory(task, config.trainer.batch_size)
    trainer = Trainer(task, config.trainer, config.get_identity(task.dataset), checkpoint_path, on_epoch_end)
    if resume_path:
        trainer.resume(resume_path)
        if (epoch_count := len(trainer.state.log)) > config.trainer.epochs:
            raise InputError(f"{resume_path} has reached epoch {epoch_count}. Pass at least `epochs={epoch_count}`.")
    trainer.fit()
    manifest |= {"converged": trainer.has_converged, "best_epoch": trainer.best_epoch}
    return StoredRun(task, config, manifest, pd.DataFrame(trainer.state.log))
