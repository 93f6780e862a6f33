"""Candidates for a click model, whose score is no inner product, from a factorization of its sampled scores.

The scores of some users for some items are factorized, and a ridge regression on each item's embeddings and attribute
values extends the item factors to the catalog. A request scores a few fixed anchor items, solves for its own factors,
and searches the index with them. If the scores of the candidates contradict that estimate, further rounds correct it.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from graphrec.data.columns import Ragged
from graphrec.data.latest_values import get_latest_values
from graphrec.evaluation.filters import NO_ITEM, AllowedItems, drop_duplicates
from graphrec.evaluation.ranking import select_top
from graphrec.evaluation.retrieval.calibration import (
    MIN_RECALL,
    TOP_K,
    allow_catalog,
    compute_recall,
    get_thresholds,
    sample_sequences,
)
from graphrec.evaluation.retrieval.index import VectorIndex
from graphrec.evaluation.scorer import QueryTime, validate_finite
from graphrec.loader.base import split_chunks

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NUM_SAMPLE_USERS, CALIBRATION_FRACTION = 240, 0.2
MIN_SAMPLE_ITEMS, MAX_SAMPLE_ITEMS = 1000, 4000
NUM_FACTORS, NUM_ANCHORS, NUM_SEEN_ITEMS = 63, 96, 32
RIDGE_PENALTY, VALUE_WEIGHT, VALUE_SHRINKAGE = 10.0, 3.0, 1.5
ITEM_CHUNK_SIZE = 65_536
MAX_ROUNDS, POOL_RATIO, NUM_POOL_VALUES, ITEMS_PER_POOL_VALUE = 4, 6, 4, 2000
# The first round's candidates per rank, and the least number of rounds. Each round has twice the candidates of the
# one before. The last level stands in for the exact lists, which take too long to calibrate on.
LEVELS = [(14, 1), (30, 2), (30, 3), (60, 3), (100, 3)]
MAX_LATE_FRACTION = 0.1  # Of a top list. If more of it was found late, the estimate is poor and another round follows.


class PairRetriever:
    """Is built from the scores of the sampled `users`.

    Attributes:
        factors: `[items, 1 + factors]`: the mean logit, and then factors whose coefficients have variance 1.
        values: The attribute values of each item, one-hot.
        noise: The variance of a logit that the factors leave unexplained.
    """

    chunk_size, level = 16, LEVELS[-1]

    def __init__(self, scorer: Any, users: np.ndarray) -> None:
        from scipy.linalg import qr

        reference = validate_finite(next(scorer.score_items(users[:1], None))[0])
        self.is_probability = bool(((reference >= 0) & (reference <= 1)).all())
        self.values, reference = encode_attribute_values(scorer), self.to_logits(reference)
        items = sample_items(scorer.popularity, reference, len(np.unique(self.values.indices)))
        logits = self.to_logits(scorer.score_lists(users, None, np.tile(items, (len(users), 1))))
        logits -= logits.mean(1, keepdims=True)
        coefficients, singular_values, basis = np.linalg.svd(logits - logits.mean(0), full_matrices=False)
        scale = singular_values[:NUM_FACTORS, None] / np.sqrt(len(users))
        factors = np.column_stack([logits.mean(0), (basis[:NUM_FACTORS] * scale).T])
        self.factors, error = extend_factors(scorer, reference, self.values, items, factors)
        self.noise = max(error + np.square(singular_values[NUM_FACTORS:]).sum() / logits.size, 1e-6)
        # Pivoting picks the items that determine the coefficients best.
        self.anchors = np.sort(items[qr(basis[:NUM_ANCHORS], mode="r", pivoting=True)[1][:NUM_ANCHORS]])
        queries = np.column_stack([np.ones(len(users)), coefficients[:, :NUM_FACTORS] * np.sqrt(len(users))])
        self.value_items = self.values.T.tocsr()
        self.index = VectorIndex(self.factors, queries.astype(np.float32))

    @classmethod
    def create(cls, scorer: Any) -> "PairRetriever | None":
        """Return a retriever at the lowest level that finds what the highest does, for users outside its sample."""
        users = sample_sequences(scorer, NUM_SAMPLE_USERS)
        if not (count := int(len(users) * CALIBRATION_FRACTION)):
            return None
        retriever = cls(scorer, users[count:])
        arguments = (scorer, users[:count], None, TOP_K, allow_catalog(scorer, count))
        items, scores = retriever.search(*arguments)
        thresholds = get_thresholds(np.where(items == NO_ITEM, -np.inf, scores))
        for retriever.level in LEVELS:
            if retriever.level == LEVELS[-1] or compute_recall(*retriever.search(*arguments), thresholds) >= MIN_RECALL:
                break
        return retriever

    def to_logits(self, scores: np.ndarray) -> np.ndarray:
        """A weighted sum of several labels' probabilities stays as it is."""
        if not self.is_probability:
            return scores
        scores = scores.clip(1e-12, 1 - 1e-12)
        return np.log(scores / (1 - scores))

    def search(
        self, scorer: Any, sequence_ids: np.ndarray, time: QueryTime | None, k: int, allowed: AllowedItems
    ) -> tuple[np.ndarray, np.ndarray]:
        items, count = np.tile(self.anchors, (len(sequence_ids), 1)), self.level[0] * max(k, TOP_K)
        scores = scorer.score_lists(sequence_ids, time, items)
        queries = np.stack([self.fit_query(self.anchors, logits)[0] for logits in self.to_logits(scores)])
        nearest = self.index.search(queries, k, count, allowed)
        seen = drop_duplicates(allowed.select(scorer.get_recent_items(sequence_ids, time, NUM_SEEN_ITEMS)))
        new = np.hstack([np.where((seen[:, :, None] == nearest[:, None]).any(2), NO_ITEM, seen), nearest])
        new[np.isin(new, self.anchors)] = NO_ITEM
        late_count = count // 2
        for round_index in range(1, MAX_ROUNDS + 1):
            items, scores = np.hstack([items, new]), np.hstack([scores, scorer.score_lists(sequence_ids, time, new)])
            top_columns = select_top(np.where(allowed.select(items) == NO_ITEM, -np.inf, scores), k)[1]
            pending = np.flatnonzero((top_columns >= items.shape[1] - late_count).mean(1) > MAX_LATE_FRACTION)
            if round_index < self.level[1]:
                pending = np.arange(len(items))
            if not len(pending) or round_index == MAX_ROUNDS:
                break
            late_count = count = 2 * count
            new = np.full((len(items), count), NO_ITEM)
            for query in pending.tolist():
                row = self.select_next(items[query], self.to_logits(scores[query]), count, allowed.take([query]))
                new[query, : len(row)] = row
        order = items.argsort(1)
        return allowed.select(np.take_along_axis(items, order, 1)), np.take_along_axis(scores, order, 1)

    def fit_query(self, items: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the query vector that explains the `logits` of `items`, and their residuals."""
        factors = self.factors[items].astype(np.float64)
        factors -= factors.mean(0)
        x, y = factors[:, 1:], logits - logits.mean() - factors[:, 0]
        coefficients = np.linalg.solve(x.T @ x + self.noise * np.eye(x.shape[1]), x.T @ y)
        return np.concatenate([[1], coefficients], dtype=np.float32), y - x @ coefficients

    def select_next(self, items: np.ndarray, logits: np.ndarray, count: int, allowed: AllowedItems) -> np.ndarray:
        """Return the most promising items that have no score yet. An attribute value adds its mean residual."""
        is_indexed = (items != NO_ITEM) & (items < len(self.factors))
        items, logits = items[is_indexed], logits[is_indexed]
        query, residuals = self.fit_query(items, logits)
        scored, offsets = self.values[items].T, self.value_items.indptr
        effects = scored @ residuals / (scored @ np.ones(len(items)) + VALUE_SHRINKAGE)
        parts = [self.index.search(query[None], count, POOL_RATIO * count, allowed)[0]]
        for value in np.argsort(-effects)[:NUM_POOL_VALUES]:  # The factors, and so the index, underrate their items.
            parts.append(self.value_items.indices[offsets[value] : offsets[value + 1]][:ITEMS_PER_POOL_VALUE])
        pool = allowed.select(np.unique(np.concatenate(parts))[None])[0]
        pool = pool[(pool != NO_ITEM) & ~np.isin(pool, items)]
        return pool[np.argsort(-(self.factors[pool] @ query + self.values[pool] @ effects))[:count]]


def encode_attribute_values(scorer: Any) -> "csr_array":
    """Return `[items, values]` for the item's attributes, and the row fields that it determines."""
    from scipy.sparse import csr_array, hstack

    dataset, count = scorer.dataset, scorer.num_items
    fields, columns = dataset.schema.get_fields("item")[1:], dataset.nodes["item"].codes.split_fields()[1:]
    if any(field.determined_by == "item" for field in dataset.schema.fields):
        fields = fields + dataset.schema.get_fields("row")
        columns += get_latest_values(scorer.sampler.latest_rows, "item", np.arange(count))[1].split_fields()
    blocks = [csr_array((count, 1), dtype=np.float32)]
    for field, codes in zip(fields, columns, strict=True):
        if "item" in (field.entity_type, field.determined_by) and field.content != "vector":
            lists = codes if isinstance(codes, Ragged) else Ragged(np.arange(count + 1), np.ascontiguousarray(codes))
            weight = np.repeat(lists.lengths**-0.5, lists.lengths).astype(np.float32)
            blocks.append(csr_array((weight, lists.values, lists.offsets)))
    return hstack(blocks, format="csr")


def sample_items(popularity: np.ndarray, reference: np.ndarray, value_count: int) -> np.ndarray:
    """Return popular, high-scoring and random items, about two for each attribute value."""
    rng, size = np.random.default_rng(0), np.clip(2 * value_count, MIN_SAMPLE_ITEMS, MAX_SAMPLE_ITEMS) // 4
    high = rng.permutation(np.argsort(-reference)[: max(len(reference) // 10, size)])
    parts = [np.argsort(-popularity, kind="stable")[:size], high[:size], rng.permutation(len(reference))[: 2 * size]]
    return np.unique(np.concatenate(parts))


def extend_factors(
    scorer: Any, reference: np.ndarray, values: "csr_array", items: np.ndarray, factors: np.ndarray
) -> tuple[np.ndarray, float]:
    """Return the factors of all items from the `factors` of `items`, and their leave-one-out squared error."""

    def get_features(items: np.ndarray) -> np.ndarray:
        vectors, column = scorer.embed_nodes("item", items), reference[items, None].astype(np.float32)
        return column if vectors is None else np.hstack([column, np.asarray(vectors)])

    features = get_features(items)
    mean, scale = features.mean(0), np.full(features.shape[1], 1 / (features.std(0).mean() + 1e-9), np.float32)
    scale[0] = VALUE_WEIGHT / (features[:, 0].std() + 1e-9)
    features, sampled = (features - mean) * scale, values[items] * VALUE_WEIGHT
    kernel = (features @ features.T).astype(np.float64) + (sampled @ sampled.T).toarray()
    inverse = np.linalg.inv(kernel + RIDGE_PENALTY * np.eye(len(items)))
    dual = (inverse @ factors).astype(np.float32)
    weight, value_weight = features.T @ dual * scale[:, None], sampled.T @ dual * VALUE_WEIGHT
    chunks = split_chunks(np.arange(len(reference)), ITEM_CHUNK_SIZE)
    extended = np.concatenate([(get_features(x) - mean) @ weight + values[x] @ value_weight for x in chunks])
    extended[items] = factors
    return extended, float(np.square(dual / inverse.diagonal()[:, None]).sum(1).mean())
