"""From encoded columns to the `FieldValues` of a batch."""

import numpy as np
import torch
from torch import Tensor

from graphrec.data.columns import Codes, Ragged
from graphrec.data.dataset import Dataset
from graphrec.graph import FieldValues, RaggedCodes

MAX_PADDED_LENGTH = 16  # Longer lists are padded only if that at most quadruples their size.


def gather_values(*tables: tuple[Codes, np.ndarray]) -> FieldValues:
    """Gather the rows of each `(codes, rows)` pair, side by side."""
    single = np.concatenate([codes.single_rows[rows] for codes, rows in tables], axis=1, dtype=np.int64)
    multi = [_gather_lists(lists, rows) for codes, rows in tables for lists in codes.multi]
    return FieldValues(torch.from_numpy(single), multi)


def gather_row_values(dataset: Dataset, rows: np.ndarray) -> FieldValues:
    """Gather all fields of these events: the user's, the item's and their own."""
    roles = [role for role in ("user", "item") if role in dataset.nodes]
    entities = [(dataset.nodes[role].codes, getattr(dataset.events, role)[rows]) for role in roles]
    return gather_values(*entities, (dataset.events.codes, rows))


def gather_row_levels(dataset: Dataset, rows: np.ndarray) -> FieldValues:
    """`gather_row_values` with only the first code of each text and vector, for many rows at once."""
    events, tables = dataset.events, []
    for role in (*(role for role in ("user", "item") if role in dataset.nodes), "row"):
        codes, index = (
            (events.codes, rows) if role == "row" else (dataset.nodes[role].codes, getattr(events, role)[rows])
        )
        fields = [field for field in dataset.schema.fields if field.entity_type == role][codes.single.shape[1] :]
        multi = [_get_first_codes(x) if field.content else x for field, x in zip(fields, codes.multi, strict=True)]
        tables.append((Codes(codes.single, multi), index))
    return gather_values(*tables)


def _get_first_codes(lists: Ragged) -> Ragged:
    return Ragged(np.arange(len(lists.offsets)), np.minimum.reduceat(lists.values, lists.offsets[:-1]))


def _gather_lists(lists: Ragged, rows: np.ndarray) -> Tensor | RaggedCodes:
    lengths = lists.offsets[rows + 1] - lists.offsets[rows]
    if lengths.max(initial=0) <= max(MAX_PADDED_LENGTH, 4 * lengths.sum() / max(len(rows), 1)):
        return torch.from_numpy(lists.to_padded(rows)).long()
    selected = lists.take(rows)
    return RaggedCodes(torch.from_numpy(selected.values).long(), torch.from_numpy(selected.offsets))
