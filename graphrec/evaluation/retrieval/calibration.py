"""A retriever measures its recall on some stored users when it is built, and widens its search until that suffices."""

from typing import Any

import numpy as np

from graphrec.evaluation.filters import NO_ITEM, AllowedItems
from graphrec.evaluation.ranking import select_top

TOP_K, MIN_RECALL = 10, 0.975


def sample_sequences(scorer: Any, count: int) -> np.ndarray:
    """Return a fixed sample of the users or sessions that get no fallback."""
    ids = np.unique(scorer.sampler.sequences.sequence_id)
    return np.random.default_rng(0).permutation(ids[scorer.can_personalize(ids, None)])[:count]


def allow_catalog(scorer: Any, query_count: int) -> AllowedItems:
    return AllowedItems(scorer.dataset.nodes["item"].num_catalog_nodes, None, None, [], np.arange(query_count))


def get_thresholds(scores: np.ndarray) -> np.ndarray:
    """Return each row's lowest score in its top list, less the rounding error, `[queries, 1]`."""
    lowest = select_top(scores, TOP_K)[0][:, -1:]
    return lowest - 1e-5 * np.abs(lowest)


def compute_recall(items: np.ndarray, scores: np.ndarray, thresholds: np.ndarray) -> float:
    """An item that ties with the last of an exact list counts as found."""
    return float(((scores >= thresholds) & (items != NO_ITEM)).sum(1).clip(max=TOP_K).mean() / TOP_K)
