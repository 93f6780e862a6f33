"""The trainer's state, and the safetensors files that hold weights and checkpoints."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from graphrec.errors import InputError
from graphrec.io.manifest import FORMAT_VERSION
from graphrec.io.migrations import migrate_manifest, migrate_weights
from graphrec.io.migrations.checkpoint import migrate_checkpoint
from graphrec.io.storage import atomic_write

ADJUSTABLE_SETTINGS = ("epochs", "patience", "lr", "table_lr")  # A resumed run may change these.

type Weights = dict[str, Tensor]


@dataclass
class TrainerState:
    """Monitored values are negated where higher is better."""

    identity: dict[str, Any]  # The model's name, the flat settings and the dataset's fingerprint.
    validation_count: int = 0
    bad_validation_count: int = 0  # Consecutive validations without improvement.
    ema_update_count: int = 0
    best_value: float | None = None
    selected_validation: int = 0
    log: list[dict[str, Any]] = field(default_factory=list)  # One row per epoch.

    def update_best(self, value: float, min_improvement: float) -> bool:
        """Record a validation, and return True if its weights are now the selected ones."""
        best_value = math.inf if self.best_value is None else self.best_value
        has_improved = value + min_improvement < best_value
        self.bad_validation_count = 0 if has_improved else self.bad_validation_count + 1
        if value < best_value:
            self.best_value, self.selected_validation = value, self.validation_count
        return value < best_value


def save_weights(weights: Weights, path: Path, metadata: dict[str, str] | None = None) -> None:
    path.touch()
    mode = path.stat().st_mode  # safetensors would make the file readable by its owner only.
    try:
        save_file({name: value.detach().cpu().contiguous() for name, value in weights.items()}, path, metadata)
        path.chmod(mode)
    except SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from None


def load_weights(path: Path) -> tuple[Weights, dict[str, str]]:
    try:
        with safe_open(path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.keys()}, file.metadata() or {}  # noqa: SIM118
    except (SafetensorError, OSError) as error:
        raise InputError(f"{path} is missing or corrupt ({error}). Restore it from a copy, or train again.") from None


def is_checkpoint(path: Path) -> bool:
    """Return True if graphrec wrote `path` as a checkpoint."""
    try:
        with safe_open(path, "pt") as file:
            return "progress" in (file.metadata() or {})
    except (SafetensorError, OSError):
        return False


def save_checkpoint(path: Path, state: TrainerState, groups: dict[str, Weights]) -> None:
    weights = {f"{group}/{name}": value for group, values in groups.items() for name, value in values.items()}
    with atomic_write(path, overwrite=True) as temporary_path:
        save_weights(weights, temporary_path, {"progress": json.dumps(asdict(state)), "format": str(FORMAT_VERSION)})


def read_identity(path: Path) -> dict[str, Any]:
    """Return a checkpoint's `TrainerState.identity`, with the current setting keys."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    identity, version = json.loads(metadata["progress"])["identity"], int(metadata.get("format", 1))
    return migrate_manifest({"model": identity["model"], "config": identity}, "run", version)["config"]


def load_checkpoint(path: Path, identity: dict[str, Any], task: str) -> tuple[TrainerState, dict[str, Weights]]:
    weights, metadata = load_weights(path)
    version = int(metadata.get("format", 1))
    groups: dict[str, Weights] = {}
    for key, value in weights.items():
        group, name = key.split("/", 1)
        groups.setdefault(group, {})[name] = value
    state, groups = migrate_checkpoint(json.loads(metadata["progress"]), groups, version)
    validate_identity(read_identity(path), identity, path)
    state["identity"] = identity
    return TrainerState(**state), {group: migrate_weights(values, task, version) for group, values in groups.items()}


def validate_identity(previous: dict[str, Any], current: dict[str, Any], path: Path) -> None:
    """Raise `InputError` unless the training at `path` can resume with the `current` data and settings."""
    if previous["data"] != current["data"]:
        raise InputError(f"Cannot resume {path}: the data or its options have changed. Leave out `resume`.")
    for key, value in current.items():
        if key not in ADJUSTABLE_SETTINGS and previous.get(key, value) != value:
            raise InputError(
                f"Cannot resume {path}: `{key}` was {previous[key]!r} and is now {value!r}. "
                "Set it as it was, or leave out `resume`."
            )
