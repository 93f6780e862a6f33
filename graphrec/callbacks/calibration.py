"""The last step of a click model's calibration. `ClickEvaluator.validate` fits the factors."""

from graphrec.callbacks import Callback
from graphrec.evaluation.calibration import estimate_design_effect, estimate_intercept
from graphrec.evaluation.click import ClickEvaluator
from graphrec.evaluation.intervals import get_clusters
from graphrec.loader.base import subsample_rows
from graphrec.models.click.base import LOGIT_COMPONENTS
from graphrec.transforms.counts import compute_base_rate

MAX_TRAIN_ROWS = 32_768


class InterceptCalibration(Callback):
    """Sets the intercept by `estimate_intercept`, which also works in a refit without validation rows."""

    def __init__(self, evaluator: ClickEvaluator) -> None:
        self.evaluator = evaluator

    def on_train_end(self) -> None:
        evaluator = self.evaluator
        training, validation = (
            evaluator.get_labels(rows).assign(logit=evaluator.scorer.compute_logits(rows, with_position=True).numpy())
            for rows in (subsample_rows(evaluator.sampler.train_samples, MAX_TRAIN_ROWS), evaluator.validation_rows)
        )
        design_effect = estimate_design_effect(get_clusters(evaluator.dataset, evaluator.validation_rows))
        shift = estimate_intercept(training, compute_base_rate(evaluator.dataset), validation, design_effect)
        evaluator.model.calibration[list(LOGIT_COMPONENTS).index("intercept")] += shift
