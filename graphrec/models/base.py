"""The interface that the trainer and a run need from every model."""

from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from graphrec.data.dataset import Dataset
from graphrec.data.schema import TaskName
from graphrec.models.config import ModelConfig
from graphrec.nn import HasFastParameters, SupportsWarmStart
from graphrec.transforms.statistics import DatasetStatistics


class Model(nn.Module):
    """A composition of layers whose `forward` takes a `GraphBatch`.

    Attributes:
        Settings: The config class.
        paper, fast: The flat settings of these presets, which may include data and trainer settings.
        uses_gradients: If False, `fit` alone trains the model, and trainer settings are rejected.
        has_static_shapes: Whether a training step never reads a value on the host, so that a CUDA graph can hold it.
        prefers_bfloat16_on_cpu: Most models lose as much time in conversions as they gain.
    """

    task: ClassVar[TaskName]
    Settings: ClassVar[type[ModelConfig]] = ModelConfig
    paper: ClassVar[dict[str, Any] | None] = None
    fast: ClassVar[dict[str, Any] | None] = None
    uses_gradients: ClassVar[bool] = True
    has_static_shapes: ClassVar[bool] = False
    prefers_bfloat16_on_cpu: ClassVar[bool] = False

    def __init__(self, statistics: DatasetStatistics, config: Any) -> None:
        super().__init__()
        self.config = config

    @classmethod
    def create(cls, statistics: DatasetStatistics, config: Any) -> "Model":
        """Return the module that a run trains: an instance of this class, or a container of several."""
        return cls(statistics, config)

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        """Return flat model and trainer settings that replace the config classes' defaults for this dataset."""
        return {}

    @classmethod
    def get_comparison_settings(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        """Return the flat settings that give this model the same input features as its task's default model."""
        return {}

    @classmethod
    def validate_settings(cls, statistics: DatasetStatistics, config: Any) -> None:
        """Raise InputError if a setting of a new training cannot apply."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters() if self.uses_gradients else self.buffers()).device

    def prepare_warm_start(self, dataset: Dataset, previous: Self, previous_dataset: Dataset) -> None:
        """Receive the model of the run that is continued, before `fit`."""

    def fit(self, dataset: Dataset) -> None:
        """Apply the transforms that are fitted on the training rows without gradients."""

    def get_refit_state(self) -> dict[str, Tensor]:
        """Return the `state_dict` entries that validation rows determined, which a refit without them must keep."""
        return {}

    def collect_fast_parameters(self) -> list[Tensor]:
        return [
            p
            for module in self.modules()
            if isinstance(module, HasFastParameters)
            for p in module.get_fast_parameters()
        ]

    def warm_start_from(self, previous: Self) -> None:
        """Continue from a model with the same config and smaller vocabularies."""
        growing = {name: module for name, module in self.named_modules() if isinstance(module, SupportsWarmStart)}
        for name, module in growing.items():
            module.warm_start_from(previous.get_submodule(name))  # type: ignore[arg-type]
        prefixes = tuple(f"{name}." for name in growing)
        state = {name: value for name, value in previous.state_dict().items() if not name.startswith(prefixes)}
        self.load_state_dict(self.state_dict() | state)
