"""The flags that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from graphrec.errors import InputError

Tables = Annotated[
    list[Path], Argument(help="Tables (CSV, Parquet, Excel, JSON Lines, ...), or one dataset.", show_default=False)
]
RunDirectory = Annotated[Path, Argument(help="A directory that train wrote.", show_default=False)]
Out = Annotated[Path, Option(help="The output path.", show_default=False)]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace an existing output.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: CUDA if there is one.")]
History = Annotated[Path | None, Option(help="Events newer than the run.")]
ModelName = Annotated[str | None, Option(help="A name, or package.module:Class. Default: by task.")]
ModelClass = Annotated[str | None, Option(help="package.module:Class, if the run's model is user-defined.")]
Preset = Annotated[str | None, Option(help="paper: the settings of the model's paper. fast: edgeselect's quickest.")]

Flags = dict[str, tuple[type, str]]

ROLES: Flags = {
    "task": (str, "ctr, next-item, next-place or interest. Default: from the roles."),
    "label": (str, "Column that indicates whether there was a click."),
    "labels": (str, "Several outcome columns for one model, comma-separated."),
    "positive": (str, "The label value that counts as 1."),
    "user": (str, "Column of user ids."),
    "session": (str, "Column of session ids."),
    "item": (str, "Column of item or place ids."),
    "time": (str, "Column of dates, or of an order."),
    "lat": (str, "Column of latitudes."),
    "lon": (str, "Column of longitudes."),
    "category": (str, "Column of the places' categories."),
    "weight": (str, "Column of row weights."),
    "impressions": (str, "Column of impressions, where the label counts clicks."),
    "position": (str, "Column of display positions, learned apart from the fields."),
    "quantity": (str, "Column of purchased quantities; rows with a negative one are returns."),
    "split_column": (str, "Column of train, valid and test."),
    "users": (Path, "Side table of users."),
    "items": (Path, "Side table of items."),
}
COLUMNS: Flags = {
    "ignore": (str, "Columns to leave out, comma-separated."),
    "keep": (str, "Columns to use although they look like row ids or leaks."),
    "categorical": (str, "Columns to read as categories."),
    "numeric": (str, "Columns to read as numbers."),
    "multi": (str, "Columns with several values in a row."),
    "text": (str, "Columns of free text."),
    "vector": (str, "Columns with a list of numbers in a row."),
    "text_model": (str, "A pretrained sentence encoder for the text columns."),
    "split": (str, "time, random or leave-last-out."),
}
READING: Flags = {
    "no_header": (bool, "The columns have no names; call them c1, c2, ..."),
    "sep": (str, "The separator. Default: detected."),
    "encoding": (str, "Default: utf-8."),
    "decimal": (str, "The decimal mark, . or , Default: detected."),
    "time_format": (str, "Such as %d/%m/%Y. Default: detected."),
}
TRAINING: Flags = {
    "epochs": (int, "The maximum number of epochs."),
    "batch_size": (int, "Rows in a batch, over all processes."),
    "dim": (int, "Size of the embeddings."),
    "layers": (int, "Message-passing layers."),
    "seed": (int, "Default: 0."),
}
FILES: Flags = {
    "config": (Path, "YAML file of settings."),
    "set": (list[str], "Any setting, as KEY=VALUE. May be repeated."),
}
PANELS = {"Roles": ROLES | COLUMNS, "Reading": READING, "Training": TRAINING, "Settings": FILES}


def add_settings(*panels: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command the flags of these panels. It receives those that were set as `**settings`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(**values: Any) -> None:
            assignments = dict(map(_parse_assignment, values.pop("set", None) or []))
            for key in assignments.keys() & {"data", "config", *(p.name for p in parameters)}:
                raise InputError(f"{key!r} is no setting for --set. See --help.")
            arguments = {key: v for key, v in values.items() if key not in flags or not (v is None or v is False)}
            command(**arguments | assignments)

        flags = {
            name: _create_parameter(name, *flag, panel) for panel in panels for name, flag in PANELS[panel].items()
        }
        parameters = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
        wrapper.__signature__ = inspect.Signature([*parameters, *flags.values()])  # type: ignore[attr-defined]
        wrapper.__annotations__ = {p.name: p.annotation for p in [*parameters, *flags.values()]}
        return wrapper

    return decorate


def _create_parameter(name: str, value_type: type, description: str, panel: str) -> inspect.Parameter:
    option = Option(f"--{name.replace('_', '-')}", help=description, rich_help_panel=panel, show_default=False)
    default = False if value_type is bool else None
    annotation = Annotated[bool, option] if value_type is bool else Annotated[value_type | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _parse_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value. Write --set KEY=VALUE.")
    return key.strip().replace("-", "_"), value
