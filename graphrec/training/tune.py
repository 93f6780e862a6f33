"""A search over a model's settings, on validation rows and within a time budget."""

import copy
import logging
import time
from pathlib import Path
from typing import Any

import torch

from graphrec.console import format_metrics
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError, TrainingError
from graphrec.extras import require
from graphrec.io.storage import atomic_write, create_temporary_directory
from graphrec.settings import Settings, partition_settings
from graphrec.training.config import DATA_KEYS, ModelReference, ModelSpec, RunConfig, separate_settings
from graphrec.training.fitting import fit_task, initialize_task
from graphrec.training.sources import Data, DataSource
from graphrec.training.stored import StoredRun

logger = logging.getLogger(__name__)

# By user-facing key. The search covers those that the model has and the user has not set.
SEARCH_SPACE: dict[str, list[Any]] = {
    "lr": [1e-3, 3e-3, 1e-2],
    "table_lr": [0.03, 0.1, 0.3],
    "weight_decay": [0.0, 0.1, 0.5, 2.0],
    "dim": [16, 32, 64, 128],
    "layers": [1, 2, 3],
    "prior": [0.0, 10.0, 30.0, 100.0, 300.0],
    "noise": [0.1, 0.3, 0.6, 1.0],
    "rarity": [0.2, 2.0, 10.0, 50.0],
    "dropout": [0.1, 0.3, 0.5],
    "lookahead": [0.0, 0.3, 0.6],
    "trees": [25, 50, 100],
}


def tune_model(
    data: Data,
    out: Path,
    minutes: float,
    model: ModelReference | None,
    preset: str | None,
    settings: Settings,
    config_path: Path | None,
    device: torch.device,
    overwrite: bool,
) -> None:
    """Write the best trial as an ordinary run, with `trials.csv`. The first trial has the default settings."""
    if not minutes > 0:
        raise InputError(f"`minutes={minutes}` is invalid. Pass the time that the search may take.")
    deadline = time.monotonic() + 60 * minutes
    source = DataSource(data, partition_settings(settings, DATA_KEYS)[0], config_path)
    spec = None if model is None else ModelSpec.resolve(model, source.task)
    settings = separate_settings(settings, spec)[1]
    with (
        atomic_write(out, overwrite, artifact_type="run", input_paths=source.inputs) as directory,
        create_temporary_directory(directory.parent) as temporary_directory,
    ):
        dataset, spec = source.load(temporary_directory, spec, preset)
        search = Search(dataset, spec.resolve_config(dataset, preset, settings), set(settings), device, deadline)
        best = search.run()
        best.manifest["preset"] = preset
        best.record_metrics()
        best.save(directory)
        trials = search.study.trials_dataframe(("number", "value", "duration", "params"))
        trials.to_csv(directory / "trials.csv", index=False)


class Search:
    def __init__(
        self, dataset: Dataset, config: RunConfig, fixed_keys: set[str], device: torch.device, deadline: float
    ) -> None:
        self.dataset, self.config, self.device, self.deadline = dataset, config, device, deadline
        defaults = partition_settings(config.to_settings(), (key for key in SEARCH_SPACE if key not in fixed_keys))[0]
        self.space = {key: sorted({*SEARCH_SPACE[key], value}) for key, value in defaults.items()}
        if not self.space:
            raise InputError(f"The model {config.name} has no settings left to search. Use train instead.")
        optuna = require("optuna", "tune")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=config.model.seed % 2**32))
        self.study.enqueue_trial(defaults)
        self.best: StoredRun | None = None

    def run(self) -> StoredRun:
        self.study.optimize(self.run_trial, n_trials=1)
        assert self.best is not None
        if (timeout := self.deadline - time.monotonic()) > 0:
            self.study.optimize(self.run_trial, timeout=timeout, catch=(TrainingError, InputError))
        return self.best

    def run_trial(self, trial: Any) -> float:
        """Return the monitored validation metric, negated where higher is better."""
        settings = {key: trial.suggest_categorical(key, values) for key, values in self.space.items()}
        logger.info(f"\ntrial {trial.number}: {format_metrics(settings)}")
        config = self.config.update(settings)
        task = initialize_task(self.dataset, config, self.device)
        if not len(task.evaluator.validation_rows):
            raise InputError("Tuning needs validation rows. Pass more rows, or another `split`.")
        run = fit_task(task, config, on_epoch_end=lambda log: time.monotonic() > self.deadline)
        refit_state = copy.deepcopy(task.model.get_refit_state())
        value = float(task.evaluator.validate()[task.evaluator.monitor] or 0) * (-1 if task.evaluator.maximize else 1)
        if refit_state:  # Validation may have recalibrated the model.
            task.model.load_state_dict(task.model.state_dict() | refit_state)
        if self.best is None or value < self.study.best_value:
            self.best = run
        return value
