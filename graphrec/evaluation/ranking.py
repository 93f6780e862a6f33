"""From item scores to ranks and top-k lists, one chunk of queries at a time."""

from collections.abc import Iterator

import numpy as np

from graphrec.evaluation.scorer import Scorer, Scores, validate_finite
from graphrec.graph.sequence_index import IndexRanges
from graphrec.loader.base import split_chunks

MAX_SCORES_PER_CHUNK = 4_000_000


def get_chunk_size(num_items: int) -> int:
    """Return the number of queries to score at once."""
    return max(32, MAX_SCORES_PER_CHUNK // num_items)


def mask_scores(scores: Scores, scorer: Scorer, history: IndexRanges, num_catalog_items: int | None = None) -> Scores:
    """Set the scores of items outside the catalog to -inf, in place.

    The items in `history`, which indexes `scorer.sampler.sequences`, are masked if and only if `exclude_seen` is set.
    """
    if num_catalog_items is None:
        num_catalog_items = scorer.dataset.nodes["item"].num_catalog_nodes
    query, event = history.to_coo()
    seen = query, scorer.sampler.sequences.item[event]
    seen_scores = -np.inf if scorer.model.config.exclude_seen else scores[seen]
    scores[:, num_catalog_items:] = -np.inf
    scores[seen] = seen_scores
    return scores


def compute_target_ranks(scores: Scores, targets: np.ndarray) -> np.ndarray:
    """Ties count against the model, and a masked target has rank infinity."""
    array = np.asarray(scores)
    target_score = array[np.arange(len(targets)), targets]
    return np.where(target_score > -np.inf, np.count_nonzero(array >= target_score[:, None], axis=1), np.inf)


def select_top(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's `k` highest scores and their columns, with ties by column. Scores of -inf have column 0."""
    num_rows, num_columns = scores.shape
    # The `k`-th highest maximum of disjoint groups is a lower bound, and takes one vectorized pass.
    num_groups = min(num_columns, max(16 * k, 256))
    maxima = scores[:, : num_columns - num_columns % num_groups].reshape(num_rows, -1, num_groups).max(1)
    bound = np.partition(maxima, -k)[:, -k, None].clip(np.finfo(scores.dtype).min)
    row, column = np.divmod(np.flatnonzero(scores >= bound), num_columns)
    position = np.arange(len(row)) - row.searchsorted(np.arange(num_rows))[row]
    shape = (num_rows, max(k, position.max(initial=0) + 1))
    values, columns = np.full(shape, -np.inf, scores.dtype), np.zeros(shape, np.int64)
    values[row, position], columns[row, position] = scores[row, column], column
    order = np.argsort(-values, kind="stable")[:, :k]
    return np.take_along_axis(values, order, 1), np.take_along_axis(columns, order, 1)


def add_fallback_scores(
    scorer: Scorer, has_history: np.ndarray, chunks: Iterator[Scores]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield query indices and scores: `chunks` for the queries in `has_history`, then popularity for the others."""
    pending = np.flatnonzero(has_history)
    for scores in chunks:
        queries, pending = pending[: len(scores)], pending[len(scores) :]
        yield queries, np.asarray(validate_finite(scores))
    if not has_history.all():
        counts = scorer.popularity.astype(np.float32)
        for queries in split_chunks(np.flatnonzero(~has_history), get_chunk_size(len(counts))):
            yield queries, np.tile(counts / max(float(counts.sum()), 1.0), (len(queries), 1))
