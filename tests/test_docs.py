"""The examples in the README and the manual."""

import importlib
import re
import shlex
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from typer.main import get_command

from graphrec.cli import app
from graphrec.models import MODELS
from graphrec.training.config import DATA_KEYS, ModelSpec

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
SETTING_KEYS = {*DATA_KEYS, *(key for name in MODELS for key in ModelSpec.resolve(name).keys)}


def get_code(page, language):
    return "\n".join(re.findall(rf"^```(?:{language})\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE))


def find_commands(page):
    """Yield the arguments of each graphrec command in the page's shell blocks. A synopsis has `[optional]` parts."""
    lines = get_code(page, "sh|bash|shell|console").replace("\\\n", " ")
    for arguments in re.findall(r"(?:^(?:\$ )?|-m |bin/)graphrec ([^&\n]*)", lines, re.MULTILINE):
        yield shlex.split(re.sub(r"[\[\]]", "", re.sub(r"\bN\b", "1", arguments)), comments=True)


@pytest.mark.parametrize("page", [page for page in PAGES if get_code(page, "python")], ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    exec(get_code(page, "python"), namespace)
    assert len(namespace) > 2


@pytest.mark.parametrize("arguments", [command for page in PAGES for command in find_commands(page)], ids=" ".join)
def test_shell_example_parses_and_names_existing_settings(arguments):
    name, *arguments = arguments
    values = get_command(app).commands[name].make_context(name, arguments).params
    assert {assignment.partition("=")[0] for assignment in values.get("set") or []} <= SETTING_KEYS
    models = [values.get("model"), *(values.get("models") or "").split(",")]
    assert {model for model in models if model and ":" not in model} <= set(MODELS)
    assert values.get("task") in {None, *(model.task for model in MODELS.values())}
    if (config := Path(values.get("config") or "")).parts[:1] == ("datasets",):
        assert (ROOT / config).is_file()


def test_shell_examples_are_found_and_name_importable_experiments(monkeypatch):
    monkeypatch.setitem(sys.modules, "catboost", Mock())  # Only the `experiments` extra installs it.
    assert sum(len(list(find_commands(page))) for page in PAGES) > 20
    for module in {name for page in PAGES for name in re.findall(r"-m (experiments\.\w+)", page.read_text("utf-8"))}:
        assert importlib.import_module(module).__doc__, module
