"""A logistic regression with one random effect per level of each term. Each term's prior is estimated from the data."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

PRECISIONS = 2.0 ** np.arange(-1, 15)  # The candidate prior precisions of a term's effects.
MAX_STEP = 1.5


@dataclass(eq=False)
class Term:
    levels: np.ndarray | None  # Of each row. If None, `effects` holds a fixed offset per row.
    effects: np.ndarray
    shrinkage: float = 1.0  # Scales the estimated precision.

    @classmethod
    def from_levels(cls, levels: np.ndarray, shrinkage: float = 1.0) -> "Term":
        return cls(levels, np.zeros(levels.max() + 1), shrinkage)

    def get_effects(self, levels: np.ndarray) -> np.ndarray:
        """A level that no row has gets 0."""
        return np.append(self.effects, 0)[levels.clip(max=len(self.effects))]

    def get_logit(self) -> np.ndarray:
        return self.effects if self.levels is None else self.effects.astype(np.float32).take(self.levels)


class RandomEffectsModel:
    """Holds each row's logit: `intercept` plus the terms fitted so far. Rows of weight 0 are only scored."""

    def __init__(self, label: np.ndarray, weight: np.ndarray) -> None:
        self.label, self.weight, self.clicks = (x.astype(np.float32) for x in (label, weight, weight * label))
        self.logit, click_count = np.zeros_like(self.label), float((weight * label).sum())
        self.intercept = float(np.log((click_count + 1) / (weight.sum() - click_count + 1)))
        self.add_logit(self.intercept)

    def add_logit(self, change: np.ndarray | float) -> None:
        self.logit = np.add(self.logit, change, dtype=np.float32)
        score = torch.from_numpy(self.logit).sigmoid().numpy()  # Several times faster than SciPy's `expit`.
        expected_clicks = self.weight * score
        self.residual, self.variance = self.clicks - expected_clicks, expected_clicks * (1 - score)

    def fit(self, terms: Iterable[Term], num_sweeps: int) -> None:
        """Backfit: one Newton step per term and sweep, under the precision with the highest marginal likelihood."""
        for term in list(terms) * num_sweeps:
            if term.levels is not None:
                residual = self.residual + self.variance * term.get_logit()
                sums = (np.bincount(term.levels, x, len(term.effects)) for x in (residual, residual**2, self.variance))
                total, squares, variance = sums
                precision = term.shrinkage * PRECISIONS[compute_log_ratios(total, squares, variance).argmax()]
                step = (total / (variance + precision) - term.effects).clip(-MAX_STEP, MAX_STEP)
                term.effects = term.effects + step
                self.add_logit(step.astype(np.float32).take(term.levels))

    def get_losses(self) -> np.ndarray:
        return np.logaddexp(0, self.logit) - self.label * self.logit


def compute_log_ratios(
    total: np.ndarray, squares: np.ndarray, variance: np.ndarray, dof: np.ndarray | None = None
) -> np.ndarray:
    """Return the log-likelihood ratio of random cell effects to none, for each of `PRECISIONS`.

    Only products of different rows' residuals count, so an overfitted or overdispersed model causes no bias.

    Args:
        total, squares, variance: Each cell's sums of residuals, squared residuals and variances.
        dof: Each cell's degrees of freedom; by default 1.
    """
    dof = np.ones(len(total)) if dof is None else dof
    # Cells of nearly equal variance are summed first. The leading bits of a float give 16 groups per octave.
    group = (variance.clip(2**-10).astype(np.float32).view(np.int32) >> 19) - (117 << 4)
    signal, dof, variance = (
        np.bincount(group, x) for x in (total**2 - dof * (squares - variance), dof, dof * variance)
    )
    is_used = dof > 1e-6
    signal, dof, variance, precision = (
        signal[is_used],
        dof[is_used],
        (variance / dof.clip(1e-6))[is_used],
        PRECISIONS[:, None],
    )
    return (signal / (variance + precision) - dof * np.log1p(variance / precision)).sum(1) / 2
