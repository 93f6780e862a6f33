"""One message-passing layer over the label counts of the values, and of the pairs of values on the selected edges."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, pad

from graphrec.graph import Adjacency, EdgeBlock
from graphrec.graph.csr import DynamicBufferModule
from graphrec.nn.conv.edge_sum import EdgeFeatureSum
from graphrec.transforms.counts import (
    NUM_FEATURES,
    compute_count_features,
    fit_logistic_regression,
    get_regression_row_count,
)

BATCH_SIZE, EPOCHS, MAX_STEPS, LEARNING_RATE = 1024, 3, 600, 0.02
MAX_LOOKUPS = 5_000_000  # Training rows, times nodes and pairs.
WEIGHT_DECAY_ROWS = 20_000  # The weight decay is this over the number of rows.


class CountNetwork(DynamicBufferModule):
    """Each node sums a linear map of its own count features and of each edge's, and scores that through a ReLU.

    Channel 0 bypasses the ReLU, and is a logistic regression. The features are centered, so that a removed edge acts
    as an average one. The network is fitted before training, with each row left out of its own counts.

    Shapes: `counts[batch, fields + pairs, resolutions, 2]` and `pairs[pairs, 2]` in; each node's term of the logit
    out, `[batch, fields]`.
    """

    pseudo_counts: Tensor
    feature_mean: Tensor  # [fields + pairs, features]
    message_weight: Tensor  # [fields + 2 * pairs, features, 1 + channels]: each node's own, then each pair's two.
    node_bias: Tensor  # [fields, 1 + channels]
    readout_weight: Tensor  # [fields, channels]

    def __init__(self, num_fields: int, num_nodes: int, channels: int) -> None:
        super().__init__("pseudo_counts", "feature_mean", "message_weight")
        self.register_buffer("node_bias", torch.zeros(num_fields, 1 + channels))
        self.register_buffer("readout_weight", torch.zeros(num_fields, channels))
        self.edge_sum = EdgeFeatureSum(num_nodes)

    def compute_features(self, counts: Tensor) -> Tensor:
        """Rotate the log clicks and log non-clicks into their difference and sum, which are far less correlated."""
        clicks, non_clicks, has_no_click = compute_count_features(counts, self.pseudo_counts).unbind(-1)
        return torch.cat([(clicks - non_clicks) * 0.5**0.5, (clicks + non_clicks) * 0.5**0.5, has_no_click], -1)

    def forward(self, counts: Tensor, pairs: Tensor, edges: Adjacency, pair_mask: Tensor) -> Tensor:
        if not len(self.message_weight):
            return torch.zeros_like(counts[:, : len(self.node_bias), 0, 0])
        features = self.compute_features(counts) - self.feature_mean
        return self.score(features * pad(pair_mask, (len(self.node_bias), 0), value=1.0).unsqueeze(1), pairs, edges)

    def score(self, features: Tensor, pairs: Tensor, edges: Adjacency) -> Tensor:
        size, features = len(self.node_bias), features.transpose(0, 1)
        hidden = (features[:size] @ self.message_weight[:size]).transpose(0, 1) + self.node_bias
        if len(pairs):
            messages = features[size:, None] @ self.message_weight[size:].unflatten(0, (-1, 2))
            directed = torch.stack([pairs, pairs.flip(1)], 1).flatten(0, 1)
            hidden = hidden + self.edge_sum(messages.flatten(0, 1).transpose(0, 1), directed, edges)[:, :size]
        return hidden[..., 0] + (hidden[..., 1:].relu() * self.readout_weight).sum(2)

    def get_max_rows(self, num_pairs: int) -> int:
        """Return the number of rows that `fit` can use."""
        num_terms = len(self.node_bias) + num_pairs
        has_hidden_layer = num_pairs and self.readout_weight.numel()
        return MAX_LOOKUPS // num_terms if has_hidden_layer else get_regression_row_count(2 * num_terms)

    def fit(self, counts: Tensor, row_counts: Tensor, pairs: Tensor) -> None:
        """Fit shuffled rows that have `row_counts[rows, 2]`. An earlier fit is continued; its pairs come first."""
        size, generator, is_warm = len(self.node_bias), torch.Generator().manual_seed(0), len(self.message_weight) > 0
        if not is_warm:
            clicks, non_clicks = row_counts.sum(0) + 1
            self.pseudo_counts = torch.stack([torch.ones_like(clicks), non_clicks / clicks])
        features = self.compute_features(counts)
        self.feature_mean = torch.cat([self.feature_mean, features[:, len(self.feature_mean) :].mean(0)])
        features -= self.feature_mean
        shape = (size + 2 * len(pairs) - len(self.message_weight), 2 * NUM_FEATURES, self.readout_weight.size(1))
        initial = pad(torch.randn(shape, generator=generator) * (0.02 if is_warm else 0.1), (1, 0))
        self.message_weight = torch.cat([self.message_weight, initial.to(features.device)])
        rows = slice(get_regression_row_count(2 * features.size(1)))
        offset = self.score(features[rows], pairs, EdgeBlock()).sum(1) if is_warm else None
        weight, bias = fit_logistic_regression(features[rows].flatten(1), row_counts[rows], offset)
        weight = weight.view(features.shape[1:])
        self.message_weight[..., 0] += torch.cat([weight[:size], weight[size:].repeat_interleave(2, 0) / 2])
        self.node_bias[:, 0] += bias / size
        if len(pairs) and self.readout_weight.numel():
            self.train_weights(features, row_counts, pairs)

    @torch.enable_grad()
    def train_weights(self, features: Tensor, row_counts: Tensor, pairs: Tensor) -> None:
        weights = [x.requires_grad_() for x in (self.message_weight, self.node_bias, self.readout_weight)]
        trials = row_counts.sum(1)
        columns = features, row_counts[:, 0] / trials.clamp(min=1e-12), trials
        batches = (list(zip(*(x.split(BATCH_SIZE) for x in columns), strict=True)) * EPOCHS)[:MAX_STEPS]
        optimizer = torch.optim.Adam(weights, fused=True)
        for index, (batch, label, weight) in enumerate(batches):
            rate = optimizer.param_groups[0]["lr"] = (
                LEARNING_RATE * len(batches) / MAX_STEPS * (1 - index / len(batches))
            )
            binary_cross_entropy_with_logits(self.score(batch, pairs, EdgeBlock()).sum(1), label, weight).backward()
            optimizer.step()
            optimizer.zero_grad()
            self.readout_weight.data.mul_(max(1 - rate * WEIGHT_DECAY_ROWS / len(features), 0))
        for weight in weights:
            weight.requires_grad_(False)
