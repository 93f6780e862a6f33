"""Workarounds for PyG 2.8.1. Import this module before torch_geometric, or in the package's `__init__.py`."""

import importlib
import sys
import typing
import warnings
from types import ModuleType
from typing import Any

import torch  # noqa: F401  # outside `catch_warnings`, which would discard the filters that torch installs


class DeferredModule(ModuleType):
    """Imports the module of its name on first use. `importlib.util.LazyLoader` would do so on `import` already."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__path__", "__all__"):
            raise AttributeError(name)
        if sys.modules.get(self.__name__) is self:
            del sys.modules[self.__name__]
        return getattr(importlib.import_module(self.__name__), name)


# PyG's public data sets import its language models, and so `transformers`: a fifth of the start of every command.
_datasets = sys.modules.setdefault("torch_geometric.datasets", DeferredModule("torch_geometric.datasets"))

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`torch.jit.script` is ", FutureWarning)  # PyG scripts two classes on import
    import torch_geometric.inspector
    import torch_geometric.nn.sequential

torch_geometric.datasets = _datasets


def evaluate_type(value: Any, global_names: dict[str, Any]) -> Any:
    """PyG's `eval_type`, plus `type_params`: omitting it is deprecated in Python 3.14 and a TypeError in 3.15."""
    annotation = typing.ForwardRef(value) if isinstance(value, str) else value
    return typing._eval_type(annotation, global_names, None, ())  # type: ignore[attr-defined]


if sys.version_info >= (3, 14):
    torch_geometric.inspector.eval_type = torch_geometric.nn.sequential.eval_type = evaluate_type
