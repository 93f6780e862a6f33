"""Scores and metrics of the click models."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from graphrec.data.dataset import Dataset
from graphrec.evaluation.calibration import estimate_design_effect, fit_calibration, fit_continued_calibration
from graphrec.evaluation.evaluator import MIN_RELATIVE_IMPROVEMENT, Evaluator, ShardMapper, map_single_shard
from graphrec.evaluation.intervals import get_clusters
from graphrec.evaluation.metrics import Metrics, compute_click_metrics, compute_log_loss
from graphrec.evaluation.pairs import PairScorer
from graphrec.evaluation.retrieval.pairs import PairRetriever
from graphrec.evaluation.scorer import validate_finite
from graphrec.evaluation.tracing import TracedModel
from graphrec.graph import Adjacency, GraphBatch
from graphrec.graph.batch import map_tensors
from graphrec.loader.base import split_chunks
from graphrec.loader.clicks import ClickSampler
from graphrec.models.click.base import ClickModel
from graphrec.transforms.fields import gather_values


class ClickScorer(PairScorer):
    """Click probabilities. `dataset` and `with_position` are passed to `ClickSampler.sample`."""

    model: ClickModel
    sampler: ClickSampler
    min_indexed_items, index_cost = 20_000, 10

    @property
    def batch_size(self) -> int:
        """Small enough for a batch's tensors to stay in a CPU's cache; on a GPU, large enough to hide the launches."""
        num_nodes = len(self.model.node_names)
        return max(16, min(4096, 40_000 // num_nodes, 4_000_000 // num_nodes**2)) * (
            16 if self.model.calibration.is_cuda else 1
        )

    def iterate_batches(
        self, rows: np.ndarray, dataset: Dataset | None = None, with_position: bool = False
    ) -> Iterator[GraphBatch]:
        for chunk in split_chunks(rows, self.batch_size):
            yield self.sampler.sample(chunk, dataset, with_position).to(self.model.device)

    @torch.no_grad()
    def compute_components(self, batches: Iterator[GraphBatch], edges: Adjacency | None = None) -> Tensor:
        """Return the uncalibrated logit components on the CPU, `[rows, components]`."""
        model = self.shared.get("traced_model", self.model)
        chunks = [torch.stack([*model.get_logit_components(batch, edges).values()], -1).cpu() for batch in batches]
        return validate_finite(torch.cat(chunks) if chunks else torch.zeros(0, *self.model.calibration.shape)).double()

    def compute_logits(
        self,
        rows: np.ndarray,
        dataset: Dataset | None = None,
        edges: Adjacency | None = None,
        with_position: bool = False,
    ) -> Tensor:
        components = self.compute_components(self.iterate_batches(rows, dataset, with_position), edges)
        return (components * self.model.calibration.cpu()).sum(-1)

    def compute_validation_components(self, rows: np.ndarray, map_shards: ShardMapper) -> Tensor:
        """Rows keep their positions; otherwise a model that confounds item and position would validate better."""
        shards = map_shards(lambda rows: self.compute_components(self.iterate_batches(rows, None, True)).numpy(), rows)
        return torch.from_numpy(np.concatenate(shards))

    def predict(self, new: Dataset) -> dict[str, np.ndarray]:
        return {"score": self.compute_logits(np.arange(len(new)), new).sigmoid().numpy()}

    def score_pairs(self, rows: np.ndarray, pairs: Dataset) -> Tensor:
        return self.compute_logits(rows, pairs).sigmoid()

    @torch.no_grad()
    def embed_nodes(self, role: str, nodes: np.ndarray) -> Tensor | None:
        values = map_tensors(lambda x: x.to(self.model.device), gather_values((self.dataset.nodes[role].codes, nodes)))
        return None if (vectors := self.model.get_embeddings(role, values)) is None else vectors.cpu()

    def get_embeddings(self, role: str) -> tuple[np.ndarray, Tensor] | None:
        nodes = np.arange(len(self.dataset.nodes[role]))
        return None if (vectors := self.embed_nodes(role, nodes)) is None else (nodes, vectors)

    def create_retriever(self) -> PairRetriever | None:
        retriever = PairRetriever.create(self)
        self.trace_model()
        return retriever

    def trace_model(self) -> None:
        if self.model.has_static_shapes and self.model.device.type == "cpu" and len(self.dataset):
            self.get_shared("traced_model", lambda: TracedModel(self))


def get_min_relative_improvement(epoch: float) -> float:
    """The first epochs may gain little, because the fitted components of the logit mask the layers' progress."""
    return MIN_RELATIVE_IMPROVEMENT * min(epoch, 10)


class ClickEvaluator(Evaluator):
    monitor, maximize, primary_metric = "logloss", False, "auc"

    def get_labels(self, rows: np.ndarray) -> pd.DataFrame:
        """Return the columns `label`, `weight` and, if the dataset has users, `user`."""
        events = self.dataset.events
        assert events.label is not None
        columns = {"label": events.label[rows], "weight": 1.0 if events.weight is None else events.weight[rows]}
        labels = pd.DataFrame(columns).astype(np.float64)
        return labels if events.user is None else labels.assign(user=events.user[rows])

    def evaluate_rows(self, rows: np.ndarray) -> pd.DataFrame:
        return self.get_labels(rows).assign(score=self.scorer.compute_logits(rows).sigmoid().numpy())

    def compute_metrics(self, results: pd.DataFrame) -> Metrics:
        return compute_click_metrics(results, float(self.model.base_rate))

    def validate(self, map_shards: ShardMapper = map_single_shard) -> Metrics:
        rows = self.validation_rows
        return self.calibrate(self.scorer.compute_validation_components(rows, map_shards), rows)

    @property
    def base_loss(self) -> float:
        """The log loss of a constant score on the training rows."""
        rate = float(self.model.base_rate)
        return float(compute_log_loss(np.array(rate), rate))

    def get_min_improvement(self, value: float, epoch: float) -> float:
        return get_min_relative_improvement(epoch) * self.base_loss

    def calibrate(self, components: Tensor, rows: np.ndarray) -> Metrics:
        """Set the model's calibration, so that checkpoints are compared and stored with it, and return the metrics."""
        labels = self.get_labels(rows)[["label", "weight"]]
        defaults, parent = self.model.get_default_calibration(), self.model.parent_scores
        if parent is None:
            factors = fit_calibration(components, labels, defaults)
        else:
            all_labels = self.get_labels(np.concatenate([rows, parent.rows]))
            design_effect = estimate_design_effect(get_clusters(self.dataset, rows))
            factors = fit_continued_calibration(components, parent.components, all_labels, defaults, design_effect)
        self.model.calibration.copy_(factors)
        metrics = self.compute_metrics(labels.assign(score=(components @ factors).sigmoid().numpy()))
        return {name: metrics[name] for name in ("logloss", "auc")}
