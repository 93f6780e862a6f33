"""What the click models share: field embeddings, a first-order term and calibration."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from graphrec.data.dataset import Dataset
from graphrec.data.schema import get_label_names
from graphrec.errors import InputError
from graphrec.graph import FIELD, FIELD_EDGES, Adjacency, EdgeBlock, FieldValues, GraphBatch
from graphrec.graph.batch import cache_in_batch
from graphrec.loader.clicks import POSITION
from graphrec.loader.histories import has_histories
from graphrec.models.base import Model
from graphrec.models.click.counts import CountFeatureEncoder
from graphrec.models.click.multilabel import MultiLabelModel
from graphrec.models.click.numeric import PiecewiseLinearEncoder
from graphrec.models.click.parent import ParentScores, score_with_parent
from graphrec.models.click.spectral import SpectralFieldEmbedding, has_users_and_items
from graphrec.models.config import ModelConfig
from graphrec.nn import (
    MLP,
    EmbeddingConfig,
    FieldEmbedding,
    FieldNorm,
    FirstOrder,
    HasFastParameters,
    apply_multiplicative_noise,
)
from graphrec.transforms.counts import compute_base_rate
from graphrec.transforms.edge_evidence import EdgeEvidence
from graphrec.transforms.statistics import DatasetStatistics

# The components of the logit, and their factors before calibration.
LOGIT_COMPONENTS = {
    "first_order": 1.0,
    "interactions": 1.0,
    "intercept": 0.0,
    "count_features": 0.0,
    "item_knn": 0.0,
    "cell_effects": 0.0,
    "cell_counts": 0.0,
}
COUNT_FEATURES_DESCRIPTION = "Add a logistic regression on each value's counts of clicks and non-clicks"

# The papers' models have none of the default's additions.
PAPER_SETTINGS = {
    "first_order": False,
    "tally": False,
    "profiles": False,
    "segments": 0,
    "normalize": False,
    "prior": 0.0,
    "noise": 0.0,
    "rarity": 0.1,
    "average": 0.0,
    "table_optimizer": "adam",
    "lr": 1e-3,
    "weight_decay": 0.0,
}


class FirstOrderConfig(ModelConfig):
    first_order: bool = Field(True, description="Add a logistic regression on the values")
    count_features: bool = Field(False, alias="tally", description=COUNT_FEATURES_DESCRIPTION)


class ClickConfig(FirstOrderConfig):
    dim: int = Field(16, ge=1, description="Channels of each field node")
    spectral_features: bool = Field(False, alias="profiles", description="Add the user-item graph's spectral features")
    num_segments: int = Field(
        0, ge=0, le=256, alias="segments", description="Of a piecewise-linear encoding of numeric fields; 0 for none"
    )
    normalize: bool = Field(True, description="Batch-normalize each field's embedding")
    embedding_l2: float = Field(60.0, ge=0, alias="prior", description="Precision of the embeddings' Gaussian prior")
    embedding_noise_variance: float = Field(
        0.3, ge=0, alias="noise", description="Variance of the training noise on a value of 1,000 rows; rarer get more"
    )
    oov_dropout_count: float = Field(
        2.0, ge=0, alias="rarity", description="A value of this many rows trains as unseen half of the time"
    )


class FieldStates(nn.Module):
    """The initial node states of a field graph. Shapes: `[batch, fields, ensemble_size * dim]` out."""

    def __init__(
        self, statistics: DatasetStatistics, config: ClickConfig, ensemble_size: int = 1, num_extra_nodes: int = 0
    ) -> None:
        super().__init__()
        self.noise_variance, channels = config.embedding_noise_variance, ensemble_size * config.dim
        embedding_config = EmbeddingConfig(l2=config.embedding_l2, oov_dropout_count=config.oov_dropout_count)
        self.embedding = (
            SpectralFieldEmbedding(statistics, channels, embedding_config)
            if config.spectral_features and has_users_and_items(statistics)
            else FieldEmbedding(statistics.fields.counts, channels, embedding_config, statistics.fields.contents)
        )
        has_segments = config.num_segments and any(ranks is not None for ranks in statistics.fields.ranks)
        self.numeric = (
            PiecewiseLinearEncoder(statistics.fields, channels, config.num_segments) if has_segments else None
        )
        self.norm = FieldNorm(len(statistics.fields) + num_extra_nodes, channels) if config.normalize else nn.Identity()

    def reset_parameters(self) -> None:
        for child in self.children():
            reset(child)

    @cache_in_batch
    def get_noise_std(self, batch: GraphBatch) -> Tensor | None:
        """Return the standard deviation of the training noise on each node, which is larger for rarer values."""
        if not (self.training and self.noise_variance):
            return None
        counts = self.embedding.get_counts(batch[FIELD].values).clamp(min=10)
        return (self.noise_variance * (1000 / counts) ** 0.3).sqrt().unsqueeze(-1)

    @cache_in_batch
    def embed_fields(self, batch: GraphBatch, extra_nodes: Tensor | None = None) -> Tensor:
        """Return the states without noise."""
        x = self.embedding(batch[FIELD].values)
        x = self.numeric(batch[FIELD].values.single, x) if self.numeric else x
        return self.norm(x if extra_nodes is None else torch.cat([x, extra_nodes], dim=1))

    def forward(self, batch: GraphBatch) -> Tensor:
        return apply_multiplicative_noise(self.embed_fields(batch), self.get_noise_std(batch))


class ClickModel(Model, HasFastParameters):
    """The logit is the sum of `LOGIT_COMPONENTS`, each times its factor in `calibration`.

    A subclass implements `interactions`.

    Attributes:
        uses_field_edges: Whether fields interact only along edges, so that an explanation can remove them.
        plots_candidates: Whether the report plots a t-SNE of the candidates.
        first_order_lr_factor: Multiplies `table_lr` for the first-order and position terms.
        node_names: The fields, and then any node that the model adds to the field graph.
        clicks_only: Whether the model's histories omit the events without a click.
        parent_scores: While a run is continued, further rows to fit `calibration` on.
        num_labels, label_index: Under `labels`, their number, and the one that this head of a `MultiLabelModel` scores.
    """

    task = "ctr"
    Settings: ClassVar[type[ModelConfig]] = ClickConfig
    uses_field_edges: ClassVar[bool] = True
    plots_candidates: ClassVar[bool] = False
    first_order_lr_factor: ClassVar[float] = 1.0
    clicks_only = False
    label_index = 0
    parent_scores: ParentScores | None = None
    calibration: Tensor
    base_rate: Tensor

    def __init__(self, statistics: DatasetStatistics, config: FirstOrderConfig) -> None:
        super().__init__(statistics, config)
        self.fields, self.node_names = statistics.fields, statistics.fields.names
        self.num_labels = len(get_label_names(statistics.roles)) or 1
        create_first_order = partial(FirstOrder, lr_factor=self.first_order_lr_factor)
        self.first_order = create_first_order(self.fields.counts, self.fields.contents) if config.first_order else None
        self.bias = nn.Parameter(torch.zeros(()))
        self.register_buffer("base_rate", torch.tensor(0.5))
        self.position = None if statistics.position_counts is None else create_first_order([statistics.position_counts])
        self.register_buffer("calibration", torch.tensor(list(self.get_default_calibration().values())))
        # Counts would confound an item's quality with its position.
        self.count_features = CountFeatureEncoder(self.fields) if config.count_features and not self.position else None

    @classmethod
    def create(cls, statistics: DatasetStatistics, config: FirstOrderConfig) -> Model:
        labels = get_label_names(statistics.roles)
        return MultiLabelModel(labels, (cls(statistics, config) for _ in labels)) if labels else cls(statistics, config)

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        num_rows, num_fields = statistics.num_train_rows, len(statistics.fields)
        scarcity = get_scarcity(statistics)
        return {
            "table_lr": 0.15,
            "batch_size": int(np.clip(2 ** np.round(np.log2(num_rows / 150)), 32, 1024)),
            "segments": 16,
            "dim": 64 if num_fields <= 12 else 32 if num_fields <= 24 else 16,  # A similar cost for any width.
            "noise": round(0.25 + 0.35 * scarcity, 2),
            "prior": round(min(40 + 150 * scarcity, 100)) / 20,  # A stronger prior deactivates an MLP's units.
            "rarity": round(2 * 10**scarcity),
        } | ({} if statistics.position_counts is None else {"tally": False})

    @classmethod
    def get_comparison_settings(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        has_embeddings = issubclass(cls.Settings, ClickConfig)
        settings = {"tally": statistics.position_counts is None}
        return settings | ({"profiles": has_users_and_items(statistics)} if has_embeddings else {})

    @classmethod
    def validate_settings(cls, statistics: DatasetStatistics, config: Any) -> None:
        if config.count_features and statistics.position_counts is not None:
            raise InputError("`tally=true` cannot apply with a `position`, which counts would confound. Leave it out.")

    def prepare_warm_start(self, dataset: Dataset, previous: Self, previous_dataset: Dataset) -> None:
        self.parent_scores = score_with_parent(previous, previous_dataset, dataset)

    def fit(self, dataset: Dataset) -> None:
        settings = self.config.model_dump()
        if settings.get("history") and not has_histories(dataset.schema.roles):
            raise InputError("A history needs the roles `user`, `item` and `time`. Name them, or set `history=0`.")
        if settings.get("profiles") and not dataset.has_interactions:
            raise InputError("Spectral features need the roles `user` and `item`. Name them, or set `profiles=false`.")
        self.base_rate.fill_(compute_base_rate(dataset))
        self.bias.data.copy_(self.base_rate.logit(1e-6))
        if self.count_features:
            self.count_features.fit(dataset, float(self.base_rate))
        if not dataset.schema.labels:
            self.fit_shared_modules(dataset)

    def get_shared_modules(self) -> dict[str, nn.Module]:
        """Return, by attribute name, the modules that the heads of all labels share."""
        return {name: module for name, module in self.named_children() if isinstance(module, FieldStates)}

    def fit_shared_modules(self, dataset: Dataset) -> None:
        if isinstance(embedding := self._get_field_embedding(), SpectralFieldEmbedding):
            embedding.fit(dataset)

    def get_default_calibration(self) -> dict[str, float]:
        """Return the factors that validation rows start from, and that apply without any."""
        return LOGIT_COMPONENTS

    def get_fast_parameters(self) -> list[Tensor]:
        return [self.bias]

    def get_refit_state(self) -> dict[str, Tensor]:
        return {"calibration": self.calibration}

    def get_history_length(self, training: bool = False) -> int:
        """Return the number of earlier events that the model reads."""
        return 0

    def get_history_attention(self, batch: GraphBatch) -> Tensor | None:
        """Return the attention on the latest events, `[batch, events]`, if the model has any."""
        return None

    def get_kept_mask(self) -> Tensor:
        """Return which pairs of `node_names` can interact directly, `[nodes, nodes]`."""
        return ~torch.eye(len(self.node_names), dtype=torch.bool, device=self.device)

    def get_edge_evidence(self) -> Tensor | None:
        """Return the q-value of each pair of `node_names`, if the model tested them."""
        return None

    def select_edges(self, dataset: Dataset, find_evidence: Callable[[Dataset, int], EdgeEvidence]) -> None:
        """Choose the edges before training, if the model does."""

    def get_field_embeddings(self, batch: GraphBatch) -> Tensor | None:
        """Return the field nodes before normalization, `[batch, fields, channels]`, if the model embeds them."""
        embedding = self._get_field_embedding()
        return embedding(batch[FIELD].values) if embedding else None

    def get_embeddings(self, role: str, values: FieldValues) -> Tensor | None:
        """Return the concatenated id and attribute embeddings of the users or items with these `values`."""
        if (embedding := self._get_field_embedding()) is None:
            return None
        pairs = zip(self.fields.fields, embedding.get_field_vectors(), strict=True)
        tables = [table for field, table in pairs if field.entity_type == role]
        vectors = [table[codes] for table, codes in zip(tables, values.single.T, strict=False)]
        nodes = [node for node, field in enumerate(self.fields.fields) if field.entity_type == role]
        for node, (codes, edges) in zip(nodes[len(vectors) :], values.get_value_edges(), strict=True):
            vectors.append(embedding.embed_list(node, codes, edges))
        return torch.cat(vectors, dim=1)

    def _get_field_embedding(self) -> FieldEmbedding | None:
        return next((module.embedding for module in self.modules() if isinstance(module, FieldStates)), None)

    def get_edges(self, batch: GraphBatch) -> Adjacency:
        """Return the edges for `interactions`, derived from the batch's field edges."""
        return batch[FIELD_EDGES].adjacency

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        """Return the interactions' logit, `[batch]` or `[ensemble_size, batch]`."""
        raise NotImplementedError

    def compute_first_order(self, batch: GraphBatch) -> Tensor:
        """Return the bias plus the main effects. A batch without position nodes gets the mean position's."""
        logit = self.bias.expand(batch.num_graphs)
        if self.first_order:
            logit = logit + self.first_order(batch[FIELD].values).sum(-1)
        if self.position and POSITION in batch:
            mean = self.position.weight.detach().squeeze(1) @ self.position.counts / self.position.counts.sum()
            logit = logit + self.position(batch[POSITION].values).squeeze(1) - mean
        return logit

    def get_logit_components(self, batch: GraphBatch, edges: Adjacency | None = None) -> dict[str, Tensor]:
        """Return the uncalibrated `LOGIT_COMPONENTS`, each `[batch]`."""
        first_order = self.compute_first_order(batch)
        interactions = self.interactions(batch, self.get_edges(batch) if edges is None else edges)
        components = dict.fromkeys(LOGIT_COMPONENTS, torch.zeros_like(first_order))
        components |= {"first_order": first_order, "interactions": torch.atleast_2d(interactions).mean(0)}
        if self.count_features:
            components["count_features"] = self.count_features(batch[FIELD].values) - first_order
        return components | {"intercept": torch.ones_like(first_order)}

    def forward(self, batch: GraphBatch, edges: Adjacency | None = None) -> Tensor:
        """Return each graph's logit. `edges`, over all of `node_names`, replaces the batch's field edges."""
        return (torch.stack(list(self.get_logit_components(batch, edges).values()), -1) * self.calibration).sum(-1)


class DeepConfig(ClickConfig):
    layers: int = Field(2, ge=1, description="Hidden layers")
    hidden_channels: int = Field(128, ge=1, alias="hidden", description="Units of each hidden layer")
    dropout: float = Field(0.1, ge=0, lt=1, description="Dropout rate of the hidden layers")


class DeepModel(ClickModel):
    """The base of the baselines that concatenate all field nodes, and use no edges."""

    Settings: ClassVar[type[ModelConfig]] = DeepConfig
    uses_field_edges = False
    has_static_shapes = True

    def __init__(self, statistics: DatasetStatistics, config: DeepConfig) -> None:
        super().__init__(statistics, config)
        self.states = FieldStates(statistics, config)
        self.in_channels = len(self.fields) * config.dim

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        defaults = super().defaults(statistics)
        return defaults | {"dim": min(defaults["dim"], 32)}

    def create_mlp(self) -> MLP:
        return MLP(
            self.in_channels, *[self.config.hidden_channels] * self.config.layers, 1, dropout=self.config.dropout
        )


def get_scarcity(statistics: DatasetStatistics) -> float:
    """Return the strength of the default regularization: 1 up to 20,000 training rows, and 0 from 200,000."""
    return float(np.clip(np.log10(200_000 / statistics.num_train_rows), 0, 1))


def on_graphs(states: Tensor, edges: Adjacency) -> tuple[Tensor, Adjacency]:
    """Return `states[*, batch, nodes, channels]` in the layout of `edges`, and the node -> graph readout edges."""
    if isinstance(edges, EdgeBlock):
        field_major = states.transpose(-3, -2)  # The memory layout in which FieldLinear needs no copy.
        field_major = field_major.contiguous() if edges.fields is None else field_major.index_select(-3, edges.fields)
        return field_major.transpose(-3, -2), EdgeBlock(fields=edges.fields)
    return states.flatten(-3, -2), EdgeBlock().to_edge_list(states.size(-3), 1, states.size(-2), states.device)
