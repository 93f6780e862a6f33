import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import graphrec
from graphrec.graph import FIELD, EdgeBlock
from graphrec.nn.conv.edge_sum import EdgeFeatureSum
from graphrec.transforms.statistics import DatasetStatistics


def generate_table(row_count, pairs, seed, size=30):
    """Each pair of fields has an independent effect per pair of values, which is the same for every seed."""
    rng = np.random.default_rng(seed)
    codes = dict(zip("abcd", rng.integers(size, size=(4, row_count)), strict=True))
    effects = np.random.default_rng(0).normal(0, 2, (size, size))
    probability = expit(sum((effects[codes[a], codes[b]] for a, b in pairs), np.zeros(row_count)))
    table = pd.DataFrame({name: np.char.add("v", x.astype(str)) for name, x in codes.items()})
    return table.assign(label=rng.random(row_count) < probability), probability


def get_confirmed_pairs(run):
    names = run.model.node_names
    return {names[a] + names[b] for a, b in (run.model.get_edge_evidence() <= 0.05).triu().nonzero().tolist()}


@pytest.mark.parametrize("as_list", [False, True])
def test_edge_feature_sum_matches_hand_computed_values(as_list):
    mask = ~torch.eye(3, dtype=torch.bool).repeat(2, 1, 1)
    mask[1, 0, 1] = mask[1, 1, 0] = False
    edges = EdgeBlock(mask).to_edge_list(2, 3, 3).edge_index if as_list else EdgeBlock(mask)
    features = torch.tensor([[1.0, 10.0, 100.0], [2.0, 20.0, 200.0]]).unsqueeze(2)
    out = EdgeFeatureSum(3)(features, torch.tensor([[1, 0], [1, 2], [2, 1]]), edges)
    assert out.squeeze(2).tolist() == [[0, 11, 100], [0, 20, 200]]


def test_edge_features_learn_a_full_rank_pair_that_embeddings_miss():
    table, (new, probability) = generate_table(12_000, ["ab"], 1)[0], generate_table(2000, ["ab"], 2)
    runs = [graphrec.train(table, dim=4, epochs=1, edge_features=flag) for flag in (True, False)]
    with_features, without = (roc_auc_score(new["label"], run.predict(new)["score"]) for run in runs)
    assert with_features > roc_auc_score(new["label"], probability) - 0.05 > without + 0.1


def test_edge_features_unseen_pair_of_values_has_no_cell_effect():
    table = generate_table(6000, ["ab"], 1)[0]
    run = graphrec.train(table.query("not (a == 'v3' and b == 'v4')"), dim=4, epochs=1)
    new = run.dataset.encode(table.head(1).assign(a="v3", b="v4"), labeled=False)
    batch, encoder = run.task.sampler.sample(np.arange(1), new), run.model.edge_features
    expected = encoder(batch[FIELD].values, EdgeBlock.complete(4), torch.ones(4, 4))
    encoder.cell_effects.zero_()
    torch.testing.assert_close(encoder(batch[FIELD].values, EdgeBlock.complete(4), torch.ones(4, 4)), expected)


def test_edge_features_are_centered_and_follow_the_edge_mask():
    dataset = graphrec.build(generate_table(6000, ["ab"], 1)[0])
    run = graphrec.train(dataset, dim=4, epochs=1)
    batch = run.task.sampler.sample(np.flatnonzero(dataset.events.is_trainable), dataset)
    kept = run.model.get_logit_components(batch)
    run.model.set_edge_mask(torch.zeros(4, 4))
    pruned = run.model.get_logit_components(batch)
    for name in ("cell_effects", "cell_counts"):
        effect = (kept[name] - pruned[name]).detach()
        assert float(effect.mean()) == pytest.approx(0, abs=1e-3 if name == "cell_effects" else 0.1)
        assert effect.std() > 0.5


def test_edgeselect_scores_before_its_edges_are_selected():
    dataset = graphrec.build(generate_table(300, [], 1, size=6)[0])
    run = graphrec.train(dataset, dim=4, epochs=1)
    model = type(run.model)(DatasetStatistics.from_dataset(dataset), run.config)
    model.fit(dataset)
    assert model.eval()(run.task.sampler.sample(np.arange(5))).isfinite().all()


def test_edge_features_do_not_depend_on_the_order_of_a_list():
    table = generate_table(2000, ["ab"], 1, size=6)[0]
    run = graphrec.train(table.assign(a=table["a"] + "|w" + table["c"]), dim=4, epochs=1)
    values = run.task.sampler.sample(np.arange(50))[FIELD].values
    reversed_values = values._replace(multi=[codes.flip(1) for codes in values.multi])
    logits = [run.model.edge_features(x, EdgeBlock.complete(4), torch.ones(4, 4)) for x in (values, reversed_values)]
    assert len(values.multi) == 1
    torch.testing.assert_close(*logits)


def test_selection_does_not_depend_on_the_seed():
    dataset = graphrec.build(generate_table(3000, ["ab"], 1, size=5)[0])
    first, second = (graphrec.train(dataset, dim=4, epochs=1, seed=seed).model for seed in (0, 1))
    assert torch.equal(first.get_edge_evidence(), second.get_edge_evidence())
    assert torch.equal(first.get_kept_mask(), second.get_kept_mask())


@pytest.mark.parametrize("refit", [False, True])
def test_from_run_opens_new_pairs_and_keeps_earlier_effects(refit):
    run = graphrec.train(generate_table(4000, ["ab"], 1, size=6)[0], dim=4, epochs=1, refit=refit)
    assert get_confirmed_pairs(run) == {"ab"}
    run = graphrec.train(generate_table(4000, ["cd"], 2, size=6)[0], from_run=run, refit=refit)
    assert get_confirmed_pairs(run) == {"ab", "cd"}
    for pair in ("ab", "cd"):
        new = generate_table(1000, [pair], 3, size=6)[0]
        batch = run.task.sampler.sample(np.arange(1000), run.dataset.encode(new, labeled=False))
        logit = run.model.edge_features(batch[FIELD].values, EdgeBlock.complete(4), torch.ones(4, 4))[0]
        assert roc_auc_score(new["label"], logit) > 0.7


def test_per_row_association_finds_the_rows_in_which_a_pair_acts():
    table, probability = generate_table(16_000, ["ab"], 1, size=8)
    is_active = (table["a"] < "v4").to_numpy()
    table["label"] = np.random.default_rng(2).random(16_000) < np.where(is_active, probability, 0.5)
    # Edge features would explain the pair alone, and training would stop before the layer has learned it.
    run = graphrec.train(table, dim=8, layers=1, epochs=6, edge_features=False)
    batch, layer = run.task.sampler.sample(np.arange(len(run.dataset))), run.model.layers[0]
    rows = run.dataset.evaluation_sample.text["a"] < "v4"
    states = run.model.states(batch).unflatten(-1, (run.config.ensemble_size, -1)).movedim(-2, 0)
    weight = layer.get_association(states, EdgeBlock.complete(4)).detach().mean(0)
    assert roc_auc_score(rows, weight[:, 0, 1] + weight[:, 1, 0]) > 0.9


def test_fast_preset_finds_a_planted_pair():
    run = graphrec.train(generate_table(4000, ["ab"], 1, size=6)[0], preset="fast")
    assert get_confirmed_pairs(run) == {"ab"}
    assert run.metrics["auc"] > 0.8


def test_compare_gives_baselines_the_input_features_of_the_default():
    table = generate_table(300, [], 1, size=6)[0].rename(columns={"a": "user", "b": "item"})
    configs = graphrec.compare(table, models="fm,lr", seeds=1, epochs=1).configs
    assert configs["fm"]["tally"] and configs["fm"]["profiles"] and configs["lr"]["tally"]
