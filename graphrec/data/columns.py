"""The encoded columns of events and nodes, which are all that models read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from graphrec.codes import MISSING, PADDING
from graphrec.data.parsing import IdFormat, Lookup, combine_hashes, normalize_ids
from graphrec.io.mapped import MappedRows
from graphrec.io.text import to_text

# HISTORY_ONLY: the events of an earlier run. UNLABELED: in `Dataset.select_label`, those that lack the label.
TRAIN, VALID, TEST, HISTORY_ONLY, UNLABELED = range(5)
SPLIT_NAMES = ("train", "valid", "test")


@dataclass
class Ragged:
    """Concatenated lists of codes: list `i` is `values[offsets[i]:offsets[i + 1]]`.

    Arrow's `LargeListArray` has this layout, but its `take`, with the conversion to NumPy, is slower for batches:
    53 against 25 µs for one row, and 122 against 75 µs for 1,024.
    """

    offsets: np.ndarray  # int64 [lists + 1]
    values: np.ndarray  # int32

    def to_padded(self, rows: np.ndarray) -> np.ndarray:
        """The lists of `rows` as `[rows, max length]`, padded with PADDING."""
        start: np.ndarray = self.offsets[rows, None]
        stop: np.ndarray = self.offsets[rows + 1, None]
        lengths: np.ndarray = stop - start
        slots: np.ndarray = start + np.arange(int(lengths.max(initial=1)))
        index: np.ndarray = np.minimum(slots, stop - 1)
        codes: np.ndarray = self.values[index]
        return np.where(slots < stop, codes, PADDING)

    @classmethod
    def from_lengths(cls, lengths: np.ndarray, values: np.ndarray) -> "Ragged":
        return cls(np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]), values)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def take(self, rows: np.ndarray) -> "Ragged":
        start = self.offsets[rows]
        lengths = self.offsets[rows + 1] - start
        shift = np.repeat(start - (np.cumsum(lengths) - lengths), lengths)
        return Ragged.from_lengths(lengths, self.values[shift + np.arange(len(shift))])

    @staticmethod
    def concat(parts: Sequence["Ragged"]) -> "Ragged":
        lengths = np.concatenate([part.lengths for part in parts])
        return Ragged.from_lengths(lengths, np.concatenate([part.values for part in parts]))


@dataclass
class Codes:
    """The field values of some rows, users or items, in the schema's order."""

    single: np.ndarray  # int32 [rows, single-valued fields]
    multi: list[Ragged]  # one for each multi-valued field; an empty cell is [MISSING]

    @classmethod
    def from_fields(cls, fields: Sequence[np.ndarray | Ragged], rows: int) -> "Codes":
        single = [field for field in fields if not isinstance(field, Ragged)]
        matrix = np.array(single, np.int32).reshape(len(single), rows).T
        return cls(np.ascontiguousarray(matrix), [field for field in fields if isinstance(field, Ragged)])

    def split_fields(self) -> list[np.ndarray | Ragged]:
        return [*self.single.T, *self.multi]

    @cached_property
    def single_rows(self) -> MappedRows:
        return MappedRows(self.single)

    def take(self, rows: np.ndarray) -> "Codes":
        return Codes(self.single_rows[rows], [lists.take(rows) for lists in self.multi])

    @staticmethod
    def concat(parts: Sequence["Codes"]) -> "Codes":
        multi = zip(*(part.multi for part in parts), strict=True)
        return Codes(np.concatenate([part.single for part in parts]), [Ragged.concat(m) for m in multi])


@dataclass
class Nodes:
    """Users, sessions or items. The first field is the id itself; attributes follow.

    Nodes of the training rows come first, then the rest of the side table, then all others,
    so that held-out rows never change the index of a training node.
    """

    ids: pl.Series  # text, as the user wrote it
    codes: Codes
    num_train_nodes: int  # nodes [0, num_train_nodes) occur in training rows
    num_catalog_nodes: int  # nodes [0, num_catalog_nodes) occur in training rows or the side table: the catalog
    coordinates: np.ndarray | None = None  # float64 [nodes, 2], latitude and longitude; NaN if unknown
    categories: pl.Series | None = None  # the text of the `category` role
    attributes: pl.DataFrame | None = None  # the text that the attribute fields were encoded from
    id_format: IdFormat = "text"

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def lookup(self) -> Lookup:
        return Lookup(self.ids)

    @cached_property
    def lacks_attributes(self) -> np.ndarray:
        """Which nodes have no attribute value at all."""
        attributes = [] if self.attributes is None else self.attributes.get_columns()
        return np.logical_and.reduce([np.ones(len(self), bool), *(text.is_null().to_numpy() for text in attributes)])

    def find_indices(self, ids: pl.Series | Iterable[object]) -> np.ndarray:
        """The node index of each id, or -1. The ids 42 and "42" are the same."""
        if not (isinstance(ids, pl.Series) and ids.dtype == pl.String):
            ids = pl.Series([to_text(value) for value in ids], dtype=pl.String)
        return self.lookup.find_text(normalize_ids(ids.str.strip_chars(), self.id_format))

    def _get_columns(self) -> dict[str, Any]:
        return {n: c for n in ("ids", "coordinates", "categories", "attributes") if (c := getattr(self, n)) is not None}

    def concat(self, other: "Nodes") -> "Nodes":
        columns = self._get_columns()
        for name, column in columns.items():
            parts = [column, getattr(other, name)]
            columns[name] = np.concatenate(parts) if isinstance(column, np.ndarray) else pl.concat(parts)
        return replace(self, codes=Codes.concat([self.codes, other.codes]), **columns)

    def take(self, indices: np.ndarray) -> "Nodes":
        columns = {name: column[indices] for name, column in self._get_columns().items()}
        return replace(self, codes=self.codes.take(indices), **columns)


@dataclass
class Events:
    """The rows of a table, in file order. A role that the table lacks is None."""

    codes: Codes
    split: np.ndarray  # int8: TRAIN, VALID, TEST or HISTORY_ONLY
    label: np.ndarray | None = None  # float32; a click rate where a row stands for many impressions
    labels: np.ndarray | None = None  # float32 [rows, labels], of the option `labels`; NaN where not observed
    weight: np.ndarray | None = None  # float32
    position: np.ndarray | None = None  # int32 codes
    user: np.ndarray | None = None  # int32 node indices
    session: np.ndarray | None = None  # int32 node indices
    item: np.ndarray | None = None  # int32 node indices
    time: np.ndarray | None = None  # int64: microseconds since 1970 UTC, or an ordinal time
    utc_offset: np.ndarray | None = None  # int16 minutes from UTC to local time; only with dates
    is_absent: np.ndarray | None = None  # bool [rows, row fields]: the history table lacked the column

    def __len__(self) -> int:
        return len(self.split)

    @property
    def is_trainable(self) -> np.ndarray:
        """The training rows, and the history from an earlier run."""
        return (self.split == TRAIN) | (self.split == HISTORY_ONLY)

    @property
    def outcomes(self) -> np.ndarray | None:
        """`labels` if there are several, or else `label`."""
        return self.label if self.labels is None else self.labels

    def get_arrays(self) -> dict[str, np.ndarray]:
        """All arrays but the codes, by name."""
        return {name: array for name, array in vars(self).items() if isinstance(array, np.ndarray)}

    def get_field_codes(
        self, nodes: dict[str, Nodes], mask: np.ndarray
    ) -> list[tuple[np.ndarray | Ragged, np.ndarray]]:
        """For each field of the schema, its codes, and how many rows of `mask` each entry represents."""
        return [
            (codes, np.bincount(getattr(self, role)[mask], minlength=len(nodes[role])))
            for role in ("user", "item")
            if role in nodes
            for codes in nodes[role].codes.split_fields()
        ] + [(codes, mask) for codes in self.codes.split_fields()]

    def hash_roles(self, roles: Iterable[str]) -> np.ndarray:
        """A hash of each row's values of those `roles` that exist."""
        hashes = np.zeros(len(self), np.uint64)
        for role in roles:
            if (array := self.outcomes if role == "label" else getattr(self, role)) is not None:
                for values in np.atleast_2d(array.T):
                    hashes = combine_hashes(hashes, values.view(np.int32) if values.dtype == np.float32 else values)
        return hashes

    def take(self, rows: np.ndarray) -> "Events":
        arrays = {name: np.asarray(array[rows]) for name, array in self.get_arrays().items()}
        return Events(self.codes.take(rows), **arrays)

    @staticmethod
    def concat(parts: Sequence["Events"]) -> "Events":
        """Rows that lack a role get label NaN, weight 1 and position MISSING."""
        if len(parts) == 1:
            return parts[0]
        defaults = {"label": np.nan, "labels": np.nan, "weight": 1, "position": MISSING, "is_absent": False}
        examples = {name: array for part in parts for name, array in part.get_arrays().items()}

        def get_array(part: Events, name: str) -> np.ndarray:
            array, example = getattr(part, name), examples[name]
            return np.full((len(part), *example.shape[1:]), defaults[name], example.dtype) if array is None else array

        arrays = {name: np.concatenate([get_array(part, name) for part in parts]) for name in examples}
        return Events(Codes.concat([part.codes for part in parts]), **arrays)
