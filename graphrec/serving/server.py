"""The listening socket, and the Uvicorn processes that run the application."""

import gc
import logging
import multiprocessing
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
import uvicorn
from starlette.applications import Starlette
from uvicorn.config import STARTUP_FAILURE
from uvicorn.supervisors import Multiprocess

from graphrec.console import handler
from graphrec.errors import InputError
from graphrec.serving.access import is_loopback
from graphrec.serving.app import Service, create_app
from graphrec.serving.batching import THREAD_NAME
from graphrec.serving.config import ServerConfig
from graphrec.serving.metrics import MULTIPROCESS_VARIABLE
from graphrec.training.device import retain_freed_memory

logger = logging.getLogger(__name__)


def run_server(config: ServerConfig) -> None:
    with bind_socket(config) as listener:
        if config.workers > 1:
            _run_workers(config, listener)
            return
        thread_count = torch.get_num_threads()
        try:
            app = _load_app(config)
            _log_address(config, listener)
            with suppress(KeyboardInterrupt):
                uvicorn.Server(create_uvicorn_config(lambda: app)).run([listener])
        finally:
            torch.set_num_threads(thread_count)


def bind_socket(config: ServerConfig) -> socket.socket:
    """The socket refuses connections until the run is loaded."""
    if config.api_key is None and not is_loopback(config.host):
        raise InputError(
            f"`host={config.host}` is no loopback address, so it needs an API key. Set the variable GRAPHREC_API_KEY."
        )
    listener = socket.socket(socket.AF_INET6 if ":" in config.host else socket.AF_INET)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        listener.bind((config.host, config.port))
    except OSError as error:
        listener.close()
        raise InputError(
            f"Cannot listen on {config.host}, port {config.port}: {error.strerror}. Change `host` or `port`."
        ) from None
    return listener


def create_uvicorn_config(factory: Callable[[], Starlette], workers: int = 1) -> uvicorn.Config:
    return uvicorn.Config(
        factory,
        factory=True,
        workers=workers,
        lifespan="on",
        ws="none",
        access_log=False,  # A query string holds a user's id.
        log_config=None,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # Longer than the 60 s for which common proxies reuse a connection.
        timeout_graceful_shutdown=30,
        timeout_worker_healthcheck=120,  # A worker does not answer while it imports torch.
    )


def _load_app(config: ServerConfig) -> Starlette:
    torch.set_num_threads(1)  # The tensors of requests are small, and `workers` uses further cores.
    handler.addFilter(_is_outside_batch)
    gc.freeze()  # Or each full collection would visit the imported modules, and stall all requests.
    return create_app(config)


def _is_outside_batch(record: logging.LogRecord) -> bool:
    """What the library logs about a batch may quote a request."""
    return not (record.threadName or "").startswith(THREAD_NAME)


def _log_address(config: ServerConfig, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
    logger.info(f"Serving {config.run} at {url} (API reference: {url}/docs)")


def _run_workers(config: ServerConfig, listener: socket.socket) -> None:
    Service(config).close()  # Raises here what every worker would.
    gc.collect()
    with tempfile.TemporaryDirectory(prefix="graphrec-metrics-") as directory:
        os.environ[MULTIPROCESS_VARIABLE] = directory
        try:
            _log_address(config, listener)
            supervisor = Multiprocess(create_uvicorn_config(partial(_start_worker, config), config.workers), [listener])
            supervisor.run()
        finally:
            del os.environ[MULTIPROCESS_VARIABLE]
    if any(process.exitcode == STARTUP_FAILURE for process in supervisor.processes):
        raise OSError("A worker process could not start.")


def _start_worker(config: ServerConfig) -> Starlette:
    threading.Thread(target=_stop_after_parent, daemon=True).start()
    retain_freed_memory()
    try:
        return _load_app(config)
    except InputError as error:
        logger.error(f"Error: {error}")
        raise SystemExit(STARTUP_FAILURE) from None


def _stop_after_parent() -> None:
    """The workers of a killed supervisor would otherwise keep its port."""
    if parent := multiprocessing.parent_process():
        parent.join()
        signal.raise_signal(signal.SIGTERM)
