"""Click batches of static shape, sliced on the device that holds the training rows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from graphrec.data.columns import Codes
from graphrec.graph import FieldValues, GraphBatch, NodeStore
from graphrec.loader.base import split_chunks
from graphrec.loader.clicks import POSITION, ClickSampler, History, create_click_batch

CHUNK_SIZE = 1 << 17


class ResidentClickSampler:
    """`ClickSampler.sample_train` without the host: lists are padded to their longest, and no item is deduplicated."""

    def __init__(self, sampler: ClickSampler, device: torch.device) -> None:
        dataset, events, history = sampler.dataset, sampler.dataset.events, sampler.train_history
        self.device, self.num_rows = device, len(events)
        self.roles = [role for role in ("user", "item") if role in dataset.nodes]
        self.tables = {role: self._upload_codes(dataset.nodes[role].codes) for role in self.roles}
        self.row_values = self._upload_codes(events.codes)
        columns = {name: getattr(events, name) for name in (*self.roles, "outcomes", "position")}
        self.columns = {name: torch.tensor(x, device=device) for name, x in columns.items() if x is not None}
        weight = sampler.get_loss_weights(np.arange(len(events)))
        self.weight = None if weight is None else weight.to(device)
        self.history = history and self._upload(len(events), lambda rows: history.get_events(dataset, rows))

    @staticmethod
    def get_size(sampler: ClickSampler) -> int:
        """Return an upper bound on the device memory, in bytes."""
        dataset, history = sampler.dataset, sampler.train_history
        tables = [dataset.events.codes, *(nodes.codes for nodes in dataset.nodes.values())]
        codes = sum(len(x.single) * (x.single.shape[1] + sum(int(y.lengths.max()) for y in x.multi)) for x in tables)
        event_size = 20 + 4 * len(dataset.schema.labels)
        return 4 * codes + len(dataset) * event_size * (1 + (history.length if history else 0))

    def _upload(self, num_rows: int, get_arrays: Callable[[np.ndarray], list[np.ndarray]]) -> list[Tensor]:
        chunks = (
            [torch.tensor(x, device=self.device) for x in get_arrays(rows)]
            for rows in split_chunks(np.arange(num_rows), CHUNK_SIZE)
        )
        return [torch.cat(tensors) for tensors in zip(*chunks, strict=True)]

    def _upload_codes(self, codes: Codes) -> list[Tensor]:
        widths = [int(lists.lengths.max()) for lists in codes.multi]

        def get_arrays(rows: np.ndarray) -> list[np.ndarray]:
            padded = zip((lists.to_padded(rows) for lists in codes.multi), widths, strict=True)
            return [codes.single_rows[rows], *(np.pad(x, ((0, 0), (0, width - x.shape[1]))) for x, width in padded)]

        return self._upload(len(codes.single), get_arrays)

    def __call__(self, rows: Tensor) -> GraphBatch:
        columns, history = {name: x[rows] for name, x in self.columns.items()}, None
        if self.history:
            items, *attributes = (x[rows] for x in self.history)
            node = torch.arange(items.numel(), device=self.device).view_as(items)
            history = History(_gather((self.tables["item"], items.flatten())), node[:, 0], node[:, 1:], *attributes)
        values = _gather(*((self.tables[role], columns[role]) for role in self.roles), (self.row_values, rows))
        batch = create_click_batch(values, history)
        if "position" in columns:
            batch.nodes[POSITION] = NodeStore(len(rows), values=FieldValues(columns["position"][:, None].long(), []))
        batch.y, batch.weight = columns["outcomes"], None if self.weight is None else self.weight[rows]
        return batch


def _gather(*tables: tuple[list[Tensor], Tensor]) -> FieldValues:
    single = torch.cat([tensors[0][rows] for tensors, rows in tables], dim=1)
    return FieldValues(single.long(), [x[rows].long() for tensors, rows in tables for x in tensors[1:]])
