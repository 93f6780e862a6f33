"""One model of several labels beside one model per label: `python -m experiments.labels TABLE --labels A,B [roles]`."""

import tempfile
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from typer import Option

import graphrec
from experiments.boosting import PEER_OPTIONS, create_features, score_peer, train_by_command
from graphrec.cli import run_command
from graphrec.cli.flags import Tables, add_settings
from graphrec.data.columns import TEST, TRAIN, VALID
from graphrec.evaluation.intervals import compute_difference_intervals
from graphrec.io.options import split_commas


@add_settings("Roles", "Reading", "Settings")
def main(
    tables: Tables,
    models: Annotated[str, Option(help="`alone` is graphrec on one label.")] = "alone,catboost",
    **options: Any,
) -> None:
    """Print each label's test AUC and time, and the joint model's gain with a paired interval.

    Every label must be observed in every row. A peer's time covers only fitting and scoring encoded columns.
    """
    with tempfile.TemporaryDirectory() as directory:
        run, duration = train_by_command(tables, options, Path(directory))
        print(f"{len(run.model.labels)} labels in one model  {duration}", flush=True)
        rows = run.task.evaluator.test_rows
        joint, dataset = run.task.evaluator.evaluate_rows(rows), graphrec.build(tables, **options | PEER_OPTIONS)
        for index, (label, task) in enumerate(run.task.label_tasks.items()):
            results = task.evaluator.get_labels(rows).assign(score=joint[f"score_{label}"])
            print(f"{label}\n  {'joint':<9} auc {run.metrics[f'auc_{label}']:.4f}")
            for name in split_commas(models):
                if name == "alone":
                    scores, duration = score_alone(tables, options, label)
                else:
                    splits = [create_features(dataset.select_label(index), split) for split in (TRAIN, VALID, TEST)]
                    scores, duration = score_peer(name, *splits)
                reference = results.assign(score=scores)
                gain = compute_difference_intervals(task.evaluator, rows, results, reference)
                interval = "{auc:+.4f} ({auc_ci_lower:+.4f} to {auc_ci_upper:+.4f})".format(**gain)
                auc = task.evaluator.compute_metrics(reference)["auc"]
                print(f"  {name:<9} auc {auc:.4f}  {duration}  {interval}", flush=True)


def score_alone(tables: list[Path], options: dict[str, Any], label: str) -> tuple[pd.Series, str]:
    """Return the test scores and time of graphrec trained on `label`, without the other labels' columns."""
    ignored = [name for key in ("labels", "ignore") for name in split_commas(options.get(key, [])) if name != label]
    options = {key: value for key, value in options.items() if key != "labels"}
    with tempfile.TemporaryDirectory() as directory:
        run, duration = train_by_command(
            tables, options | {"label": label, "ignore": ",".join(ignored)}, Path(directory)
        )
        return run.task.evaluator.evaluate_rows(run.task.evaluator.test_rows)["score"], duration


if __name__ == "__main__":
    run_command(main)
