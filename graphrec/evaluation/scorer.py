"""The interface of inference: a model applied to the batches of a sampler."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError, TrainingError
from graphrec.evaluation.filters import NO_ITEM, AllowedItems
from graphrec.graph.sequence_index import IndexRanges
from graphrec.loader.views import Viewable

MIN_ITEMS_PER_RANK = 200  # A longer list is ranked exactly.

type Scores = Any  # An array, or a tensor on the CPU.


class QueryTime(NamedTuple):
    """One time for all queries or, if the scorer `scores_pairs`, an array with one for each."""

    time: Any  # As in `Events.time`.
    utc_offset: Any  # In minutes.


class Retriever(Protocol):
    """Finds the candidates for a top-k list in a large catalog, and scores them with the full model."""

    chunk_size: int  # Queries per call of `search`.

    def search(
        self, scorer: Any, sequence_ids: np.ndarray, time: QueryTime | None, k: int, allowed: AllowedItems
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return distinct allowed items and their scores, `[sequences, length]`."""


class Scorer(Viewable):
    """Scores new rows, or items for users or sessions.

    Attributes:
        scores_pairs: Whether each query is scored apart, so that it can have its own time and context.
        list_cost: The time per item of `score_lists`, relative to `score_items`.
        min_indexed_items: From this many items on, `recommend` ranks only the candidates of `create_retriever`.
        index_cost: About how many users can be ranked exactly in the time that `create_retriever` takes.
        objective: Identifies what `select_objective` selected.
    """

    list_cost: float = math.inf
    min_indexed_items: float = math.inf
    index_cost: float = math.inf
    objective: Hashable = None
    scores_pairs, reads_item_attributes = False, True

    def __init__(self, model: Any, sampler: Any) -> None:
        self.model, self.sampler = model, sampler
        self.shared: dict[Hashable, Any] = {}  # With copies and views.

    @property
    def dataset(self) -> Dataset:
        return self.sampler.dataset

    @property
    def num_items(self) -> int:
        return len(self.dataset.nodes["item"])

    @property
    def root(self) -> Self:
        """The scorer of the stored events."""
        return self if self.base is None else self.base.root

    def with_history(self, new: Dataset | None, sequence_ids: np.ndarray | None = None) -> Self:
        """Return a view that also reads the `new` events. With `sequence_ids`, it scores only those sequences."""
        return self if new is None else self.create_view(sampler=self.sampler.with_history(new, sequence_ids))

    def select_objective(self, label: str | Mapping[str, float]) -> "Scorer":
        """Return a scorer that ranks by one of several labels, or by a weighted sum."""
        raise InputError("`label` needs a run that was trained with `labels`. Leave it out.")

    def predict(self, new: Dataset) -> dict[str, np.ndarray]:
        """Return the columns to add to the rows of `new`."""
        raise InputError(f"A {self.dataset.schema.task} run ranks items and scores no rows. Use recommend.")

    def score_items(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> Iterator[Scores]:
        """Yield consecutive `[sequences, items]` chunks on the CPU. The default time follows each one's last event."""
        raise NotImplementedError

    def score_lists(self, sequence_ids: np.ndarray, query_time: QueryTime | None, items: np.ndarray) -> np.ndarray:
        """Return the scores of `items[sequences, length]`. That of `NO_ITEM` is finite."""
        raise NotImplementedError

    def get_embeddings(self, role: str) -> tuple[np.ndarray, Any] | None:
        """Return the indices and vectors of the "user" or "item" nodes, if the model learns any."""
        return None

    def trace_model(self) -> None:
        """Lower the fixed cost of later calls, if the model allows it. Its weights must not change afterwards."""

    def create_retriever(self) -> Retriever | None:
        return None

    def get_retriever(self, item_count: int, k: int) -> Retriever | None:
        """Return the retriever, if it is worthwhile for the top `k` of `item_count` items."""
        if item_count < max(self.min_indexed_items, k * MIN_ITEMS_PER_RANK):
            return None
        return self.get_shared(("retriever", self.objective), self.root.create_retriever)

    def get_shared[T](self, key: Hashable, create: Callable[[], T]) -> T:
        if key not in self.shared:
            self.shared[key] = create()
        return self.shared[key]

    def compute_item_values(self, name: str, compute: Callable[[np.ndarray], Any], concat: Any = np.concatenate) -> Any:
        """Return `compute` of all items. A view computes only those that the property `name` of its base lacks."""
        if self.base is None:
            return compute(np.arange(self.num_items))
        known = getattr(self.base, name)
        return (
            known if len(known) == self.num_items else concat([known, compute(np.arange(len(known), self.num_items))])
        )

    def get_history(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> IndexRanges:
        return self.sampler.sequences.get_history_before(sequence_ids, query_time.time if query_time else None)

    def get_recent_items(self, sequence_ids: np.ndarray, query_time: QueryTime | None, count: int) -> np.ndarray:
        """Return the items of each history's latest events, newest first and padded with `NO_ITEM`."""
        history = self.get_history(sequence_ids, query_time)
        event, mask = history.to_dense(min(count, int(history.lengths.max())))
        return np.where(mask, self.sampler.sequences.item.take(event, mode="clip"), NO_ITEM)

    def can_personalize(self, sequence_ids: np.ndarray, query_time: QueryTime | None) -> np.ndarray:
        """Return False for the users or sessions that get the popularity fallback."""
        return self.get_history(sequence_ids, query_time).lengths > 0

    @cached_property
    def popularity(self) -> np.ndarray:
        return self.compute_item_values("popularity", np.zeros_like) if self.base else self.compute_popularity()

    def compute_popularity(self) -> np.ndarray:
        """Return the number of training events, or clicks, of each item."""
        events, mask = self.dataset.events, self.dataset.events.is_trainable
        assert events.item is not None
        return np.bincount(events.item[mask], None if events.label is None else events.label[mask], self.num_items)

    def get_popularity_ranking(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each item's fraction of the popularity, then a 0 for later items; and the catalog in that order."""

        def rank_items() -> tuple[np.ndarray, np.ndarray]:
            counts = self.root.popularity
            fractions = np.concatenate([counts / max(float(counts.sum()), 1.0), [0]], dtype=np.float32)
            return fractions, np.argsort(-fractions[: self.dataset.nodes["item"].num_catalog_nodes], kind="stable")

        return self.get_shared(("popularity", self.objective), rank_items)


def validate_finite(scores: Scores) -> Scores:
    if not math.isfinite(scores.sum()):
        raise TrainingError("The model returned scores that are not finite. Train again with a lower `lr`.")
    return scores
