"""The dataset that a command trains on: stored, or built from tables."""

import logging
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from graphrec.data.build import build_dataset
from graphrec.data.columns import TRAIN
from graphrec.data.config import DataConfig
from graphrec.data.dataset import Dataset
from graphrec.data.incremental import merge_history
from graphrec.errors import InputError
from graphrec.io.manifest import get_artifact_type
from graphrec.io.provenance import validate_sources
from graphrec.io.source import Sources, to_source_list
from graphrec.models import DEFAULT_MODELS
from graphrec.settings import Settings, validate_config
from graphrec.training import distributed
from graphrec.training.config import ModelSpec

logger = logging.getLogger(__name__)

type Data = Sources | Dataset


class DataSource:
    """Tables with their options, or one stored dataset.

    Attributes:
        inputs: Everything that the command reads, which its output may not replace.
    """

    def __init__(self, data: Data, options: Settings, config_path: Path | None = None) -> None:
        self.data, self.options, self.config = data, options, validate_config(DataConfig, options)
        parts = to_source_list(data)
        self.inputs = [*parts, self.config.users, self.config.items, config_path]
        self.stored: Dataset | None = None
        if len(parts) == 1 and (isinstance(parts[0], Dataset) or get_artifact_type(parts[0])):
            self.stored = parts[0] if isinstance(parts[0], Dataset) else Dataset.open(parts[0])
            self._validate_options(self.stored)
            if self.stored.directory:
                validate_sources(self.stored.directory)
                self.inputs.append(self.stored.directory)

    @property
    def task(self) -> str | None:
        """The task, if it is known before a table is read."""
        if self.stored is not None:
            return self.stored.schema.task
        return self.config.task or ("interest" if self.config.session else None)

    def load(self, temporary_directory: Path, spec: ModelSpec | None, preset: str | None) -> tuple[Dataset, ModelSpec]:
        """Return the dataset, built in `temporary_directory` if needed, and `spec` or the task's default model."""
        expected = spec or ModelSpec.resolve(DEFAULT_MODELS[self.config.task or "ctr"])
        implied = expected.get_preset(preset)[0]
        dataset = self.stored
        if dataset is None:
            dataset = self._build(temporary_directory, implied | ({"task": spec.model_class.task} if spec else {}))
        spec = spec or ModelSpec.resolve(DEFAULT_MODELS[dataset.schema.task])
        if self.stored is None and spec.get_preset(preset)[0] != implied:  # The roles implied another task.
            return self.load(temporary_directory, spec, preset)
        logger.info(dataset.describe())
        for key, value in spec.get_preset(preset)[0].items():
            if (actual := dataset.config.model_dump()[key]) != value:
                logger.info(f"The dataset's `{key}={actual}` overrides the preset's {value!r}.")
        return dataset, spec

    def load_increment(self, temporary_directory: Path, base: Dataset) -> Dataset:
        """Return the new rows, encoded like the dataset `base` of an earlier run and merged with its history."""
        if self.stored is not None:
            raise InputError("`from_run` needs the new rows as tables, to encode them like the earlier run's.")
        config = base.config.merge(self.config)
        prerequisites = {
            "columns": config.no_header or None,
            "user_columns": config.users,
            "item_columns": config.items,
        }
        for key, prerequisite in prerequisites.items():
            if prerequisite is None and getattr(config, key) != getattr(base.config, key):
                raise InputError(f"`{key}` has no effect without the headerless table that it describes. Leave it out.")
        dataset = self._build(temporary_directory, {}, base)
        logger.info(dataset.describe())
        return merge_history(base, dataset)

    def load_for_refit(self, temporary_directory: Path, first: Dataset, base: Dataset | None) -> Dataset:
        """Return `first` with every row for training. A stored dataset has no text to extend its vocabularies."""
        if self.stored is None:
            dataset = self._build(temporary_directory, {}, first, hold_out=False)
            dataset = dataset if base is None else merge_history(base, dataset)
            return replace(dataset, evaluation_sample=first.evaluation_sample)
        nodes = {role: replace(part, num_catalog_nodes=len(part)) for role, part in first.nodes.items()}
        return replace(first, events=replace(first.events, split=np.full(len(first), TRAIN, np.int8)), nodes=nodes)

    def _build(
        self, temporary_directory: Path, implied: Settings, base: Dataset | None = None, hold_out: bool = True
    ) -> Dataset:
        config = validate_config(DataConfig, implied | self.options)
        dataset = directory = None
        if distributed.get_local_rank() == 0:
            directory = Path(tempfile.mkdtemp(dir=temporary_directory)).resolve()
            dataset = build_dataset(self.data, config, directory, base=base, hold_out=hold_out)  # type: ignore[arg-type]
        node_directory = distributed.broadcast_within_node(directory)
        dataset = Dataset.open(node_directory) if dataset is None else dataset
        distributed.wait_for_ranks()  # The first rank deletes `directory` when it finishes.
        return dataset

    def _validate_options(self, dataset: Dataset) -> None:
        options = self.config.model_dump()
        built = dataset.config.model_dump() | dataset.schema.roles | {"task": dataset.schema.task}
        for key in self.options:
            if key not in options or options[key] != built[key]:
                raise InputError(f"`{key}` cannot change a stored dataset. Build it again, or train on the table.")
