"""The random effect and the label counts of each value, and of each pair of values on a selected edge."""

from typing import NamedTuple

import numpy as np
import torch

from graphrec.transforms.field_levels import GRID_SIZE, LabeledLevels
from graphrec.transforms.interaction_tests import find_cells
from graphrec.transforms.random_effects import RandomEffectsModel, Term

HASH_FACTORS, HASH_MODULUS = (1_812_433_253, 1_566_083_941, 741_103_597), 2**31 - 1


class CellEffects(NamedTuple):
    """The last dimension holds a random effect, the clicks and the non-clicks."""

    intercept: np.ndarray  # [1]
    node_effects: np.ndarray  # [codes of all fields, 3]
    grid_effects: np.ndarray  # [fields + pairs, GRID_SIZE ** 2, 3]. A field's levels are on its grid's diagonal.
    keys: np.ndarray  # [cells], sorted. Hashes of the pairs of codes that occurred, for fields finer than the grid.
    cell_effects: np.ndarray  # [cells, 3]

    def merge(self, other: "CellEffects", weight: float) -> "CellEffects":
        """Add the counts of `other`, whose pairs are the first of these, and average with `weight` on its effects."""
        own_factors, other_factors = np.array([[1 - weight, 1, 1], [weight, 1, 1]])
        grids = self.grid_effects * own_factors
        grids[: len(other.grid_effects)] += other.grid_effects * other_factors
        cells = np.concatenate([self.cell_effects * own_factors, other.cell_effects * other_factors])
        return CellEffects(
            self.intercept + weight * (other.intercept - self.intercept),
            self.node_effects * own_factors + other.node_effects * other_factors,
            grids,
            *_sum_by_key(np.concatenate([self.keys, other.keys]), cells),
        )


def get_cell_keys[T: (np.ndarray, torch.Tensor)](pair: T, first_code: T, second_code: T) -> T:
    """Hash each cell, so that a stored model lists no pairs of values."""
    return (pair * HASH_FACTORS[0] + first_code * HASH_FACTORS[1] + second_code * HASH_FACTORS[2]) % HASH_MODULUS


def fit_cell_effects(data: LabeledLevels, pairs: np.ndarray) -> CellEffects:
    """Fit all fields and `pairs[n, 2]`. Each pair's random effects have the mean 0 over the rows."""
    levels, row_counts = data.get_levels(), data.get_row_counts()
    nodes = [[Term.from_levels(x) for x in resolutions] for resolutions in levels]
    grids = [Term(levels[a][0] * GRID_SIZE + levels[b][0], np.zeros(GRID_SIZE**2)) for a, b in pairs]
    fine = {
        i: find_cells(data.codes[a], data.codes[b]) for i, (a, b) in enumerate(pairs) if len(nodes[a] + nodes[b]) > 2
    }
    cells = {index: Term.from_levels(cell) for index, (cell, _) in fine.items()}
    main_terms, nuisances = sum(nodes, []), [Term.from_levels(x) for x in data.nuisances[: data.has_position]]
    model = RandomEffectsModel(data.label, data.weight)
    model.fit([*nuisances, *main_terms], 3)
    model.fit([*grids, *cells.values(), *nuisances, *main_terms], 4)

    def add_counts(effects: np.ndarray, row_levels: np.ndarray | None) -> np.ndarray:
        assert row_levels is not None
        return np.column_stack([effects, *(np.bincount(row_levels, x, len(effects)) for x in row_counts.T)])

    node_effects = [
        add_counts(np.sum(list(map(Term.get_effects, terms, maps)), axis=0), codes)
        for terms, maps, codes in zip(nodes, data.maps, data.codes, strict=True)
    ]
    means = [
        grid.get_logit().mean() + (cells[i].get_logit().mean() if i in cells else 0) for i, grid in enumerate(grids)
    ]
    grid_effects = [add_counts(np.zeros(GRID_SIZE**2), x[0] * (GRID_SIZE + 1)) for x in levels]
    grid_effects += [add_counts(grid.effects - mean, grid.levels) for grid, mean in zip(grids, means, strict=True)]
    keys = np.concatenate([np.arange(0), *(get_cell_keys(np.array(i), *codes) for i, (_, codes) in fine.items())])
    cell_effects = np.concatenate([np.zeros((0, 3)), *(add_counts(x.effects, x.levels) for x in cells.values())])
    intercept = model.intercept + sum(means) + sum(term.get_logit().mean() for term in nuisances)
    return CellEffects(
        np.array([intercept]), np.concatenate(node_effects), np.array(grid_effects), *_sum_by_key(keys, cell_effects)
    )


def _sum_by_key(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    keys, index = np.unique(keys, return_inverse=True)
    return keys, np.column_stack([np.bincount(index, column, len(keys)) for column in values.T])
