"""The field graph as a chord diagram, which stays readable with hundreds of edges."""

import textwrap
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D

from graphrec.explain import figure as style
from graphrec.explain.charts import create_bars, draw_bars
from graphrec.explain.figure import NotebookFigure, create_figure, get_display_width, truncate_label

MAX_FIELDS, MAX_PAIRS, LABEL_LENGTH = 60, 15, 20
# Entity type -> legend label, color, matplotlib marker, ECharts symbol.
NODE_STYLES = {
    "history": ("history", style.PURPLE, "D", "diamond"),
    "user": ("user field", style.YELLOW, "s", "rect"),
    "item": ("item field", style.GREEN, "^", "triangle"),
    "row": ("other field", style.TEXT_COLOR, "o", "circle"),
}
EDGE_STYLES = {  # Status -> color, line style, and the widths of the weakest and the strongest edge.
    "confirmed": (style.BLUE, "solid", 2.5, 6),
    "unconfirmed": (style.SKY, "dashed", 0.7, 2),
    "kept": (style.BLUE, "solid", 0.7, 5),
    "pruned": (style.GRAY, "solid", 0.6, 0.6),
    "raises the score": (style.ORANGE, "solid", 0.7, 5),
    "lowers it": (style.BLUE, "solid", 0.7, 5),
}


@dataclass
class FieldGraph:
    fields: pd.DataFrame  # field, owner, logloss_increase; in node order.
    edges: pd.DataFrame  # field_a, field_b, kept, strength, ...; strongest first.
    history_inputs: str = ""  # Describes the inputs of the history node.
    max_strength: float = 0.0  # Of the widest edge, if several graphs share a scale.

    @property
    def has_evidence(self) -> bool:
        return "q_value" in self.edges and bool(self.edges["q_value"].notna().any())

    def rank_edges(self) -> pd.DataFrame:
        """Return `edges` with their `status`, the confirmed ones first."""
        status = np.where(self.edges["kept"], "unconfirmed" if self.has_evidence else "kept", "pruned")
        edges = self.edges.assign(status=np.where(self.edges.get("confirmed", False), "confirmed", status))
        return edges.sort_values("status", key=lambda status: status != "confirmed", kind="stable")

    def select_drawn(self) -> "FieldGraph":
        """Return at most MAX_FIELDS fields by entity type: those of the leading pairs, then the most important."""
        leading = self.rank_edges().query("status != 'pruned'")[["field_a", "field_b"]].to_numpy().ravel()
        important = self.fields.sort_values("logloss_increase", ascending=False)["field"]
        history = self.fields.query("owner == 'history'")["field"]
        names = pd.unique(np.concatenate([history, leading, important]))[:MAX_FIELDS]
        fields = self.fields[self.fields["field"].isin(names)]
        fields = fields.sort_values("owner", key=lambda owner: owner.map(list(NODE_STYLES).index), kind="stable")
        is_drawn = self.edges["field_a"].isin(names) & self.edges["field_b"].isin(names)
        return replace(self, fields=fields, edges=self.edges[is_drawn])

    def get_edge_index(self, edges: pd.DataFrame) -> np.ndarray:
        return np.stack([pd.Index(self.fields["field"]).get_indexer(edges[end]) for end in ("field_a", "field_b")])

    def get_importance(self) -> np.ndarray:
        """Return each field's importance, from 0 to 1."""
        increase = self.fields["logloss_increase"].to_numpy().clip(0)
        return np.sqrt(increase / (increase.max() or 1))

    def get_leading_pairs(self) -> pd.Series:
        edges = self.rank_edges().query("status != 'pruned'").head(MAX_PAIRS)
        names = [" × ".join(truncate_label(name, 18) for name in pair) for pair in edges[["field_a", "field_b"]].values]
        notes = np.where(edges["status"] == "unconfirmed", " (unconfirmed)", "")
        return create_bars(map(str.__add__, names, notes), edges["strength"])

    def summarize(self) -> str:
        confirmed = f"{self.edges['confirmed'].sum():,} confirmed, " if self.has_evidence else ""
        return f"{confirmed}{self.edges['kept'].sum():,} of {len(self.edges):,} pairs of fields kept"


class Layout(NamedTuple):
    """The radius of a chord diagram in inches, and its extents with the labels, in radii."""

    is_radial: bool  # Many labels must point outwards.
    radius: float
    side: float
    bottom: float
    top: float

    @classmethod
    def fit(cls, graph: FieldGraph, is_small: bool) -> "Layout":
        is_radial = len(graph.fields) > 16
        radius = 2.5 if is_radial else 1.3 if is_small else 1.75
        label_width = max(get_display_width(truncate_label(name, LABEL_LENGTH)) for name in graph.fields["field"])
        side = 1.14 + label_width * 0.08 / radius
        bottom = side if is_radial else 1.24
        return cls(is_radial, radius, side, bottom, bottom + bool(graph.history_inputs) * (0.3 + 0.5 / radius))

    @property
    def size(self) -> tuple[float, float]:
        return max(2 * self.radius * self.side, 4.8), self.radius * (self.top + self.bottom) + 0.9


def draw_field_graph(figure: FigureBase, graph: FieldGraph, layout: Layout, title: str, signed: bool = False) -> None:
    drawn, axes = graph.select_drawn(), figure.subplots()
    if len(drawn.fields) < len(graph.fields):
        title += f" ({len(drawn.fields)} of {len(graph.fields)} fields drawn)"
    axes.set(aspect="equal", xlim=(-layout.side, layout.side), ylim=(-layout.bottom, layout.top), title=title)
    axes.axis("off")
    points, node_handles = _draw_nodes(axes, drawn, layout.is_radial, layout.bottom)
    handles = _draw_edges(axes, drawn, points, signed) + node_handles
    figure.legend(handles=handles, loc="outside lower center", ncols=4, fontsize=8, columnspacing=1.2)


def plot_field_graph(graph: FieldGraph, signed: bool = False) -> NotebookFigure:
    """Plot the graph beside its leading pairs or, with `signed` strengths, alone."""
    layout, pairs = Layout.fit(graph.select_drawn(), signed), graph.get_leading_pairs()[: 0 if signed else None]
    widths = [layout.size[0], 2.9 + 0.07 * max(map(get_display_width, pairs.index), default=0)]
    with create_figure(widths[0] + widths[1] * bool(len(pairs)), layout.size[1]) as figure:
        grid = figure.add_gridspec(1, 2, width_ratios=widths)
        left = figure.add_subfigure(grid[0] if len(pairs) else grid[:])
        draw_field_graph(left, graph, layout, graph.summarize(), signed)
        if len(pairs):
            right, margin = figure.add_subfigure(grid[1]), (MAX_PAIRS + 2 - len(pairs)) / 2
            axes = right.add_subplot(right.add_gridspec(3, height_ratios=[margin, len(pairs) + 1, margin])[1])
            draw_bars(axes, pairs, "strength (typical effect on the logit)")
            for bar, status in zip(axes.patches, graph.rank_edges()["status"], strict=False):
                bar.set_color(EDGE_STYLES[status][0])
            axes.set_title("Confirmed pairs first" if graph.has_evidence else "Strongest pairs")
    return figure


def _draw_nodes(axes: Axes, graph: FieldGraph, radial: bool, extent: float) -> tuple[np.ndarray, list[Line2D]]:
    """Draw the fields clockwise from the top. Return their coordinates and legend handles."""
    angles = np.pi / 2 - 2 * np.pi * np.arange(len(graph.fields)) / len(graph.fields)
    points, handles = np.column_stack([np.cos(angles), np.sin(angles)]), {}
    areas = (30 + 170 * graph.get_importance()) * (0.6 if radial else 1)
    for owner, name, (x, y), area in zip(graph.fields["owner"], graph.fields["field"], points, areas, strict=True):
        (legend, color, marker, _), label = NODE_STYLES[owner], truncate_label(name, LABEL_LENGTH)
        axes.scatter(x, y, area, color, marker=marker, edgecolors="white", zorder=3)
        if graph.fields["owner"].nunique() == 1:
            legend = "field" + " (size: importance)" * bool(graph.get_importance().any())
        handles[owner] = Line2D([], [], color=color, marker=marker, linestyle="", label=legend)
        alignment: dict[str, Any] = {"va": "center", "ha": "right" if x < 0 else "left"}
        if owner == "history" and graph.history_inputs:  # Earlier events above the circle, with arrows into the node.
            for event_x in np.linspace(-0.4, 0.4, 5) * (0.4 if radial else 1):
                axes.scatter(event_x, extent + 0.2, 30, "white", edgecolors=color, zorder=3)
                arrow = {"arrowstyle": "-|>", "color": color, "linewidth": 0.8, "shrinkA": 3, "shrinkB": 9}
                axes.annotate("", (0, 1), (event_x, extent + 0.2), arrowprops=arrow)
            axes.text(0, extent, label, ha="center", bbox={"color": "white", "pad": 1}, zorder=4)
            lines = textwrap.fill(graph.history_inputs, 70, max_lines=3, placeholder=" …")
            axes.text(0, extent + 0.26, lines, size=8, ha="center", va="bottom")
        elif radial:
            rotation = np.degrees(np.arctan2(y, x)) + 180 * (x < 0)
            axes.text(1.06 * x, 1.06 * y, label, rotation=rotation, rotation_mode="anchor", **alignment)
        else:
            axes.text(1.1 * x, 1.13 * y, label, va="center", ha="center" if abs(x) < 0.1 else alignment["ha"])
    return points, list(handles.values())


def _draw_edges(axes: Axes, graph: FieldGraph, points: np.ndarray, signed: bool) -> list[Line2D]:
    """Draw each edge as a Bezier curve, the leading ones on top. Return the legend handles."""
    edges, t, handles = graph.rank_edges()[::-1], np.linspace(0, 1, 24)[:, None], list[Line2D]()
    edges["weight"] = edges["strength"].abs() / (graph.max_strength or edges["strength"].abs().max() or 1)
    if edges["kept"].sum() > 2 * MAX_PAIRS:  # Fade the weak edges of a dense graph, but keep the listed ones visible.
        edges["weight"] **= np.clip(np.log(0.25) / np.log(np.sort(edges["weight"])[-MAX_PAIRS].clip(0.01, 0.99)), 1, 4)
    if signed:
        edges["status"] = np.select([edges["strength"] > 0, edges["kept"]], ["raises the score", "lowers it"], "pruned")
    for status, group in edges.groupby("status", sort=False):
        (color, line_style, min_width, max_width), weight = EDGE_STYLES[str(status)], group["weight"].to_numpy()
        start, end = points[graph.get_edge_index(group)][:, :, None]
        curves = list((1 - t) ** 2 * start + 2 * t * (1 - t) * (start + end) * 0.17 + t**2 * end)
        min_alpha = 0.8 if status == "confirmed" else np.clip(12 / len(group), 0.05, 0.4)
        colors, widths = to_rgba_array(color, np.interp(weight, [0, 1], [min_alpha, 0.95])), [min_width, max_width]
        axes.add_collection(LineCollection(curves, colors=colors, lw=np.interp(weight, [0, 1], widths), ls=line_style))
        handles.insert(0, Line2D([], [], color=color, ls=line_style, lw=min(max_width, 2), label=status))
    return handles
