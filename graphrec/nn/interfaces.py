"""Mixins by which a module tells the trainer how to treat it."""

from typing import Self

from torch import Tensor


class HasFastParameters:
    def get_fast_parameters(self) -> list[Tensor]:
        """Return the gates and biases that must cross their whole range within an epoch, at a higher learning rate."""
        raise NotImplementedError


class SupportsWarmStart:
    def warm_start_from(self, previous: Self) -> None:
        """Take over the state of `previous`, whose vocabularies were smaller. By default, keep what `fit` computed."""
