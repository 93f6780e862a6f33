"""The report items of one row under a click model."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.special import expit

from graphrec.data.columns import UNLABELED, Ragged
from graphrec.evaluation.click import ClickScorer
from graphrec.evaluation.contributions import Contributions, NotDecomposableError
from graphrec.evaluation.decomposition import copy_with_probes
from graphrec.explain.attribution import FieldAttribution, compute_pair_effects
from graphrec.explain.charts import MAX_BARS, ReportItem, create_bars
from graphrec.explain.field_graph import FieldGraph, plot_field_graph
from graphrec.explain.figure import truncate_label
from graphrec.loader.clicks import EVENT


@dataclass
class RowTerms:
    """`base` and the `shares` of the inputs sum to the row's logit."""

    base: float
    shares: np.ndarray
    pairs: np.ndarray | None = None  # [nodes, nodes], symmetric. None if the shares are sampled Shapley values.

    @classmethod
    def compute(cls, attribution: FieldAttribution, stored_scorer: ClickScorer, row: int) -> "RowTerms":
        """Use the contributions of `predict`, with half of each pair's for either field, if the model has them."""
        with suppress(NotDecomposableError):
            contributions = Contributions(copy_with_probes(attribution.model), stored_scorer)
            terms = contributions.compute(attribution.sample(np.array([row])))[1][0].numpy()
            pairs = np.zeros((size := len(attribution.node_names), size))
            pairs[*contributions.pairs.numpy().T] = terms[size:]
            return cls(contributions.base, terms[:size] + (pairs + pairs.T).sum(1) / 2, pairs + pairs.T)
        shares, base = attribution.compute_shapley_values(row)
        return cls(base, shares.numpy())


def explain_row_fields(
    attribution: FieldAttribution, terms: RowTerms, row: int, logit: float, section: str
) -> ReportItem:
    """`logit` is the row's final one, which the order among several labels may have lowered."""
    dataset, values = attribution.dataset, ["earlier events"] * len(terms.shares)
    for node, codes in enumerate(attribution.create_mixer(np.array([row])).codes):
        if content := attribution.fields.fields[node].content:
            values[node] = f"({content})"
        else:
            labels = dataset.encoder.get_labels(attribution.fields.indices[node])
            values[node] = ", ".join(labels[code] for code in (codes.values if isinstance(codes, Ragged) else codes))
    table = pd.DataFrame({"field": attribution.input_names, "value": values, "share": terms.shares})
    if dataset.schema.labels and (order := logit - terms.base - terms.shares.sum()) < -1e-4:
        table.loc[len(table)] = ["(order)", "an implied label's score", order]
    table = table.sort_values("share", key=abs, ascending=False, ignore_index=True)
    bars = create_bars(table["field"].map(truncate_label) + " = " + table["value"].map(truncate_label), table["share"])
    if len(table) > MAX_BARS:
        remainder = table["share"][MAX_BARS - 1 :]
        bars = pd.concat([bars.iloc[:-1], create_bars([f"the other {len(remainder)} fields"], [remainder.sum()])])
    events = dataset.events.take(np.array([row]))
    assert events.label is not None
    caption = (
        f"These estimated Shapley values add up to the change from a typical row's logit, {terms.base:.3f}, "
        f"to this row's, {logit:.3f}: from a score of {expit(terms.base):.3f} to {expit(logit):.3f}. "
        f"Its label is {'not observed' if events.split[0] == UNLABELED else format(events.label[0], '.3g')}."
    )
    title, measure = "Each field's contribution", "contribution to the logit"
    return ReportItem("row_fields", section, title, caption, table, bars={measure: bars}, signed=True)


def explain_row_edges(
    attribution: FieldAttribution, terms: RowTerms, graph: FieldGraph, row: int, section: str
) -> ReportItem:
    caption = "What each pair adds to this row's logit (orange) or subtracts from it (blue)"
    if terms.pairs is None:
        pairs = attribution.pairs.to(attribution.model.device)
        effects = compute_pair_effects(attribution.model, attribution.sample(np.array([row])), pairs)[1][0].cpu()
        caption += ", to first order."
    else:
        effects = torch.from_numpy(terms.pairs)[*attribution.pairs.T]
        caption += ", beyond its two fields' own effects. Half of it counts in each field's contribution."
    edges = attribution.create_pair_table(strength=effects)
    graph, table = FieldGraph(graph.fields, edges, graph.history_inputs), edges.rename(columns={"strength": "effect"})
    figure, bars = partial(plot_field_graph, graph, signed=True), {"the largest effects": graph.get_leading_pairs()}
    return ReportItem("row_edges", section, "The row's field graph", caption, table, figure, bars, signed=True)


@torch.no_grad()
def explain_row_history(attribution: FieldAttribution, row: int, section: str) -> list[ReportItem]:
    dataset, batch = attribution.dataset, attribution.sample(np.array([row]))
    if (attention := attribution.model.get_history_attention(batch)) is None or not batch[EVENT].mask.any():
        return []
    rows, mask = (x[0, : attention.size(1)] for x in attribution.task.sampler.get_history_rows(np.array([row])))
    events, table = dataset.events.take(rows[mask]), pd.DataFrame({"events_back": np.flatnonzero(mask) + 1})
    assert events.item is not None and events.label is not None
    table["item"] = dataset.nodes["item"].ids.gather(events.item).to_numpy()
    table = table.assign(clicked=events.label > 0, attention=attention[0].cpu().numpy()[mask])
    top = table.nlargest(MAX_BARS, "attention").sort_index()
    labels = [
        f"{back} back: {truncate_label(item)} ({'clicked' if clicked else 'no click'})"
        for back, item, clicked, _ in top.values
    ]
    caption = f"How much the candidate attends to the user's earlier events: {len(top)} of {len(table)}, latest first."
    bars = {"attention": create_bars(labels, top["attention"])}
    return [ReportItem("row_history", section, "Attention over the history", caption, table, bars=bars)]
