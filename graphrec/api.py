"""The functions behind the commands."""

import atexit
import os
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrec.building import build_to_directory
from graphrec.errors import InputError
from graphrec.io.manifest import get_artifact_type
from graphrec.io.source import Sources
from graphrec.loader.dataset import GraphDataset
from graphrec.run import Run
from graphrec.settings import Settings, merge_config
from graphrec.training import distributed
from graphrec.training.config import ModelReference, ModelSpec
from graphrec.training.device import select_device
from graphrec.training.isolation import isolate_state
from graphrec.training.pipeline import TrainingPipeline
from graphrec.training.sources import Data

if TYPE_CHECKING:
    from graphrec.training.compare import Comparison

type PathLike = str | Path


@isolate_state(uses_rng=False)
def build(
    tables: Sources,
    out: PathLike | None = None,
    *,
    config: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> GraphDataset:
    """Encode one table or several as a stored graph dataset.

    Args:
        tables: Paths or in-memory tables.
        out: The dataset directory; by default a temporary one.
        config: A YAML file of options.
        options: Roles (`label="clicked"`), side tables, column types, and options for reading and splitting.
    """
    out = _get_output_path(out)
    build_to_directory(tables, out, _to_path(config), overwrite, **options)
    return GraphDataset.open(out)


@isolate_state()
def train(
    data: Data,
    out: PathLike | None = None,
    *,
    model: ModelReference | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    device: str | None = None,
    overwrite: bool = False,
    resume: bool = False,
    refit: bool = False,
    from_run: Run | PathLike | None = None,
    tensorboard: PathLike | None = None,
    **settings: Any,
) -> Run:
    """Train a model on tables or a dataset. Under `torchrun`, the main process returns the run and the others None.

    Args:
        out: The run directory; by default a temporary one.
        model: A registered name, "package.module:Class" or a class; by default the task's default model.
        preset: "paper" selects the settings of the model's paper, and "fast" the quickest good ones of `edgeselect`.
        config: A YAML file of settings.
        resume: Continue an interrupted training.
        refit: After validation has selected the number of epochs, train again on all rows.
        from_run: Continue this run on the new rows in `data`.
        tensorboard: A directory for TensorBoard logs.
        settings: The options of `build`, and model and trainer settings such as `dim`, `epochs` or `seed`.
    """
    out, (model, preset, settings) = _get_output_path(out), _merge_settings(config, model, preset, settings)
    if isinstance(from_run, Run):
        model, from_run = model or from_run.stored.config.spec.model_class, from_run.path
    with distributed.init_process_group(device):
        arguments = (data, out, model, preset, settings, _to_path(config), select_device(device))
        TrainingPipeline(*arguments, overwrite, resume, refit, _to_path(from_run), _to_path(tensorboard)).run()
        return Run(out, device, model) if distributed.is_main_process() else None  # type: ignore[return-value]


@isolate_state()
def compare(
    data: Data,
    out: PathLike | None = None,
    *,
    models: str | Sequence[ModelReference] | Mapping[str, Settings],
    seeds: int = 3,
    config: PathLike | None = None,
    device: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> "Comparison":
    """Train several models and seeds on one split. The same call continues an interrupted comparison.

    Args:
        models: Names or classes, or labels with settings, as in `{"deep": {"model": "edgeselect", "layers": 3}}`.
        settings: The options of `build`, and settings for every model that has them.
    """
    from graphrec.training.compare import compare_models

    models = [name.strip() for name in models.split(",")] if isinstance(models, str) else models
    if not isinstance(models, Mapping):
        models = {ModelSpec.resolve(model).name: {"model": model} for model in models}
    arguments = (data, _get_output_path(out), models, seeds, merge_config(config, settings), _to_path(config))
    return compare_models(*arguments, select_device(device), overwrite)


@isolate_state()
def tune(
    data: Data,
    out: PathLike | None = None,
    *,
    minutes: float = 10,
    model: ModelReference | None = None,
    preset: str | None = None,
    config: PathLike | None = None,
    device: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Run:
    """Search the settings that were not given for about `minutes`, and return the run that validated best."""
    from graphrec.training.tune import tune_model

    out, (model, preset, settings) = _get_output_path(out), _merge_settings(config, model, preset, settings)
    tune_model(data, out, minutes, model, preset, settings, _to_path(config), select_device(device), overwrite)
    return Run(out, device, model)


@isolate_state(uses_rng=False)
def load(path: PathLike, device: str | None = None, model: ModelReference | None = None, **reading: Any) -> Any:
    """Open a stored `Run` or `GraphDataset`.

    Args:
        model: The class of a run's user-defined model. A run never imports code by itself.
        reading: Options for a run's new tables, such as `encoding`.
    """
    path = Path(path).expanduser()
    if get_artifact_type(path) != "dataset":
        return Run(path, device, model, **reading)
    for name in merge_config(None, {"device": device, "model": model} | reading):
        raise InputError(f"`{name}` applies to a run, and {path} is a dataset. Leave it out.")
    return GraphDataset.open(path)


def _merge_settings(
    config: PathLike | None, model: ModelReference | None, preset: str | None, settings: Settings
) -> tuple[ModelReference | None, str | None, Settings]:
    """A config file may name the model and the preset too."""
    settings = merge_config(config, settings | {"model": model, "preset": preset})
    return settings.pop("model", None), settings.pop("preset", None), settings


def _to_path(path: PathLike | None) -> Path | None:
    return None if path is None else Path(path).expanduser()


def _get_output_path(out: PathLike | None) -> Path:
    """Without `out`, return a path that is deleted when this process, but not a forked child, exits."""
    if out is not None:
        return Path(out).expanduser()
    directory, process_id = tempfile.mkdtemp(prefix="graphrec-"), os.getpid()
    atexit.register(lambda: os.getpid() == process_id and shutil.rmtree(directory, ignore_errors=True))
    return Path(directory) / "temporary"
