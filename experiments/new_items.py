"""Items without a training event, by `fcan` and by TF-IDF: `python -m experiments.new_items EVENTS ITEMS...`."""

from functools import reduce
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from typer import Argument, Option

import graphrec
from graphrec.cli import run_command
from graphrec.evaluation.ranking import compute_target_ranks
from graphrec.graph.csr import build_csr


def compute_recalls(scores: np.ndarray, targets: np.ndarray, is_new: np.ndarray) -> dict[str, float]:
    variants = {"whole catalog": scores, "new items only": np.where(is_new, scores, -np.inf)}
    return {name: float((compute_target_ranks(x, targets) <= 10).mean()) for name, x in variants.items()}


def main(
    events: Annotated[Path, Argument(help="With the columns user, item, step and split.")],
    items: Annotated[list[Path], Argument(help="Item tables, which are joined on the column item.")],
    column: Annotated[str, Option(help="The text that TF-IDF reads.")] = "title",
    fraction: Annotated[float, Option(help="Of the items, to remove from training. 0 trains on all.")] = 0.05,
    seed: int = 0,
) -> None:
    """Print fcan's test metrics, and the recall@10 of the removed items' test rows, with seen items excluded."""
    log, catalog = pd.read_csv(events), reduce(lambda a, b: a.merge(b, "left", "item"), map(pd.read_csv, items))
    removed = catalog["item"].sample(frac=fraction, random_state=seed)
    # Without their validation rows too, so that nothing can adapt to the new items.
    run = graphrec.train(log[~log["item"].isin(removed) | (log["split"] == "test")], items=catalog, seed=seed)
    print(run)
    if not fraction:
        return
    (task, rows), ids = run.get_evaluation_rows(), run.dataset.items.ids.to_pandas()
    is_new = ids.isin(removed.astype(str)).to_numpy()
    rows = rows[is_new[task.sampler.get_targets(rows)] & (task.sampler.get_queries(rows).history.lengths > 0)]
    targets, history = task.sampler.get_targets(rows), task.sampler.get_queries(rows).history
    scores = {"fcan": np.concatenate([chunk for _, chunk in task.evaluator.score_rows(rows)])}
    vectors = TfidfVectorizer().fit_transform(catalog.set_index(catalog["item"].astype(str))[column][ids].fillna(""))
    query, event = history.to_coo()
    seen = task.sampler.sequences.item[event]
    for name, decay in {"TF-IDF, whole history": 1.0, "TF-IDF, recency-weighted": 0.7}.items():
        weights = build_csr(query, seen, (len(rows), len(ids)), decay ** (history.stop[query] - 1 - event))
        scores[name] = (weights @ vectors @ vectors.T).toarray()
        scores[name][query, seen] = -np.inf
    recalls = pd.DataFrame({name: compute_recalls(x, targets, is_new) for name, x in scores.items()}).T
    print(f"recall@10 of {len(rows):,} rows\n{recalls.to_string(float_format='{:.4f}'.format)}")


if __name__ == "__main__":
    run_command(main)
