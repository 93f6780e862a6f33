"""Click batches in which each field comes from another row, as permutation importance and Shapley values need."""

from typing import NamedTuple

import numpy as np

from graphrec.codes import MISSING
from graphrec.data.columns import Codes, Ragged
from graphrec.graph import FIELD, GraphBatch
from graphrec.loader.clicks import ClickSampler, create_click_batch
from graphrec.transforms.fields import gather_values
from graphrec.transforms.statistics import FieldSet


class RowMixer(NamedTuple):
    sampler: ClickSampler
    rows: np.ndarray
    codes: list[np.ndarray | Ragged]  # Of each field in `rows`, in node order.

    @classmethod
    def from_rows(cls, sampler: ClickSampler, fields: FieldSet, rows: np.ndarray) -> "RowMixer":
        dataset = sampler.dataset
        roles = [role for role in ("user", "item") if role in dataset.nodes]
        tables = [dataset.nodes[role].codes.take(getattr(dataset.events, role)[rows]) for role in roles]
        codes = [field for table in [*tables, dataset.events.codes.take(rows)] for field in table.split_fields()]
        return cls(sampler, rows, [codes[index] for index in fields.indices])

    @classmethod
    def from_counts(cls, sampler: ClickSampler, fields: FieldSet, row_count: int) -> "RowMixer":
        """Draw rows without histories from each field's training counts. A list gets one value, a vector none."""
        rng, codes = np.random.default_rng(0), list[np.ndarray | Ragged]()
        for field, counts in zip(fields.fields, fields.counts, strict=True):
            values = counts.cumsum().searchsorted((rng.permutation(row_count) + 0.5) / row_count * counts.sum())
            if field.vector_length:
                values = np.full(row_count * field.vector_length, MISSING)
            offsets = np.arange(row_count + 1) * (field.vector_length or 1)
            codes.append(Ragged(offsets, values) if field.field_type == "multi" else values)
        return cls(sampler, np.arange(row_count), codes)

    def sample(self, sources: np.ndarray, batch: GraphBatch | None = None) -> GraphBatch:
        """Return graphs whose node `i` comes from `rows[sources[graph, i]]`, and their history from the last column.

        `batch` is an earlier result with the same histories, which is reused.
        """
        mixed = Codes.from_fields([field.take(sources[:, i]) for i, field in enumerate(self.codes)], len(sources))
        values = gather_values((mixed, np.arange(len(sources))))
        if not self.sampler.history_length:
            return create_click_batch(values)
        batch = batch or self.sampler.sample(self.rows[sources[:, -1]])
        batch[FIELD].values = values
        return batch
