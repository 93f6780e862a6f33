"""Batches for click prediction: field graphs, and the histories that precede them."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from graphrec.data.dataset import Dataset
from graphrec.graph import FIELD, FIELD_EDGES, EdgeBlock, EdgeLookup, EdgeStore, FieldValues, GraphBatch, NodeStore
from graphrec.loader.histories import HistoryIndex, HistorySampler
from graphrec.loader.views import shared_property
from graphrec.transforms.fields import gather_row_values, gather_values
from graphrec.transforms.statistics import FieldSet

ITEM, EVENT, CANDIDATE, POSITION = "item", "event", "candidate", "position"
ITEM_TO_EVENT, ITEM_TO_CANDIDATE = (ITEM, "describes", EVENT), (ITEM, "describes", CANDIDATE)
HISTORY_EDGES = (EVENT, "precedes", CANDIDATE)

DEFAULT_HISTORY_LENGTH = 128


class History(NamedTuple):
    """A flat view of the item, event and candidate nodes of a batch. Events are ordered newest first."""

    items: FieldValues  # [items]
    candidate: Tensor  # [batch], indices into `items`
    item: Tensor  # [batch, length], indices into `items`
    mask: Tensor  # [batch, length], False for padding
    label: Tensor  # [batch, length]; under `labels`, [batch, length, labels] with UNOBSERVED_LABEL for an empty cell
    age: Tensor  # [batch, length]
    totals: Tensor  # [batch, 1 + labels], the log count and mean signed labels of the untruncated history

    @classmethod
    def from_batch(cls, batch: GraphBatch, length: int | None = None, broadcast: bool = False) -> "History":
        """Return the view with `length` events. With `broadcast`, a history that all rows share has one row."""
        edges = batch[HISTORY_EDGES]
        events = [batch[ITEM_TO_EVENT].adjacency.index, edges.adjacency.mask[:, 0], edges.label[:, 0], edges.age[:, 0]]
        if broadcast and events[0].stride(0) == 0:
            events = [x[:1] for x in events]
        if length is not None:
            events = [_resize_events(x, length) for x in events]
        item, mask, label, age = events
        candidate, totals = batch[ITEM_TO_CANDIDATE].adjacency.index[:, 0], batch[CANDIDATE].totals[:, 0]
        return cls(batch[ITEM].values, candidate, item, mask, label, age, totals)

    @property
    def edges(self) -> EdgeBlock:
        return EdgeBlock(self.mask.unsqueeze(1))

    def get_signs(self) -> Tensor:
        """Return the labels from -1 to 1, `[batch, length, labels]`."""
        return 2 * torch.atleast_3d(self.label) - 1

    def gather_nodes(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the event nodes and the candidate node, from the item nodes `x`."""
        return EdgeLookup(self.item).gather(x), EdgeLookup(self.candidate.unsqueeze(1)).gather(x)


def _resize_events(x: Tensor, length: int) -> Tensor:
    return pad(x, (0, 0) * (x.dim() - 2) + (0, length - x.size(1))) if x.size(1) < length else x[:, :length]


def create_click_batch(values: FieldValues, history: History | None = None) -> GraphBatch:
    """Return complete field graphs with these values and histories."""
    size, edges = values.num_rows, EdgeBlock.complete(values.num_fields, values.single.device)
    batch = GraphBatch(
        size, {FIELD: NodeStore(size, values.num_fields, values=values)}, {FIELD_EDGES: EdgeStore(edges)}
    )
    if history is not None:
        batch.nodes |= {
            ITEM: NodeStore(history.items.num_rows, values=history.items),
            EVENT: NodeStore(*history.mask.shape, mask=history.mask),
            CANDIDATE: NodeStore(size, 1, totals=history.totals.unsqueeze(1)),
        }
        batch.edges |= {
            ITEM_TO_EVENT: EdgeStore(EdgeLookup(history.item)),
            ITEM_TO_CANDIDATE: EdgeStore(EdgeLookup(history.candidate.unsqueeze(1))),
            HISTORY_EDGES: EdgeStore(history.edges, label=history.label.unsqueeze(1), age=history.age.unsqueeze(1)),
        }
    return batch


def create_history(index: HistoryIndex, dataset: Dataset, rows: np.ndarray) -> History:
    """The candidates of one user and time share one history, which is expanded without copying."""
    users, times, candidates = (getattr(dataset.events, role)[rows] for role in ("user", "time", "item"))
    is_shared = (users == users[:1]).all() and (times == times[:1]).all()
    events, *attributes = map(torch.from_numpy, index.get_events(dataset, rows[:1] if is_shared else rows))
    events = events[:, 1:]
    items, inverse = torch.cat([torch.from_numpy(candidates), events.flatten()]).unique(return_inverse=True)
    tensors = (x.expand(len(rows), *x.shape[1:]) for x in (inverse[len(rows) :].view_as(events), *attributes))
    values = gather_values((dataset.nodes["item"].codes, items.numpy()))
    return History(values, inverse[: len(rows)], *tensors)


class ClickSampler(HistorySampler):
    """One field graph per row, with the user's earlier events if the dataset has users, items and times.

    Args:
        history_length, train_history_length: The number of events for scoring and for training; 0 for no history.
        clicks_only: Whether a history omits the events without a click.
    """

    def __init__(
        self,
        dataset: Dataset,
        history_length: int = DEFAULT_HISTORY_LENGTH,
        train_history_length: int | None = None,
        clicks_only: bool = False,
    ) -> None:
        super().__init__(dataset, history_length, clicks_only)
        self.train_history_length = train_history_length or history_length

    def sample(self, rows: np.ndarray, dataset: Dataset | None = None, with_position: bool = False) -> GraphBatch:
        """`rows` may index another `dataset` that `self.dataset` encoded; its events then join no history."""
        return self._sample(self.dataset if dataset is None else dataset, rows, self.history, with_position)

    def sample_train(self, indices: np.ndarray) -> GraphBatch:
        return self._sample(self.dataset, indices, self.train_history, with_position=True)

    @property
    def rows_per_sample(self) -> float:
        return self.mean_weight if "impressions" in self.dataset.schema.roles else 1.0

    def get_history_rows(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the dataset row of each event node in `sample(rows)`, and the nodes' mask."""
        events = self.dataset.events
        assert self.history is not None and events.user is not None and events.time is not None
        sequences = self.history.sequences
        index, mask = sequences.get_history_before(events.user[rows], events.time[rows]).to_dense(self.history_length)
        return np.pad(sequences.rows, (0, 1))[index], mask

    def _sample(
        self, dataset: Dataset, rows: np.ndarray, index: HistoryIndex | None, with_position: bool
    ) -> GraphBatch:
        events = dataset.events
        history = create_history(index, dataset, rows) if index else None
        batch = create_click_batch(gather_row_values(dataset, rows), history)
        batch[FIELD].offset = self._offsets.expand(len(rows), -1)
        if with_position and events.position is not None:
            codes = torch.from_numpy(events.position[rows, None]).long()
            batch.nodes[POSITION] = NodeStore(len(rows), values=FieldValues(codes, []))
        labels = events.labels if events.label is None else events.label
        if dataset is self.dataset and labels is not None:
            batch.y, batch.weight = torch.from_numpy(labels[rows]), self.get_loss_weights(rows)
        return batch

    @shared_property
    def _offsets(self) -> Tensor:
        """The number of values in the schema's fields before each field node."""
        return torch.tensor([0, *self.dataset.encoder.sizes]).cumsum(0)[FieldSet.from_dataset(self.dataset).indices]

    @cached_property
    def train_history(self) -> HistoryIndex | None:
        return self._create_history_index(self.train_history_length, training=True)
