import numpy as np
import pytest
import torch
from torch_geometric.data import Batch
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

import graphrec
from graphrec.demo.ctr import random_fields
from graphrec.export.pyg import OnEdgeList
from graphrec.graph import EdgeBlock
from graphrec.models import MODELS
from graphrec.models.click.base import ClickModel, FieldStates, on_graphs
from graphrec.nn import NodeReadout, PyGConv

EXPLAINER_CONFIG = {"mode": "regression", "task_level": "graph", "return_type": "raw"}


class Sage(ClickModel):
    def __init__(self, statistics, config):
        super().__init__(statistics, config)
        self.states = FieldStates(statistics, config)
        self.conv = PyGConv(SAGEConv(config.dim, config.dim))
        self.readout = NodeReadout(len(self.fields), config.dim)

    def interactions(self, batch, edges):
        x, readout_edges = on_graphs(self.states(batch), edges)
        return self.readout(x * self.conv(x, edges), readout_edges)


@pytest.fixture(scope="module", params=["history", "no history", "sage"])
def any_run(request, dataset):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(MODELS, "sage", Sage)
        settings = {"history": 4 * (request.param == "history"), "prune_from": 0}
        return graphrec.train(dataset, epochs=1, dim=8, **({"model": "sage"} if request.param == "sage" else settings))


def test_on_edge_list_pyg_batch_equals_predict(any_run, dataset, clicks):
    rows = [0, 15, 300, 599]
    batch = Batch.from_data_list([dataset[row] for row in rows])
    scores = OnEdgeList(any_run.model, dataset)(batch.x, batch.edge_index, batch.history).sigmoid()
    assert scores.tolist() == pytest.approx(any_run.predict(clicks[0].iloc[rows])["score"].tolist(), abs=1e-5)


@pytest.mark.parametrize("num_graphs", [1, 2])
def test_gnn_explainer_masks_every_field_edge(any_run, dataset, num_graphs):
    graph = dataset[50] if num_graphs == 1 else Batch.from_data_list([dataset[0], dataset[50]])
    model = OnEdgeList(any_run.model, dataset)
    explainer = Explainer(model, GNNExplainer(epochs=3), "model", EXPLAINER_CONFIG, edge_mask_type="object")
    assert explainer(graph.x, graph.edge_index, history=graph.history).edge_mask.count_nonzero() == 12 * num_graphs
    assert not any_run.model.training


def test_on_edge_list_zero_mask_equals_deleted_edge(run, dataset):
    model, graph, mask = OnEdgeList(run.model, dataset), dataset[50], torch.arange(12) % 2 == 0
    original, deleted = (model(graph.x, graph.edge_index[:, x], graph.history).item() for x in (slice(None), mask))
    set_masks(model, mask.float(), graph.edge_index, apply_sigmoid=False)
    masked = model(graph.x, graph.edge_index, graph.history).item()
    clear_masks(model)
    assert masked == pytest.approx(deleted, abs=1e-6) != original


def test_on_edge_list_missing_history_raises(run, dataset):
    with pytest.raises(graphrec.InputError, match="`history`"):
        OnEdgeList(run.model, dataset)(dataset[0].x, dataset[0].edge_index)


def test_on_edge_list_clicks_only_model_requires_its_own_sampler(dataset):
    run = graphrec.train(dataset, model="wemaps", outcomes=False, epochs=1, dim=4)
    model, graph, batch = OnEdgeList(run.model, dataset), dataset[300], run.task.sampler.sample(np.array([300]))
    with pytest.raises(graphrec.InputError, match="sampler"):
        model(graph.x, graph.edge_index, graph.history)
    graph = batch.to_pyg()
    torch.testing.assert_close(model(graph.x, graph.edge_index, graph.history), run.model(batch))


@pytest.mark.parametrize("conv_class", [SAGEConv, GCNConv, GATConv])
def test_pyg_conv_edge_weights_equal_pyg_edge_mask(conv_class):
    torch.manual_seed(0)
    conv, x, edges = conv_class(4, 3), torch.randn(2, 5, 4), EdgeBlock.complete(5)
    edges.weight = torch.rand(2, 5, 5)
    edge_list = edges.to_edge_list(2, 5, 5)
    set_masks(conv, edge_list.weight, edge_list.edge_index, apply_sigmoid=False)
    expected = conv(x.flatten(0, 1), edge_list.edge_index)
    clear_masks(conv)
    torch.testing.assert_close(PyGConv(conv)(x, edges).flatten(0, 1), expected)


def test_click_model_with_sage_conv_learns_planted_interaction(monkeypatch):
    monkeypatch.setitem(MODELS, "sage", Sage)
    dataset = graphrec.build(random_fields(num_fields=3, num_pairs=2, rows=6000, seed=0).table)
    run = graphrec.train(dataset, model="sage", epochs=4, dim=16, batch_size=128)
    assert run.metrics["auc"] > graphrec.train(dataset, model="lr", epochs=4, batch_size=128).metrics["auc"] + 0.05
