"""Which pairs matter for which of several labels, side by side."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from graphrec.explain.attribution import FieldAttribution
from graphrec.explain.charts import MAX_BARS, ReportItem, create_bars
from graphrec.explain.field_graph import FieldGraph, Layout, draw_field_graph
from graphrec.explain.figure import NotebookFigure, create_figure, truncate_label
from graphrec.tasks import Task

PAIR = ["field_a", "field_b"]


@dataclass
class LabelPairs:
    graphs: dict[str, FieldGraph]  # Of each label that the explained rows have values of.

    @classmethod
    def measure(cls, task: Task, rows: np.ndarray, label: str, graph: FieldGraph) -> "LabelPairs":
        """`graph` is that of `label`, which has been measured already."""
        events, graphs = task.dataset.events, {}
        assert events.labels is not None
        for name, is_empty in zip(task.dataset.schema.labels, np.isnan(events.labels[rows]).all(0), strict=True):
            if name == label:
                graphs[name] = graph
            elif not is_empty:
                graphs[name] = replace(graph, edges=FieldAttribution(*task.select_label(name, rows)).measure_pairs()[0])
        return cls(graphs)

    def join_columns(self, edges: pd.DataFrame) -> pd.DataFrame:
        """Add each label's columns to `edges`, as `<column>_<label>`."""
        for name, graph in self.graphs.items():
            edges = edges.merge(graph.edges, "left", PAIR, suffixes=("", f"_{name}"))
        return edges

    def select_leading_pairs(self) -> pd.DataFrame:
        """Return `strength` and `status` by label. The labels take turns, so that a rare one's pairs are listed too."""
        ranked = {name: graph.rank_edges().set_index(PAIR) for name, graph in self.graphs.items()}
        leading = pd.concat(x[x["status"] != "pruned"].reset_index() for x in ranked.values()).sort_index(kind="stable")
        pairs = pd.MultiIndex.from_frame(leading[PAIR].drop_duplicates()[:MAX_BARS])
        return pd.concat({name: x.loc[pairs, ["strength", "status"]] for name, x in ranked.items()}, axis=1).swaplevel(
            axis=1
        )

    def create_items(self) -> list[ReportItem]:
        strength = self.select_leading_pairs()["strength"]
        names = [" × ".join(truncate_label(name, 18) for name in pair) for pair in strength.index]
        bars = {
            f"{i}. {truncate_label(name)}": create_bars(names, x) for i, (name, x) in enumerate(strength.items(), 1)
        }
        caption = (
            "The leading pairs of each label. Strength is the root mean square of a pair's effect on that label's "
            "logit. The data supports a confirmed pair; an unconfirmed one is in the model, but is no finding."
        )
        graphs = "Each label's model selects its own edges among the same fields. The edge widths share one scale."
        return [
            ReportItem("label_pairs", "", "Pairs by label", caption, bars=bars),
            ReportItem("label_graphs", "", "Field graphs by label", graphs, image=self.plot_graphs),
        ]

    def plot_graphs(self) -> NotebookFigure:
        max_strength = max(graph.edges["strength"].max() for graph in self.graphs.values())
        graphs = {
            name: FieldGraph(graph.fields.assign(logloss_increase=0.0), graph.edges, max_strength=max_strength)
            for name, graph in self.graphs.items()
        }
        layout = Layout.fit(next(iter(graphs.values())), is_small=True)
        num_columns = 3 if len(graphs) % 3 == 0 and not layout.is_radial else min(len(graphs), 2)
        num_rows = -(-len(graphs) // num_columns)
        with create_figure(num_columns * layout.size[0], num_rows * (layout.size[1] + 0.6)) as figure:
            panels = np.ravel(figure.subfigures(num_rows, num_columns, squeeze=False))
            for panel, (name, graph) in zip(panels, graphs.items(), strict=False):
                panel.suptitle(truncate_label(name, 40), size=12, weight="bold")
                draw_field_graph(panel, graph, layout, graph.summarize())
        return figure
