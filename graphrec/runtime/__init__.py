"""Scores raw rows with an exported model. Nothing here imports torch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from graphrec.data.dataset import Dataset
from graphrec.data.latest_values import LatestRows
from graphrec.data.names import deduplicate_columns, format_names
from graphrec.data.nodes import get_attribute_names
from graphrec.data.store import wrap_read_errors
from graphrec.errors import InputError
from graphrec.evaluation.recommender import Items, recommend
from graphrec.io.manifest import read_manifest
from graphrec.io.source import Source, Sources
from graphrec.runtime.catalog import CATALOG, add_users, load_catalog
from graphrec.runtime.scorers import POPULARITY, OnnxModel, create_scorer

__all__ = ["ExportedRun"]


class ExportedRun:
    """The `predict` and `recommend` of a run, from the directory that its `export` wrote.

    An export has no events and no user attributes, so a model that reads them needs `history` and `users`.

    Args:
        users: The user table. With `[]`, attributes come only from the columns of the rows and of `history`.
        threads: Of ONNX Runtime; 0 for one per core.
    """

    def __init__(self, path: str | Path, users: Source | None = None, threads: int = 0) -> None:
        if threads < 0:
            raise InputError(f"`threads` must be at least 0, not {threads}.")
        self.path = Path(path)
        manifest = read_manifest(self.path, "export")
        if "sampler" not in manifest:
            raise InputError(f"{path} has no model that graphrec can run. Export the run again, with the onnx extra.")
        with wrap_read_errors(path):
            dataset, item_rows = load_catalog(self.path, manifest)
            model = OnnxModel(self.path, manifest, np.load(self.path / CATALOG / POPULARITY), threads)
        if users is None and manifest["reads_user_attributes"]:
            raise InputError(
                f"The model in {path} reads {format_names(get_attribute_names(dataset.schema, 'user'))} of each user, "
                "which an export does not hold. Pass the user table as `users`, or [] if the rows have these columns."
            )
        if not _is_omitted(users) and (dataset.users is None or not get_attribute_names(dataset.schema, "user")):
            raise InputError(f"The model in {path} was trained without a user table. Leave out `users`.")
        self.dataset = dataset if users is None or _is_omitted(users) else add_users(dataset, users)
        self.scorer = create_scorer(model, self.dataset)
        self.scorer.sampler.latest_rows += [LatestRows(rows) for rows in item_rows]

    def __repr__(self) -> str:
        return f"{self.scorer.model.manifest['model']} export in {self.path}"

    def predict(self, table: Sources, history: Sources | None = None) -> pd.DataFrame:
        """Return the rows of `table`, in order and unchanged, with the scores added."""
        events = self._encode_history(history, is_required="history" in self.scorer.model.manifest)
        scorer = self.scorer.with_history(events)
        if isinstance(table, pd.DataFrame):
            scores = scorer.predict(scorer.dataset.encode(table, labeled=False))
            return table.assign(**deduplicate_columns(scores, table.columns))
        chunks = []
        for rows, new in scorer.dataset.read_batches(table):
            scores = deduplicate_columns(scorer.predict(new), rows.column_names)
            chunks.append(pa.table([*rows.columns, *scores.values()], [*rows.column_names, *scores]))
        return pd.concat((chunk.to_pandas(integer_object_nulls=True) for chunk in chunks), ignore_index=True)

    def recommend(
        self,
        users: object = None,
        k: int = 10,
        history: Sources | None = None,
        at: object = None,
        candidates: Items | None = None,
        exclude: Items | None = None,
        context: Mapping[str, object] | None = None,
        label: str | Mapping[str, float] | None = None,
    ) -> pd.DataFrame:
        """Return the exact top `k` of one id, several, or by default every user in `history`."""
        events = self._encode_history(history, is_required=self.dataset.has_interactions)
        if users is None and self.dataset.has_interactions:
            role = self.dataset.sequence_role
            ids = list(events.nodes[role].ids.gather(getattr(events.events, role))) if events else []
            users = [value for value in dict.fromkeys(ids) if value]
        scorer = self.scorer if label is None else self.scorer.select_objective(label)
        return recommend(scorer, users, k, events, at, candidates, exclude, context, exact=True)

    def _encode_history(self, history: Sources | None, is_required: bool) -> Dataset | None:
        if history is None and is_required:
            raise InputError("An export holds no events. Pass the users' earlier events as `history`, or [] for none.")
        if history is None or _is_omitted(history):
            return None
        if not self.dataset.has_interactions:
            raise InputError(f"The model in {self.path} reads no histories. Leave out `history`.")
        events = self.dataset.encode(history, labeled=False, history=True)
        return events if len(events) else None


def _is_omitted(source: object) -> bool:
    return source is None or (isinstance(source, list | tuple) and not source)
