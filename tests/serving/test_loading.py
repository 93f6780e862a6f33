"""Replacing the run of a running server."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphrec
from graphrec.io.manifest import record_files
from graphrec.training.checkpoint import load_weights, save_weights


def flip_last_bit(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


def write_nan_weights(run):
    weights = {name: value.clone() for name, value in load_weights(run / "weights.safetensors")[0].items()}
    weights["calibration"].fill_(float("nan"))
    save_weights(weights, run / "weights.safetensors")
    record_files(run, "run")


def replace_run(run, other):
    shutil.rmtree(run)
    shutil.copytree(other.run.path, run)


DAMAGES = {
    "flipped bit in the weights": lambda run, _: flip_last_bit(run / "weights.safetensors"),
    "flipped bit in the events": lambda run, _: flip_last_bit(run / "data/events.time.npy"),
    "truncated arrays": lambda run, _: [path.write_bytes(b"") for path in run.glob("data/*.npy")],
    "missing file": lambda run, _: (run / "data/vocabulary.parquet").unlink(),
    "invalid manifest": lambda run, _: (run / "graphrec.json").write_text("[1]"),
    "missing directory": lambda run, _: shutil.rmtree(run),
    "scores that are not finite": lambda run, _: write_nan_weights(run),
    "other task": lambda run, get_case: replace_run(run, get_case("next-item")),
    "further required column": lambda run, get_case: replace_run(run, get_case("click-labels")),
}


def test_damaged_runs_are_refused_while_the_loaded_run_answers(click, get_case, serve, tmp_path):
    client, rows = serve(click, poll_interval=1000), click.get_rows()
    expected, reloader = client.post("/predict", rows=rows), client.service.reloader
    for name, damage in DAMAGES.items():
        damage(shutil.copytree(click.run.path, tmp_path / "run", dirs_exist_ok=True), get_case)  # In place.
        reloader.poll()
        reloader.poll()
        assert client.get("/health")["update_refused"], name
        assert client.post("/predict", rows=rows) == expected, name
    assert f'graphrec_run_loads_total{{result="refused"}} {len(DAMAGES)}.0' in client.request("GET", "/metrics").text
    replace_run(tmp_path / "run", click)
    reloader.poll()
    reloader.poll()
    assert not client.get("/health")["update_refused"]


def test_damaged_run_at_startup_raises_input_error(click, serve, tmp_path):
    flip_last_bit(shutil.copytree(click.run.path, tmp_path / "run") / "weights.safetensors")
    with pytest.raises(graphrec.InputError, match=f"{tmp_path}/run/weights.safetensors is missing or corrupt"):
        serve(click)


def test_serve_with_a_run_object_serves_its_directory(get_case, start_in_thread, tmp_path):
    case = get_case("click-labels")
    client = start_in_thread(lambda: graphrec.serve(case.run, port=0, store=tmp_path / "events.sqlite"))
    assert list(client.post("/predict", rows=case.get_rows(0, 1))["columns"]) == ["score_click", "score_buy"]


def test_new_link_target_under_load_takes_over_without_a_failed_request(click, serve, tmp_path):
    other = graphrec.train(click.fresh, model="lr", epochs=1)
    (tmp_path / "run").symlink_to(click.run.path)
    client, rows, is_stopped = serve(click), click.get_rows(0, 1), threading.Event()
    old, new = (round(run.predict(rows)["score"][0], 5) for run in (click.run, other))
    histories = [[], [], []]

    def send_requests(scores):
        while not is_stopped.wait(0.005):
            scores.append(round(client.post("/predict", rows=rows)["scores"][0], 5))

    with ThreadPoolExecutor() as pool:
        results = pool.map(send_requests, histories)
        try:
            client.wait_until(lambda: all(histories))
            (tmp_path / "run").unlink()
            (tmp_path / "run").symlink_to(other.path)
            client.wait_until(lambda: all(scores[-1] != scores[0] for scores in histories))
        finally:
            is_stopped.set()
            list(results)
    for scores in histories:
        assert [score for score, _ in itertools.groupby(scores)] == pytest.approx([old, new], abs=2e-5)
