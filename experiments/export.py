"""Times `ExportedRun` beside `Run`, in CPU time on one thread: `python -m experiments.export RUN EVENTS`."""

import logging
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer

import graphrec
from graphrec.runtime import ExportedRun


def measure_milliseconds(function: Callable[[], object], repeats: int) -> float:
    durations = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return 1000 * statistics.median(durations)


def main(run_directory: Path, events: Path, users: Path | None = None, rows: int = 100_000) -> None:
    """EVENTS is the run's training table, as CSV. Both scorers are given the same `history`."""
    logging.disable(logging.INFO)
    torch.set_num_threads(1)
    run, table = graphrec.load(run_directory, device="cpu"), pd.read_csv(events)
    with tempfile.TemporaryDirectory() as directory:
        print(f"export: {measure_milliseconds(partial(run.export, Path(directory) / 'out'), 1):,.0f} ms")
        exported = ExportedRun(Path(directory) / "out", users, threads=1)
    user = table[run.dataset.schema.roles["user"]] if run.dataset.has_interactions else None
    own_events, all_events = (None, None) if user is None else (table[user == user.iloc[-1]], table)
    if run.dataset.schema.task == "ctr":
        many = table.iloc[np.arange(rows) % len(table)]
        cases = {
            "1 row": ("predict", table.tail(1), own_events, 100),
            f"{rows:,} rows": ("predict", many, all_events, 1),
        }
    else:
        assert user is not None
        many = user.unique()[:500]
        cases = {
            "1 user": ("recommend", user.iloc[-1], own_events, 30),
            f"{len(many)} users": ("recommend", many, all_events, 1),
        }
    for name, (method, query, history, repeats) in cases.items():
        calls = [partial(getattr(scorer, method), query, history=history) for scorer in (run, exported)]
        expected, actual = (call()["score"].to_numpy() for call in calls)
        run_time, export_time = (measure_milliseconds(call, repeats) for call in calls)
        difference = abs(actual - expected).max()
        print(f"{name}: Run {run_time:,.1f} ms, ExportedRun {export_time:,.1f} ms, difference {difference:.1e}")


if __name__ == "__main__":
    typer.run(main)
