"""The seconds of every job, on generated tables of two sizes: `python -m experiments.sweep`."""

import contextlib
import functools
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import Option

import graphrec
from experiments.speed import measure_command
from graphrec.cli import run_command
from graphrec.console import console
from graphrec.demo import example
from graphrec.models import DEFAULT_MODELS, MODELS
from graphrec.runtime import ExportedRun

Jobs = dict[str, Callable[[], Any]]


def create_python_jobs(model: str, table: Path, options: dict[str, Any], out: Path) -> Jobs:
    epochs = {"epochs": 1} if MODELS[model].uses_gradients else {}

    def load_run() -> graphrec.Run:
        return graphrec.load(out / "train")

    return {
        "build": lambda: graphrec.build(table, out / "build", **options),
        "train": lambda: graphrec.train(out / "build", out / "train", model=model, **epochs),
        "evaluate": lambda: load_run().evaluate(),
        "predict": lambda: load_run().predict(table),
        "recommend": lambda: load_run().recommend(),
        "explain": lambda: load_run().explain(out=out / "explain"),
        "export": lambda: load_run().export(out / "export"),
    }


def create_cli_jobs(model: str, table: Path, options: dict[str, Any], out: Path) -> Jobs:
    arguments = {
        "build": [table, *(f"--set={key}={value}" for key, value in options.items())],
        "train": [out / "build", "--model", model, *["--epochs", "1"] * MODELS[model].uses_gradients],
        "evaluate": [out / "train"],
        "predict": [out / "train", table],
    } | {job: [out / "train"] for job in ("recommend", "explain", "export")}
    output_flags = {job: [] if job == "evaluate" else ["--out", out / job] for job in arguments}
    commands = {job: [sys.executable, "-m", "graphrec", job, *arguments[job], *output_flags[job]] for job in arguments}
    return {job: functools.partial(measure_command, command, out) for job, command in commands.items()}


def time_jobs(jobs: Jobs) -> Iterator[tuple[str, float]]:
    """A job that does not apply to the model is left out."""
    for name, job in jobs.items():
        with contextlib.suppress(graphrec.InputError):
            start_time = time.perf_counter()
            job()
            yield name, time.perf_counter() - start_time


def time_request(out: Path, table: Path) -> dict[str, float]:
    """Milliseconds for one row or one user's list after `warm_up`, and for an export's row without a history."""
    run, row = graphrec.load(out / "train"), pd.read_csv(table, nrows=1)
    run.warm_up()
    sequence_column = run.dataset.schema.roles.get("session") or run.dataset.schema.roles.get("user")
    calls: Jobs = {"ms": lambda: run.recommend(row[sequence_column][0])}
    if run.model.task == "ctr":
        exported = ExportedRun(out / "export")
        calls = {"ms": lambda: run.predict(row), "export ms": lambda: exported.predict(row, history=[])}
    return {name: 1e3 * float(np.median(timeit.repeat(call, number=1, repeat=30))) for name, call in calls.items()}


def main(
    models: Annotated[str, Option(help="Comma-separated names, or `all`.")] = ",".join(DEFAULT_MODELS.values()),
    rows: Annotated[str, Option(help="Comma-separated sizes.")] = "5000,100000",
    interfaces: str = "python,cli",
) -> None:
    """Print a line for each model, size and interface. `train` is one epoch, with validation and test."""
    console.quiet, results = True, []
    for model in MODELS if models == "all" else models.split(","):
        for size in map(int, rows.split(",")):
            generated = example(MODELS[model].task, rows=size)
            if MODELS[model].task == "ctr":  # so that there are histories, and items to recommend
                row = np.arange(size)
                generated.table[["user", "item", "step"]] = np.column_stack([row % (size // 100), row % 199, row])
            for interface in interfaces.split(","):
                with tempfile.TemporaryDirectory() as temporary_directory:
                    out, options = Path(temporary_directory), dict(generated.options)
                    generated.table.to_csv(table := out / "table.csv", index=False)
                    for side in options.keys() & {"users", "items"}:
                        options[side].to_csv(out / f"{side}.csv", index=False)
                        options[side] = out / f"{side}.csv"
                    jobs = {"python": create_python_jobs, "cli": create_cli_jobs}[interface](model, table, options, out)
                    result = {"model": model, "rows": size, "interface": interface} | dict(time_jobs(jobs))
                    results.append(result | (time_request(out, table) if interface == "python" else {}))
                    print(f"{model}, {size:,} rows, {interface}: done", file=sys.stderr)
    print(pd.DataFrame(results).to_string(index=False, float_format="{:.2f}".format, na_rep=""))


if __name__ == "__main__":
    run_command(main)
