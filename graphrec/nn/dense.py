"""Modules that act on each node separately."""

import functools
import itertools
import math

import torch
from torch import Tensor, nn

ROWS_PER_GROUP = 256


class FieldLinear(nn.Module):
    """A linear map with separate weights for each field, and for each member of an ensemble.

    Shapes: `[batch, fields, in_channels]` or `[batch * fields, in_channels]` in, likewise out. Members lead.
    """

    def __init__(
        self, num_fields: int, in_channels: int, out_channels: int, ensemble_size: int = 1, gain: float = 1.0
    ) -> None:
        super().__init__()
        self.gain, self.weight = gain, nn.Parameter(torch.empty(ensemble_size, num_fields, in_channels, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=self.gain / math.sqrt(self.weight.size(2)))

    def forward(self, x: Tensor, fields: Tensor | None = None) -> Tensor:
        """`fields` holds the field indices of `x`, if it has a subset."""
        weight = self.weight if fields is None else self.weight.index_select(1, fields)
        ensemble_size, num_fields, in_channels, out_channels = weight.shape
        # The output stays field-major in memory, so that the next product needs no copy either.
        field_major = x.reshape(ensemble_size, -1, num_fields, in_channels).transpose(1, 2)
        if out_channels > 2:
            out = multiply_by_field(field_major, weight)
        else:  # So narrow a matrix product is slower than a multiplication and a sum.
            out = torch.stack([(field_major * column.unsqueeze(2)).sum(-1) for column in weight.unbind(-1)], dim=-1)
        return out.transpose(1, 2).reshape(*x.shape[:-1], out_channels)


def multiply_by_field(x: Tensor, weight: Tensor) -> Tensor:
    """Return `x[..., batch, in_channels] @ weight[..., in_channels, out_channels]`.

    cuBLAS sums each field's weight gradient over the whole batch in one thread block, so a GPU gets groups of rows.
    """
    if x.is_cpu or x.size(-2) % ROWS_PER_GROUP:
        return x @ weight
    return (x.unflatten(-2, (-1, ROWS_PER_GROUP)) @ weight.unsqueeze(-3)).flatten(-3, -2)


class FieldNorm(nn.Module):
    """Batch normalization of each field's channels. Shapes: `[batch, fields, channels]` in and out."""

    def __init__(self, num_fields: int, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(num_fields * channels, affine=False)

    def reset_parameters(self) -> None:
        self.norm.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        self.norm.training = self.training and x.size(0) > 1  # One row has no variance.
        return self.norm(x.flatten(1)).view_as(x)


class NodeSum(nn.Module):
    """Sums one term per field. Contributions read the terms through a hook. Shapes: `[*, batch, fields]` in."""

    def forward(self, terms: Tensor) -> Tensor:
        return terms.sum(-1)


class Dropout(nn.Dropout):
    """Dropout with the mask of `sample_dropout_mask`."""

    def forward(self, input: Tensor) -> Tensor:
        return input * sample_dropout_mask(input, self.p) if self.training and self.p else input


class MLP(nn.Sequential):
    """Linear layers of these sizes, with ReLU and dropout between them."""

    def __init__(self, *sizes: int, dropout: float = 0.0) -> None:
        layers: list[nn.Module] = []
        for in_channels, out_channels in itertools.pairwise(sizes):
            layers += [nn.Linear(in_channels, out_channels), nn.ReLU(inplace=True), Dropout(dropout)]
        super().__init__(*layers[:-2])


def apply_multiplicative_noise(x: Tensor, std: Tensor | None) -> Tensor:
    """Multiply each element by `1 + std` or `1 - std`: dropout whose strength can vary by node."""
    return x if std is None else x * torch.addcmul(1 - std, std, sample_dropout_mask(x, 0.5))


def sample_dropout_mask(like: Tensor, rate: float) -> Tensor:
    """Return zeros with probability `rate`, and otherwise `1 / (1 - rate)`.

    On a CPU, one random number per element would cost as much as the surrounding layer, so the mask is a slice at
    a random offset of one cached random pattern.
    """
    if like.device.type != "cpu":
        return (torch.rand_like(like, dtype=torch.float32) >= rate) / (1 - rate)
    max_offset = 1 << max(like.numel().bit_length(), 16)
    pattern = _create_pattern(rate, 2 * max_offset)
    return pattern.as_strided(like.shape, torch.empty_like(like).stride(), int(torch.randint(max_offset, ())))


@functools.cache
def _create_pattern(rate: float, length: int) -> Tensor:
    return (torch.rand(length, generator=torch.Generator().manual_seed(0)) >= rate) / (1 - rate)
