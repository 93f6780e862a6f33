"""The report items of a next-item model, and those that next-place models share with it."""

import numpy as np
import pandas as pd
import polars as pl
from torch import Tensor

from graphrec.errors import InputError
from graphrec.evaluation.ranking import compute_target_ranks, mask_scores
from graphrec.explain.charts import ReportItem, create_bars, plot_heatmaps, stack_matrices
from graphrec.explain.explanation import Explanation
from graphrec.explain.figure import create_figure, truncate_label
from graphrec.explain.overview import SECTION, Summary
from graphrec.explain.privacy import MIN_ROWS
from graphrec.loader.base import subsample_rows
from graphrec.tasks import Task
from graphrec.transforms.statistics import FieldSet

MAX_ROWS, MAX_EVENTS, NUM_PREDICTIONS = 256, 15, 10


def explain_next_item(explanation: Explanation, task: Task, rows: np.ndarray) -> None:
    sample, items = sample_rows_with_history(task, rows, MAX_ROWS), explanation.items
    if len(sample):
        attribute, sequence = task.model.get_attention(task.sampler.sample(sample).to(task.model.device))
        note = f" The mean over {len(sample):,} of these rows."
        if attribute:
            caption = "Inside an event, how much the item and each attribute attend to each other." + note
            items.append(_plot_layers(task, attribute, None, "attributes", "Attention", "Attribute attention", caption))
        if sequence:
            lengths = task.sampler.get_event_ranges(task.sampler.get_queries(sample).history).lengths
            steps = np.arange(min(lengths.max(), MAX_EVENTS))
            scale = lengths[:, None] / (lengths[:, None] > steps).sum(0)  # Makes short and long histories comparable.
            means = [(x[..., : len(steps)] * x.new_tensor(scale)).sum(1) for x in sequence]
            caption = "How much a prediction attends to each earlier event. Uniform attention is 1." + note
            columns = pd.Index(steps + 1, name="events back")
            items.append(_plot_layers(task, means, columns, "sequence", "Attention", "Sequence attention", caption))
    if explanation.row is not None:
        row, section = select_row(task, rows, explanation.row)
        items += _explain_history(task, row, section)
        table, caption = predict_row(task, row)
        table = table[:NUM_PREDICTIONS]
        bars = {"score": create_bars(table["rank"].map("{:.0f}. ".format) + table["item"], table["score"])}
        table = table.drop(columns="node").query("rank < inf").astype({"rank": int})
        items.append(ReportItem("row_predictions", section, "Predictions", caption, table, bars=bars))
    items += plot_hit_rates(explanation.summary)


def sample_rows_with_history(task: Task, rows: np.ndarray, max_rows: int) -> np.ndarray:
    """Return at most `max_rows` rows that have a history, or none if they are too few for an aggregate."""
    rows = rows[task.sampler.get_queries(rows).history.lengths > 0]
    return subsample_rows(rows, max_rows if len(rows) >= MIN_ROWS else 0)


def select_row(task: Task, rows: np.ndarray, row: int) -> tuple[np.ndarray, str]:
    """Return `rows[[row]]` and the heading of its section."""
    query = task.sampler.get_queries(rows[[row]])
    if not query.history.lengths[0]:
        raise InputError(f"Row {row} has no earlier event of its user, so no history to explain. Choose another `row`.")
    return rows[[row]], f"Row {row}: user {truncate_label(task.dataset.nodes['user'].ids[int(query.sequence_id[0])])}"


def predict_row(task: Task, row: np.ndarray) -> tuple[pd.DataFrame, str]:
    """Return the top items, followed by the actual one if it is not among them, and a caption."""
    query, ids, actual = task.sampler.get_queries(row), task.dataset.nodes["item"].ids, task.dataset.events.item[row]  # type: ignore[index]
    scores = mask_scores(np.asarray(next(task.scorer.score_queries(query))), task.scorer, query.history)
    top = np.argsort(-scores[0], kind="stable")[: min(NUM_PREDICTIONS, np.isfinite(scores).sum())]
    nodes, actual_rank = pd.unique(np.concatenate([top, actual])), compute_target_ranks(scores, actual)[0]
    ranks = [*range(1, len(top) + 1), actual_rank][: len(nodes)]
    table = pd.DataFrame({"rank": ranks, "item": ids.gather(nodes).to_numpy()})
    outcome = f"has rank {actual_rank:,.0f}" if np.isfinite(actual_rank) else "could not be ranked"
    caption = f"The model's top {len(top)}. The actual next one, {truncate_label(ids[int(actual[0])])}, {outcome}."
    return table.assign(score=scores[0, nodes], actual=nodes == actual, node=nodes), caption


def plot_hit_rates(summary: Summary) -> list[ReportItem]:
    k, (rank, weight) = np.arange(1, 51), summary.results[["rank", "weight"]].to_numpy(float).T
    if not weight.sum():
        return []
    table = pd.DataFrame({"k": k, "hit_rate": (rank <= k[:, None]) @ weight / weight.sum()})
    with create_figure(4.4, 3.2) as figure:
        axes = figure.subplots()
        axes.plot(k, table["hit_rate"])
        axes.set(xlabel="length of the list, k", ylabel="hit rate at k", xlim=(1, k[-1]), ylim=(0, None))
    caption = f"How often the actual next event is in the model's top k, in {summary.result_rows}."
    return [ReportItem("hit_rate", SECTION, "Hit rate", caption, table, figure)]


def _plot_layers(task: Task, layers: list[Tensor], columns: pd.Index | None, *texts: str) -> ReportItem:
    """Plot matrices with a row for the item and each attribute, square without `columns`. `texts` start the item."""
    names = pd.Index(FieldSet.from_dataset(task.dataset, "item").names[: len(layers[0])])
    index = names.rename("to" if columns is None else "sequence")
    columns = names.rename("from") if columns is None else columns
    matrices = {
        f"layer {n}": pd.DataFrame(x[:, : len(columns)].numpy(), index, columns) for n, x in enumerate(layers, 1)
    }
    name, section, title, caption = texts
    return ReportItem(name, section, title, caption, stack_matrices(matrices), plot_heatmaps(matrices, "attention"))


def _explain_history(task: Task, row: np.ndarray, section: str) -> list[ReportItem]:
    layers = [x[:, 0] for x in task.model.get_attention(task.sampler.sample(row).to(task.model.device))[1]]
    if not layers:
        return []
    sequences, uses_baskets = task.sampler.sequences, task.model.config.use_baskets
    events = task.sampler.get_event_ranges(task.sampler.get_queries(row).history).truncate(MAX_EVENTS).to_coo()[1][::-1]
    events = sequences.instants.rows[events] if uses_baskets else events
    ids = task.dataset.nodes["item"].ids.gather(sequences.item[events])
    if uses_baskets:
        num_others = sequences.instant_stop[events] - events - 1
        ids = pl.Series(f"{item} +{count}" for item, count in zip(ids, num_others, strict=True))
    columns = pd.Index([f"{back}: {item}" for back, item in enumerate(ids, 1)], name="events back: item")
    caption = "How much this prediction attends to each of the user's latest events."
    item = _plot_layers(task, layers, columns, "row_history", section, "Attention over the history", caption)
    item.bars = {"mean attention": create_bars(columns, np.mean(np.stack(layers), (0, 1))[: len(columns)])}
    return [item]
