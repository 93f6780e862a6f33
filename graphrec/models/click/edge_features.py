"""The fitted effects and counts of values and of pairs of values, as node and edge features of the field graph."""

from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding

from graphrec.codes import UNSEEN
from graphrec.data.columns import HISTORY_ONLY
from graphrec.data.dataset import Dataset
from graphrec.graph import Adjacency, EdgeLookup, FieldValues
from graphrec.graph.csr import DynamicBufferModule
from graphrec.loader.base import subsample_rows
from graphrec.models.click.count_network import CountNetwork
from graphrec.nn import NodeSum, SupportsWarmStart
from graphrec.nn.conv.edge_sum import EdgeFeatureSum
from graphrec.transforms.cell_effects import CellEffects, fit_cell_effects, get_cell_keys
from graphrec.transforms.field_levels import GRID_SIZE, LabeledLevels, get_grid_levels
from graphrec.transforms.statistics import FieldSet

MAX_ROWS, MAX_VALUES = 1_000_000, 15_000_000  # The latter bounds rows times fields.


class EdgeFeatureEncoder(DynamicBufferModule, SupportsWarmStart):
    """Looks up `CellEffects`. Shapes: `[2, batch]` out, the sum of the random effects and the `CountNetwork`'s logit.

    Args:
        channels: Of each node in the count network.
    """

    offsets: Tensor
    grid_levels: Tensor  # [codes of all fields]
    pairs: Tensor  # [pairs, 2]
    num_rows: Tensor  # That the effects were fitted on.
    intercept: Tensor
    node_effects: Tensor
    grid_effects: Tensor
    keys: Tensor
    cell_effects: Tensor

    def __init__(self, fields: FieldSet, num_nodes: int, channels: int) -> None:
        super().__init__("pairs", *CellEffects._fields)
        self.sizes, self.edge_sum = [len(counts) for counts in fields.counts], EdgeFeatureSum(num_nodes)
        self.count_network, self.node_sum = CountNetwork(len(fields), num_nodes, channels), NodeSum()
        self.register_buffer("offsets", torch.tensor([0, *self.sizes[:-1]]).cumsum(0), persistent=False)
        self.register_buffer("grid_levels", torch.from_numpy(np.concatenate(get_grid_levels(fields)).astype(np.uint8)))
        self.register_buffer("num_rows", torch.tensor(0))
        self.pairs, self.intercept = torch.zeros(0, 2, dtype=torch.int64), torch.zeros(1)
        self.node_effects, self.grid_effects = (
            torch.zeros(sum(self.sizes), 3),
            torch.zeros(len(fields), GRID_SIZE**2, 3),
        )

    def look_up(self, codes: Tensor) -> Tensor:
        """Return each node's and pair's entry on its grid and for its codes, `[batch, fields + pairs, 2, 3]`."""
        (first, second), rows = self.pairs.unbind(1), codes + self.offsets
        levels = EdgeLookup(rows).gather(self.grid_levels).long()
        index = torch.arange(len(self.grid_effects), device=codes.device)
        cells, fine = [levels * (GRID_SIZE + 1)], [embedding(rows, self.node_effects)]
        if len(self.pairs):
            cells.append(levels[:, first] * GRID_SIZE + levels[:, second])
        if len(self.keys):
            keys = get_cell_keys(index[: len(self.pairs)], codes[:, first], codes[:, second])
            cell = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
            fine.append(embedding(cell, self.cell_effects) * (self.keys[cell] == keys).unsqueeze(2))
        elif len(self.pairs):
            fine.append(fine[0].new_zeros(codes.size(0), len(self.pairs), 3))
        coarse = embedding(index * GRID_SIZE**2 + torch.cat(cells, 1), self.grid_effects.flatten(0, 1))
        return torch.stack([coarse, torch.cat(fine, 1)], 2)

    def forward(self, values: FieldValues, edges: Adjacency, edge_mask: Tensor) -> Tensor:
        entries, size = self.look_up(values.get_first_codes()), len(self.sizes)
        effects, pair_mask = entries[:, :, 0, 0] + entries[:, :, 1, 0], edge_mask[*self.pairs.unbind(1)]
        terms = effects[:, :size] + self.intercept / size
        if len(self.pairs):  # Each direction of an edge carries half of the effect.
            halves = (effects[:, size:] * pair_mask / 2).repeat(1, 2).unsqueeze(2)
            terms = terms + self.edge_sum(halves, torch.cat([self.pairs, self.pairs.flip(1)]), edges)[:, :size, 0]
        return self.node_sum(torch.stack([terms, self.count_network(entries[..., 1:], self.pairs, edges, pair_mask)]))

    def get_grids(self) -> list[np.ndarray]:
        return [grid.numpy() for grid in self.grid_levels.cpu().long().split(self.sizes)]

    def fit(self, dataset: Dataset, is_selected: np.ndarray) -> None:
        """Fit the pairs in `is_selected[fields, fields]`, which include those of an earlier run.

        If `dataset` lacks the earlier run's rows, the counts are added to that run's, and the effects are averaged.
        """
        previous_rows = 0 if (dataset.events.split == HISTORY_ONLY).any() else int(self.num_rows)
        previous_pairs, is_new = self.pairs.cpu().numpy(), np.triu(is_selected)
        is_new[*previous_pairs.T] = False
        pairs, rows = np.concatenate([previous_pairs, np.argwhere(is_new)]), np.flatnonzero(dataset.events.is_trainable)
        max_rows = min(MAX_ROWS, MAX_VALUES // len(self.sizes))
        data = LabeledLevels.from_rows(dataset, subsample_rows(rows, max_rows), self.get_grids())
        effects = fit_cell_effects(data, pairs)
        if previous_rows:
            previous = CellEffects(*(getattr(self, name).cpu().numpy() for name in CellEffects._fields))
            effects = effects.merge(previous, previous_rows / (previous_rows + len(rows)))
        arrays = {name: x.astype(np.int64 if name == "keys" else np.float32) for name, x in effects._asdict().items()}
        self.set_buffers(pairs=pairs, **arrays)
        self.num_rows.fill_(previous_rows + len(rows))
        self.to(device := self.offsets.device)
        if not data.has_position:  # Counts would confound an item's quality with its position.
            sample = np.random.default_rng(0).permutation(len(data.label))[
                : self.count_network.get_max_rows(len(pairs))
            ]
            row_counts = torch.from_numpy(data.get_row_counts()[sample]).float().to(device)
            counts = self.look_up(torch.from_numpy(data.codes.T[sample]).to(device))[..., 1:]
            self.count_network.fit((counts - row_counts[:, None, None]).clamp_(min=0), row_counts, self.pairs)

    def warm_start_from(self, previous: Self) -> None:
        state, codes = previous.state_dict(), [torch.arange(size) for size in self.sizes]
        fields = zip(codes, previous.sizes, previous.offsets.tolist(), strict=True)
        index = torch.cat([code.where(code < size, UNSEEN) + offset for code, size, offset in fields])
        self.load_state_dict(state | {name: state[name][index] for name in ("grid_levels", "node_effects")})
        is_new = torch.cat([code >= size for code, size in zip(codes, previous.sizes, strict=True)])
        self.node_effects[is_new, 1:] = 0
