"""graphrec beside TF-IDF with logistic regression: `python -m experiments.text [TABLE --column TEXT --label LABEL]`."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from typer import Argument, Option

import graphrec
from graphrec.cli import run_command

# name -> words in the language, mean words in a text, fraction of the words that affect the label
GENERATED = {
    "keywords": (300, 12, 0.1),
    "reviews": (5000, 30, 0.05),
    "topics": (2000, 15, 1.0),
    "chinese": (2000, 15, 0.1),
}
PEERS = {
    "words": {},
    "word pairs": {"ngram_range": (1, 2)},
    "characters": {"analyzer": "char_wb", "ngram_range": (2, 4), "min_df": 2},
}


def generate_table(name: str, row_count: int, seed: int = 0) -> pd.DataFrame:
    """Return texts of Zipf-distributed words, whose label is logistic in the words."""
    (word_count, mean_length, fraction), rng = GENERATED[name], np.random.default_rng(seed)
    first, letter_count, lengths = (0x4E00, 1500, (1, 4)) if name == "chinese" else (ord("a"), 26, (3, 9))
    words = np.array(
        ["".join(map(chr, first + rng.integers(letter_count, size=rng.integers(*lengths)))) for _ in range(word_count)]
    )
    frequency, effect = (
        1 / (np.arange(word_count) + 10),
        rng.normal(size=word_count) * (rng.random(word_count) < fraction),
    )
    ends = (3 + rng.poisson(mean_length - 3, row_count)).cumsum()
    texts = np.split(rng.choice(word_count, ends[-1], p=frequency / frequency.sum()), ends[:-1])
    logit = np.array([effect[text].sum() for text in texts])
    label = rng.random(row_count) < expit(4 * (logit - logit.mean()) / logit.std())
    return pd.DataFrame({"text": [("" if name == "chinese" else " ").join(words[x]) for x in texts], "label": label})


def compare_models(table: pd.DataFrame, split: str, text_model: str | None) -> Iterator[tuple[str, float, float]]:
    """Yield each model's AUC on `split` and its CPU seconds. A peer's penalty is tuned on the validation rows."""
    table = table.assign(
        split=np.random.default_rng(0).choice(["train", "valid", "test"], len(table), p=[0.6, 0.2, 0.2])
    )
    parts = {name: table[table["split"] == name] for name in ("train", "valid", split)}
    start_time = time.process_time()
    scores = graphrec.train(table, text_model=text_model).predict(parts[split])["score"]
    yield "graphrec", roc_auc_score(parts[split]["label"], scores), time.process_time() - start_time
    for peer, options in PEERS.items():
        start_time, vectorizer = time.process_time(), TfidfVectorizer(**options).fit(parts["train"]["text"])
        features = {name: vectorizer.transform(part["text"]) for name, part in parts.items()}
        aucs = []
        for alpha in (1, 0.1):
            model = LogisticRegression(alpha=alpha, max_iter=300).fit(features["train"], parts["train"]["label"])
            aucs.append(
                [roc_auc_score(parts[x]["label"], model.decision_function(features[x])) for x in ("valid", split)]
            )
        yield peer, max(aucs)[1], time.process_time() - start_time


def main(
    path: Annotated[Path | None, Argument(help="A CSV file. Default: generated tables.")] = None,
    column: Annotated[str, Option(help="The text column.")] = "text",
    label: Annotated[str, Option(help="The 0/1 column.")] = "label",
    rows: Annotated[int, Option(help="Of each generated table.")] = 10_000,
    split: Annotated[str, Option(help="test, or valid while tuning.")] = "test",
    text_model: Annotated[str | None, Option(help="A pretrained sentence encoder for graphrec.")] = None,
) -> None:
    """Print the AUC and CPU seconds of graphrec's default, and of logistic regressions on three kinds of TF-IDF."""
    if path:
        tables = {path.name: pd.read_csv(path)[[column, label]].dropna().set_axis(["text", "label"], axis=1)}
    else:
        tables = {name: generate_table(name, rows) for name in GENERATED}
    for name, table in tables.items():
        results = [
            f"{model} {auc:.4f} ({seconds:.0f} s)" for model, auc, seconds in compare_models(table, split, text_model)
        ]
        print(f"{name:<12}", "  ".join(results), flush=True)


if __name__ == "__main__":
    run_command(main)
