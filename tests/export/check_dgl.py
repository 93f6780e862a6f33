"""The checks that need DGL. test_dgl.py runs this file in DGL's environment, in a directory that it has prepared."""

import runpy
from pathlib import Path

import dgl
import torch
from torch_geometric.data import Data, HeteroData

conversions = runpy.run_path("graphrec_dgl.py")
to_dgl, from_dgl = conversions["to_dgl"], conversions["from_dgl"]


def to_nested_dict(data):
    for store in data.node_stores:
        store.num_nodes = store.num_nodes
    items = data.to_dict().items()
    if isinstance(data, HeteroData):
        return dict(items)
    return {key: to_nested_dict(value) if isinstance(value, HeteroData) else value for key, value in items}


def check_round_trip(data):
    graph = to_dgl(data)
    assert (graph.num_nodes(), graph.num_edges()) == (data.num_nodes, data.num_edges)
    actual, expected = (drop_non_tensors(to_nested_dict(each)) for each in (from_dgl(graph), data))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def drop_non_tensors(values):
    kept = {key: v for key, v in values.items() if key == "num_nodes" or isinstance(v, dict | torch.Tensor)}
    kept = {key: drop_non_tensors(v) if isinstance(v, dict) else v for key, v in kept.items()}
    return {key: v for key, v in kept.items() if not isinstance(v, dict) or v}


def check_attributes(actual, expected):
    for name, tensor in expected.items():
        padded = torch.zeros_like(actual[name])
        padded[tuple(map(slice, tensor.shape))] = tensor.nan_to_num(0, torch.inf, -torch.inf)
        if f"{name}_is_nan" in actual:
            assert actual[f"{name}_is_nan"].sum() == tensor.isnan().sum()
        assert actual[name].is_floating_point() == tensor.is_floating_point(), name
        torch.testing.assert_close(actual[name], padded, rtol=0, atol=0)


def check_export(directory, graphs):
    loaded = dgl.data.CSVDataset(str(directory), verbose=False)
    assert len(loaded) == len(graphs)
    for index, (actual, expected) in enumerate(zip(loaded.graphs, map(to_dgl, graphs), strict=True)):
        assert actual.num_nodes() == expected.num_nodes()
        assert actual.num_edges() == (expected.num_edges() or 2 * bool(expected.num_nodes()))
        for node_type in filter(expected.num_nodes, expected.ntypes):
            check_attributes(actual.nodes[node_type].data, expected.nodes[node_type].data)
        for edge_type in filter(expected.num_edges, expected.canonical_etypes):
            torch.testing.assert_close(actual.edges(etype=edge_type), expected.edges(etype=edge_type))
            check_attributes(actual.edges[edge_type].data, expected.edges[edge_type].data)
        if "y" in expected.graph_data:
            check_attributes({"y": loaded.data["y"][index]}, {"y": expected.graph_data["y"].flatten()})
    if "history" in graphs[0]:
        check_export(directory / "history", [data.history for data in graphs])


def check_message_passing():
    graph = to_dgl(Data(x=torch.arange(4.0), edge_index=(~torch.eye(4, dtype=torch.bool)).nonzero().T))
    graph.update_all(dgl.function.copy_u("x", "message"), dgl.function.sum("message", "total"))
    assert from_dgl(graph).total.tolist() == [6, 5, 4, 3]


if __name__ == "__main__":
    check_message_passing()
    for name, graphs in torch.load("cases.pt", weights_only=False).items():
        check_export(Path(name), graphs)
        for data in graphs:
            check_round_trip(data)
        print(name)
