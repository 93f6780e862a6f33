"""Export and deletion of stored events. They need no running server, and do not disturb one."""

import itertools
import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.io.formats import split_suffix
from graphrec.io.manifest import read_manifest
from graphrec.io.storage import atomic_write
from graphrec.io.text import to_text
from graphrec.io.write import FORMULA_ID, validate_table_path, write_table
from graphrec.serving.config import get_absolute_path
from graphrec.serving.events import EventLog, find_event_obstacle, get_event_columns, load_rows
from graphrec.serving.store import Record, open_store

logger = logging.getLogger(__name__)

CHUNK_SIZE = 65_536


def export_events(
    run: str | Path, out: str | Path | None = None, store: str | Path | None = None, overwrite: bool = False
) -> pd.DataFrame:
    """Return the stored events that the run's history lacks, as text in order of arrival, and write them to `out`."""
    if out is not None:
        validate_table_path(out)
    with _open_log(run, store) as log:
        records, is_in_run = _read_records(log)
    chunks = itertools.batched((row for _, row in itertools.compress(records, ~is_in_run)), CHUNK_SIZE)
    required, optional = get_event_columns(log.dataset)
    frames = [pl.DataFrame(load_rows(chunk), infer_schema_length=None) for chunk in chunks]
    table = pl.concat([pl.DataFrame(schema=dict.fromkeys(required, pl.String)), *frames], how="diagonal")
    table = table.select(table[name].replace("", None) for name in [*required, *optional] if name in table)
    if (weight := log.dataset.schema.roles.get("weight")) and weight not in required:
        table = table.with_columns(table[weight].fill_null("1") if weight in table else pl.lit("1").alias(weight))
    if out is not None:
        _validate_no_formulas(table, Path(out))
        with atomic_write(out, overwrite, input_paths=[run, getattr(log.store, "path", None)]) as path:
            write_table([table], path, formulas=None)
        logger.info(f"Wrote {len(table):,} events to {out}. The run already holds {is_in_run.sum():,} others.")
    return table.to_pandas()


def prune_events(run: str | Path, store: str | Path | None = None) -> int:
    """Delete the stored events that the run's history holds, and return their count."""
    with _open_log(run, store) as log:
        records, is_in_run = _read_records(log)
        log.store.remove(list(itertools.compress(records, is_in_run)))
    return int(is_in_run.sum())


def delete_events(run: str | Path, user: object, store: str | Path | None = None) -> int:
    """Delete the stored events of one user, and return their count. The run itself is not changed."""
    with _open_log(run, store) as log:
        return log.delete_user(to_text(user))


def _validate_no_formulas(table: pl.DataFrame, path: Path) -> None:
    """Escaping such a value would change what a run trains on."""
    for column in table if split_suffix(path)[0] not in (".parquet", ".feather", ".jsonl") else ():
        if column.str.contains(FORMULA_ID).any():
            raise InputError(
                f"Column {column.name!r} holds text that a spreadsheet would run as a formula. End `out` in .parquet."
            )


@contextmanager
def _open_log(run: str | Path, store: str | Path | None) -> Iterator[EventLog]:
    path = get_absolute_path(run)
    read_manifest(path, "run")
    dataset = Dataset.open(path / "data")
    if obstacle := find_event_obstacle(dataset):
        raise InputError(obstacle)
    with closing(open_store(path, store, create=False)) as opened:
        yield EventLog(dataset, opened)


def _read_records(log: EventLog) -> tuple[list[Record], np.ndarray]:
    """Return all records, and which of them the run's history holds."""
    records = log.store.read_all()
    masks = [log.find_in_run(chunk) for chunk in itertools.batched(records, CHUNK_SIZE)]
    return records, np.concatenate([np.zeros(0, bool), *masks])
