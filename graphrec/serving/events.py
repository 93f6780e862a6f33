"""The stored events as one run reads them."""

import itertools
import json
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
import polars as pl
from pydantic_core import from_json

from graphrec.data.columns import Events
from graphrec.data.dataset import Dataset
from graphrec.data.new_rows import get_input_columns
from graphrec.data.parsing import normalize_ids
from graphrec.errors import InputError
from graphrec.serving.rows import Row, encode_rows, find_returns
from graphrec.serving.store import EventStore, Record

UNLIMITED = 2**62
MAX_SKIPPED_EVENTS = 16
MIN_DISTINCT_PAIRS = 0.99  # The fraction from which a user and an item identify an event that has no time.
LOSS_ROLES = ("weight", "position")  # Stored for training; no history reads them.


def find_event_obstacle(dataset: Dataset) -> str | None:
    """Return why the run accepts no events, or None if it does."""
    if not dataset.has_interactions:
        return "This run reads no histories, because it was trained without a user and an item column."
    if "time" in dataset.schema.roles:
        return None
    pairs = pl.Series(dataset.events.hash_roles([dataset.sequence_role, "item"]))
    if pairs.n_unique() >= MIN_DISTINCT_PAIRS * len(pairs):
        return None
    return "This run's users repeat items, so events need times to be told from retries. Train with a time column."


def get_event_columns(dataset: Dataset) -> tuple[list[str], list[str]]:
    """Return the required and the optional columns of an event."""
    required, optional = get_input_columns(dataset.schema, labeled=False, history=True)
    # An empty cell is invalid in these, so they could not be absent from only some events.
    needed = [dataset.schema.roles[role] for role in ("utc_offset", "impressions") if role in dataset.schema.roles]
    return [*required, *needed], [name for name in optional if name not in needed]


def load_rows(texts: Iterable[str]) -> list[Row]:
    return from_json(f"[{','.join(texts)}]")


class EventLog:
    def __init__(self, dataset: Dataset, store: EventStore) -> None:
        self.dataset, self.store, roles = dataset, store, dataset.schema.roles
        self.has_derived_sessions = dataset.sequence_role not in roles  # Their ids are `user@start`.
        self.key_role = "user" if self.has_derived_sessions else dataset.sequence_role
        self.key_column = roles[self.key_role]
        self.required_columns, optional = get_event_columns(dataset)
        self._history_columns = {*self.required_columns, *optional} - {roles.get(role) for role in LOSS_ROLES}
        self._identity_roles = [self.key_role, "item", "label", *(["time"] if "time" in roles else [])]

    @staticmethod
    def get_key(identifier: str) -> str:
        """Ids that any run takes for equal have the same key."""
        return identifier.strip().removesuffix(".0")

    def get_sequence_key(self, sequence_id: str) -> str:
        return self.get_key(sequence_id.rsplit("@", 1)[0] if self.has_derived_sessions else sequence_id)

    def add(self, rows: Sequence[Row]) -> list[bool]:
        """Store rows that `encode_rows` accepts, and return which ones are new."""
        texts = (json.dumps(row, ensure_ascii=False, separators=(",", ":"), sort_keys=True) for row in rows)
        keys = (self.get_key(row[self.key_column]) for row in rows)
        return self.store.add(list(map(Record, keys, texts)))

    def read(self, keys: Iterable[str], limit: int) -> dict[str, list[Row]]:
        """Return the rows of those keys that have any. The empty key is that of anonymous rows."""
        keys = [key for key in set(keys) if key]
        return {key: load_rows(texts) for key, texts in zip(keys, self.store.read(keys, limit), strict=True) if texts}

    def encode_history(self, rows: Sequence[Row], skip_invalid: bool) -> tuple[Dataset | None, int]:
        """Return the events to append to the run's, and how many rows were skipped as invalid.

        Rows that were valid when they arrived can be invalid together, or for a later run.
        """
        rows = list(itertools.compress(rows, ~find_returns(self.dataset, rows)))
        row_count = len(rows)
        while rows and row_count - len(rows) <= MAX_SKIPPED_EVENTS:
            invalid_rows: list[int] = []
            try:
                new = self._encode(rows, invalid_rows)
            except InputError:
                if not (skip_invalid and invalid_rows):
                    raise
                del rows[invalid_rows[0]]
                continue
            if "time" not in new.schema.roles:  # Otherwise an event replaces the run's copy by its time.
                new = new.select(~self._find_in_run(new.events))
            return new.drop_duplicates() if new.schema.drops_duplicates else new, row_count - len(rows)
        return None, row_count

    def _encode(self, rows: Sequence[Row], invalid_rows: list[int]) -> Dataset:
        """On an InputError, `invalid_rows` receives the index of the row that it names."""

        def format_location(row: int) -> str:
            invalid_rows.append(row)
            return "a stored event"

        columns = self._history_columns
        rows = [row if row.keys() <= columns else {name: row[name] for name in columns & row.keys()} for row in rows]
        return encode_rows(self.dataset, rows, format_location, self.dataset.next_order)

    def find_in_run(self, records: Sequence[Record]) -> np.ndarray:
        """Return which records the run's own history holds, or would leave out."""
        rows = load_rows(row for _, row in records)
        try:
            return self._find_in_run(self._encode(rows, []).events) | find_returns(self.dataset, rows)
        except InputError:
            half = len(records) // 2
            parts = [records[:half], records[half:]]
            return np.concatenate([self.find_in_run(part) for part in parts]) if half else np.zeros(1, bool)

    def _find_in_run(self, events: Events) -> np.ndarray:
        hashes = events.hash_roles(self._identity_roles)
        return self._run_hashes.searchsorted(hashes, "right") > self._run_hashes.searchsorted(hashes)

    @cached_property
    def _run_hashes(self) -> np.ndarray:
        return np.sort(self.dataset.events.hash_roles(self._identity_roles))

    def delete_user(self, user: str) -> int:
        """Delete the events of a user, or of a session if the run has no users, and return their count."""
        role, key = "user" if "user" in self.dataset.schema.roles else "session", self.get_key(user)
        if role == self.key_role:
            records = [Record(key, row) for row in self.store.read([key], UNLIMITED)[0]]
        else:
            records = self.store.read_all()
        column = self.dataset.schema.roles[role]
        ids = pl.Series([user, *(row.get(column, "") for row in load_rows(row for _, row in records))])
        ids = normalize_ids(ids.str.strip_chars(), self.dataset.nodes[role].id_format)
        deleted = [record for record, is_match in zip(records, ids[1:] == ids[0], strict=True) if is_match]
        self.store.remove(deleted)
        return len(deleted)
