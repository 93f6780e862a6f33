"""The report items of a click model."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.codes import FIRST_VALUE
from graphrec.data.dataset import Dataset
from graphrec.evaluation.metrics import compute_calibration_curve
from graphrec.explain.attribution import FieldAttribution
from graphrec.explain.charts import MAX_BARS, ReportItem, create_bars, plot_heatmaps, stack_matrices
from graphrec.explain.click_row import RowTerms, explain_row_edges, explain_row_fields, explain_row_history
from graphrec.explain.combinations import OTHER, Combinations
from graphrec.explain.explanation import Explanation
from graphrec.explain.field_graph import FieldGraph, plot_field_graph
from graphrec.explain.figure import GRAY, NotebookFigure, create_figure, truncate_label
from graphrec.explain.hooks import MATRICES, capture_layers
from graphrec.explain.labels import LabelPairs
from graphrec.explain.overview import SECTION, Summary
from graphrec.explain.privacy import MIN_ROWS, find_common_items, is_identifier
from graphrec.explain.report import Pairs
from graphrec.export.vectors import compute_embedding_table
from graphrec.loader.base import subsample_rows
from graphrec.tasks import Task
from graphrec.transforms.fields import gather_values
from graphrec.transforms.statistics import FieldSet

MAX_CANDIDATES, MIN_CANDIDATES, MARKERS = 400, 5, "os^Dv"


def explain_click(explanation: Explanation, full_task: Task, all_rows: np.ndarray) -> None:
    task, rows = full_task.select_label(explanation.label, all_rows)
    attribution, model, items = FieldAttribution(task, rows), task.model, explanation.items
    row, section = None if explanation.row is None else all_rows[explanation.row], f"Row {explanation.row}"
    fields = attribution.compute_permutation_importance()
    fields["owner"] = [*(field.entity_type for field in model.fields.fields), "history"][: len(fields)]
    if row is not None:
        terms = RowTerms.compute(attribution, explanation.stored.task.scorer, row)
        logit = float(full_task.scorer.compute_logits(np.array([row])).flatten()[model.label_index])
        items.append(explain_row_fields(attribution, terms, row, logit, section))
        items += explain_row_history(attribution, row, section)
    if model.uses_field_edges:
        edges, method = attribution.measure_pairs()
        graph = FieldGraph(fields[: len(model.node_names)], edges, _describe_history(task))
        explanation.pairs = Pairs(graph, method, attribution.layers, Combinations(attribution))
        if explanation.label is not None:
            explanation.labels = LabelPairs.measure(full_task, all_rows, explanation.label, graph)
            items += explanation.labels.create_items()
        items.append(
            ReportItem("edges", "", "Field graph", method, explanation.edges, partial(plot_field_graph, graph))
        )
        items += _plot_matrices(attribution.layers, graph)
        if row is not None and len(attribution.pairs):
            layers = capture_layers(model, attribution.sample(np.array([row])))
            per_row = [{name: x[0] for name, x in layer.items() if x.dim() == 3} for layer in layers]
            items.append(explain_row_edges(attribution, terms, graph, row, section))
            items += _plot_matrices(per_row, graph, section)
    if model.plots_candidates and task.dataset.has_interactions:
        items += _plot_candidates(task, rows, row, section)
    ranked = fields.sort_values("logloss_increase", ascending=False, ignore_index=True)
    caption = "The loss added when a field's values are permuted among the rows: its own effect and that of its pairs."
    caption += f" These are the top {MAX_BARS} of {len(ranked)}." * (len(ranked) > MAX_BARS)
    bars = {"log loss increase": create_bars(ranked["field"], ranked["logloss_increase"])}
    items.append(ReportItem("fields", SECTION, "Field importance", caption, ranked, bars=bars))
    items += _plot_calibration(explanation.summary, explanation.label)


def _describe_history(task: Task) -> str:
    if len(task.model.node_names) == len(task.model.fields):
        return ""
    names = ", ".join(map(truncate_label, FieldSet.from_dataset(task.dataset, "item").names))
    return (
        f"The history node aggregates the user's last {task.model.get_history_length(training=True)} events: "
        f"their label, their age, and their {names}, compared with this row's."
    )


def _plot_matrices(layers: list[dict[str, Tensor]], graph: FieldGraph, row_section: str = "") -> list[ReportItem]:
    items, names, drawn = [], graph.fields["field"], graph.select_drawn().fields.index
    for name, (title, caption, keys) in MATRICES.items():
        if layers and all(key in layer for layer in layers for key in keys):
            means = {key: torch.stack([layer[key] for layer in layers]).mean(0).cpu().numpy() for key in keys}
            matrices = {key: pd.DataFrame(x, names.rename("to"), names.rename("from")) for key, x in means.items()}
            shown = {key: x.iloc[drawn, drawn] for key, x in matrices.items()}
            figure = partial(plot_heatmaps, shown, "mean of the layers")
            prefix = "row_" if row_section else ""
            items.append(ReportItem(prefix + name, row_section, title, caption, stack_matrices(matrices), figure))
    return items


def _plot_calibration(summary: Summary, label: str | None) -> list[ReportItem]:
    results = summary.results
    if label is not None:
        results = results.assign(label=results[f"label_{label}"], score=results[f"score_{label}"]).dropna(
            subset="label"
        )
    if len(results) < MIN_ROWS or not results["weight"].sum():
        return []
    curve = compute_calibration_curve(results, min(10, len(results) // MIN_ROWS))
    caption = f"Each point is a quantile bin of {summary.result_rows}. The dashed line is perfect calibration."
    return [ReportItem("calibration", SECTION, "Calibration", caption, curve, partial(_plot_calibration_curve, curve))]


def _plot_calibration_curve(curve: pd.DataFrame) -> NotebookFigure:
    limit = min(1.0, 1.1 * curve[["score", "label"]].to_numpy().max())
    with create_figure(4.4, 3.6) as figure:
        axes = figure.subplots()
        axes.plot([0, limit], [0, limit], color=GRAY, linestyle="--", linewidth=1)
        axes.plot(curve["score"], curve["label"], marker="o", clip_on=False)
        axes.set(xlabel="predicted click probability", ylabel="observed click rate", xlim=(0, limit), ylim=(0, limit))
    return figure


def _plot_candidates(task: Task, rows: np.ndarray, row: int | None, section: str) -> list[ReportItem]:
    """Plot a t-SNE of the frequent items, colored by the scores of `row`'s user or else by the mean of several."""
    dataset, items = task.dataset, find_common_items(task.dataset)[:MAX_CANDIDATES]
    users = subsample_rows(np.unique(dataset.events.user[rows if row is None else [row]]), MIN_ROWS)  # type: ignore[index]
    if len(items) < MIN_CANDIDATES or (row is None and len(users) < MIN_ROWS):
        return []
    from sklearn.manifold import TSNE  # Slow to import, and only one model needs it.

    vectors = compute_embedding_table(task, "item").iloc[items, 1:].to_numpy()  # type: ignore[union-attr]
    x, y = TSNE(perplexity=min(30, len(items) / 4), max_iter=400, random_state=0).fit_transform(vectors).T
    table = pd.DataFrame({"item": dataset.nodes["item"].ids.gather(items).to_numpy(), "category": "", "x": x, "y": y})
    table["score"] = np.concatenate([np.asarray(x)[:, items] for x in task.scorer.score_items(users, None)]).mean(0)
    attribute, table["category"] = _get_categories(dataset, items)
    is_frequent = table["category"].isin(table["category"].value_counts().index[: len(MARKERS) - 1])
    groups = table.groupby(table["category"].where(is_frequent, OTHER))
    with create_figure(4.8, 4.4) as figure:
        axes, scale = figure.subplots(), {"cmap": "viridis", "vmin": table["score"].min(), "vmax": table["score"].max()}
        for marker, (name, group) in zip(MARKERS, groups, strict=False):
            points = axes.scatter(group["x"], group["y"], 20, group["score"], marker=marker, **scale)
            axes.plot([], [], marker, color=GRAY, label=f" {truncate_label(name)}")
        axes.set(xticks=[], yticks=[], xlabel="t-SNE 1", ylabel="t-SNE 2")
        figure.colorbar(points, label="click probability")
        if attribute:
            figure.legend(title=attribute, loc="outside lower center", ncols=3, handletextpad=0)
    scored = f"their mean score for {len(users)} users" if row is None else "their score for this row's user"
    caption = f"The embeddings of the {len(items)} most frequent items, and {scored}."
    return [
        ReportItem("candidates", SECTION if row is None else section, "Map of the candidates", caption, table, figure)
    ]


def _get_categories(dataset: Dataset, items: np.ndarray) -> tuple[str, np.ndarray | str]:
    """Return the name of the item attribute with the fewest values, and its first value for each of `items`."""
    fields = FieldSet.from_dataset(dataset, "item")
    for i in sorted(range(1, len(fields)), key=lambda i: len(fields.counts[i])):
        is_category = fields.fields[i].field_type != "numeric" and len(fields.counts[i]) > FIRST_VALUE + 1
        if is_category and not fields.fields[i].content and not is_identifier(dataset, fields.indices[i]):
            codes = gather_values((dataset.nodes["item"].codes, items)).get_first_codes()[:, i].numpy()
            return truncate_label(fields.names[i]), np.take(dataset.encoder.get_labels(fields.indices[i]), codes)
    return "", ""
