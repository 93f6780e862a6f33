"""Tests for an interaction of two categorical variables, on the residuals of a `RandomEffectsModel`."""

from functools import cache

import numpy as np
import torch
from scipy import sparse

from graphrec.transforms.random_effects import RandomEffectsModel, Term, compute_log_ratios

RANK, POWER_ITERATIONS = 8, 3


def find_cells(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """Return each row's cell of the two-way table, and both levels of each occupied cell."""
    width = int(second.max()) + 1
    keys = first * width + second
    if keys.max() < 4 * len(keys):  # Counting is faster than sorting.
        is_occupied = np.bincount(keys) > 0
        cells, cell = np.flatnonzero(is_occupied), (is_occupied.cumsum() - 1)[keys]
    else:
        cells, cell = np.unique(keys, return_inverse=True)
    return cell, np.divmod(cells, width)


class CellTest:
    """A likelihood-ratio test for random effects of the cells of a two-way table, beyond both main effects."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.cell, self.margins = find_cells(first, second)

    def compute_z_score(self, model: RandomEffectsModel) -> float:
        total, squares, variance = (
            np.bincount(self.cell, x) for x in (model.residual, model.residual**2, model.variance)
        )
        fractions = [variance / (np.bincount(margin, variance) + 1e-12)[margin] for margin in self.margins]
        for margin, fraction in list(zip(self.margins, fractions, strict=True)) * 4:  # Project out the main effects.
            total -= fraction * np.bincount(margin, total)[margin]
        dof = (1 - fractions[0]) * (1 - fractions[1])
        return float(np.sqrt(2 * compute_log_ratios(total, squares, variance, dof).max(initial=0)))

    def fit_term(self, model: RandomEffectsModel, shrinkage: float) -> Term:
        term = Term.from_levels(self.cell, shrinkage)
        model.fit([term], 3)
        return term


class LowRankTest:
    """For two id fields whose pairs hardly repeat: tests if a factorization of some residuals predicts the others."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.margins, self.is_held_out = (first, second), _get_held_out_mask(len(first))

    def predict(self, model: RandomEffectsModel) -> np.ndarray:
        """Return each row's entry in a truncated SVD of the residual matrix without the held-out rows."""
        first, second = self.margins
        scale = np.prod([((np.bincount(m, model.variance) + 2) ** -0.5)[m] for m in self.margins], axis=0)
        matrix = sparse.coo_array(((model.residual * scale * ~self.is_held_out).astype(np.float32), self.margins))
        transposed, right = matrix.T, np.random.default_rng(0).standard_normal((matrix.shape[1], RANK), np.float32)
        for _ in range(POWER_ITERATIONS):
            right = torch.linalg.qr(torch.from_numpy(transposed @ (matrix @ right)))[0].contiguous().numpy()
        prediction = np.einsum("ij,ij->i", (matrix @ right).take(first, 0), right.take(second, 0)) * scale
        variance = model.variance * self.is_held_out
        for margin in self.margins * 2:  # Project out the main effects.
            prediction -= (np.bincount(margin, prediction * variance) / (np.bincount(margin, variance) + 1e-9))[margin]
        return prediction

    def compute_z_score(self, model: RandomEffectsModel) -> float:
        prediction = self.predict(model) * self.is_held_out
        products = prediction * model.residual
        # With the larger of the empirical and the model's variance, a few large products give no large z-score.
        variance = max((products**2).sum(), (prediction**2 * model.variance).sum())
        return float(products.sum() / np.sqrt(variance + 1e-20))

    def fit_term(self, model: RandomEffectsModel, shrinkage: float) -> Term:
        prediction = self.predict(model)
        held_out = prediction * self.is_held_out
        slope = (held_out * model.residual).sum() / ((held_out**2 * model.variance).sum() + 1e-20)
        term = Term(None, (slope * prediction).clip(-2, 2))
        model.add_logit(term.effects)
        return term


@cache
def _get_held_out_mask(num_rows: int) -> np.ndarray:
    return np.random.default_rng(0).random(num_rows) < 0.25
