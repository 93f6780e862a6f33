"""Next-item prediction: each event is learned from the state after the instant before it."""

from functools import cached_property
from typing import Self, cast

from graphrec.callbacks import Callback
from graphrec.callbacks.edge_weights import EdgeWeightFitting
from graphrec.data.dataset import Dataset
from graphrec.evaluation.baskets import BasketEvaluator
from graphrec.evaluation.next_item import NextItemEvaluator, NextItemScorer
from graphrec.loader.baskets import BasketSampler
from graphrec.loader.sequences import SequenceSampler
from graphrec.models.sequence import MODELS
from graphrec.models.sequence.base import NextItemModel
from graphrec.nn.softmax import compute_basket_loss, compute_next_item_loss
from graphrec.tasks.base import Task
from graphrec.transforms.statistics import MIN_BASKET_SIZE, DatasetStatistics, get_basket_size

BASELINE_SETTINGS = {"popularity": {}, "item-knn": {}, "ease": {"max_items": 4000}, "user-frequency": {}}


class NextItemTask(Task):
    def __init__(self, dataset: Dataset, model: NextItemModel) -> None:
        super().__init__(dataset, model)
        uses_baskets = model.uses_gradients and model.config.use_baskets
        self.sampler = (BasketSampler if uses_baskets else SequenceSampler)(dataset, **model.get_sampler_options())
        self.compute_loss = compute_basket_loss if uses_baskets else compute_next_item_loss
        self.scorer = NextItemScorer(model, self.sampler)
        self.baselines = tuple(
            name for name in BASELINE_SETTINGS if name != "user-frequency" or not model.config.exclude_seen
        )

    @cached_property
    def evaluator(self) -> NextItemEvaluator:  # type: ignore[override]
        """The metrics depend on the data and not on `baskets`, so that all models are comparable."""
        has_baskets = get_basket_size(self.dataset) >= MIN_BASKET_SIZE
        return (BasketEvaluator if has_baskets else NextItemEvaluator)(self.scorer)

    def create_callbacks(self) -> list[Callback]:
        return [EdgeWeightFitting(self.evaluator)]

    def with_dataset(self, dataset: Dataset) -> Self:
        return type(self)(dataset, self.model.with_items(self.dataset, dataset))

    def create_baseline(self, name: str) -> "NextItemTask":
        settings = BASELINE_SETTINGS[name] | {"exclude_seen": self.model.config.exclude_seen}
        config = MODELS[name].Settings.model_validate(settings)
        model = MODELS[name](DatasetStatistics.from_dataset(self.dataset), config)
        model.fit(self.dataset)
        task = NextItemTask(self.dataset, cast(NextItemModel, model))
        task.sampler.sequences = self.sampler.sequences
        return task

    def get_messages(self) -> list[str]:
        messages = [f"seen items    {'excluded' if self.model.config.exclude_seen else 'allowed'} (`exclude_seen=...`)"]
        if isinstance(self.sampler, BasketSampler):
            messages.append(f"baskets       {get_basket_size(self.dataset):.1f} rows on average (`baskets=...`)")
        return messages
