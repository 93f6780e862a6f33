"""Logistic regression on text and vector features, as a stack of regressions with different priors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize, minimize_scalar
from scipy.sparse import csr_array, diags_array
from scipy.special import expit

NUM_FOLDS = 3
STACK_L2 = 3.0
VECTOR_L2 = (10.0, 1.0, 0.1)


class FeatureBlock(NamedTuple):
    """The edge weights of one field."""

    x: csr_array  # [rows, codes]
    term_types: np.ndarray | None  # For a text, whether each column is a word (0), a word pair (1) or an n-gram (2).


@dataclass
class Regression:
    counts: np.ndarray  # [rows, 2]: clicks and non-clicks.
    offset: np.ndarray  # The logit of the other fields.

    def take(self, rows: np.ndarray) -> "Regression":
        return Regression(self.counts[rows], self.offset[rows])

    def solve(self, x: csr_array | np.ndarray, l2: float, is_nonnegative: bool = False) -> np.ndarray:
        """Return the weights of `x`. The intercept is fitted without a penalty, and left out."""
        clicks, trials, transposed = self.counts[:, 0], self.counts.sum(1), x.T

        def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            weight = parameters[1:]
            logit = x @ weight.astype(x.dtype) + 0.2 * parameters[0] + self.offset  # Scaled like a frequent feature.
            residual = trials * expit(logit) - clicks
            loss = self._compute_loss(logit) + l2 / 2 * weight @ weight
            return loss, np.append(0.2 * residual.sum(), transposed @ residual.astype(x.dtype) + l2 * weight)

        bounds = Bounds(np.append(-np.inf, np.zeros(x.shape[1]))) if is_nonnegative else None
        options = {"maxiter": 40, "ftol": 1e-5, "maxcor": 5}
        initial = np.zeros(x.shape[1] + 1)
        return minimize(compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x[1:]

    def fit_intercept(self, logit: np.ndarray) -> float:
        return float(minimize_scalar(lambda shift: self._compute_loss(self.offset + logit + shift), bounds=(-30, 30)).x)

    def _compute_loss(self, logit: np.ndarray) -> float:
        return float(self.counts.sum(1) @ np.logaddexp(0, logit) - self.counts[:, 0] @ logit)

    def fit_candidates(self, block: FeatureBlock) -> np.ndarray:
        """Return one column of weights for each prior."""
        x, trials = block.x, self.counts.sum(1)
        squares = trials @ (x * x)

        def fit_scaled(scale: np.ndarray, l2: float) -> np.ndarray:
            """Each weight's prior deviation is proportional to its `scale`; rows have a mean squared norm of 1."""
            columns, weight = np.flatnonzero(scale * squares), np.zeros(len(scale))
            if len(columns):
                scale = (scale[columns] / np.sqrt(squares @ scale**2 / trials.sum())).astype(np.float32)
                weight[columns] = self.solve(x[:, columns] @ diags_array(scale), l2) * scale
            return weight

        if block.term_types is None:
            return np.column_stack([fit_scaled(np.ones(len(squares)), l2) for l2 in VECTOR_L2])
        # Many terms with small effects need Gaussian priors. A few with large effects need priors that follow the data.
        words = fit_scaled(1.0 * (block.term_types == 0), 0.5)
        pairs, terms = fit_scaled(1.0 * (block.term_types < 2), 0.1), fit_scaled(np.ones(len(squares)), 0.1)
        sparse = [fit_scaled(np.abs(words) * squares**0.5, 0.5), fit_scaled(np.abs(terms) * squares**0.25, 0.5)]
        return np.column_stack([words, pairs, terms, *sparse])

    def fit_stack(self, blocks: Sequence[FeatureBlock]) -> list[np.ndarray]:
        """Return each block's weights: its candidates, times factors that are fitted to their out-of-fold logits."""
        candidates = [self.fit_candidates(block) for block in blocks]
        fold = np.random.default_rng(0).permutation(len(self.offset)) % NUM_FOLDS
        logits = [np.zeros((len(fold), weights.shape[1])) for weights in candidates]
        for index in range(NUM_FOLDS):
            training, held_out = np.flatnonzero(fold != index), np.flatnonzero(fold == index)
            for block, block_logits in zip(blocks, logits, strict=True):
                weights = self.take(training).fit_candidates(block._replace(x=block.x[training]))
                block_logits[held_out] = block.x[held_out] @ weights
        factors = self.solve(np.hstack(logits), STACK_L2, is_nonnegative=True)
        ends = np.cumsum([weights.shape[1] for weights in candidates])
        return [weights @ factors[end - weights.shape[1] : end] for weights, end in zip(candidates, ends, strict=True)]
