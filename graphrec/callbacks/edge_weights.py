"""Fits the weights of a next-item model's edge scores on validation rows."""

import numpy as np
import torch
from torch import Tensor

from graphrec.callbacks import Callback
from graphrec.evaluation.next_item import NextItemEvaluator
from graphrec.evaluation.ranking import mask_scores
from graphrec.loader.base import subsample_rows

MAX_QUERIES, NUM_CANDIDATES, NUM_NEWTON_STEPS = 6000, 200, 12
L2, MIN_PRODUCT_WEIGHT = 2.0, 0.1


class EdgeWeightFitting(Callback):
    """A conditional logit on each query's top candidates weighs the dot product against each edge score.

    Training rows cannot: the embeddings have memorized them, and the transitions count them.
    """

    def __init__(self, evaluator: NextItemEvaluator) -> None:
        self.evaluator, self.model = evaluator, evaluator.model

    @torch.no_grad()
    def on_train_end(self) -> None:
        weights = [weight for buffer in self.model.get_edge_weights().values() for weight in buffer.view(-1)]
        rows, sampler = self.evaluator.validation_rows, self.evaluator.sampler
        rows = rows[sampler.get_queries(rows).history.lengths > 0]
        if not (len(rows) and weights):
            return
        initial = torch.tensor([1.0, *map(float, weights)])
        fitted = fit_conditional_logit(*self.collect_candidates(rows, weights), initial)
        for weight, value in zip(weights, fitted[1:] / fitted[0].clamp(min=MIN_PRODUCT_WEIGHT), strict=True):
            weight.fill_(value)

    def collect_candidates(self, rows: np.ndarray, weights: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the terms `[queries, candidates, terms]` and the weighted target counts. Overwrites `weights`."""
        scorer, sampler = self.evaluator.scorer, self.evaluator.sampler
        sample_weight = sampler.dataset.events.weight
        instant = sampler.get_queries(rows).history.stop
        instants = subsample_rows(np.unique(instant), MAX_QUERIES)
        rows, instant = rows[np.isin(instant, instants)], instant[np.isin(instant, instants)]
        _, first, query = np.unique(instant, return_index=True, return_inverse=True)
        queries, targets, stop = sampler.get_queries(rows[first]), sampler.get_targets(rows), 0
        row_weight = np.ones(len(rows)) if sample_weight is None else sample_weight[rows] / sampler.mean_weight
        features, counts = [], []
        for batch in scorer.get_batches(queries):
            encoded, start, stop = self.model.encode(batch), stop, stop + batch.num_graphs
            terms = [encoded[0] @ scorer.item_vectors.T]
            for selected in weights:
                for weight in weights:
                    weight.fill_(weight is selected)
                terms.append(self.model.add_edge_scores(torch.zeros_like(terms[0]), batch, encoded))
            total = mask_scores(sum(terms[1:], terms[0]).cpu(), scorer, queries.history.take(slice(start, stop)))
            score, item = total.topk(min(NUM_CANDIDATES, total.size(1)), sorted=False)
            features.append(torch.stack([term.gather(1, item.to(term.device)).cpu() for term in terms], -1))
            index, count = np.flatnonzero((query >= start) & (query < stop)), np.zeros(item.shape, np.float32)
            is_target = item.numpy()[query[index] - start] == targets[index, None]
            np.add.at(count, query[index] - start, is_target * row_weight[index, None])
            counts.append(torch.from_numpy(count).masked_fill(score.isinf(), torch.nan))
        return torch.cat(features), torch.cat(counts)


def fit_conditional_logit(features: Tensor, counts: Tensor, initial: Tensor) -> Tensor:
    """Return the weights under which `softmax(features @ weights)` best predicts `counts`, with a prior at `initial`.

    Shapes: `features` is `[queries, candidates, terms]`; `counts` is `[queries, candidates]`, and NaN for padding.
    """
    has_target = counts.nansum(1) > 0
    features, counts, weights = features[has_target], counts[has_target], torch.zeros_like(initial)
    is_padding, counts = counts.isnan(), counts.nan_to_num()
    total = counts.sum(1, keepdim=True)

    def compute_loss(weights: Tensor) -> Tensor:
        log_probability = (features @ weights).masked_fill(is_padding, -1e4).log_softmax(1)
        return L2 / 2 * (weights - initial).square().sum() - (counts * log_probability).sum()

    for _ in range(NUM_NEWTON_STEPS):
        probability = (features @ weights).masked_fill(is_padding, -1e4).softmax(1)
        centered = (features - probability.unsqueeze(1) @ features).flatten(0, 1)
        gradient = L2 * (weights - initial) - counts.flatten() @ centered
        hessian = centered.T @ (centered * (probability * total).view(-1, 1)) + L2 * torch.eye(len(weights))
        step = torch.linalg.solve(hessian, gradient)
        weights = min((weights - rate * step for rate in (1, 0.3, 0.05)), key=lambda x: float(compute_loss(x)))
    return weights
