"""The default neural models on a simulated accelerator, which rejects mixed devices and NumPy views, as CUDA does."""

import numpy as np
import pytest
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import graphrec

DEVICE, CPU = torch.device("mps"), torch.device("cpu")
MIXING_FUNCTIONS = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "backward", "grad"}


def get_storage(tensor):
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def is_on_device(value):
    return isinstance(value, Tensor) and hasattr(get_storage(value), "is_on_device")


def mark(result):
    for tensor in tree_leaves(result):
        if isinstance(tensor, Tensor):
            get_storage(tensor).is_on_device = True
    return result


class SimulatedDevice(TorchFunctionMode):
    """Keeps the tensors of DEVICE in host memory, with a mark on their storage."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.__name__
        name = function.__self__.__name__ if name == "__get__" else name
        if name == "__deepcopy__":  # Its second argument holds all the tensors copied so far.
            return mark(function(*args)) if is_on_device(args[0]) else function(*args)
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        uses_device = any(map(is_on_device, tensors))
        if name in ("device", "is_cpu") and uses_device:
            return DEVICE if name == "device" else False
        if name in ("numpy", "__array__") and uses_device and not kwargs.get("force"):
            raise TypeError("A tensor on the device has no NumPy view")
        if name in ("to", "cpu"):
            options = [*args[1:], *kwargs.values()]
            dtype = next((getattr(x, "dtype", x) for x in options if isinstance(x, torch.dtype | Tensor)), None)
            targets = [
                is_on_device(x) or str(x) == "mps" for x in options if isinstance(x, Tensor | torch.device | str)
            ]
            to_device = any(targets) if targets or name == "cpu" else is_on_device(args[0])
            result = args[0].to(dtype or args[0].dtype, copy=to_device != is_on_device(args[0]))
            return mark(result) if to_device else result
        if kwargs.get("device") is not None:
            result = function(*args, **kwargs | {"device": CPU})
            is_copied = name in ("as_tensor", "asarray")
            return mark(result.clone() if is_copied else result) if str(kwargs["device"]) == "mps" else result
        if name in ("__getitem__", "__setitem__") and is_on_device(args[0]):  # Host indices are allowed.
            tensors = tree_leaves(args[2:]) if isinstance(args[-1], Tensor) and isinstance(args[1], Tensor) else []
        if uses_device and name not in MIXING_FUNCTIONS and any(x.dim() and not is_on_device(x) for x in tensors):
            raise RuntimeError(f"{name} received tensors on two devices")
        result = function(*args, **kwargs)
        return mark(result) if uses_device and name != "copy_" else result


@pytest.mark.parametrize("case", [(name, None) for name in ("edgeselect", "fcan", "stam")], indirect=True, ids=str)
def test_train_and_score_on_another_device(case, monkeypatch):
    monkeypatch.setattr("graphrec.training.step.prefetch", map)  # A mode covers only its own thread.
    with SimulatedDevice():
        run = case.train(case.table, device="mps")
        assert run.model.device == DEVICE
        assert run.evaluate().keys() == case.run.evaluate().keys()
        loaded = graphrec.load(case.run.path, device="mps")
        np.testing.assert_allclose(loaded.recommend(k=3)["score"], case.run.recommend(k=3)["score"], atol=1e-4)
        if case.task == "ctr":
            np.testing.assert_allclose(
                loaded.predict(case.table)["score"], case.run.predict(case.table)["score"], atol=1e-4
            )
        new_rows = case.rename_sequences(case.table).drop(columns="split")
        continued = graphrec.train(new_rows, from_run=run, refit=True, device="mps")
        assert np.isfinite(continued.recommend(k=3)["score"]).all()
