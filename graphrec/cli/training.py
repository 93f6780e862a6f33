"""The commands that create datasets and runs."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import graphrec
from graphrec.cli.flags import Device, ModelName, Out, Overwrite, Preset, Tables, add_settings
from graphrec.cli.process import prepare_command
from graphrec.console import format_metrics

logger = logging.getLogger(__name__)


@prepare_command
def demo(
    task: Annotated[str, Option(help="ctr, next-item, next-place or interest.")] = "ctr",
    out: Annotated[Path, Option(help="The output directory.")] = Path("graphrec-demo"),
    overwrite: Overwrite = False,
) -> None:
    """Train, evaluate and explain a model on generated data."""
    from graphrec.cli.demo import run_demo

    run_demo(task, out, overwrite)


@add_settings("Roles", "Reading", "Settings")
def build(tables: Tables, out: Out, overwrite: Overwrite = False, **settings: Any) -> None:
    """Encode tables as a stored graph dataset."""
    from graphrec.building import build_to_directory

    build_to_directory(tables, out, overwrite=overwrite, **settings)
    logger.info(f"Wrote {out}")


@prepare_command
@add_settings("Roles", "Reading", "Training", "Settings")
def train(
    tables: Tables,
    out: Out,
    model: ModelName = None,
    preset: Preset = None,
    device: Device = None,
    resume: Annotated[bool, Option("--resume", help="Continue an interrupted training.")] = False,
    refit: Annotated[bool, Option("--refit", help="After validation, train again on all rows.")] = False,
    from_run: Annotated[Path | None, Option("--from", help="Continue this run on new rows.")] = None,
    tensorboard: Annotated[Path | None, Option(help="Directory for TensorBoard logs.")] = None,
    overwrite: Overwrite = False,
    **settings: Any,
) -> None:
    """Train a model on tables or a dataset."""
    settings |= {"resume": resume, "refit": refit, "from_run": from_run, "tensorboard": tensorboard}
    if run := graphrec.train(tables, out, model=model, preset=preset, device=device, overwrite=overwrite, **settings):
        log_result(run)


@prepare_command
@add_settings("Roles", "Reading", "Training", "Settings")
def compare(
    tables: Tables,
    out: Out,
    models: Annotated[str, Option(help="Comma-separated names, or package.module:Class.", show_default=False)],
    seeds: Annotated[int, Option(help="Trainings of each model.")] = 3,
    preset: Preset = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **settings: Any,
) -> None:
    """Train several models and seeds on one split. The same command continues after an interruption."""
    settings |= {"models": models, "seeds": seeds, "preset": preset}
    print(graphrec.compare(tables, out, device=device, overwrite=overwrite, **settings))
    logger.info(f"Wrote {out}")


@prepare_command
@add_settings("Roles", "Reading", "Training", "Settings")
def tune(
    tables: Tables,
    out: Out,
    minutes: Annotated[float, Option(help="The time budget.")] = 10,
    model: ModelName = None,
    preset: Preset = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **settings: Any,
) -> None:
    """Search a model's settings on the validation rows, and keep the best run."""
    settings |= {"minutes": minutes, "model": model, "preset": preset}
    log_result(graphrec.tune(tables, out, device=device, overwrite=overwrite, **settings))


def log_result(run: "graphrec.Run") -> None:
    if run.metrics:
        rows = "held out before the refit"
        if not run.stored.is_refitted:
            rows = run.stored.describe_rows(*run.get_evaluation_rows())
        logger.info(f"{rows}: {format_metrics(run.metrics)}")
    logger.info(f"Wrote {run.path}")


COMMANDS = [demo, build, train, compare, tune]
