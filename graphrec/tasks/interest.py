"""Interest prediction: the cluster of a session's next click, and the items that follow from it."""

import pandas as pd
from torch import Tensor
from torch.nn.functional import cross_entropy

from graphrec.callbacks import Callback
from graphrec.callbacks.interest import KNNInterestsCallback
from graphrec.data.dataset import Dataset
from graphrec.evaluation.interest import InterestEvaluator, InterestScorer
from graphrec.graph import GraphBatch
from graphrec.models.interest import MODELS
from graphrec.models.interest.base import InterestModel
from graphrec.models.interest.baselines import CNN
from graphrec.tasks.base import Task
from graphrec.transforms.statistics import DatasetStatistics


def compute_cluster_loss(model: CNN, batch: GraphBatch) -> Tensor:
    assert batch.y is not None
    target = model.clusters.cluster[batch.y.cpu()].to(model.device)
    losses = cross_entropy(model.compute_logits(batch), target, reduction="none")
    return losses if batch.weight is None else losses * batch.weight


class InterestTask(Task):
    baselines = ("last-cluster", "item-knn")

    def __init__(self, dataset: Dataset, model: InterestModel) -> None:
        super().__init__(dataset, model)
        self.sampler = model.create_sampler(dataset)
        self.scorer = InterestScorer(model, self.sampler)
        self.evaluator = InterestEvaluator(self.scorer)
        self.compute_loss = compute_cluster_loss

    def create_callbacks(self) -> list[Callback]:
        return [KNNInterestsCallback(self.model, self.sampler)]

    def create_baseline(self, name: str) -> "InterestTask":
        """The baseline shares the model's clusters, without which their accuracies would not be comparable."""
        model_class, config = MODELS[name], self.model.config
        shared = config.model_dump(
            include={"seed", "exclude_seen", "num_clusters", "max_history_length", "max_samples"}
        )
        baseline = model_class(DatasetStatistics.from_dataset(self.dataset), model_class.Settings(**shared))
        assert isinstance(baseline, InterestModel)
        baseline.clusters = self.model.clusters
        baseline.fit_on_clusters(self.sampler)
        return InterestTask(self.dataset, baseline.eval())

    def get_messages(self) -> list[str]:
        return [
            f"interests     {self.model.clusters.num_clusters} clusters of items (`clusters`)",
            f"seen items    {'excluded' if self.model.config.exclude_seen else 'allowed'} (`exclude_seen`)",
        ]

    def get_tables(self) -> dict[str, pd.DataFrame]:
        return {"clusters": self.scorer.describe_clusters()}
