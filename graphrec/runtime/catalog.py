"""The part of a run's dataset that an export holds: the encoder, the items and the user ids, but no events."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from graphrec.data import store
from graphrec.data.columns import TEST, Codes, Events, Nodes
from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.data.encoder import Encoder
from graphrec.data.evaluation_sample import EvaluationSample
from graphrec.data.field_encoders import NO_VALUES
from graphrec.data.latest_values import LatestRows, get_latest_values
from graphrec.data.nodes import open_side_table, read_side_table, upsert_nodes, validate_id_format
from graphrec.data.schema import Schema
from graphrec.io.options import ReadOptions
from graphrec.io.source import Source
from graphrec.io.write import write_parquet

CATALOG, ITEM_VALUES = "catalog", "catalog/item_values"
# The options that apply to later tables. The others may hold paths and the names of ignored columns.
OPTIONS = {*ReadOptions.model_fields, "user", "user_columns", "positive", "positive_threshold", "drop_invalid"}


def save_catalog(dataset: Dataset, directory: Path) -> dict[str, Any]:
    """Return the manifest entries for `load_catalog`."""
    _save_encoder(dataset.encoder, directory)
    nodes = {role: _strip_nodes(dataset, role) for role in dataset.nodes}
    tables = {CATALOG: (dataset.events.take(np.arange(0)), nodes)}
    if dataset.has_interactions and any(field.determined_by == "item" for field in dataset.schema.get_fields("row")):
        tables[ITEM_VALUES] = (_get_item_values(dataset), {})
    for name in tables:
        (directory / name).mkdir()
    schema = dataset.schema.model_copy(update={"excluded_columns": {}, "messages": [], "split_method": ""})
    return {
        "schema": schema.model_dump(),
        "options": dataset.config.model_dump(mode="json", include=OPTIONS, exclude_unset=True),
        "tables": {name: store.save_tables(directory / name, *content) for name, content in tables.items()},
    }


def load_catalog(directory: Path, manifest: dict[str, Any]) -> tuple[Dataset, list[Events]]:
    """Return a dataset without events, and any rows that hold the items' own values of row fields."""
    schema = Schema.model_validate(manifest["schema"])
    (events, nodes), *others = (
        store.load_tables(directory / name, manifest["tables"][name], schema)
        for name in (CATALOG, ITEM_VALUES)
        if name in manifest["tables"]
    )
    options, no_text = DataConfig.model_validate(manifest["options"]), EvaluationSample(np.arange(0), pl.DataFrame)
    return Dataset(Encoder.load(directory, schema), options, events, nodes, no_text), [rows for rows, _ in others]


def add_users(dataset: Dataset, source: Source) -> Dataset:
    """Return `dataset` with the users and attributes of this side table."""
    nodes, options = dataset.nodes["user"], dataset.config.merge(None)
    side = read_side_table(open_side_table("user", source, options), "user", dataset.schema, options, ())
    ids, values = side.ids.to_series(), {name: column.to_series() for name, column in side.columns.items()}
    validate_id_format(nodes, side.ids.take(np.flatnonzero(nodes.find_indices(ids) < 0)))
    nodes = upsert_nodes(nodes, "user", ids, values, dataset.encoder, options.decimal)[0]
    return replace(dataset, nodes=dataset.nodes | {"user": replace(nodes, num_catalog_nodes=len(nodes))})


def _save_encoder(encoder: Encoder, directory: Path) -> None:
    """Omit the positions and each bin's extreme training values, which scoring does not need."""
    replace(encoder, position=None).save(directory)
    content = json.loads((directory / "encoder.json").read_bytes())
    content["fields"] = [{k: v for k, v in entry.items() if k not in ("lows", "highs")} for entry in content["fields"]]
    (directory / "encoder.json").write_text(json.dumps(content, indent=1), encoding="utf-8")
    binned = [index for index, field in enumerate(encoder.schema.fields) if field.field_type == "numeric"]
    table = pl.read_parquet((directory / "vocabulary.parquet").read_bytes())
    table = table.with_columns(pl.when(~pl.col("field").is_in(binned)).then("value"))
    write_parquet(table, directory / "vocabulary.parquet")


def _strip_nodes(dataset: Dataset, role: str) -> Nodes:
    """Items keep their codes, and of their attributes' text only whether it is empty. Users keep only their ids."""
    nodes = dataset.nodes[role]
    if role == "item":
        is_filled = pl.when(pl.all().is_not_null()).then(pl.lit("")).name.keep()
        return replace(nodes, attributes=None if nodes.attributes is None else nodes.attributes.select(is_filled))
    count = nodes.num_train_nodes if role == dataset.sequence_role else 0
    empty = replace(nodes.take(np.arange(0)), num_train_nodes=count, num_catalog_nodes=count)
    return upsert_nodes(empty, role, nodes.ids[:count] if count else NO_VALUES, {}, dataset.encoder, None)[0]


def _get_item_values(dataset: Dataset) -> Events:
    """Return a row per item, with its latest values of the row fields that it determines and no others."""
    items, fields = np.arange(len(dataset.nodes["item"]), dtype=np.int32), dataset.schema.get_fields("row")
    is_absent = np.array([field.determined_by != "item" for field in fields])
    time, latest = get_latest_values([LatestRows(dataset.events)], "item", items)
    missing = dataset.encoder.encode("row", {}, len(items))
    columns = zip(is_absent, missing.split_fields(), latest.split_fields(), strict=True)
    codes = Codes.from_fields([empty if is_empty else codes for is_empty, empty, codes in columns], len(items))
    split, time = np.full(len(items), TEST, np.int8), np.full(len(items), time.max())
    return Events(codes, split, item=items, time=time, is_absent=np.tile(is_absent, (len(items), 1)))
