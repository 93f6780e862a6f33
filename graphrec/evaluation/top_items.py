"""Each user's top items: from the scores of all items, of given candidates, or of candidates from an index."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from graphrec.data.columns import Ragged
from graphrec.data.times import Times
from graphrec.evaluation.filters import NO_ITEM, AllowedItems, ItemFilter, drop_duplicates
from graphrec.evaluation.ranking import mask_scores, select_top
from graphrec.evaluation.scorer import QueryTime, Scorer, validate_finite
from graphrec.loader.base import split_chunks
from graphrec.loader.candidates import Context

MAX_LIST_ITEMS_PER_CHUNK = 65_536

# Query indices, their `[queries, length]` items (None for all items), and scores that are -inf where not allowed.
type ScoredItems = tuple[np.ndarray, np.ndarray | None, np.ndarray]


def get_top_items(
    scorer: Scorer,
    sequence_ids: np.ndarray,
    k: int,
    times: Times | None = None,
    candidates: ItemFilter | None = None,
    excluded: ItemFilter | None = None,
    context: Context | None = None,
    exact: bool = False,
) -> dict[str, np.ndarray]:
    """Return `query` (an index into `sequence_ids`), `rank`, `item`, `score` and `fallback`. An unknown id is -1."""
    ranker = Ranker(scorer, sequence_ids, min(k, scorer.num_items), times, candidates, excluded, context)
    top = collect_top_items(ranker.score_queries(exact), len(sequence_ids), ranker.k)
    return top | {"fallback": ranker.is_fallback[top["query"]]}


def collect_top_items(chunks: Iterator[ScoredItems], query_count: int, k: int) -> dict[str, np.ndarray]:
    """Return `query`, `rank`, `item` and `score`. The earlier column wins a tie."""
    score, item = np.full((query_count, k), -np.inf, np.float32), np.zeros((query_count, k), np.int64)
    for queries, items, scores in chunks:
        length = min(k, scores.shape[1])
        score[queries, :length], columns = select_top(scores, length)
        item[queries, :length] = columns if items is None else np.take_along_axis(items, columns, 1)
    query, position = index = np.nonzero(score > -np.inf)
    top: dict[str, Any] = {"query": query, "rank": position + 1, "item": item[index], "score": score[index]}
    return top


def mask_padding(items: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return np.where(items == NO_ITEM, -np.inf, validate_finite(scores)).astype(np.float32)


class Ranker:
    """Chooses the cheapest way to score the items that the queries may be given."""

    def __init__(
        self,
        scorer: Scorer,
        sequence_ids: np.ndarray,
        k: int,
        times: Times | None,
        candidates: ItemFilter | None,
        excluded: ItemFilter | None,
        context: Context | None,
    ) -> None:
        self.scorer, self.sequence_ids, self.k, self.times = scorer, sequence_ids, k, times
        self.candidates, self.excluded, self.context = candidates, excluded, context
        sequences, self.is_fallback = scorer.sampler.sequences, np.ones(len(sequence_ids), bool)
        self.history = sequences.get_history_before(sequence_ids, None if times is None else times.time)
        seen = ItemFilter(Ragged.from_lengths(self.history.lengths, sequences.item[self.history.to_coo()[1]]), False)
        exclusions = [x for x in (excluded, seen if scorer.model.config.exclude_seen else None) if x]
        self.allowed = AllowedItems(scorer.dataset.nodes["item"].num_catalog_nodes, seen, candidates, exclusions)

    def score_queries(self, exact: bool) -> Iterator[ScoredItems]:
        for queries in self.group_by_time(np.flatnonzero(self.sequence_ids >= 0)):
            queries = queries[self.scorer.can_personalize(self.sequence_ids[queries], self.get_time(queries))]
            self.is_fallback[queries] = False
            if len(queries):
                yield from self.score_personalized(queries, exact)
        if self.is_fallback.any():
            yield from self.score_popular(np.flatnonzero(self.is_fallback))

    def group_by_time(self, queries: np.ndarray) -> list[np.ndarray]:
        if self.times is None or self.scorer.scores_pairs:
            return [queries]
        time, offset = self.times.time[queries], self.times.utc_offset[queries]
        keys = set(zip(time.tolist(), offset.tolist(), strict=True))
        return [queries[(time == key[0]) & (offset == key[1])] for key in keys]

    def get_time(self, queries: np.ndarray) -> QueryTime | None:
        if self.times is None:
            return None
        index = queries if self.scorer.scores_pairs else queries[0]
        return QueryTime(self.times.time[index], self.times.utc_offset[index])

    def get_scorer(self, queries: np.ndarray) -> Scorer:
        if not self.context:
            return self.scorer
        context = {name: column.take(queries % len(column)) for name, column in self.context.items()}
        return self.scorer.create_view(context=context)

    def score_personalized(self, queries: np.ndarray, exact: bool) -> Iterator[ScoredItems]:
        scorer, lists, ids = self.scorer, self.candidates, self.sequence_ids
        count = lists.max_length if lists else self.allowed.num_catalog_items
        exact = exact or (lists is not None and not lists.is_shared)
        if not exact and (retriever := scorer.get_retriever(count, self.k)):
            for chunk in split_chunks(queries, retriever.chunk_size):
                allowed = self.allowed.bind(chunk)
                items, scores = retriever.search(
                    self.get_scorer(chunk), ids[chunk], self.get_time(chunk), self.k, allowed
                )
                yield chunk, items, mask_padding(items, scores)
        elif scorer.scores_pairs or (lists and count * scorer.list_cost <= scorer.num_items):
            for chunk, items in self.select_allowed(queries, lists or ItemFilter.share(np.arange(scorer.num_items))):
                scores = self.get_scorer(chunk).score_lists(ids[chunk], self.get_time(chunk), items)
                yield chunk, items, mask_padding(items, scores)
        else:
            for scores in scorer.score_items(ids[queries], self.get_time(queries)):
                chunk, queries = queries[: len(scores)], queries[len(scores) :]
                yield chunk, None, self.mask_all_items(chunk, np.asarray(validate_finite(scores), np.float32))

    def score_popular(self, queries: np.ndarray) -> Iterator[ScoredItems]:
        (fractions, order), lists = self.scorer.get_popularity_ranking(), self.candidates
        if lists is None or lists.is_shared:
            if lists:
                order = np.unique(lists.lists.values)
                order = order[np.argsort(-fractions.take(order, mode="clip"), kind="stable")]
            lists = ItemFilter.share(order[: self.k + sum(x.max_length for x in self.allowed.excluded)])
        for chunk, items in self.select_allowed(queries, lists):
            yield chunk, items, mask_padding(items, fractions.take(items, mode="clip"))

    def select_allowed(self, queries: np.ndarray, lists: ItemFilter) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chunk in split_chunks(queries, max(1, MAX_LIST_ITEMS_PER_CHUNK // max(lists.max_length, 1))):
            yield chunk, drop_duplicates(self.allowed.bind(chunk).select(lists.get_items(chunk)))

    def mask_all_items(self, queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
        num_items = scores.shape[1]
        scores = mask_scores(scores, self.scorer, self.history.take(queries), num_items if self.candidates else None)
        if self.candidates:
            np.copyto(scores, -np.inf, where=~self.candidates.get_mask(queries, num_items))
        if self.excluded:
            np.copyto(scores, -np.inf, where=self.excluded.get_mask(queries, num_items))
        return scores
