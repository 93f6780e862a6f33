"""The queries of the tasks that predict a sequence's next event."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from graphrec.graph.sequence_index import IndexRanges, SequenceIndex
from graphrec.loader.arrays import GraphArrays
from graphrec.loader.base import Sampler

if TYPE_CHECKING:
    from graphrec.graph import GraphBatch


class Queries(NamedTuple):
    """For each prediction, the user or session, its strictly earlier events and the query time."""

    sequence_id: np.ndarray
    history: IndexRanges
    time: np.ndarray
    utc_offset: np.ndarray

    def take(self, index: np.ndarray) -> "Queries":
        return Queries(self.sequence_id[index], self.history.take(index), self.time[index], self.utc_offset[index])


class QuerySampler(Sampler):
    def get_queries(self, rows: np.ndarray, sequences: SequenceIndex | None = None) -> Queries:
        """Return the queries at the times of these rows, in `sequences` (default: all events)."""
        sequences, offsets = sequences or self.sequences, self.dataset.events.utc_offset
        index = sequences.get_event_index(rows)
        utc_offset = np.zeros(len(rows), np.int16) if offsets is None else offsets[rows]
        return Queries(sequences.sequence_id[index], sequences.get_history(index), sequences.time[index], utc_offset)

    def sample_arrays(self, queries: Queries) -> GraphArrays:
        raise NotImplementedError

    def sample_queries(self, queries: Queries) -> "GraphBatch":
        return self.sample_arrays(queries).to_batch()

    def get_targets(self, rows: np.ndarray) -> np.ndarray:
        """Return the class that each row is an example of."""
        assert self.dataset.events.item is not None
        return self.dataset.events.item[rows].astype(np.int64)

    def sample(self, rows: np.ndarray) -> "GraphBatch":
        graph = self.sample_arrays(self.get_queries(rows))
        graph.y = self.get_targets(rows)
        return graph.to_batch()
