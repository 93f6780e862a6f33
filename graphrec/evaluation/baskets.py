"""The metrics of predicting a user's next set of items."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from graphrec.evaluation.metrics import Metrics
from graphrec.evaluation.next_item import NextItemEvaluator, insert_metrics
from graphrec.evaluation.ranking import get_chunk_size
from graphrec.loader.base import split_chunks

CUTOFFS = (5, 10, 20)


class BasketEvaluator(NextItemEvaluator):
    """Averages precision, recall and NDCG over baskets, and over their repeat and explore (first-time) items apart.

    A row carries the size of its basket, so any subset of rows gives an estimate of the same means.
    """

    logged_metrics = ("precision@10", "recall@10")

    def score_rows(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Score each basket once."""
        sequences = self.sampler.sequences
        instant = sequences.instant_start[sequences.get_event_index(rows)]
        _, first, basket = np.unique(instant, return_index=True, return_inverse=True)
        for baskets, scores in super().score_rows(rows[first]):  # `baskets` is sorted.
            for index in split_chunks(np.flatnonzero(np.isin(basket, baskets)), get_chunk_size(scores.shape[1])):
                yield index, scores[baskets.searchsorted(basket[index])]

    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        sequences = self.sampler.sequences
        event, num_repeats_before = sequences.get_event_index(rows), np.append(0, sequences.is_repeat.cumsum())
        start, stop = sequences.instant_start[event], sequences.instant_stop[event]
        counts = {"basket_size": stop - start, "num_repeats": num_repeats_before[stop] - num_repeats_before[start]}
        return super().evaluate_rows(rows).assign(is_repeat=sequences.is_repeat[event], **counts)

    def compute_metrics(self, results: pd.DataFrame) -> Metrics:
        names = ("rank", "weight", "basket_size", "num_repeats", "is_repeat")
        rank, weight, size, num_repeats, is_repeat = (results[name].to_numpy() for name in names)
        metrics: Metrics = {}
        num_baskets = float((weight / size).sum())
        for k in CUTOFFS:
            metrics |= compute_set_metrics(rank, weight, size, num_baskets, k)
        parts = {"repeat_": (is_repeat, num_repeats), "explore_": (~is_repeat, size - num_repeats)}
        for prefix, (mask, part_size) in ({} if self.model.config.exclude_seen else parts).items():
            part = compute_set_metrics(rank[mask], weight[mask], part_size[mask], num_baskets, 10)
            metrics |= {prefix + name: value for name, value in part.items()}
        return insert_metrics(super().compute_metrics(results), metrics)


def compute_set_metrics(rank: np.ndarray, weight: np.ndarray, size: np.ndarray, num_baskets: float, k: int) -> Metrics:
    """Return precision per `num_baskets`, and recall and NDCG per set, for rows that belong to sets of `size`."""
    hits, num_sets = weight * (rank <= k), (weight / size).sum()
    ideal = (1 / np.log2(np.arange(2, k + 2))).cumsum()[np.minimum(size, k) - 1]
    return {
        f"precision@{k}": float(hits.sum() / k / num_baskets) if num_baskets else None,
        f"recall@{k}": float((hits / size).sum() / num_sets) if num_sets else None,
        f"ndcg@{k}": float((hits / np.log2(rank + 1) / ideal).sum() / num_sets) if num_sets else None,
    }
