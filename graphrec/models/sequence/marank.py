"""MARank (Yu et al. 2019): the user attends over the latest items at each residual depth, then over the depths."""

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.graph import EdgeBlock, GraphBatch
from graphrec.models.sequence.base import SequenceConfig, WindowModel
from graphrec.nn import CrossAttention, Dropout, HasFastParameters
from graphrec.transforms.statistics import DatasetStatistics

WINDOW_SIZE = 6


class MARankConfig(SequenceConfig):
    layers: int = Field(2, ge=1, description="Residual layers")


class MARank(WindowModel, HasFastParameters):
    Settings = MARankConfig

    def __init__(self, statistics: DatasetStatistics, config: MARankConfig) -> None:
        super().__init__(statistics, config)
        dim, depths = config.dim, range(config.layers)
        self.item_layers, self.user_layers = (nn.ModuleList(nn.Linear(dim, dim) for _ in depths) for _ in range(2))
        self.item_attention, self.depth_attention = CrossAttention(dim), CrossAttention(dim)
        self.position_bias = nn.Parameter(torch.zeros(WINDOW_SIZE))
        self.dropout = Dropout(config.dropout)

    def get_fast_parameters(self) -> list[Tensor]:
        return [self.position_bias]

    def encode_events(self, events: Tensor, batch: GraphBatch) -> Tensor:
        items, mask = self.get_windows(events, batch, WINDOW_SIZE)
        user, edges = self.embed_users(batch).unsqueeze(1), EdgeBlock(mask.unsqueeze(1))
        summaries = [self.item_attention(items, user, edges, self.position_bias)[0]]
        for item_layer, user_layer in zip(self.item_layers, self.user_layers, strict=True):
            items, user = items + item_layer(items).relu(), user + user_layer(user).relu()
            summaries.append(self.item_attention(items, user, edges, self.position_bias)[0])
        return self.dropout(self.depth_attention(torch.cat(summaries, dim=1), user, EdgeBlock())[0] + user).squeeze(1)
