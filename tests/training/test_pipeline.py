import itertools
import json
import shutil
import signal
import time

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score

import graphrec
from graphrec import InputError
from graphrec.demo import example
from graphrec.evaluation.click import ClickEvaluator
from graphrec.training import checkpoint, trainer

SMALL = {"dim": 4, "batch_size": 64, "patience": 10}
FLAGS = ["--dim", 4, "--batch-size", 64, "--set", "patience=10"]


@pytest.fixture(scope="module")
def table():
    return example(rows=1000).table


@pytest.fixture(scope="module")
def csv(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "clicks.csv"
    table.to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def reference_run(csv):
    return graphrec.train(csv, epochs=4, **SMALL)


@pytest.mark.parametrize(("gain", "expected_epochs"), [(2.5e-4, 4), (5.5e-4, 7), (10.5e-4, 14)])
def test_training_stops_once_gains_are_small_for_their_epoch(table, monkeypatch, gain, expected_epochs):
    """Epoch n must gain min(n, 10) * 1e-4 of the constant score's loss, and the second failure stops training."""
    epochs = itertools.count()

    def validate(evaluator, map_shards):
        return {"logloss": evaluator.base_loss * (1 - gain * next(epochs))}

    monkeypatch.setattr(ClickEvaluator, "validate", validate)
    run = graphrec.train(table, model="lr", batch_size=1000, patience=2, epochs=14)
    assert len(run.epochs) == run.stored.manifest["best_epoch"] == expected_epochs


def assert_same_weights(first, second):
    torch.testing.assert_close(*(load_file(run / "weights.safetensors") for run in (first, second)), rtol=0, atol=0)


def test_resume_after_kill_with_other_hash_seed_gives_same_weights(csv, reference_run, spawn, cli, tmp_path):
    out = tmp_path / "run"
    process = spawn("-m", "graphrec", "train", csv, "--epochs", 400, *FLAGS, "--out", out, PYTHONHASHSEED="7")
    while not (tmp_path / "run.checkpoint").exists() and process.poll() is None:
        time.sleep(0.002)
    process.kill()
    stderr = process.communicate()[1]
    assert (process.returncode, out.exists()) == (-signal.SIGKILL, False), stderr
    checkpoint_bytes = (tmp_path / "run.checkpoint").read_bytes()
    code, _, message = cli("train", csv, "--epochs", 4, *FLAGS, "--out", out)
    assert (code, "--resume" in message, "--overwrite" in message) == (2, True, True)
    assert (tmp_path / "run.checkpoint").read_bytes() == checkpoint_bytes
    code, _, message = cli("train", csv, "--epochs", 4, *FLAGS, "--ignore", "gender", "--resume", "--out", out)
    assert (code, "have changed" in message) == (2, True)
    assert "Resuming" in cli("train", csv, "--epochs", 4, *FLAGS, "--resume", "--out", out)[2]
    assert_same_weights(out, reference_run.path)
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


@pytest.mark.parametrize("preset", [None, "paper"])
def test_resume_finished_run_with_more_epochs_gives_same_weights(csv, preset, tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "ROWS_PER_VALIDATION", 400)  # Two validations per epoch.
    graphrec.train(csv, tmp_path / "run", epochs=1, preset=preset, **SMALL)
    run = graphrec.train(csv, tmp_path / "run", epochs=2, preset=preset, resume=True, **SMALL)
    assert_same_weights(run.path, graphrec.train(csv, epochs=2, preset=preset, **SMALL).path)
    assert run.epochs[["epoch", "rows"]].to_numpy().tolist() == [[1, 800], [2, 800]]


def test_train_divergence_exits_1_and_keeps_checkpoint(csv, cli, tmp_path):
    run = graphrec.train(csv, tmp_path / "run", epochs=1, **SMALL)
    code, _, message = cli("train", csv, *FLAGS, "--set", "lr=1e6", "--resume", "--out", run.path)
    assert (code, "diverged" in message, "run.checkpoint" in message) == (1, True, True)
    assert graphrec.load(run.path).evaluate() == run.evaluate()
    assert checkpoint.load_weights(tmp_path / "run.checkpoint")[0]["online/bias"].isfinite()


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(28, "No space left on device")])
def test_train_failure_while_writing_keeps_previous_run(csv, reference_run, error, tmp_path, monkeypatch):
    def fail(*arguments):
        raise error

    out = shutil.copytree(reference_run.path, tmp_path / "run")
    monkeypatch.setattr("graphrec.training.stored.save_weights", fail)
    with pytest.raises((KeyboardInterrupt, OSError)):
        graphrec.train(csv, out, epochs=1, overwrite=True, **SMALL)
    assert_same_weights(out, reference_run.path)


def test_load_corrupt_or_newer_run_raises(reference_run, tmp_path):
    out = shutil.copytree(reference_run.path, tmp_path / "run")
    (out / "weights.safetensors").write_bytes((out / "weights.safetensors").read_bytes()[:-10])
    with pytest.raises(InputError, match="weights.safetensors is missing or corrupt"):
        graphrec.load(out)
    (out / "graphrec.json").write_text(json.dumps(json.loads((out / "graphrec.json").read_text()) | {"format": 99}))
    with pytest.raises(InputError, match="Upgrade graphrec"):
        graphrec.load(out)


def test_weights_file_has_default_permissions(reference_run):
    assert len({(reference_run.path / name).stat().st_mode for name in ("weights.safetensors", "epochs.csv")}) == 1


def test_train_few_rows_and_one_class_gives_undefined_auc(table):
    split = ["train"] * 5 + ["valid"] * 2 + ["test"] * 2
    run = graphrec.train(table[:9].assign(clicked=[1, 0, 1, 0, 0, 0, 0, 0, 0], split=split), batch_size=4, epochs=3)
    assert run.evaluate()["auc"] is None
    assert 0 < run.predict(table[:1])["score"].item() < 1


def test_train_other_label_format_and_scale_gives_same_weights(table):
    price = np.random.default_rng(0).lognormal(size=len(table))
    price[:3] = np.inf, np.nan, 1e30
    plain = table.assign(price=price, constant=1)
    other = plain.assign(price=price * 1e9, clicked=np.where(table["clicked"], "yes", "no"))
    first, second = (graphrec.train(rows, epochs=1, **SMALL) for rows in (plain, [other[:300], other[300:]]))
    assert_same_weights(first.path, second.path)


def test_train_weights_exceeding_memory_raises(table, monkeypatch):
    with pytest.raises(InputError, match="Lower `dim`"):
        graphrec.train(table, dim=10**10)
    monkeypatch.setattr("graphrec.training.memory.get_free_bytes", lambda device: 1e8)
    for settings in ({"dim": 5000}, {"dim": 64, "members": 1000}):  # Small embeddings, but large dense weights.
        with pytest.raises(InputError, match="for the weights"):
            graphrec.train(table, **settings)


def test_train_batch_exceeding_memory_raises(table, monkeypatch):
    monkeypatch.setattr("graphrec.training.memory.get_free_bytes", lambda device: 3e7)
    with pytest.raises(InputError, match="Lower `batch_size`"):
        graphrec.train(table, model="afm", batch_size=800, epochs=1)
    assert graphrec.train(table, model="afm", batch_size=100, epochs=1).metrics["rows"] == 100


def test_train_tensorboard_receives_the_log(table, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = graphrec.train(table, epochs=2, tensorboard=tmp_path, **SMALL)
    logged = EventAccumulator(str(tmp_path)).Reload().Scalars("valid_auc")
    assert [event.value for event in logged] == pytest.approx(run.epochs["valid_auc"].tolist())


def test_train_rare_clicks_computes_auc_over_whole_split(table):
    rows = table[:300].assign(clicked=np.arange(300) % 50 == 0, split=np.repeat(["train", "valid", "test"], 100))
    run = graphrec.train(rows, epochs=2, dim=4, batch_size=4)
    expected = roc_auc_score(rows["clicked"][200:], run.predict(rows[200:])["score"])
    assert (run.metrics["auc"], run.metrics["rows"]) == (pytest.approx(expected), 100)


def test_train_longer_history_stores_same_data():
    table = pd.DataFrame({"user": np.arange(600) % 2, "item": np.arange(600) % 7, "step": range(600)})
    runs = [graphrec.train(table.assign(label=table["step"] % 3 == 0), history=n, epochs=1, dim=4) for n in (10, 200)]
    short, long = (sum(file.stat().st_size for file in (run.path / "data").iterdir()) for run in runs)
    assert short == long


def test_resume_with_user_files_in_run_keeps_them(csv, reference_run, tmp_path):
    out = shutil.copytree(reference_run.path, tmp_path / "run")
    (out / "report").mkdir()
    for name in ("notes.txt", "report/notes.txt"):
        (out / name).write_text("mine")
    for arguments in ({"epochs": 5}, {"epochs": 5, "refit": True}, {"epochs": 5, "refit": True}):
        graphrec.train(csv, out, resume=True, **SMALL | arguments)
        assert [(out / name).read_text() for name in ("notes.txt", "report/notes.txt")] == ["mine"] * 2


@pytest.mark.parametrize("name", ["run.checkpoint", "run.refit.checkpoint"])
@pytest.mark.parametrize("flag", ["overwrite", "resume", "refit"])
def test_train_beside_user_file_named_like_checkpoint_raises(csv, tmp_path, name, flag):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"needs the name .*{name}"):
        graphrec.train(csv, tmp_path / "run", **{flag: True})
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_resume_with_refit_on_finished_run_equals_training_with_refit(csv, tmp_path):
    settings = {"model": "lr", "patience": 1, "table_lr": 3}
    assert graphrec.train(csv, tmp_path / "run", **settings).stored.manifest["converged"]
    with pytest.raises(InputError, match="`patience=5` cannot take effect"):
        graphrec.train(csv, tmp_path / "run", resume=True, **settings | {"patience": 5})
    run = graphrec.train(csv, tmp_path / "run", resume=True, refit=True, **settings)
    assert run.evaluate()["before_refit"]
    assert_same_weights(run.path, graphrec.train(csv, refit=True, **settings).path)


def test_resume_with_fewer_epochs_than_trained_raises(csv, reference_run):
    with pytest.raises(InputError, match="at least `epochs=4`"):
        graphrec.train(csv, reference_run.path, resume=True, epochs=3, **SMALL)


@pytest.mark.parametrize("has_interactions", [False, True])
def test_evaluate_split_larger_than_text_sample_covers_whole_split(table, has_interactions, monkeypatch, cli):
    monkeypatch.setattr("graphrec.data.evaluation_sample.MAX_ROWS", 30)
    ids = {"user": np.arange(1000) % 9, "item": np.arange(1000) % 7} if has_interactions else {}
    rows = table.assign(split=np.repeat(["train", "valid", "test"], [800, 100, 100]), **ids)
    run = graphrec.train(rows, model="lr", epochs=1)
    expected = roc_auc_score(rows["clicked"][900:], run.predict(rows[900:])["score"])
    assert (run.metrics["rows"], run.metrics["auc"]) == (100, pytest.approx(expected))
    metrics = run.evaluate()
    assert {name: metrics[name] for name in run.metrics} == pytest.approx(run.metrics)
    message = cli("evaluate", run.path, "--by", "gender")[2]
    assert "Metrics of all 100 rows of the test split" in message
    assert "Segments of a sample of 30 of the 100 rows of the test split" in message


def test_describe_rows_after_refit_calls_them_training_rows(table):
    run = graphrec.train(table, model="lr", epochs=1, refit=True)
    assert run.stored.describe_rows(*run.get_evaluation_rows()) == "200 training rows (held out before the refit)"


def test_train_model_defaults_with_unknown_key_raises(table):
    class Misspelled(graphrec.models.MODELS["lr"]):
        @classmethod
        def defaults(cls, statistics):
            return {"epoch": 1}

    with pytest.raises(InputError, match="Did you mean epochs"):
        graphrec.train(table, model=Misspelled)


def test_resume_after_changed_default_keeps_stored_setting(csv, reference_run, tmp_path, monkeypatch):
    model_class, defaults = type(reference_run.model), type(reference_run.model).defaults
    monkeypatch.setattr(model_class, "defaults", lambda statistics: defaults(statistics) | {"prior": 1234})
    out = shutil.copytree(reference_run.path, tmp_path / "run")
    assert graphrec.train(csv, out, resume=True, epochs=5).settings == reference_run.settings | {"epochs": 5}
    with pytest.raises(InputError, match="`dim` was 4"):
        graphrec.train(csv, out, resume=True, dim=8)
