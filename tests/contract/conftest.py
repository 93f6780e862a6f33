"""The contract of every model. A model joins these tests by being registered in `MODELS`."""

import functools

import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.demo import example
from graphrec.models import MODELS
from graphrec.settings import partition_settings
from graphrec.training.config import ModelSpec

SMALL = {"epochs": 1, "batch_size": 128, "dim": 8, "heads": 2, "trees": 5}
VARIANTS = [(name, None) for name in MODELS] + [(name, "paper") for name, model in MODELS.items() if model.paper]


@functools.cache
def generate_table(task):
    """Return a table with a split column, in which each sequence is in time order, and its options."""
    if task == "ctr":
        rng = np.random.default_rng(0)
        table = pd.DataFrame(
            {
                "user": rng.choice(["007", "7", "7.0", "NA", *map(str, range(40, 60))], 600),
                "item": [f"i{index}" for index in rng.integers(20, size=600)],
                "time": 1_700_000_000 + 600 * np.sort(rng.integers(2000, size=600)),
                "city": rng.choice(["A", "B"], 600),
                "price": rng.lognormal(size=600),
                "tags": rng.choice(["a|b", "b|c", "a", "c|a|b"], 600),
                "label": rng.integers(2, size=600),
            }
        )
        options = {"items": pd.DataFrame({"item": [f"i{index}" for index in range(22)], "brand": ["x", "y"] * 11})}
    else:
        generated = example(task, rows=600)
        table, options = generated.table, generated.options
    split = graphrec.build(table, **options | {"task": task}).events.split
    return table.assign(split=np.array(["train", "valid", "test"])[split]), options


@functools.cache
class Case:
    """One model, trained once on its task's table."""

    def __init__(self, name, preset):
        self.name, self.preset, self.task = name, preset, MODELS[name].task
        self.table, self.options = generate_table(self.task)
        self.run = self.train(self.table)
        self.roles = self.run.dataset.schema.roles
        self.sequence_column = self.roles[self.run.dataset.sequence_role]

    def train(self, table, device="cpu"):
        settings = partition_settings(SMALL, ModelSpec.resolve(self.name).keys)[0]
        return graphrec.train(table, model=self.name, preset=self.preset, device=device, **self.options, **settings)

    def rename_sequences(self, rows):
        return rows.assign(**{self.sequence_column: "new " + rows[self.sequence_column].astype(str)})

    def get_new_sequence(self):
        """Return the longest sequence of the table, under an id that the run does not know."""
        ids = self.table[self.sequence_column]
        return self.rename_sequences(self.table[ids == ids.value_counts().index[0]]).reset_index(drop=True)

    def evaluate_rows(self, table):
        task, rows = self.run.get_evaluation_rows(table)
        return task.evaluator.evaluate_rows(rows)


def define_fixture(condition):
    @pytest.fixture(params=[v for v in VARIANTS if condition(MODELS[v[0]])], ids=lambda v: "-".join(filter(None, v)))
    def fixture(request):
        return Case(*request.param)

    return fixture


case = define_fixture(lambda model: True)
neural_case = define_fixture(lambda model: model.uses_gradients)
click_case = define_fixture(lambda model: model.task == "ctr")
