"""The two parts of a deep forest: multi-grained scanning and the cascade."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from graphrec.errors import InputError
from graphrec.models.interest.forest import Forest, TrainingData

PEAK_FEATURE_COPIES = 4  # Of the scanned features, during training.


class Level(nn.Module):
    """Parallel forests. Shapes: `[samples, slots, features]` in, `[samples, slots, forests, classes]` out."""

    def __init__(self, num_forests: int) -> None:
        super().__init__()
        self.forests: Any = nn.ModuleList(Forest() for _ in range(num_forests))

    def fit(self, data: TrainingData, num_classes: int, estimators: Iterator[Any]) -> None:
        for forest in self.forests:
            forest.fit(data, num_classes, next(estimators))

    def forward(self, features: Tensor, fold: np.ndarray | None = None) -> Tensor:
        return torch.stack([forest(features, fold) for forest in self.forests], 2)


class Scanning(nn.Module):
    """Slides windows over a vector. Two forests per window size map each window to class vectors.

    Shapes: `[samples, 1, length]` in, `[samples, 1, windows * 2 * classes]` out; without `window_sizes`, the input.
    """

    def __init__(self, window_sizes: Sequence[int], stride: int | None) -> None:
        super().__init__()
        self.window_sizes, self.stride = window_sizes, stride
        self.levels: Any = nn.ModuleList(Level(2) for _ in window_sizes)

    def get_windows(self, vectors: Tensor, size: int) -> Tensor:
        """The last window always reaches the end of the vector."""
        length = vectors.size(2)
        size = min(size, length)
        starts = torch.tensor([*range(0, length - size, self.stride or size), length - size])
        return vectors[:, 0, starts.unsqueeze(1) + torch.arange(size)]

    def validate_memory(self, vectors: Tensor, num_classes: int) -> None:
        num_windows = sum(self.get_windows(vectors[:1], size).size(1) for size in self.window_sizes)
        required = PEAK_FEATURE_COPIES * vectors.element_size() * len(vectors) * num_windows * 2 * num_classes
        if required > (available := psutil.virtual_memory().available):
            raise InputError(
                f"Scanning needs {required / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is available. "
                "Raise `stride` or lower `max_samples`."
            )

    def fit(self, data: TrainingData, num_classes: int, estimators: Iterator[Any]) -> None:
        self.validate_memory(data.features, num_classes)
        for size, level in zip(self.window_sizes, self.levels, strict=True):
            windows = self.get_windows(data.features, size)
            label = data.label.repeat(windows.size(1), 1)
            level.fit(data._replace(features=windows, label=label), num_classes, estimators)

    def forward(self, vectors: Tensor, class_weight: Tensor, fold: np.ndarray | None = None) -> Tensor:
        outputs = [
            level(self.get_windows(vectors, size), fold).mul_(class_weight).flatten(1)
            for size, level in zip(self.window_sizes, self.levels, strict=True)
        ]
        return torch.cat(outputs, 1).unsqueeze(1) if outputs else vectors


class Cascade(nn.Module):
    """Levels of forests. Each reads the input and the previous level's class vectors times `class_weight`.

    Shapes: `[samples, slots, features]` in, `[samples, slots, classes]` out: the last level's unweighted mean.
    """

    def __init__(self, max_levels: int, num_forests: int) -> None:
        super().__init__()
        self.levels: Any = nn.ModuleList(Level(num_forests) for _ in range(max_levels))

    @property
    def fitted_levels(self) -> list[Level]:
        return [level for level in self.levels if len(level.forests[0].roots)]

    def fit_levels(self, data: TrainingData, class_weight: Tensor, estimators: Iterator[Any]) -> Iterator[int]:
        """Fit one level per iteration, on out-of-fold class vectors, and yield the depth."""
        features = data.features
        for depth, level in enumerate(self.levels, 1):
            level.fit(data._replace(features=features), len(class_weight), estimators)
            yield depth
            if depth < len(self.levels):
                features = torch.cat([data.features, (level(features, data.fold) * class_weight).flatten(2)], 2)

    def truncate(self, depth: int) -> None:
        for index in range(depth, len(self.levels)):
            self.levels[index] = Level(len(self.levels[index].forests))

    def forward(self, features: Tensor, class_weight: Tensor, fold: np.ndarray | None = None) -> Tensor:
        first, *others = self.fitted_levels
        vectors = first(features, fold)
        for level in others:
            vectors = level(torch.cat([features, (vectors * class_weight).flatten(2)], 2), fold)
        return vectors.mean(2)
