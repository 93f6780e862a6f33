"""graphrec inside another program: global state, forks and pickles."""

import os
import pickle
import random

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.demo import example

FORK_SCRIPT = """
import atexit, os, sys, warnings
import graphrec
from graphrec.demo import example

warnings.simplefilter("ignore", DeprecationWarning)  # Python warns about forking a process that has threads.
table = example(rows=200).table
run = graphrec.train(table, model="lr", epochs=1)
if os.fork() == 0:
    for call in (lambda: run.predict(table), lambda: graphrec.load(run.path), lambda: graphrec.train(table)):
        try:
            call()
        except graphrec.InputError as error:
            print(error, flush=True)
    atexit._run_exitfuncs()
    os._exit(0)
os.wait()
print(graphrec.load(run.path).evaluate()["rows"])
"""


def train_and_recommend(task):
    generated = example(task, rows=300)
    table = generated.table.assign(user=[1, 2] * 150, item=[1, 2, 3] * 100) if task == "ctr" else generated.table
    settings = {"trees": 2} if task == "interest" else {"epochs": 1, "dim": 4}
    return graphrec.train(table, **generated.options, **settings).recommend(k=2)


def get_global_state():
    states = (torch.get_rng_state().tolist(), pickle.dumps(np.random.get_state()))  # noqa: NPY002
    return *states, random.getstate(), torch.get_num_threads(), torch.get_default_dtype(), torch.is_grad_enabled()


@pytest.mark.parametrize("task", ["ctr", "next-item", "next-place", "interest"])
def test_train_under_caller_state_gives_same_scores_and_leaves_the_state(task, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL.mallopt", lambda *_: pytest.fail("changed the allocator"), raising=False)
    expected = train_and_recommend(task)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode() if task in ("ctr", "next-place") else torch.no_grad():
            torch.manual_seed(123)
            state = get_global_state()
            pd.testing.assert_frame_equal(train_and_recommend(task), expected)
            assert get_global_state() == state
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_forked_child_fails_at_once_and_keeps_temporary_run(spawn):
    stdout, stderr = spawn("-c", FORK_SCRIPT).communicate(timeout=200)
    assert (stdout.count("'spawn' or 'forkserver'"), stdout.split()[-1:]) == (3, ["20"]), stderr


def test_pickle_run_and_dataset_stores_only_the_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = example(rows=200).table
    dataset = graphrec.build(table)
    for run in (graphrec.train(dataset, out, model="lr", epochs=1) for out in ("run", None)):
        payload = pickle.dumps((run, dataset))
        monkeypatch.chdir(tmp_path.parent)
        restored_run, restored_dataset = pickle.loads(payload)
        assert len(payload) < 1000
        pd.testing.assert_frame_equal(restored_run.predict(table), run.predict(table))
        assert torch.equal(restored_dataset[3].x, dataset[3].x)
