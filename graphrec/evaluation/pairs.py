"""How a click model ranks items: it scores one row for each pair of a user and an item."""

from collections.abc import Iterator

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.evaluation.filters import NO_ITEM
from graphrec.evaluation.scorer import QueryTime, Scorer, Scores
from graphrec.loader.base import split_chunks
from graphrec.loader.candidates import Context, create_candidate_rows

MAX_PAIRS_PER_CHUNK = 65_536
MIN_ITEMS_PER_USER_BATCH = 256  # From this list length, sharing a user's history outweighs the additional batches.


class PairScorer(Scorer):
    """A subclass implements `score_pairs`. Its sampler has a `history_length`."""

    context: Context = {}
    scores_pairs = True

    def score_pairs(self, rows: np.ndarray, pairs: Dataset) -> Scores:
        """Return the scores that items are ranked by."""
        raise NotImplementedError

    def score_items(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> Iterator[np.ndarray]:
        for users in split_chunks(sequence_ids, max(1, MAX_PAIRS_PER_CHUNK // self.num_items)):
            yield self.score_lists(users, query_time, np.tile(np.arange(self.num_items), (len(users), 1)))

    def score_lists(self, sequence_ids: np.ndarray, query_time: QueryTime | None, items: np.ndarray) -> np.ndarray:
        (query, column), scores = np.nonzero(items != NO_ITEM), np.zeros(items.shape)
        pairs = create_candidate_rows(self.sampler, sequence_ids, query, items[query, column], query_time, self.context)
        is_per_user = self.sampler.history_length and len(query) >= MIN_ITEMS_PER_USER_BATCH * len(items)
        for rows in np.split(np.arange(len(query)), np.flatnonzero(np.diff(query)) + 1 if is_per_user else []):
            if len(rows):
                scores[query[rows], column[rows]] = np.asarray(self.score_pairs(rows, pairs))
        return scores

    def can_personalize(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> np.ndarray:
        is_known = (sequence_ids >= 0) & (sequence_ids < self.dataset.nodes["user"].num_catalog_nodes)
        return is_known | super().can_personalize(sequence_ids, query_time) if self.sampler.history_length else is_known
