"""The next basket, by `fcan` and the cheap baselines: `python -m experiments.baskets [TABLE] [roles]`."""

import time
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Argument

import graphrec
from graphrec.cli import run_command
from graphrec.cli.flags import add_settings
from graphrec.demo.shop import generate_orders

BASELINES = ["user-frequency", "ease", "item-knn", "popularity"]
METRICS = ["precision@10", "recall@10", "ndcg@10", "repeat_precision@10", "explore_precision@10"]


def measure_model(dataset: Any, model: str, **settings: Any) -> dict[str, Any]:
    """Return the test metrics of the baskets that have a history; all models rank the others by popularity."""
    start_time = time.process_time()
    run = graphrec.train(dataset, model=model, **settings)
    seconds, (task, rows) = time.process_time() - start_time, run.get_evaluation_rows()
    metrics = task.evaluator.evaluate(rows[task.sampler.get_queries(rows).history.lengths > 0])
    overall = {"precision@10 of all baskets": run.metrics["precision@10"], "cpu_seconds": seconds}
    return {"model": model} | {name: metrics.get(name) for name in METRICS} | overall


@add_settings("Roles", "Reading")
def main(
    table: Annotated[Path | None, Argument(help="Order lines. Default: generated ones.")] = None,
    seeds: int = 3,
    **options: Any,
) -> None:
    """Print each model's test metrics; those of fcan for each seed."""
    dataset = graphrec.build(table or generate_orders(), **options)
    results = [measure_model(dataset, "fcan", seed=seed) for seed in range(seeds)]
    results += [measure_model(dataset, model) for model in BASELINES]
    print(pd.DataFrame(results).to_string(index=False, float_format="{:.4f}".format))


if __name__ == "__main__":
    run_command(main)
