"""Item clusters: k-means on embeddings of the session-item graph, and the importance of each cluster."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch.nn.functional import normalize

from graphrec.codes import FIRST_VALUE, VECTOR_ZERO
from graphrec.data.columns import Ragged
from graphrec.data.dataset import Dataset
from graphrec.graph.csr import build_csr
from graphrec.transforms.statistics import FieldSet

if TYPE_CHECKING:
    from scipy.sparse import csr_array

NO_CLUSTER = -1  # Of an item with neither training clicks nor a known attribute value.
NUM_CHANNELS, NUM_HOPS = 128, 6
NUM_ATTRIBUTE_CHANNELS = 64
MOVE_DISTANCE_RATIO = 0.75  # An item leaves its cluster for a center that is nearer by this factor.


def get_attribute_edges(dataset: Dataset, items: np.ndarray) -> np.ndarray:
    """Return the `[2, edges]` pairs of an attribute value, numbered across fields, and an index into `items`.

    The values of a vector field are the signs of its components, two per component.
    """
    fields, field_set = dataset.nodes["item"].codes.take(items).split_fields(), FieldSet.from_dataset(dataset, "item")
    edges, offset = [np.zeros((2, 0), np.int64)], 0
    for index, field in enumerate(fields[1:], 1):
        lists = field if isinstance(field, Ragged) else Ragged(np.arange(len(items) + 1), field)
        item, codes = np.repeat(np.arange(len(items)), lists.lengths), lists.values.astype(np.int64)
        values = codes
        if length := field_set.fields[index].vector_length:
            values = 2 * (np.arange(len(codes)) % length) + (codes > VECTOR_ZERO)
        pairs = np.stack([offset + values, item])
        edges.append(pairs[:, codes >= FIRST_VALUE])
        offset += count_values(field_set, index)
    return np.concatenate(edges, 1)


def count_values(field_set: FieldSet, index: int) -> int:
    return 2 * (field_set.fields[index].vector_length or 0) or len(field_set.counts[index])


def build_attribute_matrix(dataset: Dataset, items: np.ndarray) -> "csr_array":
    """Return `[items, values]` weights: 1, except that an item's text or vector field has IDF weights of norm 1.

    So the hundreds of values of such a field count as much as one category.
    """
    field_set, (value, item) = FieldSet.from_dataset(dataset, "item"), get_attribute_edges(dataset, items)
    sizes = [count_values(field_set, index) for index in range(1, len(field_set))]
    field = np.repeat(np.arange(1, len(field_set)), sizes)[value]
    has_content = np.array([bool(each.content) for each in field_set.fields])
    idf, group = np.log((len(items) + 1) / np.bincount(value)[value]), item * len(field_set) + field
    norm = np.sqrt(np.bincount(group, idf**2))
    weight = np.where(has_content[field], idf / norm[group], 1)
    return build_csr(item, value, (len(items), int(value.max(initial=0)) + 1), weight)


def embed_attributes(attributes: "csr_array", seed: int) -> np.ndarray:
    """Return centered unit vectors: a random projection of `attributes`. Without any there is one channel, of zeros."""
    num_channels = NUM_ATTRIBUTE_CHANNELS if attributes.nnz else 1
    values = torch.randn(attributes.shape[1], num_channels, generator=torch.Generator().manual_seed(seed))
    x = torch.from_numpy(attributes @ values.numpy())
    return normalize(x - x.mean(0)).numpy()


def embed_items(session: np.ndarray, item: np.ndarray, attributes: "csr_array", seed: int) -> np.ndarray:
    """Average random vectors of the items and their attribute values along item -> session -> item paths."""
    generator, num_items = torch.Generator().manual_seed(seed), int(item.max()) + 1
    x = torch.randn(num_items, NUM_CHANNELS, generator=generator).numpy()
    values = torch.randn(attributes.shape[1], NUM_CHANNELS, generator=generator).numpy()
    x += attributes @ values / attributes.power(2).sum(1).clip(min=1)[:, None]
    clicks = build_csr(session, item, (int(session.max()) + 1, num_items)).sign()
    for _ in range(NUM_HOPS):
        hop = torch.from_numpy(clicks.T @ (clicks @ x / clicks.sum(1)[:, None]) / clicks.sum(0)[:, None])
        x = normalize(hop - hop.mean(0)).numpy()  # Centered, or all items would converge to one vector.
    return x


def fit_k_means(x: np.ndarray, weight: np.ndarray, k: int, seed: int, num_starts: int) -> np.ndarray:
    """Return each row's cluster."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    # Threads would add their sums in any order. Too few distinct rows only leave clusters empty.
    with threadpool_limits(1), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return KMeans(k, n_init=num_starts, random_state=seed % 2**32).fit_predict(x, sample_weight=weight)


def update_clusters(x: np.ndarray, weight: np.ndarray, previous: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Return each row's cluster, given the `previous` ones. The centers are their means, and do not move.

    A row without a previous cluster joins the nearest center. Any other row moves only to a much nearer one.
    """
    from sklearn.cluster import kmeans_plusplus

    centers = np.resize(kmeans_plusplus(x, min(k, len(x)), random_state=seed % 2**32)[0], (k, x.shape[1]))
    for label in np.intersect1d(previous, np.arange(k)):
        centers[label] = np.average(x[previous == label], 0, weight[previous == label])
    distance = torch.cdist(torch.from_numpy(x), torch.from_numpy(centers)).numpy()
    row = np.flatnonzero((previous != NO_CLUSTER) & (previous < k))
    distance[row, previous[row]] = MOVE_DISTANCE_RATIO * distance[row, previous[row]] - 1e-3  # The margin is for ties.
    return distance.argmin(1)


def compute_cluster_importance(session: np.ndarray, cluster: np.ndarray, num_clusters: int) -> np.ndarray:
    r""":math:`pr(g) = \sum_P \mathrm{support}(P)\, \omega_g(P)`, from each click's consecutive session id and cluster.

    A pattern P merges the sessions with the same set of clusters. Its support is its fraction of the sessions, and
    :math:`\omega_g` is cluster g's fraction of its clicks.
    """
    bitset = np.zeros((session.max() + 1, -(-num_clusters // 8)), np.uint8)
    np.bitwise_or.at(bitset, (session, cluster // 8), (1 << cluster % 8).astype(np.uint8))
    pattern = np.unique(bitset.view(f"V{bitset.shape[1]}").ravel(), return_inverse=True)[1]
    support_per_click = np.bincount(pattern) / len(pattern) / np.bincount(pattern[session])
    return np.bincount(cluster, support_per_click[pattern[session]], num_clusters).astype(np.float32)
