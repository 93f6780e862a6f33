"""What a command that uses a model does first."""

import atexit
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import graphrec
from graphrec.errors import InputError


def prepare_process() -> None:
    """Import torch, and make the process-wide changes that a library may not make."""
    if "graphrec.api" not in sys.modules:
        # Runs after the libraries' exit handlers. Triton's bindings then report frozen objects as leaks on stderr,
        # and unfreezing them instead would add a third to a short command.
        atexit.register(lambda: os.dup2(os.open(os.devnull, os.O_WRONLY), 2))
        gc.disable()  # Collecting among the imported objects would take half of the start-up time.
        importlib.import_module("graphrec.api")
        gc.freeze()
        gc.enable()
    from graphrec.training.device import retain_freed_memory

    retain_freed_memory()


def prepare_command(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command that needs torch."""

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        prepare_process()
        if any(":" in (arguments.get(name) or "") for name in ("model", "models")):
            sys.path.append("")  # Find a user's module in the working directory, as `python -m graphrec` does.
        command(**arguments)

    return run


def open_run(path: Path, device: str | None, model: str | None, reading: dict, *tables: object) -> "graphrec.Run":
    if reading and all(table is None for table in tables):
        raise InputError(f"`{next(iter(reading))}` has no effect, because this command is given no table to read.")
    return graphrec.Run(path, device, model, **reading)
