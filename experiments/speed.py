"""graphrec beside its peers, each installed in an environment of its own. Run it on an idle machine."""

import json
import subprocess
import sys
import tempfile
import time
import timeit
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from typer import Option

import graphrec
from experiments import generate
from graphrec.cli import run_command
from graphrec.console import console
from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset

PEERS = {
    "recbole": ["recbole==1.2.1", "numpy<2", "pandas<3", "scipy<1.13"],
    "rectools": ["rectools[torch]"],
    "fuxictr": ["fuxictr==2.3.10", "polars<2"],
}
FIGNN_FLOP_PER_ROW = 1.9e6  # forward and backward, at 39 fields, dimension 16 and 3 layers
_LAUNCHER = """import os, resource, sys
code = os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:])
print("", resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(code)"""
Row = dict[str, Any]


def measure_command(command: list[Any], directory: Path) -> tuple[str, float, float]:
    """A command's output, seconds and peak memory in GB."""
    start_time = time.perf_counter()
    # A child's peak starts from its parent's memory, so a small process stands between.
    process = subprocess.run(
        [sys.executable, "-Sc", _LAUNCHER, *command], cwd=directory, capture_output=True, text=True
    )
    if process.returncode:
        raise (graphrec.InputError if process.returncode == 2 else RuntimeError)(f"{command}: {process.stderr[-3000:]}")
    return process.stdout, time.perf_counter() - start_time, int(process.stdout.split()[-1]) / 1e6


class Benchmark:
    def __init__(self, environments: Path, temporary_directory: Path) -> None:
        self.environments, self.temporary_directory = environments.resolve(), temporary_directory

    def run_peer(self, name: str, table: Path) -> Row:
        python = self.environments / name / "bin" / "python"
        if not (self.environments / name / "installed").exists():
            venv.create(self.environments / name, with_pip=True)
            same_torch = f"torch=={torch.__version__.split('+')[0]}"
            subprocess.run([python, "-m", "pip", "install", "--quiet", same_torch, *PEERS[name]], check=True)
            (self.environments / name / "installed").touch()
        script = Path(__file__).parent.resolve() / "peers" / f"time_{name}.py"
        output, _, memory = measure_command(
            [python, script, table], Path(tempfile.mkdtemp(dir=self.temporary_directory))
        )
        return json.loads(next(line for line in output.splitlines() if line.startswith('{"'))) | {"GB": memory}

    def run_graphrec(self, *arguments: Any) -> tuple[Path, float, float]:
        """The output, seconds and peak memory of a command."""
        out = Path(tempfile.mkdtemp(dir=self.temporary_directory))
        return out, *measure_command(
            [sys.executable, "-m", "graphrec", *map(str, arguments), "--out", out], self.temporary_directory
        )[1:]

    def time_epoch(self, dataset: Path, *flags: Any) -> tuple[Path, pd.Series, float]:
        """A run of two epochs, the mean of their log lines, and peak memory."""
        run, _, memory = self.run_graphrec("train", dataset, "--epochs", 2, *flags)
        return run, pd.read_csv(run / "epochs.csv").mean(), memory

    def write_table(self, generator: Any, rows: int) -> Path:
        path = self.temporary_directory / f"{generator.__name__}-{rows}.csv"
        generate.write_log(generator, rows, path)
        return path

    def time_clicks(self, rows: int) -> Iterator[Row]:
        """Seconds for each 100,000 training rows. RecBole gets the first 20,000, already encoded."""
        directory = self.run_graphrec("build", self.write_table(generate.generate_clicks, rows))[0]
        events, encoded = Dataset.open(directory).events, self.temporary_directory / "encoded.csv"
        first = events.take(np.flatnonzero(events.split == TRAIN)[:20_000])
        pd.DataFrame(np.column_stack([first.label, first.codes.single]).astype(int)).add_prefix("f").to_csv(
            encoded, index=False
        )
        peer = self.run_peer("recbole", encoded)
        for model in ("fignn", "edgeselect"):
            _, log, memory = self.time_epoch(directory, "--model", model, "--dim", 16, "--batch-size", 1024)
            seconds = 1e5 * log["seconds"] / log["rows"]
            row = create_row(
                f"train {model}, 100,000 rows",
                seconds,
                memory,
                "RecBole Fi-GNN",
                1e5 * peer["seconds"] / peer["rows"],
                peer["GB"],
            )
            yield row | (
                {"of ceiling": 1e5 * FIGNN_FLOP_PER_ROW / seconds / measure_peak_flops()} if model == "fignn" else {}
            )

    def time_sequences(self, events: Path | None, items: Path | None) -> Iterator[Row]:
        side = ["--items", items.resolve()] if items else []
        directory = self.run_graphrec(
            "build", events.resolve() if events else self.write_table(generate.generate_events, 200_000), *side
        )[0]
        encoded, stored = self.temporary_directory / "events.csv", Dataset.open(directory).events
        columns = {"user": stored.user, "item": stored.item, "time": np.unique(stored.time, return_inverse=True)[1]}
        pd.DataFrame(columns)[stored.split == TRAIN].to_csv(encoded, index=False)
        peer = self.run_peer("rectools", encoded)
        sizes = ["--dim", 64, "--layers", 2, "--batch-size", 128]
        for model, flags in (("fcan", []), ("sasrec", sizes)):
            run, log, memory = self.time_epoch(directory, "--model", model, *flags)
            yield create_row(f"{model} epoch", log["seconds"], memory, "RecTools SASRec", peer["seconds"], peer["GB"])
        loaded, start_time = graphrec.load(run), time.perf_counter()
        loaded.recommend(k=10)
        yield create_row(
            "sasrec top 10, all users",
            time.perf_counter() - start_time,
            None,
            "RecTools",
            peer["recommend_seconds"],
            None,
        )

    def time_building(self, rows: int) -> Iterator[Row]:
        table = self.write_table(generate.generate_clicks, rows)
        peer = self.run_peer("fuxictr", table)
        yield create_row(
            f"build {rows:,} rows", *self.run_graphrec("build", table)[1:], "FuxiCTR", peer["seconds"], peer["GB"]
        )


def create_row(
    work: str, seconds: float, memory: float | None, peer: str, peer_seconds: float, peer_memory: float | None
) -> Row:
    row = {"work": work, "seconds": seconds, "GB": memory}
    return row | {"peer": peer, "peer seconds": peer_seconds, "peer GB": peer_memory, "ratio": peer_seconds / seconds}


def measure_peak_flops() -> float:
    """The float32 operations a second that this machine reaches on a large matrix product."""
    matrix = torch.randn(2048, 2048)
    return 2 * 2048**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))


def main(
    only: Annotated[str, Option(help="Comma-separated parts.")] = "clicks,sequences,building",
    events: Annotated[Path | None, Option(help="A next-item table. Default: a generated one.")] = None,
    items: Annotated[Path | None, Option(help="Its item table.")] = None,
    environments: Annotated[Path, Option(help="Where the peers are installed.")] = Path(".peers"),
) -> None:
    """Print each job's time and peak memory beside the peer's."""
    console.quiet = True
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = Benchmark(environments, Path(temporary_directory))
        parts = {
            "clicks": benchmark.time_clicks(250_000),
            "sequences": benchmark.time_sequences(events, items),
            "building": benchmark.time_building(2_000_000),
        }
        table = pd.DataFrame([row for name in only.split(",") for row in parts[name]])
    print(table.to_string(index=False, float_format="{:.2f}".format, na_rep=""))
    print(f"Ceiling: {measure_peak_flops() / 1e9:.0f} GFLOP/s on {torch.get_num_threads()} threads")


if __name__ == "__main__":
    run_command(main)
