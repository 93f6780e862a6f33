"""The device, its precision, and the allocator."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext

import psutil
import torch

from graphrec.errors import InputError
from graphrec.models.base import Model

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def select_device(name: str | None) -> torch.device:
    """Return the named device; by default CUDA if it is available."""
    try:
        device = torch.device(name if name not in (None, "auto") else "cuda" if torch.cuda.is_available() else "cpu")
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError):
        raise InputError(f"The device {name!r} is not available. Pass `device=cpu`.") from None
    return device


def get_free_bytes(device: torch.device) -> float:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available


def prefetch[A, B](function: Callable[[A], B], arguments: Iterable[A]) -> Iterator[B]:
    """`map`, in a thread that runs one call ahead. Unlike `DataLoader`'s workers, it copies no dataset."""
    with ThreadPoolExecutor(1) as pool:
        pending = []
        for argument in arguments:
            pending.append(pool.submit(function, argument))
            if len(pending) > 1:
                yield pending.pop(0).result()
        yield from (future.result() for future in pending)


def create_autocast(precision: str, model: Model) -> AbstractContextManager:
    """`precision="auto"` selects bfloat16 where the device supports it and the model gains from it."""
    device = model.device.type
    is_faster = (
        device == "cpu" and model.prefers_bfloat16_on_cpu and torch.cpu.get_capabilities().get("avx512_bf16", False)
    )
    is_enabled = is_faster if precision == "auto" else precision == "bfloat16"
    return torch.autocast(device, torch.bfloat16) if is_enabled else nullcontext()


def retain_freed_memory() -> None:
    """Stop glibc from returning each batch's tensors to the kernel and faulting them in again. Process-wide."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(M_TRIM_THRESHOLD, 512 << 20)
