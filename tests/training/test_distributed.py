"""Training in several processes. This file is also their script, and each launch runs many cases to share its cost."""

import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import graphrec
from graphrec import InputError
from graphrec.cli import main
from graphrec.demo import example
from graphrec.graph import FIELD
from graphrec.models import MODELS
from graphrec.training import distributed, sources
from graphrec.training.trainer import Trainer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Uses fork and the interface name lo.")

TIMEOUT = 600
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
NO_GC = "import atexit, gc, runpy; gc.disable(); atexit.register(gc.freeze)"  # For a faster start and exit.
SCRIPT = ["-c", f"{NO_GC}; runpy.run_path({__file__!r}, run_name='__main__')"]
TORCHRUN = ["-c", f"{NO_GC}; runpy.run_module('torch.distributed.run', run_name='__main__')"]
LOCAL_RANKS = [0, 1, 0]  # Two nodes.
DETERMINISTIC = {"dim": 4, "normalize": False, "noise": 0, "rarity": 0}
TWO_NODE_SETTINGS = {"dim": 4, "batch_size": 64, "epochs": 3}


class Branching(MODELS["fm"]):
    """Uses its embedding and `scale` only if the shard has a click, and never uses `unused`."""

    def __init__(self, statistics, config):
        super().__init__(statistics, config)
        self.scale, self.unused = torch.nn.Parameter(torch.ones(())), torch.nn.Parameter(torch.ones(2, 2))

    def interactions(self, batch, edges):
        if not (self.training and batch.y.any()):
            return torch.zeros(batch.num_graphs)
        return self.states.embedding(batch[FIELD].values).sum((1, 2)) * self.scale * batch.y


def create_clicks(train_count, valid_count, test_count):
    split = ["train"] * train_count + ["valid"] * valid_count + ["test"] * test_count
    table = example(rows=1000).table[: len(split)]
    return table.assign(split=split, clicked=[int(index % 3 == 0) for index in range(len(split))])


def create_sequence_case(task, **settings):
    generated = example(task, rows=400)
    return {"data": generated.table, "epochs": 1, **generated.options, **settings}


# The arguments of `train`. These involve no random draw, so every rank count gives the same run.
EXACT_CASES = {
    # Two ranks have no row of the last batch, and one has no validation row.
    "padding": lambda: {"data": create_clicks(5, 2, 5), "batch_size": 2, "epochs": 2, **DETERMINISTIC},
    "early_stopping": lambda: (
        {"data": create_clicks(90, 50, 10), "batch_size": 32, "epochs": 30, "patience": 1, "lr": 0.03} | DETERMINISTIC
    ),
    "refit": lambda: {"data": create_clicks(20, 7, 5), "model": "fm", "epochs": 1, "refit": True, **DETERMINISTIC},
    "missing_gradients": lambda: (
        {"data": create_clicks(20, 7, 5), "model": Branching, "batch_size": 2, "epochs": 1, "prior": 0} | DETERMINISTIC
    ),
}
CASES = EXACT_CASES | {
    "batch_norm": lambda: {"data": create_clicks(60, 20, 5), "dim": 4, "batch_size": 32, "epochs": 2},
    "next_item": lambda: create_sequence_case("next-item", dim=8),
    "next_place": lambda: create_sequence_case("next-place", dim=8),
    "interest": lambda: create_sequence_case("interest", model="cnn"),
}
# The arguments on a given rank, and the expected message on all ranks.
ERROR_CASES = {
    "main_output": (lambda rank, directory: {"out": directory / "padding"}, "exists. Pass `overwrite`"),
    "missing_file": (lambda rank, directory: {"data": directory / "no.csv"} if rank == 2 else {}, "Rank 2 on "),
    "other_data": (lambda rank, directory: {"data": create_clicks(21 + rank, 4, 4)}, "data differ between the nodes"),
    "divergence": (lambda rank, directory: {"lr": 1e9, "batch_size": 2}, "Training diverged"),
}


def run_rank(rank, directory):
    """Run all cases, and write what the tests compare."""
    os.environ["LOCAL_RANK"] = str(LOCAL_RANKS[rank])
    torch.distributed.init_process_group("gloo", f"file://{directory}/store", rank=rank, world_size=len(LOCAL_RANKS))
    results, validate = {}, Trainer.validate

    def record_validation(trainer, ends_epoch):
        evaluator = trainer.task.evaluator
        log = validate(trainer, ends_epoch)
        result["trainer"], result["sharded"] = trainer, log
        expected = evaluator.validate() if len(evaluator.validation_rows) else {}
        result["unsharded"] = {f"valid_{name}": value for name, value in expected.items()}
        return log

    for name, get_arguments in CASES.items():
        results[name] = result = {}
        with (
            patch.object(Trainer, "validate", record_validation),
            patch.object(sources, "build_dataset", wraps=sources.build_dataset) as build_dataset,
        ):
            graphrec.train(out=directory / name, **get_arguments())
        trainer, result["build_count"] = result.pop("trainer"), build_dataset.call_count
        result["weights"] = [model.state_dict() for model in (trainer.online_model, trainer.task.model)]
    for name, (get_arguments, _) in ERROR_CASES.items():
        arguments = {"data": create_clicks(20, 4, 4), "out": directory / name, "model": "fm", "epochs": 1}
        with pytest.raises((InputError, RuntimeError)) as error:
            graphrec.train(**arguments | get_arguments(rank, directory))
        results[name] = str(error.value)
    losses = torch.ones([3, 1, 2][rank], requires_grad=True)
    distributed.reduce_losses(losses, is_padding=rank == 2).backward()
    torch.save(results | {"loss_gradient": losses.grad.tolist()}, directory / f"rank{rank}.pt")
    torch.distributed.destroy_process_group()


def run_ranks(directory):
    """Fork the ranks, so that they share the imports."""
    import graphrec.api  # noqa: F401

    context = multiprocessing.get_context("fork")
    processes = [context.Process(target=run_rank, args=(rank, directory)) for rank in range(len(LOCAL_RANKS))]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))


def run_until_killed(directory):
    """Fail on an input error, train without interruption, and train until rank 1 is killed in the last epoch."""
    table = directory / ("clicks.csv" if os.environ["RANK"] == "0" else "missing.csv")
    sys.argv = ["graphrec", "train", str(table), "--out", str(directory / "run")]
    with pytest.raises(SystemExit, match="2"):
        main()
    graphrec.train(directory / "clicks.csv", directory / "expected", **TWO_NODE_SETTINGS)
    train_chunk = Trainer.train_chunk

    def train_or_kill(trainer, batches, log):
        if distributed.get_rank() == 1 and log["epoch"] == TWO_NODE_SETTINGS["epochs"]:
            os.kill(os.getpid(), signal.SIGKILL)
        train_chunk(trainer, batches, log)

    with patch.object(Trainer, "train_chunk", train_or_kill):
        graphrec.train(directory / "clicks.csv", directory / "run", **TWO_NODE_SETTINGS)


def run_commands(*commands):
    """Run Python with each list of arguments at the same time, and return the exit codes and the joined stderr."""
    environment = os.environ | {"OMP_NUM_THREADS": "1"} | ENVIRONMENT
    options = {"env": environment, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    processes = [subprocess.Popen([sys.executable, *map(str, command)], **options) for command in commands]
    try:
        stderr = "".join(process.communicate(timeout=TIMEOUT)[1] for process in processes)
    finally:
        for process in processes:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
    return [process.returncode for process in processes], stderr


def run_two_nodes(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    launcher = [*TORCHRUN, "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port]
    return run_commands(*([*launcher, "--node-rank", rank, *arguments] for rank in range(2)))


def load_weights(run_directory):
    return load_file(run_directory / "weights.safetensors")


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ranks")
    exit_codes, stderr = run_commands([*SCRIPT, "run_ranks", directory])
    assert exit_codes == [0], stderr
    return directory


@pytest.fixture(scope="module")
def ranks(directory):
    return [torch.load(directory / f"rank{rank}.pt") for rank in range(len(LOCAL_RANKS))]


@pytest.mark.parametrize("name", EXACT_CASES)
def test_train_several_ranks_equals_one_process(directory, name):
    expected = graphrec.train(device="cpu", **EXACT_CASES[name]())
    torch.testing.assert_close(load_weights(directory / name), load_weights(expected.path), rtol=1e-3, atol=1e-4)
    log = pd.read_csv(directory / name / "epochs.csv")
    pd.testing.assert_frame_equal(log.drop(columns="seconds"), expected.epochs.drop(columns="seconds"), atol=1e-4)
    assert len(log) < 30
    metrics = json.loads((directory / name / "graphrec.json").read_text())["metrics"]
    assert metrics == pytest.approx(expected.metrics, abs=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_train_several_ranks_keeps_weights_equal(ranks, name):
    for rank in ranks[1:]:
        torch.testing.assert_close(rank[name]["weights"], ranks[0][name]["weights"], rtol=0, atol=0)


@pytest.mark.parametrize("name", [name for name in CASES if name != "refit"])
def test_validate_sharded_equals_unsharded(ranks, name):
    for rank in ranks:
        sharded, expected = rank[name]["sharded"], rank[name]["unsharded"]
        assert expected and {key: sharded[key] for key in expected} == pytest.approx(expected, abs=1e-6)


def test_reduce_losses_unequal_lengths_weights_rows_equally(ranks):
    assert [rank["loss_gradient"] for rank in ranks] == [[3 / 4] * 3, [3 / 4], [0, 0]]


def test_train_table_is_encoded_once_per_node(ranks):
    assert [rank["padding"]["build_count"] for rank in ranks] == [1, 0, 1]


@pytest.mark.parametrize("name", ERROR_CASES)
def test_train_error_on_any_rank_is_raised_on_all(ranks, directory, name):
    (message,) = {rank[name] for rank in ranks}
    assert ERROR_CASES[name][1] in message
    assert not list(directory.glob(f"*{name}*"))


def test_torchrun_two_nodes_resume_after_kill_gives_same_weights(tmp_path):
    create_clicks(200, 40, 40).to_csv(tmp_path / "clicks.csv", index=False)
    exit_codes, stderr = run_two_nodes("--no-python", sys.executable, *SCRIPT, "run_until_killed", tmp_path)
    assert (exit_codes, "SIGKILL" in stderr, (tmp_path / "run").exists()) == ([1, 1], True, False), stderr
    assert stderr.count("missing.csv") == stderr.count("Error: Rank 1 on ") == 1, stderr
    flags = [f"--set={key}={value}" for key, value in TWO_NODE_SETTINGS.items()]
    command = ["-m", "graphrec", "train", tmp_path / "clicks.csv", *flags, "--resume", "--out", tmp_path / "run"]
    exit_codes, stderr = run_two_nodes(*command)
    assert (exit_codes, stderr.count("Resuming"), stderr.count("Wrote")) == ([0, 0], 1, 1), stderr
    torch.testing.assert_close(load_weights(tmp_path / "run"), load_weights(tmp_path / "expected"), rtol=0, atol=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clicks.csv", "expected", "run"]


if __name__ == "__main__":
    globals()[sys.argv[1]](Path(sys.argv[2]))
