"""The next-item sampler: event sequences, packed so that almost no work goes to padding."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.graph import NodeStore
from graphrec.graph import event_types as types
from graphrec.graph.sequence_index import IndexRanges, SequenceIndex
from graphrec.loader.arrays import EdgeArrays, GraphArrays, create_edges
from graphrec.loader.base import split_chunks
from graphrec.loader.negatives import NegativeSampler, draw_integers
from graphrec.loader.queries import Queries, QuerySampler

if TYPE_CHECKING:
    from graphrec.graph import GraphBatch

NUM_FUTURE_TARGETS = 4
MAX_NEW_ITEM_FRACTION = 0.2


class SequenceSampler(QuerySampler):
    """Samples histories. A training sample is a window of one, with a query for each target that it precedes.

    Nodes:
        item: The distinct items, with `node_id`, `values` and, in training, `log_q`.
        event: Packed into rows, oldest first, with `time` and `position`, the number of later events in its history.
        user, query: A query reads the state of the last event before its own instant.
        target, negative: In training. The `weight`s of a query's targets sum to 1.

    Args:
        num_negatives: Per batch; None draws one per query.
        num_recent_items: The latest events with an item -> query edge. Its `position` and `age` count the later
            events and instants of the history.
    """

    def __init__(
        self,
        dataset: Dataset,
        max_history_length: int = 50,
        num_negatives: int | None = 512,
        future_target_decay: float = 0.0,
        num_recent_items: int = 8,
    ) -> None:
        super().__init__(dataset)
        self.max_history_length, self.num_negatives = max_history_length, num_negatives
        self.future_target_decay, self.num_recent_items = future_target_decay, num_recent_items

    def get_event_ranges(self, history: IndexRanges) -> IndexRanges:
        """Return the range that each history's event nodes cover."""
        return history.truncate(self.max_history_length)

    def sample_arrays(self, queries: Queries) -> GraphArrays:
        history, count = self.get_event_ranges(queries.history), len(queries.time)
        edges = {types.ITEM_TO_QUERY: self.get_recent_items(self.sequences, queries.history)}
        batch, shift = self._sample_events(self.sequences, history, queries.sequence_id, {}, edges)
        query, batch.nodes[types.QUERY] = np.flatnonzero(history.lengths), NodeStore(count)
        batch.edges[types.EVENT_TO_QUERY] = create_edges((history.stop - 1 + shift)[query], query)
        return batch

    def sample_train(self, indices: np.ndarray) -> "GraphBatch":
        sequences, windows, negatives = self.train_sequences, self.windows.take(indices), self.negatives
        window, event = get_next_events(sequences, windows).to_coo()
        window, event = window[self.is_target[event]], event[self.is_target[event]]
        order = np.argsort(pack_sequences(windows.lengths)[window], kind="stable")
        window, event, count = window[order], event[order], len(order)
        negative = negatives.sample() if self.num_negatives else negatives.draw(count)
        future, weight = self.get_future_targets(event)
        lookups = {types.ITEM_TO_TARGET: sequences.item[future], types.ITEM_TO_NEGATIVE: negative}
        batch, shift = self._sample_events(sequences, windows, sequences.sequence_id[windows.start], lookups, {})
        batch.nodes[types.QUERY], batch.nodes[types.TARGET].weight = NodeStore(count), weight.astype(np.float32)
        state_slot = sequences.instant_start[event] - 1 + shift[window]
        batch.edges[types.EVENT_TO_QUERY] = create_edges(state_slot, np.arange(count))
        items = batch.nodes[types.ITEM]
        items.log_q = negatives.get_log_q(items.node_id, count + len(indices))
        batch.weight = self.get_loss_weights(sequences.rows[event])
        return batch.to_batch()

    def _sample_events(
        self, sequences: SequenceIndex, history: IndexRanges, sequence_id: np.ndarray, lookups: dict, edges: dict
    ) -> tuple[GraphArrays, np.ndarray]:
        """Return `create_event_graph` with the events' items, and the further `lookups` and `edges` of `add_items`."""
        batch, shift, pack = create_event_graph(self.dataset, sequences, history, sequence_id)
        item = sequences.item[history.to_coo()[1]]
        padding = item[0] if history.lengths.all() else 0  # So that no graph lacks items.
        self.add_items(batch, {types.ITEM_TO_EVENT: pack(item, padding)} | lookups, edges, padding)
        return batch, shift

    def truncate_recent(self, sequences: SequenceIndex, history: IndexRanges) -> IndexRanges:
        return history.truncate(self.num_recent_items)

    def get_recent_items(self, sequences: SequenceIndex, history: IndexRanges) -> EdgeArrays:
        """Return the item -> query edges, for `add_items`."""
        query, event = self.truncate_recent(sequences, history).to_coo()
        last, instant = history.stop[query] - 1, sequences.instant_index
        attributes = {"position": last - event, "age": instant[last] - instant[event]}
        return create_edges(sequences.item[event], query, **attributes)

    def add_items(self, batch: GraphArrays, lookups: dict, edges: dict, placeholder: int = 0) -> None:
        """Add the distinct items, `placeholder` among them, and their outgoing edges.

        Args:
            lookups: For each edge type, the item of each target. Missing target nodes are added too.
            edges: For each edge type, the result of `create_edges` with sources that are the dataset's item indices.
        """
        sources = [*lookups.values(), *(arrays["edge_index"][0] for arrays in edges.values())]
        node_id, inverse = np.unique(np.concatenate([*sources, [placeholder]], None), return_inverse=True)
        for key, index in zip(lookups | edges, np.split(inverse, np.cumsum([x.size for x in sources])), strict=False):
            if key in lookups:
                batch.nodes.setdefault(key[2], NodeStore(*lookups[key].shape))
                batch.edges[key] = {"index": index.reshape(lookups[key].shape)}
            else:
                edges[key]["edge_index"][0], batch.edges[key] = index, edges[key]
        values = (self.dataset.nodes["item"].codes, node_id)
        batch.nodes[types.ITEM] = NodeStore(len(node_id), node_id=node_id.astype(np.int64), values=values)

    def get_future_targets(self, event: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return these events and a random event of each of the next instants, with decaying weights."""
        sequences, instant_stop = self.train_sequences, self.train_sequences.instant_stop
        stop, columns, weights = sequences.offsets[sequences.sequence_id[event] + 1], [event], [np.ones(len(event))]
        for step in range(1, NUM_FUTURE_TARGETS if self.future_target_decay else 1):
            start = instant_stop[columns[-1]]
            exists = (start < stop) & (weights[-1] > 0)
            start = np.where(exists, start, event)
            size = np.where(exists, instant_stop[start] - start, 1)
            columns.append(start + draw_integers(2**31, len(size)) % size if size.max() > 1 else start)
            weights.append(exists * self.future_target_decay**step)
        return np.stack(columns, 1), np.stack(weights, 1) / sum(weights)[:, None]  # type: ignore[index]

    @cached_property
    def is_target(self) -> np.ndarray:
        return self.dataset.events.split[self.train_sequences.rows] == TRAIN

    @cached_property
    def windows(self) -> IndexRanges:
        return self.create_windows(self.train_sequences, self.is_target)

    def create_windows(self, sequences: SequenceIndex, is_target: np.ndarray) -> IndexRanges:
        windows = split_windows(sequences, self.max_history_length, is_target)
        if not len(windows.start):
            raise InputError(
                "No user has two training rows at different times, so there is no next item to learn. "
                "Give longer histories, or name a column that orders the rows as `time`."
            )
        return windows

    @cached_property
    def negatives(self) -> NegativeSampler:
        """A few catalog items without events are new, and no evidence against their attributes. Many are unpopular."""
        item, catalog_size = self.train_sequences.item, self.dataset.nodes["item"].num_catalog_nodes
        counts = np.bincount(item)
        if np.count_nonzero(counts) < (1 - MAX_NEW_ITEM_FRACTION) * catalog_size:
            counts = np.bincount(item, minlength=catalog_size)
        return NegativeSampler(counts / len(item), self.num_negatives or 1)

    @cached_property
    def train_samples(self) -> np.ndarray:
        return np.arange(len(self.windows.start))

    @property
    def rows_per_sample(self) -> float:
        return float(get_next_events(self.train_sequences, self.windows).lengths.mean())

    def get_train_batches(self, rng: np.random.Generator, batch_size: int) -> list[np.ndarray]:
        return split_chunks(rng.permutation(self.train_samples), batch_size)


def create_event_graph(
    dataset: Dataset, sequences: SequenceIndex, history: IndexRanges, sequence_id: np.ndarray
) -> tuple[GraphArrays, np.ndarray, Callable[[np.ndarray, int], np.ndarray]]:
    """Return the user and event nodes, each history's shift from event index to flat slot, and a packing function.

    The function maps a value per event of `history.to_coo()`, and a padding value, to the events' dense layout.
    """
    shift, width = pack_sequences(history.lengths) - history.start, int(history.lengths.max(initial=1))
    graph, event = history.to_coo()
    slot = event + shift[graph]

    def pack_values(values: np.ndarray, padding: int = 0) -> np.ndarray:
        dense = np.full((slot.max(initial=0) // width + 1) * width, padding, np.int64)
        dense[slot] = values
        return dense.reshape(-1, width)

    batch, graphs, users = GraphArrays(len(shift)), pack_values(graph, -1), dataset.users
    position, time = pack_values(history.stop[graph] - 1 - event), pack_values(sequences.time[event])
    batch.nodes |= {
        types.EVENT: NodeStore(*graphs.shape, batch=graphs, position=position, time=time),
        types.USER: NodeStore(len(shift), values=(users.codes, sequence_id) if users else None),
    }
    batch.edges[types.EVENT_EDGES] = {"sequence": graphs}
    batch.edges[types.USER_TO_EVENT] = {"index": np.maximum(graphs, 0)}
    return batch, shift, pack_values


def pack_sequences(lengths: np.ndarray) -> np.ndarray:
    """Return each sequence's first flat slot. A row starts with the longest one left and fills with the shortest."""
    order = np.argsort(lengths, kind="stable")
    sizes, first, width = lengths[order].tolist(), np.empty(len(lengths), np.int64), int(lengths.max(initial=1))
    short, long, row = 0, len(sizes) - 1, 0
    while short <= long:
        first[order[long]], used = row * width, sizes[long]
        long -= 1
        while short <= long and used + sizes[short] <= width:
            first[order[short]], used = row * width + used, used + sizes[short]
            short += 1
        row += 1
    return first


def split_windows(sequences: SequenceIndex, length: int, is_target: np.ndarray) -> IndexRanges:
    """Cut the events before each sequence's last instant into ranges of `length`, and keep those before a target."""
    last = sequences.offsets[1:][np.diff(sequences.offsets) > 0] - 1
    start, stop = sequences.get_history(last)
    sequence, from_end = IndexRanges(np.zeros_like(start), -(-(stop - start) // length)).to_coo()
    windows = IndexRanges(start[sequence], stop[sequence] - from_end * length).truncate(length)
    num_targets_before, events = np.concatenate([[0], is_target.cumsum()]), get_next_events(sequences, windows)
    return windows.take(num_targets_before[events.stop] > num_targets_before[events.start])


def get_next_events(sequences: SequenceIndex, windows: IndexRanges) -> IndexRanges:
    """Return the events whose previous instant ends inside each window."""
    return IndexRanges(*(sequences.instant_start.searchsorted(bound, "right") for bound in windows))
