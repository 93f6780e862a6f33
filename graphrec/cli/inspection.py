"""The commands that evaluate, explain and export a run."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import graphrec
from graphrec.cli.flags import Device, ModelClass, Out, Overwrite, RunDirectory, add_settings
from graphrec.cli.process import open_run, prepare_command
from graphrec.console import format_value

logger = logging.getLogger(__name__)

WORSE_EXIT_CODE = 3  # 1 is a failure, and 2 a mistake in the input.

LabeledTable = Annotated[Path | None, Argument(help="A labeled table. Default: the held-out rows.")]


@prepare_command
@add_settings("Reading")
def evaluate(
    run: RunDirectory,
    table: LabeledTable = None,
    by: Annotated[str | None, Option(help="A column whose values define the segments.")] = None,
    against: Annotated[Path | None, Option(help="Compare with this run, and exit with 3 if RUN is worse.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    model: ModelClass = None,
    device: Device = None,
    **reading: Any,
) -> None:
    """Print the metrics of the held-out rows, or of a new labeled table, with 95% confidence intervals."""
    opened = open_run(run, device, model, reading, table)
    segments = None if by is None else opened.evaluate(table, by, against)
    metrics = opened.evaluate(table, against=against)
    if as_json:
        by_segment = {} if segments is None else {"segments": json.loads(segments.to_json(orient="records"))}
        print(json.dumps(metrics | by_segment))
    else:
        print(format_intervals(metrics) if against is None else format_comparison(metrics))
        if segments is not None:
            print(f"\n{segments.to_string(index=False, float_format=format_value, na_rep='undefined')}")
    if metrics.get("is_worse"):
        logger.error(f"{run} is worse than {against} in {metrics['worse_metrics'].replace(',', ', ')}.")
        raise Exit(WORSE_EXIT_CODE)


def format_comparison(metrics: dict[str, Any]) -> str:
    """Return one line per metric of both runs, with the confidence interval of their difference."""
    from graphrec.evaluation.comparison import AGAINST, DIFFERENCE
    from graphrec.evaluation.intervals import SUFFIXES

    names = [name for name in metrics if name + DIFFERENCE + SUFFIXES[0] in metrics]
    width = max(map(len, names))
    lines = [f"{'':<{width}}{'run':>11}{'against':>11}{'difference':>12}  95% interval"]
    for name in names:
        suffixes = ["", AGAINST, *(DIFFERENCE + suffix for suffix in ("", *SUFFIXES))]
        value, other, difference, lower, upper = (format_value(metrics[name + suffix]) for suffix in suffixes)
        lines.append(f"{name:<{width}}{value:>11}{other:>11}{difference:>12}  {lower} to {upper}")
    return "\n".join([*lines, f"{'rows':<{width}}{format_value(metrics['rows']):>11}"])


def format_intervals(metrics: dict[str, Any]) -> str:
    """Return one line per metric, with its confidence interval if it has one."""
    from graphrec.evaluation.intervals import SUFFIXES

    lines = []
    for name in (name for name in metrics if not name.endswith(SUFFIXES)):
        lower, upper = (metrics.get(name + suffix) for suffix in SUFFIXES)
        interval = "" if lower is None else f"  (95% interval {format_value(lower)} to {format_value(upper)})"
        lines.append(f"{name:<20}{format_value(metrics[name])}{interval}")
    return "\n".join(lines)


@prepare_command
@add_settings("Reading")
def explain(
    run: RunDirectory,
    out: Out,
    table: LabeledTable = None,
    row: Annotated[int | None, Option(help="Also explain this row, counted from 0.")] = None,
    label: Annotated[str | None, Option(help="Of several labels, the one to detail. Default: the first.")] = None,
    model: ModelClass = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Show which interactions were kept and which pruned, as tables, figures and a report."""
    open_run(run, device, model, reading, table).explain(table, row, out, overwrite, label)
    logger.info(f"Open {out / 'report.html'}")


@prepare_command
def export(
    source: Annotated[Path, Argument(help="A run or a dataset.", show_default=False)],
    out: Out,
    model: ModelClass = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a run's click model as ONNX and its embeddings as tables, or a dataset's graphs as a DGL CSVDataset."""
    from graphrec.export.dgl_csv import write_csv_dataset
    from graphrec.io.manifest import get_artifact_type

    if get_artifact_type(source) == "dataset":
        write_csv_dataset(graphrec.load(source, model=model), out, overwrite=overwrite)
    else:
        graphrec.Run(source, "cpu", model).export(out, overwrite)
    logger.info(f"Wrote {out}")


COMMANDS = [evaluate, explain, export]
