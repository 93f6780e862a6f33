"""The default interest model beside its baselines, with paired intervals: `python -m experiments.interests TABLE`."""

import time
from pathlib import Path
from typing import Any

import pandas as pd

import graphrec
from graphrec.cli import run_command
from graphrec.cli.flags import add_settings
from graphrec.evaluation.intervals import SUFFIXES, compute_difference_intervals

BASELINES: dict[str, dict[str, Any]] = {
    "last-cluster": {},
    "usercf": {},
    "item-knn": {},
    "item-knn self_loops=false": {"self_loops": False},
}


@add_settings("Roles", "Training", "Settings")
def main(table: Path, **settings: Any) -> None:
    """Print each model's test metrics, then the default model's gain in accuracy and its F1 ratio over each."""
    start_time = time.process_time()
    run = graphrec.train(table, **settings | {"task": "interest"})
    print(f"training took {time.process_time() - start_time:.1f} CPU seconds")
    evaluator, config = run.task.evaluator, run.model.config
    rows, shared = evaluator.test_rows, {"seed": config.seed, "clusters": config.num_clusters}
    results = evaluator.evaluate_rows(rows)
    records = {"interest-forest": {name: run.metrics[name] for name in ("accuracy", "f1")}}
    for label, options in BASELINES.items():
        baseline = graphrec.train(
            table, **settings | shared | options | {"task": "interest", "model": label.split()[0]}
        )
        differences = compute_difference_intervals(
            evaluator, rows, results, baseline.task.evaluator.evaluate_rows(rows)
        )
        records[label] = {name: baseline.metrics[name] for name in ("accuracy", "f1")}
        records[label] |= {f"gain{suffix}": differences[f"accuracy{suffix}"] for suffix in ("", *SUFFIXES)}
        records[label]["f1_ratio"] = run.metrics["f1"] / baseline.metrics["f1"]
    print(pd.DataFrame(records).T.round(4).to_string(na_rep=""))


if __name__ == "__main__":
    run_command(main)
