"""xDeepFM (Lian et al. 2018): a compressed interaction network beside an MLP."""

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import DeepConfig, DeepModel
from graphrec.transforms.statistics import DatasetStatistics


class XDeepFMConfig(DeepConfig):
    num_feature_maps: int = Field(16, ge=1, alias="maps", description="Feature maps in each compressed layer")


class XDeepFM(DeepModel):
    Settings = XDeepFMConfig

    def __init__(self, statistics: DatasetStatistics, config: XDeepFMConfig) -> None:
        super().__init__(statistics, config)
        num_fields = len(self.fields)
        incoming = [num_fields] + [config.num_feature_maps] * (config.layers - 1)
        self.compress = nn.ModuleList(nn.Linear(maps * num_fields, config.num_feature_maps) for maps in incoming)
        self.head = nn.Linear(config.layers * config.num_feature_maps, 1)
        self.deep = self.create_mlp()

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        states = self.states(batch)
        x, pooled = states.mT, []
        for compress in self.compress:
            x = compress((x.unsqueeze(-1) * states.mT.unsqueeze(-2)).flatten(-2))
            pooled.append(x.mean(1))
        return (self.head(torch.cat(pooled, dim=1)) + self.deep(states.flatten(1))).squeeze(1)
