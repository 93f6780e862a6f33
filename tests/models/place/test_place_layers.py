import math

import pytest
import torch

from graphrec.nn import EdgeBlock
from graphrec.nn.conv.visits import CandidateMatching, TransposedEdgeBlock, VisitScore


def test_candidate_matching_returns_attended_mean_of_matches():
    layer = CandidateMatching(1)
    layer.load_state_dict({"key.weight": torch.ones(1, 1), "key.bias": torch.zeros(1)})
    history, candidate = torch.tensor([[[0.0], [math.log(3)]]]), torch.ones(1, 1, 1)
    assert layer(history, candidate, TransposedEdgeBlock(), torch.ones(1)).item() == pytest.approx(
        1 + 0.75 * math.log(3)
    )


@pytest.mark.parametrize("masked", [False, True])
def test_candidate_matching_on_every_adjacency_is_equal(masked):
    torch.manual_seed(0)
    layer, bias = CandidateMatching(4), torch.randn(2, 5, 3)
    history, candidate = torch.randn(2, 3, 4, requires_grad=True), torch.randn(2, 5, 4, requires_grad=True)
    has_edge = torch.rand(2, 5, 3) < (0.6 if masked else 1)
    mask = has_edge if masked else None
    scores = [layer(history, candidate, block(mask), bias).flatten() for block in (EdgeBlock, TransposedEdgeBlock)]
    edge_index = EdgeBlock(mask).to_edge_list(2, 5, 3).edge_index
    scores.append(layer(history.flatten(0, 1), candidate.flatten(0, 1), edge_index, bias[has_edge]))
    results = [(score, torch.autograd.grad(score.square().sum(), [history, candidate])) for score in scores]
    for result in results[1:]:
        torch.testing.assert_close(result, results[0])


def test_visit_score_with_half_probability_equals_duplicated_visit():
    torch.manual_seed(0)
    layer, inputs, state = VisitScore(2, 3, 4, 8), [torch.rand(2, size) for size in (2, 3, 4)], torch.randn(1, 4)
    sampled = layer(*inputs, state, torch.tensor([[0, 1], [0, 0]]), torch.tensor([1, 0.5]).log())
    expected = layer(*(x[[0, 1, 1]] for x in inputs), state, torch.tensor([[0, 1, 2], [0, 0, 0]]), torch.zeros(3))
    torch.testing.assert_close(sampled, expected[:2])
