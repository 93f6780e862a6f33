"""Negative sampling for a softmax over a large catalog."""

import numpy as np


def draw_integers(stop: int, count: int) -> np.ndarray:
    """Draw from torch's generator, whose state a checkpoint stores."""
    import torch

    return torch.randint(stop, (count,)).numpy()


class NegativeSampler:
    """Draws uniform negatives to add to a batch's own classes, or takes all classes if they are few.

    Args:
        frequencies: Each class's fraction of the training targets.
    """

    def __init__(self, frequencies: np.ndarray, num_negatives: int) -> None:
        self.frequencies, self.num_negatives = frequencies, num_negatives
        self.is_exhaustive = 2 * num_negatives >= len(frequencies)

    def sample(self) -> np.ndarray:
        return np.arange(len(self.frequencies)) if self.is_exhaustive else self.draw(self.num_negatives)

    def draw(self, count: int) -> np.ndarray:
        return draw_integers(len(self.frequencies), count)

    def get_log_q(self, classes: np.ndarray, num_targets: int) -> np.ndarray:
        """Return the log probability that each of `classes` is in a batch with `num_targets` observed classes."""
        if self.is_exhaustive:
            return np.zeros(len(classes), np.float32)
        expected_count = num_targets * self.frequencies[classes] + self.num_negatives / len(self.frequencies)
        return np.log(-np.expm1(-expected_count)).astype(np.float32)
