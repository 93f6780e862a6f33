"""SASRec (Kang and McAuley 2018): causal attention along the items."""

from typing import Any

from pydantic import Field
from torch import Tensor, nn

from graphrec.graph import GraphBatch
from graphrec.graph.event_types import EVENT, EVENT_EDGES
from graphrec.models.config import AttentionConfig
from graphrec.models.sequence.base import SequenceConfig, SequenceModel
from graphrec.nn import AttentionBlock, Dropout
from graphrec.transforms.statistics import DatasetStatistics


class SASRecConfig(SequenceConfig, AttentionConfig):
    layers: int = Field(2, ge=1, description="Attention blocks")


class SASRec(SequenceModel):
    Settings = SASRecConfig

    def __init__(self, statistics: DatasetStatistics, config: SASRecConfig) -> None:
        super().__init__(statistics, config)
        dim, dropout = config.dim, config.dropout
        self.position = nn.Embedding(config.max_history_length, dim)
        nn.init.normal_(self.position.weight, std=0.02)
        self.input_norm = nn.Sequential(nn.LayerNorm(dim), Dropout(dropout))
        self.blocks = nn.ModuleList(AttentionBlock(dim, config.heads, dropout) for _ in range(config.layers))

    def get_attention_blocks(self) -> tuple[Any, Any]:
        return [], self.blocks

    def get_edge_values(self, batch: GraphBatch) -> Tensor | None:
        return None

    def encode_events(self, events: Tensor, batch: GraphBatch) -> Tensor:
        x = self.input_norm(events.squeeze(2) + self.position(batch[EVENT].position))
        edge_values = self.get_edge_values(batch)
        for block in self.blocks:
            x = block(x, batch[EVENT_EDGES].adjacency, edge_values)
        return x.flatten(0, 1)
