"""graphrec beside CatBoost, LightGBM and EBM on one split: `python -m experiments.boosting TABLE [roles]`."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
import yaml
from typer import Option

import graphrec
from graphrec.cli import run_command
from graphrec.cli.flags import Tables, add_settings
from graphrec.codes import FIRST_VALUE
from graphrec.data.columns import TEST, TRAIN, VALID
from graphrec.data.dataset import Dataset
from graphrec.evaluation.intervals import compute_difference_intervals
from graphrec.transforms.fields import gather_row_values
from graphrec.transforms.statistics import FieldSet

PEER_OPTIONS = {"max_bins": 255, "min_count": 1}  # As fine as the peers' own bins, and with every category.
MULTI_COLUMNS = 50  # The most frequent values of a multi-valued field get one column each.

type Split = tuple[pd.DataFrame, np.ndarray]


def create_features(dataset: Dataset, split: int) -> Split:
    """Return the fields and labels of a split, without histories. Column `f<n>` is field node `n`."""
    assert dataset.events.label is not None
    rows, fields = np.flatnonzero(dataset.events.split == split), FieldSet.from_dataset(dataset)
    values, columns = gather_row_values(dataset, rows), {}
    for index, (field, codes) in enumerate(zip(fields.fields, values.single.numpy().T, strict=False)):
        numbers, categories = np.where(codes < FIRST_VALUE, np.nan, codes), range(len(fields.counts[index]))
        columns[f"f{index}"] = numbers if field.field_type == "numeric" else pd.Categorical(codes, categories)
    row, field_index, code = (x.numpy() for x in values.to_coo())
    for index in range(values.single.size(1), len(fields)):
        for value in range(FIRST_VALUE, min(FIRST_VALUE + MULTI_COLUMNS, len(fields.counts[index]))):
            columns[f"f{index}_{value}"] = np.bincount(row[(field_index == index) & (code == value)], None, len(rows))
    return pd.DataFrame(columns), dataset.events.label[rows]


def fit_catboost(training: Split, validation: Split) -> Any:
    from catboost import CatBoostClassifier

    model = CatBoostClassifier(thread_count=torch.get_num_threads(), verbose=False, allow_writing_files=False)
    categorical = list(training[0].select_dtypes("category"))
    return model.fit(*training, cat_features=categorical, eval_set=validation, early_stopping_rounds=50)


def fit_lightgbm(training: Split, validation: Split) -> Any:
    import lightgbm

    model = lightgbm.LGBMClassifier(n_estimators=3000, learning_rate=0.05, n_jobs=torch.get_num_threads(), verbose=-1)
    callbacks = [lightgbm.early_stopping(50, verbose=False)]
    return model.fit(*training, eval_X=validation[0], eval_y=validation[1], callbacks=callbacks)


def fit_ebm(training: Split, validation: Split | None = None, **settings: Any) -> Any:
    """One outer bag in place of 14, which take a CPU hours on id columns. EBM holds out its own validation rows."""
    from interpret.glassbox import ExplainableBoostingClassifier

    return ExplainableBoostingClassifier(outer_bags=1, n_jobs=1, **settings).fit(*training)


PEERS: dict[str, Callable[[Split, Split], Any]] = {"catboost": fit_catboost, "lightgbm": fit_lightgbm, "ebm": fit_ebm}


def format_time_since(start: os.times_result) -> str:
    """Return the wall-clock seconds, and the CPU seconds of this process and its children."""
    *cpu_seconds, seconds = np.subtract(os.times(), start)
    return f"{seconds:6.1f} s  {sum(cpu_seconds):6.1f} CPU s"


def score_peer(name: str, training: Split, validation: Split, test: Split) -> tuple[np.ndarray, str]:
    """Return a peer's test scores, and the time of fitting and scoring."""
    start = os.times()
    return PEERS[name](training, validation).predict_proba(test[0])[:, 1], format_time_since(start)


def train_by_command(tables: list[Path], options: dict[str, Any], directory: Path) -> tuple[graphrec.Run, str]:
    """Return the run of a whole `graphrec train` command, and its time with imports and reading."""
    (config := directory / "config.yaml").write_text(yaml.safe_dump({key: str(x) for key, x in options.items()}))
    start, out = os.times(), directory / "run"
    command = ["-m", "graphrec", "train", *tables, "--config", config, "--out", out, "--device", "cpu", "--overwrite"]
    subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
    duration = format_time_since(start)
    return graphrec.load(out), duration


@add_settings("Roles", "Reading", "Settings")
def main(
    tables: Tables,
    models: Annotated[str, Option(help="`fast` is graphrec's preset.")] = "fast,catboost,lightgbm,ebm",
    **options: Any,
) -> None:
    """Print each model's test metrics, time, and AUC less that of graphrec's default with a paired interval.

    A peer's time covers only fitting and scoring encoded columns.
    """
    with tempfile.TemporaryDirectory() as directory:
        run, duration = train_by_command(tables, options, Path(directory))
        evaluator = run.task.evaluator
        reference = evaluator.evaluate_rows(evaluator.test_rows)
        dataset = graphrec.build(tables, **options | PEER_OPTIONS)
        splits = [create_features(dataset, split) for split in (TRAIN, VALID, TEST)]
        for name in ["graphrec", *filter(None, models.split(","))]:
            results = reference
            if name == "fast":
                (fast_directory := Path(directory, name)).mkdir()
                fast, duration = train_by_command(tables, options | {"preset": name}, fast_directory)
                results = fast.task.evaluator.evaluate_rows(fast.task.evaluator.test_rows)
            elif name != "graphrec":
                scores, duration = score_peer(name, *splits)
                results = reference.assign(score=scores)
            metrics = evaluator.compute_metrics(results)
            difference = compute_difference_intervals(evaluator, evaluator.test_rows, results, reference)
            interval = "{auc:+.4f} ({auc_ci_lower:+.4f} to {auc_ci_upper:+.4f})".format(**difference)
            line = f"{name:<9} auc {metrics['auc']:.4f}  logloss {metrics['logloss']:.4f}  {duration}  {interval}"
            print(line + (f"  gauc {metrics['gauc']:.4f}" if metrics.get("gauc") else ""), flush=True)


if __name__ == "__main__":
    run_command(main)
