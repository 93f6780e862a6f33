"""The commands `serve` and `events`, and the manual's page about them."""

import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from graphrec.cli import app

PAGE = (Path(__file__).parents[2] / "docs/production.md").read_text("utf-8")


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_commands_of_the_production_page_succeed(cli, start_in_thread, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "*")
    exec(re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1], {})
    output, client = "", None
    for line in "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL)).replace("\\\n", "").splitlines():
        program, *arguments = shlex.split(line.replace("localhost:8000", client.url) if client else line)
        if arguments[0] == "serve":
            client = start_in_thread(lambda: app([*arguments, "--port", "0"], standalone_mode=False))  # noqa: B023
            version = client.get("/health")["version"]
        elif program == "graphrec":
            code, _, stderr = cli(*arguments, *(["--epochs", 1] if arguments[0] == "train" else []))
            assert code == 0, stderr
            output += stderr
        else:
            output += subprocess.run([program, *arguments], check=True, capture_output=True, text=True).stdout
    client.wait_until(lambda: client.get("/health")["version"] != version)
    for expected in ('"fallback":false', '"stored":1000', "Wrote 1,000 events", '{"deleted":20}', "Deleted 20 events"):
        assert expected in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve run --port USED", "Change --host or --port"),
        ("serve run --port 0 --workers 0", "--workers 0 is invalid"),
        ("serve run --port 0 --store run/data/events.db", "inside the run"),
        ("serve run --port 0 --store postgres://name", "--store must be a file"),
        ("serve run --port 0 --store limits.yaml", "not a database"),
        ("serve run --port 0 --model lr", "not 'lr'"),
        ("serve run --port 0 --device missing", "device 'missing'"),
        ("serve run --port 0 --set max_row=1", "Did you mean max_rows"),
        ("serve run --port 0 --config limits.yaml", "max_k=0 is invalid"),
        ("serve missing --port 0", "does not exist"),
        ("events run", "exactly one of --out, --prune and --delete-user"),
        ("events run --prune", "There is no event store"),
    ],
)
def test_command_with_invalid_option_exits_with_2(arguments, message, click, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.freeze", lambda: None)
    Path("run").symlink_to(click.run.path)
    Path("limits.yaml").write_text("max_k: 0")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        code, _, stderr = cli(*arguments.replace("USED", str(listener.getsockname()[1])).split())
    assert (code, message in stderr) == (2, True), stderr
