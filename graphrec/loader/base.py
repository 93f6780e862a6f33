"""The interface of the samplers."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.data.incremental import append_history
from graphrec.data.latest_values import LatestRows
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.views import Viewable

if TYPE_CHECKING:
    from torch import Tensor

    from graphrec.graph import GraphBatch


class Sampler(Viewable):
    """Slices `GraphBatch`es, on the CPU, from a dataset. By default each training row is one sample."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset

    def with_history(self, new: Dataset, sequence_ids: np.ndarray | None = None) -> Self:
        """Return a view with the `new` events too. With `sequence_ids`, it has no stored events of other sequences."""
        if sequence_ids is None:
            rows = np.arange(len(self.dataset))
        else:
            rows = np.sort(self.sequences.rows[self.sequences.get_sequences(np.unique(sequence_ids)).to_coo()[1]])
        dataset = append_history(self.dataset, rows, new)
        return self.create_view(dataset=dataset, latest_rows=[*self.latest_rows, LatestRows(new.events)])

    @cached_property
    def latest_rows(self) -> list[LatestRows]:
        """Those of the stored events, and then of each table that was added."""
        return [LatestRows(self.dataset.events)]

    def sample(self, rows: np.ndarray) -> "GraphBatch":
        """Return one graph per dataset row, for scoring. It holds every earlier event, whatever its split."""
        raise NotImplementedError

    def sample_train(self, indices: np.ndarray) -> "GraphBatch":
        """Return the graphs and targets for one element of `get_train_batches`. They hold no held-out event."""
        raise NotImplementedError

    @cached_property
    def sequences(self) -> SequenceIndex:
        return SequenceIndex.from_dataset(self.dataset)

    @cached_property
    def train_sequences(self) -> SequenceIndex:
        return SequenceIndex.from_dataset(self.dataset, training=True)

    @cached_property
    def train_samples(self) -> np.ndarray:
        """The indices that `sample_train` accepts."""
        return np.flatnonzero(self.dataset.events.split == TRAIN)

    @property
    def rows_per_sample(self) -> float:
        """The mean number of observations behind one training sample."""
        return 1.0

    def get_train_batches(self, rng: np.random.Generator, batch_size: int) -> list[np.ndarray]:
        return np.array_split(shuffle_rows(self.train_samples, rng), -(-len(self.train_samples) // batch_size))

    @cached_property
    def mean_weight(self) -> float:
        weight, is_train = self.dataset.events.weight, self.dataset.events.split == TRAIN
        return 1.0 if weight is None or not is_train.any() else float(weight[is_train].mean(dtype=np.float64))

    def get_loss_weights(self, rows: np.ndarray) -> "Tensor | None":
        """Return the weights of these rows, scaled to a mean of 1 over the training rows."""
        import torch

        weight = self.dataset.events.weight
        return None if weight is None else torch.from_numpy(weight[rows] / self.mean_weight)


def shuffle_rows(rows: np.ndarray, rng: np.random.Generator, chunk_size: int = 8192, window: int = 128) -> np.ndarray:
    """Shuffle a long table within `window` random chunks at a time, so that its file need not fit in memory."""
    if len(rows) <= chunk_size * window:
        return rng.permutation(rows)
    chunks = split_chunks(rows, chunk_size)
    groups = np.array_split(rng.permutation(len(chunks)), -(-len(chunks) // window))
    return np.concatenate([rng.permutation(np.concatenate([chunks[index] for index in group])) for group in groups])


def subsample_rows(rows: np.ndarray, max_rows: int) -> np.ndarray:
    """Return a fixed sample of at most `max_rows` of the sorted `rows`."""
    return rows if len(rows) <= max_rows else np.sort(np.random.default_rng(0).choice(rows, max_rows, replace=False))


def split_chunks(rows: np.ndarray, chunk_size: int) -> list[np.ndarray]:
    return [rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size)]
