"""The items whose vectors have the highest cosine with an item's."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graphrec.data.columns import Ragged
from graphrec.errors import InputError
from graphrec.evaluation.filters import AllowedItems, ItemFilter, drop_duplicates
from graphrec.evaluation.ranking import get_chunk_size
from graphrec.evaluation.retrieval.calibration import TOP_K
from graphrec.evaluation.retrieval.index import VectorIndex
from graphrec.evaluation.scorer import MIN_ITEMS_PER_RANK, Scorer, validate_finite
from graphrec.evaluation.top_items import MAX_LIST_ITEMS_PER_CHUNK, ScoredItems, collect_top_items, mask_padding
from graphrec.loader.base import split_chunks

MIN_INDEXED_ITEMS, NEIGHBORS_PER_RANK, NUM_CALIBRATION_ITEMS = 100_000, 4, 64
INDEX_COST = 1000  # About how many items can be ranked exactly in the time that the index takes to build.


class ItemSimilarity:
    def __init__(self, scorer: Scorer) -> None:
        if (embeddings := scorer.get_embeddings("item")) is None:
            raise InputError("The model of this run learns no item vectors. Train edgeselect, fcan or stam.")
        items = scorer.dataset.nodes["item"]
        vectors = validate_finite(np.asarray(embeddings[1], np.float32))
        self.vectors = vectors / np.sqrt(np.einsum("ij,ij->i", vectors, vectors).clip(1e-24))[:, None]
        self.catalog = self.vectors[: items.num_catalog_nodes]
        self.num_trained, empty = items.num_train_nodes, items.find_indices([""])  # Of the click rows without an id.
        self.empty_items = empty[(empty >= 0) & (empty < len(self.catalog))]

    def score_all_items(self, items: np.ndarray) -> Iterator[ScoredItems]:
        for queries in split_chunks(np.arange(len(items)), get_chunk_size(len(self.catalog))):
            scores = self.vectors[items[queries]] @ self.catalog.T
            in_catalog = np.flatnonzero(items[queries] < len(self.catalog))
            scores[in_catalog, items[queries][in_catalog]] = -np.inf
            scores[:, self.empty_items] = -np.inf
            yield queries, None, scores

    @cached_property
    def index(self) -> VectorIndex:
        rng, count = np.random.default_rng(0), len(self.catalog)
        sample = np.concatenate([rng.integers(stop, size=NUM_CALIBRATION_ITEMS) for stop in (self.num_trained, count)])
        return VectorIndex(self.catalog, self.catalog[sample])

    def score_nearest_items(self, items: np.ndarray, k: int) -> Iterator[ScoredItems]:
        excluded = [ItemFilter(Ragged(np.arange(len(items) + 1), items), False), ItemFilter.share(self.empty_items)]
        allowed, count = AllowedItems(len(self.catalog), None, None, excluded), NEIGHBORS_PER_RANK * max(k, TOP_K)
        for queries in split_chunks(np.arange(len(items)), max(1, MAX_LIST_ITEMS_PER_CHUNK // count)):
            vectors = self.vectors[items[queries]]
            nearest = drop_duplicates(self.index.search(vectors, k, count, allowed.bind(queries)))
            yield queries, nearest, mask_padding(nearest, (self.vectors[nearest] @ vectors[:, :, None])[..., 0])


def get_similar_items(scorer: Scorer, items: np.ndarray, k: int, exact: bool = False) -> dict[str, np.ndarray]:
    """Return `query` (an index into `items`), `rank`, `item` and `score`, among the other items of the catalog."""
    similarity = scorer.get_shared("similarity", lambda: ItemSimilarity(scorer.root))
    is_small = len(similarity.catalog) < max(MIN_INDEXED_ITEMS, k * MIN_ITEMS_PER_RANK)
    chunks = similarity.score_all_items(items) if exact or is_small else similarity.score_nearest_items(items, k)
    return collect_top_items(chunks, len(items), min(k, len(similarity.catalog)))
