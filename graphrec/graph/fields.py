"""The field codes of a batch of rows, users or items."""

from typing import NamedTuple

import torch
from torch import Tensor

from graphrec.codes import PADDING
from graphrec.graph.adjacency import Adjacency, EdgeBlock, EdgeList


class RaggedCodes(NamedTuple):
    """A multi-valued field without padding: row `n` holds `codes[offsets[n]:offsets[n + 1]]`, which is not empty."""

    codes: Tensor
    offsets: Tensor


class FieldValues(NamedTuple):
    """Codes in node order: the single-valued fields, then the multi-valued ones."""

    single: Tensor  # [rows, single-valued fields]
    multi: list[Tensor | RaggedCodes]  # Padded to [rows, longest list], unless that would be mostly padding.

    @property
    def num_rows(self) -> int:
        return self.single.size(0)

    @property
    def num_fields(self) -> int:
        return self.single.size(1) + len(self.multi)

    def get_ids(self) -> "FieldValues":
        """Return the first field alone, which is the id of a user or item."""
        return FieldValues(self.single[:, :1], [])

    def get_first_codes(self) -> Tensor:
        """Return each field's first code in ascending order, `[rows, fields]`, so that a list's order has no effect."""
        first = [
            x.codes[x.offsets[:-1]].scatter_reduce(0, _expand_offsets(x), x.codes, "amin")[:, None]
            if isinstance(x, RaggedCodes)
            else x.where(x != PADDING, x.amax(1, keepdim=True)).amin(1, keepdim=True)
            for x in self.multi
        ]
        return torch.cat([self.single, *first], dim=1) if first else self.single

    def get_value_edges(self) -> list[tuple[Tensor, Adjacency]]:
        """Return the value nodes of each multi-valued field, and their edges to the field's node in each row."""
        return [
            (x.codes, EdgeList.from_index(_expand_offsets(x), self.num_rows))
            if isinstance(x, RaggedCodes)
            else (x, EdgeBlock((x != PADDING).unsqueeze(1)))
            for x in self.multi
        ]

    def to_coo(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the row, field and code of every value, sorted by row and then field."""
        entries = []
        for field, x in enumerate([*self.single.unsqueeze(2).unbind(1), *self.multi]):
            row, code = (_expand_offsets(x), x.codes) if isinstance(x, RaggedCodes) else (x.nonzero()[:, 0], x[x != 0])
            entries.append(torch.stack([row, torch.full_like(row, field), code]))
        coo = torch.cat(entries, dim=1)
        row, field, code = coo[:, coo[0].argsort(stable=True)]
        return row, field, code

    @classmethod
    def from_coo(cls, row: Tensor, field: Tensor, code: Tensor, shape: tuple[int, int, int]) -> "FieldValues":
        """Invert `to_coo`. `shape` holds the numbers of rows, single-valued fields and all fields."""
        num_rows, num_single, num_fields = shape
        offsets = torch.arange(num_rows + 1, device=row.device)
        masks = [field == index for index in range(num_single, num_fields)]
        multi: list = [RaggedCodes(code[mask], torch.searchsorted(row[mask], offsets)) for mask in masks]
        return cls(code[field < num_single].view(num_rows, num_single), multi)


def _expand_offsets(ragged: RaggedCodes) -> Tensor:
    return torch.repeat_interleave(ragged.offsets.diff(), output_size=len(ragged.codes))
