"""Counts of which items follow which within a session, and the item graph that is built from them."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphrec.graph.csr import build_csr
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.transforms.item_graphs import build_interaction_matrix, find_cosine_neighbors, keep_largest

if TYPE_CHECKING:
    from scipy.sparse import csr_array

WINDOW_SIZE = 5
SLOW_DECAY, FAST_DECAY = 0.15, 0.03  # A click's weight falls by e over this fraction of the training clicks.
COSINE_SHRINKAGE = 5.0
NUM_HOP_NEIGHBORS = 20  # Edges per item that two-hop paths follow.


class ItemRelations(NamedTuple):
    """`[items, items]` edges without self-loops."""

    successor: "csr_array"  # To the items of the next instant.
    window: "csr_array"  # To the items within WINDOW_SIZE instants, earlier or later.
    recent: "csr_array"  # The same, with more weight on the latest training clicks.
    two_hop: "csr_array"  # Two `window` edges.
    cosine: "csr_array"  # Between the items' sets of sessions.


class ItemGraph(NamedTuple):
    relations: ItemRelations
    clicks: np.ndarray  # [items]
    popularity: np.ndarray  # [items, 3]: the fraction of the clicks without decay, with slow and with fast decay.
    repeat_rate: np.ndarray  # [items]: how often the next instant has the same item.


def count_successors(
    sequences: SequenceIndex, max_lag: int = WINDOW_SIZE, weight: np.ndarray | float = 1.0
) -> "csr_array":
    """Return `[items, items]`: sums of `weight / lag` over clicks of the second item `lag` instants after the first."""
    start, instant = np.unique(sequences.instant_start, return_inverse=True)
    session, shape = sequences.sequence_id[start], (len(start), int(sequences.item.max()) + 1)
    clicks, weighted = (build_csr(instant, sequences.item, shape, value) for value in (1.0, weight))
    counts = build_csr([], [], (shape[1], shape[1]))
    for lag in range(1, max_lag + 1):
        first = np.flatnonzero(session[lag:] == session[:-lag])
        counts += weighted[first].T @ clicks[first + lag] / lag
    return counts


def build_item_graph(sequences: SequenceIndex, num_neighbors: int) -> ItemGraph:
    """Keep `num_neighbors` edges per item and relation."""
    age = 1 - np.searchsorted(np.sort(sequences.time), sequences.time, "right") / len(sequences.time)
    weights = [np.exp(-age / decay) for decay in (np.inf, SLOW_DECAY, FAST_DECAY)]
    popularity = np.stack([np.bincount(sequences.item, weight) / weight.sum() for weight in weights], 1)
    successor = count_successors(sequences, 1)
    window, recent = (count_successors(sequences, WINDOW_SIZE, weight) for weight in weights[:2])
    repeat_rate = (successor.diagonal() + 0.3) / (successor.sum(1) + 2)
    successor, window, recent = (
        keep_largest(normalize_transitions(counts), num_neighbors)
        for counts in (successor, window + window.T, recent + recent.T)
    )
    hop = keep_largest(window.copy(), NUM_HOP_NEIGHBORS)
    two_hop = keep_largest(remove_self_loops(hop @ hop), num_neighbors)
    cosine = find_cosine_neighbors(build_interaction_matrix(sequences), num_neighbors, COSINE_SHRINKAGE)
    relations = ItemRelations(successor, window, recent, two_hop, cosine)
    return ItemGraph(relations, np.bincount(sequences.item), popularity, repeat_rate)


def remove_self_loops(matrix: "csr_array") -> "csr_array":
    edges = matrix.tocoo()
    mask = edges.row != edges.col
    return build_csr(edges.row[mask], edges.col[mask], matrix.shape, edges.data[mask])


def normalize_transitions(counts: "csr_array") -> "csr_array":
    """Return each item's distribution over the other items. It sums to less than 1 where there are few counts."""
    counts = remove_self_loops(counts)
    return counts.multiply(1 / (counts.sum(1)[:, None] + 1)).tocsr()
