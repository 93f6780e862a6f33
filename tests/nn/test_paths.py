import pytest
import torch
from scipy.sparse import csr_array

from graphrec.graph import CSRAdjacency, EdgeList
from graphrec.nn import PathAggregation

QUERY_EDGES = torch.tensor([[0, 0, 1, 2, 7], [0, 0, 0, 1, 1]])  # Source 7 is outside the fitted graph.


@pytest.mark.parametrize("requires_grad", [False, True], ids=["fused", "propagate"])
def test_path_aggregation_matches_hand_computed_sums(requires_grad):
    adjacency = CSRAdjacency().set_matrix(csr_array([[1.0, 2], [0, 3], [4, 0]]))
    weight = torch.tensor([1.0, 2, 10, 5, 9], requires_grad=requires_grad)
    assert PathAggregation()(EdgeList(QUERY_EDGES, 3, weight), adjacency).tolist() == [[3, 36], [20, 0], [0, 0]]


def test_path_aggregation_plain_edge_index_counts_paths():
    assert PathAggregation()(QUERY_EDGES, torch.tensor([[0, 1, 2], [1, 1, 0]])).tolist() == [[0, 3], [1, 0]]
