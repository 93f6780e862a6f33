"""The modules of `edgeselect` that read the history."""

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from graphrec.data.dataset import Dataset
from graphrec.graph import GraphBatch
from graphrec.graph.batch import cache_in_batch
from graphrec.loader.clicks import History
from graphrec.loader.histories import NUM_AGE_BINS
from graphrec.nn import (
    MLP,
    CrossAttention,
    EmbeddingConfig,
    FieldEmbedding,
    HasFastParameters,
    ItemKNNConv,
    SupportsWarmStart,
)
from graphrec.transforms.counts import compute_item_means
from graphrec.transforms.spectral import NUM_COMPONENTS, compute_spectral_features
from graphrec.transforms.statistics import FieldSet


class HistoryEncoder(nn.Module, HasFastParameters):
    """The candidate's cross-attention over its latest `length` events. Shapes: `[batch, out_channels]` out."""

    def __init__(
        self,
        items: FieldSet,
        length: int,
        out_channels: int,
        l2: float,
        num_labels: int = 1,
        channels: int = 16,
        heads: int = 4,
    ) -> None:
        super().__init__()
        self.length = length
        self.items = FieldEmbedding(
            items.counts, channels, EmbeddingConfig(l2=l2, oov_dropout_count=5.0), items.contents
        )
        self.attention = CrossAttention(channels, heads)
        self.position_bias = nn.Parameter(self._create_position_bias())
        self.time_bias = nn.Parameter(torch.zeros(heads, NUM_AGE_BINS))
        self.output_mlp = MLP((heads + 1) * (channels + 1 + num_labels) + heads * channels, 64, out_channels)

    def _create_position_bias(self) -> Tensor:
        """The heads start with different decay rates, from the last few events to all."""
        return -torch.logspace(0, -2, self.attention.heads).unsqueeze(1) * torch.arange(self.length)

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)
        self.position_bias.data.copy_(self._create_position_bias())
        self.time_bias.data.zero_()

    def get_fast_parameters(self) -> list[Tensor]:
        return [self.position_bias, self.time_bias]

    def _embed(self, history: History) -> tuple[Tensor, Tensor, Tensor]:
        """Return the event nodes, the candidate node and each edge's bias."""
        time_bias = self.time_bias.index_select(1, history.age.flatten()).view(-1, *history.age.shape)
        bias = (time_bias + self.position_bias.unsqueeze(1)).unsqueeze(2)
        return *history.gather_nodes(self.items(history.items).sum(-2)), bias

    def get_attention(self, batch: GraphBatch) -> Tensor:
        """Return the heads' mean attention, `[batch, length]`."""
        history = History.from_batch(batch, self.length)
        (events, candidate, bias), edges = self._embed(history), history.edges
        return edges.apply_edge_mask(self.attention.get_attention(events, candidate, edges, bias)).mean(0).squeeze(1)

    @cache_in_batch
    def forward(self, batch: GraphBatch) -> Tensor:
        history = History.from_batch(batch, self.length, broadcast=True)
        (events, candidate, bias), signs = self._embed(history), history.get_signs()
        channels, num_labels = events.size(-1), signs.size(-1)
        # The labels divide the channels among them, so that the cost does not grow with their number.
        sign = signs if num_labels == 1 else signs.repeat(1, 1, -(-channels // num_labels))[..., :channels]
        values = torch.cat([events, sign * events, signs, history.age.unsqueeze(-1) / 8], dim=-1)
        factor = nn.functional.pad(candidate, (channels, num_labels + 1), value=1.0)  # Multiplies `sign * events`.
        aggregated = (self.attention(events, candidate, history.edges, bias, values) * factor).movedim(0, 1).flatten(1)
        return self.output_mlp(torch.cat([aggregated, candidate.squeeze(1), history.totals], dim=-1))


class ItemKNN(nn.Module, SupportsWarmStart):
    """`ItemKNNConv` over the latest `length` events, with spectral features of the click graph as item vectors.

    Shapes: `[batch]` out.
    """

    vectors: Tensor
    item_mean_label: Tensor

    def __init__(self, items: FieldSet, length: int) -> None:
        super().__init__()
        self.length, self.conv = length, ItemKNNConv(explain=False)
        self.register_buffer("vectors", torch.zeros(len(items.counts[0]), NUM_COMPONENTS))
        self.register_buffer("item_mean_label", torch.zeros(len(items.counts[0])))

    def forward(self, batch: GraphBatch, label_index: int = 0) -> Tensor:
        history = History.from_batch(batch, self.length, broadcast=True)
        codes = history.items.single[:, 0]
        events, candidate = history.gather_nodes(nn.functional.embedding(codes, self.vectors))
        sign = history.get_signs()[..., label_index]
        residual = sign - self.item_mean_label[codes][history.item]
        if history.label.dim() > 2:  # An event without this label has no residual.
            residual = residual * (sign != 0)
        decay = (1 + torch.arange(self.length, device=codes.device) / 16).rsqrt()
        return self.conv(events, candidate, history.edges, residual.unsqueeze(-1), decay).flatten()

    def fit(self, dataset: Dataset) -> None:
        assert dataset.events.label is not None
        rows = np.flatnonzero(dataset.events.is_trainable)
        self.item_mean_label.copy_(compute_item_means(dataset, rows, len(self.vectors)))
        self.vectors = compute_spectral_features(dataset, rows[dataset.events.label[rows] > 0.5])[1]
