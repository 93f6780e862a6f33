"""A GRU step for many narrow states.

`torch.nn.GRUCell` spends most of its time here on splitting and concatenating gates, and autograd adds a pass over
memory for each operation. So the gates stay separate, and the backward pass is explicit.
"""

from typing import Any

import torch
from torch import Tensor


class GRUStep(torch.autograd.Function):
    """Shapes: `a`, `h` and the output are `[groups, nodes, channels]`; the weights and `bias` lead with the 3 gates."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, h: Tensor, w_a: Tensor, w_h: Tensor, bias: Tensor) -> Tensor:
        shape, h = h.shape, h.flatten(0, 1)
        a, w_a, w_h, bias = (x.to(h.dtype) for x in (a.flatten(0, 1), w_a, w_h, bias))
        with torch.autocast(h.device.type, enabled=False):
            reset, update = (torch.addmm(bias[g], a, w_a[g]).addmm_(h, w_h[g]).sigmoid_() for g in (0, 1))
            recurrent = (h @ w_h[2]).mul_(reset)
            # tanh(x) = 2 sigmoid(2x) - 1, which is three times faster on some CPUs.
            candidate = torch.addmm(bias[2], a, w_a[2], alpha=2, beta=2).add_(recurrent, alpha=2)
            candidate.sigmoid_().mul_(2).sub_(1)
        ctx.save_for_backward(a, h, w_a, w_h, reset, update, recurrent, candidate)
        return torch.lerp(candidate, h, update).view(shape)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        a, h, w_a, w_h, reset, update, recurrent, candidate = ctx.saved_tensors
        shape, grad = grad.shape, grad.flatten(0, 1)
        d_h = grad * update
        d_candidate = grad - d_h
        d_update = (h - candidate).mul_(update).mul_(d_candidate)
        d_candidate = torch.ops.aten.tanh_backward(d_candidate, candidate)
        d_recurrent = d_candidate * reset
        d_reset = (d_candidate - d_recurrent).mul_(recurrent)
        a_gates, h_gates = (d_reset, d_update, d_candidate), (d_reset, d_update, d_recurrent)
        d_a = (d_reset @ w_a[0].T).addmm_(d_update, w_a[1].T).addmm_(d_candidate, w_a[2].T)
        for gate, weight in zip(h_gates, w_h, strict=True):
            d_h.addmm_(gate, weight.T)

        def get_weight_grad(x: Tensor, gates: tuple[Tensor, ...]) -> Tensor:
            """Multiply group by group, because one long product would run on one thread."""
            return torch.stack([x.view(*shape[:2], -1).mT @ gate.view(shape) for gate in gates]).sum(1)

        d_bias = get_weight_grad(a.new_ones(len(a), 1), a_gates).squeeze(1)
        return d_a.view(shape), d_h.view(shape), get_weight_grad(a, a_gates), get_weight_grad(h, h_gates), d_bias
