"""Training in several processes, as `torchrun` starts them. One process is the same thing with one rank.

Every collective call outside `exchange_tensors` starts with `gather_objects`. A rank that fails sends its error in
place of its next object, so that all ranks raise it, wherever they are waiting.
"""

import itertools
import logging
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from graphrec.console import console, handler
from graphrec.errors import InputError, TrainingError

REPORTED_ERRORS = (InputError, TrainingError, OSError)  # Any other exception ends its process with a traceback.

_group_ids = itertools.count()


class _RankFailure(Exception):
    """Unwinds every rank to `init_process_group`, which raises `args[0]`, the error of the lowest rank that failed."""


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def get_local_rank() -> int:
    """Return the rank within this node."""
    return int(os.environ.get("LOCAL_RANK", 0)) if dist.is_initialized() else 0


def is_main_process() -> bool:
    """The first rank alone prints and writes."""
    return get_rank() == 0


@contextmanager
def init_process_group(device: str | None = None) -> Iterator[None]:
    """Join the other processes, if there are any. A process group that the caller has created is used as it is."""
    is_owner = int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized()
    if is_owner:
        uses_cuda = str(device) != "cpu" and torch.cuda.is_available()
        backend = "cpu:gloo,cuda:nccl" if uses_cuda and dist.is_nccl_available() else "gloo"
        store, rank, world_size = next(dist.rendezvous("env://"))
        # torchrun's store outlives a group, and a later group must not read its addresses.
        store = dist.PrefixStore(f"graphrec/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(_group_ids)}", store)
        timeout = timedelta(days=1)  # Ranks wait while one encodes a table.
        dist.init_process_group(backend, store=store, rank=rank, world_size=world_size, timeout=timeout)
        if uses_cuda:
            torch.cuda.set_device(get_local_rank() % torch.cuda.device_count())
    console.quiet = not is_main_process()
    try:
        try:
            yield
            wait_for_ranks()
        except REPORTED_ERRORS as error:
            if get_world_size() == 1:
                raise
            prefix = "" if is_main_process() else f"Rank {get_rank()} on {socket.gethostname()}: "
            error_class = next(error_class for error_class in REPORTED_ERRORS if isinstance(error, error_class))
            gather_objects(_RankFailure(error_class(f"{prefix}{error}")))
    except _RankFailure as failure:
        if not is_main_process():
            handler.setLevel(logging.CRITICAL)  # The main process prints the message.
        with suppress(RuntimeError):
            wait_for_ranks()  # torchrun kills all ranks once one exits, so the main process has to clean up first.
        raise failure.args[0] from None
    finally:
        console.quiet = False
        if is_owner:
            dist.destroy_process_group()


def gather_objects[T](value: T) -> list[T]:
    """Return every rank's `value`."""
    values = [value] * get_world_size()
    if len(values) > 1:
        dist.all_gather_object(values, value)
    for value in values:
        if isinstance(value, _RankFailure):
            raise value
    return values


def wait_for_ranks() -> None:
    gather_objects(None)


def broadcast_object(value: Any) -> Any:
    """Return the main process's `value`, which may be large."""
    objects = [value]
    if get_world_size() > 1:
        wait_for_ranks()
        dist.broadcast_object_list(objects)
    return objects[0]


def broadcast_within_node(value: Any) -> Any:
    """Return the `value` of this node's first rank."""
    return gather_objects(value)[get_rank() - get_local_rank()]


def map_shards(function: Callable[[np.ndarray], Any], rows: np.ndarray) -> list:
    """Return the results of `function` on consecutive, non-empty shards of `rows`, each computed by one rank."""
    shards = np.array_split(rows, max(1, min(len(rows), get_world_size())))
    return gather_objects(function(shards[get_rank()]) if get_rank() < len(shards) else None)[: len(shards)]


def broadcast_module(module: nn.Module) -> None:
    """Load the main process's state, whose buffers may have other shapes, into every rank's `module`."""
    if get_world_size() > 1:
        state = {name: x.cpu() for name, x in module.state_dict().items()} if is_main_process() else None
        module.load_state_dict(broadcast_object(state))


@contextmanager
def exchange_tensors() -> Iterator[None]:
    """Enclose calls of the functions below. In here, the other ranks cannot receive an error."""
    wait_for_ranks()
    try:
        yield
    except REPORTED_ERRORS as error:
        if get_world_size() == 1:
            raise
        raise RuntimeError(f"Rank {get_rank()} failed in a training step: {error}") from error


def broadcast_tensors(module: nn.Module) -> None:
    """Like `broadcast_module`, for equal shapes and without a copy."""
    if get_world_size() > 1:
        for tensor in module.state_dict().values():
            dist.broadcast(tensor, 0)


def all_reduce_sum(values: Tensor) -> Tensor:
    if get_world_size() > 1:
        dist.all_reduce(values := values.clone())
    return values


def get_shard(samples: np.ndarray) -> tuple[np.ndarray, float]:
    """This rank's samples, and the factor for their mean loss. A rank without any repeats one, with factor 0."""
    shard = samples[get_rank() :: get_world_size()]
    return shard if len(shard) else samples[:1], len(shard) * get_world_size() / len(samples)


def reduce_losses(losses: Tensor, is_padding: bool) -> Tensor:
    """Return a loss whose mean over the ranks is the mean of all their `losses`, which differ in length."""
    if get_world_size() == 1:
        return losses.mean()
    count = all_reduce_sum(torch.tensor(0 if is_padding else len(losses), device=losses.device))
    return losses.sum() * (0 if is_padding else get_world_size() / count)


def average_gradients(parameters: list[nn.Parameter]) -> None:
    """Average the dense gradients in one collective call. A gradient stays None only if it is None on every rank."""
    if get_world_size() == 1 or not parameters:
        return
    gradients = [p.new_zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in parameters]
    flat = torch.cat([*gradients, gradients[0].new_tensor([p.grad is not None for p in parameters])])
    dist.all_reduce(flat.div_(get_world_size()))
    *means, is_used = flat.split([*map(len, gradients), len(parameters)])
    for parameter, mean, has_gradient in zip(parameters, means, is_used.tolist(), strict=True):
        if has_gradient:
            parameter.grad = torch.empty_like(parameter).copy_(mean.view_as(parameter))


def gather_row_gradients(rows: Tensor, gradients: Tensor) -> tuple[Tensor, Tensor]:
    """Concatenate the embedding rows that all ranks touched, and their gradients. NCCL cannot sum sparse tensors."""
    if get_world_size() == 1:
        return rows, gradients
    rows, inverse = rows.unique(return_inverse=True)
    sums = gradients.new_zeros(len(rows), gradients.size(1)).index_add_(0, inverse, gradients) / get_world_size()
    sizes = _all_gather(rows.new_tensor([len(rows)]), [1] * get_world_size()).tolist()
    return (_all_gather(rows, sizes), _all_gather(sums, sizes)) if any(sizes) else (rows, sums)


def _all_gather(x: Tensor, sizes: list[int]) -> Tensor:
    """Concatenate the ranks' tensors, whose lengths are `sizes`."""
    padded = torch.cat([x, x.new_zeros(max(sizes) - len(x), *x.shape[1:])])
    outputs = [torch.empty_like(padded) for _ in sizes]
    dist.all_gather(outputs, padded)
    return torch.cat([output[:size] for output, size in zip(outputs, sizes, strict=True)])
