"""Scoring and evaluation of next-place models, which rank places or categories."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from graphrec.codes import FIRST_VALUE, MISSING
from graphrec.evaluation.ranking import get_chunk_size
from graphrec.evaluation.retrieval.places import PlaceRetriever
from graphrec.evaluation.scorer import QueryTime, validate_finite
from graphrec.evaluation.sequential import RankingEvaluator, SequentialScorer
from graphrec.loader.base import split_chunks
from graphrec.loader.queries import Queries
from graphrec.loader.views import shared_property

if TYPE_CHECKING:
    from torch import Tensor

EDGE_CHUNK_SIZE = 1_500_000  # Between recent check-ins and candidates. glibc would not reuse larger chunks' memory.
LISTS_PER_BATCH = 4
MAX_VALIDATION_SCORES = 4e7  # Each is an attention of its own.


class NextPlaceScorer(SequentialScorer):
    list_cost, min_indexed_items, index_cost = 4.0, 50_000.0, 20.0

    def score_classes(
        self, queries: Queries, gaps: np.ndarray | None = None, classes: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """Yield `[queries, classes]` chunks, for all or the sorted `classes`.

        With `gaps`, average the scores at these delays of the query time.
        """
        sampler, gaps = self.sampler, np.zeros(1, np.int64) if gaps is None else gaps
        candidates = sampler.all_candidates if classes is None else sampler.create_candidates(classes)
        max_graphs = np.clip(EDGE_CHUNK_SIZE // (sampler.max_history_length * len(candidates.node_id)), 3, 128)
        chunk_size = max(max_graphs // len(gaps), 1)
        score_graph = self.model.create_score_function(candidates)
        for index in split_chunks(np.arange(len(queries.time)), chunk_size):
            chunk = queries.take(np.tile(index, len(gaps)))
            chunk = chunk._replace(time=chunk.time + gaps.repeat(len(index)))
            scores = score_graph(sampler.sample_arrays(chunk, candidates))
            yield scores.reshape(len(gaps), len(index), -1).mean(0) if len(gaps) > 1 else scores

    def score_queries(self, queries: Queries, gaps: np.ndarray | None = None) -> Iterator[np.ndarray]:
        return self.score_classes(queries, gaps)

    @shared_property
    def query_gaps(self) -> np.ndarray | None:
        count = self.model.num_query_gaps
        return self.sampler.get_typical_gaps(count) if count and self.sampler.utc_offset is not None else None

    def score_items(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> Iterator[np.ndarray]:
        gaps = self.query_gaps if query_time is None else None
        return self.score_queries(self.get_queries(sequence_ids, query_time), gaps)

    def score_lists(self, sequence_ids: np.ndarray, query_time: QueryTime | None, items: np.ndarray) -> np.ndarray:
        """A batch's queries share their candidates, so each batch scores the union of its lists."""
        queries, gaps = self.get_queries(sequence_ids, query_time), self.query_gaps if query_time is None else None
        scores, is_shared = np.empty(items.shape, np.float32), (items == items[0]).all()
        for index in split_chunks(np.arange(len(items)), len(items) if is_shared else LISTS_PER_BATCH):
            classes, column = np.unique(items[index].clip(0), return_inverse=True)
            chunks = self.score_classes(queries.take(index), gaps, classes)
            scores[index] = np.take_along_axis(np.concatenate([*chunks]), column, 1)
        return scores

    def create_retriever(self) -> PlaceRetriever | None:
        return PlaceRetriever.create(self)

    def get_embeddings(self, role: str) -> "tuple[np.ndarray, Tensor] | None":
        from graphrec.graph.batch import map_tensors
        from graphrec.transforms.fields import gather_values

        nodes, device = np.arange(len(self.dataset.nodes[role])), self.model.device
        values = map_tensors(lambda x: x.to(device), gather_values((self.dataset.nodes[role].codes, nodes)))
        vectors = self.model.get_embeddings(role, values)
        return None if vectors is None else (nodes, vectors.detach().cpu())


class CategoryScorer(NextPlaceScorer):
    list_cost = min_indexed_items = np.inf

    def score_queries(self, queries: Queries, gaps: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield the log of each place's category probability times its fraction of the user's visits to the category.

        One pseudo-visit is distributed over each category's places by popularity.
        """
        from scipy.sparse import csr_array
        from scipy.special import log_softmax

        category, stop = self.sampler.vocabulary.place_class, 0
        prior = (self.popularity / np.bincount(category, self.popularity)[category].clip(1)).clip(1e-6)
        shape = (len(category), len(self.sampler.vocabulary))
        membership = csr_array((np.ones(shape[0], np.float32), (np.arange(shape[0]), category)), shape)
        for scores in self.score_classes(queries, gaps):
            scores[:, :FIRST_VALUE] = -1e4
            for chunk in split_chunks(log_softmax(scores, 1), get_chunk_size(len(category))):
                query, event = queries.history.take(slice(stop, stop := stop + len(chunk))).to_coo()
                visits = np.zeros((len(chunk), len(category)), np.float32)
                np.add.at(visits, (query, self.sampler.sequences.item[event]), 1)
                yield (chunk - np.log1p(visits @ membership))[:, category] + np.log(visits + prior.astype(np.float32))


class NextPlaceEvaluator(RankingEvaluator):
    monitor = primary_metric = "mrr"

    @property
    def max_validation_rows(self) -> int:
        return int(np.clip(MAX_VALIDATION_SCORES / len(self.sampler.vocabulary), 1000, 12_000))

    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        # User by user, so that the queries of a batch share most of their recent places.
        order = np.argsort(self.sampler.sequences.get_event_index(rows))
        return super().evaluate_rows(rows[order]).set_axis(order).sort_index()


class CategoryEvaluator(NextPlaceEvaluator):
    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        """A row whose place has no category has no result."""
        index = np.flatnonzero(self.sampler.get_targets(rows) != MISSING)
        return super().evaluate_rows(rows[index]).set_axis(index)

    def score_rows(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        vocabulary = self.sampler.vocabulary
        popularity = np.bincount(vocabulary.place_class, self.scorer.popularity, len(vocabulary)).astype(np.float32)
        for index in split_chunks(np.arange(len(rows)), 4096):
            scores, queries = np.tile(popularity, (len(index), 1)), self.sampler.get_queries(rows[index])
            if (has_history := queries.history.lengths > 0).any():
                scores[has_history] = validate_finite(
                    np.concatenate([*self.scorer.score_classes(queries.take(has_history))])
                )
            scores[:, :FIRST_VALUE] = -np.inf
            yield index, scores
