"""Interaction-edge selection (Chen, Cao et al.): the default for click prediction."""

import itertools
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from graphrec.data.columns import VALID
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.graph import FIELD, FIELD_EDGES, Adjacency, EdgeBlock, GraphBatch
from graphrec.loader.clicks import DEFAULT_HISTORY_LENGTH
from graphrec.loader.histories import has_histories
from graphrec.models.click.base import (
    COUNT_FEATURES_DESCRIPTION,
    PAPER_SETTINGS,
    ClickConfig,
    ClickModel,
    FieldStates,
    get_scarcity,
    on_graphs,
)
from graphrec.models.click.edge_features import EdgeFeatureEncoder
from graphrec.models.click.history import HistoryEncoder, ItemKNN
from graphrec.models.click.multilabel import MainEffects
from graphrec.models.click.spectral import has_users_and_items
from graphrec.nn import (
    EdgeSelection,
    FieldLinear,
    GatedUpdate,
    NodeReadout,
    SimilarityAttention,
    apply_multiplicative_noise,
)
from graphrec.nn.conv.selection import AttentionMode
from graphrec.transforms.edge_evidence import MAX_Q_VALUE, EdgeEvidence
from graphrec.transforms.statistics import DatasetStatistics


class EdgeSelectConfig(ClickConfig):
    layers: int = Field(2, ge=1, description="Message-passing layers")
    ensemble_size: int = Field(1, ge=1, alias="members", description="Averaged models that share the graph")
    selection: bool = Field(True, description="Prune edges; false keeps the complete graph")
    pruning_start_step: int = Field(
        1, ge=0, le=1, alias="prune_from", description="1 prunes before the first epoch; 0 keeps every pair"
    )
    edge_features: bool = Field(False, description="Add the fitted effects of value pairs on the selected edges")
    count_channels: int = Field(8, ge=0, le=64, description="Of each node in the edge features' count layer")
    test_budget: int = Field(50_000_000, ge=1, description="The most rows times pairs that the pairs' tests read")
    threshold: float | None = Field(
        None, ge=0, description="Of the association matrix. Default: 0, or 0.5 / fields under softmax attention"
    )
    attention: AttentionMode = Field("none", description="Per-row weighting of the edges")
    similarity: bool = Field(False, description="Apply node-similarity attention after each aggregation")
    update: Literal["product", "gru"] = Field("product", description="The update of a node's state")
    max_history_length: int = Field(
        0, ge=0, le=1000, alias="history", description="Events that the history node attends to; 0 for no history"
    )
    item_knn_history_length: int = Field(
        DEFAULT_HISTORY_LENGTH, ge=0, le=1000, alias="neighbours", description="With a history, events for item kNN"
    )
    count_features: bool = Field(True, alias="tally", description=COUNT_FEATURES_DESCRIPTION)


class EdgeSelect(ClickModel):
    """Layers of edge selection over the field graph, and a score from each node.

    The default updates by `h += h0 * a`, where `a` is the aggregated message. Each node scores these products, and
    its last state through its own MLP. The paper propagates the initial states, updates by `h = GRU(a, h) + h0`, and
    gates each node's score of its last state. A history adds one node, which is connected to every field.
    """

    active_nodes: Tensor | None
    q_value: Tensor  # Negative until the pairs are tested.
    Settings = EdgeSelectConfig
    has_static_shapes = True
    first_order_lr_factor = 2.0  # At the embeddings' low rate, it would separate items from positions too slowly.
    fast = {
        "epochs": 1,
        "dim": 4,
        "layers": 1,
        "members": 1,
        "attention": "none",
        "similarity": False,
        "segments": 0,
        "tally": False,
        "profiles": False,
        "history": 0,
        "count_channels": 0,
        "noise": 0.0,
        "lr": 0.006,
        "table_lr": 0.1,
        "test_budget": 4_000_000,
    }
    paper = PAPER_SETTINGS | {
        "dim": 16,
        "layers": 3,
        "members": 1,
        "attention": "softmax",
        "similarity": True,
        "update": "gru",
        "history": 0,
        "neighbours": 0,
        "edge_features": False,
        "bins": "log-squared",
    }

    def __init__(self, statistics: DatasetStatistics, config: EdgeSelectConfig) -> None:
        super().__init__(statistics, config)
        dim, size, items = config.dim, config.ensemble_size, statistics.item_fields
        has_history = config.max_history_length > 0 and has_histories(statistics.roles)
        self.states = FieldStates(statistics, config, size, num_extra_nodes=has_history)
        self.history, self.item_knn = None, None
        if has_history:
            channels, l2 = self.num_labels + size * dim, size * config.embedding_l2  # A logit per label, and the node.
            self.history = HistoryEncoder(items, config.max_history_length, channels, l2, self.num_labels)
            self.item_knn = ItemKNN(items, config.item_knn_history_length) if config.item_knn_history_length else None
            self.node_names.append(get_unused_name("history", self.node_names))
        num_nodes, threshold = len(self.node_names), config.threshold
        if threshold is None:
            threshold = 0.5 / num_nodes if config.attention == "softmax" else 0.0
        self.selections = nn.ModuleList(
            EdgeSelection(num_nodes, dim, threshold if config.selection else None, config.attention, size)
            for _ in range(config.layers)
        )
        self.update = GatedUpdate(dim) if config.update == "gru" else None
        self.similarity = SimilarityAttention(detach_attention=not self.update) if config.similarity else None
        num_products = 0 if self.update else config.layers
        self.product_readouts = nn.ModuleList(NodeReadout(num_nodes, dim, False, size) for _ in range(num_products))
        self.hidden = None if self.update else FieldLinear(num_nodes, dim, dim, size)
        self.readout = NodeReadout(num_nodes, dim, gated=self.hidden is None, ensemble_size=size)
        has_main_effects = self.hidden and self.num_labels > 1
        self.main_effects = MainEffects(num_nodes, dim, size, self.num_labels) if has_main_effects else None
        # The product update starts without similarity attention, and learns how much of it each layer takes.
        learns_similarity = config.similarity and not self.update
        similarity_weight = nn.Parameter(torch.full((config.layers,), 1.0 - learns_similarity), learns_similarity)
        self.similarity_weights = nn.ParameterList([similarity_weight])
        self.register_buffer("q_value", torch.full((num_nodes, num_nodes), -1.0, dtype=torch.float64))
        self.edge_features = (
            EdgeFeatureEncoder(self.fields, num_nodes, config.count_channels) if config.edge_features else None
        )
        self.is_warm_started = False
        self.register_buffer("active_nodes", None, persistent=False)
        self.register_load_state_dict_post_hook(EdgeSelect.update_active_nodes)

    @classmethod
    def defaults(cls, statistics: DatasetStatistics) -> dict[str, Any]:
        defaults, has_ids = super().defaults(statistics), has_users_and_items(statistics)
        # User and item ids need wide, noisy embeddings, as far as the table's width allows. Other tables need depth.
        ensemble_size = min(700 // (32 * len(statistics.fields)), 2) if has_ids else 0
        batches_per_epoch = 70 if has_ids else 35  # With about 10, the first epochs gain too little to continue.
        settings = defaults | {
            "dim": 32 if ensemble_size else 16,
            "members": max(ensemble_size, 1),
            "batch_size": int(np.clip(2 ** np.round(np.log2(statistics.num_train_rows / batches_per_epoch)), 32, 4096)),
            "patience": 2,
            "edge_features": True,
            "attention": "factorized",
            "similarity": True,
            "history": 32 * has_histories(statistics.roles),
            "profiles": has_ids,
        }
        prior = round(20 * defaults["prior"])
        if not has_ids:
            return settings | {"layers": 2, "lr": 0.008, "table_lr": 0.1, "prior": min(prior, 50), "noise": 0.2}
        # Small steps with a strong prior regularize ids as well as large steps do, in fewer epochs.
        prior, noise = 2 * prior, round(0.25 + 0.35 * get_scarcity(statistics) ** 2, 2)
        if ensemble_size:  # Wide embeddings overfit even a million rows.
            prior, noise = max(prior, 150), max(noise, 0.3)
        return settings | {"layers": 1, "lr": 0.004, "table_lr": 0.04, "prior": prior, "noise": noise, "average": 0.7}

    @classmethod
    def validate_settings(cls, statistics: DatasetStatistics, config: Any) -> None:
        super().validate_settings(statistics, config)
        # The default passes, so that the settings of a run can train another.
        if config.item_knn_history_length not in (0, DEFAULT_HISTORY_LENGTH) and not config.max_history_length:
            raise InputError("`neighbours` has no effect with `history=0`. Leave it out, or set `history`.")

    def fit(self, dataset: Dataset) -> None:
        super().fit(dataset)
        if self.item_knn:
            self.item_knn.fit(dataset)

    def get_shared_modules(self) -> dict[str, nn.Module]:
        modules = {"history": self.history, "main_effects": self.main_effects}
        return super().get_shared_modules() | {name: module for name, module in modules.items() if module}

    @property
    def layers(self) -> list[EdgeSelection]:
        return list(self.selections)  # type: ignore[arg-type]

    @property
    def is_prunable(self) -> bool:
        """Under softmax attention, the threshold selects the edges per sample instead."""
        return self.config.selection and self.config.attention != "softmax"

    def get_fast_parameters(self) -> list[Tensor]:
        return [*super().get_fast_parameters(), *self.similarity_weights]

    def get_default_calibration(self) -> dict[str, float]:
        blend = {"interactions": 0.4, "cell_effects": 0.3, "cell_counts": 0.3 * (self.position is None)}
        return super().get_default_calibration() | (blend if self.config.edge_features else {})

    def get_edge_evidence(self) -> Tensor | None:
        return None if self.q_value[0, 0] < 0 else self.q_value

    def warm_start_from(self, previous: Self) -> None:
        super().warm_start_from(previous)
        self.is_warm_started = True

    def select_edges(self, dataset: Dataset, find_evidence: Callable[[Dataset, int], EdgeEvidence]) -> None:
        """Select edges by their evidence. A warm start keeps the earlier edges too, and a refit only those."""
        size, prunes = len(self.fields), self.is_prunable and self.config.pruning_start_step > 0
        is_refit = self.get_edge_evidence() is not None and not (dataset.events.split == VALID).any()
        is_selected = (self.get_kept_mask() & (prunes and (is_refit or self.is_warm_started))).cpu()
        if not is_refit and (prunes or self.edge_features):
            evidence, q_value = find_evidence(dataset, self.config.test_budget), torch.ones_like(self.q_value)
            q_value[:size, :size] = torch.from_numpy(evidence.q_value)
            self.q_value.copy_(torch.where(self._is_confirmed(), self.q_value.minimum(q_value), q_value))
            is_selected[:size, :size] |= torch.from_numpy(evidence.is_selected)
        is_selected |= self._is_confirmed().cpu()
        is_role_edge = torch.zeros_like(is_selected)
        for edge in itertools.permutations(self.get_role_nodes(dataset), 2):
            is_role_edge[edge] = True
        for node in (node for node, field in enumerate(self.fields.fields) if field.content):
            is_role_edge[node] = is_role_edge[:, node] = True  # The tests see only one code of a text or vector.
        if prunes:
            self.set_edge_mask(is_selected | is_role_edge)
        if self.edge_features:
            has_features = is_selected & (~is_role_edge | self._is_confirmed().cpu())
            self.edge_features.fit(dataset, has_features[:size, :size].numpy())

    def _is_confirmed(self) -> Tensor:
        return (self.q_value >= 0) & (self.q_value <= MAX_Q_VALUE)

    def get_role_nodes(self, dataset: Dataset) -> list[int]:
        """Return the user, item and history nodes. The tests cannot see their spectral and history features."""
        if not (self.history or self.config.spectral_features):
            return []
        ids = [self.node_names.index(dataset.schema.roles[role]) for role in ("user", "item")]
        return [*ids, *range(len(self.fields), len(self.node_names))]

    def get_history_length(self, training: bool = False) -> int:
        item_knn_length = self.item_knn.length if self.item_knn and not training else 0
        return max(self.history.length, item_knn_length) if self.history else 0

    def get_history_attention(self, batch: GraphBatch) -> Tensor | None:
        return self.history.get_attention(batch) if self.history else None

    def get_refit_state(self) -> dict[str, Tensor]:
        masks = {f"selections.{index}.edge_mask": layer.edge_mask for index, layer in enumerate(self.layers)}
        return super().get_refit_state() | masks | {"q_value": self.q_value}

    def get_kept_mask(self) -> Tensor:
        gates = [(layer.edge_mask if self.edge_features else layer.get_gate()) > 0 for layer in self.layers]
        return super().get_kept_mask() & torch.stack(gates).any(0)

    def set_edge_mask(self, mask: Tensor) -> None:
        for layer in self.layers:
            layer.edge_mask.copy_(mask)
        self.update_active_nodes()

    def update_active_nodes(self, *_: Any) -> None:
        """Nodes whose edges are all pruned add nothing to the products, so the layers omit them."""
        is_active = (super().get_kept_mask() * self.layers[0].edge_mask).any(1)
        is_active[0] |= ~is_active.any()
        self.active_nodes = None if self.update or is_active.all() else is_active.nonzero().squeeze(1)

    def get_edges(self, batch: GraphBatch) -> Adjacency:
        """Add the history node to the batch's field edges, and remove the inactive nodes."""
        edges, active = batch[FIELD_EDGES].adjacency, self.active_nodes
        if not isinstance(edges, EdgeBlock):
            (source, target), size = edges.edge_index, len(self.fields)
            values = edges.apply_edge_mask(edges.create_unit_weights(self.bias))
            dense = values.new_zeros(batch.num_graphs * size, size).index_put((target, source % size), values, True)
            edges = EdgeBlock(dense.view(-1, size, size) != 0, dense.view(-1, size, size))
        matrices = [edges.mask, edges.weight]
        if self.history:
            matrices = [x if x is None else nn.functional.pad(x, (0, 1, 0, 1), value=1) for x in matrices]
            matrices[0] = super().get_kept_mask() & (True if matrices[0] is None else matrices[0])
        if active is not None:
            matrices = [x if x is None else x.index_select(-2, active).index_select(-1, active) for x in matrices]
        return EdgeBlock(matrices[0], matrices[1], active, edges.has_isolated_targets or active is not None)

    def get_logit_components(self, batch: GraphBatch, edges: Adjacency | None = None) -> dict[str, Tensor]:
        edges = self.get_edges(batch) if edges is None else edges
        components = super().get_logit_components(batch, edges)
        if self.item_knn:
            components["item_knn"] = self.item_knn(batch, self.label_index)
        if self.edge_features:
            logits = self.edge_features(batch[FIELD].values, edges, self.layers[0].edge_mask)
            components["cell_effects"], components["cell_counts"] = logits - components["first_order"]
        return components

    def embed_nodes(self, batch: GraphBatch) -> tuple[Tensor, Tensor | None, Tensor]:
        """Return the node states, their training noise's standard deviation, and the history's first-order logit."""
        std = self.states.get_noise_std(batch)
        if self.history is None:
            return self.states.embed_fields(batch), std, self.bias.new_zeros(())
        summary = self.history(batch)
        if std is not None:
            std = nn.functional.pad(std, (0, 0, 0, 1), value=self.states.noise_variance**0.5)
        return self.states.embed_fields(batch, summary[:, None, self.num_labels :]), std, summary[:, self.label_index]

    def interactions(self, batch: GraphBatch, edges: Adjacency) -> Tensor:
        states, std, logit = self.embed_nodes(batch)
        states = states.unflatten(-1, (self.config.ensemble_size, -1)).movedim(-2, 0).squeeze(0)
        initial, readout_edges = on_graphs(states, edges)
        node_std = None if std is None else on_graphs(std, edges)[0]
        state = h0 = first_state = apply_multiplicative_noise(initial, node_std)
        for index, layer in enumerate(self.layers):
            if index:  # Independent noise, because a node's state returns to it after two layers.
                h0 = apply_multiplicative_noise(initial, node_std)
            aggregated = layer(state, edges, h0 if self.update else state)
            if self.similarity:
                mask = edges.gather_field_pairs(layer.get_gate() > 0) if self.is_prunable else None
                weight = self.similarity_weights[0][index].to(aggregated.dtype)
                aggregated = aggregated.lerp(self.similarity(aggregated, edges, mask).to(aggregated.dtype), weight)
            if self.update:
                state = self.update(aggregated, state) + h0
            else:
                product = h0 * aggregated
                state, logit = state + product, logit + self.product_readouts[index](product, readout_edges)
        if self.main_effects and self.hidden:  # A head scores only what its edges add, which is 0 for inactive nodes.
            hidden = self.hidden(state - first_state, edges.fields).relu()
            return logit + self.readout(hidden, readout_edges) + self.main_effects(batch, states, std, self.label_index)
        if edges.fields is not None:  # The inactive nodes still have their initial states.
            full = apply_multiplicative_noise(states, std).transpose(-3, -2)
            state = full.index_copy(-3, edges.fields, state.transpose(-3, -2)).transpose(-3, -2)
            readout_edges = EdgeBlock()
        return logit + self.readout(self.hidden(state).relu() if self.hidden else state, readout_edges)


def get_unused_name(name: str, used_names: list[str]) -> str:
    return get_unused_name(f"({name})", used_names) if name in used_names else name
