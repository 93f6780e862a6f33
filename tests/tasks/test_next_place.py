from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.data.columns import HISTORY_ONLY, TRAIN, VALID
from graphrec.demo.next_place import TYPICAL_HOURS, example
from graphrec.errors import InputError
from graphrec.graph.event_types import CANDIDATE, CHECKIN, PLACE_TO_CHECKIN, VISIT
from graphrec.loader import visits
from graphrec.loader.checkins import CheckinSampler

COMMUTE = pd.DataFrame(
    [
        ("ann", "home", "house", "train"),
        ("ann", "work", "office", "train"),
        ("ann", "home", "house", "train"),
        ("bob", "work", "office", "train"),
        ("bob", "work", "office", "train"),
        ("bob", "mill", "office", "train"),
        ("ann", "home", "house", "test"),
        ("ann", "pool", "sport", "test"),
        ("ann", "pool", "sport", "test"),
        ("cat", "home", "house", "test"),
        ("bob", "void", None, "test"),
    ],
    columns=["user", "place", "category", "split"],
).assign(time=pd.date_range("2024-01-01", periods=11, freq="h"), lat=1.5, lon=2.5)
COMMUTE = pd.concat([COMMUTE, COMMUTE[3:4].assign(user="dan", split="valid")], ignore_index=True)


@pytest.fixture(scope="module")
def city():
    table = example(rows=1200).table
    table.loc[table["place"] == "gym1", ["lat", "lon"]] = np.nan
    return table


@pytest.fixture(scope="module")
def run(city):
    return graphrec.train(city, epochs=5, batch_size=64)


def get_ranks(run):
    return run.task.evaluator.evaluate_rows(run.task.evaluator.test_rows)["rank"].to_dict()


def test_visit_count_place_ranks_equal_hand_computed_values():
    # Home again; an unknown pool; that pool as her own, behind home and work; a newcomer by popularity.
    run = graphrec.train(COMMUTE, model="visit-count")
    assert get_ranks(run) == {0: 1, 1: np.inf, 2: 3, 3: 2, 4: np.inf}
    assert run.recommend("ann")["item"].tolist() == ["home", "pool", "work", "mill"]
    assert run.recommend("bob")["item"].tolist() == ["work", "mill", "void", "home"]


def test_visit_count_category_ranks_equal_hand_computed_values():
    run = graphrec.train(COMMUTE, model="visit-count", target="category")
    assert get_ranks(run) == {0: 1, 1: np.inf, 2: np.inf, 3: 2}  # sport is unseen, and the void has no category
    # Bob's office scores 3 + 4/5 and house 2/5. Of his 3 + 1 visits to offices, work has 2 + 3/4.
    top = run.recommend("bob", k=3)
    office = 1 / (1 + np.exp(0.4 - 3.8))
    assert top["item"].tolist() == ["work", "mill", "home"]
    np.testing.assert_allclose(np.exp(top["score"]), [office * 2.75 / 4, office * 1.25 / 4, 1 - office], rtol=1e-5)


def test_category_target_without_categories_raises():
    with pytest.raises(InputError, match="`category`"):
        graphrec.train(COMMUTE.drop(columns="category"), target="category")


def test_train_without_histories_raises():
    with pytest.raises(InputError, match="longer histories"):
        graphrec.train(COMMUTE.assign(user=range(len(COMMUTE))))


def test_recommend_query_time_selects_category(run):
    assert run.metrics["hr@1"] > 0.6
    for category in ("office", "restaurant", "home"):
        top = run.recommend(k=1, at=f"2024-04-20 {TYPICAL_HOURS[category]:02}:30")
        assert (top["category"] == category).mean() > 0.85


def test_category_target_is_learned(city):
    assert graphrec.train(city, target="category", epochs=3, batch_size=64).metrics["hr@1"] > 0.9


def test_recommend_new_place_is_ranked_only_for_its_visitor(run):
    days = pd.date_range("2024-05-01 09:30", periods=6)
    history = pd.DataFrame({"user": "zoe", "place": "new", "time": days, "lat": 48.8, "lon": 2.3, "category": "office"})
    top = run.recommend(["zoe", "person0"], k=1000, history=history, at="2024-05-07 09:30")
    assert top.loc[top["item"] == "new", ["user", "rank"]].to_numpy().tolist() == [["zoe", 1]]


def test_loss_equals_cross_entropy_of_ranked_scores(run):
    task, rows = run.task, run.task.sampler.train_samples[::25]
    scores = torch.from_numpy(np.concatenate([*task.scorer.score_queries(task.sampler.get_queries(rows))]))
    logits, targets = scores[:, : task.sampler.vocabulary.num_catalog_classes], task.sampler.sample(rows).y
    expected = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
    torch.testing.assert_close(
        task.compute_loss(run.model, task.sampler.sample_train(rows)), expected, rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize(("num_negatives", "max_visits"), [(4, 64), (128, 10)])
def test_sampled_loss_estimates_full_softmax(run, monkeypatch, num_negatives, max_visits):
    task, rows = run.task, run.task.sampler.train_samples
    full = task.sampler.sample_train(rows)
    monkeypatch.setattr(visits, "MAX_TRAIN_VISITS", max_visits)
    sampler = CheckinSampler(run.dataset, num_negatives=num_negatives)
    torch.manual_seed(0)
    batches = [sampler.sample_train(x) for x in np.array_split(np.random.default_rng(0).permutation(rows), 50)]
    assert any(x[CANDIDATE].log_q.any() or x[VISIT].log_q.any() for x in batches)
    loss = torch.cat([task.compute_loss(run.model, batch) for batch in batches]).mean().item()
    assert loss == pytest.approx(task.compute_loss(run.model, full).mean().item(), 0.05)


def test_training_history_holds_earlier_run_but_no_held_out_rows():
    dataset = graphrec.build(COMMUTE[:6].assign(user="ann", split=["train"] * 5 + ["valid"]))
    events = replace(dataset.events, split=np.array([HISTORY_ONLY, HISTORY_ONLY, VALID, TRAIN, TRAIN, VALID], np.int8))
    sampler = CheckinSampler(replace(dataset, events=events))
    assert sampler.train_samples.tolist() == [3, 4]
    checkins = sampler.sample_train(np.array([3]))[CHECKIN]
    assert checkins.age[checkins.mask].tolist() == [2, 3]


def test_forward_changed_padding_gives_same_scores(run):
    batch = run.task.sampler.sample(run.task.sampler.train_samples[:3])
    expected, is_padding = run.model(batch), ~batch[CHECKIN].mask
    batch[CHECKIN].age += 50 * is_padding
    batch[PLACE_TO_CHECKIN].adjacency.index[is_padding] = 1
    torch.testing.assert_close(run.model(batch), expected)


@pytest.mark.parametrize("setting", ["time_gaps", "distances"])
def test_ablation_ignores_omitted_input_everywhere(setting):
    def get_scores(run, increment):
        lon = [2, 3 + (setting == "distances") * increment]
        times = pd.Timestamp("2024-02-01") + pd.to_timedelta([0, 5 + (setting == "time_gaps") * increment], "h")
        history = pd.DataFrame({"user": "zoe", "place": ["a", "b"], "lat": 1.0, "lon": lon, "time": times})
        return run.recommend("zoe", history=history)["score"].tolist()

    full, ablated = (graphrec.train(COMMUTE, epochs=1, **{setting: value}) for value in (True, False))
    assert get_scores(ablated, 0) == get_scores(ablated, 50)
    assert get_scores(full, 0) != get_scores(full, 50)


def test_recommend_without_time_predicts_next_checkin_at_typical_gap():
    """Users alternate between two places 12 hours apart, and so a gap of zero would select the last place again."""
    step, user = np.divmod(np.arange(600), 20)
    step = step + (step % 4 == 3)  # Skipping a stop makes the hour, and not the order, informative.
    time = pd.Timestamp("2024-01-01 08:00") + pd.to_timedelta(12 * step, "h")
    table = pd.DataFrame({"user": user, "place": step % 2, "time": time, "lat": step % 2 / 10, "lon": 10.0})
    run = graphrec.train(table.drop_duplicates(), epochs=4, dim=8, hidden=16)
    assert set(run.recommend(k=1, at=time.max() + pd.Timedelta("1min"))["item"]) == {"1"}
    assert set(run.recommend(k=1)["item"]) == {"0"}


def test_setting_without_effect_raises():
    with pytest.raises(InputError, match="no effect"):
        graphrec.train(COMMUTE, visits=False, memory=5)


def test_report_getters_return_attention_embeddings_and_baseline(run):
    task, rows = run.task, run.task.evaluator.test_rows
    torch.testing.assert_close(run.model.get_attention(task.sampler.sample(rows)).sum(2), torch.ones(len(rows), 8))
    nodes, vectors = task.scorer.get_embeddings("user")
    torch.testing.assert_close(vectors, run.model.users.weight[run.dataset.users.codes.single[nodes, 0].tolist()])
    expected = graphrec.train(run.dataset, model="visit-count").metrics
    assert task.create_baseline("visit-count").evaluator.evaluate(rows) == expected
