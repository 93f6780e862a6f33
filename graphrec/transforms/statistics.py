"""The sizes and counts that a model is built from."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from graphrec.codes import FIRST_VALUE
from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.data.encoder import Encoder
from graphrec.data.schema import EntityType, Field
from graphrec.graph.stores import ListContent

MIN_BASKET_SIZE = 2.0  # From this `get_basket_size` on, a dataset has baskets.


@dataclass(frozen=True)
class FieldSet:
    """Fields in node order: the single-valued ones, then the multi-valued ones."""

    indices: list[int]  # In the schema.
    fields: list[Field]
    counts: list[np.ndarray]  # The number of training rows with each code.
    ranks: list[np.ndarray | None]  # The middle quantile of each value, for a field whose values have an order.
    contents: Sequence[ListContent | None] = ()  # Of a text or vector field.

    @classmethod
    def from_dataset(cls, dataset: Dataset, entity_type: EntityType | None = None) -> "FieldSet":
        fields, counts = dataset.schema.fields, dataset.encoder.counts
        indices = [index for index, field in enumerate(fields) if entity_type in (None, field.entity_type)]
        indices.sort(key=lambda index: fields[index].field_type == "multi")
        ranks = [_compute_ranks(fields[index], counts[index][FIRST_VALUE:], dataset.encoder) for index in indices]
        fields, counts = [fields[index] for index in indices], [counts[index] for index in indices]
        return cls(indices, fields, counts, ranks, [_get_content(*pair) for pair in zip(fields, counts, strict=True)])

    @property
    def names(self) -> list[str]:
        return [field.name for field in self.fields]

    def __len__(self) -> int:
        return len(self.indices)


def _get_content(field: Field, counts: np.ndarray) -> ListContent | None:
    """A run stores only some rows, so the counts stand in for their number: no code is in more rows."""
    if field.vector_length:
        return ListContent(int(counts.sum()) // field.vector_length, field.vector_length)
    return ListContent(int(counts.max()), 0) if field.content else None


def _compute_ranks(field: Field, counts: np.ndarray, encoder: Encoder) -> np.ndarray | None:
    if field.field_type in ("numeric", "hour"):
        order = np.arange(len(counts))
    elif field.is_integer:
        order = (
            pl.Series(encoder.field_encoders[field.name].get_labels())
            .cast(pl.Float64, strict=False)
            .arg_sort()
            .to_numpy()
        )
    else:
        return None
    return ((counts[order].cumsum() - counts[order] / 2) / (counts.sum() + 1))[order.argsort()]


@dataclass(frozen=True)
class DatasetStatistics:
    """All that a model's constructor and defaults may depend on."""

    roles: dict[str, str]  # Role -> column.
    fields: FieldSet
    user_fields: FieldSet  # The id comes first.
    item_fields: FieldSet
    position_counts: np.ndarray | None
    num_train_rows: int
    num_catalog_items: int
    sequence_lengths: np.ndarray  # The trainable events of each user or session; empty for `ctr`.
    basket_size: float = 1.0  # The result of `get_basket_size`.

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> "DatasetStatistics":
        events, roles, is_click_task = dataset.events, dataset.schema.roles, dataset.schema.task == "ctr"
        return cls(
            roles,
            FieldSet.from_dataset(dataset),
            FieldSet.from_dataset(dataset, "user"),
            FieldSet.from_dataset(dataset, "item"),
            dataset.encoder.position_counts if "position" in roles else None,
            int(np.count_nonzero(events.split == TRAIN)),
            0 if dataset.items is None else dataset.items.num_catalog_nodes,
            np.bincount(np.arange(0) if is_click_task else getattr(events, dataset.sequence_role)[events.is_trainable]),
            get_basket_size(dataset),
        )


def get_basket_size(dataset: Dataset) -> float:
    """Return the mean number of trainable rows per instant of a user; 1 for other tasks than next-item."""
    events = dataset.events
    if dataset.schema.task != "next-item" or not events.is_trainable.any():
        return 1.0
    instants = pl.Series(events.hash_roles([dataset.sequence_role, "time"])[events.is_trainable])
    return len(instants) / instants.n_unique()


def get_repeat_fraction(dataset: Dataset) -> float:
    """Return the fraction of training rows that repeat a (user or session, item) pair."""
    events, is_train = dataset.events, dataset.events.split == TRAIN
    sequence_id = events.user if events.user is not None else events.session
    if sequence_id is None or events.item is None or not is_train.any():
        return 1.0
    pairs = np.sort(sequence_id[is_train].astype(np.int64) << 32 | events.item[is_train])
    return int(np.count_nonzero(pairs[1:] == pairs[:-1])) / len(pairs)
