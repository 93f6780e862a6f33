"""File formats, compression and archives, all identified by suffix."""

import re
import zipfile
from pathlib import Path

import pyarrow as pa

from graphrec.errors import InputError

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_SYNONYMS = {".pq": ".parquet", ".arrow": ".feather", ".ipc": ".feather", ".ndjson": ".jsonl", ".tab": ".tsv"}


def split_suffix(path: Path) -> tuple[str, str | None]:
    """Return the canonical format suffix and the compression codec: (".csv", "gzip") for `a.b.CSV.GZ`."""
    compression = _COMPRESSIONS.get(path.suffix.lower())
    suffix = (Path(path.stem) if compression else path).suffix.lower()
    return _SYNONYMS.get(suffix, suffix), compression


class InputFile:
    """A table file, which may be compressed or be the only member of a ZIP archive."""

    def __init__(self, path: Path) -> None:
        self.path, self.member = path, None
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                # Skip directories, and the metadata that macOS adds.
                names = [name for name in archive.namelist() if not re.search(r"(^|/)(\.[^/]*)?$", name)]
            if len(names) != 1:
                raise InputError(f"{path} holds {len(names)} files instead of 1. Extract the table.")
            self.member = names[0]
        self.suffix, self.compression = split_suffix(Path(self.member or path))

    def open_stream(self) -> pa.NativeFile:
        if self.member is None:
            return pa.input_stream(self.path, self.compression)
        with zipfile.ZipFile(self.path) as archive:
            return pa.input_stream(archive.open(self.member), self.compression)

    def read_bytes(self, size: int | None = None) -> bytes:
        with self.open_stream() as stream:
            return stream.read(size)

    def open_seekable(self) -> pa.NativeFile:
        return pa.BufferReader(self.read_bytes()) if self.member or self.compression else pa.OSFile(str(self.path))
