"""Renders the report page, and the summary of a run for notebooks."""

import base64
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2
import numpy as np
from torch import Tensor

from graphrec.codes import FIRST_VALUE
from graphrec.console import format_value
from graphrec.explain.combinations import Combinations
from graphrec.explain.field_graph import EDGE_STYLES, NODE_STYLES, FieldGraph
from graphrec.explain.hooks import EFFECT, MATRICES
from graphrec.explain.privacy import MIN_ROWS
from graphrec.training.stored import StoredRun
from graphrec.transforms.edge_evidence import MAX_Q_VALUE

MAX_COMBINATIONS = 300  # The pairs whose values the page holds, which bounds its size.
METRIC_DESCRIPTIONS = {
    "auc": "the probability that a click outranks a non-click",
    "gauc": "the AUC within each user",
    "logloss": "lower is better",
    "base_logloss": "of always predicting the click rate",
    "mean_score": "the mean predicted probability",
    "click_rate": "the fraction of rows clicked",
    "calibration_error": "the mean difference between score and click rate",
    "hr": "the fraction of targets in the top {}",
    "ndcg": "the fraction of targets in the top {}, discounted by rank",
    "mrr": "the mean of 1 / rank",
    "accuracy": "the fraction of next clicks whose interest is predicted",
    "precision": "the fraction of the top 10 items clicked later",
    "recall": "the fraction of later clicks in the top 10",
    "f1": "the harmonic mean of precision and recall",
}


@dataclass
class Pairs:
    """The content of the interactive part of the page."""

    graph: FieldGraph
    method: str  # How `logloss_increase` was measured.
    layers: list[dict[str, Tensor]]
    combinations: Combinations

    def to_chart_data(self) -> dict[str, Any]:
        graph, drawn, edges = self.graph, self.graph.select_drawn(), self.graph.rank_edges()
        ends = dict(zip("ab", graph.get_edge_index(edges), strict=True))
        pairs = edges.drop(columns=["field_a", "field_b"]).fillna({"q_value": 1}).assign(**ends).to_dict("records")
        for rank, pair in enumerate(pair for pair in pairs if pair["kept"]):
            pair["layers"] = [float(f"{layer[EFFECT][pair['a'], pair['b']]:.4g}") for layer in self.layers]
            if rank < MAX_COMBINATIONS:
                pair["values"], cells = self.combinations.compute_cells(pair["a"], pair["b"])
                pair["cells"] = cells.round(5).tolist()
        nodes = drawn.fields.assign(importance=drawn.get_importance()).rename(columns={"logloss_increase": "increase"})
        statuses = ["confirmed", "unconfirmed", "pruned"] if graph.has_evidence else ["kept", "pruned"]
        grid, layers = np.ix_(nodes.index, nodes.index), self.layers
        return {
            "names": graph.fields["field"].tolist(),
            "nodes": nodes.assign(field=nodes.index, style=nodes["owner"].map(NODE_STYLES)).to_dict("records"),
            "pairs": pairs,
            "layers": [{k: x.double()[grid].numpy().round(4).tolist() for k, x in layer.items()} for layer in layers],
            "matrices": [entry for entry in MATRICES.values() if layers and all(entry[2][0] in x for x in layers)],
            "styles": {status: EDGE_STYLES[status] for status in statuses},
            "hasEvidence": graph.has_evidence,
            "maxQValue": MAX_Q_VALUE,
            "minRows": MIN_ROWS,
        }


def describe_metric(name: str) -> str:
    """`name` may have a cutoff, as in `hr@10`, or a label, as in `auc_click`."""
    key = next((key for key in METRIC_DESCRIPTIONS if re.match(f"{key}($|[@_])", name)), "")
    return METRIC_DESCRIPTIONS.get(key, "").format(name.split("@")[-1])


@cache
def get_environment() -> jinja2.Environment:
    loader = jinja2.PackageLoader("graphrec.explain", "page")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "format_value": format_value,
        "describe_metric": describe_metric,
        "base64": lambda data: base64.b64encode(data).decode(),
    }
    environment.globals["source"] = lambda name: loader.get_source(environment, name)[0]
    return environment


def render_template(template: str, stored: StoredRun, **content: Any) -> str:
    dataset = stored.task.dataset
    content |= {"schema": dataset.schema, "sizes": [size - FIRST_VALUE for size in dataset.encoder.sizes]}
    return get_environment().get_template(template).render(manifest=stored.manifest, **content)
