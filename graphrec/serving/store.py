"""Durable stores of events. Each maps a key, the id of a user or session, to a set of rows in order of arrival."""

import hashlib
import os
import sqlite3
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from graphrec.errors import InputError
from graphrec.extras import require
from graphrec.io.manifest import get_artifact_type
from graphrec.serving.config import get_absolute_path

TIMEOUT = 5.0  # Seconds, for a lock or a reply.


class StoreError(OSError):
    """The store is unreachable, locked or full."""


class Record(NamedTuple):
    key: str
    row: str  # Canonical JSON, so that equal events have equal text.


class EventStore(ABC):
    """Safe to share among threads, and its storage among processes. Every method may raise `StoreError`."""

    @abstractmethod
    def add(self, records: Sequence[Record]) -> list[bool]:
        """Store all records or none, durably, and return which ones were not stored before."""

    @abstractmethod
    def read(self, keys: Sequence[str], limit: int) -> list[list[str]]:
        """Return the latest `limit` rows of each key, oldest first."""

    @abstractmethod
    def read_all(self) -> list[Record]:
        """Return all records, oldest first."""

    @abstractmethod
    def remove(self, records: Sequence[Record]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class SQLiteStore(EventStore):
    SCHEMA = """
        CREATE TABLE IF NOT EXISTS events (id INTEGER PRIMARY KEY, key TEXT, digest BLOB UNIQUE, row TEXT);
        CREATE INDEX IF NOT EXISTS events_by_key ON events (key);
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            path.touch(0o600)  # SQLite gives its other files the same mode.
            # With a connection of their own, reads never wait for a commit's fsync.
            self._writer, self._reader = ((self._connect(), threading.Lock()) for _ in range(2))
            self._writer[0].executescript(self.SCHEMA)
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot open the event store {path}: {error}. Choose another `store`.") from None

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, timeout=TIMEOUT, check_same_thread=False)
        try:
            for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
                connection.execute(f"PRAGMA {pragma}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    @contextmanager
    def _open_transaction(self, write: bool) -> Iterator[sqlite3.Connection]:
        connection, lock = self._writer if write else self._reader
        try:
            with lock, connection:
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield connection
        except sqlite3.Error as error:
            raise StoreError(f"The event store failed: {error}.") from None

    def add(self, records: Sequence[Record]) -> list[bool]:
        statement = "INSERT OR IGNORE INTO events (key, digest, row) VALUES (?, ?, ?)"
        with self._open_transaction(write=True) as connection:
            return [connection.execute(statement, (key, _hash_row(row), row)).rowcount > 0 for key, row in records]

    def read(self, keys: Sequence[str], limit: int) -> list[list[str]]:
        statement = "SELECT row FROM events WHERE key = ? ORDER BY id DESC LIMIT ?"
        with self._open_transaction(write=False) as connection:
            return [[row for (row,) in connection.execute(statement, (key, limit))][::-1] for key in keys]

    def read_all(self) -> list[Record]:
        with self._open_transaction(write=False) as connection:
            return list(map(Record._make, connection.execute("SELECT key, row FROM events ORDER BY id")))

    def remove(self, records: Sequence[Record]) -> None:
        for start in range(0, len(records), 10_000):  # Short transactions let a running server write in between.
            digests = [(_hash_row(row),) for _, row in records[start : start + 10_000]]
            with self._open_transaction(write=True) as connection:
                connection.executemany("DELETE FROM events WHERE digest = ?", digests)
        connection, lock = self._writer
        with lock:  # The write-ahead log still holds the deleted rows.
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        for connection, lock in (self._reader, self._writer):
            with lock:
                connection.close()


def _hash_row(row: str) -> bytes:
    return hashlib.blake2b(row.encode(), digest_size=16).digest()


class RedisStore(EventStore):
    """One sorted set per key, in Redis or Valkey. A row's score is its arrival number."""

    PREFIX, COUNTER = "graphrec:events:", "graphrec:counter"

    def __init__(self, url: str, durable: bool) -> None:
        self._redis = require("redis", "serve")
        try:
            self._client = self._redis.Redis.from_url(
                url, decode_responses=True, socket_timeout=TIMEOUT, socket_connect_timeout=TIMEOUT
            )
            self._client.ping()
        except (ValueError, TypeError, self._redis.RedisError) as error:
            # A parser's message may quote a part of the password.
            cause = error if isinstance(error, self._redis.RedisError) else "the URL is invalid"
            raise InputError(f"Cannot connect to the event store: {str(cause).rstrip('.')}. Check `store`.") from None
        if durable:
            self._validate_durability()

    def _validate_durability(self) -> None:
        try:
            settings = self._client.config_get("append*") | self._client.config_get("maxmemory*")
        except self._redis.ResponseError:  # CONFIG is disabled.
            settings = {}
        can_evict = settings.get("maxmemory") != "0" and settings.get("maxmemory-policy", "").startswith("allkeys")
        if (settings.get("appendonly"), settings.get("appendfsync")) != ("yes", "always") or can_evict:
            raise InputError(
                "The Redis server may lose acknowledged events. Configure it with 'appendonly yes', "
                "'appendfsync always' and 'maxmemory-policy noeviction', or pass `check_durability=false`."
            )

    @contextmanager
    def _open_pipeline(self, transaction: bool) -> Iterator[Any]:
        try:
            with self._client.pipeline(transaction) as pipeline:
                yield pipeline
        except self._redis.RedisError as error:  # The message of a failed pipeline quotes its command.
            raise StoreError(f"The event store failed: {type(error).__name__}.") from None

    def add(self, records: Sequence[Record]) -> list[bool]:
        with self._open_pipeline(transaction=True) as pipeline:
            start = self._client.incrby(self.COUNTER, len(records)) - len(records)
            for number, (key, row) in enumerate(records, start):
                pipeline.zadd(self.PREFIX + key, {row: number}, nx=True)
            return list(map(bool, pipeline.execute()))

    def read(self, keys: Sequence[str], limit: int) -> list[list[str]]:
        with self._open_pipeline(transaction=False) as pipeline:
            for key in keys:
                pipeline.zrange(self.PREFIX + key, -limit, -1)
            return pipeline.execute()

    def read_all(self) -> list[Record]:
        with self._open_pipeline(transaction=False) as pipeline:
            # Later arrivals are left out, or a scan could return an event without an earlier one.
            stop = int(self._client.get(self.COUNTER) or 0)
            names = list(set(self._client.scan_iter(f"{self.PREFIX}*", 1000)))
            for name in names:
                pipeline.zrangebyscore(name, "-inf", f"({stop}", withscores=True)
            sets = zip(names, pipeline.execute(), strict=True)
        numbered = sorted((number, name, row) for name, rows in sets for row, number in rows)
        return [Record(name.removeprefix(self.PREFIX), row) for _, name, row in numbered]

    def remove(self, records: Sequence[Record]) -> None:
        with self._open_pipeline(transaction=False) as pipeline:
            for key, row in records:
                pipeline.zrem(self.PREFIX + key, row)
            pipeline.execute()

    def close(self) -> None:
        self._client.close()


def open_store(run: Path, location: str | Path | None, create: bool = True, durable: bool = False) -> EventStore:
    """Open a Redis URL, or a SQLite file given as a path or as `sqlite:///PATH`.

    Args:
        durable: Refuse a Redis server whose settings let it lose acknowledged writes.
    """
    location = str(location or os.environ.get("GRAPHREC_STORE") or f"{run}.events.sqlite")
    if location.startswith(("redis://", "rediss://", "unix://")):
        return RedisStore(location, durable)
    if "://" in (location := location.removeprefix("sqlite:///")):
        raise InputError(
            "`store` must be a file, or a URL that starts with sqlite:///, redis://, rediss:// or unix://."
        )
    path = get_absolute_path(location)
    for directory in path.resolve().parents:
        if get_artifact_type(directory) == "run":
            raise InputError(f"{path} is inside the run {directory}. Choose a `store` that outlasts the run.")
    if not (create or path.exists()):
        raise InputError(f"There is no event store {path}. Give the run's path as it was served, or name the `store`.")
    return SQLiteStore(path)
