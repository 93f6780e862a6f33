"""Every model learns a planted signal."""

import functools

import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.demo import example
from graphrec.models import MODELS
from graphrec.settings import partition_settings
from graphrec.training.config import ModelSpec

SETTINGS = {"epochs": 3, "dim": 16, "batch_size": 64, "lr": 0.01, "trees": 4, "clusters": 8}
FIRST_ORDER_MODELS = ["lr", "popularity", "user-frequency", "visit-count"]  # These see only main effects or counts.
UNORDERED_MODELS = ["ease", "item-knn"]  # Their edges have no direction; tests/models/test_baselines.py covers them.
THRESHOLDS = {  # Chance is 0.5 for AUC, and at most 0.13 for the others.
    "ctr": ("auc", 0.8),
    "next-item": ("hr@1", 0.5),
    "next-place": ("hr@1", 0.5),
    "interest": ("accuracy", 0.5),
}


@functools.cache
def build_dataset(task, is_first_order):
    """Labels follow a pure interaction and items a cycle, or else one field and one item; 10% of rows are noise."""
    rng = np.random.default_rng(0)
    is_noise = rng.random(1600) < 0.1
    if task == "interest":
        return graphrec.build(example(task, rows=1600).table)
    if task == "ctr":
        table = pd.DataFrame({name: rng.choice(["x", "y"], 1600) for name in "abc"})
        label = table["a"] == ("x" if is_first_order else table["b"])
        return graphrec.build(table.assign(label=label ^ is_noise))
    user, step = np.divmod(np.arange(1600), 10)
    item = np.where(is_noise, rng.integers(20, size=1600), 0 if is_first_order else (user + step) % 20)
    table = pd.DataFrame({"user": user, "item": item, "time": 1_700_000_000 + 3600 * step + user})
    coordinates = {"lat": 48 + item / 100, "lon": 2.0} if task == "next-place" else {}
    return graphrec.build(table.assign(**coordinates), task=task)


def train_model(model, is_first_order=False):
    spec = ModelSpec.resolve(model)
    settings = partition_settings(SETTINGS, spec.keys)[0]
    if spec.model_class.task == "next-item" and spec.model_class.uses_gradients:
        settings |= {"batch_size": 8, "epochs": 5, "dropout": 0.0}  # A sample is a whole sequence.
    return graphrec.train(build_dataset(spec.model_class.task, is_first_order), model=model, **settings)


@pytest.mark.parametrize("name", [name for name in MODELS if name not in UNORDERED_MODELS])
def test_train_planted_signal_is_learned(name):
    metric, threshold = THRESHOLDS[MODELS[name].task]
    run = train_model(name, name in FIRST_ORDER_MODELS)
    assert run.metrics[metric] > threshold
    if run.model.uses_gradients:  # A term that is dropped or multiplied by 0 leaves its submodule without a gradient.
        sampler = run.task.with_dataset(build_dataset(run.model.task, name in FIRST_ORDER_MODELS)).sampler
        run.task.compute_loss(run.model, sampler.sample_train(sampler.train_samples[:64])).sum().backward()
        for child_name, child in run.model.named_children():
            gradients = [parameter.grad for parameter in child.parameters() if parameter.requires_grad]
            assert not gradients or any(x is not None and x.to_dense().any() for x in gradients), child_name


def test_train_pure_interaction_is_not_learned_by_first_order_terms():
    assert train_model("lr").metrics["auc"] < 0.65


@pytest.mark.parametrize("name", ["dcnv2", "xdeepfm"])
def test_train_pure_interaction_is_learned_without_the_mlp_branch(name):
    class WithoutMLP(MODELS[name]):
        def __init__(self, statistics, config):
            super().__init__(statistics, config)
            self.deep.register_forward_hook(lambda module, inputs, output: output * 0)

    assert train_model(WithoutMLP).metrics["auc"] > 0.8
