"""Forests that scikit-learn fits, stored and evaluated as flat arrays."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphrec.graph import CSRAdjacency, EdgeList
from graphrec.graph.csr import DynamicBufferModule
from graphrec.models.interest.vectors import aggregate_paths

TRAVERSAL_CHUNK_SIZE = 100_000  # (row, tree) pairs; few enough to stay in the CPU cache.
MAX_ROWS_PER_TREE = 60_000


class TrainingData(NamedTuple):
    """A sample has one or more slots, such as windows or candidates. Each slot is a row for the trees."""

    features: Tensor  # [samples, slots, features]
    label: np.ndarray  # [samples, slots]
    weight: np.ndarray  # [samples]
    fold: np.ndarray  # [samples], constant within a session.


class Forest(DynamicBufferModule):
    """One group of trees per fold, fitted without that fold. The nodes of all trees share one numbering.

    Shapes: `[samples, slots, features]` in, `[samples, slots, classes]` out.
    """

    roots: Tensor  # [folds, trees]
    feature: Tensor  # [nodes]; negative at a leaf.
    threshold: Tensor  # [nodes]
    child_nodes: Tensor  # [nodes, 2]: for values up to the threshold, and above it.

    def __init__(self) -> None:
        super().__init__("roots", "feature", "threshold", "child_nodes")
        self.leaf_to_class = CSRAdjacency()

    def fit(self, data: TrainingData, num_classes: int, estimator: Any) -> None:
        """Fit clones of `estimator`, a scikit-learn forest."""
        from sklearn.base import clone

        groups = []
        for fold in range(data.fold.max() + 1):
            mask = (data.fold != fold) | (data.fold.max() == 0)
            weight = data.weight[mask].repeat(data.label.shape[1])
            group = clone(estimator).set_params(random_state=estimator.random_state + fold)
            if group.bootstrap and len(weight) > MAX_ROWS_PER_TREE:
                group.set_params(max_samples=MAX_ROWS_PER_TREE)
            rows = np.asfortranarray(data.features.numpy()[mask].reshape(len(weight), -1))  # Splits scan columns.
            groups.append(group.fit(rows, data.label[mask].ravel(), weight if np.ptp(weight) else None))
        self.load_estimators(groups, num_classes)

    def load_estimators(self, groups: Sequence[Any], num_classes: int) -> None:
        """Copy fitted scikit-learn forests of equal size."""
        from scipy.sparse import csr_array, vstack

        trees = [(tree.tree_, group.classes_) for group in groups for tree in group.estimators_]
        roots = np.cumsum([0, *(tree.node_count for tree, _ in trees)], dtype=np.int32)[:-1]
        children, leaves = [], []
        for (tree, labels), root in zip(trees, roots, strict=True):
            children.append(np.stack([tree.children_left, tree.children_right], 1).astype(np.int32) + root)
            values = csr_array(tree.value[:, 0] * (tree.feature < 0)[:, None])
            columns = labels[values.indices].astype(np.int32)
            leaves.append(csr_array((values.data, columns, values.indptr), (tree.node_count, num_classes)))
        exact = np.concatenate([tree.threshold for tree, _ in trees])
        rounded = exact.astype(np.float32)
        self.set_buffers(
            roots=roots.reshape(len(groups), -1),
            feature=np.concatenate([tree.feature for tree, _ in trees]).astype(np.int32),
            threshold=np.where(rounded > exact, np.nextafter(rounded, -np.inf), rounded),  # Splits as `exact` does.
            child_nodes=np.concatenate(children),
        )
        self.leaf_to_class.set_matrix(vstack(leaves))

    def forward(self, features: Tensor, fold: np.ndarray | None = None) -> Tensor:
        """Return the mean class vector of all trees or, given each sample's `fold`, of those fitted without it."""
        rows = features.flatten(0, 1).contiguous().numpy()
        roots = self.roots.numpy().reshape(1, -1) if fold is None else self.roots.numpy()
        group = np.zeros(len(rows), np.int64) if fold is None else fold.repeat(features.size(1))
        num_trees = roots.shape[1]
        step = max(1, TRAVERSAL_CHUNK_SIZE // num_trees)
        vectors = torch.empty(len(rows), self.leaf_to_class.num_targets)

        def score_chunk(start: int) -> None:
            chunk = slice(start, start + step)
            leaves = self.find_leaves(rows[chunk], roots[group[chunk]])
            edge_index = np.stack([leaves.ravel(), np.arange(len(leaves), dtype=np.int32).repeat(num_trees)])
            edges = EdgeList(torch.from_numpy(edge_index), len(leaves), torch.tensor(1 / num_trees).expand(leaves.size))
            vectors[chunk] = aggregate_paths(edges, self.leaf_to_class)

        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            list((pool.map if len(rows) > step else map)(score_chunk, range(0, len(rows), step)))
        return vectors.unflatten(0, features.shape[:2])

    def find_leaves(self, rows: np.ndarray, roots: np.ndarray) -> np.ndarray:
        """Return the leaves that `rows` reach from `roots[rows, trees]`, descending all trees level by level."""
        feature, threshold, children = self.feature.numpy(), self.threshold.numpy(), self.child_nodes.numpy().ravel()
        leaves, values = roots.flatten(), rows.ravel()
        index, node = np.arange(len(leaves)), leaves
        row_start = index // roots.shape[1] * rows.shape[1]
        while len(index):
            column = feature.take(node)
            if (is_leaf := column < 0).any():
                leaves[index[is_leaf]] = node[is_leaf]
                active = np.flatnonzero(~is_leaf)
                index, node, column, row_start = (x.take(active) for x in (index, node, column, row_start))
            node = children.take(2 * node + (values.take(row_start + column) > threshold.take(node)))
        return leaves.reshape(roots.shape)


def create_estimator(num_random_splits: int, num_trees: int, min_samples_leaf: int, seed: int) -> Any:
    """Return extra-trees that try `num_random_splits` splits per node or, for 0, a random forest."""
    from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier

    options = {"min_samples_leaf": min_samples_leaf, "n_jobs": torch.get_num_threads(), "random_state": seed}
    if not num_random_splits:
        return RandomForestClassifier(num_trees, **options)
    return ExtraTreesClassifier(num_trees, max_features=num_random_splits, bootstrap=num_random_splits > 1, **options)
