"""`train --from`, period by period, beside a stale run: `python -m experiments.daily TABLE [roles]`."""

import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from typer import Option

import graphrec
from graphrec.cli import run_command
from graphrec.cli.flags import add_settings
from graphrec.data.config import DataConfig
from graphrec.io.read import Table
from graphrec.training.config import DATA_KEYS


@add_settings("Roles", "Training", "Settings")
def main(
    table: Path,
    periods: Annotated[int, Option(help="Equal parts of the later half of the rows.")] = 6,
    user_step: Annotated[int, Option(help="Keep every n-th user.")] = 1,
    retrain: Annotated[bool, Option(help="Also train from scratch in each period.")] = False,
    refit: bool = False,
    **settings: Any,
) -> None:
    """Train on the earlier half of the rows. Then, after each period, print each model's metrics on the next."""
    rows = Table(table, DataConfig()).read_frame().to_pandas().drop(columns="split", errors="ignore")
    dataset = graphrec.build(rows, **{key: value for key, value in settings.items() if key in DATA_KEYS})
    rows = rows.iloc[np.argsort(dataset.events.time, kind="stable")]
    if user_step > 1:
        rows = rows[pd.factorize(rows[dataset.schema.roles["user"]])[0] % user_step == 0]
    bounds, results = np.linspace(len(rows) // 2, len(rows), periods + 1).astype(int), {}
    stale = continued = graphrec.train(rows[: bounds[0]], refit=refit, **settings)
    for period, (start, stop, end) in enumerate(zip(bounds, bounds[1:], bounds[2:], strict=False), 1):
        start_time = time.process_time()
        continued = graphrec.train(rows[start:stop], from_run=continued, refit=refit)
        runs = {"stale": (stale, 0.0), "continued": (continued, time.process_time() - start_time)}
        if retrain:
            start_time = time.process_time()
            runs["retrained"] = graphrec.train(rows[:stop], refit=refit, **settings), time.process_time() - start_time
        for name, (run, seconds) in runs.items():
            task, new = run.get_evaluation_rows(rows[bounds[0] : end])  # So that every run has all events as history.
            results[name, period] = task.evaluator.evaluate(new[stop - end :]) | {"seconds": seconds}
    metrics = pd.DataFrame(results).T.astype(float).sort_index()
    print(metrics.round(4).to_string(), metrics.groupby(level=0).mean().round(4).to_string(), sep="\n\nMeans\n")


if __name__ == "__main__":
    run_command(main)
