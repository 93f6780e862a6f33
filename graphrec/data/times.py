"""Dates, epoch times and ordinal times, parsed to 64-bit integers."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl
from pydantic import BaseModel

from graphrec.data.names import split_words
from graphrec.data.parsing import DictionaryColumn
from graphrec.errors import InputError

# Formats besides those of strftime
EPOCH = "epoch"  # seconds, milli-, micro- or nanoseconds since 1970, distinguished by magnitude
EXCEL = "excel"  # days since 30 December 1899
ORDER = "order"
DECIMAL_ORDER = "decimal-order"  # stored in millionths
ORDERS = (ORDER, DECIMAL_ORDER)

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MIN_EPOCH = 1e8  # 1973; smaller numbers are ordinal times

_ISO = "%Y-%m-%d"
_UNAMBIGUOUS_FORMATS = [_ISO, "%Y/%m/%d", "%Y.%m.%d", "%Y年%m月%d日", "%d %B %Y", "%d-%B-%Y", "%B %d %Y"]
_DATE_FORMATS = [
    *[*_UNAMBIGUOUS_FORMATS, "%d.%m.%Y", "%d.%m.%y", "%y-%m-%d", "%d-%B-%y", "%A %d %B %Y", "%A %B %d %Y"],
    *[f"{a}{mark}{b}{mark}{y}" for y in ("%Y", "%y") for mark in "/-" for a, b in [("%d", "%m"), ("%m", "%d")]],
]
_CLOCK_FORMATS = [" %H:%M:%S%.f", " %H:%M", "", " %I:%M:%S%.f %p", " %I:%M %p"]
_COMPACT_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_CTIME = "%a %b %d %H:%M:%S %Y"
_CLOCK = r"(?i) \d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?"
_ZONE = r"(?i)(:\d\d(?:\.\d+)?(?: ?[AP]M)?) ?(?:(?:UTC|GMT)?([+-])(\d\d):?(\d\d)?(?: UTC)?|Z|UTC|GMT)\b"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE = (
    r"^(\d{4}[-/.年]\d\d?[-/.月]\d\d?|\d\d?([-/]\d\d?[-/]|\.\d\d\.)(\d\d){1,2})(日|T|\s|$)"
    r"|^\d\d?\.\d\d?\.\d{4}\b|^\d{8}T\d{6}"
    rf"|^(\w+,? )?(\d\d?[ -]{_MONTH}|{_MONTH} \d\d?),?[ -]\d\d"
)
# What databases and spreadsheets store for an unknown date.
_PLACEHOLDERS = {
    "limits": r"^((000[01]|9999)[-/.]\d+[-/.]\d+|\d+[-/.]\d+[-/.](000[01]|9999)|(1753|1900)[-/.]01[-/.]01"
    r"|1899[-/.]12[-/.]3[01]|0?1[-/.]0?1[-/.](1753|1900)|(12[-/.]3[01]|3[01][-/.]12)[-/.]1899)([T ]|$)",
    "epoch-start": r"^(0(\.0)?$|(1970[-/.]01[-/.]01|0?1[-/.]0?1[-/.]1970)([T ]|$))",
}


@dataclass
class Times:
    time: np.ndarray  # int64
    utc_offset: np.ndarray  # int16 minutes
    known: np.ndarray

    def take(self, rows: np.ndarray) -> "Times":
        return Times(self.time[rows], self.utc_offset[rows], self.known[rows])

    def get_local_time(self) -> np.ndarray:
        return self.time + self.utc_offset.astype(np.int64) * MINUTE


@dataclass
class ParsedTimes(Times):
    """Times before a zone is applied."""

    is_absolute: np.ndarray  # an epoch value, or a date with an offset or `Z`; otherwise `time` is a local clock time


class TimeOptions(BaseModel):
    """What training decided about a column of dates, besides its format."""

    placeholders: list[Literal["limits", "epoch-start"]] = []  # dates that are missing values
    zone: list[tuple[int, int]] = []  # (first instant, UTC offset in minutes), ascending; empty for UTC
    is_multi_zone: bool = False  # if so, `zone` is the most frequent offset
    utc_is_local: bool = False  # UTC is one of several zones, so UTC times keep offset 0

    @classmethod
    def infer_placeholders(cls, column: DictionaryColumn) -> "TimeOptions":
        """1 January 1970 is a placeholder unless the column has other dates of 1970, or is an ordinal time."""
        numbers = column.plain_numbers[~column.missing]
        if len(numbers) and np.isfinite(numbers).all():
            is_isolated = np.median(numbers) >= MIN_EPOCH
        else:
            is_isolated = not column.text.str.contains(r"^1970\D(0[2-9]|1|01\D(0[2-9]|[1-3]))").any()
            is_isolated &= column.text.str.contains(_PLACEHOLDERS["epoch-start"]).sum() < max(len(numbers) / 2, 1)
        return cls(placeholders=["limits", "epoch-start"] if is_isolated else ["limits"])

    def mask_placeholders(self, column: DictionaryColumn) -> DictionaryColumn:
        if not self.placeholders or ((column.plain_numbers > 0) | column.missing).all():
            return column
        pattern = "|".join(_PLACEHOLDERS[name] for name in self.placeholders)
        return replace(column, missing=column.missing | column.text.str.contains(pattern).to_numpy())

    def fit_zone(self, times: ParsedTimes) -> None:
        """Offsets that change like daylight saving time are one zone, with its transitions."""
        rows = np.flatnonzero(times.is_absolute & times.known)
        if not times.utc_offset[rows].any():
            return
        rows = rows[np.argsort(times.time[rows], kind="stable")]
        time, offset = times.time[rows], times.utc_offset[rows].astype(np.int64)
        starts = np.flatnonzero(np.append(True, np.diff(offset) != 0))
        self.zone = list(zip(time[starts].tolist(), offset[starts].tolist(), strict=True))
        is_seasonal = np.ptp(offset) <= 60 and len(starts) <= 2 + np.ptp(time) / (90 * DAY)
        if not is_seasonal or (self._find_offsets(time) != offset).any():
            values, counts = np.unique(offset, return_counts=True)
            self.zone, self.is_multi_zone = [(0, int(values[counts.argmax()]))], True
            self.utc_is_local = 0 in values

    def localize(self, times: ParsedTimes) -> Times:
        """Give the zone's offset to each time that has no local offset of its own."""
        if not self.zone:
            return times
        time = np.where(times.is_absolute, times.time, times.time - self._find_offsets(times.time) * MINUTE)
        offset = self._find_offsets(time)
        time = np.where(times.is_absolute, times.time, times.time - offset * MINUTE)
        is_local = (times.utc_offset != 0) | (times.is_absolute & self.utc_is_local)
        return Times(time, np.where(is_local, times.utc_offset, offset).astype(np.int16), times.known)

    def _find_offsets(self, time: np.ndarray) -> np.ndarray:
        starts, offsets = np.array(self.zone).T
        return offsets[starts[1:].searchsorted(time, "right")]


def is_date_column(column: DictionaryColumn) -> bool:
    text = _get_present_values(column).head(1000)
    return len(text) > 0 and text.str.contains(_DATE_LIKE).sum() >= 0.9 * len(text)


def infer_format(column: DictionaryColumn) -> str:
    """The one format that fits every value, without the time of day. Called at training only."""
    text = _get_present_values(column)
    numbers = np.empty(0) if is_date_column(column) else column.parse_numbers()[_find_present_values(column)]
    if not len(text) or np.isfinite(numbers).sum() > len(text) / 2:
        numbers = numbers[np.isfinite(numbers)]
        compact = _COMPACT_FORMATS.get(len(text[0])) if len(text) else None
        if compact and text.str.contains(r"^(19|20)\d+$").all() and not _strptime(text, compact).has_nulls():
            return compact
        if len(numbers) and np.median(numbers) >= MIN_EPOCH:
            return EPOCH
        is_named_ordinal = {"step", "order"} & set(split_words(column.name))
        if len(numbers) and 30_000 < numbers.min() <= numbers.max() < 60_000 and not is_named_ordinal:
            column.validate_values(
                ~column.missing,
                f"may be a spreadsheet's date. Pass `time_format={EXCEL}` if it is, "
                f"or else `time_format={DECIMAL_ORDER}`.",
            )
        return ORDER if (numbers == np.floor(numbers)).all() else DECIMAL_ORDER

    local = _split_zone(text)["local"]
    if not _strptime(local.head(1), _CTIME).has_nulls():
        return _CTIME
    days = local.str.replace(_CLOCK, "").unique().sort()
    parsed = {pattern: _strptime(days, pattern) for pattern in _DATE_FORMATS}
    min_failures = min(dates.null_count() for dates in parsed.values())
    best, *alternatives = [pattern for pattern, dates in parsed.items() if dates.null_count() == min_failures]
    for alternative in alternatives:
        for day in days.filter(parsed[best] != parsed[alternative]).head(1):
            column.validate_values(
                _split_zone(column.text)["local"].str.starts_with(day).to_numpy(),
                f"is ambiguous. Pass `time_format={best}` or `time_format={alternative}`.",
            )
    return best


def parse_times(column: DictionaryColumn, time_format: str) -> ParsedTimes:
    """Parse each row independently: by `time_format`, else as an epoch value or a date in an unambiguous format."""
    offset, is_absolute = np.zeros(len(column.text), np.int16), np.zeros(len(column.text), bool)
    if time_format in ORDERS:
        time, known = _parse_ordinals(column, time_format)
    elif time_format == EXCEL:
        known = np.abs(days := column.parse_numbers()) < 1e6
        time = (np.where(known, days - 25_569, 0) * 86_400).round().astype(np.int64) * 1_000_000
    elif time_format == EPOCH:
        time, known = _parse_epochs(column)
        is_absolute = known
    else:
        time, known, offset, is_absolute = _parse_dates(column, time_format)
    if time_format not in ORDERS and not (known | column.missing).all():
        if "%" not in time_format:
            dates, is_date, offset, has_zone = _parse_dates(column, _ISO)
            time, known, is_absolute = np.where(known, time, dates), known | is_date, is_absolute | has_zone
        epochs, is_epoch = _parse_epochs(column)
        # 2024023010 in a column of %Y%m%d%H is an invalid date, not an epoch value.
        is_compact = column.text.str.contains(r"^(19|20)\d+$").to_numpy() & (time_format in _COMPACT_FORMATS.values())
        is_epoch = is_epoch & ~known & ~is_compact
        time, known, is_absolute = np.where(is_epoch, epochs, time), known | is_epoch, is_absolute | is_epoch
    column.validate_values(
        ~known & ~column.missing,
        f"does not match the time format {time_format!r}. Correct the cell, or pass `time_format`, "
        "such as '%d/%m/%Y %H:%M'.",
    )
    return ParsedTimes(*(array[column.index] for array in (time, offset, known & ~column.missing, is_absolute)))


def _find_present_values(column: DictionaryColumn) -> np.ndarray:
    return ~column.missing & (column.count_values() > 0)


def _get_present_values(column: DictionaryColumn) -> pl.Series:
    return column.text.filter(_find_present_values(column))


def _parse_integers(column: DictionaryColumn, default: np.ndarray) -> np.ndarray:
    """Exact above 2^53, unlike floats."""
    integers = column.text.cast(pl.Int64, strict=False)
    return np.where(integers.is_null().to_numpy(), default, integers.fill_null(0).to_numpy())


def _parse_ordinals(column: DictionaryColumn, time_format: str) -> tuple[np.ndarray, np.ndarray]:
    numbers = column.parse_numbers() * (1 if time_format == ORDER else 1e6)
    known = np.abs(numbers) < 2**63
    time = np.where(known, numbers, 0).round().astype(np.int64)
    if time_format == ORDER:
        known &= time == numbers
        if (np.abs(numbers) >= 2**53).any():
            time = _parse_integers(column, time)
    return time, known


def _parse_epochs(column: DictionaryColumn) -> tuple[np.ndarray, np.ndarray]:
    numbers = column.parse_numbers()
    known = (numbers >= MIN_EPOCH) & (numbers < 2**63) | (numbers == 0)
    numbers = np.where(known, numbers, 0)
    time = (numbers * np.select([numbers < 1e11, numbers < 1e14], [1e6, 1e3], 1)).round().astype(np.int64)
    if (is_nanoseconds := numbers >= 1e17).any():
        time = np.where(is_nanoseconds, _parse_integers(column, time) // 1000, time)
    return time, known


def _split_zone(text: pl.Series) -> pl.DataFrame:
    """The normalized dates as `full`, and without their zones as `local`."""
    full = pl.col("text").str.replace(r"^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)", "$1-$2-$3 $4:$5:$6")
    full = full.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"(:\d\d),(\d)", "$1.$2")
    frame = text.to_frame("text").select(full=full.str.replace_all(r",? +at |, +| {2,}", " "))
    return frame.with_columns(local=pl.col("full").str.replace(_ZONE, "$1"))


def _parse_dates(column: DictionaryColumn, time_format: str) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each value's time, validity, UTC offset, and whether it states a zone."""
    # Normalize the format as `_split_zone` normalizes the text.
    pattern = re.sub(r",? +", " ", re.sub(r" ?(%:?z|%Z|Z$)", "", time_format)).replace("%dT", "%d ")
    pattern = pattern.replace(".%f", "%.f")
    patterns = [pattern] if re.search("%-?[HITRs]", pattern) else [pattern + clock for clock in _CLOCK_FORMATS]
    full, text = _split_zone(column.text)
    local = _strptime(text, patterns[0])
    may_be_date = np.isnan(column.plain_numbers) | pattern.replace("%", "").isalpha()  # else an epoch value
    for pattern in [*patterns[1:], *(date + clock for date in _UNAMBIGUOUS_FORMATS for clock in _CLOCK_FORMATS)]:
        if not (local.is_null().to_numpy() & ~column.missing & may_be_date).any():
            break
        local = local.fill_null(_strptime(text, pattern))
    has_zone, offset = (full != text).to_numpy(), np.zeros(len(text), np.int16)
    if has_zone.any():
        zone = pl.col("zone").struct
        minutes = zone[2].cast(pl.Int16) * 60 + zone[3].cast(pl.Int16).fill_null(0)
        signed = pl.when(zone[1] == "-").then(-minutes).otherwise(minutes).fill_null(0).cast(pl.Int16)
        offset = full.str.extract_groups(_ZONE).to_frame("zone").select(signed).to_series().to_numpy()
    time = local.fill_null(0).to_numpy() - offset.astype(np.int64) * MINUTE
    return time, local.is_not_null().to_numpy(), offset, has_zone


def _strptime(text: pl.Series, pattern: str) -> pl.Series:
    """Microseconds on the local clock, or null."""
    value, full_pattern = pl.col("text"), pattern
    if re.search("%[HI]", pattern) and "%M" not in pattern:  # Polars requires minutes with an hour
        value, full_pattern = value + " 00", pattern + " %M"
    date = value.str.to_datetime(full_pattern, time_unit="us", strict=False, cache=False)
    try:
        # %Y would read the 12 of 3/4/12 as the year 12.
        return text.to_frame("text").select(pl.when(date.dt.year() > 999).then(date.dt.epoch())).to_series()
    except pl.exceptions.PolarsError:
        raise InputError(f"`time_format` {pattern!r} is not a date format like '%d/%m/%Y %H:%M'.") from None
