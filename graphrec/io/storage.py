"""Atomic outputs that replace only the files that graphrec wrote."""

import itertools
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from graphrec.errors import InputError
from graphrec.io.manifest import MANIFEST, get_artifact_files, get_artifact_type, record_files

logger = logging.getLogger(__name__)

_LOCK = "graphrec.lock"
_HINT = "Choose another `out`."


@contextmanager
def atomic_write(
    path: str | Path, overwrite: bool, *, artifact_type: str | None = None, input_paths: Iterable[object] = ()
) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block writes to it and raises no exception.

    Args:
        overwrite: Whether an existing file, or an existing output of the same type, may be replaced.
        artifact_type: The type of an output directory, or None for a single file. The directory's manifest lists
            the files written. Files of a replaced directory that its manifest does not list are kept.
        input_paths: What the command reads. Values that are not paths are skipped.
    """
    path = Path(path).expanduser().absolute()
    target = path.resolve()
    if not target.name or target.name == MANIFEST:
        raise InputError(f"{path} cannot be an output. {_HINT}")
    _validate_inputs(target, input_paths)
    for location in {path, target}:  # They differ for a symbolic link.
        _validate_ownership(location, artifact_type)
    with _lock_staging_directory(target) as staging:
        _clean_up(staging, target)
        _validate_replacement(target, overwrite, artifact_type)
        temporary_path = staging / "new" / (target if artifact_type else path).name  # Writers read the suffix.
        try:
            (temporary_path if artifact_type else temporary_path.parent).mkdir(parents=True)
            yield temporary_path
            if artifact_type:
                if not any(temporary_path.iterdir()):
                    return
                record_files(temporary_path, artifact_type)
            _sync_files(temporary_path)
            if artifact_type and target.exists():  # A rename cannot replace a non-empty directory.
                target.rename(staging / "previous")
            temporary_path.replace(target)
        finally:
            _clean_up(staging, target)


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Inside the parent of an `atomic_write` path, it is on the output's disk and is removed even after a crash."""
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as directory:
        yield Path(directory)


def _validate_inputs(target: Path, input_paths: Iterable[object]) -> None:
    for name in input_paths:
        if not isinstance(name, str | os.PathLike) or not (source := Path(name).expanduser().resolve()).exists():
            continue
        if _contains(target, source):
            raise InputError(f"Writing {target} would replace the input {name}. {_HINT}")
        if _contains(source, target) and not get_artifact_type(source):
            raise InputError(f"{target} is inside the input {name}. {_HINT}")


def _contains(directory: Path, path: Path) -> bool:
    """Compare inodes, because a file system may ignore letter case."""
    return directory.exists() and any(part.exists() and part.samefile(directory) for part in (path, *path.parents))


def _validate_ownership(target: Path, artifact_type: str | None) -> None:
    for directory in target.parents:
        if any(_contains(target, file) for file in get_artifact_files(directory) if file.exists()):
            parent_type = get_artifact_type(directory)
            if not (artifact_type and parent_type == "demo"):  # The run and the report of a demo are independent.
                raise InputError(f"{target} is part of the graphrec {parent_type} {directory}. {_HINT}")


def _validate_replacement(target: Path, overwrite: bool, artifact_type: str | None) -> None:
    if not target.exists():
        return
    if not (target.is_dir() if artifact_type else target.is_file()):
        raise InputError(f"{target} is not a {'directory' if artifact_type else 'regular file'}. {_HINT}")
    if artifact_type and (stored_type := get_artifact_type(target)) != artifact_type:
        if stored_type:
            raise InputError(f"{target} is a graphrec {stored_type}, which no {artifact_type} replaces. {_HINT}")
        if any(target.iterdir()):
            raise InputError(f"{target} holds files that graphrec did not write, which `overwrite` keeps. {_HINT}")
    elif not overwrite:
        raise InputError(f"{target} exists. Pass `overwrite` to replace it, or choose another `out`.")


@contextmanager
def _lock_staging_directory(target: Path) -> Iterator[Path]:
    """Yield a sibling directory of `target`. The lock file in it also marks it as graphrec's."""
    staging = target.with_name(f".{target.name}.graphrec-partial")
    lock = FileLock(staging / _LOCK)
    try:
        staging.mkdir(parents=True, exist_ok=True)
        if any(staging.iterdir()) and not (staging / _LOCK).exists():
            raise InputError(f"{staging} holds files that graphrec did not write. Move it, or choose another `out`.")
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another command is writing {target}. Wait, or choose another `out`.") from None
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror}: {error.filename}. {_HINT}") from None
    try:
        yield staging
    finally:
        is_clean = list(staging.iterdir()) == [staging / _LOCK]
        with suppress(OSError):  # Windows cannot remove an open file.
            if is_clean:
                (staging / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            staging.rmdir() if is_clean else (staging / _LOCK).touch()


def _clean_up(staging: Path, target: Path) -> None:
    """Roll an interrupted replacement back, or complete it, and remove the temporary files."""
    previous = staging / "previous"
    if previous.exists() and not target.exists():
        previous.rename(target)
    elif previous.exists():
        _move_user_files(previous, target, get_artifact_files(previous))
        previous.rename(Path(tempfile.mkdtemp(dir=staging / "new")) / "previous")  # Atomic, unlike a deletion.
    shutil.rmtree(staging / "new", ignore_errors=True)


def _move_user_files(source: Path, destination: Path, artifact_files: set[Path]) -> None:
    for path in sorted(set(source.iterdir()) - artifact_files):
        new_path = destination / path.name
        if not path.is_symlink() and any(path in file.parents for file in artifact_files):
            _move_user_files(path, new_path, artifact_files)
            continue
        if os.path.lexists(new_path):
            candidates = (new_path.with_stem(f"{path.stem}.{index}") for index in itertools.count(1))
            new_path = next(candidate for candidate in candidates if not os.path.lexists(candidate))
            logger.warning(f"The new output has a file {path.name!r}, so the existing one is now {new_path}.")
        destination.mkdir(parents=True, exist_ok=True)
        path.rename(new_path)


def _sync_files(root: Path) -> None:
    """Without fsync, a power failure could persist the rename but not the contents."""
    for path in [root, *root.rglob("*")]:
        if path.is_file():
            with path.open("rb+") as file:
                os.fsync(file.fileno())
