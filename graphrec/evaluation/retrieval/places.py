"""Candidates for a next-place model: visited places, popular ones, and those near the latest check-ins."""

from typing import Any

import numpy as np

from graphrec.evaluation.filters import NO_ITEM, AllowedItems, drop_duplicates, pad_rows
from graphrec.evaluation.retrieval.calibration import (
    MIN_RECALL,
    TOP_K,
    allow_catalog,
    compute_recall,
    get_thresholds,
    sample_sequences,
)
from graphrec.evaluation.scorer import QueryTime

TIER_RATIO, MIN_TIER_SIZE, POPULAR_PER_NEIGHBOR = 6, 200, 16
NEIGHBOR_COUNTS, DEPTH_GROWTH = (16, 48, 144), 8
NUM_CALIBRATION_USERS = 16


class PlaceRetriever:
    """The more popular a place, the farther it attracts, so each tier of popularity has its own k-d tree."""

    chunk_size, neighbor_count = 64, NEIGHBOR_COUNTS[0]

    def __init__(self, scorer: Any) -> None:
        from scipy.spatial import KDTree

        points, self.popular = scorer.sampler.vocabulary.place_points, scorer.get_popularity_ranking()[1]
        places, self.tiers = self.popular[~np.isnan(points[self.popular, 0])], []
        while len(places) >= MIN_TIER_SIZE:
            self.tiers.append((places, KDTree(points[places], balanced_tree=False)))
            places = places[: len(places) // TIER_RATIO]

    @classmethod
    def create(cls, scorer: Any) -> "PlaceRetriever | None":
        """Return the narrowest retriever that finds the exact lists, or None, as for a model that ignores distances."""
        retriever, users = cls(scorer), sample_sequences(scorer, NUM_CALIBRATION_USERS)
        allowed, time = allow_catalog(scorer, len(users)), QueryTime(scorer.sampler.sequences.time.max() + 1, 0)
        chunks = scorer.score_items(users, time)
        thresholds = np.concatenate([get_thresholds(scores[:, : allowed.num_catalog_items]) for scores in chunks])
        for retriever.neighbor_count in NEIGHBOR_COUNTS:
            if compute_recall(*retriever.search(scorer, users, time, TOP_K, allowed), thresholds) >= MIN_RECALL:
                return retriever
        return None

    def search(
        self, scorer: Any, sequence_ids: np.ndarray, time: QueryTime | None, k: int, allowed: AllowedItems
    ) -> tuple[np.ndarray, np.ndarray]:
        sampler, ranks = scorer.sampler, np.maximum(k + allowed.count_excluded(), TOP_K)
        visited = scorer.get_recent_items(
            sequence_ids, time, max(sampler.visit_history_length, sampler.max_history_length)
        )
        rows = []
        for query, places in enumerate(visited):
            recent = np.unique(places[: sampler.max_history_length])
            points = sampler.vocabulary.place_points[recent[recent != NO_ITEM]]
            count = self.neighbor_count * int(ranks[query]) // TOP_K
            rows.append(self.find_places(points[~np.isnan(points[:, 0])], count, allowed.take([query])))
        items = drop_duplicates(np.hstack([allowed.select(visited), pad_rows(rows)]))
        return items, scorer.score_lists(sequence_ids, time, items)

    def find_places(self, points: np.ndarray, count: int, allowed: AllowedItems) -> np.ndarray:
        """Return popular places, and each tier's nearest to each of `points`. Search deeper if few are allowed."""
        depth = count
        while True:
            popular = self.popular[None, : depth * POPULAR_PER_NEIGHBOR]
            nearby = [x[tree.query(points, min(depth, len(x)))[1]].reshape(1, -1) for x, tree in self.tiers]
            parts = [allowed.select(x) for x in (popular, np.hstack([np.empty((1, 0), int), *nearby]))]
            is_enough = all(2 * (x != NO_ITEM).sum() >= x.size * count // depth for x in parts)
            if is_enough or popular.size == len(self.popular):
                items = np.hstack(parts)
                return items[items != NO_ITEM]
            depth *= DEPTH_GROWTH
