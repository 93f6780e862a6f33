"""95% confidence intervals of any evaluator's metrics, from a seeded m-out-of-n cluster bootstrap."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from graphrec.data.dataset import Dataset
from graphrec.evaluation.evaluator import Evaluator
from graphrec.evaluation.metrics import Metrics

NUM_REPLICATES, MAX_REPLICATE_ROWS, MIN_CLUSTERS = 40, 10_000, 10
SUFFIXES = ("_ci_lower", "_ci_upper")


def evaluate_with_intervals(evaluator: Evaluator, rows: np.ndarray) -> Metrics:
    """Return the metrics of `rows`, and `<metric>_ci_lower` and `<metric>_ci_upper` for each."""
    return compute_intervals(evaluator, rows, evaluator.evaluate_rows(rows))


def compute_intervals(evaluator: Evaluator, rows: np.ndarray, results: pd.DataFrame) -> Metrics:
    """Return `evaluate_with_intervals` for the `results` of `evaluator.evaluate_rows(rows)`."""
    clusters = get_clusters(evaluator.dataset, rows[results.index])
    metrics = bootstrap(lambda subset: evaluator.compute_metrics(results.iloc[subset]), clusters)
    for name, value in metrics.items():
        if name.endswith(SUFFIXES) and value is not None:
            metrics[name] = min(max(value, 0.0), np.inf if "logloss" in name else 1.0)
    return metrics


def compute_difference_intervals(
    evaluator: Evaluator,
    rows: np.ndarray,
    results: pd.DataFrame,
    reference: pd.DataFrame,
    reference_evaluator: Evaluator | None = None,
) -> Metrics:
    """Return the metrics of `results` minus those of `reference`, which covers the same rows, with paired intervals."""

    def subtract_metrics(subset: np.ndarray) -> Metrics:
        first = evaluator.compute_metrics(results.iloc[subset])
        second = (reference_evaluator or evaluator).compute_metrics(reference.iloc[subset])
        pairs = {name: (value, second.get(name)) for name, value in first.items() if name != "rows"}
        return {name: None if a is None or b is None else a - b for name, (a, b) in pairs.items()}

    return bootstrap(subtract_metrics, get_clusters(evaluator.dataset, rows[results.index]))


def get_clusters(dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return the user, or else the session, of each row as an index from 0. An anonymous row is its own cluster."""
    for role in ("user", "session"):
        if role in dataset.nodes:
            nodes = getattr(dataset.events, role)[rows]
            is_anonymous = (dataset.nodes[role].ids == "").to_numpy()[nodes]
            return np.unique(np.where(is_anonymous, -1 - np.arange(len(rows)), nodes), return_inverse=True)[1]
    return np.arange(len(rows))


def bootstrap(statistic: Callable[[np.ndarray], Metrics], clusters: np.ndarray) -> Metrics:
    """Return the `statistic` of all row indices, with Student's t intervals.

    A replicate draws a fraction `f` of the clusters without replacement, so that its variance is `(1 - f) / f` times
    that of the full sample. Below MIN_CLUSTERS the rows are resampled, and the interval holds for these clusters only.
    """
    rows = np.arange(len(clusters))
    clusters = clusters if clusters.max(initial=0) + 1 >= MIN_CLUSTERS else rows
    num_clusters, rng = int(clusters.max(initial=-1)) + 1, np.random.default_rng(0)
    size = min(num_clusters // 2, max(MIN_CLUSTERS, num_clusters * MAX_REPLICATE_ROWS // max(len(rows), 1)))
    subsets = (rng.choice(num_clusters, size, replace=False) for _ in range(NUM_REPLICATES if size else 0))
    replicates = [statistic(rows[np.isin(clusters, subset, kind="table")]) for subset in subsets]
    metrics = statistic(rows)
    for name in [name for name in metrics if name != "rows"]:
        value, values = metrics[name], np.array([r[name] for r in replicates if r[name] is not None], float)
        metrics |= {name + suffix: None for suffix in SUFFIXES}
        if value is not None and len(values) > NUM_REPLICATES / 2:
            error = values.std(ddof=1) * np.sqrt(size / (num_clusters - size))
            margin = float(stdtrit(1 / (1 / len(values) + 1 / (num_clusters - 1)), 0.975) * error)
            metrics |= {name + SUFFIXES[0]: value - margin, name + SUFFIXES[1]: value + margin}
    return metrics
