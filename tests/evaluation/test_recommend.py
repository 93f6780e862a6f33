import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch

import graphrec
from graphrec import InputError, TrainingError
from graphrec.demo import example


def create_log(**histories):
    rows = [(user[1:], item, step) for user, items in histories.items() for step, item in enumerate(items)]
    return pd.DataFrame(rows, columns=["user", "item", "step"])


@pytest.fixture(scope="module")
def popular():
    """Training counts: a 4, b 3, c 2, d 1."""
    table = create_log(u42="abcd", u007="abc", u7="ab", u9="a").assign(split="train")
    held_out = pd.DataFrame({"user": ["7", "9", "9"], "item": [*"dbz"], "step": [5, 5, 6]})
    return graphrec.train(pd.concat([table, held_out.assign(split=["test", "valid", "test"])]), model="popularity")


def join_items(top):
    return top.groupby("user")["item"].sum().to_dict()


def test_recommend_default_returns_unseen_catalog_items(popular):
    assert join_items(popular.recommend()) == {"007": "d", "7": "c", "9": "cd"}


def test_evaluate_popularity_matches_hand_computed_metrics(popular):
    """User 7's d ranks second of c and d. User 9's z is outside the catalog."""
    metrics = popular.evaluate()
    assert [metrics[name] for name in ("hr@1", "hr@5", "mrr", "rows")] == [0, 0.5, 0.25, 2]
    assert metrics["ndcg@10"] == pytest.approx(0.5 / np.log2(3))
    assert popular.evaluate(by="user").set_index("user")["mrr"].to_dict() == {"7": 0.5, "9": 0}


def test_recommend_numeric_and_text_id_are_one_user(popular):
    pd.testing.assert_frame_equal(popular.recommend(9), popular.recommend("9"))
    top = popular.recommend([9, "unknown"])
    assert join_items(top) == {"9": "cd", "unknown": "abcd"}
    assert top["fallback"].tolist() == [False] * 2 + [True] * 4


def test_recommend_with_candidates_or_exclude_fills_list(popular, tmp_path):
    assert join_items(popular.recommend(["x", "y"], k=2, exclude=["a"])) == {"x": "bc", "y": "bc"}
    assert join_items(popular.recommend(["x", 9], k=2, candidates=["d", "b", "unknown"])) == {"x": "bd", "9": "d"}
    (tmp_path / "filter.csv").write_text("Item;User\na;x\nb;y\nc;y\n")
    assert join_items(popular.recommend(["x", "y"], k=2, exclude=tmp_path / "filter.csv")) == {"x": "bc", "y": "ad"}
    assert join_items(popular.recommend(["x", "y", "w"], candidates=tmp_path / "filter.csv")) == {"x": "a", "y": "bc"}
    with pytest.raises(InputError, match="Put that name above"):
        popular.recommend(candidates=pd.DataFrame({"thing": ["a"]}))


def test_recommend_with_repeats_in_training_returns_seen_items():
    run = graphrec.train(create_log(u1="ababab", u2="cacaca"), model="popularity")
    assert join_items(run.recommend("1", k=1)) == {"1": "a"}


def test_train_one_event_per_user_raises():
    with pytest.raises(InputError, match="two training rows"):
        graphrec.train(create_log(u1="a", u2="b", u3="a"))


@pytest.fixture(scope="module")
def shop():
    generated = example("next-item", rows=1500)
    items = generated.options["items"]
    items = pd.concat([items, items[:1].assign(item="new twin"), items[1:2].assign(item="other new")])
    return generated.table, graphrec.train(generated.table, items=items, epochs=2, dim=16)


def test_recommend_with_history_equals_stored_events(shop):
    table, run = shop
    history = table[table["user"] == "customer3"]
    stored = run.recommend("customer3")
    pd.testing.assert_frame_equal(run.recommend("customer3", history=history[-2:]), stored)
    pd.testing.assert_frame_equal(run.recommend("x", history=history.assign(user="x")), stored.assign(user="x"))
    assert not run.recommend("x", history=history[:-1].assign(user="x"))["score"].equals(stored["score"])


def test_recommend_new_items_uses_attributes(shop):
    scores = shop[1].recommend("customer3", candidates=["new twin", "other new"])["score"]
    assert len(scores) == scores.nunique() == 2


def test_evaluate_nan_scores_raises(shop):
    run = graphrec.load(shop[1].path)
    run.model.embedding.weight.data[5] = torch.nan
    with pytest.raises(TrainingError, match="not finite"):
        run.evaluate()


def test_recommend_click_run_equals_predict():
    random = np.random.default_rng(0)
    table = pd.DataFrame({name: random.integers(10, size=500) for name in ("user", "item")})
    table = table.assign(brand="b" + (table["item"] % 3).astype(str), label=random.integers(2, size=500))
    run = graphrec.train(table, epochs=1, dim=4)
    top = run.recommend(3)
    rows = top[["user", "item"]].assign(brand="b" + (top["item"].astype(int) % 3).astype(str))
    np.testing.assert_allclose(top["score"], run.predict(rows)["score"], atol=1e-6)
    assert len(top) == 10


@pytest.mark.parametrize("loss", ["softmax", "binary"])
def test_recommend_user_who_saw_every_item_returns_empty(loss):
    run = graphrec.train(create_log(u1="abcdef", u2="abc", u3="bca").assign(split="train"), loss=loss, epochs=2, dim=4)
    assert set(run.recommend("2")["item"]) == {"d", "e"}  # f went to the validation rows
    assert run.recommend("1").empty


@pytest.mark.parametrize("convert", [dict, pd.DataFrame, pl.DataFrame, pa.table, lambda x: pa.table(x).to_pylist()])
def test_recommend_in_memory_table_filters_per_user(popular, convert):
    table = convert({"user": ["x", "y", "y"], "item": ["a", "b", "c"]})
    assert join_items(popular.recommend(["x", "y"], candidates=table)) == {"x": "a", "y": "bc"}
    assert join_items(popular.recommend(["x", "y"], exclude=table)) == {"x": "bcd", "y": "ad"}


def test_recommend_at_local_time_uses_each_users_zone():
    """At 10:00 local time, `east` (01:00 UTC) has not yet seen b and `west` (15:00 UTC) has."""
    zones = {"east": "+09:00", "west": "-05:00"}
    clicks = [("a", "05"), ("b", "12")]
    rows = [("east", item, f"2024-05-01T{hour}:00{zones['east']}") for item, hour in clicks]
    rows += [("west", item, f"2024-05-01T0{hour}:00{zones['west']}") for hour, item in enumerate("abc", 7)]
    rows += [("west", "d", f"2024-05-01T11:00{zones['west']}")]
    run = graphrec.train(pd.DataFrame(rows, columns=["user", "item", "time"]), model="popularity", shares=(1, 0, 0))
    top = run.recommend(["west", "east"], at="2024-05-01T10:00")
    assert {user: set(items) for user, items in join_items(top).items()} == {"west": {"d"}, "east": {*"bcd"}}
