"""Rejects a training that cannot fit in memory, before it starts."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from graphrec.errors import InputError
from graphrec.tasks import Task
from graphrec.training import distributed
from graphrec.training.device import get_free_bytes

NUM_WEIGHT_COPIES = 4  # Online, averaged, selected, and the one being saved.
NUM_PROBE_SAMPLES = 8
TENSOR_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.rand, torch.randn)


class WeightBudget(TorchFunctionMode):
    """Raises before a model's constructor allocates more weights than training can hold on `device`.

    Unlike construction on the meta device, this also works for constructors that read tensor values.
    """

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.free_bytes, self.required_bytes = get_free_bytes(device), 0

    def __torch_function__(self, function: Callable, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in TENSOR_FACTORIES and args:
            self.required_bytes += NUM_WEIGHT_COPIES * 4 * math.prod(args[0] if isinstance(args[0], Sequence) else args)
            hint = "Lower `dim`, or shrink the vocabularies with `max_vocabulary` or `min_count`."
            _validate_size(self.required_bytes, self.free_bytes, "the weights", hint)
        return function(*args, **kwargs or {})


def validate_batch_memory(task: Task, batch_size: int) -> None:
    """Extrapolate from the tensors that a few samples save for the backward pass."""
    samples = task.sampler.get_train_batches(np.random.default_rng(0), batch_size)[0]
    if len(samples) > 2 * NUM_PROBE_SAMPLES:
        small, large = (_measure_saved_bytes(task, samples[: n * NUM_PROBE_SAMPLES]) for n in (1, 2))
        required_bytes = (large - small) / NUM_PROBE_SAMPLES * len(samples) / distributed.get_world_size()
        _validate_size(required_bytes, get_free_bytes(task.model.device), "a batch", "Lower `batch_size` or `dim`.")


def _measure_saved_bytes(task: Task, samples: np.ndarray) -> int:
    sizes: dict[int, int] = {}

    def record_size(tensor: Tensor) -> Tensor:
        if tensor.layout == torch.strided:
            sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(record_size, lambda tensor: tensor):
        task.compute_loss(task.model, task.sampler.sample_train(samples).to(task.model.device))
    return sum(sizes.values())


def _validate_size(required_bytes: float, free_bytes: float, subject: str, hint: str) -> None:
    if required_bytes > free_bytes:
        required, free = (f"{size / 1e9:,.1f} GB" for size in (required_bytes, free_bytes))
        raise InputError(f"Training needs at least {required} for {subject}, and {free} is free. {hint}")
