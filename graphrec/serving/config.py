"""The settings and limits of a server."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr


def get_absolute_path(path: str | Path) -> Path:
    """Symbolic links stay unresolved, because changing the target of one replaces the run."""
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


class ServerConfig(BaseModel):
    """The settings of `graphrec.serve`."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    run: Annotated[Path, AfterValidator(get_absolute_path)] = Field(description="The run directory, or a link to it")
    host: str = Field("127.0.0.1", min_length=1, description="The address to listen on")
    port: int = Field(8000, ge=0, le=65535, description="0 selects a free port")
    workers: int = Field(1, ge=1, le=256, description="Processes, each with its own copy of the run")
    api_key: SecretStr | None = Field(None, min_length=1, description="Default: the variable GRAPHREC_API_KEY")
    store: str | Path | None = Field(
        None, description="A SQLite file or a Redis URL. Default: the variable GRAPHREC_STORE, or RUN.events.sqlite"
    )
    check_durability: bool = Field(True, description="Refuse a Redis server that may lose acknowledged writes")
    model: str | type | None = Field(None, description="The class of a user-defined model")
    device: str = Field("cpu", description="cpu, cuda or cuda:N")
    max_body_bytes: int = Field(4 << 20, ge=1, description="A larger request gets status 413")
    max_rows: int = Field(1000, ge=1, description="Rows in one request")
    max_k: int = Field(1000, ge=1, description="Items in one response")
    max_candidates: int = Field(10_000, ge=1, description="Items in each of candidates and exclude")
    max_queue_length: int = Field(1024, ge=1, description="Waiting requests per worker; further ones get status 503")
    queue_timeout: float = Field(5.0, gt=0, description="Seconds of waiting after which a request gets status 503")
    max_history_events: int = Field(10_000, ge=1, description="A history holds this many of the latest stored events")
    poll_interval: float = Field(0.5, gt=0, description="Seconds between checks for a new run")
