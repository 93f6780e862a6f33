"""Factorization machines (Rendle 2010): the dot products of all pairs."""

from pydantic import Field
from torch import Tensor

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import ClickConfig, ClickModel, FieldStates, on_graphs
from graphrec.nn import WeightedAggregation
from graphrec.transforms.statistics import DatasetStatistics


class FMConfig(ClickConfig):
    # Off, because no other weight could shrink the products.
    normalize: bool = Field(False, description="Batch-normalize each field's embedding")


class FM(ClickModel):
    Settings = FMConfig
    has_static_shapes = True

    def __init__(self, statistics: DatasetStatistics, config: ClickConfig) -> None:
        super().__init__(statistics, config)
        self.states = FieldStates(statistics, config)
        self.aggregate = WeightedAggregation()

    def sum_products(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        """Return the sum of the element-wise products of all connected pairs, `[batch, dim]`."""
        states = self.states(batch)
        x = on_graphs(states, edges)[0]
        return (x * self.aggregate(x, edges)).reshape(states.shape).sum(1) / 2

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        return self.sum_products(batch, edges).sum(-1)
