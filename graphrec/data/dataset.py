"""An encoded table: its events, their user, session and item nodes, and the fitted encoder."""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

from graphrec.data import store, summary
from graphrec.data.columns import SPLIT_NAMES, TRAIN, UNLABELED, Events, Nodes
from graphrec.data.config import DataConfig
from graphrec.data.encoder import Encoder
from graphrec.data.evaluation_sample import EvaluationSample, StreamSampler
from graphrec.data.events import NODE_ROLES, parse_event_times
from graphrec.data.labels import validate_weights
from graphrec.data.new_rows import InputChunk, RawColumns, concat_chunks, drop_log_rows, encode_columns, read_chunks
from graphrec.data.parsing import DictionaryColumn, combine_hashes, parse_columns
from graphrec.data.row_hashes import RowHashes, are_mostly_distinct, hash_rows
from graphrec.data.schema import IGNORED, Schema
from graphrec.data.times import MINUTE, Times
from graphrec.errors import InputError
from graphrec.io.manifest import read_manifest, write_manifest
from graphrec.io.source import Sources
from graphrec.io.text import to_text
from graphrec.io.write import write_parquet

logger = logging.getLogger(__name__)


@dataclass(eq=False, repr=False)
class Dataset:
    encoder: Encoder
    config: DataConfig
    events: Events
    nodes: dict[str, Nodes]  # by role: user, session, item
    evaluation_sample: EvaluationSample
    trained_rows: list[RowHashes] = field(default_factory=list)  # of a click run and its ancestors
    directory: Path | None = field(default=None, init=False)  # where it is stored, if it was opened

    @property
    def schema(self) -> Schema:
        return self.encoder.schema

    @property
    def users(self) -> Nodes | None:
        return self.nodes.get("user")

    @property
    def sessions(self) -> Nodes | None:
        return self.nodes.get("session")

    @property
    def items(self) -> Nodes | None:
        return self.nodes.get("item")

    @property
    def has_interactions(self) -> bool:
        """Whether events join a user or session to an item, so that there are histories and items to rank."""
        return "item" in self.nodes and ("user" in self.nodes or self.schema.task != "ctr")

    @property
    def has_timed_interactions(self) -> bool:
        return self.has_interactions and self.events.time is not None

    @property
    def sequence_role(self) -> str:
        """The role whose events form a sequence: "user" or "session"."""
        return "session" if self.schema.task == "interest" or self.users is None else "user"

    def __len__(self) -> int:
        return len(self.events)

    def __bool__(self) -> bool:
        return True  # a run without held-out rows may store no events

    def __repr__(self) -> str:
        return self.describe()

    def describe(self) -> str:
        return summary.format_summary(self.encoder, self.events, self.nodes)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for equal encoded content, wherever it came from."""
        # The keys are those of format 1, so that its checkpoints still match their data.
        fields = [{"name": f.name, "kind": f.field_type, "owner": f.entity_type} for f in self.schema.fields]
        digest = hashlib.sha256(repr((self.schema.task, fields, self.encoder.sizes)).encode())
        for name, array in sorted(store.get_named_arrays(self.events, self.nodes).items()):
            digest.update(f"{name}{array.shape}".encode())
            for block in store.iterate_bytes(array):
                digest.update(block)
        for text in [*self.encoder.get_value_texts(), *(part.ids for _, part in sorted(self.nodes.items()))]:
            digest.update(text.str.join("\0").item().encode())
        return digest.hexdigest()

    @cached_property
    def next_order(self) -> int:
        """The ordinal time of the next event, for a table without a time column."""
        time = self.events.time
        return 0 if time is None or "time" in self.schema.roles else int(time.max(initial=-1)) + 1

    @classmethod
    def open(cls, path: str | Path) -> Self:
        directory = Path(path).resolve()
        manifest = read_manifest(path, "dataset")
        with store.wrap_read_errors(path):
            encoder = Encoder.load(directory, Schema.model_validate(manifest["schema"]))
            events, nodes = store.load_tables(directory, manifest, encoder.schema)
            rows = np.load(directory / "held_out.npy")
            sample = EvaluationSample(rows, lambda: store.read_text(directory / "held_out.parquet"))
            trained_rows = [
                RowHashes(sizes, store.load_array(directory / f"trained_rows{index}.npy"))
                for index, sizes in enumerate(manifest.get("trained_rows", []))
            ]
            dataset = cls(encoder, DataConfig.model_validate(manifest["options"]), events, nodes, sample, trained_rows)
            dataset.fingerprint, dataset.directory = manifest["fingerprint"], directory
        return dataset

    def save(self, directory: str | Path) -> None:
        directory = Path(directory)
        directory.mkdir(parents=True, exist_ok=True)
        manifest = store.save_tables(directory, self.events, self.nodes)
        self.encoder.save(directory)
        np.save(directory / "held_out.npy", self.evaluation_sample.rows)
        text = self.evaluation_sample.text  # that of format 1, or of `encode`, has the ignored columns
        stored_columns = [column for column in text if self.schema.excluded_columns.get(column.name) != IGNORED]
        write_parquet(pl.DataFrame(stored_columns), directory / "held_out.parquet")
        for index, generation in enumerate(self.trained_rows):
            np.save(directory / f"trained_rows{index}.npy", generation.hashes)
        manifest |= {
            "schema": self.schema.model_dump(),
            "options": self.config.model_dump(mode="json", exclude_unset=True),
            "fingerprint": self.fingerprint,
            "trained_rows": [generation.field_sizes for generation in self.trained_rows],
        }
        write_manifest(directory, "dataset", manifest)

    def select_for_run(self) -> "Dataset":
        """What a run stores: all events if they form histories, else the held-out events.

        Where stored events cannot identify the training rows, their hashes do, so that `from_run` never holds them out.
        """
        is_stored = ~self.events.is_trainable | self.has_interactions
        is_stored[self.evaluation_sample.rows] = True  # after a refit, these are training rows
        selected = self.select(is_stored)
        if not self.has_timed_interactions:
            hashes = hash_rows(self.events, self.nodes, self.schema, self.encoder.sizes)[self.events.split == TRAIN]
            if self.events.time is not None or are_mostly_distinct(hashes):
                selected.trained_rows = [*self.trained_rows, RowHashes(self.encoder.sizes, np.sort(hashes))]
        return selected

    def select(self, rows: np.ndarray) -> "Dataset":
        """The events of an index array or a mask, with all nodes."""
        rows = np.asarray(rows)
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64)
        return replace(self, events=self.events.take(rows), evaluation_sample=self.evaluation_sample.select(rows))

    def select_label(self, index: int) -> "Dataset":
        """The same events with one of `schema.labels` as their `label`. Those that lack it belong to no split."""
        assert self.events.labels is not None
        label = self.events.labels[:, index]
        split = np.where(np.isnan(label), np.int8(UNLABELED), self.events.split)
        return replace(self, events=replace(self.events, label=np.nan_to_num(label), split=split))

    def concat(self, other: "Dataset") -> "Dataset":
        """These events, then those of a dataset that came from `self.encode`."""
        events = Events.concat([self.events, other.events])
        return replace(
            self,
            events=events,
            nodes=other.nodes,
            evaluation_sample=self.evaluation_sample.concat(other.evaluation_sample, len(self)),
        )

    def get_evaluation_rows(self, split: int | str) -> tuple[np.ndarray, pl.DataFrame]:
        """The indices and the text of the sampled validation or test rows."""
        code = SPLIT_NAMES.index(split) if isinstance(split, str) else split
        mask = self.events.split[self.evaluation_sample.rows] == code
        return self.evaluation_sample.rows[mask], self.evaluation_sample.text.filter(mask)

    def encode(
        self, source: Sources, *, labeled: bool, history: bool = False, options: DataConfig | None = None
    ) -> "Dataset":
        """New rows as test events. Nodes keep their indices, and new nodes are appended.

        Args:
            labeled: Require labels and weights, and drop invalid and repeated events as training did.
            history: Require only ids, times and labels, and drop events as training did.
            options: Overrides of the read options of training.
        """
        options, is_log = self.config.merge(options), labeled or history
        chunks = self._read_chunks(source, labeled, history, options, "text" if labeled else "input")
        new = self._encode_chunks(chunks, options, is_log)
        if labeled:
            validate_weights(new.events.weight, self.schema, "rows")
        return new.drop_duplicates() if is_log and self.schema.drops_duplicates else new

    def read_batches(self, source: Sources) -> Iterator[tuple[pa.Table, "Dataset"]]:
        """Every row, in chunks: with its stored types, and encoded. Each chunk extends `self.nodes` separately."""
        options = self.config.merge(None)
        for chunk in self._read_chunks(source, False, False, options, "typed"):
            yield chunk.raw, self._encode_chunks([chunk], options, is_log=False)

    def _read_chunks(
        self, source: Sources, labeled: bool, history: bool, options: DataConfig, raw: RawColumns
    ) -> Iterable[InputChunk]:
        chunks = read_chunks(source, self.schema, options, labeled, history, raw)
        return chunks if self.schema.task == "ctr" else [concat_chunks(list(chunks))]  # a session may span chunks

    def _encode_chunks(self, chunks: Iterable[InputChunk], options: DataConfig, is_log: bool) -> "Dataset":
        parts, nodes, sampler, dropped_counts = [], self.nodes, StreamSampler(), Counter[str]()
        for chunk in chunks:
            chunk = drop_log_rows(chunk, self.schema, options, dropped_counts) if is_log else chunk
            columns = parse_columns(chunk.selected, chunk.format_location, options.decimal)
            events, nodes = encode_columns(columns, len(chunk.raw), self.encoder, options, nodes, self.next_order)
            parts.append(events)
            sampler.add_chunk(chunk.raw)
        events = Events.concat(parts)
        for reason, count in dropped_counts.items():
            logger.info(f"Dropped {count:,} rows that {reason}.")
        return replace(self, events=events, nodes=nodes, evaluation_sample=sampler.get_sample())

    def drop_duplicates(self) -> "Dataset":
        events = self.events
        hashes = events.hash_roles([*NODE_ROLES, "time", "label"])
        if self.schema.task == "ctr":
            hashes = combine_hashes(hashes, hash_rows(events, self.nodes, self.schema, self.encoder.sizes))
        is_kept = pl.Series(hashes).is_first_distinct().to_numpy()
        if self.users is not None and not is_kept.all():
            is_kept = is_kept | (events.user == self.users.find_indices([""])[0])  # anonymous rows are not one user's
        if is_kept.all():
            return self
        logger.info(f"Dropped {np.count_nonzero(~is_kept):,} rows that repeat an earlier event.")
        return self.select(is_kept)

    def compute_drift(self, other: "Dataset") -> pd.DataFrame:
        """For each field, the counts and fractions of unseen and missing values in `other` and in training."""
        return summary.compute_drift(self.encoder, other.events, other.nodes)

    def parse_query_times(self, text: object, sequences: np.ndarray) -> Times:
        """The time for each user or session, from one time or a list of one each.

        Without its own UTC offset, a time gets their latest one or else the run's.
        """
        schema, events = self.schema, self.events
        if schema.time_format is None:
            raise InputError("`at` needs a run that was trained with a time column. Remove it.")
        texts = pa.array([to_text(value) for value in (text if isinstance(text, list) else [text])], pa.string())
        column = DictionaryColumn.distinct(schema.roles["time"], texts, lambda _: "`at`")
        column.validate_values(column.missing, "is no time. Give one such as 2024-05-01T18:30.")
        parsed = parse_event_times({"time": column}, schema)
        assert parsed is not None
        index = np.broadcast_to(np.arange(len(texts)), len(sequences))
        times = schema.time_options.localize(parsed).take(index)
        if schema.time_options.is_multi_zone:
            assert events.time is not None and events.utc_offset is not None
            sequence = getattr(events, self.sequence_role)
            rows = np.flatnonzero(np.isin(sequence, sequences))
            rows = rows[np.argsort(events.time[rows], kind="stable")]
            latest = np.full(len(self.nodes[self.sequence_role]) + 1, -1)
            latest[sequence[rows]] = rows
            rows = latest[sequences]
            is_inherited = (rows >= 0) & (parsed.utc_offset[index] == 0)
            times.utc_offset[is_inherited] = events.utc_offset[rows[is_inherited]]
            is_local = is_inherited & ~parsed.is_absolute[index]
            times.time[is_local] = parsed.time[index[is_local]] - times.utc_offset[is_local].astype(np.int64) * MINUTE
        return times
