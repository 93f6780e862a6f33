"""Caser (Tang and Wang 2018): convolutions across and along the latest items."""

import torch
from torch import Tensor, nn

from graphrec.graph import GraphBatch
from graphrec.models.sequence.base import SequenceConfig, WindowModel
from graphrec.nn import MLP, Dropout
from graphrec.transforms.statistics import DatasetStatistics

WINDOW_SIZE, NUM_HORIZONTAL, NUM_VERTICAL = 5, 16, 4


class Caser(WindowModel):
    def __init__(self, statistics: DatasetStatistics, config: SequenceConfig) -> None:
        super().__init__(statistics, config)
        dim = config.dim
        self.horizontal = nn.ModuleList(nn.Conv1d(dim, NUM_HORIZONTAL, height + 1) for height in range(WINDOW_SIZE))
        self.vertical = nn.Linear(WINDOW_SIZE, NUM_VERTICAL)
        num_features = WINDOW_SIZE * NUM_HORIZONTAL + NUM_VERTICAL * dim
        self.head = nn.Sequential(Dropout(config.dropout), MLP(num_features, dim, dim))

    def encode_events(self, events: Tensor, batch: GraphBatch) -> Tensor:
        image = self.get_windows(events, batch, WINDOW_SIZE)[0].mT
        features = [convolution(image).relu().amax(-1) for convolution in self.horizontal]
        return self.head(torch.cat([*features, self.vertical(image).flatten(1)], dim=1)) + self.embed_users(batch)
