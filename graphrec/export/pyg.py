"""A trained click model with PyG's usual signature, which `torch_geometric.explain` needs."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.graph import FIELD_EDGES, GraphBatch
from graphrec.loader.clicks import EVENT, ClickSampler, History
from graphrec.models.click.base import ClickModel
from graphrec.nn import WeightedAggregation


class OnEdgeList(torch.nn.Module):
    """`model(x, edge_index, history)` for the field graphs `dataset[i]`, alone or batched. Returns each graph's logit.

    An explainer's edge mask becomes the weights of the field edges. The history's edges are not masked.
    """

    def __init__(self, model: ClickModel, dataset: Dataset) -> None:
        super().__init__()
        if not isinstance(model, ClickModel) or not model.uses_field_edges:
            raise InputError("This model has no field graph. Train a click model such as edgeselect or fignn.")
        self.model, self.aggregate = model, WeightedAggregation()
        self.template = ClickSampler(dataset, history_length=0).sample(np.arange(1)).to_pyg()
        self.train(model.training)  # An explainer restores this mode, for `model` too.

    def forward(self, x: Tensor, edge_index: Tensor, history: HeteroData | list[HeteroData] | None = None) -> Tensor:
        num_fields = len(self.model.fields)
        num_graphs, node = len(x) // num_fields, torch.arange(len(x))
        graph = Data(x.cpu(), edge_index.cpu(), batch=node // num_fields, history=history, layout=self.template.layout)
        graph.offset, graph.graph_count = self.template.offset.repeat(num_graphs), torch.tensor([num_graphs])
        batch = GraphBatch.from_pyg(graph)
        self._validate_history(batch)
        # Aggregating each source's one-hot field index gives the dense adjacency matrix, times any explainer's mask.
        one_hot = torch.eye(num_fields, device=edge_index.device).repeat(num_graphs, 1)
        batch[FIELD_EDGES].adjacency.weight = self.aggregate(one_hot, edge_index).view(-1, num_fields, num_fields)
        return self.model(batch.to(self.model.device))

    def _validate_history(self, batch: GraphBatch) -> None:
        if not (length := self.model.get_history_length()):
            return
        if EVENT not in batch:
            raise InputError("This model reads a history. Pass the graph's history attribute as `history`.")
        history = History.from_batch(batch)
        is_truncated = history.mask.size(1) < length and history.mask[:, -1].any()
        if is_truncated or (self.model.clicks_only and (history.mask & (history.label == 0)).any()):
            raise InputError(
                "This model reads another history than dataset[i]. Use run.task.sampler.sample(rows).to_pyg()."
            )
