"""A synthetic dataset with known ground truth."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd


@dataclass
class Example:
    table: pd.DataFrame
    options: dict[str, Any] = field(default_factory=dict)  # For `train`, such as a side table.
    planted: list[tuple[str, str]] = field(default_factory=list)  # The field pairs that interact.
    probability: np.ndarray | None = None  # Each row's true click probability.
