"""Metrics over a whole split. None stands for a metric that the rows leave undefined."""

import numpy as np
import pandas as pd

type Metrics = dict[str, float | int | None]


def compute_grouped_auc(label: np.ndarray, score: np.ndarray, weight: np.ndarray, group: np.ndarray) -> float | None:
    """Return the mean AUC of the groups that have both classes, weighted by their rows. Ties count half.

    A label may be a rate: its row stands for `weight * label` clicks and `weight * (1 - label)` non-clicks.
    `roc_auc_score` takes one call per group: 3 ms each, where this takes 30 ms for 10,000 groups.
    """
    if not len(label):
        return None
    order = np.lexsort((score, group))
    score, group, clicks = score[order], group[order], (weight * label)[order]
    non_clicks = weight[order] - clicks
    is_group_start = np.concatenate([[True], group[1:] != group[:-1]])
    ties = np.flatnonzero(is_group_start | np.concatenate([[True], score[1:] != score[:-1]]))
    clicks, non_clicks = np.add.reduceat(clicks, ties), np.add.reduceat(non_clicks, ties)
    starts = np.flatnonzero(is_group_start[ties])
    group_clicks, group_non_clicks = np.add.reduceat(clicks, starts), np.add.reduceat(non_clicks, starts)
    non_clicks_below = non_clicks.cumsum() - non_clicks / 2
    concordant = np.add.reduceat(clicks * non_clicks_below, starts) - group_clicks * (
        group_non_clicks.cumsum() - group_non_clicks
    )
    has_both = (group_clicks > 0) & (group_non_clicks > 0)
    if not has_both.any():
        return None
    return float(
        np.average(
            concordant[has_both] / (group_clicks * group_non_clicks)[has_both],
            weights=(group_clicks + group_non_clicks)[has_both],
        )
    )


def compute_log_loss(label: np.ndarray, score: np.ndarray | float) -> np.ndarray:
    score = np.clip(score, 1e-15, 1 - 1e-15)
    return -(label * np.log(score) + (1 - label) * np.log1p(-score))


def compute_calibration_curve(results: pd.DataFrame, bins: int = 10) -> pd.DataFrame:
    """Return the mean score and click rate in bins of about equal weight."""
    weight, score, label = (results[name].to_numpy() for name in ("weight", "score", "label"))
    edges = np.quantile(score, np.arange(1, bins) / bins, weights=weight, method="inverted_cdf")
    index = np.searchsorted(edges, score)
    sums = np.stack([np.bincount(index, weight * x) for x in (score, label, 1)])
    score, label, weight = sums[:, sums[2] > 0]
    return pd.DataFrame({"score": score / weight, "label": label / weight, "weight": weight})


def compute_click_metrics(results: pd.DataFrame, base_rate: float) -> Metrics:
    """Return the metrics of the columns `label`, `score`, `weight` and, if known, `user`."""
    label, score, weight = (results[name].to_numpy(np.float64) for name in ("label", "score", "weight"))
    metrics: Metrics = {"auc": compute_grouped_auc(label, score, weight, np.zeros(len(label), np.int8))}
    if "user" in results:
        metrics["gauc"] = compute_grouped_auc(label, score, weight, results["user"].to_numpy())
    names = ("logloss", "base_logloss", "mean_score", "click_rate", "calibration_error")
    if not weight.sum():
        return metrics | dict.fromkeys(names) | {"rows": len(label)}
    curve = compute_calibration_curve(results)
    means = [
        np.average(x, weights=weight)
        for x in (compute_log_loss(label, score), compute_log_loss(label, base_rate), score, label)
    ]
    means.append(np.average(np.abs(curve["score"] - curve["label"]), weights=curve["weight"]))
    return metrics | dict(zip(names, map(float, means), strict=True)) | {"rows": len(label)}


def compute_rank_metrics(rank: np.ndarray, prefix: str = "", weight: np.ndarray | None = None) -> Metrics:
    """Return the metrics of the targets' ranks: 1 is the top, and infinity a target that could not be ranked."""
    gains = {f"hr@{k}": rank <= k for k in (1, 5, 10, 20)}
    gains |= {f"ndcg@{k}": (rank <= k) / np.log2(rank + 1) for k in (5, 10, 20)} | {"mrr": 1 / rank}
    is_defined = len(rank) and (weight is None or weight.sum())
    return {prefix + name: float(np.average(x, weights=weight)) if is_defined else None for name, x in gains.items()}
