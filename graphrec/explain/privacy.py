"""What a report may show without `row`: no identifier of a person, and nothing that covers few rows or users."""

import re

import numpy as np
import polars as pl

from graphrec.codes import FIRST_VALUE
from graphrec.data.dataset import Dataset
from graphrec.evaluation.intervals import get_clusters

MIN_ROWS = 10
MAX_CODES, MAX_NAMES = 12, 100  # A field with more distinct codes, or names, may identify people.
PERSON_NAME = re.compile(
    r"(user|uid|customer|client|visitor|member|account|person|patient|session|visit|cookie|login|reviewer|author|buyer"
    r"|owner|sender|recipient|mail|phone|address|\bip|idfa|gaid|imei|uuid|guid|(first|last|full|sur|nick|^) ?name"
    r"|device(?= ?(id|key|hash)))( ?(id|key|hash|name|no|number|ref|code|token))?$"
)
OBJECT_NAME = re.compile(r"\b(item|product|category|brand|campaign|ad|creative|site|app|domain|city|country|region)\b")


def is_identifier(dataset: Dataset, field_index: int) -> bool:
    """Return whether a field is the id of a person or session by its role, or may be one by its name or values."""
    field, roles = dataset.schema.fields[field_index], dataset.schema.roles
    name = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", field.column).lower().strip()
    if field.column in (roles.get("user"), roles.get("session")):
        return True
    values = pl.Series(dataset.encoder.get_labels(field_index)[FIRST_VALUE:1000], dtype=pl.String)
    is_flag = values.str.contains(r"(?i)^([01yn]|yes|no|true|false)$").all()  # Such as `is_member`.
    if is_flag or field.column == roles.get("item") or field.field_type in ("hour", "weekday"):
        return False
    if PERSON_NAME.search(name) or values.str.contains(r"\S@\S+\.\S|^(\d{1,3}\.){3}\d{1,3}$").any():
        return True
    if field.field_type == "numeric" or "item" in (field.entity_type, field.determined_by) or OBJECT_NAME.search(name):
        return False
    return len(values) > (MAX_CODES if 2 * values.str.contains(r"\d").sum() > len(values) else MAX_NAMES)


def count_support(dataset: Dataset, rows: np.ndarray, keys: np.ndarray, num_keys: int) -> np.ndarray:
    """Return how many distinct users (or else sessions, or rows) have each key, given the key of each of `rows`."""
    pairs = np.unique(get_clusters(dataset, rows) * num_keys + keys)
    return np.bincount(pairs % num_keys, minlength=num_keys)


def find_common_items(dataset: Dataset) -> np.ndarray:
    """Return the items that at least MIN_ROWS users or sessions have in the training rows, most frequent first."""
    rows = np.flatnonzero(dataset.events.is_trainable)
    assert dataset.events.item is not None
    items, num_items = dataset.events.item[rows], len(dataset.nodes["item"])
    order = np.argsort(-np.bincount(items, minlength=num_items), kind="stable")
    return order[count_support(dataset, rows, items, num_items)[order] >= MIN_ROWS]
