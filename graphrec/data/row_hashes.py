"""Hashes of encoded rows, by which a later run recognizes a row however its file writes it."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from graphrec.codes import UNSEEN
from graphrec.data.columns import Events, Nodes, Ragged
from graphrec.data.parsing import combine_hashes
from graphrec.data.schema import Schema

CHUNK_ROWS = 1 << 16
MIN_DISTINCT_FRACTION = 0.5


@dataclass
class RowHashes:
    """The rows that one run trained on."""

    field_sizes: list[int]  # its `Encoder.sizes`
    hashes: np.ndarray  # uint64


def hash_rows(events: Events, nodes: dict[str, Nodes], schema: Schema, field_sizes: list[int]) -> np.ndarray:
    """A hash of each row's time, ids and row fields, as encoded with vocabularies of `field_sizes`.

    Vocabularies only grow, so a code beyond an earlier size was UNSEEN then.
    """
    sizes = {field.name: size for field, size in zip(schema.fields, field_sizes, strict=True)}
    roles = [role for role in ("user", "item") if role in nodes]
    fields = [schema.get_fields(role)[0] for role in roles] + schema.get_fields("row")  # type: ignore[arg-type]
    result = np.empty(len(events), np.uint64)
    for rows in np.array_split(np.arange(len(events)), len(events) // CHUNK_ROWS + 1):
        chunk = events.take(rows)
        hashes = combine_hashes(0, np.zeros(len(rows)) if chunk.time is None else chunk.time)
        id_codes = [nodes[role].codes.single[getattr(chunk, role), 0] for role in roles]
        for field, codes in zip(fields, [*id_codes, *chunk.codes.split_fields()], strict=True):
            values = codes.values if isinstance(codes, Ragged) else codes
            values = np.where(values < sizes[field.name], values, UNSEEN)
            if isinstance(codes, Ragged):
                values = np.add.reduceat(combine_hashes(0, values), codes.offsets[:-1])
            hashes = combine_hashes(hashes, values)
        result[rows] = hashes
    return result


def are_mostly_distinct(hashes: np.ndarray) -> bool:
    """If not, rows are equal by chance: a match identifies no row, and no single row can be memorized."""
    return pl.Series(hashes).n_unique() >= MIN_DISTINCT_FRACTION * len(hashes)
