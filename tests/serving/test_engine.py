"""The server's answers equal those of the Python API, and do not depend on the batch."""

import json

import pandas as pd
import pytest

import graphrec
from graphrec.errors import InputError
from graphrec.serving.batching import process_isolated
from graphrec.serving.schemas import parse_body

RANKING_CASES = ["click", "next-item", "next-item:no-time", "next-place", "interest:users"]


def assert_equal_items(response, expected, column="item"):
    scores = {entry["item"]: entry["score"] for entry in response["items"]}
    assert list(scores.values()) == pytest.approx(expected["score"].tolist(), rel=1e-4, abs=1e-6)
    is_above_ties = expected["score"] > expected["score"].min() + 1e-5
    for item, score in zip(expected[column][is_above_ties], expected["score"][is_above_ties], strict=True):
        assert scores[item] == pytest.approx(score, rel=1e-4, abs=1e-6)


def process_batch(client, route, bodies):
    engine = client.service.reloader.engine
    requests = [parse_body(engine.validators[route], json.dumps(body)) for body in bodies]
    return process_isolated(getattr(engine, route), requests)


@pytest.mark.parametrize("name", [pytest.param("click", id="traced"), "click-labels", "click-no-ids", "interest"])
def test_predict_before_and_after_events_equals_run_predict(name, get_case, serve):
    case = get_case(name)
    client, rows = serve(case), case.get_rows(-12)
    for history in [None] if name == "click-no-ids" else [None, case.get_rows(0, -12)]:
        if history:
            assert client.post("/events", rows=history) == {"stored": len(history), "duplicates": 0}
        expected = case.run.predict(pd.DataFrame(rows), history).drop(columns=case.fresh.columns)
        response = client.post("/predict", rows=rows)
        assert response["scores"] == pytest.approx(expected.filter(like="score").iloc[:, 0].tolist(), abs=1e-6)
        columns = pd.DataFrame(response.get("columns", {"score": response["scores"]}))
        pd.testing.assert_frame_equal(columns, expected, check_dtype=False, atol=1e-6)


@pytest.mark.parametrize("name", RANKING_CASES)
def test_recommend_alone_and_in_a_batch_equals_run_recommend(name, get_case, serve):
    case = get_case(name)
    client, key = serve(case), case.roles.get("user", case.roles.get("session"))
    client.post("/events", rows=case.get_rows())
    owners = [*case.fresh[key].tolist()[-3:], "unknown"]
    items = [*case.run.dataset.items.ids[:6], "new", "77", "unknown"]
    bodies, expected = [], []
    for index, owner in enumerate(owners):
        history = case.fresh[case.fresh[key] == owner]
        user = owner
        if name == "interest:users" and len(history):
            user = f"{owner}@{history['time'].iloc[0].replace(' ', 'T')}Z"
        for options in [{"k": 5}, {"k": 5, "candidates": items[index:], "exclude": items[-index - 5 : -4]}]:
            bodies.append({"user": user, **options})
            expected.append(case.run.recommend(user, history=history if len(history) else None, **options))
    for body, batched, frame in zip(bodies, process_batch(client, "recommend", bodies), expected, strict=True):
        for response in (batched, client.post("/recommend", **body)):
            assert_equal_items(response, frame)
            assert response["fallback"] == frame["fallback"].any()
    assert [frame["fallback"].all() for frame in expected[::2]] == [False] * 3 + [True]


@pytest.mark.parametrize("name", ["click-labels", "next-item", "next-place"])
def test_similar_in_a_batch_equals_run_similar(name, get_case, serve):
    case = get_case(name)
    bodies = [{"item": item, "k": k} for item, k in zip(case.run.dataset.items.ids, [4, 2, 4], strict=False)]
    for body, response in zip(bodies, process_batch(serve(case), "similar", bodies), strict=True):
        assert_equal_items(response, case.run.similar(body["item"], body["k"]), "similar_item")


@pytest.mark.parametrize("name", ["click-labels", "next-place"])
def test_recommend_batch_with_contexts_equals_run_recommend(name, get_case, serve):
    case, bodies, expected = get_case(name), [], []
    for row, hours in zip(case.get_rows(0, 3), (1, -30, 7), strict=True):
        at = str(pd.Timestamp(row["time"], unit="s" if "price" in row else None) + pd.Timedelta(hours=hours))
        options = {"label": {"click": 1, "buy": 5}, "context": {"price": row["price"]}} if "price" in row else {}
        expected.append(case.run.recommend(row["user"], at=at, **options))
        bodies.append(options | {"user": row["user"], "context": options.get("context", {}) | {"time": at}})
    client = serve(case)
    for response, frame in zip(process_batch(client, "recommend", bodies), expected, strict=True):
        assert_equal_items(response, frame)
    assert "graphrec_batch_requests_count 1.0" in client.request("GET", "/metrics").text


def test_predict_batch_with_invalid_and_conflicting_requests_answers_each_as_if_alone(click, serve):
    client, row = serve(click), click.get_rows(-1)[0]
    client.post("/events", rows=[row | {"user": 5, "item": 600, "brand": "z", "time": row["time"] - 1}])
    changes = [{}, {"item": 500, "brand": "x"}, {"price": "abc"}, {"item": 500, "brand": "y"}, {"item": 500}]
    changes += [{"user": 5}, {"user": 6, "item": 600}]
    bodies = [{"rows": [row | change]} for change in changes]
    results = process_batch(client, "predict", bodies)
    assert isinstance(results[2], InputError) and "rows[0], column 'price'" in str(results[2])
    del results[2], bodies[2]
    expected = [client.post("/predict", **body)["scores"][0] for body in bodies]
    for batch in (results, process_batch(client, "predict", bodies)):
        assert [result["scores"][0] for result in batch] == pytest.approx(expected, abs=1e-6)
    assert len({round(score, 5) for score in expected[1:4]}) == 3


def test_recommend_batch_with_a_new_item_value_in_one_history_does_not_change_the_others(click, serve, tmp_path):
    table = pd.concat([click.fresh.assign(time=click.fresh["time"] + index) for index in range(5)])
    run = graphrec.train(table.assign(color=table["item"] % 3), tmp_path / "run", model="fm", epochs=1)
    assert "color" in [field.column for field in run.dataset.schema.fields if field.determined_by == "item"]
    client, bodies = serve(None), [{"user": user, "candidates": [3]} for user in (1, 2)]
    client.post("/events", rows=[click.get_rows()[0] | {"user": 1, "item": 3, "time": 1_800_000_000, "color": 1}])
    assert_equal_items(process_batch(client, "recommend", bodies)[1], run.recommend(2, candidates=[3]))


def test_predict_batch_with_clicks_of_one_session_keeps_requests_apart(get_case, serve):
    case = get_case("interest")
    client = serve(case)
    bodies = [{"rows": [row | {"session": "shared"}]} for row in case.get_rows(0, 3)]
    assert process_batch(client, "predict", bodies) == [client.post("/predict", **body) for body in bodies]


def test_predict_with_typed_values_and_a_decimal_comma_equals_the_file(click, serve, tmp_path):
    click.fresh.to_csv(tmp_path / "log.csv", sep=";", decimal=",", index=False)
    run = graphrec.train(tmp_path / "log.csv", tmp_path / "run", model="lr", epochs=1)
    typed = click.fresh.assign(tags=click.fresh["tags"].str.split("|"), user=click.fresh["user"].astype(float))
    scores = serve(None).post("/predict", rows=typed.to_dict("records"))["scores"]
    assert scores == pytest.approx(run.predict(tmp_path / "log.csv")["score"].tolist(), abs=1e-6)
