"""Free text as a bag of terms: its words, pairs of adjacent words, and the character n-grams of its words."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from graphrec.codes import FIRST_VALUE, MISSING, UNSEEN
from graphrec.data.columns import Ragged
from graphrec.data.field_encoders import Vocabulary, collect_lists
from graphrec.data.parsing import DictionaryColumn, Lookup

MAX_TERMS = 200_000
MIN_READABLE_TEXTS = 10  # a term of fewer distinct texts is stored as a digest
NGRAM_LENGTH = 4
MAX_NGRAM_WORD = 30  # longer words, such as hashes, have no n-grams
CHUNK_BYTES = 1 << 21
# Scripts without spaces. Each character is a word, so that the word pairs are its character bigrams.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[{UNSPACED}]|[\p{{L}}\p{{M}}\p{{N}}--[{UNSPACED}]]+|[\p{{So}}!?]"
MAX_UNREADABLE_FRACTION = 0.2  # of a cell's characters; scraped text often has a few


def validate_readable(column: DictionaryColumn) -> None:
    counts = column.text.str.count_matches(r"[\x{FFFD}\x00-\x08\x0E-\x1F]")
    is_bytes = column.text.str.contains(r"""^b['"].*\\x[0-9a-f]{2}""")  # as Python prints them
    column.validate_values(
        (is_bytes | (counts > MAX_UNREADABLE_FRACTION * column.text.str.len_chars())).to_numpy(),
        "is unreadable: it has binary data, or characters lost to a wrong encoding. Correct the cell, or export the "
        "table again as UTF-8.",
    )


def extract_terms(text: pl.Series) -> tuple[np.ndarray, np.ndarray, pl.Series]:
    """For each occurrence of a term, the index of its text and that of the term; and the distinct terms."""
    lists = text.str.normalize("NFKC").str.to_lowercase().str.extract_all(_WORD)
    cells = np.repeat(np.arange(len(text)), lists.list.len().to_numpy())
    encoded = lists.to_arrow().flatten().cast("large_string").dictionary_encode()
    words, word_index = pl.Series(encoded.dictionary), encoded.indices.to_numpy()

    # Most words repeat, so pairs and n-grams are formed from the distinct ones.
    has_next = cells[:-1] == cells[1:]
    keys = (word_index[:-1].astype(np.int64) << 32 | word_index[1:])[has_next]
    keys, pair_index = np.unique(keys, return_inverse=True)
    pairs = words.gather(keys >> 32) + " " + words.gather(keys & 0xFFFFFFFF)

    lengths = words.str.len_chars().to_numpy().astype(np.int64)
    counts = np.where((lengths >= NGRAM_LENGTH - 1) & (lengths <= MAX_NGRAM_WORD), lengths + 3 - NGRAM_LENGTH, 0)
    by_word = Ragged.from_lengths(counts, np.arange(counts.sum()))
    starts = pl.Series(by_word.values - np.repeat(by_word.offsets[:-1], counts))
    ngrams = "#" + ("<" + words + ">").gather(np.repeat(np.arange(len(words)), counts)).str.slice(starts, NGRAM_LENGTH)
    word_ngrams = by_word.take(word_index)

    terms = pl.concat([words, pairs, ngrams]).to_arrow().cast("large_string").dictionary_encode()
    index = np.concatenate([word_index, len(words) + pair_index, len(words) + len(pairs) + word_ngrams.values])
    cells = np.concatenate([cells, cells[1:][has_next], np.repeat(cells, word_ngrams.lengths)])
    return cells, terms.indices.to_numpy()[index], pl.Series(terms.dictionary)


def _split_chunks(text: pl.Series) -> list[slice]:
    """Ranges of about CHUNK_BYTES. The terms of a text take 50 times its memory while they are extracted."""
    chunk = text.str.len_bytes().to_numpy().cumsum(dtype=np.int64) // CHUNK_BYTES
    bounds = [0, *(np.flatnonzero(np.diff(chunk)) + 1).tolist(), len(text)]
    return [slice(start, stop) for start, stop in zip(bounds, bounds[1:], strict=False)]


def _digest_terms(terms: pl.Series) -> pl.Series:
    """A digest keeps the "#" of an n-gram, or the space of a word pair."""
    digests = [
        f"{'#' * (term[0] == '#')}~{' ' * (' ' in term)}{hashlib.blake2b(term.encode(), digest_size=8).hexdigest()}"
        for term in terms.to_list()
    ]
    return pl.Series("value", digests, pl.String)


def get_term_types(terms: list[str]) -> np.ndarray:
    """0 for a word or a reserved code's label, 1 for a word pair, and 2 for an n-gram."""
    return np.array([2 if term[0] == "#" else int(" " in term and term[0] != "(") for term in terms])


@dataclass
class TermVocabulary(Vocabulary):
    """For free text. Rare terms are stored as digests, so that no export or report can show them."""

    counts_nodes: bool = False  # a user or item counts once, however many rows it has

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.values, np.arange(len(self.values)) + FIRST_VALUE)

    def _find_codes(self, terms: pl.Series) -> np.ndarray:
        codes = self._lookup.find_text(terms, UNSEEN)
        codes[codes == UNSEEN] = self._lookup.find_text(_digest_terms(terms.filter(codes == UNSEEN)), UNSEEN)
        return codes

    def extend(self, column: DictionaryColumn, weights: np.ndarray, min_count: int, max_size: int | None) -> Self:
        counts = column.count_values(weights > 0 if self.counts_nodes else weights) * ~column.missing
        texts = pl.DataFrame({"text": column.text, "count": counts}).filter(counts > 0).group_by("text").sum()
        parts = []
        for chunk in _split_chunks(texts["text"]):
            cells, index, terms = extract_terms(texts["text"][chunk])
            pairs = pl.Series(cells << 32 | index).unique().to_numpy()
            cells, index = pairs >> 32, pairs & 0xFFFFFFFF
            rows = np.bincount(index, texts["count"][chunk].to_numpy()[cells], len(terms))
            text_counts = np.bincount(index, minlength=len(terms))
            parts.append(pl.DataFrame({"value": terms, "rows": rows.astype(np.int64), "texts": text_counts}))
        new = pl.concat(parts).group_by("value").sum().filter(pl.col("rows") >= min_count)
        if len(self):
            new = new.filter(self._find_codes(new["value"]) == UNSEEN)
        new = new.sort("rows", "value", descending=[True, False])[: max((max_size or MAX_TERMS) - len(self), 0)]
        values = new["value"].zip_with(new["texts"] >= MIN_READABLE_TEXTS, _digest_terms(new["value"]))
        return replace(self, values=pl.concat([self.values, values]))

    def encode(self, column: DictionaryColumn) -> Ragged:
        """A term's code repeats with it. Unknown terms are left out, and a text without any other is UNSEEN."""
        validate_readable(column)
        text, parts = column.text.set(pl.Series(column.missing), ""), []
        for chunk in _split_chunks(text):
            cells, index, terms = extract_terms(text[chunk])
            codes, cell_count = self._find_codes(terms)[index], chunk.stop - chunk.start
            is_known = codes != UNSEEN
            lists = collect_lists(cells[is_known], codes[is_known], cell_count)
            has_terms = np.bincount(cells, minlength=cell_count) > 0
            lists.values[(lists.values == MISSING) & np.repeat(has_terms, lists.lengths)] = UNSEEN
            parts.append(lists)
        return Ragged.concat(parts).take(column.index)
