"""Training steps that take no gradient, such as edge selection and calibration."""

from typing import Any

from graphrec.evaluation.metrics import Metrics


class Callback:
    """Hooks of the trainer. A callback holds the evaluated model, whose weights average those of the online model."""

    def on_train_start(self) -> None:
        """Prepare the model before the online model is copied from it."""

    def get_log_values(self) -> Metrics:
        """Return columns to add to the training log."""
        return {}

    def on_validation_end(self, online_model: Any, ends_epoch: bool) -> None:
        """Apply changes to the evaluated model and `online_model` alike."""

    def on_train_end(self) -> None:
        """Finish the evaluated model, which now has the selected weights."""
