"""Solves the first-order weights of a click model's text and vector fields."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array, vstack

from graphrec.callbacks import Callback
from graphrec.data.terms import get_term_types
from graphrec.evaluation.click import ClickEvaluator
from graphrec.graph import FIELD, FieldValues
from graphrec.loader.base import split_chunks
from graphrec.models.click.base import ClickModel
from graphrec.transforms.content_regression import FeatureBlock, Regression
from graphrec.transforms.counts import get_row_counts

MAX_EDGES = 30_000_000  # With more value -> field edges, the weights from gradient descent are kept.
CHUNK_SIZE = 4096


@dataclass
class ContentRegression(Callback):
    """A few epochs of gradient descent fit thousands of correlated terms worse than a solver does.

    A warm-started model keeps its weights, because the solver would see only the new rows.
    """

    evaluator: ClickEvaluator

    @torch.no_grad()
    def on_train_end(self) -> None:
        evaluator, model = self.evaluator, self.evaluator.model
        if not (table := model.first_order) or not table.contents or table.is_warm_started:
            return
        if sum(model.fields.counts[field].sum() for field in table.contents) > MAX_EDGES:
            return
        field_weights, rows = table.weight[:, 0].split(table.sizes), evaluator.sampler.train_samples
        for field in table.contents:
            field_weights[field].zero_()
        offsets, features = [], []
        for chunk in split_chunks(rows, CHUNK_SIZE):
            batch = evaluator.sampler.sample(chunk).to(model.device)
            offsets.append(model.compute_first_order(batch).cpu().numpy())
            features.append([_get_features(model, field, batch[FIELD].values) for field in table.contents])
        blocks = [self._create_block(*pair) for pair in zip(table.contents, zip(*features, strict=True), strict=True)]
        counts, offset = get_row_counts(evaluator.dataset, rows).double().numpy(), np.concatenate(offsets)
        regression = Regression(counts, offset.astype(np.float64))
        weights = regression.fit_stack(blocks)
        for field, weight in zip(table.contents, weights, strict=True):
            field_weights[field].copy_(torch.from_numpy(weight))
        model.bias += regression.fit_intercept(np.sum([b.x @ w for b, w in zip(blocks, weights, strict=True)], 0))
        if len(evaluator.validation_rows):
            evaluator.validate()

    def _create_block(self, field: int, chunks: tuple[csr_array, ...]) -> FeatureBlock:
        fields, x = self.evaluator.model.fields, vstack(chunks, format="csr")
        if fields.fields[field].content == "vector":
            return FeatureBlock(x, None)
        return FeatureBlock(x, get_term_types(self.evaluator.dataset.encoder.get_labels(fields.indices[field])))


def _get_features(model: ClickModel, field: int, values: FieldValues) -> csr_array:
    assert model.first_order is not None
    row, code, weight = (x.cpu().numpy() for x in model.first_order.get_content_edges(field, values))
    return csr_array((weight, (row, code)), shape=(values.num_rows, model.first_order.sizes[field]))
