"""Empirical Bayes for a click model's first-order term."""

from dataclasses import dataclass

from graphrec.callbacks import Callback
from graphrec.models.click.base import ClickModel


@dataclass
class FirstOrderPrior(Callback):
    """After each epoch, estimates each field's L2 penalty from the averaged weights."""

    model: ClickModel
    rows_per_sample: float

    def on_validation_end(self, online_model: ClickModel, ends_epoch: bool) -> None:
        if ends_epoch and self.model.first_order and online_model.first_order:
            rate = float(self.model.base_rate)
            l2 = self.model.first_order.estimate_l2(rate * (1 - rate) * self.rows_per_sample)
            online_model.first_order.l2_per_field.copy_(l2)
