import numpy as np
import pandas as pd
import pytest

import graphrec


def build_cycle(pause="1h"):
    """Every user visits the same eight places in a cycle, from a different start."""
    step, user = np.divmod(np.arange(400), 20)
    place = (step + user) % 8
    time = pd.Timestamp("2024-01-01") + pd.to_timedelta(step * pd.Timedelta(pause))
    table = pd.DataFrame({"user": user, "place": place, "time": time, "lat": place / 500, "lon": 10})
    return graphrec.build(table)


@pytest.mark.parametrize("model", ["fpmc", "prme-g", "distance2pre"])
def test_baseline_planted_transition_is_learned(model):
    assert graphrec.train(build_cycle(), model=model, epochs=6, dim=16).metrics["hr@1"] > 0.9


def test_stam_paper_preset_finds_last_place_by_time_gap():
    assert graphrec.train(build_cycle("3D"), model="stam", preset="paper", epochs=6, dim=16).metrics["hr@1"] > 0.9


def test_prme_after_long_gap_ignores_last_place():
    run = graphrec.train(build_cycle(), model="prme-g", epochs=1, dim=8)

    def get_scores(last, at):
        history = pd.DataFrame({"user": ["3"], "place": last, "time": pd.Timestamp("2024-02-01")})
        return run.recommend("3", history=history, at=at).set_index("item")["score"].to_dict()

    assert get_scores("0", "2024-02-01 07:00") == pytest.approx(get_scores("5", "2024-02-01 07:00"))
    assert get_scores("0", "2024-02-01 05:00") != pytest.approx(get_scores("5", "2024-02-01 05:00"))
