"""Stored events combined with newer ones: histories, and training that continues an earlier run."""

from dataclasses import replace

import numpy as np
import polars as pl

from graphrec.data.columns import HISTORY_ONLY, TRAIN, Events, Nodes
from graphrec.data.dataset import Dataset
from graphrec.data.encoder import count_codes
from graphrec.data.evaluation_sample import EvaluationSample
from graphrec.data.parsing import combine_hashes
from graphrec.data.row_hashes import RowHashes, are_mostly_distinct, hash_rows


def append_events(stored: Dataset, new: Dataset) -> Dataset:
    """The stored events, then those of `new`, which came from `stored.encode`. A new event replaces its stored copy."""
    return stored.select(~find_duplicates(stored.events, new.events, stored.sequence_role)).concat(new)


def append_history(stored: Dataset, rows: np.ndarray, new: Dataset) -> Dataset:
    """`append_events` for these stored `rows` only and without any text, at a cost independent of the other rows."""
    events = stored.events.take(rows)
    if (is_duplicate := find_duplicates(events, new.events, stored.sequence_role)).any():
        events = events.take(np.flatnonzero(~is_duplicate))
    no_text = EvaluationSample(np.arange(0), pl.DataFrame)
    return replace(stored, events=Events.concat([events, new.events]), nodes=new.nodes, evaluation_sample=no_text)


def find_duplicates(stored: Events, new: Events, sequence_role: str) -> np.ndarray:
    """Which stored events have the user (or session), item and time of a new one."""
    roles = [sequence_role, "item", "time"]
    if any(getattr(stored, role) is None for role in roles):
        return np.zeros(len(stored), bool)
    return _find_matches(stored.hash_roles(roles), new.hash_roles(roles))


def _find_matches(hashes: np.ndarray, others: np.ndarray) -> np.ndarray:
    others = np.sort(others)
    return others.searchsorted(hashes, "right") > others.searchsorted(hashes)


def find_trained_rows(base: Dataset, new: Events, nodes: dict[str, Nodes]) -> np.ndarray:
    """Which `new` events `base` or one of its ancestors trained on. `nodes` extend those of `base`."""
    is_trained = np.zeros(len(new), bool)
    for generation in base.trained_rows:
        is_trained |= _find_matches(hash_rows(new, nodes, base.schema, generation.field_sizes), generation.hashes)
    if not base.has_timed_interactions:
        return is_trained
    roles = ["user" if "user" in nodes else "session", "item"]
    if "time" in base.schema.roles:
        trained = base.events.hash_roles([*roles, "time"])[base.events.is_trainable]
        return _find_matches(new.hash_roles([*roles, "time"]), trained)
    # In file order a copy has another time, so only a pair that users rarely repeat identifies an event.
    stored = base.events.hash_roles(roles)
    return _find_matches(new.hash_roles(roles), stored) & are_mostly_distinct(stored)


def find_supplied_rows(base: Dataset, stored: Events, new: Events, nodes: dict[str, Nodes]) -> np.ndarray:
    """Which `stored` events of `base` are among the `new` ones. Both refer to `nodes`."""
    if base.has_timed_interactions:
        return find_duplicates(stored, new, base.sequence_role)
    stored_hashes, new_hashes = (
        combine_hashes(hash_rows(events, nodes, base.schema, base.encoder.sizes), events.hash_roles(["label"]))
        for events in (stored, new)
    )
    return _find_matches(stored_hashes, new_hashes) & (new.time is not None or are_mostly_distinct(new_hashes))


def merge_history(base: Dataset, new: Dataset) -> Dataset:
    """`new`, which was built on `base`, after the events of `base` that it does not repeat.

    Those that `base` held out become training rows. The others are only history, and their counts are added.
    """
    node_indices = {
        role: new.nodes[role].find_indices(nodes.ids)[getattr(base.events, role)] for role, nodes in base.nodes.items()
    }
    split = np.where(base.events.is_trainable, HISTORY_ONLY, TRAIN).astype(np.int8)
    stored = replace(base.events, split=split, **node_indices)
    is_kept = ~find_supplied_rows(base, stored, new.events, new.nodes) & (new.has_interactions | (split == TRAIN))
    no_text = EvaluationSample(np.arange(0), lambda: new.evaluation_sample.text.clear())
    history = replace(new, events=stored.take(np.flatnonzero(is_kept)), evaluation_sample=no_text)
    merged = history.concat(new)
    weighted_codes = merged.events.get_field_codes(merged.nodes, merged.events.split == TRAIN)
    counts = {
        field.name: count_codes(codes, weights, size) + np.pad(base_counts, (0, size - len(base_counts)))
        for field, (codes, weights), size, base_counts in zip(
            new.schema.fields, weighted_codes, new.encoder.sizes, base.encoder.counts, strict=True
        )
    }
    trained_rows = list(base.trained_rows)
    if trained_rows and trained_rows[-1].field_sizes == base.encoder.sizes:
        # The inherited rows keep the codes of `base`, so they belong to its generation.
        hashes = hash_rows(base.events, base.nodes, base.schema, base.encoder.sizes)[is_kept & (split == TRAIN)]
        trained_rows[-1] = RowHashes(base.encoder.sizes, np.union1d(trained_rows[-1].hashes, hashes))
    return replace(merged, encoder=replace(new.encoder, field_counts=counts), trained_rows=trained_rows)
