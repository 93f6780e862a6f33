"""The interface between `Table` and the reader of each format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal

import pyarrow as pa

MAX_CELL_LENGTH = 100_000

type Batch = list[pa.Array]


class Reader(ABC):
    header: list[str]
    schema: pa.Schema | None = None  # None if the batches are already text.
    decimal: Literal[".", ","] | None = None
    num_title_lines = 0
    is_report = False  # Whether the format may contain empty rows, totals and repeated headers.

    @abstractmethod
    def read_batches(self, indices: list[int], max_rows: int, max_bytes: int) -> Iterator[Batch]:
        """Yield the columns at `indices`, in batches bounded by one of the two limits."""

    def get_float_indices(self) -> list[int]:
        """Return the indices of the columns that the source stores as floating-point or decimal numbers."""
        types = [getattr(dtype, "value_type", dtype) for dtype in self.schema.types] if self.schema else []
        return [index for index, dtype in enumerate(types) if pa.types.is_floating(dtype) or pa.types.is_decimal(dtype)]


def format_location(table_name: str, row: int) -> str:
    return f"{table_name}, row {row + 1}"
