"""The run directory: weights, settings, the training log and the rows that scoring needs."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import torch

from graphrec.console import format_value
from graphrec.data.columns import TEST
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.io.manifest import read_manifest, write_manifest
from graphrec.io.migrations import migrate_weights
from graphrec.io.write import FORMULA_ID, write_table
from graphrec.models import MODELS, get_models
from graphrec.settings import partition_settings
from graphrec.tasks import Task, create_task
from graphrec.training.checkpoint import load_weights, save_weights
from graphrec.training.config import ModelReference, ModelSpec, RunConfig
from graphrec.transforms.statistics import DatasetStatistics

logger = logging.getLogger(__name__)

WEIGHTS, TRAINING_LOG, DATA, CHECKPOINT = "weights.safetensors", "epochs.csv", "data", "checkpoint.safetensors"


@dataclass
class StoredRun:
    task: Task
    config: RunConfig
    manifest: dict[str, Any]  # model, config, data (a fingerprint), metrics, refit, ...
    training_log: pd.DataFrame

    @property
    def is_refitted(self) -> bool:
        return bool(self.manifest.get("refit"))

    @property
    def evaluation_rows(self) -> np.ndarray:
        """The test rows, or else the validation rows. After a refit, the training rows that had been held out."""
        return self.task.dataset.evaluation_sample.rows if self.is_refitted else self.task.evaluator.test_rows

    def record_metrics(self) -> None:
        """Add to the manifest the metrics of the held-out rows, and those of the task's best cheap baseline."""
        rows, evaluator = self.evaluation_rows, self.task.evaluator
        self.manifest["metrics"] = metrics = evaluator.evaluate(rows) if len(rows) else {}
        if len(rows) and self.task.baselines:
            name, task = self.task.select_baseline()
            self.manifest["baseline"] = baseline = {"model": name, "metrics": task.evaluator.evaluate(rows)}
            own, other = (format_value(x[evaluator.primary_metric]) for x in (metrics, baseline["metrics"]))
            logger.info(f"baseline      {evaluator.primary_metric} {other} for {name}, {own} for {self.config.name}")

    def describe_rows(self, task: Task, rows: np.ndarray) -> str:
        """Return a phrase that identifies which `rows` of `task` an output is based on."""
        if task is not self.task:
            return f"{len(rows):,} rows of the given table"
        if self.is_refitted:
            return f"{len(rows):,} training rows (held out before the refit)"
        split, total = "test" if TEST in task.dataset.events.split else "validation", len(self.evaluation_rows)
        extent = "all" if len(rows) == total else f"a sample of {len(rows):,} of the"
        return f"{extent} {total:,} rows of the {split} split"

    def save(self, directory: Path) -> None:
        self.task.dataset.select_for_run().save(directory / DATA)
        save_weights(self.task.model.state_dict(), directory / WEIGHTS)
        self.training_log.to_csv(directory / TRAINING_LOG, index=False)
        for name, table in self.task.get_tables().items():
            write_table([pl.from_pandas(table)], directory / f"{name}.csv", FORMULA_ID)
        write_manifest(directory, "run", self.manifest)

    @classmethod
    def open(cls, directory: Path, device: torch.device, model: ModelReference | None = None) -> "StoredRun":
        """`model` is the class of a run whose model is not registered."""
        manifest = read_manifest(directory, "run")
        dataset = Dataset.open(directory / DATA)
        spec = _resolve_stored_model(str(manifest.get("model")), model, directory, dataset.schema.task)
        weights = migrate_weights(load_weights(directory / WEIGHTS)[0], dataset.schema.task, manifest["format"])
        try:
            settings = manifest["config"]  # Format 1 also stored settings that had no effect on the model.
            config = spec.create_config(
                partition_settings(settings, spec.keys)[0] if manifest["format"] == 1 else settings
            )
            module = spec.model_class.create(DatasetStatistics.from_dataset(dataset), config.model)
            module.load_state_dict(weights)
            training_log = pd.read_csv(directory / TRAINING_LOG)
        except (KeyError, ValueError, RuntimeError, OSError) as error:
            if not spec.model_class.__module__.startswith("graphrec."):
                raise InputError(
                    f"{directory} does not match the class {spec.model_class.__name__}: {error}"
                ) from error
            raise InputError(f"{directory} is corrupt: {error}. Restore it from a copy, or train again.") from error
        return cls(create_task(dataset, module.to(device).eval()), config, manifest, training_log)


def _resolve_stored_model(name: str, model: ModelReference | None, directory: Path, task: str) -> ModelSpec:
    """Never imports `name`: a run is data, and may come from anyone."""
    if model is None:
        if name not in MODELS:
            raise InputError(
                f"{directory} needs the user-defined model {name!r}, and a run never imports code by itself. "
                "If you trust that code, name its class with `model=package.module:Class`."
            )
        return ModelSpec.resolve(name, task)
    spec = ModelSpec.resolve(model, task)
    is_other_class = ":" in name and name.partition(":")[2].rpartition(".")[2] != spec.model_class.__name__
    if is_other_class or get_models(task).get(name, spec.model_class) is not spec.model_class:
        raise InputError(f"{directory} holds the model {name!r}, not {spec.name!r}. Correct `model`, or leave it out.")
    return ModelSpec(name, spec.model_class)
