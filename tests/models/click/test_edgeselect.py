import itertools

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import graphrec
from graphrec.callbacks import edge_selection
from graphrec.demo.ctr import random_fields
from graphrec.nn import EdgeBlock
from graphrec.transforms.edge_evidence import EdgeEvidence


@pytest.fixture(scope="module")
def planted():
    example = random_fields(num_fields=8, num_pairs=3, rows=16_000, seed=5)
    return example, graphrec.train(example.table, dim=8, batch_size=256, epochs=3)


def get_kept_pairs(model):
    return {(model.node_names[a], model.node_names[b]) for a, b in model.get_kept_mask().triu().nonzero().tolist()}


def test_edgeselect_planted_pairs_are_kept_with_near_optimal_auc(planted):
    example, run = planted
    assert get_kept_pairs(run.model) == set(example.planted)
    test_rows = example.table.iloc[np.flatnonzero(graphrec.build(example.table).events.split == 2)]
    assert run.metrics["auc"] > roc_auc_score(test_rows["clicked"], example.probability[test_rows.index]) - 0.02


@pytest.fixture(scope="module", params=[{}, {"similarity": True, "attention": "sigmoid", "update": "gru"}], ids=str)
def pruned(request, planted):
    """A run with the components f0-f1-f2 and f3-f4, and three isolated fields."""
    pairs = np.zeros((8, 8), bool)
    pairs[[0, 1, 3], [1, 2, 4]] = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(edge_selection, "find_evidence", lambda *_: EdgeEvidence(np.ones((8, 8)), pairs | pairs.T))
        return graphrec.train(planted[0].table[:2000], epochs=1, dim=8, batch_size=128, **request.param)


def test_edgeselect_deleting_pruned_edges_changes_no_score(pruned):
    batch, model = pruned.task.sampler.sample(np.arange(20)), pruned.model
    only_kept = EdgeBlock(model.get_kept_mask()).to_edge_list(20, 8, 8)
    assert only_kept.edge_index.size(1) == 20 * 6
    torch.testing.assert_close(model(batch, only_kept), model(batch, EdgeBlock.complete(8)))
    torch.testing.assert_close(model(batch, only_kept), model(batch))


def test_edgeselect_disconnected_fields_do_not_interact(pruned):
    graph = nx.from_numpy_array(pruned.model.get_kept_mask().numpy())
    for a, b in itertools.combinations(range(8), 2):
        rows = pd.DataFrame("v0", range(4), pruned.model.node_names)
        rows[f"f{a}"], rows[f"f{b}"] = ["v1", "v1", "v2", "v2"], ["v1", "v2", "v1", "v2"]
        logit = torch.tensor(pruned.predict(rows)["score"].to_numpy()).logit()
        interaction = abs(float(logit[0] - logit[1] - logit[2] + logit[3]))
        assert interaction < 1e-5 if not nx.has_path(graph, a, b) else interaction > 1e-5 or not graph.has_edge(a, b)


@pytest.mark.parametrize("seed", range(3))
def test_edgeselect_xor_label_keeps_only_its_pair(seed):
    table = pd.DataFrame(np.random.default_rng(seed).choice(["x", "y"], (2000, 5)), columns=[*"nAoBp"])
    run = graphrec.train(table.assign(label=table["A"] != table["B"]), seed=seed, epochs=2, dim=8)
    assert get_kept_pairs(run.model) == {("A", "B")}
    assert run.metrics["auc"] == 1


@pytest.mark.parametrize("model", ["edgeselect", "wemaps"])
def test_history_predicts_autocorrelated_labels_but_not_tied_events(model):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": np.arange(4000) // 40, "item": rng.integers(20, size=4000)})
    streaks = table.assign(step=np.arange(4000) % 40, label=(rng.random(4000) < 0.1).cumsum() % 2)
    settings = {"model": model, "epochs": 3, "dim": 8, "batch_size": 64}
    assert graphrec.train(streaks, **settings).metrics["auc"] > 0.8
    tied = table.assign(step=np.arange(4000) % 40 // 4, label=rng.integers(2, size=1000).repeat(4))
    assert graphrec.train(tied, **settings).metrics["auc"] < 0.65


def test_kept_pairs_do_not_depend_on_how_training_ends(planted):
    assert get_kept_pairs(graphrec.train(planted[0].table, dim=8, epochs=1).model) == set(planted[0].planted)
