"""What a trained run of any model returns."""

import math
import shutil

import numpy as np
import pandas as pd
import pytest

import graphrec


def test_evaluate_held_out_rows_equals_finite_stored_metrics(case):
    metrics = case.run.evaluate()
    assert {name: metrics[name] for name in case.run.metrics} == pytest.approx(case.run.metrics)
    assert metrics["rows"] > 0
    primary = case.run.task.evaluator.primary_metric
    assert metrics[f"{primary}_ci_lower"] <= metrics[primary] <= metrics[f"{primary}_ci_upper"]
    assert all(math.isfinite(value) for value in case.run.metrics.values())


def test_load_moved_run_gives_same_recommendations(case, tmp_path):
    moved = graphrec.load(shutil.copytree(case.run.path, tmp_path / "moved"), "cpu")
    pd.testing.assert_frame_equal(moved.recommend(k=3), case.run.recommend(k=3))
    assert not [file for file in moved.path.rglob("*.*") if file.suffix in (".pkl", ".pt", ".joblib")]


def test_recommend_one_user_equals_ranked_list_in_batch(case):
    top = case.run.recommend(k=3)
    lists = top.groupby("user")
    assert (lists.cumcount() + 1 == top["rank"]).all()
    assert (lists["score"].diff().dropna() <= 0).all()
    assert not top.duplicated(["user", "item"]).any()
    for user in top["user"].unique()[[0, -1]]:
        expected = top.loc[top["user"] == user, "score"]
        np.testing.assert_allclose(case.run.recommend(user, k=3)["score"], expected, rtol=1e-4, atol=1e-4)


def test_recommend_unknown_user_returns_fallback(case):
    top = case.run.recommend("nobody", k=2)
    assert top["user"].tolist() == ["nobody"] * 2
    assert top["fallback"].all()


def test_recommend_new_user_with_history_is_personalized(case):
    history = case.get_new_sequence().head(2)
    history.loc[0, case.roles["item"]] = "unseen item"
    if case.task == "ctr":
        history["label"] = 1
    top = case.run.recommend(history[case.sequence_column][0], k=2, history=history)
    reads_history = case.task != "ctr" or len(case.run.task.sampler.sample(np.arange(1)).nodes) > 1
    assert top["fallback"].tolist() == [not reads_history] * 2
    assert np.isfinite(top["score"]).all()


def test_train_from_run_with_refit_keeps_earlier_users(case):
    later = case.table.drop(columns="split").head(200)
    run = graphrec.train(case.rename_sequences(later), from_run=case.run, refit=True, device="cpu")
    assert run.evaluate()["before_refit"]
    assert not run.recommend(case.table[case.sequence_column].iloc[0], k=1)["fallback"].any()


def test_predict_row_alone_or_shuffled_gives_same_score(click_case):
    run, table = click_case.run, click_case.table
    expected = run.predict(table)
    shuffled = table.sample(frac=1, random_state=0).drop(columns="label").iloc[:, ::-1]
    np.testing.assert_allclose(run.predict(shuffled)["score"].sort_index(), expected["score"], atol=1e-5)
    for row in (0, 599):
        assert run.predict(table[row : row + 1])["score"].item() == pytest.approx(expected["score"][row], abs=1e-5)
    pd.testing.assert_frame_equal(expected.drop(columns="score"), table)
    assert run.predict(table[:0])["score"].empty


def test_predict_unseen_and_missing_values_gives_probabilities(click_case):
    rows = click_case.table.iloc[[599] * 4].assign(
        city=["A", "A", "C", None], tags=["a|b", "b|a", "", "a|new"], price=[1, 1, np.inf, None]
    )
    scores = click_case.run.predict(rows)["score"].to_numpy()
    assert ((scores >= 0) & (scores <= 1)).all()
    assert scores[0] == pytest.approx(scores[1], abs=1e-6)
