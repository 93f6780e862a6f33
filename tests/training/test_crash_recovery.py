"""`kill -9` at random moments of a whole command, from reading the table to moving the run into place.

The environment variable KILLS sets the number of kills.
"""

import multiprocessing
import os
import shutil
import signal
import time

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import graphrec
from graphrec.demo import example


def start_training(context, *arguments, **settings):
    process = context.Process(target=graphrec.train, args=arguments, kwargs=settings, daemon=True)
    process.start()
    return process


def is_finished(out):
    """The run is in place, with no checkpoint or staging directory beside it."""
    return list(out.parent.glob("*")) == [out]


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.parametrize(("task", "refit"), [("ctr", True), ("next-item", False)])
def test_resume_after_kill_at_random_time_gives_same_weights(task, refit, tmp_path):
    context = multiprocessing.get_context("forkserver")  # So that no kill falls into the imports.
    context.set_forkserver_preload(["graphrec.api", "torch._dynamo", "sklearn.utils.extmath"])
    table = tmp_path / "table.csv"
    example(task, rows=800).table.to_csv(table, index=False)
    settings = {"epochs": 5, "dim": 4, "batch_size": 64, "refit": refit, "resume": True, "device": "cpu"}
    reference = start_training(context, table, tmp_path / "reference", **settings)
    start = time.perf_counter()
    reference.join(100)
    assert reference.exitcode == 0
    seconds, expected = time.perf_counter() - start, load_file(tmp_path / "reference" / "weights.safetensors")
    for index, fraction in enumerate(np.random.default_rng(0).random(int(os.environ.get("KILLS", 1)))):
        out = tmp_path / str(index) / "run"
        for timeout in fraction * seconds * 0.5 ** np.arange(10):  # Retry sooner if the training ended first.
            shutil.rmtree(out, ignore_errors=True)
            process = start_training(context, table, out, **settings)
            process.join(timeout)
            process.kill()
            process.join()
            if not is_finished(out):
                break
        assert (process.exitcode, is_finished(out)) == (-signal.SIGKILL, False)
        resumed = start_training(context, table, out, **settings)
        resumed.join(100)
        assert resumed.exitcode == 0
        torch.testing.assert_close(load_file(out / "weights.safetensors"), expected, rtol=0, atol=0)
        assert is_finished(out)
