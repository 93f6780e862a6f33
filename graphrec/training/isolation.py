"""Keeps graphrec and the calling program from depending on each other's global state."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from graphrec.errors import InputError

_process_ids: set[int] = set()  # Of the processes in which graphrec has worked. A forked child inherits it.


@contextmanager
def isolate_state(uses_rng: bool = True) -> Iterator[None]:
    """Run with float32 as the default dtype and with gradients enabled, then restore the caller's torch state."""
    if _process_ids - {os.getpid()}:
        raise InputError(
            "This process was forked after graphrec had been used, and Polars' and OpenMP's thread pools deadlock "
            "after a fork. Use the 'spawn' or 'forkserver' start method, or load the run only after the fork."
        )
    if not _process_ids:
        # glibc adapts its thresholds to the largest block freed, up to 32 MiB. It then reuses each batch's memory,
        # instead of returning it to the kernel and faulting it in again. Thresholds that the caller has set stay.
        np.empty(31 << 20, np.uint8)
    _process_ids.add(os.getpid())
    dtype, devices = torch.get_default_dtype(), range(torch.cuda.device_count() if uses_rng else 0)
    with torch.random.fork_rng(devices, enabled=uses_rng), torch.inference_mode(False), torch.enable_grad():
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(dtype)
