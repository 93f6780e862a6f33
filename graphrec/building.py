"""`build`, separate from the rest of the API because it does not import torch."""

import logging
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from graphrec.data.build import build_dataset
from graphrec.data.config import DataConfig
from graphrec.io.provenance import record_sources
from graphrec.io.source import Sources, to_source_list
from graphrec.io.storage import atomic_write
from graphrec.settings import merge_config, validate_config

logger = logging.getLogger(__name__)


def build_to_directory(
    tables: Sources, out: Path, config: str | Path | None = None, overwrite: bool = False, **options: Any
) -> None:
    data_config = validate_config(DataConfig, merge_config(config, options))
    input_paths = [*to_source_list(tables), data_config.users, data_config.items, config]
    with (
        atomic_write(out, overwrite, artifact_type="dataset", input_paths=input_paths) as directory,
        ThreadPoolExecutor(1) as pool,
    ):
        # Hashing starts before reading, so that a change during the build is detected later.
        recording = pool.submit(record_sources, directory, input_paths)
        logger.info(build_dataset(tables, data_config, directory).describe())
        recording.result()
