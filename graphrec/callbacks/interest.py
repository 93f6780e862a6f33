"""The last training step of a neural interest model."""

from graphrec.callbacks import Callback
from graphrec.loader.sessions import SessionSampler
from graphrec.models.interest.base import InterestModel


class KNNInterestsCallback(Callback):
    """Predicts the interests of the session kNN's training sessions with the selected weights."""

    def __init__(self, model: InterestModel, sampler: SessionSampler) -> None:
        self.model, self.sampler = model, sampler

    def on_train_end(self) -> None:
        self.model.fit_knn_interests(self.sampler)
