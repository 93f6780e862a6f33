"""The role columns of an event table, parsed identically for a build and for later tables."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from graphrec.data.parsing import DictionaryColumn
from graphrec.data.schema import Schema
from graphrec.data.times import MINUTE, ParsedTimes, Times, parse_times

SESSION_GAP = 30 * MINUTE
NODE_ROLES = ("user", "session", "item")
COORDINATE_LIMITS = {"lat": 90, "lon": 180}
_COORDINATE_PLACEHOLDERS = [-9999, -999, 999, 9999]
_DROP_HINT = "Fill in the cell, or pass `drop_invalid=true` at training to drop such rows."

type Columns = Mapping[str, DictionaryColumn]


def select_roles(columns: Columns, schema: Schema) -> dict[str, DictionaryColumn]:
    """The column of each role that `columns` has, with the schema's formats and placeholders applied."""
    by_role = {role: columns[name] for role, name in schema.roles.items() if name in columns}
    for role, column in by_role.items():
        if role in schema.id_formats:
            by_role[role] = column.normalize_ids(schema.id_formats[role])
        else:
            by_role[role] = column.set_default_decimal(schema.decimal_marks.get(role))
    if "time" in by_role:
        by_role["time"] = schema.time_options.mask_placeholders(by_role["time"])
    if "lat" in by_role and "lon" in by_role:
        lat, lon = (by_role[role].parse_numbers()[by_role[role].index] for role in COORDINATE_LIMITS)
        is_placeholder = (lat == lon) & np.isin(lat, [0, *_COORDINATE_PLACEHOLDERS])
        if is_placeholder.any():
            by_role |= {role: by_role[role].clear_rows(is_placeholder) for role in COORDINATE_LIMITS}
    return by_role


def find_dropped_rows(by_role: Columns, schema: Schema, row_count: int, drop_invalid: bool) -> dict[str, np.ndarray]:
    """For each reason to drop rows of a log, a mask. No row is in two masks."""
    masks = {}
    if drop_invalid:
        masks["lack an id, a time or valid coordinates (`drop_invalid`)"] = ~_find_valid_rows(by_role, row_count)
    if schema.task == "next-item" and (user := by_role.get("user")) is not None:
        masks[f"have no {schema.roles['user']!r}, and so belong to no history"] = user.is_empty[user.index]
    if (quantity := by_role.get("quantity")) is not None:
        reason = f"are returns, with a negative {schema.roles['quantity']!r} (`quantity`)"
        masks[reason] = (quantity.parse_numbers() < 0)[quantity.index]
    is_kept, dropped = np.ones(row_count, bool), {}
    for reason, mask in masks.items():
        if (mask := mask & is_kept).any():
            dropped[reason], is_kept = mask, is_kept & ~mask
    return dropped


def _find_valid_rows(by_role: Columns, row_count: int) -> np.ndarray:
    """The rows that `drop_invalid` keeps."""
    is_valid = np.ones(row_count, bool)
    for role in by_role.keys() & {*NODE_ROLES, "time", *COORDINATE_LIMITS}:
        column = by_role[role]
        is_invalid = column.is_empty if role in NODE_ROLES else column.missing
        if role in COORDINATE_LIMITS:
            is_invalid = ~(np.abs(column.parse_numbers()) <= COORDINATE_LIMITS[role])
        is_valid &= ~is_invalid[column.index]
    return is_valid


def parse_event_times(by_role: Columns, schema: Schema) -> ParsedTimes | None:
    if "time" not in by_role or schema.time_format is None:
        return None
    column = by_role["time"]
    column.validate_values(column.missing, f"is no time. {_DROP_HINT}")
    times = parse_times(column, schema.time_format)
    if "utc_offset" in schema.roles:  # the time column is then in UTC
        times.is_absolute = times.known
    if "utc_offset" in by_role:
        offset = by_role["utc_offset"]
        minutes = offset.parse_numbers()
        offset.validate_values(~(np.abs(minutes) <= 18 * 60), "is not a UTC offset in minutes. Correct the cell.")
        times.utc_offset = minutes[offset.index].astype(np.int16)
    return times


def localize_times(times: ParsedTimes | None, by_role: Columns, schema: Schema) -> Times | None:
    return times if times is None or "utc_offset" in by_role else schema.time_options.localize(times)


def get_time_arrays(times: Times | None, schema: Schema, row_count: int, first_order: int) -> dict[str, np.ndarray]:
    """Without a time column, sequences are in file order, counted from `first_order`."""
    if times is None:
        return {} if schema.task == "ctr" else {"time": np.arange(first_order, first_order + row_count)}
    return {"time": times.time} | ({"utc_offset": times.utc_offset} if schema.has_timestamps else {})


def parse_ids(by_role: Columns, schema: Schema, times: Times | None) -> dict[str, DictionaryColumn]:
    """The ids of each row's user, session and item."""
    ids = {role: by_role[role] for role in NODE_ROLES if role in by_role}
    if schema.task != "ctr":  # only a click log may have anonymous rows
        for role, column in ids.items():
            column.validate_values(column.is_empty, f"is no {role} id. {_DROP_HINT}")
    if schema.task == "interest" and "session" not in ids and times is not None:
        ids["session"] = _split_sessions(ids["user"], times.time)
    return ids


def _split_sessions(user: DictionaryColumn, time: np.ndarray) -> DictionaryColumn:
    """A session's id is its user and start time, so the same events give the same id in any table."""
    hashes = user.hashes[user.index]
    order = np.lexsort((time, hashes))
    is_start = np.ones(len(order), bool)
    is_start[1:] = (np.diff(hashes[order]) != 0) | (np.diff(time[order]) > SESSION_GAP)
    index = np.empty(len(order), np.int32)
    index[order] = np.cumsum(is_start) - 1
    first_rows = order[is_start]
    start = pl.Series(time[first_rows]).cast(pl.Datetime("us")).dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    ids = user.take(first_rows).to_series() + "@" + start
    return DictionaryColumn.from_dictionary("session", ids.to_arrow(), index, user.format_location)


def parse_coordinates(by_role: Columns) -> dict[str, np.ndarray]:
    """The degrees of each row, for those of `lat` and `lon` that `by_role` has."""
    degrees = {}
    for role, limit in COORDINATE_LIMITS.items():
        if role in by_role:
            column = by_role[role]
            numbers = column.parse_numbers()
            column.validate_values(
                ~column.missing & ~(np.abs(numbers) <= limit),
                f"is not a {'latitude' if role == 'lat' else 'longitude'} from -{limit} to {limit}. "
                "Correct the cell, check `lat` and `lon`, or pass `drop_invalid=true` at training.",
            )
            degrees[role] = numbers[column.index]
    return degrees
