"""The rows that a click model scores in order to rank items."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from graphrec.data import names
from graphrec.data.columns import TEST, Codes, Events, Ragged
from graphrec.data.dataset import Dataset
from graphrec.data.field_encoders import DatetimeEncoder
from graphrec.data.latest_values import get_latest_values
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.times import Times
from graphrec.errors import InputError
from graphrec.io.text import to_text
from graphrec.loader.base import Sampler

type Context = Mapping[str, DictionaryColumn]  # Column name -> one value for all queries, or one for each.


def encode_context(dataset: Dataset, values: Mapping[str, object]) -> Context:
    """Parse the `values` of row fields other than the time, by column name."""
    time_column = dataset.schema.roles.get("time")
    fields = dataset.schema.get_fields("row") if dataset.schema.task == "ctr" else []
    columns, context = list(dict.fromkeys(f.column for f in fields if f.column != time_column)), {}
    for key, value in values.items():
        if (name := names.find_column(str(key), columns)) is None:
            hint = f"Its columns are {names.format_names(columns)}." if columns else "Leave it out."
            raise InputError(f"This run reads no column {key!r} from `context`. {hint}")
        text = pa.array([to_text(value)])
        context[name] = DictionaryColumn.distinct(name, text, lambda _: "`context`", dataset.config.decimal)
    for field in (field for field in fields if field.column in context):
        dataset.encoder.encode_field(field, context[field.column])  # Invalid values raise even if no user is known.
    return context


def create_candidate_rows(
    sampler: Sampler,
    users: np.ndarray,
    query: np.ndarray,
    items: np.ndarray,
    query_time: tuple[Any, Any] | None,
    context: Context,
) -> Dataset:
    """Return one row for each pair of `users[query]` and `items`.

    A field has the user's value in `context`, or else its latest known value: the item's if the item determines it, and
    otherwise the user's. `query_time` is a time and a UTC offset; by default just after each user's latest event.
    """
    dataset, count = sampler.dataset, len(users)
    fields, encoder = dataset.schema.get_fields("row"), dataset.encoder
    latest_time, user_codes = get_latest_values(sampler.latest_rows, "user", users)
    time, utc_offset = (latest_time + 1, 0) if query_time is None else query_time
    times = Times(np.full(count, time), np.full(count, utc_offset), np.ones(count, bool))
    columns = user_codes.split_fields()
    for index, field in enumerate(fields):
        if field.column in context:
            columns[index] = encoder.encode_field(field, context[field.column], times)
        elif query_time is not None and field.column == dataset.schema.roles["time"]:
            field_encoder = encoder.field_encoders[field.name]
            if isinstance(field_encoder, DatetimeEncoder):
                columns[index] = field_encoder.encode_times(times)
    codes = Codes.from_fields(columns, count).take(query)
    is_item_field = [field.determined_by == "item" and field.column not in context for field in fields]
    if any(is_item_field):
        codes = _select_fields(is_item_field, get_latest_values(sampler.latest_rows, "item", items)[1], codes)
    events = Events(codes, np.full(len(items), TEST, np.int8), user=users[query], item=items)
    events.time = None if dataset.events.time is None else times.time[query]
    return replace(dataset, events=events)


def _select_fields(mask: list[bool], selected: Codes, others: Codes) -> Codes:
    num_single = selected.single.shape[1]
    lists = zip(mask[num_single:], selected.multi, others.multi, strict=True)
    multi: list[Ragged] = [first if is_selected else second for is_selected, first, second in lists]
    return Codes(np.where(mask[:num_single], selected.single, others.single), multi)
