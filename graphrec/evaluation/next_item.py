"""Scoring and evaluation of next-item models."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.evaluation.evaluator import ShardMapper, map_single_shard
from graphrec.evaluation.metrics import Metrics, compute_rank_metrics
from graphrec.evaluation.ranking import get_chunk_size
from graphrec.evaluation.retrieval.sequences import SequenceRetriever, score_lists
from graphrec.evaluation.scorer import QueryTime
from graphrec.evaluation.sequential import RankingEvaluator, SequentialScorer
from graphrec.graph import GraphBatch
from graphrec.graph.batch import map_tensors
from graphrec.loader.base import split_chunks
from graphrec.loader.queries import Queries
from graphrec.transforms.fields import gather_values

EVENT_CHUNK_SIZE, ITEM_CHUNK_SIZE = 8192, 65_536
MAX_VALIDATION_SCORES = 2e9


class NextItemScorer(SequentialScorer):
    list_cost, min_indexed_items, index_cost = 500, 100_000, 500

    @property
    def reads_item_attributes(self) -> bool:  # type: ignore[override]
        return getattr(self.model, "uses_attributes", False)

    @torch.no_grad()
    def encode_items(self, items: np.ndarray) -> Tensor:
        codes, device = self.dataset.nodes["item"].codes, self.model.device
        chunks = (gather_values((codes, index)) for index in split_chunks(items, ITEM_CHUNK_SIZE))
        return torch.cat([self.model.encode_items(map_tensors(lambda x: x.to(device), chunk)) for chunk in chunks])

    @cached_property
    def item_vectors(self) -> Tensor:
        return self.compute_item_values("item_vectors", self.encode_items, torch.cat)

    def get_batches(self, queries: Queries) -> Iterator[GraphBatch]:
        # An item -> query edge or a visit takes less memory than an event node.
        lengths = self.sampler.get_event_ranges(queries.history).lengths + queries.history.lengths.clip(max=2000) // 16
        starts = np.flatnonzero(np.diff(lengths.cumsum() // EVENT_CHUNK_SIZE)) + 1
        for group in np.split(np.arange(len(lengths)), starts):
            for index in split_chunks(group, get_chunk_size(self.num_items)):
                yield self.sampler.sample_queries(queries.take(index)).to(self.model.device)

    @torch.no_grad()
    def score_queries(self, queries: Queries) -> Iterator[Tensor]:
        for batch in self.get_batches(queries):
            yield self.model(batch, self.item_vectors).cpu()

    def score_lists(self, sequence_ids: np.ndarray, query_time: QueryTime | None, items: np.ndarray) -> np.ndarray:
        return score_lists(self, sequence_ids, query_time, items)

    def create_retriever(self) -> SequenceRetriever | None:
        return SequenceRetriever(self) if self.model.uses_gradients else None

    @torch.no_grad()
    def get_embeddings(self, role: str) -> tuple[np.ndarray, Tensor] | None:
        """A user's vector is the state after the latest event, whose product with an item's is the score."""
        if not self.model.uses_gradients:
            return None
        nodes = np.arange(len(self.dataset.nodes[role]))
        if role == "item":
            return nodes, self.item_vectors.cpu()
        nodes = nodes[self.can_personalize(nodes, None)]
        return nodes, torch.cat(
            [self.model.encode(x)[0].cpu() for x in self.get_batches(self.get_queries(nodes, None))]
        )


class NextItemEvaluator(RankingEvaluator):
    """Adds the metrics of new items, which are in the catalog without a training event, if a test row has one."""

    @cached_property
    def is_new_item(self) -> np.ndarray:
        items = self.dataset.nodes["item"]
        return (self.scorer.popularity == 0) & (np.arange(len(items)) < items.num_catalog_nodes)

    @cached_property
    def has_new_items(self) -> bool:
        return bool(self.is_new_item[self.sampler.get_targets(self.test_rows)].any())

    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        return super().evaluate_rows(rows).assign(is_new_item=self.is_new_item[self.sampler.get_targets(rows)])

    def compute_metrics(self, results: pd.DataFrame) -> Metrics:
        metrics = super().compute_metrics(results)
        if not self.has_new_items:
            return metrics
        rank, weight, is_new = (results[name].to_numpy() for name in ("rank", "weight", "is_new_item"))
        new = compute_rank_metrics(rank[is_new], weight=weight[is_new])
        fraction = float(weight @ is_new / weight.sum()) if weight.sum() else None
        new = {"new_item_fraction": fraction, "new_item_recall@10": new["hr@10"], "new_item_ndcg@10": new["ndcg@10"]}
        return insert_metrics(metrics, new)

    @property
    def max_validation_rows(self) -> int:
        return int(np.clip(MAX_VALIDATION_SCORES / len(self.dataset.nodes["item"]), 1000, 12_000))

    def validate(self, map_shards: ShardMapper = map_single_shard) -> Metrics:
        try:
            return super().validate(map_shards)
        finally:  # The weights are about to change.
            vars(self.scorer).pop("item_vectors", None)


def insert_metrics(metrics: Metrics, further: Metrics) -> Metrics:
    """Merge both, with `rows` last."""
    return {name: value for name, value in metrics.items() if name != "rows"} | further | {"rows": metrics["rows"]}
