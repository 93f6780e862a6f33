"""Which combinations of two fields' values raise or lower the click probability. Aggregates only: see `privacy`."""

from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from graphrec.codes import FIRST_VALUE
from graphrec.data.columns import Ragged
from graphrec.data.field_encoders import Discretizer
from graphrec.errors import InputError
from graphrec.evaluation.intervals import get_clusters
from graphrec.explain.attribution import FieldAttribution
from graphrec.explain.privacy import MIN_ROWS, count_support, is_identifier

GROUP_COUNTS, MIN_COVERAGE = (12, 8, 5, 3, 2), 0.8  # A pair gets the finest grid that shows this fraction of rows.
OTHER = "(all others)"


class Combinations:
    def __init__(self, attribution: FieldAttribution) -> None:
        self.attribution, self.dataset, self.rows = attribution, attribution.dataset, attribution.rows
        clusters = get_clusters(self.dataset, self.rows)
        self.cluster_rows = sparse.csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))
        self.get_groups = cache(self.compute_groups)

    def compute_table(self, field_a: str, field_b: str) -> pd.DataFrame:
        names = self.attribution.node_names
        for name in {field_a, field_b} - set(names):
            raise InputError(f"There is no field {name!r}. Choose from {', '.join(names)}.")
        labels, cells = self.compute_cells(names.index(field_a), names.index(field_b))
        a, b, rows = cells[:, :3].T.astype(int)
        table = pd.DataFrame({"value_a": np.take(labels[0], a), "value_b": np.take(labels[1], b), "rows": rows})
        return table.assign(change=cells[:, 3], click_rate=cells[:, 4])

    def compute_cells(self, *nodes: int) -> tuple[list[list[str]], np.ndarray]:
        """Return both nodes' group labels, and each cell's two groups, rows, probability delta and click rate."""
        logit, effects = self.attribution.first_order
        effect = effects[(self.attribution.pairs == torch.tensor(sorted(nodes))).all(1)].sum(0)  # Zeros if pruned.
        delta, weight = (logit.sigmoid() - (logit - effect).sigmoid()).numpy(), self.attribution.weight.numpy()
        for num_groups in GROUP_COUNTS:
            (labels_a, a), (labels_b, b) = (self.get_groups(node, num_groups) for node in nodes)
            row, group_a = a.nonzero()
            entry, group_b = b[row].nonzero()
            index = row[entry], group_a[entry] * len(labels_b) + group_b
            membership = sparse.csr_array((np.ones(len(entry)), index), (len(weight), len(labels_a) * len(labels_b)))
            rows, total, support = membership.sum(0), weight @ membership, ((self.cluster_rows @ membership) > 0).sum(0)
            cells = np.flatnonzero((support >= MIN_ROWS) & (total > 0))
            if rows[cells].sum() >= MIN_COVERAGE * rows.sum():
                break
        means = [(weight * x @ membership)[cells] / total[cells] for x in (delta, self.attribution.label.numpy())]
        return [labels_a, labels_b], np.column_stack([*np.divmod(cells, len(labels_b)), rows[cells], *means])

    def compute_groups(self, node: int, num_groups: int) -> tuple[list[str], np.ndarray]:
        """Return the labels of a node's groups of values, and the `[rows, groups]` membership."""
        if node == len(self.attribution.codes):  # The history has no values, so its click rate stands for it.
            rate, num_bins = self.attribution.get_history_click_rates(), min(num_groups, 5)
            bounds = np.linspace(0, 100, num_bins + 1)
            labels = np.array(["no events", *(f"{low:.0f}-{high:.0f}% clicked" for low, high in pairwise(bounds))])
            row, code = np.arange(len(rate)), np.nan_to_num(np.minimum(rate * num_bins, num_bins - 1) + 1).astype(int)
        else:
            codes, row = self.attribution.codes[node], np.arange(len(self.rows))
            row, code = (row.repeat(codes.lengths), codes.values) if isinstance(codes, Ragged) else (row, codes)
            labels, code = self.group_codes(self.attribution.fields.indices[node], row, code, num_groups)
        is_common = count_support(self.dataset, self.rows[row], code % (len(labels) + 1), len(labels) + 1) >= MIN_ROWS
        membership = np.zeros((len(self.rows), len(labels) + 1), bool)
        membership[row, np.where(is_common[code], code, -1)] = True
        return np.append(labels, OTHER)[membership.any(0)].tolist(), membership[:, membership.any(0)]

    def group_codes(
        self, index: int, row: np.ndarray, code: np.ndarray, num_groups: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return group labels and the group of each `code` of field `index`. The group of all other values is -1."""
        field, encoder = self.dataset.schema.fields[index], self.dataset.encoder
        if field.content:  # Terms and vector components are no values.
            return np.array([f"(any {field.content})"]), np.zeros_like(code)
        if is_identifier(self.dataset, index):
            magnitude = np.where(code < FIRST_VALUE, 0, np.log10(encoder.counts[index][code].clip(1)).astype(int) + 1)
            ranges = [f"{10**power:,} to {10 ** (power + 1) - 1:,} training rows" for power in range(magnitude.max())]
            return np.array(["(rare or unseen)", *ranges]), magnitude
        labels, field_encoder = encoder.get_labels(index), encoder.field_encoders[field.name]
        if field.field_type in ("numeric", "hour", "weekday"):
            starts = find_group_starts(encoder.counts[index][FIRST_VALUE:], num_groups)
            groups = np.split(np.arange(len(field_encoder)), starts[1:])
            ranges = [" to ".join(dict.fromkeys(labels[FIRST_VALUE + i] for i in x[[0, -1]])) for x in groups]
            if isinstance(field_encoder, Discretizer):
                is_exact = [len(g) == 1 and field_encoder.lows[g[0]] == field_encoder.highs[g[0]] for g in groups]
                is_frequent = encoder.counts[index][FIRST_VALUE + starts] >= MIN_ROWS
                rounded = format_ranges(field_encoder.edges[starts[1:] - 1])
                ranges = np.where(is_frequent & is_exact, ranges, rounded).tolist()
            group = FIRST_VALUE - 1 + starts.searchsorted(code - FIRST_VALUE, "right")
            return np.array(labels[:FIRST_VALUE] + ranges), np.where(code < FIRST_VALUE, code, group)
        support = count_support(self.dataset, self.rows[row], code, len(labels))
        order = np.argsort(-support, kind="stable")[: num_groups - ((support > 0).sum() > num_groups)]
        top = sorted(order, key=lambda c: (labels[c].isdigit() * len(labels[c]), labels[c]))  # So that 9 precedes 10.
        top = [c for c in top if support[c] >= MIN_ROWS]
        return np.array([labels[c] for c in top], object), pd.Index(top).get_indexer(code)


def find_group_starts(counts: np.ndarray, num_groups: int) -> np.ndarray:
    """Return the first bin of each of at most `num_groups` ranges of bins, which have about equal row `counts`."""
    if len(counts) <= num_groups:
        return np.arange(len(counts))
    return np.unique((counts.cumsum() - counts / 2) * num_groups // (counts.sum() + 1), return_index=True)[1]


def format_ranges(edges: np.ndarray) -> list[str]:
    """Label the ranges around `edges` with as few digits as distinguish them: an exact bound may be one row's value."""
    for digits in range(2, 18):
        bounds = [np.format_float_positional(edge, digits, fractional=False, trim="-") for edge in edges]
        if len(set(bounds)) == len(bounds):
            break
    return [f"< {bounds[0]}", *(f"{a} to < {b}" for a, b in pairwise(bounds)), f"≥ {bounds[-1]}"] if bounds else ["any"]
