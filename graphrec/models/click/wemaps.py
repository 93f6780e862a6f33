"""Attention interaction and behavior sequence (Yang, Wang and Yan 2024)."""

from typing import Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.errors import InputError
from graphrec.graph import Adjacency, EdgeBlock, FieldValues, GraphBatch
from graphrec.loader.clicks import History
from graphrec.loader.histories import NUM_AGE_BINS, has_histories
from graphrec.models.click.base import COUNT_FEATURES_DESCRIPTION, PAPER_SETTINGS, ClickConfig, ClickModel, FieldStates
from graphrec.models.click.spectral import has_users_and_items
from graphrec.models.config import AttentionConfig
from graphrec.nn import MLP, CrossAttention, EmbeddingConfig, FieldEmbedding, GraphAttention, NodeReadout
from graphrec.transforms.statistics import DatasetStatistics


class WeMapsConfig(ClickConfig, AttentionConfig):
    interaction: bool = Field(True, description="Attention among the fields; false is the paper's model B")
    max_history_length: int = Field(
        0, ge=0, le=1000, alias="history", description="Earlier events attended to; 0 is the paper's model A"
    )
    use_history_labels: bool = Field(
        True, alias="outcomes", description="The history has all events with label and age; if false, only the clicks"
    )
    history_score: Literal["dot", "mlp"] = Field("dot", description="The attention score of an earlier event")
    use_hadamard_products: bool = Field(True, alias="products", description="Also score each node times its message")
    count_features: bool = Field(True, alias="tally", description=COUNT_FEATURES_DESCRIPTION)
    hidden_channels: int = Field(32, ge=16, alias="hidden", description="Units of the widest hidden layer")


class WeMaps(ClickModel):
    """Multi-head attention among the fields and cross-attention over the history, fused by an MLP."""

    Settings = WeMapsConfig
    has_static_shapes = True
    plots_candidates = True
    paper = PAPER_SETTINGS | {
        "dim": 256,
        "heads": 8,
        "batch_size": 32,
        "outcomes": False,
        "history_score": "mlp",
        "hidden": 128,
        "products": False,
    }

    def __init__(self, statistics: DatasetStatistics, config: WeMapsConfig) -> None:
        super().__init__(statistics, config)
        dim, hidden = config.dim, config.hidden_channels
        self.history_length = config.max_history_length if has_histories(statistics.roles) else 0
        self.clicks_only = not config.use_history_labels
        if not (config.interaction or self.history_length):
            raise InputError("With `interaction=false`, wemaps needs a history. Name `user`, `item` and `time`.")
        self.product_readout = None
        if config.interaction and config.use_hadamard_products:
            self.product_readout = NodeReadout(len(self.fields), dim, gated=False)
        if config.interaction:
            self.states = FieldStates(statistics, config)
            self.attention = GraphAttention(dim, config.heads)
            self.skip_projection = nn.Linear(dim, dim, bias=False)
            self.node_mlp = nn.Sequential(nn.LayerNorm(dim), MLP(dim, hidden, hidden // 2))
        if self.history_length:
            embedding_config = EmbeddingConfig(l2=config.embedding_l2, oov_dropout_count=config.oov_dropout_count)
            self.items = FieldEmbedding(
                statistics.item_fields.counts, dim, embedding_config, statistics.item_fields.contents
            )
            self.cross_attention = CrossAttention(dim, score=config.history_score)
            self.edge_embedding = None if self.clicks_only else nn.Embedding(self.num_labels * 2 * NUM_AGE_BINS, dim)
        width = config.interaction * len(self.fields) * (hidden // 2) + self.history_length * dim
        self.output_mlp = nn.Sequential(nn.LayerNorm(width), MLP(width, *(max(hidden >> n, 8) for n in range(4)), 1))

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        defaults = super().defaults(statistics)
        by_roles = {"history": 12 * has_histories(statistics.roles), "profiles": has_users_and_items(statistics)}
        return defaults | {"dim": min(defaults["dim"], 32)} | by_roles

    def get_shared_modules(self) -> dict[str, nn.Module]:
        return super().get_shared_modules() | ({"items": self.items} if self.history_length else {})

    def get_history_length(self, training: bool = False) -> int:
        return self.history_length

    def get_history_attention(self, batch: GraphBatch) -> Tensor | None:
        return self.attend_history(batch)[0] if self.history_length else None

    def get_kept_mask(self) -> Tensor:
        return super().get_kept_mask() & self.config.interaction

    def get_embeddings(self, role: str, values: FieldValues) -> Tensor | None:
        if role == "item" and not self.config.interaction:
            return self.items(values).flatten(1)
        return super().get_embeddings(role, values)

    def attend_history(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        """Return the attention on each event, `[batch, history_length]`, and the event nodes."""
        history = History.from_batch(batch, self.history_length)
        (events, candidate), edges = history.gather_nodes(self.items(history.items).sum(-2)), history.edges
        if self.edge_embedding:
            for index, sign in enumerate(history.get_signs().unbind(-1)):
                edge = self.edge_embedding(2 * (index * NUM_AGE_BINS + history.age) + (sign > 0))
                events = events + (edge if history.label.dim() == 2 else edge * (sign != 0).unsqueeze(-1))
        return edges.apply_edge_mask(self.cross_attention.get_attention(events, candidate, edges))[0, :, 0], events

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        features, logit = [], self.bias.new_zeros(())
        if self.config.interaction:
            x = self.states(batch) if isinstance(edges, EdgeBlock) else self.states(batch).flatten(0, 1)
            aggregated = self.attention(x, edges)
            features.append(self.node_mlp((aggregated + self.skip_projection(x)).relu()).view(batch.num_graphs, -1))
            if self.product_readout:
                logit = self.product_readout.score_nodes(x * aggregated).reshape(batch.num_graphs, -1).sum(1)
        if self.history_length:
            attention, events = self.attend_history(batch)
            features.append((attention.unsqueeze(-1) * events).flatten(1))  # The paper concatenates the messages.
        return logit + self.output_mlp(torch.cat(features, dim=1)).squeeze(1)
