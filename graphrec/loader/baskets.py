"""The next-item sampler for logs whose instants hold sets of items."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.times import HOUR
from graphrec.graph import NodeStore
from graphrec.graph import event_types as types
from graphrec.graph.sequence_index import IndexRanges, SequenceIndex
from graphrec.loader.arrays import GraphArrays, create_edges
from graphrec.loader.queries import Queries
from graphrec.loader.sequences import SequenceSampler, create_event_graph, get_next_events
from graphrec.loader.visits import compute_decay

if TYPE_CHECKING:
    from graphrec.graph import GraphBatch

NUM_RECENT_ITEMS = 64
STEP_SCALES, DAY_SCALES = (0.3, 2, 6, 20), (7, 30, 120)  # Of the kernels: later baskets, and days.
NUM_KERNELS, NUM_FEATURES = 2 + len(STEP_SCALES) + len(DAY_SCALES), 10


class BasketSampler(SequenceSampler):
    """Samples histories in which an event is a whole instant. `max_history_length` counts these events.

    Nodes, beside those of `SequenceSampler`:
        basket: The set of items of one event.
        query: In training, one per basket to predict, with a target per item.
        visit: A user -> item edge, one per query and distinct earlier item, with `features` of frequency and recency.
        history: The rows behind the visits. Their edges carry `kernels`.

    Args:
        visit_history_length: The latest rows from which visits are formed; 0 omits them.
    """

    def __init__(
        self,
        dataset: Dataset,
        max_history_length: int = 50,
        num_negatives: int | None = 512,
        future_target_decay: float = 0.0,
        visit_history_length: int = 2000,
    ) -> None:
        super().__init__(dataset, max_history_length, num_negatives, future_target_decay, NUM_RECENT_ITEMS)
        self.visit_history_length = visit_history_length

    def get_event_ranges(self, history: IndexRanges) -> IndexRanges:
        return self.sequences.get_instants(history).truncate(self.max_history_length)

    def truncate_recent(self, sequences: SequenceIndex, history: IndexRanges) -> IndexRanges:
        """Keep whole baskets, so that the order of their rows has no effect."""
        start = sequences.instant_start.take(history.truncate(self.num_recent_items).start, mode="clip")
        return IndexRanges(np.where(history.lengths > 0, start, history.stop), history.stop)

    def sample_arrays(self, queries: Queries) -> GraphArrays:
        windows = self.get_event_ranges(queries.history)
        return self._sample_baskets(self.sequences, windows, queries.sequence_id, queries.history, None, {})

    def sample_train(self, indices: np.ndarray) -> "GraphBatch":
        sequences, windows, negatives = self.train_sequences, self.windows.take(indices), self.negatives
        window, event = sequences.get_instant_events(get_next_events(sequences.instants, windows)).to_coo()
        window, event = window[self.is_target[event]], event[self.is_target[event]]
        _, first, query = np.unique(sequences.instant_start[event], return_index=True, return_inverse=True)
        negative = negatives.sample() if self.num_negatives else negatives.draw(len(event))
        future, weight = self.get_future_targets(event)
        lookups = {types.ITEM_TO_TARGET: sequences.item[future], types.ITEM_TO_NEGATIVE: negative}
        history, sequence_id = sequences.get_history(event[first]), sequences.instants.sequence_id[windows.start]
        batch = self._sample_baskets(sequences, windows, sequence_id, history, window[first], lookups)
        batch.edges[types.QUERY_TO_TARGET] = {"index": query}
        # The rows of a history often repeat an item, so each counts as half a draw.
        num_observed = len(event) + int(sequences.get_instant_events(windows).lengths.sum()) // 2
        items = batch.nodes[types.ITEM]
        items.log_q = negatives.get_log_q(items.node_id, num_observed)
        batch.nodes[types.TARGET].weight = weight.astype(np.float32)
        batch.weight = self.get_loss_weights(sequences.rows[event])
        return batch.to_batch()

    def _sample_baskets(
        self,
        sequences: SequenceIndex,
        windows: IndexRanges,
        sequence_id: np.ndarray,
        history: IndexRanges,
        query_window: np.ndarray | None,
        lookups: dict,
    ) -> GraphArrays:
        """Return a graph per range of instants in `windows`, and a query per `history`, by default one per window."""
        batch, shift, pack = create_event_graph(self.dataset, sequences.instants, windows, sequence_id)
        instant, count = windows.to_coo()[1], len(history.start)
        basket, event = sequences.get_instant_events(IndexRanges(instant, instant + 1)).to_coo()
        batch.nodes |= {types.BASKET: NodeStore(max(len(instant), 1)), types.QUERY: NodeStore(count)}
        batch.edges[types.BASKET_TO_EVENT] = {"index": pack(np.arange(len(instant)), 0)}
        query, last_instant = np.flatnonzero(history.lengths), sequences.get_instants(history).stop - 1
        state_slot = last_instant + (shift if query_window is None else shift[query_window])
        batch.edges[types.EVENT_TO_QUERY] = create_edges(state_slot[query], query)
        if self.visit_history_length:
            lookups = lookups | {types.ITEM_TO_VISIT: self._add_visits(batch, sequences, history)}
        edges = {types.ITEM_TO_BASKET: create_edges(sequences.item[event], basket)}
        self.add_items(batch, lookups, edges | {types.ITEM_TO_QUERY: self.get_recent_items(sequences, history)})
        return batch

    def _add_visits(self, batch: GraphArrays, sequences: SequenceIndex, history: IndexRanges) -> np.ndarray:
        """Add the visit and history nodes, and return each visit's item.

        Lags are measured from the latest basket, because `recommend` does not know the time of the next one.
        """
        history = history.truncate(self.visit_history_length)
        query, event = history.to_coo()
        key = query << 32 | sequences.item[event]
        order = np.argsort(key, kind="stable")
        query, event, is_first = query[order], event[order], np.diff(key[order], prepend=-1) > 0
        visit, first, latest = is_first.cumsum() - 1, np.flatnonzero(is_first), history.stop[query] - 1
        count, instant = np.bincount(visit, minlength=len(first)), sequences.instant_index
        steps = (instant[latest] - instant[event]).astype(np.float32)
        days = ((sequences.time[latest] - sequences.time[event]) / (24 * HOUR)).astype(np.float32)
        days *= self.dataset.schema.has_timestamps
        basket_size = (sequences.instant_stop[event] - sequences.instant_start[event]).astype(np.float32)
        kernels = [np.ones_like(steps), basket_size**-0.5, *(compute_decay(steps, scale) for scale in STEP_SCALES)]
        kernels += [compute_decay(days, scale) for scale in DAY_SCALES]

        last = first + count - 1
        marks, owner = np.stack([last, np.maximum(last - 1, first), first]), query[first]
        num_baskets = instant[latest[first]] - instant[history.start[owner]] + 1
        rates = [2 * count / (num_baskets + 1), 2 * count / (steps[first] + 2)]
        features = [*np.log1p(steps[marks]), *np.log1p(days[marks]) / 2, *rates, np.log(num_baskets) - 1]
        features.append(np.log(basket_size[last]) / 2 - 1)
        batch.nodes[types.VISIT] = NodeStore(len(first), features=np.stack(features, 1, dtype=np.float32))
        batch.nodes[types.HISTORY] = NodeStore(len(visit))
        batch.edges |= {
            types.HISTORY_TO_VISIT: create_edges(np.arange(len(visit)), visit, kernels=np.stack(kernels).T),
            types.VISIT_TO_QUERY: create_edges(np.arange(len(owner)), owner),
        }
        return sequences.item[event[first]]

    @cached_property
    def windows(self) -> IndexRanges:
        sequences = self.train_sequences
        return self.create_windows(sequences.instants, np.bincount(sequences.instant_index[:-1], self.is_target) > 0)

    @property
    def rows_per_sample(self) -> float:
        sequences = self.train_sequences
        return float(sequences.get_instant_events(get_next_events(sequences.instants, self.windows)).lengths.mean())
