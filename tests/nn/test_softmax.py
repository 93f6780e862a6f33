import torch
from torch.nn.functional import cross_entropy

from graphrec.nn.precision import use_onednn
from graphrec.nn.softmax import SoftmaxLoss


def test_softmax_loss_with_shifted_logits_equals_cross_entropy():
    torch.manual_seed(0)
    states, items = torch.randn(3, 4, requires_grad=True), torch.randn(6, 4, requires_grad=True)
    target, weight = torch.tensor([[0, 1], [2, 2], [5, 0]]), torch.tensor([[0.7, 0.3], [1, 0], [0.5, 0.5]])
    shift, upstream = torch.randn(3, 6), torch.rand(3)
    actual = SoftmaxLoss.apply(states, items, target, weight, lambda logits: logits.add_(shift))
    expected = cross_entropy(
        states @ items.T + shift, torch.zeros(3, 6).scatter_add(1, target, weight), reduction="none"
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(losses, [states, items], upstream) for losses in (actual, expected))
    )


def test_use_onednn_keeps_float32_and_restores_the_setting():
    torch.manual_seed(0)
    matrix, before = torch.randn(300, 300), torch.backends.mkldnn.matmul.fp32_precision
    with use_onednn():
        product = matrix @ matrix
    torch.testing.assert_close(product.double(), matrix.double() @ matrix.double(), atol=1e-3, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == before
