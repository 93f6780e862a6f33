"""What a model has learned, as tables, figures and one offline page."""

import numpy as np

import graphrec.compat  # noqa: F401
from graphrec.errors import InputError
from graphrec.explain.click import explain_click
from graphrec.explain.explanation import Explanation
from graphrec.explain.interest import explain_interest
from graphrec.explain.overview import plot_learning_curves, summarize
from graphrec.explain.place import explain_next_place
from graphrec.explain.report import render_template
from graphrec.explain.sequence import explain_next_item
from graphrec.tasks import Task
from graphrec.training.stored import StoredRun

__all__ = ["Explanation", "explain", "run_html"]

EXPLAINERS = {
    "ctr": explain_click,
    "next-item": explain_next_item,
    "next-place": explain_next_place,
    "interest": explain_interest,
}


def explain(
    stored: StoredRun, task: Task, rows: np.ndarray, row: int | None = None, label: str | None = None
) -> Explanation:
    """Explain the model on these rows of the task's dataset and, with `row`, also on `rows[row]` alone."""
    if not len(rows):
        raise InputError("There are no rows to explain. Pass a labeled table with at least one row.")
    if row is not None and not 0 <= row < len(rows):
        raise InputError(f"There is no row {row} to explain. Choose a `row` from 0 to {len(rows) - 1}.")
    model, labels = task.select_label(label, rows)[0].model, task.dataset.schema.labels
    explanation = Explanation(
        stored, summarize(stored, task, rows), row, [], labels[model.label_index] if labels else None
    )
    EXPLAINERS[task.dataset.schema.task](explanation, task, rows)
    explanation.items += plot_learning_curves(stored)
    return explanation


def run_html(stored: StoredRun) -> str:
    """Return the summary of a run for a notebook, without scoring any row."""
    return render_template("run.html", stored, items=plot_learning_curves(stored))
