"""The commands of the HTTP server and its stored events."""

import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from graphrec.cli.flags import ModelClass, Overwrite, RunDirectory, add_settings
from graphrec.cli.process import prepare_command
from graphrec.errors import InputError

logger = logging.getLogger(__name__)

Store = Annotated[
    str | None, Option(help="A SQLite file or a redis:// URL. Default: $GRAPHREC_STORE, or RUN.events.sqlite.")
]


@prepare_command
@add_settings("Settings")
def serve(
    run: RunDirectory,
    host: Annotated[str | None, Option(help="Default: 127.0.0.1. Others need a key in $GRAPHREC_API_KEY.")] = None,
    port: Annotated[int | None, Option(help="Default: 8000. 0 selects a free port.")] = None,
    store: Store = None,
    workers: Annotated[int | None, Option(help="Server processes. Default: 1.")] = None,
    model: ModelClass = None,
    device: Annotated[str | None, Option(help="cpu, cuda or cuda:N. Default: cpu.")] = None,
    **settings: Any,
) -> None:
    """Answer HTTP requests with a run. A new run at the same path takes over."""
    from graphrec import serving
    from graphrec.settings import merge_config

    flags = {"host": host, "port": port, "store": store, "workers": workers, "model": model, "device": device}
    config = settings.pop("config", None)
    serving.serve(run, **merge_config(config, flags | settings))


def events(
    run: RunDirectory,
    out: Annotated[Path | None, Option(help="Write the events that the run's history lacks to this table.")] = None,
    prune: Annotated[bool, Option("--prune", help="Delete the events that the run's history holds.")] = False,
    delete_user: Annotated[str | None, Option(help="Delete the events of the user with this id.")] = None,
    store: Store = None,
    overwrite: Overwrite = False,
) -> None:
    """Export or delete the events that a server has stored."""
    from graphrec import serving

    if (out is not None) + prune + (delete_user is not None) != 1:
        raise InputError("Pass exactly one of `out`, `prune` and `delete_user`.")
    if out is not None:
        serving.export_events(run, out, store, overwrite)
    else:
        count = serving.prune_events(run, store) if prune else serving.delete_events(run, delete_user, store)
        logger.info(f"Deleted {count:,} events.")


COMMANDS = [serve, events]
