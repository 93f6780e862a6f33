"""Row filters of a build: k-core filtering and deduplication."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from graphrec.data import names
from graphrec.data.column_store import ColumnStore
from graphrec.data.events import NODE_ROLES, Columns
from graphrec.data.parsing import combine_hashes
from graphrec.data.schema import Schema
from graphrec.data.times import HOUR
from graphrec.errors import InputError
from graphrec.io.read import UNNAMED

MAX_TABLE_COPIES = 10
MIN_COPY_ROWS = 100  # a shorter block may repeat by chance
SAMPLE_ROWS = 100_000


def find_k_core(by_role: Columns, k: int, known_ids: Mapping[str, pl.Series]) -> np.ndarray:
    """The rows whose user and item have `k` events each. `known_ids` had them in an earlier build."""
    roles = ["user" if "user" in by_role else "session", "item"]
    if not by_role.keys() >= set(roles):
        raise InputError("`k_core` needs a user and an item column. Name them with `user` and `item`.")
    groups = {role: by_role[role].get_group_ids() for role in roles}
    is_known = {role: by_role[role].to_series().is_in(ids.implode()).to_numpy() for role, ids in known_ids.items()}
    mask = np.ones(len(groups["item"]), bool)
    while True:
        has_enough = [(np.bincount(ids, mask)[ids] >= k) | is_known.get(role, False) for role, ids in groups.items()]
        if (is_core := np.logical_and.reduce(has_enough))[mask].all():
            return mask
        mask &= is_core


def get_content_columns(table: ColumnStore, schema: Schema) -> list[str]:
    """The columns without row ids, which differ between copies of a row."""
    return [
        name
        for name in table.columns
        if name in schema.roles.values()
        or not (name.startswith(UNNAMED) or names.normalize_name(name) in names.ROW_ID_NAMES)
    ]


def find_first_table_copy(table: ColumnStore, columns: Sequence[str]) -> np.ndarray:
    """All rows, or the first copy if the table is a block of mostly distinct rows that was given repeatedly."""
    rows = np.arange(len(table))
    for copy_count in range(MAX_TABLE_COPIES, 1, -1):
        size, remainder = divmod(len(table), copy_count)
        if remainder or size < MIN_COPY_ROWS:
            continue
        blocks = rows.reshape(copy_count, size)
        selections = (blocks[:, :MIN_COPY_ROWS].ravel(), rows)  # the small one rejects nearly every table
        hashes = (table.hash_values(name, subset).reshape(copy_count, -1) for subset in selections for name in columns)
        if all((copies == copies[0]).all() for copies in hashes):
            distinct_count = np.count_nonzero(find_first_duplicates(table, columns) == rows)
            return rows < (size if distinct_count >= size / 2 else len(table))
    return np.ones(len(table), bool)


def find_first_duplicates(table: ColumnStore, columns: Sequence[str], hashes: np.ndarray | None = None) -> np.ndarray:
    """For each row, the first row that equals it in `hashes` and in `columns`."""
    first_rows = np.arange(len(table))
    rows = first_rows.copy()  # those that may have a duplicate
    if hashes is not None:
        rows, hashes = _select_duplicated(rows, hashes)
    # Columns of high cardinality come first, so that most rows are ruled out early.
    for count, name in enumerate(sorted(columns, key=table.get_byte_count, reverse=True), 1):
        if not len(rows):
            break
        hashes = combine_hashes(0 if hashes is None else hashes, table.hash_values(name, rows))
        if count % 4 == 0 or count == len(columns):
            rows, hashes = _select_duplicated(rows, hashes)
    if hashes is not None:
        _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        first_rows[rows] = rows[first][inverse]
    return first_rows


def _select_duplicated(rows: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(hashes)
    later: np.ndarray = ordered[1:]
    is_repeated: np.ndarray = later == ordered[:-1]
    repeated = pl.Series(later[is_repeated])
    mask = pl.Series(hashes).is_in(repeated.implode()).to_numpy() if len(repeated) else np.zeros(len(rows), bool)
    return rows[mask], hashes[mask]


def hash_instants(by_role: Columns, roles: Sequence[str], time: np.ndarray) -> np.ndarray:
    """A hash of each row's time and its values of `roles`. An anonymous row equals no other row."""
    hashes = combine_hashes(0, time)
    for seed, role in enumerate([role for role in roles if role in by_role], 1):
        column = by_role[role]
        hashes += combine_hashes(seed, column.hashes)[column.index]
        if role == "user" and column.is_empty.any():
            anonymous = np.flatnonzero(column.is_empty[column.index])
            hashes[anonymous] = combine_hashes(hashes[anonymous], anonymous)
    return hashes


def identifies_events(by_role: Columns, schema: Schema, time: np.ndarray) -> bool:
    """Whether rows with equal ids and times are one event. With coarse times, equal click rows are not."""
    if schema.task != "ctr":
        return True
    if not by_role.keys() >= {"user", "item"}:
        return False
    if schema.has_timestamps:
        return bool((time % HOUR).any())
    sample = {role: by_role[role].take(np.arange(min(len(time), SAMPLE_ROWS))) for role in ("user", "item")}
    instants, events = (hash_instants(sample, roles, time[:SAMPLE_ROWS]) for roles in (["user"], NODE_ROLES))
    return pl.Series(instants).n_unique() >= 0.99 * pl.Series(events).n_unique()


def has_high_cardinality(table: ColumnStore, columns: Sequence[str], first_rows: np.ndarray) -> bool:
    """Whether rows are rarely equal by chance: there are more combinations of values than rows, and many occur."""
    rows = np.flatnonzero(first_rows == np.arange(len(table)))
    cardinalities = [pl.Series(table.hash_values(name, rows[:SAMPLE_ROWS])).n_unique() for name in columns]
    return len(rows) >= 0.1 * len(table) and bool(np.log(cardinalities).sum() > np.log(len(table)))
