import functools
import os
import queue
import shutil
import threading
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import redis
import requests
import uvicorn

import graphrec
from graphrec.demo import example
from graphrec.models.click.edgeselect import EdgeSelect

SMALL = {"epochs": 1, "dim": 4}


@dataclass
class Case:
    run: graphrec.Run
    fresh: pd.DataFrame  # Later events, with new users and items.

    @property
    def roles(self):
        return self.run.dataset.schema.roles

    def get_rows(self, start=0, stop=None):
        return self.fresh[start:stop].to_dict("records")


def create_click_log():
    rng, count = np.random.default_rng(0), 360
    table = pd.DataFrame({"user": rng.integers(12, size=count), "item": rng.integers(15, size=count)})
    table = table.assign(time=1_700_000_000 + 900 * np.arange(count), price=rng.uniform(1, 9, count).round(3))
    table = table.assign(device=rng.choice(["phone", "desktop"], count), tags=rng.choice(["a|b", "b|c", "c"], count))
    table.loc[330::4, "user"], table.loc[331::5, "item"] = 99, 77
    return table.assign(click=(rng.random(count) < table["price"] / 10).astype(int))


@functools.cache
def train_case(name):
    if name.startswith("click"):
        table = create_click_log()
        items = pd.DataFrame({"item": range(15), "brand": [*"xyz"] * 5})
        content = table.drop(columns=["user", "item", "time"]).assign(
            title=[
                f"{device} offer number {item}" for device, item in zip(table["device"], table["item"], strict=True)
            ],
            image=[[-price, 1.0, price % 1] for price in table["price"]],
        )
        table, options = {
            "click": (table, {"items": items}),
            "click-labels": (table.assign(buy=table["click"] * (table.index % 2)), {"labels": "click,buy"}),
            "click-no-ids": (content, {"model": "fm", "text": "title", "vector": "image"}),
        }[name]
        return Case(graphrec.train(table[:300], **options, **SMALL), table[300:])
    task = name.partition(":")[0]
    data = example(task, rows=300)
    table = data.table.sort_values("step" if "step" in data.table else "time", kind="stable", ignore_index=True)
    table = table.assign(time=table["time"].astype(str)) if "time" in table else table
    if name == "next-item:no-time":
        table = table.drop(columns="step").drop_duplicates()
    elif name == "interest:users":
        table = table.rename(columns={"session": "user"})
    table.loc[table.index[-3], "place" if task == "next-place" else "item"] = "new"
    run = graphrec.train(table[:-40], task=task, **data.options, **({} if task == "interest" else SMALL))
    return Case(run, table[-40:])


@pytest.fixture(autouse=True)
def skip_tracing(request, monkeypatch):
    """Tracing takes most of a server's start. The tests named `traced` keep it."""
    if "traced" not in request.node.name:
        monkeypatch.setattr(EdgeSelect, "has_static_shapes", False)


@pytest.fixture
def get_case():
    return train_case


@pytest.fixture
def click():
    return train_case("click")


@pytest.fixture(params=["sqlite", "redis"])
def store_location(request, tmp_path):
    """A Redis server for tests is named by GRAPHREC_TEST_REDIS_SOCKET, and its databases are emptied."""
    if request.param == "sqlite":
        return str(tmp_path / "events.sqlite")
    if not (path := os.environ.get("GRAPHREC_TEST_REDIS_SOCKET")):
        pytest.skip("GRAPHREC_TEST_REDIS_SOCKET is not set")
    url = f"unix://{path}?db={int(os.environ.get('PYTEST_XDIST_WORKER', 'gw0')[2:]) % 16}"
    with closing(redis.from_url(url)) as client:
        client.flushdb()
    return url


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


class Client:
    wait_until = staticmethod(wait_until)

    def __init__(self, server, port):
        self.url, self.service = f"http://127.0.0.1:{port}", server.config.app().state.service

    def request(self, method, route, **options):
        with requests.Session() as session:
            session.trust_env = False
            return session.request(method, self.url + route, timeout=60, **options)

    def post(self, route, **body):
        response = self.request("POST", route, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def get(self, route):
        return self.request("GET", route).json()


@pytest.fixture
def start_in_thread(monkeypatch):
    """Call a function that serves in a thread, and return a client of its server."""
    servers = queue.Queue()

    class Server(uvicorn.Server):
        async def startup(self, sockets):
            await super().startup(sockets)
            servers.put((self, sockets[0].getsockname()[1]))

    def start(function):
        def call():
            try:
                function()
            except BaseException as error:
                servers.put(error)

        (thread := threading.Thread(target=call, daemon=True)).start()
        if isinstance(result := servers.get(timeout=120), BaseException):
            raise result
        stack.callback(thread.join)
        stack.callback(setattr, result[0], "should_exit", True)
        return Client(*result)

    monkeypatch.setattr("uvicorn.Server", Server)
    monkeypatch.setattr("gc.freeze", lambda: None)
    for name in ("GRAPHREC_API_KEY", "GRAPHREC_STORE"):
        monkeypatch.delenv(name, raising=False)
    with ExitStack() as stack:
        yield start


@pytest.fixture
def serve(start_in_thread, tmp_path):
    """Serve a copy of a run, at `tmp_path / "run"`."""

    def start(case, **settings):
        if not (path := tmp_path / "run").exists():
            shutil.copytree(case.run.path, path)
        return start_in_thread(lambda: graphrec.serve(path, **{"port": 0, "poll_interval": 0.02} | settings))

    return start
