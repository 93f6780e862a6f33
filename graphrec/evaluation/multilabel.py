"""Scores and metrics of a model with several labels."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.data.dataset import Dataset
from graphrec.evaluation.click import ClickEvaluator, ClickScorer, get_min_relative_improvement
from graphrec.evaluation.evaluator import Evaluator, ShardMapper, map_single_shard
from graphrec.evaluation.metrics import Metrics
from graphrec.evaluation.objective import parse_objective


class MultiLabelScorer(ClickScorer):
    """Logits are `[rows, labels]`. Items are ranked by the sum of the probabilities, weighted by `objective`."""

    model: Any

    def __init__(self, model: Any, sampler: Any) -> None:
        super().__init__(model, sampler)
        self.objective = parse_objective(model.labels[0], model.labels)

    def select_objective(self, label: str | Mapping[str, float]) -> Self:
        scorer = copy.copy(self)
        scorer.objective = parse_objective(label, self.model.labels)
        scorer.base = self.base and self.base.select_objective(label)
        vars(scorer).pop("popularity", None)
        return scorer

    def compute_logits(self, *arguments: Any, **options: Any) -> Tensor:
        return self.model.apply_order(super().compute_logits(*arguments, **options))

    def predict(self, new: Dataset) -> dict[str, np.ndarray]:
        scores = super().predict(new)["score"]
        return {f"score_{name}": score for name, score in zip(self.model.labels, scores.T.copy(), strict=True)}

    def score_pairs(self, rows: np.ndarray, pairs: Dataset) -> Tensor:
        return super().score_pairs(rows, pairs) @ torch.tensor(self.objective, dtype=torch.float64)

    def compute_popularity(self) -> np.ndarray:
        """Return the weighted sum of each item's training labels, or 0 if that is negative."""
        events, mask = self.dataset.events, self.dataset.events.is_trainable
        assert events.item is not None and events.labels is not None
        values = np.nan_to_num(events.labels[mask]) @ self.objective
        return np.bincount(events.item[mask], values, len(self.dataset.nodes["item"])).clip(0)


class MultiLabelEvaluator(Evaluator):
    """Reports `<metric>_<label>` on the rows where the label is observed, and `auc` and `logloss` as means over labels.

    Training follows the mean of each log loss relative to that of a constant, so that rare labels count as much.
    """

    monitor, maximize, primary_metric = "relative_loss", False, "auc"

    def __init__(self, scorer: MultiLabelScorer, evaluators: dict[str, ClickEvaluator]) -> None:
        super().__init__(scorer)
        self.evaluators = evaluators

    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        """Return `weight`, `user` if known, and `label_<label>` and `score_<label>` for each label."""
        labels, scores = self.dataset.events.labels, self.scorer.compute_logits(rows).sigmoid().numpy()
        assert labels is not None
        results = next(iter(self.evaluators.values())).get_labels(rows).drop(columns="label")
        for index, name in enumerate(self.evaluators):
            results[f"label_{name}"], results[f"score_{name}"] = labels[rows, index], scores[:, index]
        return results

    def compute_metrics(self, results: pd.DataFrame) -> Metrics:
        shared, by_label = results.filter(["weight", "user"]), {}
        for name, evaluator in self.evaluators.items():
            table = shared.assign(label=results[f"label_{name}"], score=results[f"score_{name}"])
            by_label[name] = evaluator.compute_metrics(table[table["label"].notna()])
            del by_label[name]["rows"]
        return combine_metrics(by_label) | {"rows": len(results)}

    def validate(self, map_shards: ShardMapper = map_single_shard) -> Metrics:
        """Calibrate each head, and return the metrics of the training log."""
        rows, by_label, ratios = self.validation_rows, {}, []
        components = self.scorer.compute_validation_components(rows, map_shards)
        for index, (name, evaluator) in enumerate(self.evaluators.items()):
            is_observed = evaluator.dataset.events.split[rows] == self.dataset.events.split[rows]
            by_label[name] = metrics = evaluator.calibrate(components[is_observed, index], rows[is_observed])
            if metrics["logloss"] is not None:
                ratios.append(metrics["logloss"] / max(evaluator.base_loss, 1e-3))
        aucs = {name: value for name, value in combine_metrics(by_label).items() if name.startswith("auc")}
        return {self.monitor: float(np.mean(ratios)) if ratios else None} | aucs

    def get_min_improvement(self, value: float, epoch: float) -> float:
        return get_min_relative_improvement(epoch)


def combine_metrics(by_label: dict[str, Metrics]) -> Metrics:
    """Return the means of `auc` and `logloss` over the labels that define them, and then each label's metrics."""
    means: Metrics = {}
    for name in ("auc", "logloss"):
        values = [value for metrics in by_label.values() if (value := metrics[name]) is not None]
        means[name] = float(np.mean(values)) if values else None
    metric_names = next(iter(by_label.values()))
    return means | {f"{name}_{label}": metrics[name] for name in metric_names for label, metrics in by_label.items()}
