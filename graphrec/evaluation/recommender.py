"""Top-k lists under the ids of the input table."""

import logging
import math
from collections.abc import Iterable, Mapping, Sized
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

from graphrec.data import names
from graphrec.data.columns import Nodes, Ragged
from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.data.nodes import validate_id_format
from graphrec.data.parsing import DictionaryColumn
from graphrec.errors import InputError
from graphrec.evaluation.filters import ItemFilter
from graphrec.evaluation.scorer import Scorer
from graphrec.evaluation.similar import INDEX_COST, get_similar_items
from graphrec.evaluation.top_items import get_top_items
from graphrec.io.read import Table
from graphrec.io.source import Source, is_source
from graphrec.io.text import to_text
from graphrec.loader.candidates import encode_context

logger = logging.getLogger(__name__)

type Items = Source | Iterable[object]  # Item ids, or a table with an item column and optionally a user column.


def recommend(
    scorer: Scorer,
    users: object,
    k: int,
    history: Dataset | None,
    at: object,
    candidates: Items | None,
    exclude: Items | None,
    context: Mapping[str, object] | None,
    exact: bool,
) -> pd.DataFrame:
    dataset, role = history or scorer.dataset, scorer.dataset.sequence_role
    if not dataset.has_interactions:
        raise InputError("This run cannot rank items. Train it with `user` and `item`, or use predict.")
    _validate_k(k)
    nodes, context = dataset.nodes[role], dict(context or {})
    ids = nodes.ids.filter(nodes.ids != "") if users is None else _format_ids(users)
    included, excluded = (None if x is None else _create_filter(dataset, x, ids) for x in (candidates, exclude))
    sequence_ids = nodes.find_indices(ids)
    scorer = scorer.with_history(history, None if users is None else sequence_ids)
    if context and (time_key := names.find_column(dataset.schema.roles.get("time", "time"), list(context))):
        if at is not None:
            raise InputError(f"`at` and {time_key!r} in `context` both give the time. Leave one out.")
        at = context.pop(time_key)
    times = None if at is None else scorer.dataset.parse_query_times(at, sequence_ids)
    top = get_top_items(scorer, sequence_ids, k, times, included, excluded, encode_context(dataset, context), exact)
    if count := len(np.unique(top["query"][top["fallback"]])):
        logger.info(f"{count:,} of {len(ids):,} {role}s have no history and get the most popular items (fallback).")
    items = dataset.nodes["item"]
    columns = {"user": ids[top.pop("query")]} | top | {"item": items.ids[top["item"]]}
    return _create_frame(columns, items, top["item"])


def find_similar_items(scorer: Scorer, item_ids: object, k: int, exact: bool) -> pd.DataFrame:
    if (items := scorer.dataset.items) is None:
        raise InputError("This run has no items. Name their column with `item`, and train again.")
    _validate_k(k)
    ids = items.ids[: items.num_catalog_nodes] if item_ids is None else _format_ids(item_ids)
    ids = ids.filter(ids != "") if item_ids is None else ids
    indices = items.find_indices(ids)
    for unknown in ids.filter(indices < 0)[:1]:
        raise InputError(f"The item {unknown!r} is unknown. Correct the id, or describe the item with `items`.")
    top = get_similar_items(scorer, indices, k, exact)
    columns = {"item": ids[top["query"]], "rank": top["rank"], "similar_item": items.ids[top["item"]]}
    return _create_frame(columns | {"score": top["score"]}, items, top["item"])


def is_exact_faster(scorer: Scorer | None, ids: object) -> bool:
    """Whether ranking for these users, or without a `scorer` items, takes less time than building an index once."""
    count = math.inf if ids is None else len(ids) if isinstance(ids, Sized) and not isinstance(ids, str) else 1
    return count < (INDEX_COST if scorer is None else scorer.index_cost)


def _validate_k(k: int) -> None:
    if k < 1:
        raise InputError(f"`k` must be at least 1, not {k}.")


def _create_frame(columns: dict[str, Any], items: Nodes, indices: np.ndarray) -> pd.DataFrame:
    """Append the coordinates and categories of the items at `indices`."""
    if items.coordinates is not None:
        columns["lat"], columns["lon"] = items.coordinates[indices].T
    if items.categories is not None:
        columns["category"] = items.categories[indices]
    text = {name: pd.array(x.to_arrow(), dtype="str") for name, x in columns.items() if isinstance(x, pl.Series)}
    return pd.DataFrame(columns | text, copy=False)  # Polars' `to_pandas` has four times the fixed cost.


def _format_ids(ids: object) -> pl.Series:
    """Return the distinct ids as text."""
    values = ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    return pl.Series(list(dict.fromkeys(to_text(value).strip() for value in values)), dtype=pl.String)


def _create_filter(dataset: Dataset, source: Items, query_ids: pl.Series) -> ItemFilter:
    item_ids, sequence_ids = _read_ids(dataset, source) if is_source(source) else (_format_ids(source), None)
    items = dataset.nodes["item"].find_indices(item_ids)
    if (items < 0).any():
        unknown = item_ids.filter(items < 0).unique(maintain_order=True)
        logger.info(f"{len(unknown):,} of the named items, such as {unknown[0]!r}, are unknown and are skipped.")
    if sequence_ids is None:
        return ItemFilter.share(items[items >= 0])
    query = pd.Index(query_ids.to_numpy()).get_indexer(sequence_ids.str.strip_chars().to_numpy())
    query, items = (array[(items >= 0) & (query >= 0)] for array in (query, items))
    lists = Ragged.from_lengths(np.bincount(query, minlength=len(query_ids)), items[np.argsort(query, kind="stable")])
    return ItemFilter(lists, is_shared=False)


def _read_ids(dataset: Dataset, source: Source) -> tuple[pl.Series, pl.Series | None]:
    """Return the item column of a table, and its user or session column if it has one."""
    roles, sequence_role = dataset.schema.roles, dataset.sequence_role
    table = Table(source, DataConfig.model_validate({"encoding": dataset.config.encoding}), [roles["item"], "item"])
    frame = table.read_frame().fill_null("")

    def find_column(*aliases: str) -> str | None:
        return next(filter(None, (names.find_column(name, frame.columns) for name in aliases)), None)

    item = find_column(roles["item"], "item", "item_id")
    if item is None:
        raise names.create_missing_column_error(
            table.name, roles["item"], frame.columns, "Put that name above the item ids."
        )
    user = find_column(roles.get(sequence_role, sequence_role), sequence_role, "user", "user_id")
    for role, name in {"item": item, sequence_role: user}.items():
        if name is not None:
            nodes = dataset.nodes[role]
            ids = DictionaryColumn.distinct(name, frame[name].to_arrow(), table.format_location)
            validate_id_format(nodes, ids.take(np.flatnonzero(nodes.find_indices(frame[name]) < 0)))
    return frame[item], None if user is None else frame[user]
