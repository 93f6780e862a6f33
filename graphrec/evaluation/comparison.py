"""The paired comparison of two runs on the same rows, and the rule that rejects the worse one."""

import logging
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from graphrec.data.dataset import Dataset
from graphrec.data.incremental import find_trained_rows
from graphrec.errors import InputError
from graphrec.evaluation.evaluator import Evaluator
from graphrec.evaluation.intervals import SUFFIXES, compute_difference_intervals, compute_intervals

logger = logging.getLogger(__name__)

AGAINST, DIFFERENCE = "_against", "_difference"


class EvaluatedRun(NamedTuple):
    name: str
    stored_dataset: Dataset
    evaluator: Evaluator
    rows: np.ndarray  # Of `evaluator.dataset`.


def compare_runs(run: EvaluatedRun, other: EvaluatedRun) -> dict[str, Any]:
    """Return the metrics of both runs, their differences with intervals, `worse_metrics` and `is_worse`."""
    if (targets := _describe_targets(run)) != (other_targets := _describe_targets(other)):
        raise InputError(
            f"{run.name} predicts {targets}, and {other.name} predicts {other_targets}. "
            "Pass a run with the same task and labels as `against`."
        )
    run, other = _select_common_rows(run, other)
    results, reference = (side.evaluator.evaluate_rows(side.rows) for side in (run, other))
    results, reference = results.align(reference, "inner", axis=0)
    for column in results.filter(regex="^(label|weight)").columns.intersection(reference.columns):
        if not np.allclose(results[column], reference[column], equal_nan=True):
            raise InputError(
                f"{run.name} and {other.name} read a different {column.split('_')[0]} from the same rows. "
                "Pass a run with the same `label`, `positive` and `weight` as `against`."
            )
    metrics: dict[str, Any] = compute_intervals(run.evaluator, run.rows, results)
    other_metrics = other.evaluator.compute_metrics(reference)
    differences = compute_difference_intervals(run.evaluator, run.rows, results, reference, other.evaluator)
    for name in [name for name in other_metrics if name in differences]:
        metrics[name + AGAINST] = other_metrics[name]
        metrics |= {name + DIFFERENCE + suffix: differences[name + suffix] for suffix in ("", *SUFFIXES)}
    names = [name for name in _get_decisive_metrics(run, other) if differences.get(name + SUFFIXES[0]) is not None]
    if not names:
        raise InputError(f"{len(results):,} rows are too few to compare the runs. Pass a larger labeled table.")
    worse = [
        name
        for name in names
        if (metrics[name + DIFFERENCE + SUFFIXES[0]] > 0 and name.startswith("logloss"))
        or (metrics[name + DIFFERENCE + SUFFIXES[1]] < 0 and not name.startswith("logloss"))
    ]
    return metrics | {"worse_metrics": ",".join(worse), "is_worse": bool(worse)}


def _describe_targets(run: EvaluatedRun) -> str:
    schema = run.stored_dataset.schema
    if schema.labels:
        return f"the labels {', '.join(map(repr, sorted(schema.labels)))}"
    target = getattr(run.evaluator.model.config, "target", None)
    return f"{schema.task} with target {target!r}" if target == "category" else schema.task


def _get_decisive_metrics(run: EvaluatedRun, other: EvaluatedRun) -> list[str]:
    schema = run.stored_dataset.schema
    if schema.task == "ctr":
        suffixes = [f"_{label}" for label in schema.labels] or [""]
        return [name + suffix for name in ("auc", "logloss") for suffix in suffixes]
    if schema.task == "interest":  # Accuracy counts a run's own clusters, so it compares only runs with equal ones.
        return ["accuracy", "f1"] if np.array_equal(_get_item_clusters(run), _get_item_clusters(other)) else ["f1"]
    return [run.evaluator.primary_metric]


def _get_item_clusters(run: EvaluatedRun) -> np.ndarray:
    return run.evaluator.scorer.item_cluster[run.evaluator.dataset.events.take(run.rows).item]


def _select_common_rows(run: EvaluatedRun, other: EvaluatedRun) -> tuple[EvaluatedRun, EvaluatedRun]:
    """Pair the rows that both runs read, and drop those that either trained on, which would favor it."""
    if len(run.rows) != len(other.rows):  # Each run drops invalid and repeated events by its own schema.
        keys = [_get_event_keys(side) for side in (run, other)]
        if "time" not in keys[0] or list(keys[0]) != list(keys[1]):
            raise InputError(
                f"{run.name} reads {len(run.rows):,} rows of the table, and {other.name} reads {len(other.rows):,}. "
                "Remove the rows that repeat an event or lack an id or a time."
            )
        pairs = keys[0].assign(row=run.rows).merge(keys[1].assign(other_row=other.rows))
        run, other = run._replace(rows=pairs["row"].to_numpy()), other._replace(rows=pairs["other_row"].to_numpy())
    is_new = ~(_find_trained_rows(run) | _find_trained_rows(other))
    if not is_new.any():
        raise InputError(f"The table has no row that is new to both {run.name} and {other.name}. Pass later rows.")
    if not is_new.all():
        logger.info(f"Skipped {np.count_nonzero(~is_new):,} rows that one of the two runs was trained on.")
    return run._replace(rows=run.rows[is_new]), other._replace(rows=other.rows[is_new])


def _get_event_keys(run: EvaluatedRun) -> pd.DataFrame:
    """Return each row's ids and time, and the number of earlier rows with the same."""
    dataset = run.evaluator.dataset
    events = dataset.events.take(run.rows)
    keys = pd.DataFrame(
        {role: x.ids.gather(getattr(events, role)).to_numpy() for role, x in sorted(dataset.nodes.items())}
    )
    if "time" not in dataset.schema.roles:
        return keys
    keys = keys.assign(time=events.time)
    return keys.assign(occurrence=keys.groupby(list(keys)).cumcount())


def _find_trained_rows(run: EvaluatedRun) -> np.ndarray:
    stored, dataset = run.stored_dataset, run.evaluator.dataset
    if dataset is stored:  # The held-out rows.
        return np.zeros(len(run.rows), bool)
    is_trained = find_trained_rows(stored, dataset.events.take(run.rows), dataset.nodes)
    if "time" in stored.schema.roles or not stored.trained_rows:
        return is_trained
    # Without a time, a new row equals a training row by chance, about as often as training rows equal each other.
    chance = sum(pd.Series(x.hashes).duplicated(keep=False).mean() for x in stored.trained_rows) * len(is_trained)
    return is_trained & (is_trained.sum() > 1.1 * chance + 4 * np.sqrt(chance))
