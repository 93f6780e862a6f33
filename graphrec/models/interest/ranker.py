"""Item scores in two steps: retrieval along the item graph, then one scorer for all session -> item edges."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from graphrec.graph import CSRAdjacency, GraphBatch
from graphrec.graph.csr import DynamicBufferModule, build_csr
from graphrec.loader.sessions import CLICK
from graphrec.models.interest.clusters import ItemClusters
from graphrec.models.interest.vectors import (
    find_repeats,
    gather_items,
    get_item_edges,
    get_recency_weight,
    sum_by_session,
)
from graphrec.nn import MLP
from graphrec.transforms.cooccurrence import ItemGraph, ItemRelations
from graphrec.transforms.item_graphs import keep_largest

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NUM_CANDIDATES = 40  # Items per session that the ranker scores.
NUM_RETRIEVAL_CLUSTERS = 3
MAX_MESSAGE_AGE = 10  # Older clicks send no messages along the item graph.
NUM_FEATURES, HIDDEN_CHANNELS = 30, 32
NUM_EPOCHS, MIN_STEPS, BATCH_SIZE, LEARNING_RATE = 3, 50, 2048, 0.01


class ItemCandidates(NamedTuple):
    session: np.ndarray  # [edges]
    item: np.ndarray  # [edges]
    features: Tensor  # [edges, NUM_FEATURES], none of them negative.
    retrieval_scores: "csr_array"  # [sessions, items], also of the items that are not candidates.


class ItemRetriever(DynamicBufferModule):
    """Finds each session's candidate items, and describes them. Its cost does not depend on the number of items."""

    item_features: Tensor  # [items, 4]: three popularities and the repeat rate.
    attribute_vectors: Tensor  # [items, channels]

    def __init__(self, exclude_seen: bool, use_dwell: bool) -> None:
        super().__init__("item_features", "attribute_vectors")
        self.exclude_seen, self.use_dwell = exclude_seen, use_dwell
        self.relations: Any = nn.ModuleList(CSRAdjacency() for _ in ItemRelations._fields)
        self.cluster_to_item = CSRAdjacency()

    def fit(self, clusters: ItemClusters, graph: ItemGraph, attribute_vectors: np.ndarray) -> None:
        for adjacency, matrix in zip(self.relations, graph.relations, strict=True):
            adjacency.set_matrix(matrix)
        popularity = clusters.get_membership(len(graph.clicks)).T.multiply(graph.popularity.mean(1))
        fractions = popularity.multiply(1 / popularity.sum(1).clip(min=1e-12)[:, None])
        self.cluster_to_item.set_matrix(keep_largest(fractions.tocsr(), NUM_CANDIDATES))
        item_features = np.column_stack([graph.popularity, graph.repeat_rate]).astype(np.float32)
        self.set_buffers(item_features=item_features, attribute_vectors=attribute_vectors)

    def forward(self, batch: GraphBatch, interests: Tensor, item_cluster: Tensor) -> ItemCandidates:
        clicks, (click_item, click_session) = batch[CLICK], get_item_edges(batch).edge_index
        shape = (batch.num_graphs, len(item_cluster))

        def sum_by_item(weight: Tensor, normalize: bool = False) -> "csr_array":
            weight = weight.float()
            if normalize:
                weight = weight / sum_by_session(batch, weight.unsqueeze(1))[click_session, 0]
            matrix = build_csr(click_session, click_item, shape, weight)
            matrix.eliminate_zeros()
            return matrix

        is_last, is_previous, dwell = clicks.age == 0, clicks.age == 1, clicks.dwell * self.use_dwell
        recent = sum_by_item(get_recency_weight(batch) * (clicks.age < MAX_MESSAGE_AGE), normalize=True)
        last, count = sum_by_item(is_last, normalize=True), sum_by_item(torch.ones_like(is_last))
        relations = ItemRelations(*(adjacency.to_matrix((shape[1], shape[1])) for adjacency in self.relations))
        from_recent = ItemRelations(*(recent @ matrix for matrix in relations))
        from_last = ItemRelations(*(last @ matrix for matrix in relations))

        scores = from_recent.window + from_recent.recent + 0.5 * (from_recent.two_hop + from_last.successor)
        scores += self.retrieve_by_interests(interests, shape[1])
        scores = scores - scores.multiply(count.sign()) if self.exclude_seen else scores + recent + 0.01 * count
        scores.sort_indices()  # So that ties are broken in the same way in every batch.
        mask = keep_largest(scores.copy(), NUM_CANDIDATES).sign()
        session, item = mask.nonzero()

        matrices = [scores, recent, last, count, sum_by_item(is_previous), sum_by_item(dwell * ~is_last)]
        matrices += [*from_recent, *from_last]
        columns = [torch.from_numpy(sample_entries(matrix.multiply(mask), session, item)) for matrix in matrices]
        edge_session, edge_item = torch.from_numpy(session).long(), torch.from_numpy(item).long()
        columns.append(pad(interests, (0, 1))[edge_session, item_cluster[edge_item]])  # NO_CLUSTER is the padding.
        profile = sum_by_session(batch, gather_items(self.attribute_vectors, click_item), get_recency_weight(batch))
        similarity = (profile[edge_session] * gather_items(self.attribute_vectors, edge_item)).sum(1)
        columns += [similarity.exp(), gather_items(self.item_features, edge_item)]
        is_repeat, popularity = find_repeats(batch), gather_items(self.item_features, click_item)[:, 0]
        values = [torch.ones_like(dwell), is_repeat, is_repeat & is_last, is_last]
        values += [dwell * is_previous, popularity * is_last]
        session_features = torch.column_stack([sum_by_session(batch, torch.stack(values, 1)), interests.amax(1)])
        columns += [session_features[edge_session], torch.from_numpy(scores.sum(1))[edge_session]]
        return ItemCandidates(session, item, torch.column_stack(columns), scores)

    def retrieve_by_interests(self, interests: Tensor, num_items: int) -> "csr_array":
        """Return the popular items of the most probable clusters."""
        cluster = interests.argsort(dim=1, descending=True, stable=True)[:, :NUM_RETRIEVAL_CLUSTERS]
        session = torch.arange(len(interests)).unsqueeze(1)
        edges = build_csr(session, cluster, (len(interests), interests.size(1)), interests[session, cluster])
        return edges @ self.cluster_to_item.to_matrix((interests.size(1), num_items))


class ItemRanker(DynamicBufferModule):
    """An MLP on the logarithms of a candidate's features, which predicts whether the session will click the item."""

    offset: Tensor  # [features]: added before the logarithm.
    mean: Tensor  # [features]
    std: Tensor  # [features]

    def __init__(self) -> None:
        super().__init__("offset", "mean", "std")
        self.mlp = MLP(NUM_FEATURES, HIDDEN_CHANNELS, HIDDEN_CHANNELS, 1)

    @torch.enable_grad()
    def fit(self, features: Tensor, label: Tensor, weight: Tensor, seed: int) -> None:
        """Overwrites `features`."""
        if not weight.sum():
            self.offset, self.mean, self.std = torch.ones(3, NUM_FEATURES).unbind()
            return
        self.offset = 0.1 * features.mean(0) + 1e-9
        x = features.add_(self.offset).log_()
        self.mean, self.std = x.mean(0), x.std(0, correction=0) + 0.01
        x, weight = x.sub_(self.mean).div_(self.std), weight / weight.mean()
        nn.init.constant_(list(self.mlp.parameters())[-1], float(label.mean().logit(1e-4)))  # The output bias.
        generator, num_steps = torch.Generator().manual_seed(seed), max(MIN_STEPS, NUM_EPOCHS * len(x) // BATCH_SIZE)
        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, fused=True)
        for step in range(num_steps):
            index = torch.randint(len(x), (BATCH_SIZE,), generator=generator)
            logits = self.mlp(x.index_select(0, index)).squeeze(1)
            binary_cross_entropy_with_logits(logits, label[index], weight[index]).backward()
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / num_steps)
            optimizer.step()
            optimizer.zero_grad()

    @torch.no_grad()
    def forward(self, candidates: ItemCandidates) -> Tensor:
        """Return `[sessions, items]`. The other items follow the candidates, in the order of their retrieval scores."""
        x = ((candidates.features + self.offset).log() - self.mean) / self.std
        probability, session = self.mlp(x).squeeze(1).sigmoid(), torch.from_numpy(candidates.session).long()
        retrieval = candidates.retrieval_scores
        lowest = torch.ones(retrieval.shape[0]).scatter_reduce(0, session, probability, "amin")
        scale = lowest.numpy() / (retrieval.sum(1) + 1)
        scores = torch.from_numpy(retrieval.multiply(scale[:, None]).toarray())
        scores[session, torch.from_numpy(candidates.item).long()] = probability
        return scores


def sample_entries(matrix: "csr_array", row: np.ndarray, column: np.ndarray) -> np.ndarray:
    """Return `matrix[row, column]`, which SciPy makes sparse if the indices are empty."""
    return matrix[row, column] if len(row) else np.zeros(0, matrix.dtype)
