"""Click prediction: one probability for each row."""

from graphrec.callbacks import Callback
from graphrec.callbacks.calibration import InterceptCalibration
from graphrec.callbacks.content import ContentRegression
from graphrec.callbacks.edge_selection import EdgeSelectionCallback
from graphrec.callbacks.prior import FirstOrderPrior
from graphrec.data.dataset import Dataset
from graphrec.evaluation.click import ClickEvaluator, ClickScorer
from graphrec.loader.clicks import ClickSampler
from graphrec.loader.resident import ResidentClickSampler
from graphrec.models.click.base import ClickModel
from graphrec.nn.click_loss import compute_click_loss
from graphrec.tasks.base import Task


class ClickTask(Task):
    def __init__(self, dataset: Dataset, model: ClickModel) -> None:
        super().__init__(dataset, model)
        lengths = model.get_history_length(), model.get_history_length(training=True)
        self.sampler = ClickSampler(dataset, *lengths, model.clicks_only)
        self.scorer = ClickScorer(model, self.sampler)
        self.evaluator = ClickEvaluator(self.scorer)
        self.compute_loss = compute_click_loss

    @property
    def label_tasks(self) -> dict[str, "ClickTask"]:
        """Under `labels`, the single-label task of each."""
        return {}

    def create_resident_sampler(self, max_bytes: float) -> ResidentClickSampler | None:
        fits = ResidentClickSampler.get_size(self.sampler) <= max_bytes
        return ResidentClickSampler(self.sampler, self.model.device) if fits else None

    def create_callbacks(self) -> list[Callback]:
        prior = FirstOrderPrior(self.model, self.sampler.rows_per_sample)
        return [
            prior,
            EdgeSelectionCallback(self.model, self.dataset),
            ContentRegression(self.evaluator),
            InterceptCalibration(self.evaluator),
        ]
