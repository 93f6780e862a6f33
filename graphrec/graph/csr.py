"""The CSR adjacency of large fitted graphs, such as item -> item transitions."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from graphrec.graph.adjacency import EdgeList

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray


class DynamicBufferModule(nn.Module):
    """A module whose buffers start empty, and take the shape of what is fitted or loaded."""

    def __init__(self, *names: str) -> None:
        super().__init__()
        for name in names:
            self.register_buffer(name, torch.zeros(0))

    def set_buffers(self, **arrays: np.ndarray) -> None:
        for name, array in arrays.items():
            setattr(self, name, torch.from_numpy(np.ascontiguousarray(array)))

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *arguments: Any) -> None:
        for name, buffer in self.named_buffers(recurse=False):
            if prefix + name in state:
                setattr(self, name, torch.empty_like(state[prefix + name], device=buffer.device))
        super()._load_from_state_dict(state, prefix, *arguments)


class CSRAdjacency(DynamicBufferModule):
    """Weighted edges, sorted by source. A layer runs on all of them, or on the `get_out_edges` of a batch."""

    offsets: Tensor  # [sources + 1]
    target: Tensor  # [edges]
    weight: Tensor  # [edges]
    shape: Tensor  # The numbers of sources and targets.

    def __init__(self) -> None:
        super().__init__("offsets", "target", "weight", "shape")

    def set_matrix(self, matrix: "sparray") -> Self:
        """Take the edges of a sparse `[sources, targets]` matrix."""
        matrix = matrix.tocsr().sorted_indices()
        weight, shape = matrix.data.astype(np.float32), np.array(matrix.shape)
        self.set_buffers(offsets=matrix.indptr, target=matrix.indices, weight=weight, shape=shape)
        return self

    @property
    def num_sources(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_targets(self) -> int:
        return int(self.shape[1])

    def get_out_edges(self, source: Tensor, group: Tensor | None = None, num_groups: int = 1) -> EdgeList:
        """Return the edges that leave the nodes `source`. A node beyond `num_sources` has none.

        The result's sources index `source`. Each `group` has its own copy of the targets, so an aggregation
        reshapes to `[num_groups, num_targets, channels]`.
        """
        start, stop = (self.offsets[(source + step).clamp(max=self.num_sources)].long() for step in (0, 1))
        degree = stop - start
        index = torch.repeat_interleave(degree)
        edge = (stop - degree.cumsum(0))[index] + torch.arange(len(index), device=index.device)
        target = self.target[edge].long()
        if group is not None:
            target += (group * self.num_targets)[index]
        return EdgeList(torch.stack([index, target]), num_groups * self.num_targets, self.weight[edge])

    def aggregate_groups(self, source: Tensor, group: Tensor, num_groups: int, weight: Tensor | None) -> Tensor:
        """Sum `get_out_edges` into `[num_groups, num_targets]` by one sparse product, on the CPU, without gradients."""
        groups = build_csr(group, source, (num_groups, self.num_sources), 1.0 if weight is None else weight)
        return torch.from_numpy((groups @ self.to_matrix()).toarray())

    def to_matrix(self, shape: tuple[int, int] | None = None) -> "csr_array":
        """Return the sparse `[sources, targets]` matrix, on the CPU. A larger `shape` adds nodes without edges."""
        from scipy.sparse import csr_array

        offsets = self.offsets.numpy()
        if shape is not None:
            offsets = np.pad(offsets, (0, shape[0] - self.num_sources), "edge")
        return csr_array((self.weight.numpy(), self.target.numpy(), offsets), shape or self.shape.tolist())

    def to_edge_list(self) -> EdgeList:
        return self.get_out_edges(torch.arange(self.num_sources, device=self.offsets.device))


def build_csr(row: Any, column: Any, shape: tuple[int, int], weight: Any = 1.0) -> "csr_array":
    """Sum duplicate entries, and drop those beyond the last column."""
    from scipy.sparse import csr_array

    row, column, weight = np.broadcast_arrays(np.asarray(row), np.asarray(column), np.asarray(weight, np.float32))
    mask = column < shape[1]
    return csr_array((weight[mask], (row[mask].astype(np.int32), column[mask].astype(np.int32))), shape)
