"""Scores and metrics of the interest task."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.data.dataset import Dataset
from graphrec.evaluation.evaluator import Evaluator, ShardMapper, map_single_shard
from graphrec.evaluation.metrics import Metrics
from graphrec.evaluation.ranking import compute_target_ranks, get_chunk_size, mask_scores
from graphrec.evaluation.scorer import QueryTime, Scorer, validate_finite
from graphrec.graph import GraphBatch
from graphrec.graph.sequence_index import IndexRanges
from graphrec.loader.base import split_chunks
from graphrec.loader.sessions import get_remaining_clicks
from graphrec.models.interest.vectors import compute_dwell_attention, count_clicks
from graphrec.transforms.clusters import NO_CLUSTER

TOP_K = 10  # The number of recommended items in precision and recall.
NUM_PREDICTED_INTERESTS, NUM_TOP_ITEMS = 3, 5
EVALUATION_CHUNK_SIZE = 32_768


class InterestScorer(Scorer):
    @cached_property
    def item_cluster(self) -> np.ndarray:
        assign, sample_items = self.model.clusters.assign, self.sampler.sample_items
        return self.compute_item_values("item_cluster", lambda items: assign(sample_items(items)).numpy())

    def predict_interests(self, history: IndexRanges) -> Tensor:
        return validate_finite(self.model.predict_interests(self.sampler, self.sampler.sequences, history))

    def score_history(self, history: IndexRanges, interests: Tensor) -> Iterator[tuple[np.ndarray, Tensor]]:
        """Yield indices into `history` and their item scores. Popularity breaks ties."""
        item_cluster, counts = torch.from_numpy(self.item_cluster), torch.from_numpy(self.popularity).float()
        chunk_size = get_chunk_size(max(len(item_cluster), self.model.knn.session_to_item.num_sources))
        for chunk in split_chunks(np.arange(len(interests)), chunk_size):
            batch = self.sampler.sample_history(self.sampler.sequences, history.take(chunk))
            scores = self.model.score_items(batch, interests[chunk], item_cluster)
            yield chunk, scores.add_(1e-4 * counts / counts.max().clamp(min=1))

    def score_items(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> Iterator[Tensor]:
        for chunk in split_chunks(sequence_ids, self.sampler.chunk_size):
            history = self.get_history(chunk, query_time)
            yield from (scores for _, scores in self.score_history(history, self.predict_interests(history)))

    def sample_after(self, rows: np.ndarray) -> Iterator[GraphBatch]:
        """Yield the graphs of these clicks, each with the strictly earlier clicks of its session."""
        sequences = self.sampler.sequences
        events = sequences.get_event_index(rows)
        return self.sampler.sample_chunks(sequences, sequences.get_history(events), events)

    @torch.no_grad()
    def predict(self, new: Dataset) -> dict[str, np.ndarray]:
        """Return the most probable interests after each click. Stored clicks of its session count as history."""
        assert new.events.session is not None
        scorer, chunks = self.with_history(new, new.events.session), []
        for batch in scorer.sample_after(np.arange(-len(new), 0) + len(scorer.dataset)):
            ranked = validate_finite(self.model(batch)).sort(dim=1, descending=True, stable=True)
            chunks.append([x[:, :NUM_PREDICTED_INTERESTS].clone() for x in ranked])
        score, interest = (torch.cat(column).numpy() for column in zip(*chunks, strict=True))
        columns: dict[str, np.ndarray] = {}
        for rank in range(score.shape[1]):
            suffix = f"_{rank + 1}" if rank else ""
            columns |= {f"interest{suffix}": interest[:, rank], f"score{suffix}": score[:, rank]}
        return columns

    @torch.no_grad()
    def describe_sessions(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return `score`, `clicks` and `dwell_share`, each `[rows, clusters]`, of the sessions after these clicks."""
        batches = map(self.model.clusters, self.sample_after(rows))
        chunks = [(self.model(batch), count_clicks(batch).long(), compute_dwell_attention(batch)) for batch in batches]
        arrays = (torch.cat(column).numpy() for column in zip(*chunks, strict=True))
        return dict(zip(("score", "clicks", "dwell_share"), arrays, strict=True))

    def describe_clusters(self) -> pd.DataFrame:
        """Return each non-empty cluster's importance, item count, training clicks and most clicked items."""
        ids = self.dataset.nodes["item"].ids.to_numpy()
        items = pd.DataFrame({"interest": self.item_cluster, "id": ids, "clicks": self.popularity})
        items = items[self.item_cluster != NO_CLUSTER].sort_values("clicks", ascending=False, kind="stable")
        table = items.groupby("interest").agg(
            size=("id", "size"), clicks=("clicks", "sum"), top_items=("id", lambda ids: ", ".join(ids[:NUM_TOP_ITEMS]))
        )
        table.insert(0, "importance", self.model.clusters.importance.numpy()[table.index])
        return table.astype({"clicks": int}).reset_index()


class InterestEvaluator(Evaluator):
    monitor = primary_metric = "accuracy"

    def validate(self, map_shards: ShardMapper = map_single_shard) -> Metrics:
        results = pd.concat(map_shards(lambda rows: self.evaluate_rows(rows, False), self.validation_rows))
        return {"accuracy": self.compute_metrics(results)["accuracy"]}

    def evaluate_rows(self, rows: np.ndarray, ranks_items: bool = True) -> pd.DataFrame:
        """Skip the clicks of a session's first instant, which have no history."""
        sequences, weight = self.sampler.sequences, self.dataset.events.weight
        events = sequences.get_event_index(rows)
        index = np.flatnonzero(sequences.get_history(events).lengths > 0)
        events, (accuracy, hits, relevant) = events[index], np.zeros((3, len(index)))
        for chunk in split_chunks(np.arange(len(index)), EVALUATION_CHUNK_SIZE):
            chunk_events: np.ndarray = events[chunk]
            items: np.ndarray = sequences.item[chunk_events]
            history, target = sequences.get_history(chunk_events), self.scorer.item_cluster[items]
            interests = self.scorer.predict_interests(history)
            accuracy[chunk] = (compute_target_ranks(interests, target) == 1) & (target != NO_CLUSTER)
            for part, scores in self.scorer.score_history(history, interests) if ranks_items else ():
                samples: np.ndarray = chunk[part]
                hits[samples], relevant[samples] = self.count_hits(scores, chunk_events[part])
        columns = {"accuracy": accuracy, "precision": hits / TOP_K, "recall": hits / relevant.clip(min=1)}
        return pd.DataFrame(columns, index=index).assign(weight=1.0 if weight is None else weight.take(rows[index]))

    def count_hits(self, scores: Tensor, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count the distinct items clicked from each event's instant on, in its split: those in the top k, and all."""
        sequences, split = self.sampler.sequences, self.dataset.events.split
        query, future = get_remaining_clicks(sequences, events).to_coo()
        future_rows: np.ndarray = sequences.rows[future]
        query_rows: np.ndarray = sequences.rows[events]
        query_split: np.ndarray = split[query_rows]
        is_same_split = split[future_rows] == query_split[query]
        pairs: np.ndarray = np.stack([query, sequences.item[future]])
        query, item = np.unique(pairs[:, is_same_split], axis=1)
        scores = mask_scores(scores, self.scorer, sequences.get_history(events))
        scores = pad(scores, (0, TOP_K), value=-torch.inf)
        threshold = scores.topk(TOP_K + 1).values[:, -1]  # A tie with the first item outside the top k is a miss.
        is_hit = (scores[query, item] > threshold[query]).numpy()
        return np.bincount(query, is_hit, len(scores)), np.bincount(query, minlength=len(scores))

    def compute_metrics(self, results: pd.DataFrame) -> Metrics:
        if not results["weight"].sum():
            return dict.fromkeys(["accuracy", "precision", "recall", "f1"]) | {"rows": len(results)}
        means = np.average(results[["accuracy", "precision", "recall"]], 0, results["weight"])
        accuracy, precision, recall = means.tolist()
        f1 = 2 * precision * recall / (precision + recall) if recall else 0.0
        return {"accuracy": accuracy, "precision": precision, "recall": recall, "f1": f1, "rows": len(results)}
