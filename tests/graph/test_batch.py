import numpy as np
import pytest
import torch
from scipy.sparse import random_array
from torch_geometric.data import Batch, Data

from graphrec.graph import (
    FIELD,
    FIELD_EDGES,
    CSRAdjacency,
    EdgeBlock,
    EdgeList,
    EdgeLookup,
    EdgeStore,
    FieldValues,
    GraphBatch,
    NodeStore,
)
from graphrec.nn import WeightedAggregation

IS, INFORMS, FOLLOWS = ("item", "is", "event"), ("event", "informs", "query"), ("item", "follows", "item")


def create_batch(lengths, with_fields):
    """Return graphs with histories of these lengths. Graph `n` depends on `lengths[n]` alone."""
    lengths, count = torch.tensor(lengths), len(lengths)
    mask, position = torch.arange(3) < lengths[:, None], torch.arange(3).expand(count, 3)
    values = FieldValues(3 + lengths[:, None], [torch.where(torch.arange(4) <= lengths[:, None], 5, 0)])
    nodes = {
        "item": NodeStore(count, values=values),
        "event": NodeStore(count, 3, mask=mask, age=position + 1.0),
        "query": NodeStore(count, 1),
    }
    edges = {
        IS: EdgeStore(EdgeLookup(torch.arange(count)[:, None].expand(count, 3))),
        INFORMS: EdgeStore(EdgeBlock(mask[:, None]), gap=position[:, None] * 2.0),
        FOLLOWS: EdgeStore(EdgeList.from_index(torch.arange(count), count), strength=lengths.float()),
    }
    if with_fields:
        nodes[FIELD] = NodeStore(count, 2, values=values, offset=torch.tensor([0, 10]).expand(count, 2))
        edges[FIELD_EDGES] = EdgeStore(EdgeBlock.complete(2))
    return GraphBatch(count, nodes, edges, y=lengths.float())


def get_content(batch):
    mask = batch["event"].mask
    content = [batch.y, mask, batch["event"].age * mask, batch[IS].adjacency.index * mask, batch[FOLLOWS].strength]
    content += [batch[INFORMS].gap * batch[INFORMS].adjacency.mask, batch[FOLLOWS].adjacency.edge_index]
    return [*content, *(batch[name].values.to_coo() for name in ("item", FIELD) if name in batch)]


@pytest.mark.parametrize("with_fields", [False, True])
@pytest.mark.parametrize("lengths", [[0], [2], [0, 3, 1, 0]])
def test_pyg_round_trip_and_collation_lose_nothing(lengths, with_fields):
    batch = create_batch(lengths, with_fields)
    collated = Batch.from_data_list([create_batch([length], with_fields).to_pyg(4) for length in lengths])
    for data in (batch.to_pyg(), collated):
        torch.testing.assert_close(get_content(GraphBatch.from_pyg(data)), get_content(batch))


def test_to_pyg_field_graph_matches_hand_computed_values():
    graph = create_batch([1], with_fields=True).to_pyg(3)
    assert isinstance(graph, Data) and graph.validate() and graph.history.validate()
    assert graph.x.tolist() == [[4, 0, 0], [15, 15, 0]]
    assert graph.edge_index.tolist() == [[0, 1], [1, 0]]
    assert graph.history["event"].age.tolist() == [1]


def test_from_pyg_unpacks_packed_rows():
    graph = torch.tensor([[2, 2, 0], [1, -1, -1]])
    nodes = {"event": NodeStore(2, 3, batch=graph, time=torch.tensor([[1, 2, 3], [4, 9, 9]]))}
    packed = GraphBatch(3, nodes, {("event", "precedes", "event"): EdgeStore(EdgeBlock.causal(graph))})
    unpacked = GraphBatch.from_pyg(packed.to_pyg())
    assert unpacked["event"].time.tolist() == [[3, 0, 0], [4, 0, 0], [1, 2, 0]]
    assert unpacked["event", "precedes", "event"].adjacency.mask.sum((1, 2)).tolist() == [1, 1, 3]


def test_csr_out_edges_match_sparse_product():
    matrix = random_array((6, 4), density=0.5, rng=0)
    source, group, weight = torch.tensor([0, 5, 5, 2, 9]), torch.tensor([0, 0, 1, 1, 2]), torch.rand(5, 1)
    edges = CSRAdjacency().set_matrix(matrix).get_out_edges(source, group, 3)
    queries = np.zeros((3, 10))
    queries[group, source] = weight[:, 0]
    np.testing.assert_allclose(WeightedAggregation()(weight, edges).view(3, 4), queries[:, :6] @ matrix, rtol=1e-5)
