"""Click and interest prediction with graph neural networks."""

import importlib
from typing import TYPE_CHECKING, Any

from graphrec import console  # noqa: F401  (configures the "graphrec" logger)
from graphrec.errors import InputError, TrainingError

if TYPE_CHECKING:
    from graphrec.api import GraphDataset, Run, build, compare, load, train, tune
    from graphrec.serving import serve

__all__ = ["GraphDataset", "InputError", "Run", "TrainingError", "build", "compare", "load", "serve", "train", "tune"]


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed, so that `graphrec --help` is instant."""
    if name in ("nn", "models", "serving"):
        return importlib.import_module(f"graphrec.{name}")
    if name in __all__:
        return getattr(importlib.import_module("graphrec.serving" if name == "serve" else "graphrec.api"), name)
    raise AttributeError(f"module 'graphrec' has no attribute {name!r}")
