"""Which items a query may be given."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphrec.data.columns import Ragged

NO_ITEM = -1  # Pads a `[queries, length]` array of items.


@dataclass
class ItemFilter:
    """One list of items per query or, if `is_shared`, one for all queries."""

    lists: Ragged
    is_shared: bool

    @classmethod
    def share(cls, items: np.ndarray) -> "ItemFilter":
        return cls(Ragged(np.array([0, len(items)]), items), is_shared=True)

    @cached_property
    def max_length(self) -> int:
        return int(self.lists.lengths.max(initial=0))

    def get_mask(self, queries: np.ndarray, num_items: int) -> np.ndarray:
        lists = self.lists if self.is_shared else self.lists.take(queries)
        mask = np.zeros((len(lists.lengths), num_items), bool)
        mask[np.repeat(np.arange(len(mask)), lists.lengths), lists.values] = True
        return mask

    def get_items(self, queries: np.ndarray) -> np.ndarray:
        return pad_lists(self.lists.take(queries * (not self.is_shared)))

    def contains(self, queries: np.ndarray, items: np.ndarray) -> np.ndarray:
        keys = items + (queries[:, None] << 32) * (not self.is_shared)
        return self._keys[self._keys.searchsorted(keys)] == keys

    @cached_property
    def _keys(self) -> np.ndarray:
        """The sorted pairs of query and item, and a sentinel."""
        lengths = self.lists.lengths
        keys = np.repeat(np.arange(len(lengths)) << 32, lengths) + self.lists.values
        return np.append(np.sort(keys), np.iinfo(np.int64).max)


@dataclass
class AllowedItems:
    """The `candidates`, or else the catalog and the `seen` items, without those of the `excluded` filters."""

    num_catalog_items: int
    seen: ItemFilter | None
    candidates: ItemFilter | None
    excluded: list[ItemFilter]
    queries: np.ndarray = field(default_factory=lambda: np.arange(0))  # Those that `select` applies to.

    def bind(self, queries: np.ndarray) -> "AllowedItems":
        return replace(self, queries=queries)

    def take(self, index: np.ndarray | list[int]) -> "AllowedItems":
        return self.bind(self.queries[index])

    def count_excluded(self) -> np.ndarray:
        counts = (x.lists.take(self.queries * (not x.is_shared)).lengths for x in self.excluded)
        return sum(counts, np.zeros(len(self.queries), np.int64))

    def select(self, items: np.ndarray) -> np.ndarray:
        """Replace the `items[queries, length]` that are not allowed by `NO_ITEM`."""
        if self.candidates:
            mask = self.candidates.contains(self.queries, items)
        elif not (mask := items < self.num_catalog_items).all() and self.seen:
            mask |= self.seen.contains(self.queries, items)
        for excluded in self.excluded:
            mask &= ~excluded.contains(self.queries, items)
        return np.where(mask, items, NO_ITEM)


def pad_lists(lists: Ragged) -> np.ndarray:
    lengths = lists.lengths
    items = np.full((len(lengths), lengths.max(initial=1)), NO_ITEM)
    items[np.arange(items.shape[1]) < lengths[:, None]] = lists.values
    return items


def drop_duplicates(items: np.ndarray) -> np.ndarray:
    """Return each row's distinct items in ascending order, padded to the longest."""
    items = np.sort(items, 1)
    mask = (items != NO_ITEM) & (np.diff(items, axis=1, prepend=NO_ITEM) != 0)
    return pad_lists(Ragged.from_lengths(mask.sum(1), items[mask]))


def pad_rows(rows: list[np.ndarray]) -> np.ndarray:
    return pad_lists(Ragged.from_lengths(np.array([len(row) for row in rows]), np.concatenate(rows)))
