"""The forward and backward passes of every neural model."""

import copy

import numpy as np
import pytest
import torch
from torch_geometric.data import Batch

import graphrec
from graphrec.graph import GraphBatch
from graphrec.nn import FieldEmbedding
from graphrec.training.device import create_autocast


def get_rows(case):
    """Return rows whose histories have 0, 1 and 3 events, and the last row."""
    ids = case.table[case.sequence_column]
    return np.append(np.flatnonzero(ids == ids.value_counts().index[0])[[0, 1, 3]], len(ids) - 1)


def sample_training_batch(task):
    return task.sampler.sample_train(task.sampler.get_train_batches(np.random.default_rng(0), 64)[0])


@torch.no_grad()
def test_forward_pyg_form_equals_batch(neural_case):
    model, sampler, rows = neural_case.run.model, neural_case.run.task.sampler, get_rows(neural_case)
    batch = sampler.sample(rows)
    collated = Batch.from_data_list([sampler.sample(row[None]).to_pyg(3) for row in rows])
    for data in (batch.to_pyg(), collated):
        torch.testing.assert_close(model(GraphBatch.from_pyg(data)), model(batch), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_forward_collated_dataset_graphs_equals_batch(neural_case):
    if neural_case.preset:
        pytest.skip("A preset may read another history than `dataset[i]` holds.")
    model, rows = neural_case.run.model, get_rows(neural_case)[1:3]
    dataset = graphrec.load(neural_case.run.path / "data")
    collated = GraphBatch.from_pyg(Batch.from_data_list([dataset[row] for row in rows]))
    expected = model(neural_case.run.task.sampler.sample(rows))
    torch.testing.assert_close(model(collated), expected, rtol=1e-4, atol=1e-4)


def test_loss_in_bfloat16_is_close_and_reaches_every_embedding(neural_case):
    task, model = neural_case.run.task, copy.deepcopy(neural_case.run.model)
    batch = sample_training_batch(task)
    with create_autocast("bfloat16", model):
        loss = task.compute_loss(model, batch).mean()
    loss.backward()
    # DistributedDataParallel cannot skip a sparse embedding that has no gradient.
    assert all(module.weight.grad is not None for module in model.modules() if isinstance(module, FieldEmbedding))
    assert all(p.grad.to_dense().isfinite().all() for p in model.parameters() if p.grad is not None)
    assert loss.item() == pytest.approx(task.compute_loss(model, batch).mean().item(), rel=0.05)


def test_backward_short_histories_gives_finite_gradients(click_case):
    task, model = click_case.run.task, copy.deepcopy(click_case.run.model)
    task.compute_loss(model, task.sampler.sample_train(get_rows(click_case)[:3])).sum().backward()
    gradients = [parameter.grad.to_dense() for parameter in model.parameters() if parameter.grad is not None]
    assert gradients
    assert all(gradient.isfinite().all() for gradient in gradients)
