"""Every model on a GPU, against the same model on the CPU."""

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.settings import partition_settings
from graphrec.training.config import ModelSpec

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def train(case, data, **arguments):
    settings = {"batch_size": 32, "dim": 8, "heads": 2, "trees": 5, "epochs": 2} | arguments.pop("settings", {})
    settings = partition_settings(settings, ModelSpec.resolve(case.name).keys)[0]
    return graphrec.train(data, model=case.name, preset=case.preset, **{"device": "cuda"} | arguments | settings)


def test_load_on_cuda_gives_the_cpu_results(case):
    run = graphrec.load(case.run.path, device="cuda")
    assert run.evaluate() == pytest.approx(case.run.evaluate(), abs=0.03)  # One tie can move one of 60 rows.
    np.testing.assert_allclose(run.recommend(k=3)["score"], case.run.recommend(k=3)["score"], atol=2e-3, rtol=2e-3)
    if case.task in ("ctr", "interest"):
        np.testing.assert_allclose(run.predict(case.table)["score"], case.run.predict(case.table)["score"], atol=1e-3)


def test_every_command_runs_on_cuda(case, tmp_path):
    path = tmp_path / "run"
    train(case, case.table, out=path, **case.options)
    run = train(case, case.table, out=path, resume=True, settings={"epochs": 3}, **case.options)
    assert len(pd.read_csv(path / "epochs.csv")) == 3 * run.model.uses_gradients
    on_cpu = graphrec.load(path, device="cpu")
    np.testing.assert_allclose(on_cpu.recommend(k=3)["score"], run.recommend(k=3)["score"], atol=2e-3, rtol=2e-3)
    assert "row_" in " ".join(run.explain(row=5).figures)
    if case.task == "ctr":
        pytest.importorskip("onnxruntime")
        run.export(tmp_path / "export")  # Compares the ONNX scores with the model's.
        assert (tmp_path / "export" / "model.onnx").exists()
    new_rows = case.rename_sequences(case.table).drop(columns="split")
    continued = graphrec.train(new_rows, from_run=run, refit=True, device="cuda")
    assert np.isfinite(continued.recommend(k=3)["score"]).all()


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_loss_on_cuda_is_within_seed_noise_of_the_cpu(neural_case, precision):
    def get_loss(**arguments):
        run = train(neural_case, neural_case.table, **neural_case.options, **arguments)
        return run.stored.training_log["loss"].iloc[-1]

    losses = [get_loss(device="cpu", seed=seed) for seed in range(3)]
    assert get_loss(precision=precision) == pytest.approx(np.mean(losses), abs=3 * np.ptp(losses), rel=0.03)
