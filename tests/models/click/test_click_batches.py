import numpy as np
import pandas as pd
import pytest
import torch
from torch_geometric.data import Batch

import graphrec
from graphrec.graph import FIELD_EDGES, EdgeBlock, GraphBatch
from graphrec.loader.clicks import ClickSampler
from graphrec.models.click import MODELS
from graphrec.transforms.edge_evidence import EdgeEvidence
from graphrec.transforms.fields import gather_values
from graphrec.transforms.statistics import DatasetStatistics

ROWS = np.array([0, 11, 25, 60])  # With 0, 1, 2 and 6 earlier events.


@pytest.fixture(scope="module")
def dataset():
    """Ten users and ten items, which all have the same number of training rows."""
    rng, step = np.random.default_rng(0), np.arange(240)
    table = pd.DataFrame({"user": step % 10, "item": (step + step // 10) % 10, "step": step})
    table = table.assign(device=rng.choice(["phone", "laptop"], 240), label=rng.integers(2, size=240))
    table["split"] = np.where(step < 200, "train", "valid")
    return graphrec.build(table, items=pd.DataFrame({"item": range(10), "tags": ["a|b|c", "c"] * 5}), time="step")


def create_model(name, dataset):
    """Return an untrained model that keeps every edge, with edge features among the fields 0, 1 and 3."""
    torch.manual_seed(0)
    statistics, model_class = DatasetStatistics.from_dataset(dataset), MODELS[name]
    keys = model_class.Settings().model_dump()
    settings = model_class.defaults(statistics) | {"prune_from": 0}
    model = model_class(statistics, model_class.Settings(**{key: settings[key] for key in settings.keys() & keys}))
    model.fit(dataset)
    is_selected = np.outer([1, 1, 0, 1], [1, 1, 0, 1]) > np.eye(4)
    model.select_edges(dataset, lambda *_: EdgeEvidence(np.ones((4, 4)), is_selected))
    model.calibration.fill_(1)
    return model.eval()


@pytest.mark.parametrize("name", MODELS)
def test_model_scores_pyg_forms_and_any_history_width_equally(dataset, name):
    model, batch = create_model(name, dataset), ClickSampler(dataset).sample(ROWS)
    graphs = batch.to_pyg(), Batch.from_data_list([dataset[row] for row in ROWS])
    for other in [*map(GraphBatch.from_pyg, graphs), *(ClickSampler(dataset, n).sample(ROWS) for n in (6, 200))]:
        torch.testing.assert_close(model(other), model(batch))


@pytest.mark.parametrize("name", ["edgeselect", "wemaps", "fignn", "fm", "afm", "nfm"])
@pytest.mark.parametrize("as_edge_list", [False, True])
def test_model_deleted_batch_edge_equals_explicit_edges(dataset, name, as_edge_list):
    model, batch = create_model(name, dataset), ClickSampler(dataset).sample(ROWS)
    edges = EdgeBlock.complete(len(model.node_names))
    if name == "edgeselect":  # Make node 2 inactive.
        model.set_edge_mask(edges.mask & (torch.arange(5) != 2) & (torch.arange(5) != 2)[:, None])
    original = model(batch)
    edges.mask[0, 3] = batch[FIELD_EDGES].adjacency.mask[0, 3] = False
    if as_edge_list:
        batch[FIELD_EDGES].adjacency = batch[FIELD_EDGES].adjacency.to_edge_list(len(ROWS), 4, 4)
    torch.testing.assert_close(model(batch), model(batch, edges))
    assert (model(batch) - original).abs().max() > 1e-5
    torch.testing.assert_close(model(batch, EdgeBlock.complete(len(model.node_names))), original)


@pytest.mark.parametrize(("role", "fields"), [("user", [0]), ("item", [1, 3])])
def test_get_embeddings_equal_counts_selects_fields_by_role(dataset, role, fields):
    model = create_model("edgeselect", dataset)
    values = gather_values((dataset.nodes[role].codes, getattr(dataset.events, role)[ROWS]))
    expected = model.get_field_embeddings(ClickSampler(dataset).sample(ROWS))[:, fields].flatten(1)
    torch.testing.assert_close(model.get_embeddings(role, values), expected)


@pytest.mark.parametrize("setting", [{"history": 8}, {"profiles": True}], ids=str)
def test_train_setting_without_its_roles_raises(setting):
    table = pd.DataFrame({"city": [*"abc"] * 20, "label": [0, 1] * 30})
    with pytest.raises(graphrec.InputError, match=next(iter(setting))):
        graphrec.train(table, **setting)
