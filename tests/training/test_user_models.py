"""Models that a user defines outside graphrec."""

import json
import pickle
import sys
from pathlib import Path

import pytest

import graphrec
from graphrec import InputError
from graphrec.demo import example
from graphrec.models import MODELS

SOURCE = """
from graphrec.models import MODELS

class Custom(MODELS["fm"]):
    pass

class Other(MODELS["fm"]):
    pass
"""
FLAGS = ["--model", "user_models:Custom"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (tmp_path / "user_models.py").write_text(SOURCE)
    example(rows=300).table.assign(item=[1, 2, 3] * 100, user=[1, 2] * 150).to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [path for path in sys.path if path])
    yield
    sys.modules.pop("user_models", None)


def test_cli_user_class_is_imported_only_with_the_flag(cli):
    assert cli("train", "log.csv", *FLAGS, "--epochs", 1, "--out", "run")[0] == 0
    del sys.modules["user_models"]
    code, _, message = cli("evaluate", "run")
    assert (code, "user_models" in sys.modules, "corrupt" in message) == (2, False, False)
    assert "'user_models:Custom'" in message and "--model package.module:Class" in message
    assert "not 'user_models:Other'" in cli("evaluate", "run", "--model", "user_models:Other")[2]
    assert json.loads(cli("evaluate", "run", "--json", *FLAGS)[1])["rows"] == 30
    for command in ("predict run log.csv", "recommend run"):
        assert cli(*command.split(), *FLAGS, "--overwrite", "--out", "out.csv")[0] == 0
    assert cli("train", "log.csv", *FLAGS, "--epochs", 2, "--resume", "--out", "run")[0] == 0
    assert "Cannot import" in cli("evaluate", "run", "--model", "user_models:Missing")[2]
    assert "subclass" in cli("evaluate", "run", "--model", "json:JSONDecoder")[2]


def test_api_user_class_works_in_train_compare_tune_and_pickle(tmp_path):
    sys.path.append(str(tmp_path))
    from user_models import Custom

    run = graphrec.train("log.csv", model=Custom, epochs=1)
    assert type(pickle.loads(pickle.dumps(run)).model) is Custom
    assert graphrec.load(run.path, model="user_models:Custom").evaluate() == run.evaluate()
    assert type(graphrec.train(example(rows=300, seed=1).table.assign(item=1, user=1), from_run=run).model) is Custom
    assert type(graphrec.tune("log.csv", model=Custom, minutes=1e-9, epochs=1).model) is Custom
    results = graphrec.compare("log.csv", "comparison", models=[Custom, "fm"], seeds=1, epochs=1).results.set_index(
        "model"
    )
    expected = graphrec.train("log.csv", **json.loads(Path("comparison/configs.json").read_text())["fm"])
    assert results["auc"].to_dict() == dict.fromkeys(["user_models:Custom", "fm"], expected.metrics["auc"])


def test_load_run_of_registered_model_needs_registration_or_class(monkeypatch):
    model_class = type("Registered", (MODELS["fm"],), {})
    with monkeypatch.context() as patch:
        patch.setitem(MODELS, "registered", model_class)
        run = graphrec.train("log.csv", model="registered", epochs=1)
        assert graphrec.load(run.path).name == "registered"
    with pytest.raises(InputError, match="needs the user-defined model 'registered'"):
        graphrec.load(run.path)
    assert graphrec.load(run.path, model=model_class).evaluate() == run.evaluate()
