"""Large generated logs for the benchmarks: `python -m experiments.generate clicks|events ROWS FILE`."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from graphrec.io.write import write_table

CHUNK_SIZE = 500_000
# How many values each categorical column can take, from a handful to tens of millions as in Criteo's log.
CARDINALITIES = np.geomspace(3, 5e7, 26).astype(np.int64)


def sample_long_tailed(rng: np.random.Generator, values: int, rows: int) -> np.ndarray:
    """Value `v` has a probability of about `1 / v`."""
    return np.exp(rng.random(rows) * np.log(values + 1)).astype(np.int64) - 1


def compute_effect(values: np.ndarray, salt: int) -> np.ndarray:
    """A fixed number between -1 and 1 for each value, without a table."""
    return np.sin(values * (12.9898 + salt) + salt)


def generate_clicks(start: int, rows: int, total: int) -> pl.DataFrame:
    """A label, 13 counts and 26 hashed ids. Most columns have an effect, and ten pairs interact."""
    rng = np.random.default_rng(start)
    counts = [rng.lognormal(1 + n / 3, 1.5, rows).astype(np.int64) for n in range(13)]
    ids = [sample_long_tailed(rng, values, rows) for values in CARDINALITIES]
    signals = [np.tanh(np.log1p(count) - 1 - n / 3) for n, count in enumerate(counts)]
    signals += [compute_effect(values, n) for n, values in enumerate(ids)]
    logit = -1.5 + 0.15 * sum(signals) + 0.5 * sum(signals[2 * n] * signals[13 + n + 1] for n in range(10))
    columns = {"label": pl.Series(rng.random(rows) < 1 / (1 + np.exp(-logit))).cast(pl.Int8)}
    for n, count in enumerate(counts):
        columns[f"I{n + 1}"] = pl.Series(count).scatter(np.flatnonzero(rng.random(rows) < 0.2), None)
    for n, values in enumerate(ids):
        hashed = pl.Series(((values + n) * 2654435761 % 2**32).astype(np.uint32))
        columns[f"C{n + 1}"] = hashed.to_frame("id").select(pl.format("x{}", pl.col("id"))).to_series()
    return pl.DataFrame(columns)


def generate_events(start: int, rows: int, total: int) -> pl.DataFrame:
    """Ten events a user, over a tenth as many items as there are rows. A user stays near a long-tailed center."""
    rng, items = np.random.default_rng(start), max(total // 10, 100)
    user = (start + np.arange(rows)) // 10
    users = user[-1] - user[0] + 1
    center = np.where(rng.random(users) < 0.5, sample_long_tailed(rng, items, users), rng.integers(items, size=users))
    item = (center[user - user[0]] + rng.integers(30, size=rows)) % items
    return pl.DataFrame({"user": user, "item": item, "step": (start + np.arange(rows)) % 10})


def write_log(generator: Callable[[int, int, int], pl.DataFrame], rows: int, path: Path) -> None:
    write_table(
        (generator(start, min(CHUNK_SIZE, rows - start), rows) for start in range(0, rows, CHUNK_SIZE)),
        path,
        formulas=None,
    )


if __name__ == "__main__":
    write_log({"clicks": generate_clicks, "events": generate_events}[sys.argv[1]], int(sys.argv[2]), Path(sys.argv[3]))
