"""Node features from the spectrum of the user-item graph."""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn.functional import normalize, pad

from graphrec.codes import FIRST_VALUE
from graphrec.data.dataset import Dataset
from graphrec.data.schema import EntityType
from graphrec.transforms.statistics import FieldSet

ROLES: tuple[EntityType, EntityType] = ("user", "item")
NUM_COMPONENTS = 32
MAX_EDGES = 5_000_000


def compute_spectral_features(dataset: Dataset, rows: np.ndarray) -> list[Tensor]:
    """Return unit vectors for the user codes and the item codes: the leading singular vectors of the edges in `rows`.

    A code without an edge, or a reserved one, gets zeros.
    """
    from sklearn.utils.extmath import randomized_svd

    rows = rows[:: len(rows) // MAX_EDGES + 1]
    edges = np.stack([dataset.nodes[role].codes.single[getattr(dataset.events, role)[rows], 0] for role in ROLES])
    user, item = edges[:, (edges >= FIRST_VALUE).all(0)]
    shape = tuple(len(FieldSet.from_dataset(dataset, role).counts[0]) for role in ROLES)
    weight = ((np.bincount(user)[user] + 1.0) * (np.bincount(item)[item] + 5.0)) ** -0.5
    graph = sparse.csr_array((weight.astype(np.float32), (user, item)), shape=shape)
    left, singular_values, right = randomized_svd(graph, NUM_COMPONENTS + 1, random_state=0)
    features = (torch.from_numpy((x * singular_values)[:, 1:]) for x in (left, right.T))  # The first is popularity.
    return [pad(normalize(x, eps=1e-4), (0, NUM_COMPONENTS - x.size(1))) for x in features]
