"""Wide & Deep (Cheng et al. 2016): an MLP on all embeddings beside the first-order term."""

from torch import Tensor

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import DeepConfig, DeepModel
from graphrec.transforms.statistics import DatasetStatistics


class WideDeep(DeepModel):
    def __init__(self, statistics: DatasetStatistics, config: DeepConfig) -> None:
        super().__init__(statistics, config)
        self.deep = self.create_mlp()

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        return self.deep(self.states(batch).flatten(1)).squeeze(1)
