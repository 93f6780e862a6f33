"""The parts of the GPU path that a CPU can check."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.loader.resident import ResidentClickSampler
from graphrec.models import MODELS
from graphrec.models.config import TrainerConfig
from graphrec.nn import EmbeddingConfig, FieldEmbedding
from graphrec.training.config import ModelSpec
from graphrec.training.fitting import initialize_task
from graphrec.training.optimizer import RowAdagrad
from graphrec.training.step import TrainingStep


@pytest.fixture(scope="module")
def dataset():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {name: rng.integers(size, size=600) for name, size in {"user": 9, "item": 7, "slot": 3}.items()}
    )
    table = table.assign(step=np.arange(600), price=rng.random(600), tags=rng.choice(["a", "a|b", "b|c|d"], 600))
    table = table.assign(label=table["user"] % 2 == table["item"] % 2, weight=rng.uniform(1, 2, 600))
    return graphrec.build(table, position="slot", weight="weight")


def create_task(dataset, name):
    task = initialize_task(dataset, ModelSpec.resolve(name).resolve_config(dataset, None, {}), torch.device("cpu"))
    for callback in task.create_callbacks():
        callback.on_train_start()
    return task


@pytest.mark.parametrize("name", ["edgeselect", "wemaps", "fm"])
def test_resident_sampler_gives_the_losses_of_the_host_sampler(dataset, name):
    task, rows = create_task(dataset, name), np.array([0, 3, 250, 17, 479])
    actual = task.compute_loss(task.model, task.create_resident_sampler(1e9)(torch.from_numpy(rows)))
    torch.testing.assert_close(actual, task.compute_loss(task.model, task.sampler.sample_train(rows)))
    assert task.create_resident_sampler(1000) is None


@pytest.mark.parametrize("name", [name for name, model in MODELS.items() if model.has_static_shapes])
def test_step_reads_no_value_on_the_host(dataset, name, monkeypatch):
    """Tensors on the meta device have no values, so a synchronization or a data-dependent shape raises."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())  # The meta device has none.
    task, device = create_task(dataset, name), torch.device("meta")
    sample, model = ResidentClickSampler(task.sampler, device), task.model.to(device).train()
    step = TrainingStep(task, model, TrainerConfig(), num_batches=10)
    step.optimizer.adams.clear()  # Fused AdamW has no meta kernel; on a GPU it is capturable.
    assert step.update(sample(torch.arange(256, device=device))).shape == (2,)


def test_step_compiles_as_one_graph_of_static_shapes(dataset):
    task, device = create_task(dataset, "edgeselect"), torch.device("meta")
    sample, model = ResidentClickSampler(task.sampler, device), task.model.to(device).train()
    step, graphs = TrainingStep(task, model, TrainerConfig(compile=True, batch_size=32), num_batches=10), []
    step.optimizer.adams.clear()
    update = step.create_resident_step(sample, backend=lambda graph, inputs: graphs.append(graph) or graph)
    for _ in range(2):
        assert update(torch.arange(32, device=device)).shape == (2,)
    assert len(graphs) == 1
    assert model.readout.score.weight.grad.shape == model.readout.score.weight.shape


@pytest.mark.parametrize(("batch_size", "expected"), [(100, [100] * 5), (400, [240] * 2)])
def test_run_with_graphed_step_fills_only_nearly_full_batches(dataset, batch_size, expected):
    task = create_task(dataset, "fm")
    step = TrainingStep(task, task.model, TrainerConfig(batch_size=batch_size), num_batches=5)
    step.graphed_step = lambda indices: indices
    batches = list(step.run(task.sampler.get_train_batches(np.random.default_rng(0), batch_size)))
    assert [len(batch) for batch in batches] == expected
    assert set(torch.cat(batches).tolist()) == set(task.sampler.train_samples)


def test_row_adagrad_matches_hand_computed_step():
    embedding = FieldEmbedding([np.full(5, 1e9)], 2, EmbeddingConfig(l2=2.0, initial_accumulator=1.0))
    embedding.weight.data.fill_(1)
    with torch.no_grad():
        gradients = torch.tensor([[1.0, 0.0], [0.0, 0.0], [0.0, 0.5]])
        RowAdagrad(embedding, lr=0.1, num_batches=2, loss_scale=2.0).step(torch.tensor([3, 4, 3]), gradients)
    # The prior adds 2 * 1 / 2 to each gradient: row 3 has (3, 2), and row 4 has (1, 1).
    expected = [[1, 1]] * 3 + [[1 - 0.3 / 7.5**0.5, 1 - 0.2 / 7.5**0.5], [1 - 0.1 / 2**0.5] * 2]
    torch.testing.assert_close(embedding.weight.data, torch.tensor(expected))
