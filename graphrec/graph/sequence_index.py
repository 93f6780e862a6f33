"""The one history sampler: events sorted once into flat arrays, of which each sample is an index range."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from graphrec.data.dataset import Dataset

MIN_OFFSET_LOOKUPS = 256  # Fewer use a binary search, so that a request never pays for the offsets of all sequences.


class IndexRanges(NamedTuple):
    """One range `[start, stop)` of event indices of a `SequenceIndex` per sample."""

    start: np.ndarray
    stop: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.stop - self.start

    def truncate(self, max_length: int) -> "IndexRanges":
        """Keep the latest `max_length` events of each range."""
        return IndexRanges(np.maximum(self.start, self.stop - max_length), self.stop)

    def take(self, samples: np.ndarray | slice) -> "IndexRanges":
        return IndexRanges(self.start[samples], self.stop[samples])

    def to_coo(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample index and event index of every event, sample by sample, oldest first."""
        lengths = self.lengths
        sample = np.repeat(np.arange(len(lengths)), lengths)
        return sample, np.arange(len(sample)) + (self.stop - lengths.cumsum())[sample]

    def to_dense(self, length: int) -> tuple[np.ndarray, np.ndarray]:
        """Return `[samples, length]` event indices, newest first, and their mask. Padding repeats `start`."""
        index = self.stop[:, None] - 1 - np.arange(length)
        return np.maximum(index, self.start[:, None]), index >= self.start[:, None]


class SequenceIndex:
    """The events in `mask`, sorted by sequence (a user or session), then time, then file order.

    A sample sees the events of its sequence at strictly earlier times, so events of one instant never see each other.

    Attributes:
        rows, sequence_id, time, item: The dataset row and the columns of each event.
        offsets: Sequence `n` has the event indices `offsets[n]:offsets[n + 1]`.
    """

    def __init__(self, sequence_id: np.ndarray, time: np.ndarray, item: np.ndarray, mask: np.ndarray) -> None:
        rows = np.flatnonzero(mask)
        self.rows = rows[np.lexsort((time[rows], sequence_id[rows]))]
        self.sequence_id, self.time, self.item = sequence_id[self.rows], time[self.rows], item[self.rows]

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.bincount(self.sequence_id).cumsum()])

    @classmethod
    def from_dataset(cls, dataset: Dataset, training: bool = False, mask: np.ndarray | None = None) -> "SequenceIndex":
        """Index the rows in `mask`, without anonymous ones and, if `training`, without held-out ones."""
        events, role = dataset.events, dataset.sequence_role
        assert events.item is not None
        sequence_id = getattr(events, role)
        time = np.zeros(len(events), np.int64) if events.time is None else events.time
        is_indexed = sequence_id != dataset.nodes[role].lookup.find_text(pl.Series([""]))[0]
        if training:
            is_indexed &= events.is_trainable
        return cls(sequence_id, time, events.item, is_indexed if mask is None else is_indexed & mask)

    def get_sequences(self, sequence_ids: np.ndarray) -> IndexRanges:
        """Return all events of these sequences. An unknown id has none."""
        if len(sequence_ids) < MIN_OFFSET_LOOKUPS:
            ids = sequence_ids.astype(self.sequence_id.dtype)
            return IndexRanges(self.sequence_id.searchsorted(ids), self.sequence_id.searchsorted(ids, "right"))
        last = len(self.offsets) - 1
        return IndexRanges(self.offsets[sequence_ids.clip(0, last)], self.offsets[(sequence_ids + 1).clip(0, last)])

    def get_history_before(self, sequence_ids: np.ndarray, times: np.ndarray | int | None) -> IndexRanges:
        """Return the events of these sequences before `times`, or all of them if `times` is None."""
        start, stop = ranges = self.get_sequences(sequence_ids)
        if times is None:
            return ranges
        instants, keys = self._search_keys
        query = sequence_ids.astype(np.int64) * (len(instants) + 1) + np.searchsorted(instants, times)
        return IndexRanges(start, np.searchsorted(keys, query).clip(start, stop))

    def get_history(self, event_index: np.ndarray) -> IndexRanges:
        """Return `get_history_before` for indexed events."""
        return IndexRanges(self.get_sequences(self.sequence_id[event_index]).start, self.instant_start[event_index])

    def get_event_index(self, rows: np.ndarray) -> np.ndarray:
        """Invert `self.rows`, for dataset rows that are indexed."""
        return self._inverse_index[rows]

    @cached_property
    def instant_start(self) -> np.ndarray:
        """For each event, the index of the first event with the same sequence and time."""
        is_first = np.ones(len(self.rows), bool)
        is_first[1:] = (np.diff(self.sequence_id) != 0) | (np.diff(self.time) != 0)
        return np.maximum.accumulate(np.arange(len(is_first)) * is_first)

    @cached_property
    def instant_stop(self) -> np.ndarray:
        """For each event, the index after the last event with the same sequence and time."""
        return self.instant_start + np.bincount(self.instant_start)[self.instant_start]

    @cached_property
    def instant_index(self) -> np.ndarray:
        """For each event, the index of its instant in `instants`; then the number of instants."""
        return np.append(self.instant_start == np.arange(len(self.rows)), True).cumsum() - 1

    @cached_property
    def instants(self) -> "SequenceIndex":
        """The first event of each instant. Its `rows` are event indices of this index."""
        return SequenceIndex(self.sequence_id, self.time, self.item, self.instant_start == np.arange(len(self.rows)))

    def get_instants(self, events: IndexRanges) -> IndexRanges:
        """Convert ranges of whole instants from event indices to indices of `instants`."""
        return IndexRanges(self.instant_index[events.start], self.instant_index[events.stop])

    def get_instant_events(self, instants: IndexRanges) -> IndexRanges:
        """Invert `get_instants`."""
        return IndexRanges(*(self.instant_index.searchsorted(bound) for bound in instants))

    @cached_property
    def is_repeat(self) -> np.ndarray:
        """For each event, whether its sequence has the same item at an earlier instant."""
        pairs = self.sequence_id.astype(np.int64) << 32 | self.item
        _, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
        return first[inverse] < self.instant_start

    @cached_property
    def _inverse_index(self) -> np.ndarray:
        inverse = np.zeros(self.rows.max(initial=-1) + 1, np.int64)
        inverse[self.rows] = np.arange(len(self.rows))
        return inverse

    @cached_property
    def _search_keys(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct times, and sequence and time as one sorted integer, so that one search cuts all samples."""
        instants, rank = np.unique(self.time, return_inverse=True)
        return instants, self.sequence_id.astype(np.int64) * (len(instants) + 1) + rank
