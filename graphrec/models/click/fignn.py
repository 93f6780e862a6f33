"""Fi-GNN (Li et al. 2019): gated message passing on the complete field graph."""

from pydantic import Field
from torch import Tensor, nn

from graphrec.graph import Adjacency, GraphBatch
from graphrec.models.click.base import PAPER_SETTINGS, ClickConfig, ClickModel, FieldStates, on_graphs
from graphrec.nn import FieldLinear, GatedUpdate, NodeReadout, PairScore, WeightedAggregation
from graphrec.nn.precision import to_autocast_dtype
from graphrec.transforms.statistics import DatasetStatistics


class FiGNNConfig(ClickConfig):
    layers: int = Field(3, ge=1, description="Message-passing layers")


class FiGNN(ClickModel):
    Settings = FiGNNConfig
    has_static_shapes = True
    paper = PAPER_SETTINGS | {"dim": 16, "bins": "log-squared"}
    prefers_bfloat16_on_cpu = True

    def __init__(self, statistics: DatasetStatistics, config: FiGNNConfig) -> None:
        super().__init__(statistics, config)
        num_fields, dim, layers = len(self.fields), config.dim, range(config.layers)
        self.states = FieldStates(statistics, config)
        self.score = PairScore(dim)
        self.outgoing = nn.ModuleList(FieldLinear(num_fields, dim, dim) for _ in layers)
        self.incoming = nn.ModuleList(FieldLinear(num_fields, dim, dim) for _ in layers)
        self.aggregate = WeightedAggregation()
        self.update = GatedUpdate(dim)  # Its biases also serve as those of the messages.
        self.readout = NodeReadout(num_fields, dim)

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        initial, readout_edges = on_graphs(to_autocast_dtype(self.states(batch)), edges)
        weight, state = edges.softmax(self.score(initial, edges)), initial
        for outgoing, incoming in zip(self.outgoing, self.incoming, strict=True):
            state = self.update(incoming(self.aggregate(outgoing(state), edges, weight)), state) + initial
        return self.readout(state.float(), readout_edges)
