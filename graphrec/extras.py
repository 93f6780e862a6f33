"""Optional dependencies."""

import importlib
import sys
from types import ModuleType

from graphrec.errors import InputError

# The latest Python that a module has a build for. The markers in pyproject.toml must match.
LATEST_PYTHON = {"onnxruntime": (3, 14)}


def require(module: str, extra: str) -> ModuleType:
    """Import `module`, or raise an `InputError` with installation instructions."""
    try:
        return importlib.import_module(module)
    except ImportError:
        current = sys.version_info[:2]
        if current > (latest := LATEST_PYTHON.get(module, current)):
            raise InputError(
                f"The {extra} extra needs Python {latest[0]}.{latest[1]}, "
                f"because {module} has no build for Python {current[0]}.{current[1]}."
            ) from None
        raise InputError(f'This needs the {extra} extra. In a clone, run: pip install ".[{extra}]"') from None
