import itertools

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.demo import example
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.nn import EdgeBlock
from graphrec.nn.conv.sequence import AttributeProducts, GapAttention
from graphrec.nn.conv.transitions import TransitionConv
from graphrec.transforms.transitions import count_transitions


def test_fcan_with_crossing_beats_concatenation():
    generated = example("next-item", rows=8000)
    dataset = graphrec.build(generated.table, **generated.options)
    full, ablated = (graphrec.train(dataset, epochs=4, dim=32, crossing=crossing).metrics for crossing in (True, False))
    assert full["ndcg@10"] > 1.05 * ablated["ndcg@10"]


def test_transition_scores_equal_hand_computed_values():
    user, item = np.array([1, 1, 1, 2, 2, 2, 3, 3]), np.array([0, 1, 2, 0, 1, 2, 1, 0])
    layer = TransitionConv()
    layer.adjacency.set_matrix(count_transitions(SequenceIndex(user, np.arange(8), item, np.ones(8, bool))))
    layer.scale.fill_(2)
    # Items a and b have 3 rows and c has 2. Two users have a, b, c. Only one has b, a, which gives no edge.
    a_b, a_c, b_c = 2 / 6, 1 / 30**0.5, 2 / 30**0.5
    edge_index = torch.tensor([[0, 1, 2, 2], [0, 0, 0, 1]])
    scores = layer(torch.ones(2, 4), torch.tensor([3, 0, 1]), edge_index, torch.tensor([2, 1, 0, 0]))
    expected = 1 + 2 * np.log1p(30 * np.array([[0, 0.6 * a_b, 0.6 * a_c + b_c, 0], [0, 0, b_c, 0]]))
    np.testing.assert_allclose(scores, expected, rtol=1e-5)


def test_count_transitions_within_an_instant_are_absent():
    sequences = SequenceIndex(np.arange(8) // 4, np.array([0, 0, 1, 1] * 2), np.arange(8) % 4, np.ones(8, bool))
    assert np.argwhere(count_transitions(sequences).toarray()).tolist() == [[0, 2], [0, 3], [1, 2], [1, 3]]


@pytest.mark.parametrize("layer_name", ["products", "gap_attention"])
def test_layer_on_edge_index_equals_dense_adjacency(layer_name):
    torch.manual_seed(0)
    x, block, gap = torch.randn(2, 3, 4), EdgeBlock.complete(3), torch.randint(9, (2, 3, 3))
    layer, gaps = (AttributeProducts(3, 4), []) if layer_name == "products" else (GapAttention(4, 2), [gap])
    for parameter in layer.parameters():
        parameter.data.normal_()
    actual = layer(x.flatten(0, 1), block.to_edge_list(2, 3, 3).edge_index, *(g[:, block.mask].flatten() for g in gaps))
    torch.testing.assert_close(actual, layer(x, block, *gaps).view(-1, 4))


def test_get_attention_sums_to_one_over_each_history():
    generated = example("next-item", rows=400)
    task = graphrec.train(generated.table, **generated.options, epochs=1, dim=4).task
    rows = task.evaluator.test_rows
    (attributes,), (sequences,) = task.model.get_attention(task.sampler.sample(rows))
    torch.testing.assert_close(attributes.sum(1), torch.ones(len(attributes)))
    torch.testing.assert_close(sequences.sum(2), torch.ones(len(attributes), len(rows)))
    assert (sequences[0] > 0).sum(1).tolist() == task.sampler.get_queries(rows).history.lengths.tolist()


def test_fcan_with_planted_successors_selects_transitions():
    rng = np.random.default_rng(0)
    successor, starts = rng.permutation(300), rng.integers(300, size=400)
    walks = np.column_stack(list(itertools.accumulate(range(4), lambda item, _: successor[item], initial=starts)))
    table = pd.DataFrame({"user": np.arange(400).repeat(5), "item": walks.ravel()})
    counted, plain = (graphrec.train(table, epochs=1, dim=4, transitions=on) for on in (True, False))
    assert counted.metrics["hr@10"] > 0.2 + plain.metrics["hr@10"]
