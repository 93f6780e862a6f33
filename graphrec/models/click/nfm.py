"""Neural factorization machines (He and Chua 2017): an MLP on the summed products."""

from torch import Tensor

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.fm import FM, FMConfig
from graphrec.nn import MLP
from graphrec.transforms.statistics import DatasetStatistics


class NFM(FM):
    def __init__(self, statistics: DatasetStatistics, config: FMConfig) -> None:
        super().__init__(statistics, config)
        self.head = MLP(config.dim, 64, 64, 1, dropout=0.1)

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        return self.head(self.sum_products(batch, edges)).squeeze(1)
