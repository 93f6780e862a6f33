"""Session graphs: each click joins a session to an item, which attribute values describe."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch

from graphrec.data.dataset import Dataset
from graphrec.graph import EdgeList, EdgeLookup, EdgeStore, GraphBatch, NodeStore
from graphrec.graph.sequence_index import IndexRanges, SequenceIndex
from graphrec.loader.base import Sampler
from graphrec.transforms.clusters import get_attribute_edges

SESSION, CLICK, ITEM, ATTRIBUTE = "session", "click", "item", "attribute"
CLICK_SESSION, ITEM_CLICK, ATTRIBUTE_ITEM = (CLICK, "in", SESSION), (ITEM, "is", CLICK), (ATTRIBUTE, "describes", ITEM)
HORIZON = 50  # The number of a session's remaining clicks that recommendations are compared with.


class SessionSampler(Sampler):
    """Samples the clicks of a session before a target click. `y` is the target's item.

    Items and attribute values have an `id`. A click has an `age`, the number of later instants in the graph, the
    time `elapsed` until the last instant, and a `dwell`, the time to the next one. The last instant gets the session's
    longest dwell.

    Args:
        max_history_length: The number of latest clicks in a graph.
        max_samples: The number of latest clicks to train on.
        chunk_size: The number of graphs in a batch of `sample_chunks`.
    """

    def __init__(
        self, dataset: Dataset, max_history_length: int = 50, max_samples: int = 100_000, chunk_size: int = 2048
    ) -> None:
        super().__init__(dataset)
        self.max_history_length, self.max_samples, self.chunk_size = max_history_length, max_samples, chunk_size

    def sample(self, rows: np.ndarray) -> GraphBatch:
        return self._sample_targets(self.sequences, self.sequences.get_event_index(rows))

    def sample_train(self, indices: np.ndarray) -> GraphBatch:
        batch = self._sample_targets(self.train_sequences, indices)
        batch.weight = self.get_loss_weights(self.train_sequences.rows[indices])
        return batch

    @cached_property
    def train_samples(self) -> np.ndarray:
        return self.select_targets(self.train_sequences, self.dataset.events.is_trainable)

    def select_targets(self, sequences: SequenceIndex, row_mask: np.ndarray) -> np.ndarray:
        """Return the latest `max_samples` events in `row_mask` that have a history."""
        events = np.flatnonzero(row_mask[sequences.rows])
        events = events[sequences.get_history(events).lengths > 0]
        return events[np.argsort(sequences.time[events], kind="stable")[-self.max_samples :]]

    @cached_property
    def latest_sessions(self) -> IndexRanges:
        """The `max_samples` sessions of `train_sequences` that end last, oldest first."""
        sessions = self.train_sequences.get_sequences(np.unique(self.train_sequences.sequence_id))
        end_time = self.train_sequences.time[sessions.stop - 1]
        return sessions.take(np.argsort(end_time, kind="stable")[-self.max_samples :])

    def sample_items(self, items: np.ndarray) -> GraphBatch:
        """Return item nodes and their attribute nodes."""
        value, item = torch.from_numpy(get_attribute_edges(self.dataset, items))
        nodes = {ITEM: NodeStore(len(items), id=torch.from_numpy(items).long())}
        nodes[ATTRIBUTE] = NodeStore(len(value), id=value)
        return GraphBatch(1, nodes, {ATTRIBUTE_ITEM: EdgeStore(EdgeList.from_index(item, len(items)))})

    def sample_history(
        self, sequences: SequenceIndex, history: IndexRanges, last: np.ndarray | None = None
    ) -> GraphBatch:
        """Return one graph per range, extended by the event `last`. No other event is read, not even its time."""
        history = IndexRanges(history.start, history.stop + (last is not None)).truncate(self.max_history_length)
        (session, event), num_sessions = history.to_coo(), len(history.start)
        if last is not None:
            event[history.lengths.cumsum() - 1] = last
        time = sequences.time[event]
        age, dwell = compute_age_and_dwell(session, time, history.lengths)
        last_click = history.lengths.cumsum()[session] - 1
        durations = {
            "dwell": torch.from_numpy(dwell).float(),
            "elapsed": torch.from_numpy(time[last_click] - time).float(),
        }
        items, item = np.unique(sequences.item[event], return_inverse=True)
        batch = self.sample_items(items)
        batch.num_graphs, batch.nodes[SESSION] = num_sessions, NodeStore(num_sessions)
        batch.nodes[CLICK] = NodeStore(len(event), age=torch.from_numpy(age), **durations)
        batch.edges[CLICK_SESSION] = EdgeStore(EdgeList.from_index(torch.from_numpy(session), num_sessions))
        batch.edges[ITEM_CLICK] = EdgeStore(EdgeLookup(torch.from_numpy(item)))
        return batch

    def sample_chunks(
        self, sequences: SequenceIndex, history: IndexRanges, last: np.ndarray | None = None
    ) -> Iterator[GraphBatch]:
        """Yield `sample_history` in one or more batches."""
        for start in range(0, max(len(history.start), 1), self.chunk_size):
            chunk = slice(start, start + self.chunk_size)
            yield self.sample_history(sequences, history.take(chunk), None if last is None else last[chunk])

    def _sample_targets(self, sequences: SequenceIndex, events: np.ndarray) -> GraphBatch:
        batch = self.sample_history(sequences, sequences.get_history(events))
        batch.y = torch.from_numpy(sequences.item[events]).long()
        return batch


def get_remaining_clicks(sequences: SequenceIndex, events: np.ndarray) -> IndexRanges:
    """Return the clicks of each event's session from its instant on, `HORIZON` at most."""
    start, end = sequences.get_history(events).stop, sequences.get_sequences(sequences.sequence_id[events]).stop
    return IndexRanges(start, np.minimum(end, start + HORIZON))


def compute_age_and_dwell(session: np.ndarray, time: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The clicks are sorted by session and time, and session `n` has `lengths[n]` of them."""
    is_first = np.ones(len(time), bool)
    is_first[1:] = (np.diff(session) != 0) | (np.diff(time) != 0)
    instant = is_first.cumsum() - 1
    age = instant[lengths.cumsum()[session] - 1] - instant
    dwell = time[is_first][instant + (age > 0)] - time
    longest = np.zeros(len(lengths), dwell.dtype)
    np.maximum.at(longest, session, dwell)
    return age, np.where(age > 0, dwell, longest[session])
