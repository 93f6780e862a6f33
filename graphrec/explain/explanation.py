"""The result of `explain`, and its output formats."""

import html
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import networkx as nx
import pandas as pd
import polars as pl
import torch
import torch_geometric.explain
from matplotlib.figure import Figure

from graphrec.errors import InputError
from graphrec.evaluation.metrics import Metrics
from graphrec.explain.charts import Figures, ReportItem
from graphrec.explain.figure import escape_control_characters
from graphrec.explain.labels import LabelPairs
from graphrec.explain.overview import Summary
from graphrec.explain.report import Pairs, render_template
from graphrec.io.manifest import write_manifest
from graphrec.io.storage import atomic_write
from graphrec.io.write import write_table
from graphrec.training.stored import StoredRun


@dataclass(repr=False)
class Explanation:
    """What `Run.explain` returns. A notebook shows it as the report."""

    stored: StoredRun
    summary: Summary
    row: int | None
    items: list[ReportItem]
    label: str | None = None  # Of several labels, the one that is explained in detail.
    pairs: Pairs | None = None  # For a click model whose fields interact along edges.
    labels: LabelPairs | None = None  # For such a model with several labels.

    def __repr__(self) -> str:
        return f"Explanation of {self.stored.manifest['model']}, with figures {', '.join(self.figures)}"

    def _repr_html_(self) -> str:
        page = html.escape(self.to_html())
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:860px;border:0"></iframe>'

    @property
    def metrics(self) -> Metrics:
        return self.summary.metrics

    @property
    def figures(self) -> Mapping[str, Figure]:
        return Figures(self.items)

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The numbers behind the figures, under the same names."""
        return {item.name: item.table for item in self.items if item.table is not None}

    @property
    def edges(self) -> pd.DataFrame:
        """One row per pair of fields, strongest first. Empty for a model without a field graph.

        With several labels the columns describe `label`, and are repeated for each label as `<column>_<label>`.
        """
        if self.labels is not None:
            return self.labels.join_columns(self._get_pairs().graph.edges)
        columns = ["field_a", "field_b", "kept", "strength", "logloss_increase", "q_value", "confirmed"]
        return pd.DataFrame(columns=columns) if self.pairs is None else self.pairs.graph.edges

    def combinations(self, field_a: str, field_b: str) -> pd.DataFrame:
        """For the values of two fields: `rows`, `click_rate`, and the `change` that their edge makes to the score."""
        return self._get_pairs().combinations.compute_table(field_a, field_b)

    def to_networkx(self, pruned: bool = False) -> nx.Graph:
        """The fields by name, and the kept edges or (`pruned=True`) all, with the columns of `edges`."""
        graph, edges = nx.Graph(), self._get_pairs().graph.edges
        graph.add_nodes_from(self._get_pairs().graph.fields.set_index("field").to_dict("index").items())
        edges = edges if pruned else edges[edges["kept"]]
        edges = edges if self._get_pairs().graph.has_evidence else edges.drop(columns="q_value")
        graph.add_edges_from(nx.from_pandas_edgelist(edges, "field_a", "field_b", True).edges(data=True))
        return graph

    def to_pyg(self) -> torch_geometric.explain.Explanation:
        """The complete field graph, in the node and edge order of `dataset[i]`, with masks from 0 to 1."""
        graph = self._get_pairs().graph
        first, second = torch.from_numpy(graph.get_edge_index(graph.edges))
        strength = torch.zeros(len(graph.fields), len(graph.fields))
        strength[first, second] = strength[second, first] = torch.tensor(graph.edges["strength"].to_numpy()).float()
        edge_index = (~torch.eye(len(strength), dtype=torch.bool)).nonzero().T
        return torch_geometric.explain.Explanation(
            edge_index=edge_index,
            edge_mask=strength[*edge_index] / (strength.max() or 1),
            node_mask=torch.tensor(graph.get_importance()).float().unsqueeze(1),
            field_names=graph.fields["field"].tolist(),
            num_nodes=len(strength),
        )

    def to_html(self) -> str:
        """The report, as one page that needs no other file and no network."""
        sections = {item.section: [x for x in self.items if x.section == item.section] for item in self.items}
        sections.pop("", None)
        content = {"summary": self.summary, "sections": sections, "pairs": self.pairs, "label": self.label}
        content |= {"labels": self.labels, "figures": {item.name: item for item in self.items}}
        return render_template("report.html", self.stored, data=self.pairs and self.pairs.to_chart_data(), **content)

    def save(self, out: str | Path, overwrite: bool = False, input_paths: Iterable[object] = ()) -> None:
        """Write report.html, each figure as PNG, SVG and PDF, each table as CSV, and graph.graphml."""
        with atomic_write(out, overwrite, artifact_type="explanation", input_paths=input_paths) as directory:
            self.write_files(directory)

    def write_files(self, directory: Path) -> None:
        for item in self.items:
            (directory / f"{item.name}.svg").write_bytes(item.svg)
            for suffix in ("png", "pdf"):
                (directory / f"{item.name}.{suffix}").write_bytes(item.figure.render(suffix))
        for name, table in self.tables.items():
            write_table([pl.from_pandas(table)], directory / f"{name}.csv")
        manifest = {"model": self.stored.manifest["model"], "row": self.row, "rows": self.summary.rows}
        manifest |= {} if self.label is None else {"label": self.label}
        manifest |= {"metrics": self.metrics, "metric_rows": self.summary.metric_rows}
        if self.pairs is not None:
            graph = nx.relabel_nodes(self.to_networkx(), escape_control_characters)
            nx.write_graphml(graph, directory / "graph.graphml")
            manifest["method"] = self.pairs.method
        (directory / "report.html").write_text(self.to_html(), encoding="utf-8")
        write_manifest(directory, "explanation", manifest)

    def _get_pairs(self) -> Pairs:
        if self.pairs is None:
            name = self.stored.manifest["model"]
            raise InputError(f"A {name} run has no field graph. Use its tables and figures, or train edgeselect.")
        return self.pairs
