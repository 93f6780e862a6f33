"""Rows of an exported report that are not data: empty rows, totals and repeated headers."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphrec.errors import InputError
from graphrec.io.reader import Batch, format_location

_PADDING = ' \t\r\n"\ufeff'  # `cat` leaves the byte order mark of a later file before its header.
_TOTAL_WORD = r"(?:totals?|sum|summe|gesamt|合计|总计|合計)"
_TOTAL_LABEL = rf"(?:grand total|sub-?total|{_TOTAL_WORD}\s*:)[\s\d.,:]*(?:rows|records)?"
_NUMBER = r"[-+$€£%\s\d.,]*"


class RowFilter:
    """A plain "Total" may be a category, so it counts only in the last row, and if no other row starts with it."""

    def __init__(self, table_name: str, header: list[str]) -> None:
        self.table_name, self.header = table_name, header
        self.skipped_counts: Counter[str] = Counter()
        self.has_total_category = False
        names = "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", name) for name in header if name)
        self.pattern = rf"^[{_PADDING}]*(?:(?i:{_TOTAL_WORD}|{_TOTAL_LABEL})|{names})?[{_PADDING}]*$"

    def select_rows(self, batch: Batch, start: int, is_last: bool) -> np.ndarray:
        """Return the mask of data rows. `batch` holds every column as text, and follows `start` data rows."""
        is_data = np.ones(len(batch[0]), bool)
        empty_rows, candidates = np.arange(len(is_data)), set()
        for array in batch:  # Only the first non-empty value of each row is tested.
            values = array if len(empty_rows) == len(array) else array.take(empty_rows)
            is_match = pc.match_substring_regex(values, self.pattern)
            rows = empty_rows[is_match.to_numpy(zero_copy_only=False)]
            is_empty = pc.binary_length(pc.ascii_trim_whitespace(values.filter(is_match))).to_numpy() == 0
            empty_rows = rows[is_empty]
            candidates.update(rows[~is_empty].tolist())
            if not len(empty_rows):
                break
        is_data[empty_rows] = False
        self.skipped_counts["empty rows"] += len(empty_rows)
        last_row = np.flatnonzero(is_data)[-1] if is_last and is_data.any() else -1
        indices = pa.array(sorted(candidates), pa.int64())
        columns = [array.take(indices).to_pylist() for array in batch] if candidates else []
        for row, values in zip(sorted(candidates), zip(*columns, strict=True), strict=True):
            values = [value.strip(_PADDING) for value in values]
            if values != self.header and sorted(values) == sorted(self.header):
                raise InputError(
                    f"{format_location(self.table_name, start + int(is_data[:row].sum()))} is a second header with "
                    "the columns in another order. Give each part as its own file."
                )
            if values == self.header or self._is_total(values, row == last_row):
                is_data[row] = False
                self.skipped_counts["repeated headers" if values == self.header else "total rows"] += 1
        return is_data

    def _is_total(self, values: list[str], is_last: bool) -> bool:
        label, *others = [value for value in values if value] or [""]
        is_plain = bool(re.fullmatch(_TOTAL_WORD, label, re.IGNORECASE))
        is_label = re.fullmatch(_TOTAL_LABEL, label, re.IGNORECASE) or (
            is_plain and is_last and not self.has_total_category
        )
        self.has_total_category |= is_plain
        return bool(is_label) and all(re.fullmatch(_NUMBER, value) for value in others)
