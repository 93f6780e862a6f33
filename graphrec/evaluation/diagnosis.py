"""Metrics by segment, and the drift of new rows from the training rows."""

import logging

import numpy as np
import pandas as pd
import polars as pl

from graphrec.data import names
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.evaluation.evaluator import Evaluator

logger = logging.getLogger(__name__)

MAX_SEGMENTS = 10_000


def compute_segment_metrics(evaluator: Evaluator, rows: np.ndarray, by: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the metrics for each value of the column `by`, largest segment first, and the rows that they cover."""
    column, rows = gather_column(evaluator.dataset, rows, by)
    column = column.str.strip_chars().fill_null("")
    if column.n_unique() > MAX_SEGMENTS:
        raise InputError(f"Column {by!r} has over {MAX_SEGMENTS:,} values. Pass a coarser column as `by`.")
    results = evaluator.evaluate_rows(rows)
    groups = results.groupby(column.to_numpy()[results.index])
    metric_names = list(evaluator.compute_metrics(results[:0]))
    table = pd.DataFrame([evaluator.compute_metrics(group) for _, group in groups], columns=metric_names)
    table = table[["rows", *table.columns.drop("rows")]]
    table.insert(0, "segment" if column.name in table else column.name, list(groups.groups))
    return table.sort_values("rows", ascending=False, kind="stable", ignore_index=True), rows


def gather_column(dataset: Dataset, rows: np.ndarray, name: str) -> tuple[pl.Series, np.ndarray]:
    """Return the text of a column of the table or a side table, and those of `rows` for which it is stored."""
    sample = dataset.evaluation_sample
    if match := names.find_column(name, available := list(sample.text.columns)):
        rows = rows[np.isin(rows, sample.rows)]
        return sample.text[match].gather(sample.rows.searchsorted(rows)), rows
    for role, nodes in dataset.nodes.items():
        if nodes.attributes is not None:
            if match := names.find_column(name, nodes.attributes.columns):
                return nodes.attributes[match].gather(getattr(dataset.events, role)[rows]), rows
            available += nodes.attributes.columns
    raise names.create_missing_column_error("The table", name, available, "Pass one of its columns as `by`.")


def log_drift(chunks: list[pd.DataFrame]) -> None:
    """Log each field that has unseen or missing values, from the `Dataset.compute_drift` of each chunk."""
    counts = sum(chunk[["values", "unseen", "missing"]] for chunk in chunks)
    for field in chunks[0].assign(**counts).to_dict("records"):  # type: ignore[arg-type]
        parts = [
            f"{field[status]:,} {status} ({field[status] / field['values']:.1%}; "
            f"{field[f'train_{status}_share']:.1%} in training)"
            for status in ("unseen", "missing")
            if field[status]
        ]
        if parts:
            logger.info(f"column {field['field']!r}: {', '.join(parts)}")
