import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

import graphrec
from graphrec import InputError
from graphrec.demo.ctr import random_fields


@pytest.mark.parametrize("refit", [False, True])
def test_train_weights_correct_negative_downsampling(refit):
    example = random_fields(num_fields=4, num_pairs=1, rows=60_000, seed=1)
    table = example.table
    settings = {"epochs": 2, "dim": 8, "batch_size": 1024}
    kept = table[(table["clicked"] == 1) | (np.random.default_rng(0).random(len(table)) < 0.25)]
    run = graphrec.train(kept.assign(w=4 - 3 * kept["clicked"]), weight="w", refit=refit, **settings)
    assert "w" not in run.model.node_names
    assert run.predict(table)["score"].mean() == pytest.approx(example.probability.mean(), rel=0.03)


def test_train_counts_equals_expanded_rows():
    table = random_fields(num_fields=2, num_pairs=1, rows=30_000, seed=2).table.assign(day=np.arange(30_000) % 10)
    counts = table.groupby(["f0", "f1", "day"], as_index=False)["clicked"].agg(clicks="sum", impressions="size")
    cells = table[["f0", "f1"]].drop_duplicates()
    short, long = (
        graphrec.train(rows, ignore="day", dim=8, epochs=2).predict(cells)["score"] for rows in (counts, table)
    )
    assert (short - long).abs().mean() < 0.2 * long.std()


def test_train_position_term_recovers_item_order():
    rng = np.random.default_rng(0)
    quality, modal_slot, item = rng.normal(0, 0.5, 30), rng.integers(6, size=30), rng.integers(30, size=20_000)
    slot = np.where(rng.random(20_000) < 0.7, modal_slot[item], rng.integers(6, size=20_000))
    clicked = rng.random(20_000) < 1 / (1 + np.exp(0.6 * slot - 1 - quality[item]))
    table, items = pd.DataFrame({"item": item, "slot": slot, "clicked": clicked}), pd.DataFrame({"item": range(30)})
    with_position, without_position = (
        graphrec.train(table, dim=4, epochs=3, batch_size=512, **role).predict(items)
        for role in ({"position": "slot"}, {"ignore": "slot"})
    )
    assert spearmanr(with_position["score"], quality).statistic > max(
        0.9, spearmanr(without_position["score"], quality).statistic + 0.1
    )


@pytest.fixture(scope="module")
def days():
    """Item 9 appears only on the second day, and is always clicked."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": rng.integers(20, size=3000), "time": 1_700_000_000 + 60 * np.arange(3000)})
    table["item"] = np.concatenate([rng.integers(9, size=2000), rng.integers(10, size=1000)])
    table["label"] = rng.random(3000) < np.where(table["item"] == 9, 1, 0.1 + table["item"] / 20)
    return table[:2000], table[2000:], graphrec.train(table[:2000], epochs=2, dim=4, batch_size=128)


def test_train_from_run_extends_vocabularies_and_keeps_embeddings(days):
    first, second, parent = days
    before = {file: file.read_bytes() for file in parent.path.rglob("*.*")}
    frozen = graphrec.train(second, from_run=parent, epochs=1, lr=1e-9, table_lr=1e-9)
    tables = [run.model.states.embedding for run in (parent, frozen)]
    assert tables[1].sizes[1] == tables[0].sizes[1] + 1
    for known, grown in zip(*(table.weight.split(table.sizes) for table in tables), strict=True):
        torch.testing.assert_close(grown[: len(known)], known)
    new = graphrec.train(second, from_run=parent, epochs=3)
    assert len(new.dataset) == 3000
    assert new.metrics["logloss"] < parent.evaluate(second[-100:])["logloss"] - 0.02
    assert before == {file: file.read_bytes() for file in parent.path.rglob("*.*")}
    with pytest.raises(InputError, match="keeps the earlier run's `dim`"):
        graphrec.train(second, from_run=parent, dim=8)


def test_train_refit_uses_all_rows_and_keeps_held_out_metrics(days):
    table = pd.concat([days[0], days[1][:200]])
    plain, refitted = (graphrec.train(table, epochs=2, dim=4, batch_size=128, refit=refit) for refit in (False, True))
    assert refitted.evaluate() == plain.metrics | {"before_refit": True}
    late = table[table["item"] == 9]
    assert refitted.predict(late)["score"].mean() > plain.predict(late)["score"].mean() + 0.03


def test_predict_with_history_equals_stored_events(days):
    first, second, parent = days
    split = np.repeat(["train", "valid", "test"], [1600, 200, 700])
    longer = graphrec.train(pd.concat([first, second[:500]]).assign(split=split), epochs=2, dim=4, batch_size=128)
    torch.testing.assert_close(longer.model.state_dict(), parent.model.state_dict())
    with_history = parent.predict(second[500:], history=second[:500])
    pd.testing.assert_frame_equal(with_history, longer.predict(second[500:]))
    assert not with_history.equals(parent.predict(second[500:]))


def test_evaluate_by_and_drift_count_rows(days):
    first, second, parent = days
    segments = parent.evaluate(second, by="item").set_index("item")
    assert segments["rows"].to_dict() == second["item"].astype(str).value_counts().to_dict()
    assert segments.loc["9", "base_logloss"] == pytest.approx(-np.log(first["label"][:1600].mean()))
    assert parent.drift(second).set_index("field").loc["item", "unseen"] == (second["item"] == 9).sum()


@pytest.mark.parametrize("has_interactions", [False, True])
def test_train_from_run_on_overlapping_export_holds_out_no_trained_row(has_interactions):
    """The labels are random, so only memorized rows could raise the AUC above 0.5."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({name: rng.integers(400, size=3000).astype(str) for name in "abcd"}).map("v".__add__)
    table["label"] = rng.integers(2, size=3000)
    table = table.rename(columns={"a": "user", "b": "item"} if has_interactions else {})
    parent = graphrec.train(table[:2000], model="lr", epochs=3, shares="1,0,0")
    assert roc_auc_score(table["label"][:2000], parent.predict(table[:2000])["score"]) > 0.75
    run = graphrec.train(table, from_run=parent, epochs=1, table_lr=1e-6, shares="0.4,0.1,0.5")
    assert run.metrics["auc"] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("has_interactions", [False, True])
def test_train_from_run_without_refit_trains_parent_held_out_rows(has_interactions):
    """Item 5 occurs only in the rows that the first day holds out, and is always clicked."""
    rng, row = np.random.default_rng(0), np.arange(2000)
    item = np.where((row >= 800) & (row < 1000) & (row % 2 == 0), 5, rng.integers(5, size=2000))
    table = pd.DataFrame({"item": item, "time": 1_700_000_000 + 3600 * row})
    table["label"] = (rng.random(2000) < 0.05 + item / 10) | (item == 5)
    table["user" if has_interactions else "shelf"] = rng.integers(10, size=2000)
    parent = graphrec.train(table[:1000], model="lr", epochs=3)
    run = graphrec.train(table[1000:], from_run=parent, epochs=5)
    assert run.epochs["rows"][0] == 200 + 800
    scores = run.predict(table)["score"]
    assert scores[item == 5].min() > scores[item != 5].max()


def test_train_from_run_keeps_selected_edges(days):
    run = graphrec.train(days[1], from_run=days[2], epochs=3)
    assert torch.equal(run.model.get_kept_mask(), days[2].model.get_kept_mask())
