"""Kill a server while clients send events, and count what it lost: `python -m experiments.durability`."""

import itertools
import random
import shutil
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import requests
from typer import Option

import graphrec
from experiments.servers import create_graphrec_server, create_redis_server
from graphrec.cli import run_command
from graphrec.demo import example
from graphrec.serving import export_events

CLIENT_COUNT, EVENTS_PER_REQUEST, FIRST_STEP = 8, 3, 1000


class Load:
    """Clients that send numbered events. After a failure, half of them retry and the others move on."""

    def __init__(self, url: str) -> None:
        self.url, self.is_stopped, self.has_progress = url, threading.Event(), threading.Event()
        self.acknowledged: list[int] = []
        self.duplicate_count = 0
        self._starts = itertools.count(FIRST_STEP, EVENTS_PER_REQUEST)

    def send_events(self, client: int) -> None:
        with requests.Session() as session:
            session.trust_env, start = False, next(self._starts)
            while not self.is_stopped.is_set():
                steps = range(start, start + EVENTS_PER_REQUEST)
                rows = [{"user": f"user{step % 997}", "item": f"sku{step % 50}", "step": step} for step in steps]
                try:
                    response = session.post(f"{self.url}/events", json={"rows": rows}, timeout=30)
                    response.raise_for_status()
                except requests.RequestException:
                    start = start if client % 2 else next(self._starts)
                    self.is_stopped.wait(0.25)
                else:
                    self.acknowledged += steps
                    self.duplicate_count += response.json()["duplicates"]
                    self.has_progress.set()
                    start = next(self._starts)

    def wait_for_progress(self) -> None:
        self.has_progress.clear()
        if not self.has_progress.wait(60):
            raise TimeoutError("The server acknowledged no event.")


def measure_losses(run: Path, directory: Path, kill_count: int, redis_program: str | None) -> dict[str, int]:
    """With Redis, every second kill hits it too. `run` is a next-item run with the columns user, item and step."""
    with ExitStack() as stack:
        redis = stack.enter_context(create_redis_server(directory, redis_program)) if redis_program else None
        store = f"redis://127.0.0.1:{redis.port}" if redis else directory / "events.sqlite"
        server = stack.enter_context(create_graphrec_server(run, directory, "--store", store))
        load, rng = Load(server.url), random.Random(0)
        with ThreadPoolExecutor(CLIENT_COUNT) as pool:
            clients = pool.map(load.send_events, range(CLIENT_COUNT))
            try:
                for index in range(kill_count):
                    if index:
                        server.start()
                    load.wait_for_progress()
                    time.sleep(rng.uniform(0.2, 0.6))
                    if redis and index % 2 == 0:
                        redis.kill()
                    server.kill()
                    if redis and index % 2 == 0:
                        redis.start()
                        time.sleep(0.5)  # It refuses commands while it reads its log.
            finally:
                load.is_stopped.set()
            list(clients)
        stored = export_events(run, store=store)["step"].astype(int)
    per_request = ((stored - FIRST_STEP) // EVENTS_PER_REQUEST).value_counts()
    return {
        "kills": kill_count,
        "acknowledged": len(load.acknowledged),
        "retried_and_found_stored": load.duplicate_count,
        "lost": len(set(load.acknowledged) - set(stored)),
        "stored_twice": int(stored.duplicated().sum()),
        "partial_requests": int((per_request != EVENTS_PER_REQUEST).sum()),
    }


def main(
    kills: int = 20,
    stores: Annotated[str, Option(help="sqlite, or the name of a server program.")] = "sqlite,redis-server",
) -> None:
    """Print each store's counts of acknowledged, lost and repeated events, and exit with 1 after any fault."""
    run = graphrec.train(example("next-item", rows=1000).table, model="popularity")
    for name in stores.split(","):
        if name != "sqlite" and not shutil.which(name):
            raise graphrec.InputError(f"The program {name!r} was not found. Install it, or change `stores`.")
        with tempfile.TemporaryDirectory() as directory:
            counts = measure_losses(run.path, Path(directory), kills, None if name == "sqlite" else name)
        print(name, *(f"{key} {count:,}" for key, count in counts.items()), sep="  ", flush=True)
        if counts["lost"] or counts["stored_twice"] or counts["partial_requests"]:
            raise SystemExit(1)


if __name__ == "__main__":
    run_command(main)
