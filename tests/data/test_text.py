"""Text and vector fields: inference, encoding, errors, and side tables with several rows per id."""

import json
import sys
import types

import numpy as np
import pandas as pd
import polars as pl
import pytest

from graphrec.codes import FIRST_VALUE, MISSING, UNSEEN, VECTOR_STEP, decode_vector
from graphrec.data import sentence_encoder, terms
from graphrec.data.terms import extract_terms, get_term_types
from graphrec.errors import InputError

ROW_COUNT = 60
RNG = np.random.default_rng(0)
WORDS = ["".join(RNG.choice(list("abcdefghijklmnop"), 5)) for _ in range(80)]
SENTENCES = [" ".join(RNG.choice(WORDS, 7)) for _ in range(ROW_COUNT)]
VECTORS = RNG.normal(size=(ROW_COUNT, 4)).astype(np.float32).astype(float)
EVENTS = pd.DataFrame(
    {"item": [f"i{index % 6}" for index in range(ROW_COUNT)], "label": RNG.integers(2, size=ROW_COUNT)}
)


def create_table(cells, name="x"):
    return pd.DataFrame({name: list(cells), "side": RNG.choice(["a", "b"], len(cells))}).assign(
        label=np.random.default_rng(1).integers(2, size=len(cells))
    )


def get_types(dataset, column):
    return [field.content or field.field_type for field in dataset.schema.fields if field.column == column]


def get_labels(dataset, lists, row):
    labels = dataset.encoder.get_labels(len(dataset.schema.fields) - 1)
    return sorted(labels[code] for code in lists.take(np.array([row])).values)


def join_choices(values, separator, max_count=4):
    return [separator.join(RNG.choice(values, RNG.integers(1, max_count + 1), replace=False)) for _ in range(ROW_COUNT)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Not ＢAD, not!",
            ["not", "bad", "not", "!", "not bad", "bad not", "not !", *["#<not", "#not>"] * 2, "#<bad", "#bad>"],
        ),
        ("很好吃ok", ["很", "好", "吃", "ok", "很 好", "好 吃", "吃 ok"]),
        ("...", []),
    ],
)
def test_extract_terms_any_script_gives_words_pairs_and_ngrams(text, expected):
    cells, index, distinct = extract_terms(pl.Series(["before", text, "after"]))
    assert sorted(distinct.gather(index[cells == 1])) == sorted(expected)


PHRASES = ["Hair Care and Styling", "Bath and Body Gifts", "Films for the family", "Tools for the garden", "Home Decor"]
CASES = {
    "sentences": ("x", SENTENCES, ["text"]),
    "commas": ("x", [f"{a[:17]}, {a[18:]}" for a in SENTENCES], ["text"]),
    "some pipes": ("x", [f"{a} | Shop" if i % 5 == 0 else a for i, a in enumerate(SENTENCES)], ["text"]),
    "chinese": ("x", ["".join(map(chr, 0x4E00 + RNG.integers(200, size=9))) for _ in SENTENCES], ["text"]),
    "short titles": ("title", [a[:11] for a in SENTENCES], ["text"]),
    "repeated texts": ("x", [f"{a} {b}" for a in SENTENCES for b in WORDS[:2]] * 3, ["categorical", "text"]),
    "categories": ("x", PHRASES * 12, ["categorical"]),
    "chinese categories": ("x", ["北京市朝阳区望京", "上海市浦东新区张江"] * 30, ["categorical"]),
    "names": ("x", [f"{a} {a[::-1]}" for a in WORDS], []),
    "cast": ("x", ["|".join(f"{b} {a}" for b in WORDS[:3]) for a in WORDS], ["multi"]),
    "ids": ("x", [f"{RNG.integers(1 << 32):x}-ab-cd-ef" for _ in SENTENCES], []),
    "tags": ("x", join_choices(PHRASES, "|"), ["multi"]),
    "named tags": ("tags", join_choices(PHRASES, ", "), ["multi"]),
    "comma tags": ("x", join_choices(WORDS[:9], ", ", 8), ["multi"]),
    "json tags": ("x", [json.dumps(x.split("|")) for x in join_choices(PHRASES, "|")], ["multi"]),
    "id lists": ("x", [list(RNG.choice(50, 3, replace=False)) for _ in SENTENCES], ["multi"]),
    "sizes": ("x", join_choices(["7", "7.5", "8", "8.5", "9"], "|"), ["multi"]),
    "decimal commas": ("x", [f"{x:.2f}".replace(".", ",") for x in VECTORS[:, 0]], ["numeric"]),
    "thousands": ("x", [f"-${abs(x) * 1e5:,.2f}" for x in VECTORS[:, 0]], ["numeric"]),
    "indicators": ("x", list(RNG.integers(2, size=(ROW_COUNT, 5))), ["vector"]),
    "pairs": ("x", [f"{a:.4f},{b:.4f}" for a, b in VECTORS[:, :2]], ["vector"]),
}


@pytest.mark.parametrize("case", CASES)
def test_inference_each_kind_of_column_gets_its_type(build, case):
    name, cells, expected = CASES[case]
    assert get_types(build(create_table(cells, name)), name) == expected


@pytest.mark.parametrize(("word_count", "expected"), [(10, ["text"]), (80, [])])
def test_inference_short_item_titles_are_text_only_if_words_recur(build, word_count, expected):
    titles = [f"{WORDS[index % word_count]} {WORDS[index * 7 % word_count]} {index}" for index in range(ROW_COUNT)]
    items = pd.DataFrame({"item": range(ROW_COUNT), "title": titles})
    assert get_types(build(EVENTS.assign(item=range(ROW_COUNT)), items=items), "title") == expected


VECTOR_FORMS = {
    "array": lambda x: x,
    "json": lambda x: json.dumps(x.tolist()),
    "numpy text": lambda x: str(x).replace(" ", "\n ", 1),
    "numpy scalars": lambda x: str(list(x)),
    "spaces": lambda x: " ".join(map(str, x)),
    "commas": lambda x: ",".join(map(str, x)),
    "decimal commas": lambda x: ";".join(map(str, x)).replace(".", ","),
}


@pytest.mark.parametrize("form", [*VECTOR_FORMS, "parquet"])
def test_vector_any_form_decodes_to_standardized_components(build, form, tmp_path):
    table = create_table([*map(VECTOR_FORMS.get(form, np.array), VECTORS), None])
    if form == "parquet":
        table.to_parquet(table := tmp_path / "t.parquet")
    codes = build(table).events.codes.multi[0].values.reshape(-1, 4)
    expected = (VECTORS - VECTORS.mean(0)) / VECTORS.std(0)
    np.testing.assert_allclose(decode_vector(codes[:-1]), expected, atol=VECTOR_STEP / 2 + 1e-5)
    assert codes[-1].tolist() == [MISSING] * 4


@pytest.mark.parametrize(
    ("cells", "cell", "message"),
    [
        (VECTORS, [0.5, 1.5], "has 2 numbers, but the column's vectors have 4"),
        (VECTORS, "[0.5, 1.5, ..., 2.5]", "is not a list of finite numbers"),
        (VECTORS, [0.5, 1.5, np.inf, 1], "is not a list of finite numbers"),
        (SENTENCES, "\ufffd\ufffd\ufffd a", "is unreadable"),
        (SENTENCES, b"\xff\xfe\x00a", "is unreadable"),
    ],
)
def test_invalid_cell_in_training_or_later_names_row_and_column(build, cells, cell, message):
    table = create_table([*cells[:2], cell, *cells[2:]])
    for encode in (build, lambda table: build(create_table(cells)).encode(table, labeled=False)):
        with pytest.raises(InputError, match=f"row 3, column 'x': .* {message}"):
            encode(table)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "frame"])
def test_invalid_utf8_names_row_and_column(build, tmp_path, suffix):
    cells, source = [b"a, b", b"c", b"caf\xe9", b"d"], tmp_path / f"t.{suffix}"
    if suffix == "csv":
        source.write_bytes(b"label,x\n" + b"".join(b'1,"%s"\n' % cell for cell in cells))
    elif suffix == "parquet":
        create_table(cells).to_parquet(source)
    else:
        source = {"label": [0, 1, 0, 1], "x": [cell.decode(errors="surrogateescape") for cell in cells]}
    with pytest.raises(InputError, match="row 3, column 'x'"):
        build(source)


def test_text_held_out_rows_change_no_term_and_no_scale(build):
    table = create_table(SENTENCES).assign(v=list(VECTORS), split=["train"] * 40 + ["valid", "test"] * 10)
    full, training = build(table, hold_out=True).encoder, build(table[:40].drop(columns="split")).encoder
    assert full.get_labels(1) == training.get_labels(1)
    assert full.field_encoders["v"].means == pytest.approx(VECTORS[:40].mean(0))


def test_text_rare_terms_are_digests_and_still_match(build, monkeypatch):
    monkeypatch.setattr(terms, "CHUNK_BYTES", 500)
    dataset = build(create_table([f"so {text}" for text in SENTENCES] + ["call zuzuzu"] * 20))
    labels = dataset.encoder.get_labels(1)
    assert "so" in labels
    assert not [label for label in labels if "zuz" in label]
    new = dataset.encode(create_table(["Call ZUZUZU", "so so", "qqqqq", "", "so qqqqq"]), labeled=False)
    lists = new.events.codes.multi[0]
    assert get_labels(dataset, lists, 0) == get_labels(dataset, dataset.events.codes.multi[0], ROW_COUNT)
    assert np.bincount(get_term_types(get_labels(dataset, lists, 0))).tolist() == [2, 1, 7 + 1]
    assert lists.take(np.arange(1, 5)).values.tolist() == [FIRST_VALUE, FIRST_VALUE, UNSEEN, MISSING, FIRST_VALUE]


def test_text_continued_build_keeps_codes_and_adds_terms(build):
    base = build(create_table(SENTENCES))
    labels = build(create_table([*SENTENCES[:5], "zz"]), base=base).encoder.get_labels(1)
    assert labels[:-1] == base.encoder.get_labels(1)


def test_side_table_one_row_per_tag_equals_one_list_per_item(build):
    lists = pd.DataFrame({"item": [f"i{index}" for index in range(6)], "price": np.arange(6) / 4})
    lists["kind"] = [["a", "b"], ["b"], ["a", "c", "b"], ["c", "a"], [], ["c"]]
    rows = lists.explode("kind")
    expected, merged = (build(EVENTS, items=items) for items in (lists, pd.concat([rows, rows[:1]])[::-1]))
    assert get_types(merged, "kind") == ["multi"]
    assert [x.tolist() for x in (merged.items.codes.single, merged.items.codes.multi[0].values)] == [
        x.tolist() for x in (expected.items.codes.single, expected.items.codes.multi[0].values)
    ]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("item,brand\ni0,a\ni1,b\ni1,c", "row 3, column 'item': 'i1' is repeated with another value of 'brand'"),
        ("item,brand\ni0,a\ni1,b\ni1,b", "row 3, column 'item': 'i1' is repeated. Keep"),
        ("item,tag,x\n" + "".join(f"i{i // 2},t{i},{i}.5\n" for i in range(8)), "row 2, .* another value of 'x'"),
    ],
)
def test_side_table_repeated_id_without_a_list_is_refused(build, write, items, message):
    with pytest.raises(InputError, match=message):
        build(EVENTS, items=write(items))


@pytest.fixture
def encoded_texts(monkeypatch, tmp_path):
    """Replaces the library by a model that counts three letters, and lists the texts that it encodes."""
    texts = []

    class LetterModel:
        def __init__(self, name, trust_remote_code):
            assert not trust_remote_code
            if name != "letters":
                raise OSError("not found")

        def encode(self, batch, **_):
            texts.extend(batch)
            return np.array([[text.count(letter) for letter in "abc"] for text in batch], np.float32)

    monkeypatch.setitem(sys.modules, "sentence_transformers", types.SimpleNamespace(SentenceTransformer=LetterModel))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    yield texts
    sentence_encoder._load_model.cache_clear()


def test_text_model_adds_a_vector_field_and_encodes_each_text_once(build, encoded_texts):
    dataset = build(create_table(SENTENCES), text_model="letters")
    assert get_types(dataset, "x") == ["text", "vector"]
    codes = dataset.encode(create_table([SENTENCES[5], "new text"]), labeled=False).events.codes.multi[1].values
    counts = np.array([[text.count(letter) for letter in "abc"] for text in SENTENCES])
    assert decode_vector(codes[:3]) == pytest.approx((counts[5] - counts.mean(0)) / counts.std(0), abs=VECTOR_STEP)
    assert sorted(encoded_texts) == sorted({*SENTENCES, "a", "new text"})


def test_text_model_unknown_or_unused_is_refused(build, encoded_texts):
    with pytest.raises(InputError, match="'other' cannot be loaded"):
        build(create_table(SENTENCES), text_model="other")
    with pytest.raises(InputError, match="`text_model` has no effect"):
        build(create_table(PHRASES * 4), text_model="letters")
