"""The base classes of the next-item models."""

from contextlib import ExitStack
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from graphrec.data.dataset import Dataset
from graphrec.graph import CSRAdjacency, FieldValues, GraphBatch
from graphrec.graph import event_types as types
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.models.base import Model
from graphrec.models.config import ModelConfig, RankingConfig
from graphrec.nn import Dropout, EmbeddingConfig, FieldEmbedding, WeightedAggregation
from graphrec.nn.conv.transitions import TransitionConv
from graphrec.transforms.statistics import MIN_BASKET_SIZE, DatasetStatistics
from graphrec.transforms.transitions import count_transitions


class SequenceConfig(RankingConfig):
    dim: int = Field(64, ge=1, description="Embedding size")
    max_history_length: int = Field(50, ge=1, le=1000, alias="length", description="Latest events per prediction")
    dropout: float = Field(0.3, ge=0, lt=1, description="Dropout rate")
    loss: Literal["softmax", "binary"] = Field("softmax", description="Sampled softmax, or one negative per target")
    future_target_decay: float = Field(
        0.3, ge=0, le=1, alias="lookahead", description="Weight of each later target, relative to the one before"
    )
    temperature: float = Field(0.07, ge=0, description="Divides the cosine score; 0 selects the plain dot product")
    use_transitions: bool = Field(False, alias="transitions", description="Add a score from item transition counts")
    use_baskets: bool = Field(
        False, alias="baskets", description="An instant is one event. Default: true from 2 rows per instant on average"
    )
    num_negatives: int = Field(512, ge=1, alias="negatives", description="Items sampled per batch, beside its own")
    embedding_l2: float = Field(0.0, ge=0, alias="prior", description="Precision of the embeddings' Gaussian prior")
    oov_dropout_count: float = Field(
        0.2, ge=0, alias="rarity", description="A value with this many rows trains as unseen half of the time"
    )

    @model_validator(mode="after")
    def _validate_loss(self) -> Self:
        if self.loss == "binary" and (self.num_negatives != 512 or self.future_target_decay not in (0, 0.3)):
            raise ValueError("`negatives` and `lookahead` have no effect with `loss=binary`. Leave them out")
        return self


class NextItemModel(Model):
    """Scores an item by the dot product of its vector with the state after the latest event, plus edge scores."""

    task = "next-item"
    uses_visits = False  # Whether the model implements `score_visits`.

    def __init__(self, statistics: DatasetStatistics, config: Any) -> None:
        super().__init__(statistics, config)
        self.transitions: TransitionConv | None = None

    def get_sampler_options(self) -> dict[str, Any]:
        """Return the arguments of the `SequenceSampler` or, if `use_baskets` is set, of the `BasketSampler`."""
        raise NotImplementedError

    def encode_items(self, items: FieldValues) -> Tensor:
        raise NotImplementedError

    def encode(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        """Return the state of each query and the vector of each item node."""
        raise NotImplementedError

    def with_items(self, old: Dataset, new: Dataset) -> Self:
        """Return a model for the catalog of `new`, which extends or changes that of `old`. It shares the weights."""
        return self

    def get_edge_weights(self) -> dict[str, Tensor]:
        """Return the buffers in which `add_edge_scores` is linear, by name. Validation rows determine them."""
        return {f"{name}.scale": x.scale for name, x in self.named_children() if isinstance(x, TransitionConv)}

    def get_refit_state(self) -> dict[str, Tensor]:
        return self.get_edge_weights()

    def score_visits(self, batch: GraphBatch, states: Tensor, vectors: Tensor) -> Tensor:
        """Return what each visit node adds to its item's logit in training, given the results of `encode`."""
        raise NotImplementedError

    def add_edge_scores(self, scores: Tensor, batch: GraphBatch, encoded: Any = None) -> Tensor:
        """Add to `[queries, items]`, in place, the terms that are no dot product. `encoded` is `encode(batch)`."""
        node_id, edges = batch[types.ITEM].node_id, batch[types.ITEM_TO_QUERY]
        position = edges.age if types.BASKET in batch else edges.position
        for layer in self.children():
            if isinstance(layer, TransitionConv):
                scores = layer(scores, node_id, edges.adjacency, position)
        return scores

    def forward(self, batch: GraphBatch, item_vectors: Tensor | None = None) -> Tensor:
        """Score each query against `item_vectors`, the `encode_items` of all items, or the batch's distinct items."""
        states, vectors = encoded = self.encode(batch)
        if item_vectors is not None:
            return self.add_edge_scores(states @ item_vectors.T, batch, encoded)
        node_id = batch[types.ITEM].node_id
        sizes = [module.num_targets for module in self.modules() if isinstance(module, CSRAdjacency)]
        item_vectors = vectors.new_zeros(max([int(node_id.max()) + 1, *sizes]), vectors.size(1))
        scores = states @ item_vectors.index_copy(0, node_id, vectors).T
        return self.add_edge_scores(scores, batch, encoded)[:, node_id.unique()]

    def get_attention_blocks(self) -> tuple[Any, Any]:
        """Return the `AttentionBlock`s inside an event, and those along a sequence."""
        return [], []

    @torch.no_grad()
    def get_attention(self, batch: GraphBatch) -> tuple[list[Tensor], list[Tensor]]:
        """Return, per layer, the mean attention inside an event and each query's attention along its history.

        Shapes: `[nodes, nodes]` and `[nodes, queries, events back]`, where the nodes are the item and its attributes.
        """
        inputs, (attribute_blocks, sequence_blocks) = {}, self.get_attention_blocks()
        with ExitStack() as stack:
            for block in (*attribute_blocks, *sequence_blocks):
                stack.enter_context(block.register_forward_pre_hook(lambda key, value: inputs.update({key: value})))
            self.encode(batch)
        weights = {block: block.attention.get_attention(*value).mean(0).cpu() for block, value in inputs.items()}
        (num_rows, width), events = batch[types.EVENT].shape, batch[types.EVENT].batch.cpu()
        last = batch[types.EVENT_TO_QUERY].adjacency.edge_index[0].cpu().unsqueeze(1)
        columns = (last - torch.arange(width)) % width  # Wraps around to events without an edge, whose weight is 0.
        return (
            [weights[block][events.flatten() >= 0].mean(0) for block in attribute_blocks],
            [weights[block].reshape(-1, num_rows * width, width)[:, last, columns] for block in sequence_blocks],
        )


class SequenceModel(NextItemModel):
    """A next-item model with item embeddings. A subclass implements `encode_events`."""

    Settings: ClassVar[type[ModelConfig]] = SequenceConfig
    uses_attributes: ClassVar[bool] = False

    def __init__(self, statistics: DatasetStatistics, config: Any) -> None:
        super().__init__(statistics, config)
        counts = statistics.item_fields.counts[: None if self.uses_attributes else 1]
        options = EmbeddingConfig(0.05, config.embedding_l2, config.oov_dropout_count, content_norm=0.4)
        self.embedding = FieldEmbedding(counts, config.dim, options, statistics.item_fields.contents)
        self.transitions = TransitionConv() if config.use_transitions else None
        self.readout, self.basket_mean = WeightedAggregation(explain=False), WeightedAggregation(True, explain=False)

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        lengths, has_baskets = statistics.sequence_lengths, statistics.basket_size >= MIN_BASKET_SIZE
        event_size = statistics.basket_size if has_baskets else 1
        rows_per_window = (lengths - event_size).clip(0, 50 * event_size).sum() / max((lengths > event_size).sum(), 1)
        batch_size = np.ceil(np.clip(lengths.sum() / 50, 64, 1024) / max(rows_per_window, 1))
        return {"epochs": 100, "average": 2.0, "batch_size": int(batch_size), "baskets": has_baskets}

    def get_sampler_options(self) -> dict[str, Any]:
        config = self.config
        options = {
            "max_history_length": config.max_history_length,
            "num_negatives": config.num_negatives if config.loss == "softmax" else None,
            "future_target_decay": config.future_target_decay,
        }
        if config.use_baskets:
            return options | {"visit_history_length": 0}
        return options | {"num_recent_items": min(config.max_history_length, 8)}

    def fit(self, dataset: Dataset) -> None:
        if self.transitions:
            matrix = count_transitions(SequenceIndex.from_dataset(dataset, training=True))
            self.transitions.adjacency.set_matrix(matrix).to(self.device)

    def embed_items(self, items: FieldValues) -> Tensor:
        """Return each item's own node and then its attributes', `[items, nodes, dim]`."""
        return self.embedding(items if self.uses_attributes else items.get_ids())

    def normalize(self, x: Tensor) -> Tensor:
        """Scale to length `temperature ** -0.5`, with a faster gradient than `functional.normalize`."""
        temperature = self.config.temperature
        return x * ((x * x).sum(-1, keepdim=True).clamp(min=1e-20) * temperature).rsqrt() if temperature else x

    def encode_items(self, items: FieldValues) -> Tensor:
        return self.normalize(self.embed_items(items).sum(1))

    def encode_events(self, events: Tensor, batch: GraphBatch) -> Tensor:
        """Map `[rows, width, nodes, dim]` to the state after each event, `[rows * width, dim]`."""
        raise NotImplementedError

    def encode(self, batch: GraphBatch) -> tuple[Tensor, Tensor]:
        nodes = self.embed_items(batch[types.ITEM].values)
        if types.BASKET in batch:
            baskets = self.basket_mean(nodes.flatten(1), batch[types.ITEM_TO_BASKET].adjacency)
            events = batch[types.BASKET_TO_EVENT].adjacency.gather(baskets.unflatten(1, nodes.shape[1:]))
        else:
            events = batch[types.ITEM_TO_EVENT].adjacency.gather(nodes)
        states = self.encode_events(events, batch)
        states = self.readout(states, batch[types.EVENT_TO_QUERY].adjacency)
        return self.normalize(states), self.normalize(nodes.sum(1))


class WindowModel(SequenceModel):
    """A model that reads a user embedding and a few of the latest items."""

    def __init__(self, statistics: DatasetStatistics, config: SequenceConfig) -> None:
        super().__init__(statistics, config)
        options = EmbeddingConfig(init_std=0.01, l2=100.0, oov_dropout_count=2.0)
        self.users = FieldEmbedding(statistics.user_fields.counts[:1], config.dim, options)
        self.input_norm = nn.Sequential(nn.LayerNorm(config.dim), Dropout(config.dropout))

    def embed_users(self, batch: GraphBatch) -> Tensor:
        """Return each event's user vector, `[events, dim]`."""
        users = self.users(batch[types.USER].values.get_ids())
        return batch[types.USER_TO_EVENT].adjacency.gather(users).flatten(0, 2)

    def get_windows(self, events: Tensor, batch: GraphBatch, size: int) -> tuple[Tensor, Tensor]:
        """Return each event with those before it, `[events, size, dim]`, and their mask."""
        graph, pad = batch[types.EVENT].batch, nn.functional.pad
        mask = pad(graph, (size - 1, 0), value=-2).unfold(1, size, 1) == graph.unsqueeze(-1)
        x = pad(self.input_norm(events.squeeze(2)), (0, 0, size - 1, 0)).unfold(1, size, 1).mT
        return (x * mask.unsqueeze(-1)).flatten(0, 1), mask.flatten(0, 1)
