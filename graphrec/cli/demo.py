"""`graphrec demo`: from a generated CSV file to the report."""

import logging
from pathlib import Path

import pandas as pd

import graphrec
from graphrec.console import format_metrics
from graphrec.demo import example
from graphrec.io.storage import atomic_write

logger = logging.getLogger(__name__)


def run_demo(task: str, out: Path, overwrite: bool) -> None:
    generated = example(task)
    with atomic_write(out, overwrite, artifact_type="demo") as directory:
        generated.table.to_csv(directory / "events.csv", index=False)
        for name, option in generated.options.items():
            if isinstance(option, pd.DataFrame):
                option.to_csv(directory / f"{name}.csv", index=False)
        run = graphrec.train(directory / "events.csv", directory / "run", **generated.options)
        logger.info(f"held out: {format_metrics(run.metrics)}")
        explanation = run.explain(row=0, out=directory / "report")
        summary = (
            format_edges(explanation.edges, generated.planted) if generated.planted else format_recommendations(run)
        )
    print(f"\n{summary}\n\nThe report is {out / 'report' / 'report.html'}")


def format_edges(edges: pd.DataFrame, planted: list[tuple[str, str]]) -> str:
    true_pairs = {frozenset(pair) for pair in planted}
    edges = edges.assign(
        planted=[frozenset(pair) in true_pairs for pair in zip(edges["field_a"], edges["field_b"], strict=True)]
    )
    selected = edges.query("kept or planted")[["field_a", "field_b", "planted", "kept", "confirmed", "strength"]]
    return (
        f"{selected.to_string(index=False, float_format='{:.3f}'.format)}\n\n"
        f"Kept {edges['kept'].sum()} of {len(edges)} pairs, "
        f"and {(edges['kept'] & edges['planted']).sum()} of the {len(planted)} planted ones."
    )


def format_recommendations(run: graphrec.Run) -> str:
    return run.recommend(k=5).head(10).to_string(index=False, float_format="{:.3f}".format)
