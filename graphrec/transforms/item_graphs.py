"""Item -> item edges from the items that sequences, or attribute values, have in common."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from graphrec.codes import FIRST_VALUE
from graphrec.data.columns import Ragged
from graphrec.data.dataset import Dataset
from graphrec.graph.csr import build_csr
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.transforms.statistics import FieldSet

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_SEQUENCE_LENGTH = 1000  # The pairs of a sequence grow with the square of its length.
MAX_CHUNK_ENTRIES = 4_000_000
MAX_PATHS_PER_ITEM = 5000  # The mean number of item -> value -> item paths.


def build_interaction_matrix(sequences: SequenceIndex) -> "csr_array":
    """Return the binary `[sequences, items]` matrix of each sequence's latest `MAX_SEQUENCE_LENGTH` events."""
    shape = (len(sequences.offsets) - 1, int(sequences.item.max(initial=0)) + 1)
    sequence, event = sequences.get_sequences(np.arange(shape[0])).truncate(MAX_SEQUENCE_LENGTH).to_coo()
    return build_csr(sequence, sequences.item[event], shape).sign()


def find_cosine_neighbors(
    matrix: "csr_array", num_neighbors: int, shrinkage: float = 0.0, sources: np.ndarray | None = None
) -> "csr_array":
    """Return `[sources, items]`: the most similar other columns of `matrix` for `sources`, by default all columns.

    `shrinkage` is added to each squared norm. Memory is bounded by `MAX_CHUNK_ENTRIES` and the result.
    """
    from scipy.sparse import vstack

    scale = (matrix.power(2).sum(0) + shrinkage).clip(min=1e-12) ** -0.5
    matrix = (matrix * scale.astype(np.float32)).tocsr()
    transposed, num_items = matrix.T.tocsr(), matrix.shape[1]
    sources = np.arange(num_items) if sources is None else sources
    num_paths = np.minimum((transposed[sources] != 0) @ np.diff(matrix.indptr).astype(np.int64), num_items)
    starts = np.flatnonzero(np.diff(num_paths.cumsum() // MAX_CHUNK_ENTRIES)) + 1
    chunks = []
    for source in np.split(sources, starts):
        product = transposed[source] @ matrix
        product.data[product.indices == source.repeat(np.diff(product.indptr))] = 0
        chunks.append(keep_largest(product, num_neighbors))
    return vstack(chunks, "csr")


def build_attribute_matrix(dataset: Dataset) -> "csr_array":
    """Return the binary `[attribute values, catalog items]` matrix. Vector fields have no values."""
    from scipy.sparse import vstack

    items, fields = dataset.nodes["item"], FieldSet.from_dataset(dataset, "item")
    blocks = [build_csr([], [], (1, items.num_catalog_nodes))]
    for field, counts, codes in list(zip(fields.fields, fields.counts, items.codes.split_fields(), strict=True))[1:]:
        if field.content != "vector":
            lengths, values = (codes.lengths, codes.values) if isinstance(codes, Ragged) else (1, codes)
            item = np.arange(len(items)).repeat(lengths)
            blocks.append(build_csr(values, item, (len(counts), items.num_catalog_nodes))[FIRST_VALUE:])
    return vstack(blocks, "csr").sign()


def find_attribute_neighbors(values: "csr_array", num_neighbors: int, sources: np.ndarray | None = None) -> "csr_array":
    """Return `find_cosine_neighbors` under TF-IDF weights. The most frequent values are omitted to bound the work."""
    counts, num_items = np.diff(values.indptr).astype(np.int64), values.shape[1]
    ordered = np.sort(counts)
    max_count = ordered[np.square(ordered).cumsum() <= MAX_PATHS_PER_ITEM * num_items].max(initial=0)
    kept = np.flatnonzero((counts > 0) & (counts <= max_count))
    idf = np.log((1 + num_items) / counts[kept, None]).astype(np.float32)
    return find_cosine_neighbors((values[kept] * idf).tocsr(), num_neighbors, sources=sources)


def update_attribute_neighbors(
    edges: "csr_array", old: "csr_array", new: "csr_array", num_neighbors: int
) -> "csr_array":
    """Replace the edges of the items that differ between two attribute matrices, in both directions."""
    is_changed, shape = np.ones(new.shape[1], bool), (new.shape[1],) * 2
    is_changed[: old.shape[1]] = (new[:, : old.shape[1]] != old).sum(0) > 0
    changed, kept = np.flatnonzero(is_changed), edges.tocoo()
    added = find_attribute_neighbors(new, num_neighbors, changed).tocoo()
    added = build_csr(changed[added.row], added.col, shape, added.data)
    mask = ~(is_changed[kept.row] | is_changed[kept.col])
    return build_csr(kept.row[mask], kept.col[mask], shape, kept.data[mask]) + added.maximum(added.T)


def keep_largest(matrix: "csr_array", count: int) -> "csr_array":
    """Keep the `count` largest entries of each row, in place."""
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[values.argpartition(-count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix.copy()  # Releases the memory of the removed entries.


def fit_ease(matrix: "csr_array", l2: float, max_items: int, num_neighbors: int) -> "csr_array":
    """Return the `[items, items]` weights of EASE among the `max_items` most frequent columns of `matrix`.

    Each row keeps its `num_neighbors` entries of largest magnitude. Memory is one dense `max_items` square.
    """
    from scipy.linalg import inv

    items = np.argsort(-matrix.sum(0), kind="stable")[:max_items]
    head = matrix[:, items]
    chunks = np.array_split(np.arange(len(items)), -(-(len(items) ** 2) // MAX_CHUNK_ENTRIES))
    gram, transposed = np.empty((len(items), len(items)), np.float32), head.T.tocsr()
    for rows in chunks:
        gram[rows] = (transposed[rows] @ head).toarray()
    np.fill_diagonal(gram, gram.diagonal() + l2)
    weight = inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T  # LAPACK's order avoids a copy.
    weight /= -weight.diagonal().copy()
    np.fill_diagonal(weight, 0)
    count = min(num_neighbors, len(items))
    top = np.concatenate([torch.from_numpy(weight[rows]).abs().topk(count, sorted=False).indices for rows in chunks])
    values = np.take_along_axis(weight, top, 1).ravel()
    return build_csr(items.repeat(count), items[top].ravel(), (matrix.shape[1],) * 2, values)
