"""The latest known row fields of users and items, which stand in for the row that a recommendation lacks."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from graphrec.codes import UNSEEN
from graphrec.data.columns import Codes, Events, Ragged

NO_ROW = -1
EARLIEST = np.iinfo(np.int64).min


class LatestRows:
    """Finds each user's or item's last row in `events` that has a field's column."""

    def __init__(self, events: Events) -> None:
        self.events = events
        self._tables: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    @cached_property
    def time(self) -> np.ndarray:
        return np.zeros(len(self.events), np.int64) if self.events.time is None else self.events.time

    def find_rows(self, role: str, nodes: np.ndarray) -> np.ndarray:
        """Return `[nodes, 1 + fields]`: the last row of all, then that of each field. A node may have `NO_ROW`."""
        if role not in self._tables:
            self._tables[role] = self._create_table(role)
        distinct, rows = self._tables[role]
        index = distinct.searchsorted(nodes)
        rows = np.where((distinct[index] == nodes)[:, None], rows[index], NO_ROW)
        return np.broadcast_to(rows, (len(nodes), 1 + self.events.codes.single.shape[1] + len(self.events.codes.multi)))

    def _create_table(self, role: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted nodes with a sentinel, and their rows: one column, if every row has every field."""
        events, node = self.events, getattr(self.events, role)
        order = np.arange(0) if node is None else np.argsort(self.time, kind="stable")
        distinct, inverse = np.unique(order if node is None else node[order], return_inverse=True)
        masks = [slice(None), *([] if events.is_absent is None else ~events.is_absent[order].T)]
        rows = np.full((len(distinct) + 1, len(masks)), NO_ROW)
        for column, mask in zip(rows.T, masks, strict=True):
            column[inverse[mask]] = order[mask]
        return np.concatenate([distinct, [np.iinfo(np.int64).max]]), rows


def get_latest_values(tables: Sequence[LatestRows], role: str, nodes: np.ndarray) -> tuple[np.ndarray, Codes]:
    """Return the time of each node's last row, and each field's latest code or UNSEEN. A later table wins a tie."""
    example = tables[0].events.codes
    num_single = example.single.shape[1]
    time = np.full((len(nodes), 1 + num_single + len(example.multi)), EARLIEST)
    single = np.full((len(nodes), num_single), UNSEEN, np.int32)
    multi = [Ragged(np.arange(len(nodes) + 1), np.full(len(nodes), UNSEEN, np.int32)) for _ in example.multi]
    for table in (table for table in tables if len(table.events)):
        rows, codes = table.find_rows(role, nodes), table.events.codes
        row_time = table.time[rows]
        is_later = (rows != NO_ROW) & (row_time >= time)
        time = np.where(is_later, row_time, time)
        fields = slice(1, 1 + num_single)
        single = np.where(is_later[:, fields], codes.single[rows[:, fields], np.arange(num_single)], single)
        for index, lists in enumerate(codes.multi):
            column = 1 + num_single + index
            both = Ragged.concat([multi[index], lists.take(rows[:, column].clip(0))])
            multi[index] = both.take(np.arange(len(nodes)) + len(nodes) * is_later[:, column])
    return np.where(time[:, 0] == EARLIEST, 0, time[:, 0]), Codes(single, multi)
