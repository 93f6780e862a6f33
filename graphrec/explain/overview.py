"""What every report has: the metrics with the rows behind them, and the learning curves."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from graphrec.evaluation.intervals import SUFFIXES, compute_intervals
from graphrec.evaluation.metrics import Metrics
from graphrec.explain.charts import ReportItem
from graphrec.explain.figure import GRAY, NotebookFigure, create_figure
from graphrec.loader.base import subsample_rows
from graphrec.tasks import Task
from graphrec.training.stored import StoredRun

SECTION = "The model as a whole"
MAX_SCORES, ROW_LIMITS = 300_000_000, (3_000, 30_000)


@dataclass
class Summary:
    """The metrics of a report. The attributes that end in `rows` describe the rows behind each part."""

    rows: str
    metrics: Metrics
    metric_rows: str
    primary_metric: str
    estimates: dict[str, list[float | None]]  # Model -> the primary metric and the bounds of its interval.
    estimate_rows: str
    results: pd.DataFrame  # Of `Evaluator.evaluate_rows`.
    result_rows: str


def summarize(stored: StoredRun, task: Task, rows: np.ndarray) -> Summary:
    """Evaluate the model and its best cheap baseline on `rows` or, if the run stores their metrics, on one sample."""
    is_stored, metric, name = task is stored.task, task.evaluator.primary_metric, stored.manifest["model"]
    num_items = 1 if task.dataset.schema.task == "ctr" else len(task.dataset.nodes["item"])
    sample = subsample_rows(rows, int(np.clip(MAX_SCORES // num_items, *ROW_LIMITS))) if is_stored else rows
    results = task.evaluator.evaluate_rows(sample)
    all_rows, sample_rows = stored.describe_rows(task, rows), stored.describe_rows(task, sample)
    metrics = stored.manifest["metrics"] if is_stored else task.evaluator.compute_metrics(results)
    if is_stored and stored.is_refitted:  # The metrics of training rows would be too good.
        before = f"{metrics['rows']:,} rows, by the model from before the refit, which had not trained on them"
        return Summary(all_rows, metrics, before, metric, {name: [metrics[metric], None]}, before, results, sample_rows)
    tables = {name: results}
    if task.baselines:
        baseline = stored.manifest.get("baseline", {}).get("model") or stored.task.select_baseline()[0]
        tables[f"the {baseline} baseline"] = task.create_baseline(baseline).evaluator.evaluate_rows(sample)
    intervals = {model: compute_intervals(task.evaluator, sample, table) for model, table in tables.items()}
    estimates = {model: [values[metric + suffix] for suffix in ("", *SUFFIXES)] for model, values in intervals.items()}
    return Summary(all_rows, metrics, all_rows, metric, estimates, sample_rows, results, sample_rows)


def plot_learning_curves(stored: StoredRun) -> list[ReportItem]:
    """Return one item, or none for fewer than two epochs."""
    log = stored.training_log.dropna(axis="columns", how="all")
    if "loss" not in log or len(log) < 2:
        return []
    caption = "The dashed line marks the epoch whose weights the run keeps."
    plot = partial(_plot_training_log, log, stored.manifest.get("best_epoch"))
    return [ReportItem("learning", SECTION, "Learning curves", caption, image=plot)]


def _plot_training_log(log: pd.DataFrame, best_epoch: int | None) -> NotebookFigure:
    columns = ["loss", *[name for name in log if name.startswith("valid_")][:2]]
    with create_figure(4.4, 0.5 + 1.2 * len(columns)) as figure:
        for axes, name in zip(figure.subplots(len(columns), sharex=True, squeeze=False)[:, 0], columns, strict=True):
            axes.plot(*log[["epoch", name]].dropna().to_numpy().T, marker="o", markersize=3)
            if best_epoch:
                axes.axvline(best_epoch, color=GRAY, linestyle="--", linewidth=1)
            title = "training loss" if name == "loss" else name.replace("valid_", "validation ").replace("_", " ")
            axes.set_title(title)
        axes.set_xlabel("epoch")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    return figure
