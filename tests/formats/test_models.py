"""Runs of every model as each released format stored them, with the scores that they gave at that release.

A `TASK-models` directory holds the generated `rows.csv`, one run directory per model, the `data` directory that all of
those runs share, and their outputs in `top.csv` and `scores.csv`. Released fixtures never change.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphrec

RUN_DIRECTORIES = sorted(path.parent for path in Path(__file__).parent.glob("*/*-models/*/weights.safetensors"))


def get_id(directory):
    return f"{directory.parents[1].name}-{directory.name}"


def copy_run(directory, destination):
    shutil.copytree(directory, destination)
    shutil.copytree(directory.parent / "data", destination / "data")
    return destination


@pytest.mark.parametrize("directory", RUN_DIRECTORIES, ids=get_id)
def test_stored_run_returns_its_original_outputs(directory, tmp_path):
    run = graphrec.load(copy_run(directory, tmp_path / "run"), device="cpu")
    metrics = run.evaluate()
    assert {name: metrics[name] for name in run.metrics} == pytest.approx(run.metrics, abs=1e-4)

    expected = pd.read_csv(directory.parent / "top.csv").query("run == @directory.name").drop(columns="run")
    query_time = "2024-06-03T13:30" if directory.parent.name == "next-place-models" else None
    top = run.recommend(expected["user"].unique(), k=1000, at=query_time)
    for key in ("rank", "item"):  # Separately, because the order of tied items is not part of the format.
        scores = expected[["user", key]].merge(top)["score"]
        np.testing.assert_allclose(scores, expected["score"], rtol=1e-5, atol=1e-4)

    if (directory.parent / "scores.csv").exists():
        scores = run.predict(pd.read_csv(directory.parent / "rows.csv").tail(12))["score"]
        expected_scores = pd.read_csv(directory.parent / "scores.csv")[directory.name]
        assert scores.tolist() == pytest.approx(expected_scores.tolist(), abs=1e-5)


@pytest.mark.parametrize(
    "directory", [path for path in RUN_DIRECTORIES if (path / "checkpoint.safetensors").exists()], ids=get_id
)
def test_stored_checkpoint_resumes(directory, tmp_path):
    path = copy_run(directory, tmp_path / "run")
    epoch_count = len(pd.read_csv(path / "epochs.csv"))
    tables = {"data": directory.parent / "rows.csv", "items": directory.parent / "items.csv"}
    graphrec.train(**tables, max_bins=8, out=path, resume=True, dim=4, epochs=epoch_count + 1, device="cpu")
    log = pd.read_csv(path / "epochs.csv")
    assert len(log) == epoch_count + 1
    assert log["loss"][:-1].tolist() == pytest.approx(pd.read_csv(directory / "epochs.csv")["loss"].tolist())


def test_stored_checkpoint_with_coarser_default_bins_is_refused(tmp_path):
    directory = Path(__file__).parent / "1" / "ctr-models"
    path = copy_run(directory / "edgeselect", tmp_path / "run")
    with pytest.raises(graphrec.InputError, match="the data or its options have changed"):
        graphrec.train(directory / "rows.csv", path, items=directory / "items.csv", resume=True)
    assert len(graphrec.load(path).epochs) == len(pd.read_csv(directory / "edgeselect" / "epochs.csv"))
