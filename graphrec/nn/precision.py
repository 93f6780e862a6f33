"""The precision and the library of matrix products."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

import torch


def to_autocast_dtype(x: torch.Tensor) -> torch.Tensor:
    """Cast `x` if autocast is enabled. Autocast casts only products, so memory-bound steps would not gain."""
    is_enabled = torch.amp.is_autocast_available(x.device.type) and torch.is_autocast_enabled(x.device.type)
    return x.to(torch.get_autocast_dtype(x.device.type)) if is_enabled else x


def use_onednn() -> AbstractContextManager[None]:
    """Run products in oneDNN, which is up to twice as fast as MKL on AMD's AVX-512.

    oneDNN compiles a kernel for each new shape, so it is faster only where shapes repeat.
    """
    return _set_matmul_precision(_get_fastest_exact_precision())


@cache
def _get_fastest_exact_precision() -> str:
    """Allowing bfloat16 is what selects oneDNN. Where that would really round, as with AMX, MKL stays."""
    probe = torch.full((256, 256), 1 + 2**-12)
    with _set_matmul_precision("bf16"), torch.autocast("cpu", enabled=False):
        return "bf16" if torch.equal(probe @ torch.eye(256), probe) else "ieee"


@contextmanager
def _set_matmul_precision(name: str) -> Iterator[None]:
    matmul = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    previous, matmul.fp32_precision = matmul.fp32_precision, name
    try:
        yield
    finally:
        matmul.fp32_precision = previous
