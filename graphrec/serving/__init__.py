"""The HTTP server, and the events that it stores. Only `serve` and a Redis store need the `serve` extra."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphrec.extras import require
from graphrec.serving.config import ServerConfig
from graphrec.serving.maintenance import delete_events, export_events, prune_events
from graphrec.settings import merge_config, validate_config

if TYPE_CHECKING:
    from graphrec.run import Run

__all__ = ["ServerConfig", "delete_events", "export_events", "prune_events", "serve"]


def serve(run: "Run | str | Path", **settings: Any) -> None:
    """Serve a run over HTTP until the process is interrupted. A new run at the same path replaces it.

    Args:
        run: A run, or its directory, or a symbolic link to it.
        settings: The fields of `ServerConfig`, such as `host`, `port`, `store` and `workers`.
    """
    for module in ("prometheus_client", "starlette", "uvicorn"):
        require(module, "serve")
    from graphrec.serving.server import run_server

    if not isinstance(run, str | os.PathLike):
        model_class = run.stored.config.spec.model_class
        if not model_class.__module__.startswith("graphrec."):
            settings = {"model": model_class} | settings
        run = run.path
    api_key = settings.get("api_key") or os.environ.get("GRAPHREC_API_KEY", "").strip() or None
    run_server(validate_config(ServerConfig, merge_config(None, settings | {"run": run, "api_key": api_key})))
