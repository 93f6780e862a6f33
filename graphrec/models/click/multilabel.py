"""Several labels in one model: a click model per label, over shared field nodes."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.data.labels import validate_observed
from graphrec.graph import Adjacency, FieldValues, GraphBatch
from graphrec.graph.batch import cache_in_batch
from graphrec.models.base import Model
from graphrec.nn import FieldLinear, NodeSum, apply_multiplicative_noise


class LabelOrder(nn.Module):
    """Lowers each label's logit to those of the labels that it implies. Shapes: `[..., labels]` in and out.

    Label `i` implies `j` if, in the training rows that have both, it never exceeds `j`, and if those rows could have
    contradicted that: `i` is sometimes positive, and `j` sometimes not.
    """

    evidence: Tensor  # [3, labels, labels]: whether some row with both has i > 0, has j < 1, and has i > j.
    implies: Tensor  # [labels, labels], reflexive and transitive.

    def __init__(self, num_labels: int) -> None:
        super().__init__()
        self.register_buffer("evidence", torch.zeros(3, num_labels, num_labels, dtype=torch.bool))
        self.register_buffer("implies", torch.eye(num_labels, dtype=torch.bool))

    def fit(self, labels: np.ndarray) -> None:
        """Add the evidence of `labels[rows, labels]`."""
        is_observed, rows = ~np.isnan(labels), []
        for label in labels.T[:, :, None]:
            conditions = (label > 0) & is_observed, ~np.isnan(label) & (labels < 1), label > labels
            rows.append([condition.any(0) for condition in conditions])
        self.add_evidence(torch.from_numpy(np.stack(rows, axis=1)))

    def add_evidence(self, evidence: Tensor) -> None:
        self.evidence |= evidence
        has_positive, has_negative, has_exception = self.evidence
        implies = has_positive & has_negative & ~has_exception | torch.eye(len(self.implies), dtype=torch.bool)
        for index in range(len(implies)):
            implies |= implies[:, index, None] & implies[index]
        self.implies.copy_(implies)

    def forward(self, logits: Tensor) -> Tensor:
        return torch.where(self.implies.to(logits.device), logits.unsqueeze(-2), torch.inf).amin(-1)


class MainEffects(nn.Module):
    """An MLP for each node, with one hidden layer for all labels and an output for each.

    Shapes: `states[ensemble_size, batch, nodes, channels]` in, and one label's sum over the nodes out.
    """

    def __init__(self, num_nodes: int, channels: int, ensemble_size: int, num_labels: int) -> None:
        super().__init__()
        self.hidden = FieldLinear(num_nodes, channels, channels, ensemble_size)
        self.output = FieldLinear(num_nodes, channels, num_labels, ensemble_size, gain=0.1)
        self.node_sum = NodeSum()

    @cache_in_batch
    def score_nodes(self, batch: GraphBatch, states: Tensor, noise_std: Tensor | None) -> tuple[Tensor, ...]:
        return self.output(self.hidden(apply_multiplicative_noise(states, noise_std)).relu()).unbind(-1)

    def forward(self, batch: GraphBatch, states: Tensor, noise_std: Tensor | None, label_index: int) -> Tensor:
        return self.node_sum(self.score_nodes(batch, states, noise_std)[label_index])


class MultiLabelModel(Model):
    """One `ClickModel`, or head, per label. The heads share their `get_shared_modules`, which run once per batch.

    `state_dict` holds the shared modules under the first head only.

    Shapes: `[batch, labels]` logits out.
    """

    task = "ctr"
    heads: Any  # A ModuleList of ClickModels.

    def __init__(self, labels: list[str], heads: Iterable[Any]) -> None:
        nn.Module.__init__(self)
        self.labels, self.order = labels, LabelOrder(len(labels))
        self.heads = nn.ModuleList()
        for index, head in enumerate(heads):
            head.label_index = index
            self.heads.append(head)
            for name, module in self.heads[0].get_shared_modules().items():
                setattr(head, name, module)
        for name in ("config", "fields", "node_names", "clicks_only", "has_static_shapes", "prefers_bfloat16_on_cpu"):
            setattr(self, name, getattr(self.heads[0], name))
        self.register_state_dict_post_hook(_remove_aliases)
        self.register_load_state_dict_pre_hook(_restore_aliases)

    def get_aliases(self, prefix: str) -> dict[str, str]:
        """Map the `state_dict` key of each shared tensor under a later head to its key under the first."""
        keys = [f"{name}.{key}" for name, x in self.heads[0].get_shared_modules().items() for key in x.state_dict()]
        return {f"{prefix}heads.{i}.{key}": f"{prefix}heads.0.{key}" for i in range(1, len(self.heads)) for key in keys}

    def prepare_warm_start(self, dataset: Dataset, previous: Self, previous_dataset: Dataset) -> None:
        for index, head in enumerate(self.heads):
            datasets = dataset.select_label(index), previous_dataset.select_label(index)
            head.prepare_warm_start(datasets[0], previous.heads[index], datasets[1])

    def fit(self, dataset: Dataset) -> None:
        assert dataset.events.labels is not None
        self.order.fit(dataset.events.labels[dataset.events.is_trainable])
        for index, (name, head) in enumerate(zip(self.labels, self.heads, strict=True)):
            validate_observed(dataset.events.labels[dataset.events.split == TRAIN, index], "The table", name)
            head.fit(dataset.select_label(index))
        self.heads[0].fit_shared_modules(dataset)

    def warm_start_from(self, previous: Self) -> None:
        self.order.add_evidence(previous.order.evidence)
        for head, previous_head in zip(self.heads, previous.heads, strict=True):
            head.warm_start_from(previous_head)

    def get_refit_state(self) -> dict[str, Tensor]:
        return {
            f"heads.{i}.{name}": x for i, head in enumerate(self.heads) for name, x in head.get_refit_state().items()
        }

    def get_history_length(self, training: bool = False) -> int:
        return self.heads[0].get_history_length(training)

    def get_embeddings(self, role: str, values: FieldValues) -> Tensor | None:
        return self.heads[0].get_embeddings(role, values)

    @property
    def calibration(self) -> Tensor:
        """`[labels, components]`."""
        return torch.stack([head.calibration for head in self.heads])

    def get_logit_components(self, batch: GraphBatch, edges: Adjacency | None = None) -> dict[str, Tensor]:
        """Return the heads' uncalibrated components, each `[batch, labels]`."""
        batch = replace(batch, cache={})
        heads = [head.get_logit_components(batch, edges) for head in self.heads]
        return {name: torch.stack([components[name] for components in heads], -1) for name in heads[0]}

    def apply_order(self, logits: Tensor) -> Tensor:
        return self.order(logits)

    def forward(self, batch: GraphBatch) -> Tensor:
        batch = replace(batch, cache={})
        return self.apply_order(torch.stack([head(batch) for head in self.heads], -1))


def _remove_aliases(model: MultiLabelModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for alias in model.get_aliases(prefix):
        del state[alias]


def _restore_aliases(model: MultiLabelModel, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state.update({alias: state[key] for alias, key in model.get_aliases(prefix).items() if key in state})
