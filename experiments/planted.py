"""Whether the default keeps planted pairs and prunes the rest: `python -m experiments.planted`."""

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import graphrec
from graphrec.cli import run_command
from graphrec.data.columns import TEST
from graphrec.demo.ctr import random_fields

FIELDS_AND_PAIRS = [(10, 4), (20, 6), (40, 10), (20, 0)]


def run_trial(fields: int, pairs: int, rows: int, seed: int) -> dict[str, float]:
    example = random_fields(fields, pairs, rows, seed)
    dataset = graphrec.build(example.table)
    run, test = graphrec.train(dataset), np.flatnonzero(dataset.events.split == TEST)
    kept = {
        (run.model.node_names[a], run.model.node_names[b])
        for a, b in run.model.get_kept_mask().triu().nonzero().tolist()
    }
    assert example.probability is not None
    true_auc = roc_auc_score(example.table["clicked"][test], example.probability[test])
    counts = {"fields": fields, "planted": pairs, "kept": len(kept), "planted and kept": len(kept & {*example.planted})}
    return counts | {"auc": run.metrics["auc"], "true auc": true_auc}


def main(rows: int = 60_000, seed: int = 100) -> None:
    """Print the kept pairs and the test AUC beside that of the true probabilities."""
    print(pd.DataFrame([run_trial(*size, rows, seed) for size in FIELDS_AND_PAIRS]).round(4).to_string(index=False))


if __name__ == "__main__":
    run_command(main)
