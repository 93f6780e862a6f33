"""Digests of the files that a dataset was built from, to detect a stale dataset."""

import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path

from graphrec.errors import InputError

SOURCES = "sources.json"


def record_sources(directory: Path, input_paths: Iterable[object]) -> None:
    paths = [Path(path).expanduser().resolve() for path in input_paths if isinstance(path, str | os.PathLike)]
    entries = [{"path": str(path), "modified": _get_mtime(path), "sha256": _compute_digest(path)} for path in paths]
    (directory / SOURCES).write_text(json.dumps(entries, indent=1))


def validate_sources(directory: Path) -> None:
    """Raise InputError if a source has changed. A deleted source is accepted, because a dataset is self-contained."""
    for entry in json.loads((directory / SOURCES).read_bytes()) if (directory / SOURCES).is_file() else []:
        path = Path(entry["path"])
        if path.exists() and _get_mtime(path) != entry["modified"] and _compute_digest(path) != entry["sha256"]:
            raise InputError(
                f"{path} has changed since the dataset {directory} was built from it. Build it again with "
                f"`overwrite`, or delete {directory / SOURCES} to use the dataset as it is."
            )


def _get_mtime(path: Path) -> int:
    """For a directory, a sum that changes when any entry is added, removed or modified."""
    return sum(entry.stat().st_mtime_ns for entry in (path, *path.rglob("[!._]*")))


def _compute_digest(path: Path) -> str:
    if path.is_dir():
        digests = [(entry.name, _compute_digest(entry)) for entry in sorted(path.glob("[!._]*"))]
        return hashlib.sha256(json.dumps(digests).encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
