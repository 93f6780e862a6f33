"""The report items of a next-place model."""

import numpy as np
import pandas as pd
import torch
from matplotlib.ticker import MaxNLocator

from graphrec.explain.charts import ReportItem, create_bars
from graphrec.explain.explanation import Explanation
from graphrec.explain.figure import BLUE, GRAY, TEXT_COLOR, YELLOW, NotebookFigure, create_figure, truncate_label
from graphrec.explain.privacy import MIN_ROWS
from graphrec.explain.sequence import NUM_PREDICTIONS, plot_hit_rates, predict_row, sample_rows_with_history, select_row
from graphrec.graph.event_types import CHECKIN, CHECKIN_EDGES
from graphrec.loader.base import split_chunks
from graphrec.tasks import Task

MAX_ROWS = 2000
BINS = {  # Figure name -> the edge attribute, its description and the bin edges.
    "attention_by_gap": ("hours", "time gap", np.array([0, 1, 3, 12, 24, 72, 168, 720, np.inf])),
    "attention_by_distance": ("km", "distance", np.array([0, 0.1, 0.5, 1, 2, 5, 10, 20, np.inf])),
}


@torch.no_grad()
def explain_next_place(explanation: Explanation, task: Task, rows: np.ndarray) -> None:
    if explanation.row is not None:
        explanation.items += _explain_row(task, *select_row(task, rows, explanation.row))
    explanation.items += _bin_attention(task, sample_rows_with_history(task, rows, MAX_ROWS))
    explanation.items += plot_hit_rates(explanation.summary)


def _explain_row(task: Task, row: np.ndarray, section: str) -> list[ReportItem]:
    sampler, query, places = task.sampler, task.sampler.get_queries(row), task.dataset.nodes["item"]

    def describe_places(nodes: np.ndarray) -> tuple[pd.DataFrame, pd.Series]:
        table = pd.DataFrame({"place": places.ids.gather(nodes).to_numpy()})
        table.insert(0, "user", task.dataset.nodes["user"].ids[int(query.sequence_id[0])])
        table["category"] = None if places.categories is None else places.categories.gather(nodes).to_numpy()
        table[["lat", "lon"]] = places.coordinates[nodes]  # type: ignore[index]
        suffixes = [f" ({truncate_label(text, 20)})" if text else "" for text in table["category"].fillna("")]
        return table, table["place"].map(truncate_label) + suffixes

    events = query.history.truncate(max(sampler.max_history_length, NUM_PREDICTIONS)).to_coo()[1]
    checkins, names = describe_places(sampler.sequences.item[events])
    hours = sampler.checkins.convert_times(query.history.lengths, query.time, query.utc_offset)[0]
    checkins["hours_before"] = hours - sampler.checkins.hours[events]
    ranked, caption = predict_row(task, row)
    predictions, labels = describe_places(ranked["node"].to_numpy())
    predictions = predictions.join(ranked[["rank", "score", "actual"]])
    labels = ranked["rank"].map("{:,.0f}. ".format) + labels + np.where(ranked["actual"], " ★", "")
    bars = {"score": create_bars(labels[np.isfinite(ranked["rank"])], ranked["score"][np.isfinite(ranked["rank"])])}
    figure, title = _plot_map(checkins, predictions), "Check-ins and predicted places"
    items = [ReportItem("row_predictions", section, title, caption, predictions, figure, bars)]
    if (weights := task.model.get_attention(sampler.sample(row).to(task.model.device))) is not None:
        attention = weights[0, 0, : len(events)].cpu().numpy()  # Newest first.
        checkins["attention"] = pd.Series(attention, checkins.index[::-1][: len(attention)])
        labels = (checkins["hours_before"].map("{:,.1f} h before: ".format) + names).to_numpy()[::-1][: len(attention)]
        caption = "How much the latest check-in attends to each of the user's recent ones, itself included."
        bars = {"attention": create_bars(labels, attention)}
        items.append(ReportItem("row_history", section, "Attention over the history", caption, checkins, bars=bars))
    return items


def _plot_map(checkins: pd.DataFrame, predictions: pd.DataFrame) -> NotebookFigure:
    lat, lon = pd.concat([checkins, predictions])[["lat", "lon"]].bfill().fillna(0).iloc[0]
    checkins, predictions = (  # Unwrapped, so that places on both sides of longitude 180 stay adjacent.
        x.dropna(subset=["lat", "lon"]).eval(f"lon = (lon - {lon} + 180) % 360 + {lon} - 180")
        for x in (checkins, predictions)
    )
    points, actual = predictions[["lon", "lat"]].to_numpy(), predictions[predictions["actual"]]
    with create_figure(4.8, 4.4) as figure:
        axes = figure.subplots()
        axes.plot(checkins["lon"], checkins["lat"], color=GRAY, linewidth=0.6, zorder=1)
        axes.scatter(checkins["lon"], checkins["lat"], 25, BLUE, label="check-in", zorder=3)
        axes.scatter(points[:, 0], points[:, 1], 130, "none", edgecolors=YELLOW, linewidths=1.8, label="predicted")
        axes.scatter(actual["lon"], actual["lat"], 110, TEXT_COLOR, marker="*", label="actual", zorder=4)
        axes.set(xlabel="longitude", ylabel="latitude", xmargin=0.12, ymargin=0.12)
        axes.set_aspect(1 / max(np.cos(np.radians(lat)), 0.05), adjustable="datalim")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        is_close = np.abs(points[:, None] - points).max(2, initial=0) <= 0.07 * max(axes.dataLim.size)
        for first, ranks in predictions["rank"].groupby(is_close.argmax(1) if len(points) else []):  # One label each.
            text = ",".join(f"{rank:.0f}" for rank in ranks if np.isfinite(rank))
            axes.annotate(text, points[first], (7, 7), textcoords="offset points", zorder=5)
        figure.legend(loc="outside lower center", ncols=3)
    return figure


def _bin_attention(task: Task, rows: np.ndarray) -> list[ReportItem]:
    chunks, items = [], []
    for chunk in split_chunks(rows, 128):
        batch = task.sampler.sample(chunk).to(task.model.device)
        if (weights := task.model.get_attention(batch)) is None:
            return []
        mask, edges = batch[CHECKIN].mask, batch[CHECKIN_EDGES]
        is_pair = mask.unsqueeze(1) & mask.unsqueeze(2)
        is_pair.diagonal(0, 1, 2).fill_(False)
        values = torch.stack([weights * mask.sum(1).view(-1, 1, 1), edges.hours, edges.km], dim=-1)[is_pair]
        chunks.append(pd.DataFrame(values.cpu().numpy(), columns=["attention", "hours", "km"]))
    for name, (unit, description, bins) in BINS.items() if chunks else ():
        pairs = pd.concat(chunks, ignore_index=True)
        groups = pairs["attention"].groupby(pd.cut(pairs[unit], bins, labels=False, include_lowest=True))
        means = groups.agg(pairs="size", attention="mean").query(f"pairs >= {MIN_ROWS}").rename(index=int)
        table = pd.DataFrame({"above": bins[:-1], "up_to": bins[1:]}).join(means, how="inner").reset_index(drop=True)
        labels = [f"{a:g} to {b:g} {unit}" if b < np.inf else f"over {a:g} {unit}" for a, b in table.values[:, :2]]
        caption = f"The mean between two check-ins, over {len(rows):,} of these rows. Uniform attention is 1."
        bars = {"relative attention": create_bars(labels, table["attention"])}
        items.append(ReportItem(name, "Attention", f"Attention by {description}", caption, table, bars=bars))
    return items
