"""Session vectors with one entry per cluster, aggregated from the clicks."""

from typing import Literal

import torch
from torch import Tensor

from graphrec.graph import EdgeList, GraphBatch
from graphrec.loader.sessions import CLICK, CLICK_SESSION, ITEM, ITEM_CLICK, SESSION
from graphrec.nn import PathAggregation, WeightedAggregation

INTEREST = "interest"  # One node per session and cluster, added by `ItemClusters`.
CLICK_INTEREST = (CLICK, "in", INTEREST)

Representation = Literal["concept", "one-hot", "random"]

aggregate, aggregate_paths = WeightedAggregation(explain=False), PathAggregation(explain=False)


def normalize_rows(x: Tensor) -> Tensor:
    """Divide each row by its sum. A row of zeros is unchanged."""
    return x / x.sum(-1, keepdim=True).clamp(min=1e-30)


def get_click_items(batch: GraphBatch) -> Tensor:
    return batch[ITEM_CLICK].adjacency.gather(batch[ITEM].id)


def get_item_edges(batch: GraphBatch, weight: Tensor | None = None) -> EdgeList:
    """Return one item id -> session edge per click."""
    session = batch[CLICK_SESSION].adjacency.edge_index[1]
    return EdgeList(torch.stack([get_click_items(batch), session]), batch[SESSION].shape[0], weight)


def get_recency_weight(batch: GraphBatch) -> Tensor:
    return 1 / (1.0 + batch[CLICK].age)


def gather_items(table: Tensor, item: Tensor) -> Tensor:
    """Return the rows `item` of a fitted `[items, channels]` table, and zeros for the items beyond it."""
    return table[item.clamp(max=len(table) - 1)] * (item < len(table)).unsqueeze(1)


def find_repeats(batch: GraphBatch) -> Tensor:
    """Return whether each click's session has its item at an earlier instant too."""
    (item, session), age = get_item_edges(batch).edge_index, batch[CLICK].age
    pair = (session << 32 | item).unique(return_inverse=True)[1]
    return age < torch.zeros_like(age).scatter_reduce(0, pair, age, "amax")[pair]


def sum_by_session(batch: GraphBatch, x: Tensor, weight: Tensor | None = None) -> Tensor:
    return aggregate(x, batch[CLICK_SESSION].adjacency, weight)


def sum_by_cluster(batch: GraphBatch, *values: Tensor) -> Tensor:
    """Map click values to `[values, sessions, clusters]`."""
    sums = aggregate(torch.stack(values, 1).float(), batch[CLICK_INTEREST].adjacency)
    return sums.T.contiguous().view(len(values), *batch[INTEREST].shape)


def count_clicks(batch: GraphBatch) -> Tensor:
    return sum_by_cluster(batch, torch.ones_like(batch[CLICK].dwell))[0]


def compute_dwell_attention(batch: GraphBatch) -> Tensor:
    """Return each cluster's fraction of the dwell time, or of the clicks if no time has passed."""
    dwell = batch[CLICK].dwell
    total = batch[CLICK_SESSION].adjacency.gather_target(sum_by_session(batch, dwell.unsqueeze(1)))[:, 0]
    return normalize_rows(sum_by_cluster(batch, torch.where(total > 0, dwell, 1.0))[0])


def encode_sessions(batch: GraphBatch, importance: Tensor, representation: Representation, use_dwell: bool) -> Tensor:
    """Return the paper's concept vector, `count * importance`, or one of its two alternatives."""
    if representation == "random":
        vectors = sum_by_session(batch, _hash_items(get_click_items(batch), len(importance)))
    else:
        count = count_clicks(batch)
        vectors = count * importance if representation == "concept" else count.sign()
    return vectors * compute_dwell_attention(batch) if use_dwell else vectors


def _hash_items(item: Tensor, channels: int) -> Tensor:
    """Return a fixed pseudo-random vector in [0, 1) per item, without storing a table."""
    prime = 2**31 - 1
    state = (item.unsqueeze(1) * channels + torch.arange(1, channels + 1)) * 48_271 % prime
    return (state * state % prime * 48_271 % prime) / prime
