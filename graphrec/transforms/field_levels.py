"""The fields of click rows as categorical variables at several resolutions."""

from typing import NamedTuple

import numpy as np

from graphrec.codes import FIRST_VALUE, MISSING
from graphrec.data.dataset import Dataset
from graphrec.transforms.fields import gather_row_levels
from graphrec.transforms.statistics import FieldSet

GRID_SIZE = 14  # Levels of a field at its coarsest: missing, rare, and quantile bins or the most frequent values.
NUM_QUANTILES = 40  # An ordered field with many more values also has this intermediate resolution.


def get_quantile_levels(ranks: np.ndarray, num_quantiles: int) -> np.ndarray:
    """Map the codes of an ordered field to levels of about equal counts. Levels 0 and 1 are the reserved codes'."""
    levels = 2 + (ranks * num_quantiles).astype(np.int64)
    return np.concatenate([np.arange(FIRST_VALUE) == MISSING, levels])


def get_grid_levels(fields: FieldSet) -> list[np.ndarray]:
    """Map each field's codes to levels below `GRID_SIZE`."""
    grids = []
    for field, counts, ranks in zip(fields.fields, fields.counts, fields.ranks, strict=True):
        level = np.arange(len(counts)) - 1
        level[:FIRST_VALUE] = np.arange(FIRST_VALUE) == MISSING
        if ranks is not None and field.field_type != "categorical" and level[-1] >= GRID_SIZE:
            level = get_quantile_levels(ranks, GRID_SIZE - 2)
        grids.append(level * (level < GRID_SIZE))
    return grids


class LabeledLevels(NamedTuple):
    """Some rows of a dataset. A multi-valued field is represented by its most frequent value."""

    codes: np.ndarray  # [fields, rows]
    maps: list[list[np.ndarray]]  # For each field and resolution, coarsest first, the level of each code.
    nuisances: list[np.ndarray]  # Main effects that are no field's: position, session and sets of values.
    has_position: bool
    label: np.ndarray
    weight: np.ndarray  # In rows' worth of information.

    @classmethod
    def from_rows(cls, dataset: Dataset, rows: np.ndarray, grids: list[np.ndarray]) -> "LabeledLevels":
        events, fields, values = dataset.events, FieldSet.from_dataset(dataset), gather_row_levels(dataset, rows)
        assert events.label is not None
        maps = []
        for counts, ranks, grid in zip(fields.counts, fields.ranks, grids, strict=True):
            finer = (
                [get_quantile_levels(ranks, NUM_QUANTILES)]
                if ranks is not None and len(ranks) > 2 * NUM_QUANTILES
                else []
            )
            maps.append([grid, *finer, np.arange(len(counts))] if len(counts) > GRID_SIZE + 1 else [grid])
        nuisances = [role[rows] for role in (events.position, events.session) if role is not None]
        if values.multi:
            row, field_index, code = (x.numpy() for x in values._replace(single=values.single[:, :0]).to_coo())
            hashes = np.random.default_rng(0).random(code.max() + 1)[code]
            nuisances += [np.bincount(row, hashes * (field_index == index)) for index in range(len(values.multi))]
        weight = np.ones(len(rows)) if events.weight is None else events.weight[rows].astype(np.float64)
        if "impressions" not in dataset.schema.roles:
            weight *= weight.sum() / max((weight**2).sum(), 1e-300)  # Kish's effective sample size.
        codes = np.ascontiguousarray(values.get_first_codes().numpy().T)
        nuisances = [np.unique(x, return_inverse=True)[1] for x in nuisances]
        return cls(codes, maps, nuisances, events.position is not None, events.label[rows].astype(np.float64), weight)

    def get_row_counts(self) -> np.ndarray:
        """Return the clicks and non-clicks, `[rows, 2]`."""
        return np.column_stack([self.label, 1 - self.label]) * self.weight[:, None]

    def get_levels(self) -> list[list[np.ndarray]]:
        """Return, for each field and resolution, the level of each row."""
        return [[level[codes] for level in maps] for codes, maps in zip(self.codes, self.maps, strict=True)]
