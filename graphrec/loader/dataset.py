"""A stored dataset as PyG graphs. Training slices whole batches instead, which is much faster."""

import pkgutil
from functools import cached_property
from typing import Any

import graphrec.compat  # noqa: F401

# isort: split
import numpy as np
from torch_geometric.data import Data, HeteroData

from graphrec.data.dataset import Dataset
from graphrec.loader.base import Sampler
from graphrec.transforms.statistics import MIN_BASKET_SIZE, FieldSet, get_basket_size

SAMPLERS = {  # Imported on use, like the tasks.
    "ctr": "graphrec.loader.clicks:ClickSampler",
    "next-item": "graphrec.loader.sequences:SequenceSampler",
    "baskets": "graphrec.loader.baskets:BasketSampler",
    "next-place": "graphrec.loader.checkins:CheckinSampler",
    "interest": "graphrec.loader.sessions:SessionSampler",
}


class GraphDataset(Dataset):
    """`dataset[i]` is the graph that a model reads for row `i`. A stored dataset pickles as its path.

    For `ctr` it is a `Data` of the fields, whose `x` holds value indices below `num_values` (0 is padding) and whose
    `history` holds the user's earlier events, if there are users and items. For the other tasks it is a `HeteroData`.
    """

    def __getitem__(self, row: int) -> Data | HeteroData:
        return self._sampler.sample(np.array([range(len(self))[row]])).to_pyg(self._max_list_length)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return (type(self).open, (self.directory,)) if self.directory else super().__reduce_ex__(protocol)

    @property
    def num_values(self) -> int:
        return sum(self.encoder.sizes)

    @property
    def field_names(self) -> list[str]:
        """The nodes of a field graph, in order."""
        return FieldSet.from_dataset(self).names

    @cached_property
    def _sampler(self) -> Sampler:
        name = "baskets" if get_basket_size(self) >= MIN_BASKET_SIZE else self.schema.task
        return pkgutil.resolve_name(SAMPLERS[name])(self)

    @cached_property
    def _max_list_length(self) -> int:
        all_codes = [self.events.codes, *(nodes.codes for nodes in self.nodes.values())]
        return max((int(lists.lengths.max(initial=1)) for codes in all_codes for lists in codes.multi), default=1)
