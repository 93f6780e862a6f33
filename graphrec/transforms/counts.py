"""Label statistics of the training rows, and the logistic regression on their counts."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from graphrec.data.columns import TRAIN
from graphrec.data.dataset import Dataset
from graphrec.graph import Adjacency, EdgeList
from graphrec.transforms.fields import gather_row_values

L2_PENALTY = 30.0
CHUNK_SIZE = 16_384
NUM_FEATURES = 3
MIN_ROWS, MAX_ROWS, MAX_OPERATIONS = 5000, 100_000, 2e9  # A Newton step takes rows * weights ** 2 operations.


def compute_base_rate(dataset: Dataset) -> float:
    """Return the click rate of the training rows."""
    events, is_train = dataset.events, dataset.events.split == TRAIN
    assert events.label is not None
    weights = None if events.weight is None else events.weight[is_train].astype(np.float64)
    return float(np.average(events.label[is_train].astype(np.float64), weights=weights))


def get_row_counts(dataset: Dataset, rows: np.ndarray) -> Tensor:
    """Return the clicks and non-clicks, `[rows, 2]`. Weights other than impressions are scaled to a mean of 1."""
    label, weight = dataset.events.label, dataset.events.weight
    assert label is not None
    counts = np.column_stack([label[rows], 1 - label[rows]])
    if weight is not None:
        unit = 1.0 if "impressions" in dataset.schema.roles else float(weight[dataset.events.split == TRAIN].mean())
        counts = counts * weight[rows, None] / unit
    return torch.from_numpy(counts).float()


def count_labels(dataset: Dataset, rows: np.ndarray, offsets: Tensor, num_values: int) -> Tensor:
    """Return the clicks and non-clicks in `rows` of each value, whose index is its code plus its field's offset."""
    totals = torch.zeros(2, num_values, dtype=torch.float64)
    for total, row_counts in zip(totals, get_row_counts(dataset, rows).T, strict=True):
        for chunk in row_counts.nonzero()[:, 0].split(CHUNK_SIZE):
            values, counts = gather_row_values(dataset, rows[chunk.numpy()]), row_counts[chunk, None].double()
            num_single = values.single.size(1)
            groups = [(values.single + offsets[:num_single], counts)]
            for field, (codes, edges) in enumerate(values.get_value_edges(), num_single):
                groups.append((codes + offsets[field], expand_to_values(counts, edges).squeeze(-1)))
            for index, count in groups:
                total.scatter_add_(0, index.flatten(), count.expand_as(index).flatten())
    return totals.T


def expand_to_values(x: Tensor, edges: Adjacency) -> Tensor:
    """Broadcast `x[rows, channels]` to the value nodes of one element of `FieldValues.get_value_edges`."""
    return edges.gather_target(x) if isinstance(edges, EdgeList) else x.unsqueeze(1)


def compute_item_means(dataset: Dataset, rows: np.ndarray, num_codes: int, shrinkage: float = 10.0) -> Tensor:
    """Return each item code's mean signed label in `rows`, shrunk towards the overall mean."""
    events = dataset.events
    assert events.item is not None and events.label is not None
    item, label = dataset.nodes["item"].codes.single[events.item[rows], 0], 2.0 * events.label[rows] - 1
    total = np.bincount(item, label, num_codes) + shrinkage * label.mean()
    return torch.from_numpy(total / (np.bincount(item, minlength=num_codes) + shrinkage))


def compute_count_features(counts: Tensor, pseudo_counts: Tensor) -> Tensor:
    """Map `[..., 2]` counts to the log clicks, the log non-clicks, and whether there is no click."""
    return torch.cat([(counts + pseudo_counts).log(), (1 - counts[..., :1]).relu()], dim=-1)


def get_regression_row_count(num_terms: int) -> int:
    return int(np.clip(MAX_OPERATIONS / (NUM_FEATURES * num_terms) ** 2, MIN_ROWS, MAX_ROWS))


def fit_logistic_regression(features: Tensor, counts: Tensor, offset: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return the weights and the bias for `counts[rows, 2]`, by Newton steps from the base rate or from `offset`.

    Importing scikit-learn's solver adds 15% to the start of a command, five times what it saves on 100,000 rows.
    """
    mean, (clicks, non_clicks) = features.mean(0), counts.T
    x, trials = pad(features - mean, (0, 1), value=1), clicks + non_clicks
    bias = ((clicks.sum() + 1) / (non_clicks.sum() + 1)).log() * (offset is None)
    offset, weight = bias if offset is None else offset, x.new_zeros(x.size(1))

    def compute_loss(weight: Tensor) -> float:
        logit = x @ weight + offset
        return float((trials * softplus(logit) - clicks * logit).sum() + L2_PENALTY / 2 * weight @ weight)

    for _ in range(6):
        score = (x @ weight + offset).sigmoid()
        hessian = (x.T * (trials * score * (1 - score))) @ x + L2_PENALTY * torch.eye(len(weight), device=x.device)
        step = torch.linalg.solve(hessian, gradient := (trials * score - clicks) @ x + L2_PENALTY * weight)
        weight = min((weight - step_size * step for step_size in (0, 1, 0.5, 0.1)), key=compute_loss)
        if gradient @ step < 1e-3 * trials.sum():  # The next step would gain about the square of this per row.
            break
    return weight[:-1], bias + weight[-1] - mean @ weight[:-1]
