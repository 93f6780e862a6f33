"""User-based collaborative filtering, with sessions as users."""

import numpy as np
import torch
from torch import Tensor

from graphrec.graph import CSRAdjacency, EdgeList, GraphBatch
from graphrec.graph.csr import DynamicBufferModule, build_csr
from graphrec.graph.sequence_index import IndexRanges, SequenceIndex
from graphrec.models.interest.vectors import aggregate_paths, get_item_edges, normalize_rows

RESOLUTION = 2048  # Probabilities are quantized to this, so that float32 distances are exact in any batch.


class SessionKNN(DynamicBufferModule):
    """Scores items by the similarity of the nearest training sessions that contain them."""

    interest_distributions: Tensor  # [sessions, clusters]

    def __init__(self, num_neighbors: int) -> None:
        super().__init__("interest_distributions")
        self.num_neighbors = num_neighbors
        self.session_to_item, self.item_to_session = CSRAdjacency(), CSRAdjacency()

    def fit(self, sequences: SequenceIndex, sessions: IndexRanges) -> None:
        session, event = sessions.to_coo()
        clicks = build_csr(session, sequences.item[event], (len(sessions.start), sequences.item.max() + 1)).sign()
        self.session_to_item.set_matrix(clicks)
        self.item_to_session.set_matrix(clicks.multiply(1 / np.sqrt(clicks.sum(1))[:, None]).T)

    def set_interests(self, interests: Tensor) -> None:
        self.interest_distributions = (interests * RESOLUTION).round()

    def score_by_interests(self, interests: Tensor) -> Tensor:
        """Use the Euclidean distance between predicted interest distributions."""
        query, keys = (interests * RESOLUTION).round(), self.interest_distributions
        squares = torch.addmm(keys.square().sum(1), query, keys.T, alpha=-2).add_(query.square().sum(1, keepdim=True))
        return self(squares.sqrt_().add_(RESOLUTION).reciprocal_())

    def score_by_items(self, batch: GraphBatch, weight: Tensor | None = None) -> Tensor:
        """Use the cosine between item vectors, which are binary unless the clicks have a `weight`."""
        edges = get_item_edges(batch, weight)
        if weight is None:
            pairs = (edges.edge_index[0] << 32 | edges.edge_index[1]).unique()
            edges.edge_index = torch.stack([pairs >> 32, pairs & (2**32 - 1)])
        return self(aggregate_paths(edges, self.item_to_session))

    def forward(self, similarity: Tensor) -> Tensor:
        """Map `[queries, sessions]` to `[queries, items]`. Sessions tied with the last neighbor are included."""
        array = similarity.numpy()
        threshold = np.sort(array, axis=1)[:, -min(self.num_neighbors, array.shape[1]), None].clip(min=1e-30)
        query, neighbor = np.divmod(np.flatnonzero(array >= threshold), array.shape[1])
        edges = EdgeList(torch.from_numpy(np.stack([neighbor, query])), len(array), similarity[query, neighbor])
        return normalize_rows(aggregate_paths(edges, self.session_to_item))
