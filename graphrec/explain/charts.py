"""`ReportItem`, and the chart types that all tasks share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from graphrec.explain.figure import BLUE, GRAY, ORANGE, TEXT_COLOR, NotebookFigure, create_figure, truncate_label

MAX_BARS, MAX_ANNOTATED_SIZE = 20, 4


@dataclass
class ReportItem:
    """One figure of the report, with its caption and its table.

    Args:
        name: The stem of its files.
        section: Its heading on the page; empty if the page has an interactive version.
        image: The figure, or a function that plots it on first use; by default a chart of `bars`.
        bars: Labeled values by measure. The page shows them as text, which is readable at any width.
        signed: Whether positive and negative bars have different colors.
    """

    name: str
    section: str
    title: str
    caption: str
    table: pd.DataFrame | None = None
    image: NotebookFigure | Callable[[], NotebookFigure] | None = None
    bars: dict[str, pd.Series] = field(default_factory=dict)
    signed: bool = False

    @cached_property
    def figure(self) -> NotebookFigure:
        if self.image is not None:
            return self.image() if callable(self.image) else self.image
        height = 0.9 + 0.21 * max(3, *map(len, self.bars.values()))
        with create_figure(4 + 2 * len(self.bars), height) as figure:
            panels = figure.subplots(1, len(self.bars), sharey=True, squeeze=False)[0]
            for axes, (measure, values) in zip(panels, self.bars.items(), strict=True):
                draw_bars(axes, values, measure, self.signed)
        return figure

    @cached_property
    def svg(self) -> bytes:
        return self.figure.render("svg")


class Figures(Mapping[str, NotebookFigure]):
    """The items' figures by name. Each is plotted on first access."""

    def __init__(self, items: Iterable[ReportItem]) -> None:
        self._items = {item.name: item for item in items}

    def __getitem__(self, name: str) -> NotebookFigure:
        return self._items[name].figure

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)


def create_bars(labels: Iterable[object], values: Iterable[float]) -> pd.Series:
    """Return the first MAX_BARS values, indexed by label."""
    return pd.Series(list(values), [truncate_label(label, 56) for label in labels], dtype=float).head(MAX_BARS)


def draw_bars(axes: Axes, values: pd.Series, measure: str, signed: bool = False) -> None:
    axes.barh(range(len(values)), values, 0.7, color=np.where(signed & (values > 0), ORANGE, BLUE).tolist())
    axes.set_yticks(range(len(values)), values.index)
    axes.set(xlabel=measure, ylim=(max(len(values), 1) - 0.4, -0.6))
    axes.axvline(0, color=GRAY, linewidth=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)


def plot_heatmaps(matrices: Mapping[str, pd.DataFrame], measure: str) -> NotebookFigure:
    """Stack matrices with equal labels, on one color scale."""
    first, values = next(iter(matrices.values())), np.stack([matrix.to_numpy(float) for matrix in matrices.values()])
    limit = np.abs(np.nan_to_num(values)).max() or 1.0
    lower, colormap = (-limit, "RdBu_r") if (values < 0).any() else (0, "Blues")
    height, width = np.clip(0.2 * np.array(first.shape), (1, 2.6), 7)
    columns, size = [truncate_label(label) for label in first.columns], float(np.clip(450 / max(first.shape), 7, 9))
    rotation = 90 * (max(map(len, columns)) * size * 0.6 / 72 > width / len(columns))
    with create_figure(1.8 + width, (height + 0.3) * len(matrices) + 0.6 + rotation / 90) as figure:
        panels = figure.subplots(len(matrices), sharex=True, squeeze=False)[:, 0]
        for axes, title, matrix in zip(panels, matrices, values, strict=True):
            image = axes.imshow(matrix, colormap, vmin=lower, vmax=limit, aspect="auto", interpolation="none")
            for (y, x), value in np.ndenumerate(matrix) if max(first.shape) <= MAX_ANNOTATED_SIZE else ():
                color = "white" if abs(value) > 0.6 * limit else TEXT_COLOR
                axes.text(x, y, f"{value:.2f}", size=8, color=color, ha="center", va="center")
            axes.set_yticks(range(len(first)), map(truncate_label, first.index), size=size)
            axes.set(title=title if len(matrices) > 1 else "", ylabel=first.index.name)
            axes.tick_params(length=0)
            axes.spines[:].set_visible(True)
        panels[-1].set_xticks(range(len(columns)), columns, rotation=rotation, size=size)
        panels[-1].set_xlabel(first.columns.name)
        figure.colorbar(image, ax=panels, label=measure, aspect=25, pad=0.02)
    return figure


def stack_matrices(matrices: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return one row per cell, so that no field name becomes a column name."""
    return pd.DataFrame({title: matrix.stack() for title, matrix in matrices.items()}).reset_index()
