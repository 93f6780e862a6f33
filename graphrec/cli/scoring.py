"""The commands that apply a run to rows, users or items."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from graphrec.cli.flags import Device, History, ModelClass, Out, Overwrite, RunDirectory, add_settings
from graphrec.cli.process import open_run, prepare_command
from graphrec.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)

Items = Annotated[Path | None, Option(help="A table of new or changed items.")]
Exact = Annotated[bool, Option("--exact", help="Score every item even of a large catalog.")]
LABEL_HELP = "Of several labels, the one to rank by, or a weighted sum such as click=1,buy=5. Default: the first."


@prepare_command
@add_settings("Reading")
def predict(
    run: RunDirectory,
    table: Annotated[Path, Argument(help="The rows to score.", show_default=False)],
    out: Out,
    history: History = None,
    items: Items = None,
    contributions: Annotated[
        bool, Option("--contributions", help="Add each field's and kept pair's term of the logit.")
    ] = False,
    model: ModelClass = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Write the rows of a table, unchanged, with a score."""
    from graphrec.io.write import write_table

    with create_output(out, overwrite, run, table, history, items) as path:
        opened = open_run(run, device, model, reading, table)
        write_table(opened.predict_batches(table, history, items, contributions), path, formulas=None)


@prepare_command
@add_settings("Reading")
def recommend(
    run: RunDirectory,
    out: Out,
    users: Annotated[list[str] | None, Option("--for", help="A user's id. Default: every user.")] = None,
    k: Annotated[int, Option("-k", help="Items per user.")] = 10,
    history: History = None,
    at: Annotated[str | None, Option(help="The time to recommend for.")] = None,
    candidates: Annotated[Path | None, Option(help="Only these items, for all users or for each.")] = None,
    exclude: Annotated[Path | None, Option(help="Never these items, for all users or for each.")] = None,
    items: Items = None,
    context: Annotated[list[str] | None, Option(help="COLUMN=VALUE for a click run's rows. May be repeated.")] = None,
    label: Annotated[str | None, Option(help=LABEL_HELP)] = None,
    exact: Exact = False,
    model: ModelClass = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Write each user's top items."""
    from graphrec.evaluation.recommender import is_exact_faster

    values = dict(map(parse_context, context or []))
    with create_output(out, overwrite, run, history, candidates, exclude, items) as path:
        opened = open_run(run, device, model, reading, history, at, candidates, exclude, items, context)
        exact = exact or is_exact_faster(opened.task.scorer, users)
        write_lists(opened.recommend(users, k, history, at, candidates, exclude, items, values, label, exact), path)


@prepare_command
@add_settings("Reading")
def similar(
    run: RunDirectory,
    out: Out,
    ids: Annotated[list[str] | None, Option("--for", help="The ids of one or more items. Default: every item.")] = None,
    further_ids: Annotated[
        list[str] | None, Argument(metavar="[ITEM]...", help="The ids after the first of --for.")
    ] = None,
    k: Annotated[int, Option("-k", help="Similar items per item.")] = 10,
    items: Items = None,
    exact: Exact = False,
    model: ModelClass = None,
    device: Device = None,
    overwrite: Overwrite = False,
    **reading: Any,
) -> None:
    """Write each item's most similar items."""
    from graphrec.evaluation.recommender import is_exact_faster

    ids = [*(ids or []), *(further_ids or [])] or None
    with create_output(out, overwrite, run, items) as path:
        opened = open_run(run, device, model, reading, items)
        write_lists(opened.similar(ids, k, items, exact or is_exact_faster(None, ids)), path)


def parse_context(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--context {text!r} has no value. Write --context COLUMN=VALUE.")
    return column.strip(), value


@contextmanager
def create_output(out: Path, overwrite: bool, *input_paths: Path | None) -> Iterator[Path]:
    """Yield a temporary path for a table, and rename it to `out` if the block succeeds."""
    from graphrec.io.storage import atomic_write
    from graphrec.io.write import validate_table_path

    validate_table_path(out)
    with atomic_write(out, overwrite, input_paths=list(input_paths)) as path:
        yield path
    logger.info(f"Wrote {out}")


def write_lists(table: "pd.DataFrame", path: Path) -> None:
    import polars as pl

    from graphrec.io.write import FORMULA_ID, write_table

    write_table([pl.from_pandas(table)], path, FORMULA_ID)


COMMANDS = [predict, recommend, similar]
