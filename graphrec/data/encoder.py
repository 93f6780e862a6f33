"""The state fitted on the training rows: an encoder and code counts for each field."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from graphrec.codes import FIRST_VALUE, MISSING
from graphrec.data.columns import Codes, Ragged
from graphrec.data.config import DataConfig
from graphrec.data.field_encoders import (
    NO_VALUES,
    NUMBER_HINT,
    DatetimeEncoder,
    Discretizer,
    ListVocabulary,
    Vocabulary,
)
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.schema import EntityType, Field, Schema
from graphrec.data.sentence_encoder import embed_column
from graphrec.data.terms import MAX_TERMS, TermVocabulary
from graphrec.data.times import DAY, TimeOptions, Times, parse_times
from graphrec.data.vectors import VectorQuantizer, parse_vectors
from graphrec.io.write import write_parquet

MAX_VOCABULARY = 1_000_000
RESERVED_LABELS = ["(padding)", "(missing)", "(rare or unseen)"]
JSON_KEYS = {"field_type": "kind", "entity_type": "owner", "determined_by": "follows"}  # Field -> encoder.json

type FieldEncoder = Vocabulary | Discretizer | DatetimeEncoder | VectorQuantizer


@dataclass
class Encoder:
    schema: Schema
    field_encoders: dict[str, FieldEncoder] = dataclasses.field(default_factory=dict)  # by field name
    field_counts: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    position: Vocabulary | None = None
    position_counts: np.ndarray | None = None

    @property
    def sizes(self) -> list[int]:
        """The code count of each field, including the reserved codes."""
        return [FIRST_VALUE + len(self.field_encoders[field.name]) for field in self.schema.fields]

    @property
    def counts(self) -> list[np.ndarray]:
        """For each field, the training rows that hold each code."""
        return [self.field_counts[field.name] for field in self.schema.fields]

    @property
    def position_size(self) -> int:
        return 0 if self.position is None else FIRST_VALUE + len(self.position)

    def get_labels(self, field_index: int) -> list[str]:
        return RESERVED_LABELS + self.field_encoders[self.schema.fields[field_index].name].get_labels()

    def get_value_texts(self) -> list[pl.Series]:
        """The value of each field's codes, without the reserved codes."""
        return [_get_value_text(self.field_encoders[field.name]) for field in self.schema.fields]

    def fit(
        self,
        field: Field,
        column: DictionaryColumn,
        weights: np.ndarray,
        options: DataConfig,
        times: Times | None = None,
    ) -> np.ndarray | Ragged:
        """Fit a field or extend its vocabulary, and encode `column`. Row `r` represents `weights[r]` training rows."""
        field_encoder = self.field_encoders.get(field.name)
        if field.field_type == "numeric":
            numbers, index = self._parse_numbers(field, column, times)
            counts = np.bincount(index, weights, minlength=len(numbers))
            field_encoder = field_encoder or Discretizer.fit(
                numbers, counts, options.binning, options.max_bins, bool(field.is_integer)
            )
        elif field.content == "vector":
            vectors = _read_vectors(field, column)
            if not field_encoder:
                training_index: np.ndarray = column.index[weights > 0]
                field_encoder = VectorQuantizer.fit(vectors[training_index])
        elif field.field_type in ("hour", "weekday"):
            field_encoder = DatetimeEncoder(field.field_type)
        else:
            vocabulary = (
                field_encoder if isinstance(field_encoder, Vocabulary) else self._create_vocabulary(field, NO_VALUES)
            )
            is_ranked = vocabulary.holds_ids and self.schema.task != "ctr"  # ranking must distinguish all items
            is_row_text = field.content == "text" and field.entity_type == "row"
            min_count = options.min_count or (1 if is_ranked or is_row_text else 2)
            max_size = options.max_vocabulary or (None if is_ranked else MAX_TERMS if field.content else MAX_VOCABULARY)
            field_encoder = vocabulary.extend(column, weights, min_count, max_size)
        self.field_encoders[field.name] = field_encoder
        codes: np.ndarray | Ragged
        if isinstance(field_encoder, Discretizer):
            codes = field_encoder.encode(numbers)[index]
        elif isinstance(field_encoder, VectorQuantizer):
            codes = field_encoder.encode(vectors, column.index)
        else:
            codes = self.encode_field(field, column, times)
        self.field_counts[field.name] = count_codes(codes, weights, FIRST_VALUE + len(field_encoder))
        return codes

    def fit_position(self, column: DictionaryColumn, train: np.ndarray) -> np.ndarray:
        self.position = (self.position or Vocabulary(NO_VALUES)).extend(column, train, 1, MAX_VOCABULARY)
        codes = self.position.encode_single(column)
        self.position_counts = count_codes(codes, train, self.position_size)
        return codes

    def _create_vocabulary(self, field: Field, values: pl.Series) -> Vocabulary:
        if field.content == "text":
            return TermVocabulary(values, counts_nodes=field.entity_type != "row")
        if field.separator:
            return ListVocabulary(values, separator=field.separator, list_literals=bool(field.list_literals))
        return Vocabulary(values, field.entity_type != "row" and field == self.schema.get_fields(field.entity_type)[0])

    def encode_field(self, field: Field, column: DictionaryColumn, times: Times | None = None) -> np.ndarray | Ragged:
        """`times` are the parsed event times, if `column` has events."""
        field_encoder = self.field_encoders[field.name]
        if isinstance(field_encoder, Discretizer):
            numbers, index = self._parse_numbers(field, column, times)
            return field_encoder.encode(numbers)[index]
        if isinstance(field_encoder, DatetimeEncoder):
            is_event_time = times is not None and field.column == self.schema.roles.get("time")
            return field_encoder.encode_times(times if times and is_event_time else _parse_dates(field, column))
        if isinstance(field_encoder, VectorQuantizer):
            return field_encoder.encode(_read_vectors(field, column), column.index)
        return field_encoder.encode(column)

    def _parse_numbers(
        self, field: Field, column: DictionaryColumn, times: Times | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Numbers, with NaN for missing values, and each row's index into them."""
        if not field.time_format:
            return column.set_default_decimal(field.decimal).parse_valid_numbers(NUMBER_HINT), column.index
        dates = _parse_dates(field, column)
        numbers = (times.time - dates.time) / DAY if field.is_elapsed and times else 1970 + dates.time / DAY / 365.2425
        return np.where(dates.known, numbers, np.nan), np.arange(len(column))

    def encode(
        self,
        entity_type: EntityType,
        columns: Mapping[str, DictionaryColumn],
        row_count: int,
        times: Times | None = None,
    ) -> Codes:
        """A field whose column is absent is MISSING."""
        codes: list[np.ndarray | Ragged] = []
        for field in self.schema.get_fields(entity_type):
            if field.column in columns:
                codes.append(self.encode_field(field, columns[field.column], times))
            else:
                length = field.vector_length or 1
                missing, offsets = np.full(row_count * length, MISSING, np.int32), np.arange(row_count + 1) * length
                codes.append(Ragged(offsets, missing) if field.field_type == "multi" else missing)
        return Codes.from_fields(codes, row_count)

    def save(self, directory: Path) -> None:
        """`encoder.json` describes each field, and `vocabulary.parquet` lists the values of all of them."""
        entries, tables = [], []
        for index, field in enumerate(self.schema.fields):
            field_encoder = self.field_encoders[field.name]
            entry = {JSON_KEYS.get(key, key): value for key, value in field.model_dump(exclude_none=True).items()}
            entry["size"] = FIRST_VALUE + len(field_encoder)
            if isinstance(field_encoder, Discretizer | VectorQuantizer):
                entry |= {name: array.tolist() for name, array in vars(field_encoder).items()}
            entries.append(entry)
            tables.append(_create_vocabulary_table(index, field_encoder, self.field_counts[field.name]))
        if self.position is not None and self.position_counts is not None:
            tables.append(_create_vocabulary_table(len(tables), self.position, self.position_counts))
        content = {"fields": entries, "position_size": self.position_size}
        (directory / "encoder.json").write_text(json.dumps(content, indent=1), encoding="utf-8")
        write_parquet(pl.concat(tables), directory / "vocabulary.parquet")

    @classmethod
    def load(cls, directory: Path, schema: Schema) -> "Encoder":
        content = json.loads((directory / "encoder.json").read_bytes())
        table = pl.read_parquet(directory / "vocabulary.parquet", columns=["value", "count"], glob=False)
        encoder = cls(schema)
        for field, entry in zip(schema.fields, content["fields"], strict=True):
            rows, table = table[: entry["size"]], table[entry["size"] :]
            encoder.field_counts[field.name] = rows["count"].to_numpy(writable=True)
            if field.field_type == "numeric":
                encoder.field_encoders[field.name] = Discretizer(
                    *(np.array(entry.get(key, [])) for key in ("edges", "lows", "highs"))
                )
            elif field.content == "vector":
                encoder.field_encoders[field.name] = VectorQuantizer(
                    np.array(entry["means"]), np.array(entry["scales"])
                )
            elif field.field_type in ("hour", "weekday"):
                encoder.field_encoders[field.name] = DatetimeEncoder(field.field_type)
            else:
                encoder.field_encoders[field.name] = encoder._create_vocabulary(field, rows["value"][FIRST_VALUE:])
        if content["position_size"]:
            encoder.position = Vocabulary(table["value"][FIRST_VALUE:])
            encoder.position_counts = table["count"].to_numpy(writable=True)
        return encoder


def count_codes(codes: np.ndarray | Ragged, weights: np.ndarray, size: int) -> np.ndarray:
    if isinstance(codes, Ragged):
        return count_codes(codes.values, np.repeat(weights, codes.lengths), size)
    if weights.dtype == bool:
        return np.bincount(codes[weights], minlength=size)
    return np.bincount(codes, weights, minlength=size).astype(np.int64)


def _read_vectors(field: Field, column: DictionaryColumn) -> np.ndarray:
    length = field.vector_length or 0
    return embed_column(column, field.text_model, length) if field.text_model else parse_vectors(column, length)


def _parse_dates(field: Field, column: DictionaryColumn) -> Times:
    options = field.time_options or TimeOptions()
    return options.localize(parse_times(options.mask_placeholders(column), field.time_format or ""))


def _get_value_text(field_encoder: FieldEncoder) -> pl.Series:
    return field_encoder.values if isinstance(field_encoder, Vocabulary) else pl.Series(field_encoder.get_labels())


def _create_vocabulary_table(index: int, field_encoder: FieldEncoder, counts: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame(
        {
            "field": np.full(len(counts), index, np.int32),
            "code": np.arange(len(counts), dtype=np.int32),
            "value": NO_VALUES.extend_constant(None, FIRST_VALUE).append(_get_value_text(field_encoder)),
            "count": counts,
        }
    )
