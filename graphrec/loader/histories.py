"""The earlier events that a click model reads, as arrays."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.base import Sampler

UNOBSERVED_LABEL = 0.5  # Its sign is 0.
NUM_AGE_BINS = 32  # An event's age is the bit length of the seconds, or ordinal steps, since it.


def has_histories(roles: Mapping[str, str]) -> bool:
    return {"user", "item", "time"} <= roles.keys()


class HistoryIndex:
    """Cuts histories of `length` events from `sequences`, whose dataset rows have `labels`."""

    def __init__(self, sequences: SequenceIndex, labels: np.ndarray, length: int) -> None:
        self.sequences, self.length = sequences, length
        labels = np.nan_to_num(labels[sequences.rows], nan=UNOBSERVED_LABEL)
        # Padding points at one more entry, which exists even if no event does.
        self.item, self.time = np.pad(sequences.item, (0, 1)), np.pad(sequences.time, (0, 1))
        self.label = np.insert(labels, len(labels), 0, axis=0)
        self.signed_label_sum = np.insert((2 * labels - 1).cumsum(0, dtype=np.float64), 0, 0, axis=0)

    def get_events(self, dataset: Dataset, rows: np.ndarray) -> list[np.ndarray]:
        """Return each row's candidate and earlier items, and then the `mask`, `label`, `age` and `totals`."""
        users, times, candidates = (getattr(dataset.events, role)[rows] for role in ("user", "time", "item"))
        ranges = self.sequences.get_history_before(users, times)
        index, mask = ranges.to_dense(self.length)
        label_sum = self.signed_label_sum[ranges.stop] - self.signed_label_sum[ranges.start]
        totals = np.column_stack([np.log1p(ranges.lengths) / 4, (label_sum.T / (ranges.lengths + 2)).T])
        items = np.column_stack([candidates, np.where(mask, self.item[index], candidates[:, None])])
        gaps = (times[:, None] - self.time[index]) * mask // (1_000_000 if dataset.schema.has_timestamps else 1)
        age = np.frexp(gaps.astype(np.float32))[1].clip(0, NUM_AGE_BINS - 1).astype(np.int64)
        return [items, mask, self.label.take(np.where(mask, index, -1), axis=0), age, totals.astype(np.float32)]


class HistorySampler(Sampler):
    """The part of `ClickSampler` that needs no torch."""

    def __init__(self, dataset: Dataset, history_length: int, clicks_only: bool) -> None:
        super().__init__(dataset)
        self.history_length = history_length if has_histories(dataset.schema.roles) else 0
        self.clicks_only = clicks_only

    @cached_property
    def history(self) -> HistoryIndex | None:
        return self._create_history_index(self.history_length, training=False)

    def _create_history_index(self, length: int, training: bool) -> HistoryIndex | None:
        labels = self.dataset.events.outcomes
        if not self.history_length or labels is None:
            return None
        if self.clicks_only:
            has_click = np.atleast_2d(labels.T > 0).any(0)
            return HistoryIndex(SequenceIndex.from_dataset(self.dataset, training, has_click), labels, length)
        return HistoryIndex(self.train_sequences if training else self.sequences, labels, length)
