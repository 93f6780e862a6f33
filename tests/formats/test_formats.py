"""Datasets and runs as each released format stored them. A new format gets a new directory; old ones never change.

Each directory holds `rows.csv`, the generated table; `run`, trained on it; and `top.csv`, that run's recommendations.
"""

from pathlib import Path

import pandas as pd
import pytest

import graphrec

FIXTURES = Path(__file__).parent
STORED = sorted(run.parent for run in FIXTURES.glob("*/*/run"))


@pytest.mark.parametrize("directory", STORED, ids=lambda path: f"{path.parent.name}-{path.name}")
def test_load_stored_run_returns_original_metrics_and_recommendations(directory):
    run, expected = (
        graphrec.load(directory / "run"),
        pd.read_csv(directory / "top.csv", dtype={"user": str, "item": str}),
    )
    metrics = run.evaluate()
    assert {name: metrics[name] for name in run.metrics} == pytest.approx(run.metrics, abs=1e-4)
    actual = run.recommend(expected["user"].unique(), k=3)
    pd.testing.assert_frame_equal(actual[expected.columns], expected, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("directory", sorted(FIXTURES.glob("*/ctr")), ids=lambda directory: directory.parent.name)
def test_load_stored_dataset_matches_source_rows_and_trains(directory):
    dataset, rows = graphrec.load(directory / "dataset"), pd.read_csv(directory / "rows.csv", dtype=str)
    assert dataset.users.ids.gather(dataset.events.user).to_list() == rows["user"].tolist()
    assert dataset.events.label.tolist() == rows["label"].astype(float).tolist()
    assert dataset.encode(rows, labeled=True).events.codes.single.tolist() == dataset.events.codes.single.tolist()
    assert graphrec.train(directory / "dataset", epochs=1, dim=4).metrics["rows"] == 20
    assert graphrec.train(rows, from_run=directory / "run", epochs=1).metrics["rows"] == 20
