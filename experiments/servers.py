"""Server processes on loopback ports, for the serving experiments."""

import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

START_TIMEOUT = 300


class ServerProcess:
    """Runs `command --port PORT`, on the same free port after every restart."""

    def __init__(self, command: Sequence[object], log_path: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
        self.command, self.log_path = [*map(str, command), "--port", str(self.port)], log_path
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self) -> None:
        with self.log_path.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log)
        deadline = time.monotonic() + START_TIMEOUT
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as client:
                if client.connect_ex(("127.0.0.1", self.port)) == 0:
                    return
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"{self.command} did not start:\n{self.log_path.read_text()}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


def create_graphrec_server(run: Path, directory: Path, *flags: object) -> ServerProcess:
    return ServerProcess([sys.executable, "-m", "graphrec", "serve", run, *flags], directory / "graphrec.log")


def create_redis_server(directory: Path, program: str = "redis-server") -> ServerProcess:
    flags = ["--bind", "127.0.0.1", "--dir", directory, "--appendonly", "yes", "--appendfsync", "always"]
    return ServerProcess([program, *flags], directory / "redis.log")
