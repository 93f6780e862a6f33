"""Loading a run for serving, and replacing it when its path holds another."""

import logging
import shutil
import tempfile
import threading
import zlib
from pathlib import Path

import numpy as np

from graphrec.data.dataset import Dataset
from graphrec.data.new_rows import get_input_columns
from graphrec.errors import InputError
from graphrec.evaluation.top_items import get_top_items
from graphrec.io.manifest import MANIFEST, get_artifact_files, read_manifest, verify_checksums
from graphrec.run import Run
from graphrec.serving.config import ServerConfig
from graphrec.serving.engine import Engine
from graphrec.serving.events import get_event_columns
from graphrec.serving.metrics import Metrics
from graphrec.serving.rows import NO_SAMPLE
from graphrec.serving.store import EventStore, open_store
from graphrec.training.stored import CHECKPOINT

logger = logging.getLogger(__name__)

type FileStates = frozenset[tuple[Path, int, int, int]]


def load_run(config: ServerConfig) -> tuple[Run, str]:
    """Return the verified run and its version.

    A run maps its files into memory, and overwriting one would crash the process. So it is opened from a copy,
    whose files stay mapped after their deletion.
    """
    read_manifest(config.run, "run")
    with tempfile.TemporaryDirectory(prefix="graphrec-", ignore_cleanup_errors=True) as directory:
        copy = Path(shutil.copytree(config.run.resolve(), Path(directory, "run"), ignore=lambda *_: [CHECKPOINT]))
        try:
            verify_checksums(copy)
            run = Run(copy, config.device, config.model)
        except InputError as error:
            raise InputError(str(error).replace(str(copy), str(config.run))) from None
        run.dataset.evaluation_sample = NO_SAMPLE  # Its text would be read from the copy on first use.
        _validate_scores(run, config.run)
        return run, f"{zlib.crc32((copy / MANIFEST).read_bytes()):08x}"


def _validate_scores(run: Run, path: Path) -> None:
    """Score a stored event, which also fills the caches. A scorer raises if its scores are not finite."""
    if not all(parameter.isfinite().all() for parameter in run.model.parameters()):
        raise InputError(f"{path} has weights that are not finite. Restore it from a copy, or train again.")
    run.warm_up()
    dataset, scorer = run.dataset, run.task.scorer
    if len(dataset) and dataset.schema.task == "ctr":
        scorer.predict(dataset.select(np.arange(1)))
    elif len(dataset):
        get_top_items(scorer, getattr(dataset.events, dataset.sequence_role)[:1], 1)


def validate_compatible(old: Engine, new: Engine) -> None:
    """Raise InputError if `new` would reject requests or stored events that `old` accepts."""

    def get_interface(engine: Engine) -> tuple[object, ...]:
        schema = engine.dataset.schema
        return schema.task, [schema.roles.get(role) for role in ("user", "session", "item", "time")]

    def get_required_columns(dataset: Dataset) -> set[tuple[str, str]]:
        columns = {"predict": get_input_columns(dataset.schema, False, False), "events": get_event_columns(dataset)}
        return {(route, name) for route in columns.keys() & old.schemas.keys() for name in columns[route][0]}

    hint = "Restart the server to change its interface."
    if get_interface(old) != get_interface(new):
        raise InputError(f"It has another task, or other columns of users, sessions, items or times. {hint}")
    if old.log is not None and new.log is None:
        raise InputError(f"{new.obstacles['events']} {hint}")
    for route, column in sorted(get_required_columns(new.dataset) - get_required_columns(old.dataset)):
        raise InputError(f"It requires the further column {column!r} in /{route}. {hint}")


class RunReloader:
    """Holds the current engine. Requests that have started keep the engine that validated them."""

    def __init__(self, config: ServerConfig, metrics: Metrics) -> None:
        self.config, self.metrics, self.is_update_refused = config, metrics, False
        self._store: EventStore | None = None
        self._loaded_states = self._polled_states = self._read_file_states()
        self.engine = self._load_engine()
        if config.store and self.engine.log is None:
            raise InputError(f"`store` has no effect. {self.engine.obstacles['events']}")

    def poll_until_stopped(self, stop: threading.Event) -> None:
        while not stop.wait(self.config.poll_interval):
            self.poll()

    def poll(self) -> None:
        """Load a changed run once its files are the same in two consecutive polls."""
        previous, self._polled_states = self._polled_states, self._read_file_states()
        if not previous == self._polled_states != self._loaded_states:
            return
        self._loaded_states = self._polled_states
        try:
            engine = self._load_engine()
            validate_compatible(self.engine, engine)
        except Exception as error:  # A damaged file can raise anything.
            self.is_update_refused = True
            logger.error(f"Refused the run in {self.config.run}, and still serving {self.engine.version}: {error}")
        else:
            self.engine, self.is_update_refused = engine, False
            logger.info(f"Serving version {engine.version} from {self.config.run.resolve()}")
        self.metrics.run_loads.labels("refused" if self.is_update_refused else "loaded").inc()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()

    def _load_engine(self) -> Engine:
        return Engine(*load_run(self.config), self.config, self._get_store, self.metrics)

    def _get_store(self) -> EventStore:
        """A run that accepts no events gets no store."""
        if self._store is None:
            self._store = open_store(self.config.run, self.config.store, durable=self.config.check_durability)
        return self._store

    def _read_file_states(self) -> FileStates:
        try:
            directory = self.config.run.resolve()
            paths = [path for path in {directory / MANIFEST, *get_artifact_files(directory)} if path.exists()]
            return frozenset((path, (x := path.stat()).st_ino, x.st_size, x.st_mtime_ns) for path in paths)
        except (OSError, RuntimeError, TypeError):  # The run is being replaced, or its manifest is damaged.
            return frozenset()
