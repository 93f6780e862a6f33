"""A smooth encoding of the ordered fields, beside the embedding of each value."""

import numpy as np
import torch
from torch import Tensor, nn

from graphrec.codes import FIRST_VALUE
from graphrec.nn.dense import multiply_by_field
from graphrec.transforms.statistics import FieldSet


class PiecewiseLinearEncoder(nn.Module):
    """A piecewise-linear function of a value's quantile, so that neighboring values share what they learn.

    Shapes: codes `[batch, single-valued fields]` and nodes `[batch, fields, channels]` in; the nodes plus it out.
    """

    field_index: Tensor
    offsets: Tensor
    ramps: Tensor

    def __init__(self, fields: FieldSet, channels: int, num_segments: int) -> None:
        super().__init__()
        index = [index for index, ranks in enumerate(fields.ranks) if ranks is not None]
        ranks = [num_segments * ranks[:, None] - np.arange(num_segments) for ranks in fields.ranks if ranks is not None]
        ramps = [np.pad(x.clip(0, 1) - 0.5, ((FIRST_VALUE, 0), (0, 0))) for x in ranks]
        self.register_buffer("field_index", torch.tensor(index), persistent=False)
        self.register_buffer("offsets", torch.tensor([0, *map(len, ramps[:-1])]).cumsum(0), persistent=False)
        self.register_buffer("ramps", torch.from_numpy(np.concatenate(ramps)).float(), persistent=False)
        self.weight = nn.Parameter(torch.empty(len(index), num_segments, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=0.2 / self.weight.size(1) ** 0.5)

    def forward(self, codes: Tensor, nodes: Tensor) -> Tensor:
        ramps = self.ramps[(codes.index_select(1, self.field_index) + self.offsets).T]
        return nodes.index_add(
            1, self.field_index, multiply_by_field(ramps, self.weight).transpose(0, 1).to(nodes.dtype)
        )
