"""Candidates for a next-item model: the nearest item vectors, and the items that its edges score."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from graphrec.evaluation.filters import AllowedItems, drop_duplicates, pad_rows
from graphrec.evaluation.retrieval.calibration import TOP_K, sample_sequences
from graphrec.evaluation.retrieval.index import VectorIndex
from graphrec.evaluation.scorer import QueryTime

NUM_CALIBRATION_USERS, NUM_SEEN_ITEMS = 128, 64
NEIGHBORS_PER_RANK, EDGE_ITEMS_PER_RANK = 8, 100


class SequenceRetriever:
    chunk_size = 16

    def __init__(self, scorer: Any) -> None:
        users = sample_sequences(scorer, NUM_CALIBRATION_USERS)
        states = np.concatenate([states for states, _ in encode_queries(scorer, users, None)])
        self.index = VectorIndex(scorer.item_vectors.cpu().numpy(), states)

    def search(
        self, scorer: Any, sequence_ids: np.ndarray, time: QueryTime | None, k: int, allowed: AllowedItems
    ) -> tuple[np.ndarray, np.ndarray]:
        chunks = list(encode_queries(scorer, sequence_ids, time))
        states, edge_scores = chunks[0] if len(chunks) == 1 else map(np.concatenate, zip(*chunks, strict=True))
        ranks, rows = max(k, TOP_K), []
        for query, scores in enumerate(edge_scores):
            linked = allowed.take([query]).select(np.flatnonzero(scores != 0)[None])[0]
            linked, count = linked[linked >= 0], EDGE_ITEMS_PER_RANK * ranks
            rows.append(linked if len(linked) <= count else linked[np.argpartition(-scores[linked], count)[:count]])
        seen = allowed.select(scorer.get_recent_items(sequence_ids, time, NUM_SEEN_ITEMS))  # Some are not indexed.
        nearest = self.index.search(states, k, NEIGHBORS_PER_RANK * ranks, allowed)
        items = drop_duplicates(np.hstack([nearest, pad_rows(rows), seen]))
        return items, score_candidates(scorer, states, edge_scores, items)


@torch.no_grad()
def encode_queries(
    scorer: Any, sequence_ids: np.ndarray, time: QueryTime | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield chunks of states, and of the sparse `[queries, items]` scores that are added to their inner products."""
    for batch in scorer.get_batches(scorer.get_queries(sequence_ids, time)):
        states = (encoded := scorer.model.encode(batch))[0]
        edge_scores = scorer.model.add_edge_scores(states.new_zeros(len(states), scorer.num_items), batch, encoded)
        yield states.cpu().numpy(), edge_scores.cpu().numpy()


def score_candidates(scorer: Any, states: np.ndarray, edge_scores: np.ndarray, items: np.ndarray) -> np.ndarray:
    stored, items = scorer.root.item_vectors, items.clip(0)
    vectors = stored[torch.from_numpy(items.clip(max=len(stored) - 1))].cpu().numpy()
    if (is_new := items >= len(stored)).any():  # A request's history named them.
        vectors[is_new] = scorer.encode_items(items[is_new]).cpu().numpy()
    return np.einsum("qd,qld->ql", states, vectors) + np.take_along_axis(edge_scores, items, 1)


def score_lists(scorer: Any, sequence_ids: np.ndarray, time: QueryTime | None, items: np.ndarray) -> np.ndarray:
    chunks, stop = [], 0
    for states, edge_scores in encode_queries(scorer, sequence_ids, time):
        chunks.append(score_candidates(scorer, states, edge_scores, items[stop : (stop := stop + len(states))]))
    return np.concatenate(chunks)
