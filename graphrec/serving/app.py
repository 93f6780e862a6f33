"""The ASGI application: its routes, its error responses and the lifetime of its threads."""

import logging
import threading
import time
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache, partial

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from graphrec.errors import InputError
from graphrec.serving.access import AccessPolicy
from graphrec.serving.batching import Batcher, OverloadError
from graphrec.serving.config import ServerConfig
from graphrec.serving.engine import Engine
from graphrec.serving.loading import RunReloader
from graphrec.serving.metrics import Metrics
from graphrec.serving.openapi import create_openapi, render_page
from graphrec.serving.schemas import parse_body
from graphrec.serving.store import StoreError

logger = logging.getLogger(__name__)

CATALOG_REQUEST_SIZE = 64  # The number of rows that ranking the whole catalog counts as in a batch.
RETRY_HEADERS = {"Retry-After": "1"}
PAGE_HEADERS = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'"}


def create_app(config: ServerConfig) -> Starlette:
    """Load the run, and open its event store."""
    service = Service(config)
    routes = [
        *(
            Route(f"/{x}", partial(service.handle_post, x), methods=["POST"])
            for x in ("predict", "recommend", "similar")
        ),
        Route("/events", service.handle_events, methods=["POST", "DELETE"]),
        Route("/health", service.get_health),
        Route("/metrics", service.get_metrics),
        Route("/openapi.json", service.get_openapi),
        Route("/docs", service.get_docs),
    ]
    access = AccessPolicy(None if config.api_key is None else config.api_key.get_secret_value())
    middleware = Middleware(RequestMiddleware, access, service.metrics, {route.path for route in routes})
    app = Starlette(
        routes=routes,
        middleware=[middleware],
        exception_handlers={HTTPException: _handle_http_error},
        lifespan=service.run_threads,
    )
    app.router.redirect_slashes, app.state.service = False, service
    return app


class Service:
    def __init__(self, config: ServerConfig) -> None:
        self.config, self.metrics = config, Metrics()
        self.reloader = RunReloader(config, self.metrics)
        # Two queues, so that scoring never waits for the fsync of a write.
        self.scoring, self.writing = (Batcher(config.max_queue_length, config.queue_timeout) for _ in range(2))

    @asynccontextmanager
    async def run_threads(self, _: Starlette) -> AsyncIterator[None]:
        stop = threading.Event()
        thread = threading.Thread(
            target=self.reloader.poll_until_stopped, args=[stop], name="graphrec-reloader", daemon=True
        )
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
            self.close()

    def close(self) -> None:
        for resource in (self.scoring, self.writing, self.reloader):
            resource.close()

    async def handle_post(self, route: str, request: Request) -> Response:
        batcher = self.writing if route == "events" else self.scoring
        body = await self._read_body(request)
        engine = self._get_engine(route)
        batcher.validate_capacity()
        content = parse_body(engine.validators[route], body)
        size = len(content.get("rows") or content.get("candidates") or ()) or CATALOG_REQUEST_SIZE
        return create_response(await batcher.submit(getattr(engine, route), content, size))

    async def handle_events(self, request: Request) -> Response:
        if request.method == "POST":
            return await self.handle_post("events", request)
        engine, users = self._get_engine("events"), request.query_params.getlist("user")
        if len(users) != 1 or not users[0]:
            raise InputError("user: Give one id, as in /events?user=42")
        self.writing.validate_capacity()
        return create_response(await self.writing.submit(engine.delete_users, users[0]))

    async def get_health(self, _: Request) -> Response:
        engine = self.reloader.engine
        run = {"task": engine.dataset.schema.task, "model": engine.run.name, "version": engine.version}
        return create_response({"status": "ok", **run, "update_refused": self.reloader.is_update_refused})

    def get_metrics(self, _: Request) -> Response:
        return Response(self.metrics.render(), headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    def get_openapi(self, _: Request) -> Response:
        return create_response(create_openapi(self.reloader.engine))

    def get_docs(self, _: Request) -> Response:
        return HTMLResponse(render_page(create_openapi(self.reloader.engine)), headers=PAGE_HEADERS)

    def _get_engine(self, route: str) -> Engine:
        engine = self.reloader.engine
        if obstacle := engine.obstacles[route]:
            raise HTTPException(404, obstacle)
        return engine

    async def _read_body(self, request: Request) -> bytearray:
        # A page can send any other common type across origins without asking the server first.
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HTTPException(415, "Send the header 'Content-Type: application/json'.")
        body, limit = bytearray(), self.config.max_body_bytes
        if int(request.headers.get("content-length", 0)) <= limit:
            async for chunk in request.stream():
                body += chunk
                if len(body) > limit:
                    break
            else:
                return body
        raise HTTPException(413, f"The body is larger than the limit of {limit:,} bytes.")


class RequestMiddleware:
    """Applies the access policy, turns exceptions into responses, and measures latency."""

    def __init__(self, app: ASGIApp, access: AccessPolicy, metrics: Metrics, paths: set[str]) -> None:
        self.app, self.access, self.paths = app, access, paths
        self._get_histogram = cache(metrics.latency.labels)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start, route = time.perf_counter(), scope["path"] if scope["path"] in self.paths else "other"

        async def send_measured(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._get_histogram(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        try:
            self.access.validate(route, dict(scope["headers"]))
            await self.app(scope, receive, send_measured)
        except ClientDisconnect:
            pass
        except Exception as error:
            await create_error_response(error, route)(scope, receive, send_measured)


def create_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(content), status, headers, "application/json")


def create_error_response(error: Exception, route: str) -> Response:
    match error:
        case HTTPException():
            return create_response({"detail": error.detail}, error.status_code, dict(error.headers or {}))
        case InputError():
            return create_response({"detail": str(error)}, 422)
        case OverloadError():
            return create_response({"detail": "The server is overloaded. Retry later."}, 503, RETRY_HEADERS)
        case StoreError():
            return create_response({"detail": str(error)}, 503, RETRY_HEADERS)
    frames = "".join(traceback.format_tb(error.__traceback__))  # The exception's message may quote the request.
    logger.error(f"{type(error).__name__} in {route}:\n{frames}")
    return create_response({"detail": "Internal server error."}, 500)


async def _handle_http_error(_: Request, error: Exception) -> Response:
    return create_error_response(error, "")
