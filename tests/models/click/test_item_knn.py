import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.graph import EdgeBlock, FieldValues
from graphrec.loader.clicks import History, create_click_batch
from graphrec.models.click.history import ItemKNN
from graphrec.nn.conv.item_knn import INVERSE_TEMPERATURE, SHRINKAGE, SIMILARITY_OFFSET, ItemKNNConv
from graphrec.transforms.statistics import FieldSet


def test_item_knn_matches_hand_computed_value():
    knn = ItemKNN(FieldSet([0], [], [np.zeros(3)], [None]), length=5)
    knn.vectors[[0, 1, 2], [0, 0, 1]] = 1
    knn.item_mean_label.copy_(torch.tensor([0.0, 0.5, 0.0]))
    items, mask = FieldValues(torch.arange(3)[:, None], []), torch.tensor([[True, True, False]])
    events = torch.tensor([[1, 2, 0]]), mask, torch.tensor([[1.0, 0.0, 1.0]]), mask.long()
    batch = create_click_batch(
        FieldValues(items.single[:1], []), History(items, torch.tensor([0]), *events, torch.zeros(1, 2))
    )
    residual = np.array([0.5, -1.0]) - (0.5 - 1.0) / (2 + SHRINKAGE)
    weight = np.exp(INVERSE_TEMPERATURE * (np.array([1, 0]) - SIMILARITY_OFFSET)) / np.sqrt([1, 17 / 16])
    assert knn(batch).item() == pytest.approx(weight @ residual / (weight.sum() + SHRINKAGE), rel=1e-5)


def test_item_knn_conv_edge_index_equals_edge_block():
    torch.manual_seed(0)
    inputs = torch.randn(3, 4, 2), torch.randn(3, 1, 2), torch.randn(3, 4, 1)
    edges = EdgeBlock((torch.arange(4) < torch.tensor([[0], [1], [4]])).unsqueeze(1))
    expected = ItemKNNConv()(*inputs[:2], edges, inputs[2])
    history, candidate, residual = (x.flatten(0, 1) for x in inputs)
    actual = ItemKNNConv()(history, candidate, edges.to_edge_list(3, 1, 4).edge_index, residual)
    torch.testing.assert_close(actual, expected[:, 0])


def test_item_knn_items_with_shared_users_are_similar():
    rng = np.random.default_rng(0)
    user = rng.integers(1000, size=20_000)
    table = pd.DataFrame({"user": user, "item": user % 50 * 4 + rng.integers(4, size=20_000), "step": range(20_000)})
    dataset = graphrec.build(table.assign(label=rng.random(20_000) < 0.8))
    knn = ItemKNN(FieldSet.from_dataset(dataset, "item"), length=5)
    knn.fit(dataset)
    vectors, group = knn.vectors[dataset.items.codes.single[:, 0].tolist()], dataset.items.ids.cast(int) // 4
    cosine, is_same_group = (vectors @ vectors.T).numpy(), np.equal.outer(group.to_numpy(), group.to_numpy())
    assert cosine[is_same_group].mean() > 0.9 > 0.2 > np.abs(cosine[~is_same_group]).mean()
