"""The scorer and evaluator of the tasks that predict a sequence's next event, ranked over the whole catalog."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from graphrec.evaluation.evaluator import Evaluator, ShardMapper, map_single_shard
from graphrec.evaluation.metrics import Metrics, compute_rank_metrics
from graphrec.evaluation.ranking import add_fallback_scores, compute_target_ranks, mask_scores
from graphrec.evaluation.scorer import QueryTime, Scorer, Scores
from graphrec.loader.queries import Queries

NUM_SAMPLED_NEGATIVES = 100


class SequentialScorer(Scorer):
    def score_queries(self, queries: Queries) -> Iterator[Scores]:
        """Yield consecutive `[queries, items]` chunks on the CPU. No history may be empty."""
        raise NotImplementedError

    def get_embeddings(self, role: str) -> tuple[np.ndarray, Any] | None:
        """Return the indices and vectors of the "user" or "item" nodes, if the model learns any."""
        raise NotImplementedError

    def get_queries(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> Queries:
        """Return the queries at `query_time`, or else at the time of each sequence's last event."""
        history = self.get_history(sequence_ids, query_time)
        queries = self.sampler.get_queries(self.sampler.sequences.rows[history.stop - 1])._replace(history=history)
        if query_time is not None:
            queries.time[:], queries.utc_offset[:] = query_time
        return queries

    def score_items(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> Iterator[Scores]:
        return self.score_queries(self.get_queries(sequence_ids, query_time))


class RankingEvaluator(Evaluator):
    """Ranks each row's item. A sequence's first instant is ranked by popularity, as in `recommend`."""

    monitor = primary_metric = "ndcg@10"
    logged_metrics = ("hr@10", "mrr")

    def score_rows(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield indices into `rows` with their scores, which are minus infinity for what cannot be ranked."""
        queries = self.sampler.get_queries(rows)
        has_history = queries.history.lengths > 0
        chunks = self.scorer.score_queries(queries.take(has_history))
        for index, scores in add_fallback_scores(self.scorer, has_history, chunks):
            yield index, mask_scores(scores, self.scorer, queries.history.take(index))

    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        weight, is_sampled = self.dataset.events.weight, self.model.config.sampled_metrics
        ranks, sampled_ranks = np.empty((2, len(rows)))
        for index, scores in self.score_rows(rows):
            ranks[index] = compute_target_ranks(scores, self.sampler.get_targets(rows[index]))
            if is_sampled:
                rng = np.random.default_rng(rows[index[0]])
                sampled_ranks[index] = sample_ranks(ranks[index], np.isfinite(scores).sum(1), rng)
        results = pd.DataFrame({"rank": ranks, "weight": 1.0 if weight is None else weight[rows]})
        return results.assign(sampled_rank=sampled_ranks) if is_sampled else results

    def compute_metrics(self, results: pd.DataFrame) -> Metrics:
        weight = results["weight"].to_numpy()
        metrics = compute_rank_metrics(results["rank"].to_numpy(), weight=weight)
        if "sampled_rank" in results:
            metrics |= compute_rank_metrics(results["sampled_rank"].to_numpy(), "sampled_", weight)
        return metrics | {"rows": len(results)}

    def validate(self, map_shards: ShardMapper = map_single_shard) -> Metrics:
        metrics = super().validate(map_shards)
        return {name: metrics[name] for name in (self.monitor, *self.logged_metrics)}


def sample_ranks(ranks: np.ndarray, num_rankable: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the ranks among `NUM_SAMPLED_NEGATIVES` uniformly sampled other items, which are hypergeometric."""
    is_ranked, sampled = np.isfinite(ranks), ranks.copy()
    num_above, num_others = ranks[is_ranked].astype(np.int64) - 1, num_rankable[is_ranked] - 1
    num_draws = np.minimum(num_others, NUM_SAMPLED_NEGATIVES)
    sampled[is_ranked] = 1 + rng.hypergeometric(num_above, num_others - num_above, num_draws)
    return sampled
