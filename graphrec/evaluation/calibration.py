"""The factors that turn a click model's logit components into calibrated probabilities."""

import numpy as np
import pandas as pd
import torch
from scipy.optimize import brentq, minimize
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import pad

from graphrec.evaluation.metrics import compute_log_loss

L2_PENALTY = 10.0  # On the distance from the default factors, which limits the effect of a small validation split.
# Otherwise 0: no sign may change.
MIN_FACTORS = {"first_order": 0.05, "interactions": 0.05, "intercept": None, "parent_intercept": None}
USER_CORRELATION = 0.02  # Of two residuals of one user, if the user's logits are off by a standard deviation of 0.3.
MAX_DEVIANCE = 20.0  # The 99.5% quantile of a chi-squared variable with one degree of freedom per factor.


def fit_calibration(components: Tensor, labels: pd.DataFrame, defaults: dict[str, float]) -> Tensor:
    """Return the factors of `components[rows, components]` that minimize the penalized log loss."""
    initial = np.array(list(defaults.values()))
    x, label, weight = components.numpy(), labels["label"].to_numpy(), labels["weight"].to_numpy()
    if not ((weight * label).any() and (weight * (1 - label)).any()):
        return torch.tensor(initial)
    weight = weight / weight.mean()

    def compute_loss(factors: np.ndarray) -> tuple[float, np.ndarray]:
        logit, change = (x * factors).sum(1), factors - initial
        loss = (weight * (np.logaddexp(0, logit) - label * logit)).sum() + L2_PENALTY / 2 * change @ change
        return loss, np.einsum("r,rt->t", weight * (expit(logit) - label), x) + L2_PENALTY * change

    bounds = [(MIN_FACTORS.get(name, 0), None) for name in defaults]
    return torch.from_numpy(minimize(compute_loss, initial, jac=True, method="L-BFGS-B", bounds=bounds).x)


def fit_continued_calibration(
    components: Tensor,
    parent_components: Tensor,
    labels: pd.DataFrame,
    defaults: dict[str, float],
    design_effect: float,
) -> Tensor:
    """Return the factors of the validation rows pooled with the parent's, unless the validation rows reject those.

    A day's validation rows are too few, and may be one user's. The parent's scores of that day's training rows are held
    out as well. They get their own intercept, because the new model has learned the day's click rate. `labels` holds
    the validation rows and then the parent's.
    """
    validation = labels[: len(components)]
    rows = torch.cat([pad(components, (0, 1)), pad(parent_components, (0, 1), value=1)])
    pooled = fit_calibration(rows, labels, defaults | {"parent_intercept": 0.0})[:-1]
    own = fit_calibration(components, validation, defaults)
    label, weight = validation["label"].to_numpy(), validation["weight"].to_numpy()
    losses = [weight @ compute_log_loss(label, (components @ factors).sigmoid().numpy()) for factors in (pooled, own)]
    return (
        own if 2 * (losses[0] - losses[1]) * weight.sum() > MAX_DEVIANCE * design_effect * (weight @ weight) else pooled
    )


def estimate_design_effect(clusters: np.ndarray) -> float:
    """Return Kish's factor by which rows of these users have more variance than independent rows."""
    return 1 + USER_CORRELATION * (np.square(np.bincount(clusters)).sum() / max(len(clusters), 1) - 1)


def estimate_intercept(
    training: pd.DataFrame, base_rate: float, validation: pd.DataFrame, design_effect: float = 1.0
) -> float:
    """Return the shift of a calibrated logit that makes the mean score of `training` equal `base_rate`.

    That intercept has a lower variance than the one fitted on `validation`. It is shrunk towards the latter if they
    differ by over two of its standard errors, as after a drift in time.
    """
    logit, weight = training["logit"].to_numpy(), training["weight"].to_numpy()
    if not (0 < base_rate < 1 and weight.any()):
        return 0.0
    bound = np.abs(logit).max() + 50
    shift = brentq(lambda shift: np.average(expit(logit + shift), weights=weight) - base_rate, -bound, bound)
    label, score, valid_weight = validation["label"], expit(validation["logit"]), validation["weight"]
    residuals, information = valid_weight * (label - score), (valid_weight * score * (1 - score)).sum()
    noise, difference = 2 * np.linalg.norm(residuals) * design_effect**0.5, shift * information - residuals.sum()
    if abs(difference) <= noise or not information:
        return float(shift)
    return float(shift - difference / information * (1 - (noise / difference) ** 2))
