import numpy as np
import pandas as pd
import pytest

import graphrec


@pytest.mark.parametrize("options", [{"label": "click"}, {"labels": "click,buy"}])
def test_warm_up_traces_default_model_and_keeps_its_scores(options):
    """A failed trace only slows requests down, so nothing else would notice."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        rng.integers([9, 9, 10**6, 2, 2], size=(200, 5)), columns=["user", "item", "time", "click", "buy"]
    )
    table["tags"] = rng.choice(["a|b", "b", "a|b|c"], 200)
    table["review"] = [" ".join(rng.choice(["good", "bad", "cheap", "late"], 3)) for _ in range(200)]
    table["image"] = rng.normal(size=(200, 3)).tolist()
    run = graphrec.train(table, text="review", vector="image", epochs=1, dim=4, **options)
    expected = run.predict(table[:5]), run.recommend(1)
    run.warm_up()
    assert set(run.task.scorer.shared["traced_model"].traces) == {False, True}
    pd.testing.assert_frame_equal(run.predict(table[:5]), expected[0], atol=1e-5)
    pd.testing.assert_frame_equal(run.recommend(1), expected[1], atol=1e-5)
