"""An approximate search for the largest inner products."""

import math
from typing import Any

import numpy as np

from graphrec.evaluation.filters import NO_ITEM, AllowedItems
from graphrec.evaluation.retrieval.calibration import TOP_K, compute_recall, get_thresholds
from graphrec.loader.base import split_chunks

MIN_RECALL, PROBE_GROWTH = 0.99, 1.5
TRAIN_VECTORS_PER_CLUSTER, KMEANS_ITERATIONS = 48, 8
MIN_ALLOWED_FRACTION, DEPTH_GROWTH = 0.7, 8  # A search is repeated more deeply while too few results are allowed.


class VectorIndex:
    """A Faiss inverted file of half-precision vectors, whose only training is k-means on a sample.

    A search reads somewhat more clusters than `sample_queries` need for `MIN_RECALL` of their exact top lists.
    """

    def __init__(self, vectors: np.ndarray, sample_queries: np.ndarray) -> None:
        import faiss

        self.size, dim = vectors.shape
        self.cluster_count = max(1, min(int(math.sqrt(self.size) / 2), self.size // TRAIN_VECTORS_PER_CLUSTER))
        self.index: Any = faiss.index_factory(dim, f"IVF{self.cluster_count},SQfp16", faiss.METRIC_INNER_PRODUCT)
        clustering = faiss.extract_index_ivf(self.index).cp
        clustering.niter, clustering.min_points_per_centroid = KMEANS_ITERATIONS, 1
        sample_size = min(self.size, self.cluster_count * TRAIN_VECTORS_PER_CLUSTER)
        self.index.train(vectors[np.random.default_rng(0).choice(self.size, sample_size, replace=False)])
        self.index.add(vectors)
        self.probe_count = self._calibrate(vectors, sample_queries)

    def _calibrate(self, vectors: np.ndarray, queries: np.ndarray) -> float:
        thresholds = np.concatenate([get_thresholds(chunk @ vectors.T) for chunk in split_chunks(queries, 32)])
        probe_count = 2.0
        while probe_count < self.cluster_count:
            items, probe_count = self._search(queries, 4 * TOP_K, probe_count), probe_count * PROBE_GROWTH
            if compute_recall(items, np.einsum("qd,qld->ql", queries, vectors[items]), thresholds) >= MIN_RECALL:
                break
        return probe_count

    def _search(self, queries: np.ndarray, count: int, probe_count: float) -> np.ndarray:
        import faiss

        parameters = faiss.SearchParametersIVF()
        parameters.nprobe = min(math.ceil(probe_count), self.cluster_count)
        return self.index.search(queries, min(count, self.size), params=parameters)[1]

    def search(self, queries: np.ndarray, k: int, count: int, allowed: AllowedItems) -> np.ndarray:
        """Return `[queries, count]` allowed items, best first and padded, which should include the exact top `k`."""
        found = np.full((len(queries), count), NO_ITEM)
        pending, depth = np.arange(len(queries)), 1
        while len(pending):
            is_last = depth * count >= self.size
            probe_count = self.cluster_count if is_last else self.probe_count * math.sqrt(depth * max(k / TOP_K, 1))
            items = allowed.take(pending).select(self._search(queries[pending], depth * count, probe_count))
            for query, row in zip(pending, items, strict=True):
                row = row[row != NO_ITEM][:count]
                found[query, : len(row)] = row
            is_short = (found[pending] != NO_ITEM).sum(1) < max(k, count * MIN_ALLOWED_FRACTION)
            pending = pending[is_short & (not is_last)]
            depth *= DEPTH_GROWTH
        return found
