import math

import pytest
import torch
from scipy.sparse import csr_array
from torch_geometric.nn import MessagePassing

from graphrec import nn
from graphrec.graph import CSRAdjacency, FieldValues, RaggedCodes
from graphrec.nn.dense import multiply_by_field, sample_dropout_mask

BATCH, NODES, DIM = 3, 5, 4


def create_layer(name):
    """Return a layer, and a function that calls it on node values `x`, `y` and edge values `e`."""
    return {
        "selection": lambda: (nn.EdgeSelection(NODES, DIM, 0.6), lambda f, x, y, e, edges: f(x, edges)),
        "selection-paper": lambda: (
            nn.EdgeSelection(NODES, DIM, 0.2, "softmax"),
            lambda f, x, y, e, edges: f(x, edges, y),
        ),
        "selection-static": lambda: (nn.EdgeSelection(NODES, DIM, 0.6, "none"), lambda f, x, y, e, edges: f(x, edges)),
        "selection-factorized": lambda: (
            nn.EdgeSelection(NODES, DIM, 0.6, "factorized"),
            lambda f, x, y, e, edges: f(x, edges),
        ),
        "pair-score": lambda: (nn.PairScore(DIM), lambda f, x, y, e, edges: f(x, edges)),
        "similarity": lambda: (nn.SimilarityAttention(), lambda f, x, y, e, edges: f(x, edges, e > 0)),
        "update": lambda: (nn.GatedUpdate(DIM), lambda f, x, y, e, edges: f(x, y, edges)),
        "readout": lambda: (nn.NodeReadout(NODES, DIM), lambda f, x, y, e, edges: f(x, edges)),
        "sum": lambda: (nn.WeightedAggregation(), lambda f, x, y, e, edges: f(x, edges, e)),
        "mean": lambda: (nn.WeightedAggregation(mean=True), lambda f, x, y, e, edges: f(x, edges)),
        "attention": lambda: (nn.GraphAttention(DIM, 2), lambda f, x, y, e, edges: f(x, edges)),
        "attention-bias": lambda: (nn.GraphAttention(DIM, 2), lambda f, x, y, e, edges: f(x, edges, e)),
        "cross": lambda: (nn.CrossAttention(DIM, 2), lambda f, x, y, e, edges: f(x, y, edges, e)),
        "cross-mlp": lambda: (nn.CrossAttention(DIM, 2, "mlp"), lambda f, x, y, e, edges: f(x, y, edges)),
    }[name]()


LAYERS = "selection selection-paper selection-static similarity update readout sum mean attention attention-bias cross"


def create_block(layout):
    if layout == "all":
        return nn.EdgeBlock(torch.ones(NODES, NODES, dtype=torch.bool))
    if layout == "complete":
        return nn.EdgeBlock.complete(NODES)
    if layout == "causal":
        return nn.EdgeBlock.causal(torch.tensor([[0, 0, 0, 1, 1], [2, 2, 2, 2, 2], [3, 4, 4, -1, -1]]))
    mask = torch.rand(BATCH, NODES, NODES) < 0.5
    mask[0, 0] = False  # An isolated target.
    return nn.EdgeBlock(mask, torch.rand(mask.shape, dtype=torch.float64) if layout == "weighted" else None)


@pytest.mark.parametrize("layout", ["all", "complete", "causal", "ragged", "weighted"])
@pytest.mark.parametrize("name", [*LAYERS.split(), "cross-mlp", "selection-factorized"])
def test_layer_dense_and_coo_give_equal_outputs_and_gradients(name, layout):
    torch.manual_seed(0)
    layer, call = create_layer(name)
    assert isinstance(layer.double(), MessagePassing)
    if isinstance(layer, nn.EdgeSelection):
        for parameter in layer.parameters():
            parameter.data.uniform_(-0.5, 1.5)
    x, y = (torch.randn(BATCH, NODES, DIM, dtype=torch.float64, requires_grad=True) for _ in range(2))
    e = torch.randn(BATCH, NODES, NODES, dtype=torch.float64, requires_grad=True)
    edges = create_block(layout)
    mask = torch.ones_like(e, dtype=torch.bool) if edges.mask is None else edges.mask.expand_as(e)
    on_block = call(layer, x, y, e, edges).flatten()
    on_list = call(layer, x.flatten(0, 1), y.flatten(0, 1), e[mask], edges.to_edge_list(BATCH, NODES, NODES)).flatten()
    torch.testing.assert_close(on_block, on_list)
    direction, inputs = torch.randn_like(on_block), [x, y, e, *layer.parameters()]
    gradients = [torch.autograd.grad(out @ direction, inputs, materialize_grads=True) for out in (on_block, on_list)]
    torch.testing.assert_close(*gradients)
    assert gradients[0][0].abs().sum() > 0


@pytest.mark.parametrize("name", [*LAYERS.split(), "cross-mlp", "pair-score"])
def test_layer_accepts_edge_index_and_csr(name):
    torch.manual_seed(0)
    layer, call = create_layer(name)
    matrix = (torch.rand(2 * NODES, 2 * NODES) < 0.5) | torch.eye(2 * NODES, dtype=torch.bool)
    edge_index = matrix.nonzero().T
    inputs = (layer, *torch.randn(2, 2 * NODES, DIM), torch.randn(edge_index.size(1)))
    expected = call(*inputs, nn.EdgeList(edge_index, 2 * NODES))
    torch.testing.assert_close(call(*inputs, edge_index), expected)
    torch.testing.assert_close(call(*inputs, CSRAdjacency().set_matrix(csr_array(matrix.numpy()))), expected)


@pytest.mark.parametrize("name", [*LAYERS.split(), "cross-mlp", "pair-score"])
def test_reset_parameters_reinitializes_every_parameter(name):
    layer = create_layer(name)[0]
    for parameter in layer.parameters():
        parameter.data.fill_(torch.nan)
    layer.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in layer.parameters())


def test_edge_selection_matches_hand_computed_values():
    layer = nn.EdgeSelection(3, 1, threshold=0.5, attention="none")
    layer.transform.weight.data = torch.tensor([1.0, 2.0, 3.0]).view(1, 3, 1, 1)
    layer.alpha.data = torch.tensor([[0, 2.0, 0.4], [1.0, 0, 1.0], [0.4, 1.0, 0]])  # gates: 0-1 is 1, 1-2 is 0.5
    out = layer(torch.tensor([[[1.0], [10.0], [100.0]]]), nn.EdgeBlock.complete(3))
    torch.testing.assert_close(out.flatten(), torch.tensor([20.0, 1 + 150, 10]) / math.sqrt(3))


def test_edge_selection_factorized_starts_static_and_applies_its_association():
    layer, x, edges = (
        nn.EdgeSelection(NODES, DIM, 0.0, "factorized"),
        torch.randn(BATCH, NODES, DIM),
        create_block("ragged"),
    )
    assert layer.get_association(x, edges).unique().tolist() == pytest.approx([NODES**-0.5])
    layer.score.projection.weight.data.normal_()
    torch.testing.assert_close(layer(x, edges), (layer.get_association(x, edges) * edges.mask) @ layer.transform(x))


def test_edge_selection_softmax_cuts_weighted_entries():
    layer = nn.EdgeSelection(3, 1, threshold=0.3, attention="softmax")
    layer.score.projection.weight.data.zero_()  # each of two neighbors gets 0.5
    layer.alpha.data = torch.tensor([[1.0, 1.0, 0.5], [-2.0, 1.0, 0.8], [1.0, 1.0, 1.0]])
    edges = nn.EdgeBlock.complete(3)
    expected = torch.tensor([[[0, 0.5, 0], [0, 0, 0.4], [0.5, 0.5, 0]]])
    torch.testing.assert_close(layer.get_association(torch.randn(1, 3, 1), edges), expected)


def test_similarity_attention_is_a_softmax_of_negative_cosines():
    x = torch.randn(2, 4, 3)
    cosine = torch.cosine_similarity(x.unsqueeze(1), x.unsqueeze(2), dim=-1)
    torch.testing.assert_close(nn.SimilarityAttention()(x, nn.EdgeBlock.complete(4)), (-cosine).softmax(-1) @ x)


@pytest.mark.parametrize("training", [False, True])
def test_detached_similarity_attention_is_a_constant_in_training_only(training):
    x = torch.randn(2, 4, 3, requires_grad=True)
    attention = (-torch.cosine_similarity(x.unsqueeze(1), x.unsqueeze(2), dim=-1)).softmax(-1)
    expected = (attention.detach() if training else attention) @ x
    actual = nn.SimilarityAttention(detach_attention=True).train(training)(x, nn.EdgeBlock.complete(4))
    torch.testing.assert_close(*(torch.autograd.grad(out.square().sum(), x) for out in (actual, expected)))


def test_gated_update_matches_gru_cell():
    layer, cell = nn.GatedUpdate(DIM), torch.nn.GRUCell(DIM, DIM)
    cell.weight_ih.data, cell.weight_hh.data = (w.mT.flatten(0, 1) for w in (layer.message_weight, layer.state_weight))
    cell.bias_ih.data, cell.bias_hh.data = layer.bias.flatten(), torch.zeros(3 * DIM)
    nodes, upstream = torch.randn(2, BATCH, NODES, DIM, requires_grad=True), torch.randn(BATCH * NODES, DIM)
    actual, reference = layer(*nodes).flatten(0, 1), cell(*nodes.flatten(1, 2))
    torch.testing.assert_close(actual, reference)
    to_nodes, *to_weights, to_bias = torch.autograd.grad(actual, [nodes, *layer.parameters()], upstream)
    expected = torch.autograd.grad(reference, [nodes, cell.weight_ih, cell.weight_hh, cell.bias_ih], upstream)
    torch.testing.assert_close((to_nodes, *(w.mT.flatten(0, 1) for w in to_weights), to_bias.flatten()), expected)


def test_graph_attention_matches_multihead_attention():
    layer, reference = nn.GraphAttention(DIM, 2), torch.nn.MultiheadAttention(DIM, 2, bias=False, batch_first=True)
    reference.in_proj_weight.data = torch.cat([layer.query.weight, layer.key.weight, layer.value.weight])
    reference.out_proj.weight.data = torch.eye(DIM)
    x, edges = torch.randn(BATCH, NODES, DIM), nn.EdgeBlock.causal(torch.zeros(BATCH, NODES))
    torch.testing.assert_close(layer(x, edges), reference(x, x, x, attn_mask=~edges.mask[0])[0])


def test_cross_attention_on_histories_of_length_0_1_and_3():
    layer, history, candidate = nn.CrossAttention(DIM), torch.randn(3, 3, DIM), torch.randn(3, 1, DIM)
    edges = nn.EdgeBlock(torch.arange(3) < torch.tensor([0, 1, 3]).view(3, 1, 1))
    out = layer(history, candidate, edges)[0, :, 0]
    torch.testing.assert_close(out[:2], torch.stack([torch.zeros(DIM), history[1, 0]]))
    on_list = layer(history.flatten(0, 1), candidate.flatten(0, 1), edges.to_edge_list(3, 1, 3).edge_index)
    torch.testing.assert_close(on_list[0], out)


@pytest.mark.parametrize("codes", [torch.tensor([[3, 4, 0]]), RaggedCodes(torch.tensor([3, 4]), torch.tensor([0, 2]))])
def test_field_embedding_multi_valued_field_is_mean_of_values(codes):
    table = nn.FieldEmbedding([torch.ones(4).numpy(), torch.ones(5).numpy()], 2)
    out = table(FieldValues(torch.tensor([[3]]), [codes]))
    torch.testing.assert_close(out[0], torch.stack([table.weight[3], table.weight[7:9].mean(0)]))
    out.sum().backward()
    assert table.weight.grad.is_sparse


def test_dropout_masks_have_the_rate_and_are_independent():
    torch.manual_seed(0)
    first, second = (sample_dropout_mask(torch.empty(200, 300).T, 0.25) for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.02)
    assert ((first == 0) & (second == 0)).float().mean() == pytest.approx(0.25**2, abs=0.01)


def test_multiply_by_field_in_row_groups_equals_the_plain_product(monkeypatch):
    x, weight = torch.randn(2, 3, 512, 4), torch.randn(2, 3, 4, 5)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False, raising=False)
    torch.testing.assert_close(multiply_by_field(x, weight), x @ weight)
