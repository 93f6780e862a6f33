"""The manifest of an output directory: its artifact type, format version, files and metadata."""

import json
import re
import zlib
from pathlib import Path
from typing import Any

from graphrec.errors import InputError
from graphrec.io.migrations import migrate_manifest

FORMAT_VERSION = 2
MANIFEST = "graphrec.json"

# The file names of each artifact type, for manifests without a file list (format 1, and the dataset inside a run).
_DATASET = (
    r"(graphrec|encoder|sources)\.json|(vocabulary|held_out|(user|item|session)s(\.attributes)?)\.parquet"
    r"|(held_out|(event|user|item|session)s(\.\w+)+)\.npy"
)
_RUN = rf"graphrec\.json|(weights|checkpoint)\.safetensors|(epochs|clusters|trials)\.csv|data/({_DATASET})"
_EXPLANATION = (
    r"graphrec\.json|report\.html|graph\.graphml|((row_)?(edges|fields|association|similarity|attention)"
    r"|row_(history|predictions|profile)|attention_by_(gap|distance)|clusters|attributes|sequence|candidates"
    r"|learning|calibration|hit_rate)\.(csv|png|svg|pdf)"
)
_FILE_PATTERNS = {
    "dataset": _DATASET,
    "run": _RUN,
    "explanation": _EXPLANATION,
    "export": r"(graphrec|encoder)\.json|model\.onnx(\.data)?|(vocabulary|\w+_embeddings)\.parquet",
    "comparison": r"(graphrec|configs)\.json|(results|summary|curves)\.csv|curves\.png",
    "demo": rf"graphrec\.json|(events|users|items)\.csv|run/({_RUN})|report/({_EXPLANATION})",
}


def write_manifest(directory: str | Path, artifact_type: str, content: dict[str, Any]) -> None:
    text = json.dumps({**content, "kind": artifact_type, "format": FORMAT_VERSION}, indent=1, ensure_ascii=False)
    (Path(directory) / MANIFEST).write_text(text + "\n", encoding="utf-8")


def read_manifest(directory: str | Path, artifact_type: str) -> dict[str, Any]:
    """Return the content given to `write_manifest`, migrated to the current keys, and its version as "format"."""
    if not Path(directory).exists():
        raise InputError(f"{directory} does not exist. Give the directory of a graphrec {artifact_type}.")
    content = _load_manifest(Path(directory))
    if content is None:
        raise InputError(f"{directory} is not a graphrec {artifact_type}: it has no {MANIFEST}.")
    stored_type, version = content.pop("kind"), content["format"]
    if version > FORMAT_VERSION:
        raise InputError(
            f"{directory} has format {version}, newer than the format {FORMAT_VERSION} that this graphrec reads. "
            "Upgrade graphrec."
        )
    if stored_type != artifact_type:
        raise InputError(f"{directory} is a graphrec {stored_type}. Give the directory of a {artifact_type}.")
    content.pop("files", None)
    content.pop("checksums", None)
    return migrate_manifest(content, artifact_type, version)


def get_artifact_type(path: object) -> str | None:
    """Return the type of the graphrec output at `path`, or None for anything else, such as a table."""
    content = _load_manifest(Path(path).expanduser()) if isinstance(path, str | Path) else None
    return content["kind"] if content else None


def record_files(directory: Path, artifact_type: str) -> None:
    """List every file of `directory` in its manifest, which is created if it is missing."""
    files = sorted({*_list_files(directory), MANIFEST})
    content = (_load_manifest(directory) or {}) | {"files": files}
    if artifact_type == "run":
        names = [name for name in files if name.startswith(("data/", "weights."))]  # What its scores depend on.
        content["checksums"] = {name: _compute_checksum(directory / name) for name in names}
    write_manifest(directory, artifact_type, content)


def verify_checksums(directory: Path) -> None:
    """Raise InputError if a file differs from what was written. Format 1 has no checksums."""
    for name, checksum in (_load_manifest(directory) or {}).get("checksums", {}).items():
        if not (path := directory / name).is_file() or _compute_checksum(path) != checksum:
            raise InputError(f"{path} is missing or corrupt. Restore it from a copy, or train again.")


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def get_artifact_files(directory: Path) -> set[Path]:
    """Return the files that graphrec wrote into `directory`; empty if it has no valid manifest."""
    try:
        content = _load_manifest(directory)
    except (InputError, OSError):
        content = None
    if content is None:
        return set()
    pattern = _FILE_PATTERNS.get(content["kind"], MANIFEST)
    names = content.get("files") or [name for name in _list_files(directory) if re.fullmatch(pattern, name)]
    return {directory / name for name in names}


def _list_files(directory: Path) -> list[str]:
    return [path.relative_to(directory).as_posix() for path in directory.rglob("*") if path.is_file()]


def _load_manifest(directory: Path) -> dict[str, Any] | None:
    path = directory / MANIFEST
    if not path.is_file():
        return None
    try:
        content = json.loads(path.read_bytes())
        return content | {"kind": str(content["kind"]), "format": int(content["format"])}
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is corrupt. Restore it, or delete {directory} and write it again.") from None
