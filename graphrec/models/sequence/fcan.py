"""The feature-crossing attention network (Lu and Wang): the default for next-item."""

import copy
from typing import Any, Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from graphrec.codes import UNSEEN
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.graph import EdgeBlock, FieldValues, GraphBatch
from graphrec.graph import event_types as types
from graphrec.graph.event_types import EVENT, EVENT_EDGES
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.baskets import NUM_FEATURES, NUM_KERNELS
from graphrec.models.config import AttentionConfig
from graphrec.models.sequence.base import SequenceConfig, SequenceModel
from graphrec.nn import AttentionBlock, Dropout, HasFastParameters
from graphrec.nn.conv.sequence import AttributeProducts
from graphrec.nn.conv.transitions import NeighborConv
from graphrec.nn.conv.visits import VisitCalibration, VisitCounts, VisitScore
from graphrec.nn.dense import sample_dropout_mask
from graphrec.transforms.item_graphs import build_attribute_matrix, find_attribute_neighbors, update_attribute_neighbors
from graphrec.transforms.repeats import NUM_REPEAT_FEATURES, compute_repeat_features
from graphrec.transforms.statistics import MIN_BASKET_SIZE, DatasetStatistics

VISIT_CHANNELS = 64


class FCANConfig(SequenceConfig, AttentionConfig):
    dim: int = Field(128, ge=1, description="Embedding size")
    layers: int = Field(1, ge=1, description="Attention blocks")
    dropout: float = Field(0.4, ge=0, lt=1, description="Dropout rate")
    temperature: float = Field(0.08, ge=0, description="Divides the cosine score; 0 selects the plain dot product")
    oov_dropout_count: float = Field(
        1.0, ge=0, alias="rarity", description="A value with this many rows trains as unseen half of the time"
    )
    use_transitions: bool = Field(True, alias="transitions", description="Add a score from item transition counts")
    use_feature_crossing: bool = Field(
        True, alias="crossing", description="Attention inside each event; false only concatenates the attributes"
    )
    use_hadamard_products: bool = Field(True, alias="products", description="Add products of an event's attributes")
    feed_forward: bool = Field(False, description="An MLP after the attention along each sequence")
    edge_dropout: float = Field(0.4, ge=0, lt=1, description="Dropout rate of the edges along a sequence")
    positions: Literal["relative", "absolute"] = Field("relative", description="A bias per distance, or embeddings")
    id_dropout: float = Field(
        0.0, ge=0, lt=1, description="Rate of training an item without its id. Default: 0.4 with text or vectors"
    )
    num_neighbors: int = Field(
        0, ge=0, alias="neighbors", description="Edges per item to items of similar attributes. Default: 100, if any"
    )
    visit_history_length: int = Field(
        2000, ge=0, alias="memory", description="With baskets, the latest rows for the user -> item edges; 0 omits them"
    )

    @model_validator(mode="after")
    def _validate_visits(self) -> Self:
        if not self.use_baskets and self.visit_history_length != 2000:
            raise ValueError("`memory` has no effect with `baskets=false`. Leave it out")
        return self


class FCAN(SequenceModel, HasFastParameters):
    """Each event has an item node and attribute nodes. A block attends inside the event, then along each sequence."""

    Settings = FCANConfig
    uses_attributes = True
    paper = {
        "layers": 2,
        "length": 100,
        "dim": 50,
        "heads": 1,
        "dropout": 0.5,
        "lr": 1e-3,
        "table_optimizer": "adam",
        "batch_size": 128,
        "loss": "binary",
        "positions": "absolute",
        "products": False,
        "baskets": False,
        "neighbors": 0,
        "id_dropout": 0.0,
        "transitions": False,
        "feed_forward": True,
        "edge_dropout": 0.0,
        "sampled_metrics": True,
        "average": 0.0,
        "lookahead": 0.0,
        "temperature": 0.0,
        "rarity": 0.2,
        "patience": 10,
        "epochs": 200,
    }
    attribute_mask: Tensor

    def __init__(self, statistics: DatasetStatistics, config: FCANConfig) -> None:
        super().__init__(statistics, config)
        num_nodes, dim, layers, length = len(self.embedding.sizes), config.dim, config.layers, config.max_history_length
        dropout, crossing = config.dropout, config.use_feature_crossing
        self.position = nn.Parameter(torch.zeros(length, dim)) if config.positions == "absolute" else None
        decay = torch.logspace(0, -1, config.heads).unsqueeze(1) * torch.arange(1, length + 1).log()
        self.position_bias = nn.Parameter(-decay.repeat(layers, 1, 1)) if self.position is None else None
        self.input_norm = nn.Sequential(nn.LayerNorm(dim), Dropout(dropout))
        self.attribute_blocks = nn.ModuleList(
            AttentionBlock(dim, 1, dropout, feed_forward=False) for _ in range(layers) if crossing and num_nodes > 1
        )
        has_products = crossing and config.use_hadamard_products and num_nodes > 2
        self.products = AttributeProducts(num_nodes - 1, dim) if has_products else None
        self.sequence_blocks = nn.ModuleList(
            AttentionBlock(dim, config.heads, dropout, config.feed_forward) for _ in range(layers)
        )
        self.output_projection = None if crossing else nn.Linear(num_nodes * dim, dim)
        has_visits = config.use_baskets and config.visit_history_length
        self.visit_counts, self.uses_visits = VisitCounts(), bool(has_visits and not config.exclude_seen)
        self.visit_score = VisitScore(NUM_KERNELS, NUM_FEATURES + 2, dim, VISIT_CHANNELS) if has_visits else None
        if has_visits:
            self.visit_calibration = VisitCalibration(self.embedding.sizes[0], NUM_REPEAT_FEATURES)
        self.neighbors = NeighborConv() if config.num_neighbors and num_nodes > 1 else None
        mask = torch.eye(num_nodes, dtype=torch.bool)
        mask[0] = mask[:, 0] = True  # Attributes exchange messages only through the item.
        self.register_buffer("attribute_mask", mask, persistent=False)

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        defaults = {"average": 4.0, "transitions": statistics.basket_size < MIN_BASKET_SIZE}
        defaults |= {"neighbors": 100} if len(statistics.item_fields) > 1 else {}
        defaults |= {"id_dropout": 0.4} if any(statistics.item_fields.contents) else {}
        return super().defaults(statistics) | defaults

    @classmethod
    def validate_settings(cls, statistics: DatasetStatistics, config: FCANConfig) -> None:
        if config.num_neighbors and len(statistics.item_fields) == 1:
            raise InputError("`neighbors` has no effect without item attributes. Pass `items`, or leave it out.")

    def get_sampler_options(self) -> dict[str, Any]:
        options = {"visit_history_length": self.config.visit_history_length} if self.uses_visits else {}
        return super().get_sampler_options() | options

    def fit(self, dataset: Dataset) -> None:
        super().fit(dataset)
        if self.uses_visits:
            features = self.visit_calibration.item_features
            sequences, codes = (
                SequenceIndex.from_dataset(dataset, training=True),
                dataset.nodes["item"].codes.single[:, 0],
            )
            features.copy_(torch.from_numpy(compute_repeat_features(sequences, codes, len(features))))
        if self.neighbors:
            edges = find_attribute_neighbors(build_attribute_matrix(dataset), self.config.num_neighbors)
            self.neighbors.adjacency.set_matrix(edges).to(self.device)

    def with_items(self, old: Dataset, new: Dataset) -> Self:
        if self.neighbors is None or old.nodes["item"] is new.nodes["item"]:
            return self
        model, neighbors = copy.copy(self), NeighborConv()
        old_values, new_values = build_attribute_matrix(old), build_attribute_matrix(new)
        edges = copy.deepcopy(self.neighbors.adjacency).cpu().to_matrix()
        edges = update_attribute_neighbors(edges, old_values, new_values, self.config.num_neighbors)
        neighbors.adjacency.set_matrix(edges).to(self.device)
        neighbors.scale, model._modules = self.neighbors.scale, self._modules | {"neighbors": neighbors}
        return model

    def embed_items(self, items: FieldValues) -> Tensor:
        if self.training and self.config.id_dropout:
            is_dropped = torch.rand(items.num_rows, 1, device=items.single.device) < self.config.id_dropout
            ids = items.single[:, :1].masked_fill(is_dropped, UNSEEN)
            items = items._replace(single=torch.cat([ids, items.single[:, 1:]], 1))
        return super().embed_items(items)

    def score_visits(self, batch: GraphBatch, states: Tensor, vectors: Tensor) -> Tensor:
        assert self.visit_score is not None
        edges, lookup = batch[types.VISIT_TO_QUERY].adjacency, batch[types.ITEM_TO_VISIT].adjacency
        items, counts = lookup.gather(vectors), self.count_visits(batch)
        popularity = self.embedding.counts[lookup.gather(batch[types.ITEM].values.single[:, :1])].log1p() / 2 - 2
        match = (edges.gather_target(states) * items).sum(1, keepdim=True).detach() / 4
        features = torch.cat([batch[types.VISIT].features, popularity, match], 1)
        return self.visit_score(counts, features, items, states, edges, torch.zeros_like(counts[:, 0]))

    def count_visits(self, batch: GraphBatch) -> Tensor:
        edges = batch[types.HISTORY_TO_VISIT]
        return self.visit_counts(edges.kernels, edges.adjacency, batch[types.VISIT].features)

    def get_edge_weights(self) -> dict[str, Tensor]:
        weights = {"visit_calibration.weights": self.visit_calibration.weights} if self.uses_visits else {}
        return super().get_edge_weights() | weights

    def add_edge_scores(self, scores: Tensor, batch: GraphBatch, encoded: Any = None) -> Tensor:
        if self.uses_visits:
            items, lookup = batch[types.ITEM], batch[types.ITEM_TO_VISIT].adjacency
            score, count = self.score_visits(batch, *encoded or self.encode(batch)), self.count_visits(batch)[:, 0]
            score = self.visit_calibration(score, count, lookup.gather(items.values.single[:, 0]))
            index = batch[types.VISIT_TO_QUERY].adjacency.edge_index[1] * scores.size(1) + lookup.gather(items.node_id)
            scores = scores.view(-1).scatter_add_(0, index, score).view_as(scores)
        return super().add_edge_scores(scores, batch)

    def get_fast_parameters(self) -> list[Tensor]:
        return [] if self.position_bias is None else [self.position_bias]

    def get_attention_blocks(self) -> tuple[Any, Any]:
        return self.attribute_blocks, self.sequence_blocks

    def encode_events(self, events: Tensor, batch: GraphBatch) -> Tensor:
        if self.position is not None:
            events = events + nn.functional.embedding(batch[EVENT].position, self.position).unsqueeze(2)
        x, edges = self.input_norm(events), batch[EVENT_EDGES].adjacency
        column = torch.arange(x.size(1), device=x.device)
        distance = (column.unsqueeze(1) - column).clamp(min=0)
        for layer, block in enumerate(self.sequence_blocks):
            if self.attribute_blocks:
                x = self.attribute_blocks[layer](x.flatten(0, 1), EdgeBlock(self.attribute_mask)).view_as(x)
            bias = None if self.position_bias is None else self.position_bias[layer, :, distance][:, None, None]
            if self.training and self.config.edge_dropout:  # As a bias, so that no event loses all its edges.
                penalty = (sample_dropout_mask(edges.mask, self.config.edge_dropout) == 0) * -30.0
                bias = penalty if bias is None else bias + penalty
            x = block(x.movedim(2, 0), edges, bias).movedim(0, 2)
        states = (self.output_projection(x.flatten(2)) if self.output_projection else x.mean(2)).flatten(0, 1)
        if self.products is None:
            return states
        return states + self.products(events[:, :, 1:].flatten(0, 1), EdgeBlock.complete(x.size(2) - 1, x.device))
