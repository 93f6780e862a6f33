"""One paper's comparison table, ablations and parameter studies, as one command."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from matplotlib.figure import Figure
from typer import Argument, Option

import graphrec
from graphrec.cli import run_command
from graphrec.cli.flags import Out, Overwrite, add_settings
from graphrec.demo import example
from graphrec.models import MODELS
from graphrec.settings import Settings, get_keys, partition_settings

PLAIN_INPUTS = {"tally": False, "profiles": False}  # As in the papers, unlike the default of `compare`.


@dataclass
class Paper:
    """Ablations and studies change the paper preset of `model`. Baselines have their own default settings."""

    model: str
    baselines: list[str]
    ablations: dict[str, Settings]
    studies: dict[str, list[Any]] = field(default_factory=dict)
    shared: Settings = field(default_factory=dict)  # for every model, such as the paper's protocol

    def get_tables(self, quick: bool) -> dict[str, dict[str, Settings]]:
        """Return, for each table, the label and settings of each row."""
        paper = {"model": self.model, "preset": "paper"}
        full = {f"{self.model} (paper)": paper}
        baselines = {
            name: partition_settings(PLAIN_INPUTS, get_keys(MODELS[name].Settings))[0] for name in self.baselines
        }
        tables = {
            "comparison": full | {self.model: {}} | baselines,
            "ablations": full | {label: paper | change for label, change in self.ablations.items()},
        }
        for key, values in self.studies.items():
            tables[f"study-{key}"] = {
                f"{key}={value}": paper | {key: value} for value in values[: 2 if quick else None]
            }
        return tables

    def run(self, data: Any, out: Path, seeds: int, quick: bool, overwrite: bool, settings: Settings) -> None:
        if quick:
            generated = example(MODELS[self.model].task, rows=600)
            if generated.planted:  # so that click models have histories too
                generated.table[["user", "item", "step"]] = [(row % 20, row % 7, row) for row in range(600)]
            epochs = {"epochs": 1} if MODELS[self.model].uses_gradients else {}
            data, seeds, settings = generated.table, 1, generated.options | epochs | settings
        tables = self.get_tables(quick)
        variants = {label: variant for rows in tables.values() for label, variant in rows.items()}
        comparison = graphrec.compare(
            data, out, models=variants, seeds=seeds, overwrite=overwrite, **self.shared | settings
        )
        for name, rows in tables.items():
            summary = comparison.summarize_models(list(rows))
            summary.to_csv(out / f"{name}.csv", index=False)
            plot_summary(summary.set_index("model").loc[list(rows)], name).savefig(out / f"{name}.png", dpi=150)
            print(f"\n{name}\n{summary.to_string(index=False, float_format='{:.4f}'.format)}")

    def main(self) -> None:
        @add_settings("Roles", "Reading", "Training", "Settings")
        def command(
            out: Out,
            tables: Annotated[list[Path] | None, Argument(help="Tables or a dataset.")] = None,
            seeds: int = 3,
            quick: Annotated[bool, Option("--quick", help="One epoch on a little generated data.")] = False,
            overwrite: Overwrite = False,
            **settings: Any,
        ) -> None:
            """Write the paper's comparison, ablations and studies, each as a table and a plot."""
            self.run(tables or [], out, seeds, quick, overwrite, settings)

        run_command(command)


def plot_summary(summary: pd.DataFrame, title: str) -> Figure:
    """Plot the primary metric of each row, with the interval of its gap to the best."""
    metric, figure = summary.columns[0], Figure((7, 1.2 + 0.35 * len(summary)), layout="constrained")
    axes, margin = figure.subplots(), summary["gap_high"] - summary["gap"]
    linestyle = "-" if title.startswith("study") else "none"
    axes.errorbar(summary[metric], summary.index, xerr=margin, marker="o", linestyle=linestyle, capsize=3)
    axes.set(title=title, xlabel=f"{metric}, with the 95% interval of the gap to the best")
    axes.invert_yaxis()
    axes.grid(axis="x", alpha=0.3)
    return figure
