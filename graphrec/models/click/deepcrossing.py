"""Deep Crossing (Shan et al. 2016): residual units on all embeddings."""

from torch import Tensor, nn

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import DeepConfig, DeepModel
from graphrec.nn import MLP
from graphrec.transforms.statistics import DatasetStatistics


class DeepCrossing(DeepModel):
    def __init__(self, statistics: DatasetStatistics, config: DeepConfig) -> None:
        super().__init__(statistics, config)
        self.units = nn.ModuleList(
            MLP(self.in_channels, config.hidden_channels, self.in_channels, dropout=config.dropout)
            for _ in range(config.layers)
        )
        self.head = nn.Linear(self.in_channels, 1)

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        x = self.states(batch).flatten(1)
        for unit in self.units:
            x = (x + unit(x)).relu()
        return self.head(x).squeeze(1)
