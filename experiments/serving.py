"""`graphrec serve` beside CatBoost, under load from wrk: `python -m experiments.serving TABLE [roles] --out DIR`."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
import psutil
import requests
from catboost import CatBoostClassifier, Pool
from typer import Argument, Option

import graphrec
from experiments.peers.serve_catboost import Features
from experiments.servers import ServerProcess, create_graphrec_server
from graphrec.cli import run_command
from graphrec.cli.flags import add_settings
from graphrec.data.new_rows import get_input_columns
from graphrec.data.schema import Schema

REQUEST_COUNT, CANDIDATE_COUNT, FRESH_EVENTS_PER_USER = 300, 100, 10


def convert_to_rows(table: pd.DataFrame) -> list[dict[str, Any]]:
    return json.loads(table.to_json(orient="records"))


def train_catboost(table: pd.DataFrame, schema: Schema, options: dict[str, Any], directory: Path) -> None:
    """Default settings with early stopping, on the run's columns other than dates. A list is one category."""

    def get_columns(entity_type: str, names: object) -> dict[str, list[str]]:
        fields = [f for f in schema.fields if f.entity_type == entity_type and f.column in names]
        types = {"numeric": ["numeric"], "categorical": ["categorical", "multi"]}
        return {key: [f.column for f in fields if f.field_type in types[key] and not f.time_format] for key in types}

    layout: dict[str, Any] = get_columns("row", table) | {"side_tables": {}}
    for role in ("user", "item"):
        if column := schema.roles.get(role):
            layout[role] = column
            layout["categorical"].append(column)
        if path := options.get(f"{role}s"):
            side = pd.read_csv(path).set_index(column)
            entry = {"ids": list(map(str, side.index)), "rows": convert_to_rows(side)}
            layout["side_tables"][column] = get_columns(role, side) | entry
    features, is_validation = Features(layout), np.random.default_rng(0).random(len(table)) < 0.1
    training, validation = (
        Pool(features.join_rows(convert_to_rows(rows)), rows[schema.roles["label"]].to_numpy())
        for rows in (table[~is_validation], table[is_validation])
    )
    model = CatBoostClassifier(verbose=False, allow_writing_files=False)
    model.fit(training, eval_set=validation, early_stopping_rounds=50).save_model(directory / "catboost.cbm")
    (directory / "catboost.json").write_text(json.dumps(layout | {"trees": model.tree_count_}))


def create_workloads(table: pd.DataFrame, schema: Schema) -> Iterator[tuple[str, str, list[dict[str, Any]]]]:
    """Yield a name, a route and request bodies. A list of candidates shares one row's other values."""
    rng, columns = np.random.default_rng(0), get_input_columns(schema, labeled=False, history=False)[0]
    rows = convert_to_rows(table[columns].sample(REQUEST_COUNT, random_state=0))
    yield "one row", "predict", [{"rows": [row]} for row in rows]
    if not {"user", "item"} <= schema.roles.keys():
        samples = (table[columns].sample(CANDIDATE_COUNT, random_state=rng) for _ in rows)
        yield "100 rows", "predict", [{"rows": convert_to_rows(sample)} for sample in samples]
        return
    user, item = schema.roles["user"], schema.roles["item"]
    lists = [(row, rng.choice(table[item].unique(), CANDIDATE_COUNT, replace=False).tolist()) for row in rows]
    yield "100 rows", "predict", [{"rows": [row | {item: x} for x in items]} for row, items in lists]
    yield "100 candidates", "recommend", [{"user": row[user], "k": 10, "candidates": items} for row, items in lists]


def send_fresh_events(server: ServerProcess, table: pd.DataFrame, schema: Schema) -> None:
    """Store each user's last rows again. They replace the run's copies, at the cost of new events."""
    rows = convert_to_rows(table.groupby(schema.roles["user"]).tail(FRESH_EVENTS_PER_USER))
    with requests.Session() as session:
        session.trust_env = False
        for start in range(0, len(rows), 1000):
            session.post(f"{server.url}/events", json={"rows": rows[start : start + 1000]}).raise_for_status()


def measure_load(server: ServerProcess, route: str, bodies: Path, connections: int, seconds: int) -> dict[str, float]:
    command = [
        "wrk",
        "-t1",
        f"-c{connections}",
        f"-d{seconds}",
        "--timeout=10",
        "-s",
        Path(__file__).with_suffix(".lua"),
    ]
    process = psutil.Process(server.process.pid)
    start = sum(process.cpu_times()[:2])
    output = subprocess.run(
        [*command, f"{server.url}/{route}", "--", bodies], check=True, stdout=subprocess.PIPE
    ).stdout
    cpu_seconds, result = sum(process.cpu_times()[:2]) - start, json.loads(output.splitlines()[-1])
    process.cpu_percent()
    while process.cpu_percent(0.05) > 20:  # The requests that were in flight must not count for the next measurement.
        pass
    count = max(result.pop("requests"), 1)
    return {"requests/s": count / result.pop("seconds"), **result, "cpu_ms": 1000 * cpu_seconds / count}


@add_settings("Roles", "Settings")
def main(
    table: Annotated[Path, Argument(help="A click log as CSV, with labels 0 and 1.")],
    out: Annotated[Path, Option(help="For the run, results.csv, and the CatBoost model, which is reused.")],
    seconds: Annotated[int, Option(help="Of each measurement.")] = 3,
    connections: Annotated[str, Option(help="Each keeps one request in flight.")] = "1,32",
    preset: str | None = None,
    **options: Any,
) -> None:
    """Print requests per second, latencies, and the server's CPU milliseconds per request. Each has one process."""
    if not shutil.which("wrk"):
        raise graphrec.InputError("The load generator wrk was not found. Install it.")
    run_path, frame, results = out / "run", pd.read_csv(table), []
    run = graphrec.train(table, run_path, preset=preset, overwrite=True, **options)
    schema = run.dataset.schema
    if not (out / "catboost.json").exists():
        train_catboost(frame, schema, options, out)
    print(f"CatBoost has {json.loads((out / 'catboost.json').read_text())['trees']} trees.")
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = [sys.executable, "-m", "experiments.peers.serve_catboost", out]
        servers = {
            "catboost": ServerProcess(peer, directory / "catboost.log"),
            "catboost, batched": ServerProcess([*peer, "--batch"], directory / "batched.log"),
            "graphrec": create_graphrec_server(run_path, directory),
        }
        if run.dataset.has_timed_interactions:
            servers["graphrec, fresh events"] = create_graphrec_server(run_path, directory, "--store", directory / "db")
        for name, server in servers.items():
            stack.enter_context(server)
            if "fresh" in name:
                send_fresh_events(server, frame, schema)
        for workload, route, bodies in create_workloads(frame, schema):
            (path := directory / "bodies.jsonl").write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
            for count in map(int, connections.split(",")):
                for name, server in servers.items():
                    measurement = measure_load(server, route, path, count, seconds)
                    results.append({"request": workload, "connections": count, "server": name} | measurement)
    pd.DataFrame(results).to_csv(out / "results.csv", index=False)
    print(pd.DataFrame(results).to_string(index=False, float_format="{:.2f}".format))


if __name__ == "__main__":
    run_command(main)
