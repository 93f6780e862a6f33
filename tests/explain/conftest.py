import numpy as np
import pandas as pd
import pytest

import graphrec
from graphrec.demo import example
from graphrec.explain.figure import NotebookFigure

SPECIAL_NAMES = ["score", "index", "edge_index", "性别", "<b>x</b>", "$a$", "=1+1", "</script><i>"]


def generate_xor_table(names, seed=0, rows=3000):
    """The label is the noisy xor of the last two columns."""
    rng = np.random.default_rng(seed)
    bits = rng.integers(2, size=(rows, len(names)))
    label = bits[:, -1] ^ bits[:, -2] ^ (rng.random(rows) < 0.05)
    return pd.DataFrame(np.array(["=no()", "<u>yes</u>"])[bits], columns=names).assign(label=label)


@pytest.fixture
def small_samples(monkeypatch):
    """For tests that read neither an interval nor a main effect."""
    monkeypatch.setattr("graphrec.evaluation.contributions.NUM_BACKGROUND_ROWS", 64)
    monkeypatch.setattr("graphrec.evaluation.intervals.NUM_REPLICATES", 4)


@pytest.fixture(scope="session")
def generate_xor():
    return generate_xor_table


@pytest.fixture(scope="session")
def names():
    return SPECIAL_NAMES


@pytest.fixture(scope="session")
def run():
    return graphrec.train(generate_xor_table(SPECIAL_NAMES), epochs=2, dim=8, batch_size=128)


@pytest.fixture(scope="session")
def explanation(run):
    return run.explain(row=3)


@pytest.fixture(scope="session")
def saved(explanation, tmp_path_factory):
    """Only `edges` is rendered as PNG and PDF; tests/test_docs.py renders every figure."""
    directory, render = tmp_path_factory.mktemp("explanation") / "out", NotebookFigure.render

    def render_selected(figure, suffix):
        return render(figure, suffix) if suffix == "svg" or figure is explanation.figures["edges"] else b""

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(NotebookFigure, "render", render_selected)
        explanation.save(directory)
    return directory


@pytest.fixture(scope="session")
def wide_explanation():
    """24 fields, of which the first six keep their edges. One pruned and two kept pairs are confirmed."""
    names = [
        f"{word}_of_the_{noun}"
        for word in ("color", "shape", "style", "grade")
        for noun in ["banner", "page", "offer", "button", "headline", "layout"]
    ]
    run = graphrec.train(generate_xor_table(names[::-1], rows=600), epochs=1, dim=4, batch_size=256, prune_from=0)
    mask, q_values = run.model.get_kept_mask(), run.model.get_kept_mask().new_ones(24, 24).double()
    mask[6:] = mask[:, 6:] = False
    run.model.set_edge_mask(mask)
    for a, b, q_value in [(0, 1, 1e-6), (2, 3, 0.05), (4, 5, 0.2), (7, 8, 0.01)]:
        q_values[a, b] = q_values[b, a] = q_value
    run.model.get_edge_evidence = lambda: q_values
    return run.explain(row=0)


@pytest.fixture(scope="session")
def labels_run(names):
    """Each label is the noisy xor of its own pair of fields, and `<i>like` is not observed in every third row."""
    table = generate_xor_table(names[2:], rows=1200)
    like = (table[names[2]] != table[names[3]]) ^ (np.arange(1200) % 20 == 0)
    table["<i>like"] = like.astype(float).mask(np.arange(1200) % 3 == 0)
    return graphrec.train(table, labels=["label", "<i>like"], epochs=1, dim=4, batch_size=256)


@pytest.fixture(scope="session")
def labels_explanation(labels_run):
    return labels_run.explain(row=0, label="<i>like")


@pytest.fixture(scope="session")
def sequence_runs():
    """Task -> its table and a run of its default model."""
    datasets = {task: example(task, rows=600) for task in ("next-item", "next-place")}
    return {
        task: (x.table, graphrec.train(x.table, **x.options, epochs=1, dim=8, layers=2)) for task, x in datasets.items()
    }


@pytest.fixture(scope="session")
def sequence_explanations(sequence_runs):
    return {task: run.explain(row=2) for task, (_, run) in sequence_runs.items()}
