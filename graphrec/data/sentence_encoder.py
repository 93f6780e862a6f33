"""The vectors that a pretrained sentence encoder gives to texts, cached on disk."""

import functools
import hashlib
import logging
import os
import sqlite3
import threading
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from graphrec.data.parsing import DictionaryColumn
from graphrec.data.terms import validate_readable
from graphrec.errors import InputError
from graphrec.extras import require

logger = logging.getLogger(__name__)

CHUNK_SIZE = 2048
_LOCK = threading.Lock()  # columns are encoded in threads, and a tokenizer is not thread-safe


@functools.cache
def _load_model(name: str) -> Any:
    library = require("sentence_transformers", "text")
    try:
        return library.SentenceTransformer(name, trust_remote_code=False)
    except (OSError, ValueError, ImportError) as error:
        cause = str(error).strip().partition("\n")[0].replace("`", "'")
        raise InputError(
            f"`text_model` {name!r} cannot be loaded ({cause}). Give a model on Hugging Face that needs no custom "
            "code, such as 'sentence-transformers/all-MiniLM-L6-v2', or its directory."
        ) from None


def _open_cache(name: str) -> sqlite3.Connection:
    """One database per model. A local model's files may change under its name, so their times are part of the key."""
    directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "graphrec"
    times = sorted(file.stat().st_mtime_ns for file in Path(name).glob("*.*"))
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        key = hashlib.sha256(f"{name}{times}".encode()).hexdigest()[:16]
        cache = sqlite3.connect(directory / f"vectors-{key}.sqlite", timeout=60)
        cache.execute("CREATE TABLE IF NOT EXISTS vectors (digest BLOB PRIMARY KEY, vector BLOB)")
    except (OSError, sqlite3.Error) as error:
        raise InputError(f"Cannot use the cache {directory} ({error}). Set XDG_CACHE_HOME to another one.") from None
    return cache


def embed_texts(name: str, texts: list[str]) -> np.ndarray:
    """Unit vectors, float32 `[texts, length]`. The model is loaded only if the cache lacks one."""
    digests = [hashlib.sha256(text.encode()).digest() for text in texts]
    with _LOCK, closing(_open_cache(name)) as cache:
        query = "SELECT digest, vector FROM vectors WHERE digest = ?"
        vectors = dict(row for digest in digests for row in cache.execute(query, [digest]))
        new = list({digest: text for digest, text in zip(digests, texts, strict=True) if digest not in vectors}.items())
        new.sort(key=lambda entry: len(entry[1]))  # batches of similar lengths need less padding
        if len(new) > CHUNK_SIZE:
            logger.info(f"Encoding {len(new):,} texts with {name}.")
        for start in range(0, len(new), CHUNK_SIZE):
            keys, chunk = zip(*new[start : start + CHUNK_SIZE], strict=True)
            encoded = _load_model(name).encode(list(chunk), normalize_embeddings=True, show_progress_bar=False)
            entries = [(key, vector.astype("<f4").tobytes()) for key, vector in zip(keys, encoded, strict=True)]
            with cache:
                cache.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", entries)
            vectors.update(entries)
    return np.frombuffer(b"".join(vectors[digest] for digest in digests), "<f4").reshape(len(texts), -1)


def embed_column(column: DictionaryColumn, name: str, length: int) -> np.ndarray:
    """The vector of each value of `column`, with NaN for one that is missing or in no row."""
    validate_readable(column)
    vectors, is_used = np.full((len(column.text), length), np.nan, np.float32), ~column.missing
    if (is_used := is_used & (column.count_values() > 0)).any():
        vectors[is_used] = embed_texts(name, column.text.filter(is_used).to_list())
    return vectors
