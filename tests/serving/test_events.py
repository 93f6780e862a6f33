"""Stored events: retries, export, retraining, deletion and crashes."""

import os
from contextlib import closing

import pandas as pd
import pytest

import graphrec
from experiments.durability import measure_losses
from experiments.servers import create_redis_server
from graphrec.serving import delete_events, export_events, prune_events
from graphrec.serving.store import Record, open_store

needs_redis = pytest.mark.skipif("GRAPHREC_TEST_REDIS_SOCKET" not in os.environ, reason="Redis is not set up")


def test_store_with_repeated_and_removed_records_keeps_the_order_of_arrival(store_location, tmp_path):
    records = [Record(key, row) for key, row in [("a", "3"), ("*\0é", "2"), ("a", "1"), ("a", "0")]]
    with closing(open_store(tmp_path, store_location)) as store:
        assert store.add([*records[:3], records[0]]) == [True, True, True, False]
        assert store.add(records[::-1]) == [True, False, False, False]
        assert store.read(["a", "b", "*\0é"], 2) == [["1", "0"], [], ["2"]]
        store.remove(records[2:3])
    with closing(open_store(tmp_path, store_location)) as store:
        assert store.read_all() == [*records[:2], records[3]]


def test_events_sent_to_one_server_reach_another_once_until_deleted(click, serve, store_location, tmp_path):
    first, second = serve(click, store=store_location), serve(click, store=store_location)
    rows = [row | {"user": "secret-user"} for row in click.get_rows(0, 3)] + click.get_rows(3, 5)
    before = second.post("/recommend", user="secret-user")
    assert first.post("/events", rows=rows[:4]) == {"stored": 4, "duplicates": 0}
    after = second.post("/recommend", user="secret-user")
    retried = [dict(reversed(row.items())) | {"item": str(row["item"]), "other": 1} for row in rows]
    assert second.post("/events", rows=retried) == {"stored": 1, "duplicates": 4}
    assert (before["fallback"], after["fallback"]) == (True, False)
    assert first.post("/recommend", user="secret-user") == after
    assert first.request("DELETE", "/events", params={"user": "secret-user"}).json() == {"deleted": 3}
    assert second.post("/recommend", user="secret-user") == before
    assert len(export_events(tmp_path / "run", store=store_location)) == 2
    assert not any(b"secret-user" in path.read_bytes() for path in tmp_path.glob("events.sqlite*"))


def test_events_with_one_invalid_row_store_nothing(click, serve, tmp_path):
    rows = click.get_rows(0, 2)
    response = serve(click).request("POST", "/events", json={"rows": [rows[0], rows[1] | {"click": "maybe"}]})
    assert response.status_code == 422 and "rows[1], column 'click'" in response.text
    assert export_events(tmp_path / "run").empty
    assert (tmp_path / "run.events.sqlite").stat().st_mode & 0o077 == 0


def test_events_that_are_invalid_together_are_skipped_in_the_history(click, serve):
    client, rows = serve(click), [row | {"user": 1} for row in click.get_rows(0, 2)]
    client.post("/events", rows=[rows[0] | {"click": 0}])
    expected = client.post("/recommend", user=1)
    client.post("/events", rows=[rows[1] | {"click": -1}])
    assert client.post("/recommend", user=1) == expected
    assert "graphrec_skipped_events_total 1.0" in client.request("GET", "/metrics").text


def test_events_without_optional_columns_equal_separate_history_tables(click, serve):
    client, rows = serve(click), [row | {"user": 1} for row in click.get_rows(0, 2)]
    rows[1] = {name: rows[1][name] for name in ("user", "item", "time", "click")}
    client.post("/events", rows=rows)
    expected = click.run.recommend(1, history=[pd.DataFrame([row]) for row in rows])["score"].tolist()
    assert [entry["score"] for entry in client.post("/recommend", user=1)["items"]] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("name", ["click", "next-item:no-time", "next-place"])
def test_events_in_a_retrained_run_count_once(name, get_case, serve, tmp_path):
    case, path = get_case(name), tmp_path / "run"
    client = serve(case)
    client.post("/events", rows=case.get_rows(0, -1))
    export_events(path, tmp_path / "events.csv")
    client.post("/events", rows=case.get_rows(-1))
    version = client.get("/health")["version"]
    run = graphrec.train(tmp_path / "events.csv", path, from_run=case.run, overwrite=True)
    client.wait_until(lambda: client.get("/health")["version"] != version)
    user = case.get_rows(-1)[0][case.roles[run.dataset.sequence_role]]
    expected = run.recommend(user, history=case.get_rows(-1))["score"].tolist()
    for pruned_count in (len(case.fresh) - 1, 0):
        scores = [entry["score"] for entry in client.post("/recommend", user=user)["items"]]
        assert scores == pytest.approx(expected, rel=1e-4, abs=1e-6)
        assert len(export_events(path)) == 1
        assert prune_events(path) == pruned_count


def test_delete_events_of_a_user_with_several_sessions_deletes_them_all(get_case, serve, tmp_path):
    table = get_case("interest").fresh
    table = table.assign(user=[f"user{int(session[5:]) % 2}" for session in table["session"]])
    graphrec.train(table, tmp_path / "run", task="interest", model="last-cluster")
    serve(None).post("/events", rows=table.assign(item="later").to_dict("records"))
    assert delete_events(tmp_path / "run", "user0") == (table["user"] == "user0").sum()
    assert set(export_events(tmp_path / "run")["user"]) == {"user1"}


def test_events_that_are_returns_join_no_history(click, serve, tmp_path):
    table = click.fresh[["user", "item", "time"]].assign(quantity=[-1, 1, 2] * 20)
    run = graphrec.train(table[:50], tmp_path / "run", model="popularity", exclude_seen=True)
    client, history = serve(None), table[50:].assign(user="new")
    client.post("/events", rows=history.to_dict("records"))
    items = {entry["item"] for entry in client.post("/recommend", user="new", k=99)["items"]}
    assert items == set(run.recommend("new", 99, history)["item"])
    assert items != set(run.recommend("new", 99, history.assign(quantity=1))["item"])


def test_events_without_times_for_a_run_with_repeats_are_refused(click, serve, tmp_path):
    graphrec.train(pd.concat([click.fresh[["user", "item"]]] * 2), tmp_path / "run", model="popularity")
    response = serve(None).request("POST", "/events", json={"rows": [{"user": 1, "item": 2}]})
    assert response.status_code == 404 and "Train with a time column" in response.text


def test_export_events_with_a_formula_refuses_csv_and_keeps_the_text_in_parquet(click, serve, tmp_path):
    serve(click).post("/events", rows=[click.get_rows()[0] | {"device": "=1+1"}])
    with pytest.raises(graphrec.InputError, match="'device'.*formula"):
        export_events(tmp_path / "run", tmp_path / "events.csv")
    export_events(tmp_path / "run", tmp_path / "events.parquet")
    assert pd.read_parquet(tmp_path / "events.parquet")["device"].tolist() == ["=1+1"]


@needs_redis
def test_redis_that_is_not_durable_is_refused_and_an_outage_gives_503(click, serve, tmp_path):
    redis = create_redis_server(tmp_path)
    redis.command += ["--appendfsync", "everysec"]
    store, body = f"redis://127.0.0.1:{redis.port}", {"rows": click.get_rows(0, 1)}
    with redis:
        with pytest.raises(graphrec.InputError, match="appendfsync always"):
            serve(click, store=store)
        client = serve(click, store=store, check_durability=False)
    assert [client.request("POST", route, json=body).status_code for route in ("/events", "/predict")] == [503, 503]
    with redis:
        client.wait_until(lambda: client.request("POST", "/events", json=body).ok)


@pytest.mark.parametrize("redis_program", [None, pytest.param("redis-server", marks=needs_redis)])
def test_sigkill_under_load_loses_no_acknowledged_event(redis_program, get_case, tmp_path):
    counts = measure_losses(get_case("next-item").run.path, tmp_path, 1, redis_program)
    assert counts["acknowledged"] > 0
    assert (counts["lost"], counts["stored_twice"], counts["partial_requests"]) == (0, 0, 0)
