"""Spectral features of the user-item graph, added to the user and item nodes."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from graphrec.data.dataset import Dataset
from graphrec.nn import EmbeddingConfig, FieldEmbedding, SupportsWarmStart
from graphrec.transforms.spectral import NUM_COMPONENTS, compute_spectral_features
from graphrec.transforms.statistics import DatasetStatistics

OUTPUT_SCALE = 0.3  # All users share one projection, so it should change more slowly than other weights.


def has_users_and_items(statistics: DatasetStatistics) -> bool:
    return {"user", "item"} <= statistics.roles.keys()


class SpectralEncoder(nn.Module, SupportsWarmStart):
    """A learned projection of one field's fixed spectral features. Shapes: codes in, `[..., channels]` out."""

    vectors: Tensor

    def __init__(self, num_codes: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("vectors", torch.zeros(num_codes, NUM_COMPONENTS))
        self.weight = nn.Parameter(torch.empty(NUM_COMPONENTS, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=NUM_COMPONENTS**-0.5)

    def forward(self, codes: Tensor) -> Tensor:
        return (OUTPUT_SCALE * nn.functional.embedding(codes, self.vectors)) @ self.weight

    @torch.no_grad()
    def warm_start_from(self, previous: Self) -> None:
        """Keep the features of known codes, and rotate those of new codes into the same basis."""
        num_known = len(previous.vectors)
        left, _, right = torch.linalg.svd(self.vectors[:num_known].T @ previous.vectors)
        self.vectors = torch.cat([previous.vectors, self.vectors[num_known:] @ left @ right])
        self.weight.copy_(previous.weight)


class SpectralFieldEmbedding(FieldEmbedding):
    """A `FieldEmbedding` of all fields that adds a `SpectralEncoder` to the user id and to the item id."""

    id_field_index: Tensor

    def __init__(self, statistics: DatasetStatistics, channels: int, config: EmbeddingConfig) -> None:
        super().__init__(statistics.fields.counts, channels, config, statistics.fields.contents)
        entities = (statistics.user_fields, statistics.item_fields)
        self.id_fields = [statistics.fields.indices.index(fields.indices[0]) for fields in entities]
        self.register_buffer("id_field_index", torch.tensor(self.id_fields), persistent=False)
        self.spectral = nn.ModuleList(SpectralEncoder(self.sizes[field], channels) for field in self.id_fields)

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset(self.spectral)

    def fit(self, dataset: Dataset) -> None:
        features = compute_spectral_features(dataset, np.flatnonzero(dataset.events.is_trainable))
        for encoder, vectors in zip(self.spectral, features, strict=True):
            encoder.vectors = vectors

    def embed_single(self, rows: Tensor) -> Tensor:
        nodes, codes = super().embed_single(rows), rows - self.offsets[: rows.size(-1)]
        features = [encoder(codes[:, field]) for field, encoder in zip(self.id_fields, self.spectral, strict=True)]
        return nodes.index_add(1, self.id_field_index, torch.stack(features, dim=1).to(nodes.dtype))

    def get_field_vectors(self) -> list[Tensor]:
        vectors = super().get_field_vectors()
        for field, encoder in zip(self.id_fields, self.spectral, strict=True):
            vectors[field] = vectors[field] + encoder(torch.arange(self.sizes[field], device=self.weight.device))
        return vectors
