import os
import subprocess
import sys

import pytest

from graphrec.cli import main, prepare_process


def pytest_configure():
    prepare_process()  # It imports graphrec.compat before any test module imports torch_geometric.
    import torch
    from hypothesis import settings  # After gc.freeze, which would hide its objects from its own gc.get_referrers.

    settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=15, database=None)
    settings.load_profile("repeatable")
    torch.set_num_threads(1)  # The models here are tiny, and the tests run in several processes.
    os.fsync = lambda descriptor: None  # No test cuts the power, and waiting for the disk took a fifth of the time.


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, and return its exit code, stdout and stderr."""

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["graphrec", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def svg_only(monkeypatch):
    """Write empty PNG and PDF files, whose rendering takes most of the time of saving a report."""
    from graphrec.explain.figure import NotebookFigure

    render = NotebookFigure.render
    monkeypatch.setattr(NotebookFigure, "render", lambda self, suffix: render(self, suffix) if suffix == "svg" else b"")


@pytest.fixture
def spawn():
    """Start Python in a subprocess."""

    def start(*arguments, **variables):
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | variables
        command = [sys.executable, *map(str, arguments)]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start
