"""A trained model, ready to use."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa

from graphrec.console import format_metrics
from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.data.incremental import append_events
from graphrec.data.item_updates import update_items
from graphrec.data.latest_values import LatestRows
from graphrec.data.names import deduplicate_columns
from graphrec.errors import InputError
from graphrec.evaluation.comparison import EvaluatedRun, compare_runs
from graphrec.evaluation.contributions import ContributionColumns
from graphrec.evaluation.diagnosis import compute_segment_metrics, log_drift
from graphrec.evaluation.intervals import evaluate_with_intervals
from graphrec.evaluation.recommender import Items, find_similar_items, is_exact_faster, recommend
from graphrec.evaluation.scorer import Scorer
from graphrec.evaluation.top_items import get_top_items
from graphrec.io.manifest import read_manifest
from graphrec.io.source import Source, Sources, to_source_list
from graphrec.io.storage import atomic_write
from graphrec.models import MODELS
from graphrec.settings import validate_config, validate_keys
from graphrec.tasks import Task
from graphrec.training.config import ModelReference
from graphrec.training.device import select_device
from graphrec.training.isolation import isolate_state
from graphrec.training.stored import StoredRun

if TYPE_CHECKING:
    from graphrec.explain import Explanation

logger = logging.getLogger(__name__)

READ_OPTIONS = ("sep", "encoding", "no_header", "decimal", "time_format")


class Run:
    """What `graphrec.train` and `graphrec.load` return. It pickles as its path.

    Args:
        model: The class of a user-defined model.
        reading: Any of `READ_OPTIONS`. By default, new tables are read like the training table.

    Attributes:
        name, config, model: The model's name, its config and its PyTorch module.
        settings: The flat model and trainer settings.
        metrics: On the held-out rows, as measured when training ended.
        epochs: The training log.
    """

    @isolate_state()
    def __init__(
        self, path: str | Path, device: str | None = None, model: ModelReference | None = None, **reading: Any
    ) -> None:
        validate_keys(reading, READ_OPTIONS, "a stored run")
        self.path = Path(path)
        self._reopen = partial(Run, self.path.absolute(), device, model, **reading)
        self.stored = stored = StoredRun.open(self.path, select_device(device), model)
        self.task, self.model, self.dataset = stored.task, stored.task.model, stored.task.dataset
        self.name, self.metrics, self.epochs = stored.manifest["model"], stored.manifest["metrics"], stored.training_log
        self.config, self.settings = stored.config.model, stored.config.to_settings()
        self.dataset.config = self.dataset.config.merge(validate_config(DataConfig, reading))
        self.dataset.schema.set_time_format(reading.get("time_format"))

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reopen, ()

    def __repr__(self) -> str:
        return f"{self.name} run in {self.path}: {format_metrics(self.metrics)}"

    @isolate_state(uses_rng=False)
    def evaluate(
        self, table: Sources | None = None, by: str | None = None, against: "Run | str | Path | None" = None
    ) -> Any:
        """Return a dict of metrics for the held-out rows or a labeled table; with `by`, a DataFrame of segments.

        `<metric>_ci_lower` and `<metric>_ci_upper` bound each 95% interval. The metrics from before a refit have none.
        `against` adds another run's metrics on the same rows, each `<metric>_difference` from them, and `is_worse`.
        """
        if against is not None:
            if by is not None:
                raise InputError("`against` compares all rows. Leave out `by`.")
            return self._compare(table, against if isinstance(against, Run) else self._open_similar(against))
        if table is None and self.stored.is_refitted and self.metrics:
            if by is not None:
                raise InputError(f"{self.path} was refitted on all its rows, so `by` needs a new labeled table.")
            logger.info("Metrics of the rows that were held out, by the model from before the refit.")
            return self.metrics | {"before_refit": True}
        task, rows = self.get_evaluation_rows(table)
        if by is None:
            logger.info(f"Metrics of {self.stored.describe_rows(task, rows)}.")
            return evaluate_with_intervals(task.evaluator, rows)
        segments, used_rows = compute_segment_metrics(task.evaluator, rows, by)
        is_sample = table is not None and len(used_rows) < len(rows)
        segments.attrs["rows"] = "a sample of " * is_sample + self.stored.describe_rows(task, used_rows)
        logger.info(f"Segments of {segments.attrs['rows']}.")
        return segments

    @isolate_state(uses_rng=False)
    def get_evaluation_rows(self, table: Sources | None = None) -> tuple[Task, np.ndarray]:
        """Return the task and the rows that `evaluate` and `explain` use."""
        if table is not None:
            new = self.dataset.encode(table, labeled=True)
            dataset = append_events(self.dataset, new)
            return self.task.with_dataset(dataset), np.arange(len(dataset) - len(new), len(dataset))
        if not len(self.stored.evaluation_rows):
            raise InputError(f"{self.path} has no held-out rows. Pass a labeled table.")
        return self.task, self.stored.evaluation_rows

    @isolate_state(uses_rng=False)
    def predict(
        self, table: Sources, history: Sources | None = None, items: Source | None = None, contributions: bool = False
    ) -> pd.DataFrame:
        """Return the rows of `table`, in order and unchanged, with the model's columns added.

        `contributions` adds the terms of a click model's logit: a base, and one for each field and kept pair.
        """
        if not isinstance(table, pd.DataFrame):
            chunks = self.predict_batches(table, history, items, contributions)
            return pd.concat((chunk.to_pandas(integer_object_nulls=True) for chunk in chunks), ignore_index=True)
        run = self._with_item_attributes(items)
        events = run._encode_history(history)
        new = (events or run.dataset).encode(table, labeled=False)
        scorer = run.task.scorer.with_history(events, getattr(new.events, new.sequence_role))
        if len(new) > 1:  # A single row is an online request, whose latency the drift report would double.
            log_drift([new.compute_drift(new)])
        columns = self._predict_columns(scorer, new, table.columns, contributions)
        return (
            pd.concat([table, pd.DataFrame(columns, table.index)], axis=1) if contributions else table.assign(**columns)
        )

    def predict_batches(
        self, table: Sources, history: Sources | None = None, items: Source | None = None, contributions: bool = False
    ) -> Iterator[pa.Table]:
        """Yield the result of `predict` in chunks, then log the counts of unseen and missing values."""
        run, drift_tables = self._with_item_attributes(items), []
        scorer = run.task.scorer.with_history(run._encode_history(history))
        for rows, new in scorer.dataset.read_batches(table):
            with isolate_state(uses_rng=False):
                columns = self._predict_columns(scorer, new, rows.column_names, contributions)
            drift_tables.append(new.compute_drift(new))
            yield pa.table([*rows.columns, *columns.values()], [*rows.column_names, *columns])
        log_drift(drift_tables)

    def _predict_columns(
        self, scorer: Scorer, new: Dataset, existing_names: Iterable[object], contributions: bool
    ) -> dict[str, Any]:
        columns = self._contribution_columns.predict(scorer, new) if contributions else scorer.predict(new)
        return deduplicate_columns(columns, existing_names)

    @cached_property
    def _contribution_columns(self) -> ContributionColumns:
        return ContributionColumns(self.stored.task.scorer)

    @isolate_state(uses_rng=False)
    def drift(self, table: Sources) -> pd.DataFrame:
        """Return each field's counts of unseen and missing values in `table`, beside their fractions in training."""
        return self.dataset.compute_drift(self.dataset.encode(table, labeled=False))

    @isolate_state(uses_rng=False)
    def recommend(
        self,
        users: object = None,
        k: int = 10,
        history: Sources | None = None,
        at: object = None,
        candidates: Items | None = None,
        exclude: Items | None = None,
        items: Source | None = None,
        context: Mapping[str, object] | None = None,
        label: str | Mapping[str, float] | None = None,
        exact: bool = False,
    ) -> pd.DataFrame:
        """Return `user`, `rank`, `item`, `score` and `fallback` for one id, several, or by default every user.

        Args:
            items: New or changed items, as for `with_items`.
            context: Values of a click run's row fields by column, in place of each user's latest.
            label: Of several labels, the one to rank by, or the weights of a sum.
            exact: Score every item even of a large catalog.
        """
        run = self if items is None else self.with_items(items)
        scorer = run.task.scorer if label is None else run.task.scorer.select_objective(label)
        exact = exact or (items is not None and is_exact_faster(scorer, users))  # An index would serve this call only.
        return recommend(scorer, users, k, run._encode_history(history), at, candidates, exclude, context, exact)

    @isolate_state(uses_rng=False)
    def similar(
        self, ids: object = None, k: int = 10, items: Source | None = None, exact: bool = False
    ) -> pd.DataFrame:
        """Return `item`, `rank`, `similar_item` and `score`, a cosine, for one id, several, or by default all items."""
        scorer = (self if items is None else self.with_items(items)).task.scorer
        return find_similar_items(scorer, ids, k, exact or (items is not None and is_exact_faster(None, ids)))

    @isolate_state(uses_rng=False)
    def with_items(self, items: Source) -> "Run":
        """Return a copy, in memory only, whose catalog also has the new and changed items of this table."""
        if self.dataset.items is None:
            raise InputError("`items` needs a run that was trained with `item`. Leave it out.")
        if not self.task.scorer.reads_item_attributes:
            raise InputError(f"The model of this {self.name} run reads no item attributes. Leave out `items`.")
        dataset, item_rows = update_items(self.dataset, items)
        run = object.__new__(Run)  # `copy` would open the run again.
        vars(run).update(vars(self), dataset=dataset, task=(task := self.task.with_dataset(dataset)), model=task.model)
        run.stored, run._reopen = replace(self.stored, task=run.task), partial(self.with_items, items)
        run.task.sampler.latest_rows += [*self.task.sampler.latest_rows[1:], LatestRows(item_rows)]
        return run

    @isolate_state(uses_rng=False)
    def warm_up(self) -> None:
        """Prepare for small requests: trace a click model, and build the caches and a large catalog's index."""
        self.task.scorer.trace_model()
        if self.dataset.has_interactions:
            get_top_items(self.task.scorer, np.array([0, -1]), 1)
            self.dataset.nodes["item"].find_indices([""])

    @isolate_state()
    def explain(
        self,
        table: Sources | None = None,
        row: int | None = None,
        out: str | Path | None = None,
        overwrite: bool = False,
        label: str | None = None,
    ) -> "Explanation":
        """Explain the model on the held-out rows or a labeled table; with `row`, also its output for that row.

        `label` chooses one of several labels; by default the first.
        """
        from graphrec.explain import explain

        if out is None:
            return explain(self.stored, *self.get_evaluation_rows(table), row, label)
        inputs = [self.path, *to_source_list(table)]
        with atomic_write(out, overwrite, artifact_type="explanation", input_paths=inputs) as directory:
            explanation = explain(self.stored, *self.get_evaluation_rows(table), row, label)
            explanation.write_files(directory)
        return explanation

    @isolate_state()
    def export(self, out: str | Path, overwrite: bool = False) -> None:
        """Write a click model as ONNX with its encoder tables, and the user and item embeddings of any model."""
        from graphrec.export import export

        with atomic_write(out, overwrite, artifact_type="export", input_paths=[self.path]) as directory:
            export(self.stored, directory)

    @isolate_state(uses_rng=False)
    def embeddings(self, role: str = "item") -> pd.DataFrame:
        """Return the vector of each "item" or "user", indexed by its id."""
        from graphrec.export import embeddings

        return embeddings(self.stored, role)

    def _open_similar(self, path: str | Path) -> "Run":
        """Open another run with this one's device, read options and, if it is user-defined too, model class."""
        (_, device, model), path = self._reopen.args, Path(path).expanduser()
        is_registered = read_manifest(path, "run").get("model") in MODELS
        return Run(path, device, None if is_registered else model, **self._reopen.keywords)

    def _compare(self, table: Sources | None, other: "Run") -> dict[str, Any]:
        splits = {None if run.stored.is_refitted else run.stored.manifest["data"] for run in (self, other)}
        if table is None and (len(splits) > 1 or None in splits):
            raise InputError(f"{self.path} and {other.path} did not hold out the same rows. Pass a labeled table.")
        tasks = [(run, *run.get_evaluation_rows(table)) for run in (self, other)]
        return compare_runs(*(EvaluatedRun(str(run.path), run.dataset, x.evaluator, rows) for run, x, rows in tasks))

    def _repr_html_(self) -> str:
        from graphrec.explain import run_html

        return run_html(self.stored)

    def _with_item_attributes(self, items: Source | None) -> "Run":
        if items is None:
            return self
        if self.dataset.items is not None and self.dataset.items.attributes is None:
            raise InputError("This run has no item table: it reads an item's columns in each row. Leave out `items`.")
        return self.with_items(items)

    @isolate_state(uses_rng=False)
    def _encode_history(self, history: Sources | None) -> Dataset | None:
        if history is None:
            return None
        if not self.dataset.has_interactions:
            raise InputError(f"This {self.name} run reads no histories. Leave out `history`.")
        events = self.dataset.encode(history, labeled=False, history=True)
        return events if len(events) else None
