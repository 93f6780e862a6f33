"""The cost and accuracy of contributions: `python -m experiments.contributions RUN TABLE`."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.special import logit

import graphrec
from graphrec.cli import run_command
from graphrec.evaluation.contributions import Contributions, select_background
from graphrec.evaluation.decomposition import copy_with_probes

NUM_SINGLE_ROWS, NUM_SHAPLEY_ROWS = 200, 10


@torch.no_grad()
def measure_shapley_error(run: graphrec.Run, num_orders: int) -> dict[str, float]:
    """Compare with Shapley values from `num_orders` pairs of opposite orders. Each figure is a root mean square."""
    task, rng = run.task.select_label(None, np.arange(len(run.dataset)))[0], np.random.default_rng(0)
    contributions = Contributions(copy_with_probes(task.model), run.task.scorer)
    mixer, size, results = select_background(run.task.scorer), len(contributions.node_names), []
    for row in rng.choice(len(mixer.rows), NUM_SHAPLEY_ROWS):
        order, background = rng.random((num_orders, size)).argsort(1), rng.choice(len(mixer.rows), (num_orders, 1))
        order, background = np.concatenate([order, size - 1 - order]), np.tile(background, (2, 1))
        logits = [task.model(mixer.sample(np.where(order >= step, background, row))) for step in range(size + 1)]
        gains = torch.stack(logits, 1).diff().gather(1, torch.from_numpy(order)).view(2, num_orders, size).mean(0)
        terms = contributions.compute(mixer.sample(np.full((1, size), row)))[1][0]
        estimate = terms[:size].index_add(0, contributions.pairs.flatten(), terms[size:].repeat_interleave(2) / 2)
        results.append([gains.mean(0), estimate - gains.mean(0), gains.std(0) / num_orders**0.5])
    names = ("shapley value", "difference from it", "its sampling error")
    return dict(zip(names, np.sqrt(np.square(results).mean((0, 2))), strict=True))


def main(run: Path, table: Path, rows: int = 100_000, orders: int = 256) -> None:
    """Score `rows` rows, drawn from a table, with and without contributions. Times are CPU seconds."""
    opened, frame = graphrec.Run(run, "cpu"), pd.read_csv(table).sample(rows, replace=True, random_state=0)
    opened.predict(frame[:1000])
    results = {}
    for contributions in (False, True):
        start_time = time.process_time()
        predictions = opened.predict(frame, contributions=contributions)
        results[f"seconds, contributions={contributions}"] = time.process_time() - start_time
    suffix = "".join(f"_{label}" for label in opened.dataset.schema.labels[:1])
    terms = predictions.loc[:, predictions.columns.str.startswith(f"contribution{suffix}_")]
    alone = pd.concat(opened.predict(frame[i : i + 1], contributions=True) for i in range(NUM_SINGLE_ROWS))
    results |= {
        "columns": terms.shape[1],
        "largest error of the sum": (terms.sum(axis=1) - logit(predictions[f"score{suffix}"])).abs().max(),
        "largest change of a row alone": np.abs(alone[terms.columns].to_numpy() - terms.to_numpy()[: len(alone)]).max(),
    }
    print(pd.Series(results | measure_shapley_error(opened, orders)).to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    run_command(main)
