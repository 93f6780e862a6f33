"""From field codes to node states."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from graphrec.codes import FIRST_VALUE, MISSING, PADDING, UNSEEN, decode_vector
from graphrec.graph import Adjacency, EdgeList, EdgeLookup, FieldValues
from graphrec.graph.stores import ListContent
from graphrec.nn.conv.aggregation import WeightedAggregation
from graphrec.nn.interfaces import SupportsWarmStart


class EmbeddingConfig(NamedTuple):
    init_std: float = 0.1  # Of a frequent value's initial vector.
    l2: float = 0.0  # Precision of the Gaussian prior on each weight, relative to the summed loss.
    oov_dropout_count: float = 0.0  # Training replaces a value of n rows by UNSEEN with probability this / (this + n).
    initial_accumulator: float = 0.0  # Adagrad's initial sum of squared gradients.
    content_norm: float = 0.25  # The Euclidean norm of the edge weights of one text or vector.
    lr_factor: float = 1.0  # Multiplies the learning rate of Adagrad.


class FieldEmbedding(nn.Module, SupportsWarmStart):
    """One vector for each value of each field, in one table with row-sparse gradients.

    A multi-valued field is the mean of its values, along value -> field edges. The edges of a text have the inverse
    document frequency of their term as weight, and those of a vector its components.

    Args:
        counts: For each field, the number of training rows with each code. Multi-valued fields come last.
        contents: For each field, a `ListContent` if it is a text or a vector.

    Attributes:
        lookups: If an optimizer sets it to a list, each lookup appends its rows and vectors, and the vectors receive
            the gradient in place of `weight`. A sum of sparse tensors would have a data-dependent shape.

    Shapes: `FieldValues` of `batch` rows in, `[batch, fields, channels]` out.
    """

    lookups: list[tuple[Tensor, Tensor]] | None = None
    is_warm_started = False
    counts: Tensor
    offsets: Tensor
    l2_per_field: Tensor
    adagrad_state_sum: Tensor
    idf: Tensor

    def __init__(
        self,
        counts: Sequence[np.ndarray],
        channels: int,
        config: EmbeddingConfig | None = None,
        contents: Sequence[ListContent | None] = (),
    ) -> None:
        super().__init__()
        self.contents = {field: content for field, content in enumerate(contents[: len(counts)]) if content}
        counts = [_count_updates(x, self.contents.get(field)) for field, x in enumerate(counts)]
        self.config, self.sizes = config or EmbeddingConfig(), [len(field_counts) for field_counts in counts]
        self.weight = nn.Parameter(torch.empty(sum(self.sizes), channels))
        self.register_buffer("counts", torch.from_numpy(np.concatenate(counts)).float(), persistent=False)
        self.register_buffer("offsets", torch.tensor([0, *self.sizes[:-1]]).cumsum(0), persistent=False)
        self.register_buffer("l2_per_field", torch.empty(len(counts)))
        # Stored with the weights, so that incremental training continues with small steps.
        self.register_buffer("adagrad_state_sum", torch.empty(sum(self.sizes)))
        if self.contents:  # Stored, because the counts of a continued run are those of its new rows.
            idf = np.concatenate([_compute_idf(x, self.contents.get(field)) for field, x in enumerate(counts)])
            self.register_buffer("idf", torch.from_numpy(idf).float())
        self.mean, self.sum = WeightedAggregation(mean=True, explain=False), WeightedAggregation(explain=False)
        FieldEmbedding.reset_parameters(self)

    @torch.no_grad()
    def reset_parameters(self) -> None:
        # A rare value starts near zero, because it gets too few updates to forget a random initialization.
        std = self.config.init_std * (self.counts / (self.counts + 20)).sqrt()
        self.weight.normal_().mul_(std.to(self.weight.device).unsqueeze(1))
        self.l2_per_field.fill_(self.config.l2)
        self.adagrad_state_sum.fill_(self.config.initial_accumulator)

    def look_up_counts(self, rows: Tensor) -> Tensor:
        return EdgeLookup(rows).gather(self.counts)

    def get_rows(self, codes: Tensor, offsets: Tensor) -> Tensor:
        """Return the table row of each code, after out-of-vocabulary dropout."""
        rows = codes + offsets
        if not (self.training and self.config.oov_dropout_count):
            return rows
        keep_odds = self.look_up_counts(rows) / self.config.oov_dropout_count
        return torch.where(torch.rand_like(keep_odds) * (keep_odds + 1) < 1, offsets + UNSEEN, rows)

    def look_up(self, rows: Tensor) -> Tensor:
        if self.lookups is None or not torch.is_grad_enabled():
            return nn.functional.embedding(rows, self.weight, sparse=True)
        vectors = nn.functional.embedding(rows, self.weight.detach()).requires_grad_()
        self.lookups.append((rows, vectors))
        return vectors

    def embed_single(self, rows: Tensor) -> Tensor:
        return self.look_up(rows)

    def embed_list(self, field: int, codes: Tensor, edges: Adjacency) -> Tensor:
        """Pool one element of `FieldValues.get_value_edges` into `[batch, channels]`."""
        if (content := self.contents.get(field)) is None:
            return self.mean(self.look_up(self.get_rows(codes, self.offsets[field])), edges).flatten(0, -2)
        if content.vector_length:  # All rows use the same table rows, so the sum is one matrix product.
            weight = self._get_component_weights(codes, content.vector_length)
            return weight @ self.look_up(torch.arange(weight.size(1), device=codes.device) + self.offsets[field])
        rows = codes + self.offsets[field]
        weight = self._get_term_weights(rows, edges)
        if not rows.is_cpu or torch.compiler.is_exporting():
            return self.sum(self.look_up(rows), edges, weight).flatten(0, -2)
        # The fused kernel needs no vector per edge, but its shapes depend on the data.
        target, rows, weight = _remove_padding(rows, weight, edges)
        starts = torch.searchsorted(
            target, torch.arange(edges.num_targets if isinstance(edges, EdgeList) else codes.size(0))
        )
        distinct, index = rows.unique(return_inverse=True) if torch.is_grad_enabled() else (None, rows)
        vectors = self.weight if distinct is None else self.look_up(distinct)
        return nn.functional.embedding_bag(index, vectors, starts, mode="sum", per_sample_weights=weight)

    def _get_component_weights(self, codes: Tensor, length: int) -> Tensor:
        """Return `[batch, FIRST_VALUE + length]`: the fraction of each reserved code, and then the components."""
        codes = codes.view(-1, length) if codes.dim() == 1 else codes[:, :length]
        reserved = (codes.unsqueeze(2) == torch.arange(FIRST_VALUE, device=codes.device)).float().mean(1)
        return torch.cat([reserved, decode_vector(codes) * min(self.config.content_norm / length**0.5, 1)], 1)

    def _get_term_weights(self, rows: Tensor, edges: Adjacency) -> Tensor:
        weight = self.idf[rows] if isinstance(edges, EdgeList) else self.idf[rows].unsqueeze(1)
        scale = self.config.content_norm * edges.degree(weight.square()).clamp(min=1e-12).rsqrt()
        return weight * edges.gather_target(scale.unsqueeze(-1)).squeeze(-1)

    def get_content_edges(self, field: int, values: FieldValues) -> tuple[Tensor, Tensor, Tensor]:
        """Return the batch row, the row in the field's table and the weight of each edge of a text or vector."""
        codes, edges = values.get_value_edges()[field - values.single.size(1)]
        if length := self.contents[field].vector_length:
            weight = self._get_component_weights(codes, length)
            row, code = weight.nonzero().unbind(1)
            return row, code, weight[row, code]
        return _remove_padding(codes, self._get_term_weights(codes + self.offsets[field], edges), edges)

    def forward(self, values: FieldValues) -> Tensor:
        num_single = values.single.size(1)
        nodes = [self.embed_single(self.get_rows(values.single, self.offsets[:num_single]))]
        for field, (codes, edges) in enumerate(values.get_value_edges(), num_single):
            nodes.append(self.embed_list(field, codes, edges).unsqueeze(1))
        return torch.cat(nodes, dim=1) if values.multi else nodes[0]

    def get_counts(self, values: FieldValues) -> Tensor:
        """Return the number of training rows behind each node, `[batch, fields]`."""
        counts = self.look_up_counts(values.get_first_codes() + self.offsets)
        for field, content in self.contents.items():
            counts[:, field] = content.num_rows
        return counts

    def get_field_vectors(self) -> list[Tensor]:
        """Return, for each field, the vector of each code."""
        return list(self.weight.split(self.sizes))

    @torch.no_grad()
    def warm_start_from(self, previous: Self) -> None:
        self.is_warm_started = True
        self.l2_per_field.copy_(previous.l2_per_field)
        for new, old in zip(self.weight.split(self.sizes), previous.weight.split(previous.sizes), strict=True):
            new[: len(old)], new[len(old) :] = old, old[UNSEEN]
        for name in ("adagrad_state_sum", "idf") if self.contents else ("adagrad_state_sum",):
            old_values = getattr(previous, name).split(previous.sizes)
            for new, old in zip(getattr(self, name).split(self.sizes), old_values, strict=True):
                new[: len(old)] = old


def _remove_padding(index: Tensor, weight: Tensor, edges: Adjacency) -> tuple[Tensor, Tensor, Tensor]:
    """Return the target, the `index` and the `weight` of each value -> field edge, sorted by target."""
    if isinstance(edges, EdgeList):
        return edges.edge_index[1], index, weight
    target, slot = weight.squeeze(1).nonzero().unbind(1)
    return target.contiguous(), index[target, slot], weight[target, 0, slot]


def _count_updates(counts: np.ndarray, content: ListContent | None) -> np.ndarray:
    """Return the number of training rows that use each table row of a field. All use those of a vector."""
    if content is None or not content.vector_length:
        return counts
    codes = np.arange(len(counts))
    is_component = codes < FIRST_VALUE + content.vector_length
    return np.where(codes < FIRST_VALUE, counts // content.vector_length, content.num_rows * is_component)


def _compute_idf(counts: np.ndarray, content: ListContent | None) -> np.ndarray:
    idf = 1 + np.log((1 + (content.num_rows if content else counts)) / (1 + counts))
    idf[[PADDING, MISSING, UNSEEN]] = 0, 1, 1
    return idf


class FirstOrder(FieldEmbedding):
    """One weight for each value: logistic regression. Shapes: `[batch, fields]` out."""

    def __init__(
        self, counts: Sequence[np.ndarray], contents: Sequence[ListContent | None] = (), lr_factor: float = 1.0
    ) -> None:
        config = EmbeddingConfig(init_std=0.0, l2=30.0, initial_accumulator=1.0, content_norm=8.0, lr_factor=lr_factor)
        super().__init__(counts, 1, config, contents)

    def forward(self, values: FieldValues) -> Tensor:
        return super().forward(values).squeeze(-1)

    @torch.no_grad()
    def estimate_l2(self, curvature: float) -> Tensor:
        """Return each field's prior precision by MacKay's evidence update.

        `curvature` is one row's contribution to the second derivative of the loss.
        """
        fields = zip(self.counts.split(self.sizes), self.weight.split(self.sizes), self.l2_per_field, strict=True)
        return torch.stack(
            [
                (1 + (counts * curvature / (counts * curvature + l2)).sum())
                / (1 / self.config.l2 + weight.square().sum())
                for counts, weight, l2 in fields
            ]
        )
