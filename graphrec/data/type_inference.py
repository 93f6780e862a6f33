"""The field type and format of a column, inferred from its name and its values in training rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from graphrec.data import names
from graphrec.data.config import DataConfig
from graphrec.data.field_encoders import LIST_LITERAL, NUMBER_HINT
from graphrec.data.parsing import DURATION, DecimalMark, DictionaryColumn
from graphrec.data.schema import EntityType, Field
from graphrec.data.sentence_encoder import embed_texts
from graphrec.data.terms import UNSPACED
from graphrec.data.times import TimeOptions, infer_format, is_date_column, parse_times
from graphrec.data.vectors import infer_vector_length, split_components
from graphrec.errors import InputError
from graphrec.io.read import UNNAMED
from graphrec.io.text import LIST_SEPARATOR

_CATEGORICAL_WORDS = """id ids uid key code zip zipcode postcode postal city country region state province district
    type category cat class group segment cluster brand store shop seller campaign advertiser creative site
    app domain device model channel occupation gender sex status sku hash ip phone user item product"""
_NUMERIC_WORDS = """age year years price cost amount count cnt num total sum mean avg rate ratio score rating
    duration length width height weight size distance income salary revenue spend quantity qty days hours
    minutes seconds views visits clicks impressions purchases temperature budget balance"""
_LIST_WORDS = "tag tags genre genres keywords categories interests labels topics ids"
_TEXT_WORDS = """text title description desc review comment summary headline caption query body message abstract bio
    note notes feedback subject"""
_VECTOR_WORDS = "vector vec embedding embeddings emb"
_LIST_SEPARATORS = "|;,"
_NUMBER_WITH_COMMA = r"^\W{0,3}(\d+,\d+([eE][+-]?\d+)?|\d{1,3}([.,\s]\d{3})+([.,]\d+)?)\s?[\p{Sc}%]?$"
SAMPLE_VALUES = 1_000  # of a column's distinct values, for the tests for text and vectors
MAX_CATEGORIES = 100  # up to this many distinct phrases are categories if they repeat
MIN_ROWS_FOR_UNIQUENESS = 20  # in fewer rows, all values often differ by chance


class ColumnExcluded(Exception):
    """The column gives no field. The message is the reason."""


@dataclass
class TypeInference:
    typed_columns: dict[str, set[str]]  # "keep", "categorical", ... -> columns
    options: DataConfig
    table_decimal: DecimalMark | None = None

    def infer_fields(self, column: DictionaryColumn, entity_type: EntityType) -> list[Field]:
        """`column` holds training rows, or the users or items that occur in them, and no other values."""
        name = column.name

        def create_field(field_type: Any, **formats: Any) -> list[Field]:
            return [Field(name=name, column=name, field_type=field_type, entity_type=entity_type, **formats)]

        def create_list_field(separator: str) -> list[Field]:
            has_other_brackets = (text.str.contains(r"^[\[{]") & ~text.str.contains(LIST_LITERAL)).mean() or 0
            return create_field("multi", separator=separator, list_literals=has_other_brackets < 0.02)  # type: ignore[operator]

        text, counts = column.text.filter(~column.missing), column.count_values()[~column.missing]
        if name in self.typed_columns["multi"]:
            marks = [*filter(None, [self.options.multi_sep]), *_LIST_SEPARATORS, " "]
            is_literal = text.str.contains(LIST_LITERAL).all()
            return create_list_field((not is_literal and _find_separator(text, marks)) or marks[0])
        if name in self.typed_columns["vector"]:
            if not (length := infer_vector_length(column)):
                raise InputError(f"Column {name!r} has no vector in the training rows. Remove it from `vector`.")
            return create_field("multi", content="vector", vector_length=length)
        if name in self.typed_columns["text"]:
            return self._create_text_fields(name, entity_type)
        if name in self.typed_columns["categorical"]:
            return create_field("categorical")
        is_numeric = name in self.typed_columns["numeric"]
        is_kept = name in self.typed_columns["keep"]
        if not len(text) and not (is_kept or is_numeric):
            raise ColumnExcluded("empty")
        if name.startswith(UNNAMED) and not (is_kept or is_numeric):
            raise ColumnExcluded("has no name")
        if not is_numeric and is_date_column(column):
            return self._infer_date_fields(column, entity_type)
        if not is_numeric and text.str.contains(rf"[\s,;|{UNSPACED}]").any():
            sample = text.gather(np.argsort(column.hashes[~column.missing])[:SAMPLE_VALUES])  # for any row order
            if _is_vector(name, sample):
                return create_field("multi", content="vector", vector_length=infer_vector_length(column))
            if _is_text(name, sample, counts, self._infer_separator(column, text), entity_type):
                fields = self._create_text_fields(name, entity_type)
                if len(text) > 0.5 * counts.sum():
                    return fields
                fields[0].name = f"{name} (text)"  # repeated texts are categories too
                return create_field("categorical") + fields
        if not is_numeric and (separator := self._infer_separator(column, text)):
            return create_list_field(separator)

        decimal = column.infer_decimal(self.table_decimal)
        column = column.set_default_decimal(decimal)
        numbers = column.parse_numbers()[~column.missing]
        is_duration = text.str.contains(DURATION).to_numpy()
        if is_numeric or (len(text) and is_duration.all()):
            return create_field("numeric", decimal=decimal)
        is_number, hint = ~np.isnan(numbers) & ~is_duration, infer_type_from_name(name)
        # In a column of mostly numbers, other text is reported as an error rather than making it categorical.
        is_numeric = is_number.sum() >= 0.8 * len(text) > 0
        is_numeric |= hint == "numeric" and counts[is_number].sum() > 0.95 * counts.sum()
        is_integer = _may_be_codes(numbers[is_number], text)
        if not is_kept and (not is_numeric or (is_integer and hint != "numeric")):
            _validate_repeats(name, counts, len(column), entity_type)
        if not is_numeric or (hint == "categorical" and is_integer) or text.str.contains(r"^0\d+$").any():
            return create_field("categorical")
        if hint == "numeric" or not is_integer or _is_quantity(numbers[is_number], counts[is_number]):
            column.parse_valid_numbers(NUMBER_HINT)
            return create_field("numeric", decimal=decimal, is_integer=(is_integer and hint is None) or None)
        return create_field("categorical", is_integer=len(text) > 2 or None)

    def _create_text_fields(self, column: str, entity_type: EntityType) -> list[Field]:
        terms = Field(name=column, column=column, field_type="multi", entity_type=entity_type, content="text")
        if not (model := self.options.text_model):
            return [terms]
        vector = {"content": "vector", "vector_length": embed_texts(model, ["a"]).shape[1], "text_model": model}
        return [terms, terms.model_copy(update=vector | {"name": f"{column} (embedding)"})]

    def _infer_date_fields(self, column: DictionaryColumn, entity_type: EntityType) -> list[Field]:
        time_options = TimeOptions.infer_placeholders(column)
        column = time_options.mask_placeholders(column)
        if column.missing.all():
            raise ColumnExcluded("empty")
        time_format = self.options.time_format or ""
        time_format = time_format if "%" in time_format else infer_format(column)
        time_options.fit_zone(parse_times(column, time_format))
        hour, weekday = create_date_fields(column.name, entity_type, time_format, time_options)
        year = weekday.model_copy(update={"name": f"{column.name} (year)", "field_type": "numeric"})
        return [hour, weekday, year] if column.text.filter(~column.missing).str.contains(":").any() else [weekday, year]

    def _infer_separator(self, column: DictionaryColumn, text: pl.Series) -> str | None:
        if not text.str.contains_any([*_LIST_SEPARATORS, "[", "{", self.options.multi_sep or ","]).any():
            return None
        if text.str.contains(LIST_LITERAL).all() and text.str.contains(r"""['",]|\d \d""").any():
            return LIST_SEPARATOR
        if separator := _find_separator(text, [*filter(None, [self.options.multi_sep]), LIST_SEPARATOR]):
            return separator
        if has_list_name(column.name) and text.str.contains(LIST_SEPARATOR, literal=True).any():
            return _find_separator(text, list(_LIST_SEPARATORS)) or LIST_SEPARATOR
        if not (separator := _find_separator(text, list(_LIST_SEPARATORS))):
            return None
        if has_list_name(column.name):
            return separator
        is_number = ~np.isnan(column.parse_numbers()[~column.missing])
        if is_number.any() and (infer_type_from_name(column.name) == "numeric" or is_number.mean() > 0.95):
            return None  # decimal commas
        # Lists combine few values in many ways, unlike "Paris, France".
        elements = text.str.split(separator).explode().str.strip_chars()
        return separator if elements.filter(elements != "").n_unique() < 0.7 * len(text) else None


def create_date_fields(
    column: str, entity_type: EntityType, time_format: str | None, time_options: TimeOptions
) -> list[Field]:
    formats: dict[str, Any] = {"time_format": time_format, "time_options": time_options}
    return [
        Field(name=f"{column} ({part})", column=column, field_type=part, entity_type=entity_type, **formats)
        for part in ("hour", "weekday")
    ]


def _ends_with_word(name: str, words: str) -> bool:
    return bool(set(names.split_words(name)[-1:]) & set(words.split()))


def has_list_name(name: str) -> bool:
    return _ends_with_word(name, _LIST_WORDS)


def _is_vector(name: str, sample: pl.Series) -> bool:
    """Lists of numbers are tags if they are ids, or few fractions in lists of varying length, such as sizes."""
    if 2 * (sample.str.contains(_NUMBER_WITH_COMMA) | ~sample.str.contains(r"\d")).sum() > len(sample):
        return False
    lists = split_components(sample.head(200))
    lengths, numbers = lists.list.len().to_numpy(), lists.explode().cast(pl.Float64, strict=False).to_numpy()
    if np.isnan(numbers).mean() > 0.3 or np.median(lengths) < 2:
        return False
    if _ends_with_word(name, _VECTOR_WORDS):
        return True
    numbers, has_one_length = numbers[np.isfinite(numbers)], np.bincount(lengths).max() >= 0.9 * len(lengths)
    if (distinct := np.unique(numbers)).round().tolist() == distinct.tolist():  # indicators, or a quantized embedding
        is_signed = min((distinct < 0).sum(), (distinct > 0).sum()) > 1
        return bool(has_one_length and np.median(lengths) > 2 and (is_signed or distinct.tolist() == [0, 1]))
    return bool(len(distinct) > 0.5 * len(numbers) or (has_one_length and not has_list_name(name)))


def _is_text(name: str, sample: pl.Series, counts: np.ndarray, separator: str | None, entity_type: EntityType) -> bool:
    """Free text has many distinct values of several words. Unlike a list of tags, its phrases seldom repeat."""
    has_text_name = _ends_with_word(name, _TEXT_WORDS)
    max_categories = MAX_CATEGORIES * (10 if infer_type_from_name(name) == "categorical" and not has_text_name else 1)
    is_repeated = len(counts) <= 0.5 * counts.sum()
    if has_list_name(name) or (is_repeated and len(counts) <= max_categories):
        return False
    if len(counts) < MIN_ROWS_FOR_UNIQUENESS and not has_text_name:
        return False
    spaced_words = sample.str.count_matches(rf"(?:^|\s)\p{{P}}*[\p{{L}}\p{{M}}--[{UNSPACED}]]{{2}}").to_numpy()
    words = (spaced_words + sample.str.count_matches(f"[{UNSPACED}]").to_numpy() / 2).mean()
    if words < (min_words := 1.5 if has_text_name else 3):
        return False
    tokens = sample.str.to_lowercase().str.extract_all(r"\p{L}+").explode()
    if entity_type != "row" and words < 3 and tokens.n_unique() > 0.4 * len(tokens):
        return False  # short names that share few words, such as those of films, add nothing to the id
    if separator is None or (has_text_name and separator in ",;"):
        return True
    phrases = sample.str.split(separator).explode().str.strip_chars()
    is_literal = sample.str.contains(LIST_LITERAL).all()
    return not is_literal and words * len(sample) >= min_words * len(phrases) and phrases.n_unique() > len(phrases) / 2


def infer_type_from_name(name: str) -> str | None:
    """The last known word decides: `item_price` is numeric and `price_group` categorical."""
    words = names.split_words(name)
    if words[:1] in (["n"], ["num"]) and len(words) > 1:
        return "numeric"
    for word in reversed(words):
        if word in _NUMERIC_WORDS.split():
            return "numeric"
        if word in _CATEGORICAL_WORDS.split():
            return "categorical"
    return None


def _may_be_codes(numbers: np.ndarray, text: pl.Series) -> bool:
    """Codes are integers that are neither written like 1e30 nor all multiples of 1,000, as scaled amounts are."""
    if (numbers != np.floor(numbers)).any() or np.isinf(numbers).any():
        return False
    is_exact = np.abs(numbers) <= 2**53
    is_scaled = len(numbers) > 2 and is_exact.any() and not (numbers[is_exact] % 1000).any()
    return not (is_scaled or text.str.contains(r"^-?\d(\.\d+)?[eE]\+?\d\d$").any())


def _find_separator(text: pl.Series, marks: list[str]) -> str | None:
    """The first of `marks` that over 2% of the values contain."""
    return next((mark for mark in marks if text.str.contains(mark, literal=True).sum() > 0.02 * len(text)), None)


def _validate_repeats(name: str, counts: np.ndarray, row_count: int, entity_type: EntityType) -> None:
    if entity_type != "row":
        if counts.sum() >= MIN_ROWS_FOR_UNIQUENESS and len(counts) > 0.95 * counts.sum():
            raise ColumnExcluded(f"different for nearly every {entity_type}")
    elif len(counts) == row_count and (
        row_count >= MIN_ROWS_FOR_UNIQUENESS or names.normalize_name(name) in names.ROW_ID_NAMES
    ):
        raise ColumnExcluded("a row id: different in every row")


def _is_quantity(numbers: np.ndarray, counts: np.ndarray) -> bool:
    """Integers are a quantity if their histogram is smooth and not flat. That of codes is irregular or flat."""
    values, inverse = np.unique(numbers, return_inverse=True)
    counts = np.bincount(inverse, counts)
    if len(values) <= 2:
        return False
    if np.median(np.abs(values)) >= 1e7:  # hashes and serial numbers
        return False
    if len(values) >= 100 and values.mean() > 2 * np.median(values):  # a heavy tail
        return not (values[0] == 1 and counts.argmax() == 0)  # ids by popularity start at 1, counts at 0
    steps = np.diff(values).clip(max=2**62).astype(np.int64)
    is_adjacent = steps == np.gcd.reduce(steps)
    # Compare each inner value with the adjacent integers, whose counts may be 0.
    count, below, above = counts[1:-1], (counts[:-2] * is_adjacent[:-1]), (counts[2:] * is_adjacent[1:])
    is_frequent = count >= 8
    curvature = np.abs(np.log((count + 1) ** 2 / ((below + 1) * (above + 1))))
    if is_frequent.any() and (curvature[is_frequent] > 2.2).mean() > 0.3:
        return False
    is_flat = counts.mean() >= 2 and counts.var() < 3 * counts.mean()
    return not is_flat
