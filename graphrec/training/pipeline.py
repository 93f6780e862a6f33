"""One call of `train`: from tables or a dataset to a finished run."""

import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.extras import require
from graphrec.io.manifest import get_artifact_type, read_manifest
from graphrec.io.storage import atomic_write, create_temporary_directory
from graphrec.models.config import RankingConfig
from graphrec.settings import Settings, get_keys, partition_settings
from graphrec.tasks import Task
from graphrec.training import distributed
from graphrec.training.checkpoint import Weights, is_checkpoint, read_identity, validate_identity
from graphrec.training.config import DATA_KEYS, TRAINER_KEYS, ModelReference, ModelSpec, RunConfig, separate_settings
from graphrec.training.fitting import fit_task, initialize_task
from graphrec.training.sources import Data, DataSource
from graphrec.training.stored import CHECKPOINT, StoredRun
from graphrec.training.trainer import EpochLog

logger = logging.getLogger(__name__)

WARM_START_KEYS = [*TRAINER_KEYS, *get_keys(RankingConfig)]  # The settings that `from_run` may change.


@dataclass
class TrainingPipeline:
    """The arguments of `graphrec.train`, and its steps."""

    data: Data
    out: Path
    model: ModelReference | None
    preset: str | None
    settings: Settings
    config_path: Path | None
    device: torch.device
    overwrite: bool
    resume: bool
    refit: bool
    from_run: Path | None
    tensorboard: Path | None

    def __post_init__(self) -> None:
        self.source = DataSource(self.data, partition_settings(self.settings, DATA_KEYS)[0], self.config_path)
        self.spec = None if self.model is None else ModelSpec.resolve(self.model, self.source.task)
        self.parent = StoredRun.open(self.from_run, torch.device("cpu"), self.model) if self.from_run else None
        if self.parent:
            if self.preset:
                raise InputError("`from_run` keeps the earlier run's settings. Leave out `preset`.")
            self.spec = self.parent.config.spec
        self.settings = separate_settings(self.settings, self.spec)[1]
        # Checkpoints are beside the run directory, which appears only once it is complete.
        out = self.out.resolve()
        self.checkpoint, self.refit_checkpoint = (Path(f"{out}{phase}.checkpoint") for phase in ("", ".refit"))
        if self.tensorboard and self.tensorboard.resolve().is_relative_to(out):
            raise InputError(f"`tensorboard` is inside the run {self.out}. Choose a directory outside it.")

    def run(self) -> None:
        if not distributed.is_main_process():
            with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temporary_directory:
                self.train(Path(temporary_directory))
            return
        inputs, overwrite = [*self.source.inputs, self.from_run], self.overwrite or self.resume
        with (
            atomic_write(self.out, overwrite, artifact_type="run", input_paths=inputs) as directory,
            create_temporary_directory(directory.parent) as temporary_directory,
        ):
            self.validate_checkpoints()
            if run := self.train(temporary_directory):
                run.save(directory)
                if not (run.manifest["converged"] or self.refit):  # So that `resume` with more `epochs` can continue.
                    shutil.copyfile(self.checkpoint, directory / CHECKPOINT)
        self.delete_checkpoints()

    def validate_checkpoints(self) -> None:
        for path in filter(Path.exists, [self.checkpoint, self.refit_checkpoint]):
            if not is_checkpoint(path):
                raise InputError(f"Training needs the name {path} for its checkpoint. Move it, or change `out`.")
            if not (self.resume or self.overwrite):
                raise InputError(
                    f"{path} holds an interrupted training. Pass `resume` to continue it, or `overwrite` to restart."
                )

    def delete_checkpoints(self) -> None:
        for path in filter(is_checkpoint, [self.checkpoint, self.refit_checkpoint]):
            path.unlink()

    def train(self, temporary_directory: Path) -> StoredRun | None:
        """Return None if a resumed run needs no more training."""
        base, is_main = self.parent.task.dataset if self.parent else None, distributed.is_main_process()
        if self.parent:
            config = self.get_warm_start_config(self.parent.config)
            dataset = self.source.load_increment(temporary_directory, self.parent.task.dataset)
        else:
            dataset, spec = self.source.load(temporary_directory, self.spec, self.preset)
            stored = distributed.broadcast_object(self.read_stored_settings(spec) if is_main and self.resume else {})
            config = spec.resolve_config(dataset, self.preset, self.settings, stored)
        if len(set(distributed.gather_objects(dataset.fingerprint))) > 1:
            raise InputError("The data differ between the nodes. Give every node the same files and options.")
        if self.tensorboard and config.trainer is None:
            raise InputError(f"The model {config.name} has no epochs to log. Leave out `tensorboard`.")
        if is_main and not self.resume:
            self.delete_checkpoints()
        run, resume_path = self.find_progress(dataset, config) if is_main and self.resume else (None, None)
        is_trained, is_complete = run is not None, run is not None and (run.is_refitted or not self.refit)
        is_trained, is_complete, resume_path = distributed.broadcast_object((is_trained, is_complete, resume_path))
        if is_complete:
            logger.info(f"{self.out} has finished training.")
            return None
        if not is_trained:
            with self.open_tensorboard() as on_epoch_end:
                run = fit_task(self.initialize(dataset, config), config, self.checkpoint, resume_path, on_epoch_end)
            run.manifest |= {"preset": self.preset, "metrics": {}}
            if is_main:
                run.record_metrics()
        if not self.refit:
            return run
        logger.info("Refitting on all rows.")
        refit_state = {name: x.cpu() for name, x in run.task.model.get_refit_state().items()} if run else None
        best_epoch, refit_state, can_resume = distributed.broadcast_object(
            run and (run.manifest.get("best_epoch"), refit_state, self.refit_checkpoint.exists())
        )
        config = config.update({"epochs": best_epoch} if config.trainer else {})
        task = self.initialize(self.source.load_for_refit(temporary_directory, dataset, base), config, refit_state)
        refitted = fit_task(task, config, self.refit_checkpoint, self.refit_checkpoint if can_resume else None)
        return replace(run, task=task, manifest=run.manifest | {"refit": True}) if run else refitted

    def read_stored_settings(self, spec: ModelSpec) -> Settings:
        """Return the settings of the training to resume, which replace defaults that may have changed since.

        `epochs` is left out, so that a training which ended at its limit continues by default.
        """
        if self.checkpoint.exists():
            stored = read_identity(self.checkpoint)
        elif not self.overwrite and get_artifact_type(self.out) == "run":
            stored = (manifest := read_manifest(self.out, "run"))["config"] | {"model": manifest["model"]}
        else:
            return {}
        return partition_settings(stored, set(spec.keys) - {"epochs"})[0] if stored["model"] == spec.name else {}

    def find_progress(self, dataset: Dataset, config: RunConfig) -> tuple[StoredRun | None, Path | None]:
        """Return the run at `out` if its training is over, or else the checkpoint to resume from, if any."""
        checkpoint = self.checkpoint if self.checkpoint.exists() else None
        if self.overwrite or get_artifact_type(self.out) != "run":
            return None, checkpoint
        run = StoredRun.open(self.out, self.device, None if self.model is None else config.spec.model_class)
        previous = run.config.to_settings()
        validate_identity(run.manifest | previous, config.get_identity(dataset), self.out)
        if config.trainer and config.trainer.epochs < (epoch_count := len(run.training_log)):
            raise InputError(f"{self.out} has reached epoch {epoch_count}. Pass at least `epochs={epoch_count}`.")
        if checkpoint or (self.out / CHECKPOINT).exists():
            return None, checkpoint or self.out / CHECKPOINT
        for key, value in config.to_settings().items():
            if key in self.settings and value != previous[key] and not (key == "epochs" and run.manifest["converged"]):
                raise InputError(
                    f"{self.out} has finished and has no checkpoint, so `{key}={value}` cannot take effect. "
                    "Pass `overwrite` to train again."
                )
        return run, None

    def get_warm_start_config(self, parent: RunConfig) -> RunConfig:
        config = parent.update(self.settings)
        for key in self.settings:
            if key not in WARM_START_KEYS and config.to_settings()[key] != parent.to_settings()[key]:
                raise InputError(f"`from_run` keeps the earlier run's `{key}`. Leave it out, or train from scratch.")
        return config

    def initialize(self, dataset: Dataset, config: RunConfig, refit_state: Weights | None = None) -> Task:
        return initialize_task(dataset, config, self.device, self.parent.task if self.parent else None, refit_state)

    @contextmanager
    def open_tensorboard(self) -> Iterator[Callable[[EpochLog], None]]:
        if self.tensorboard is None or not distributed.is_main_process():
            yield lambda log: None
            return
        with require("torch.utils.tensorboard", "tensorboard").SummaryWriter(self.tensorboard) as writer:

            def write_log(log: EpochLog) -> None:
                for name, value in log.items():
                    if value is not None and name != "epoch":
                        writer.add_scalar(name, value, log["epoch"])
                writer.flush()

            yield write_log
