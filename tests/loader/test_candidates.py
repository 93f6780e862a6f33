import numpy as np
import pandas as pd
import pytest

import graphrec

QUERY_TIME = "2025-03-01T15:00"


def create_table(num_price_changes):
    rng = np.random.default_rng(0)
    item = rng.integers(8, size=1500)
    table = pd.DataFrame({"user": rng.integers(30, size=1500), "item": item, "price": 10.5 * item + 5})
    table = table.assign(device=rng.choice(["phone", "laptop"], 1500), label=rng.random(1500) < 0.1 + item / 12)
    table.loc[table.index[table["item"] == 0][[5, -1][:num_price_changes]], "price"] = 78.5
    return table.assign(time=pd.date_range("2025-01-01", periods=1500, freq="7min"))


@pytest.mark.parametrize(("num_price_changes", "with_history"), [(0, False), (2, False), (0, True)])
def test_recommend_scores_equal_predict_with_latest_known_attributes(num_price_changes, with_history):
    table = create_table(num_price_changes)
    run = graphrec.train(table, epochs=1, dim=4, members=1, prune_from=0)
    history = pd.DataFrame({"user": 3, "item": [1, 2], "time": pd.Timestamp("2025-02-01"), "label": True})
    options = {"history": history} if with_history else {}
    top = run.recommend([3], k=8, at=QUERY_TIME, **options)
    rows = table.groupby("item").last().loc[top["item"].astype(int)].reset_index()
    rows = rows.assign(user=3, device=table.query("user == 3")["device"].iloc[-1], time=pd.Timestamp(QUERY_TIME))
    assert len(top) == 8
    assert top["score"].tolist() == pytest.approx(run.predict(rows, **options)["score"].tolist(), abs=1e-6)
