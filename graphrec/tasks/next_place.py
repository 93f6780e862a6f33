"""Next-place prediction: each check-in is learned from the earlier ones and from its own time."""

from graphrec.data.dataset import Dataset
from graphrec.evaluation.next_place import CategoryEvaluator, CategoryScorer, NextPlaceEvaluator, NextPlaceScorer
from graphrec.loader.checkins import CheckinSampler
from graphrec.models.place.base import NextPlaceModel, TargetConfig
from graphrec.models.place.visit_count import VisitCount
from graphrec.nn.softmax import compute_next_place_loss
from graphrec.tasks.base import Task
from graphrec.transforms.statistics import DatasetStatistics


class NextPlaceTask(Task):
    compute_loss = staticmethod(compute_next_place_loss)
    baselines = ("visit-count",)

    def __init__(self, dataset: Dataset, model: NextPlaceModel) -> None:
        super().__init__(dataset, model)
        by_category = model.config.target == "category"
        self.sampler = CheckinSampler(dataset, model.config.target, **model.get_sampler_options())
        self.scorer = (CategoryScorer if by_category else NextPlaceScorer)(model, self.sampler)
        self.evaluator = (CategoryEvaluator if by_category else NextPlaceEvaluator)(self.scorer)

    def create_baseline(self, name: str) -> "NextPlaceTask":
        config = TargetConfig.model_validate(self.model.config.model_dump(include={"exclude_seen", "target"}))
        return NextPlaceTask(self.dataset, VisitCount(DatasetStatistics.from_dataset(self.dataset), config))

    def get_messages(self) -> list[str]:
        config = self.model.config
        return [
            f"target        {config.target} (`target=place` or `target=category`)",
            f"seen items    {'excluded' if config.exclude_seen else 'allowed'} (`exclude_seen=...`)",
        ]
