"""Access, limits, errors, logs, metrics and the OpenAPI document."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from prometheus_client.parser import text_string_to_metric_families
from schemathesis.specs.openapi import checks

import graphrec
from graphrec.serving.openapi import create_example

JSON = {"Content-Type": "application/json"}
FUZZ_EXAMPLES = int(os.environ.get("GRAPHREC_FUZZ_EXAMPLES", 5))  # For each route and run.


def test_invalid_requests_get_4xx_naming_the_field(click, serve):
    client, row = serve(click, max_rows=2, max_k=20, max_candidates=2, max_body_bytes=2000), click.get_rows()[0]
    cases = [
        ("/predict", {"json": {"rows": [row, {"user": 1}]}}, 422, "rows[1].item: Field required"),
        ("/predict", {"json": {"rows": [row | {"device": {}}]}}, 422, "rows[0].device: Input should be a string"),
        ("/predict", {"json": {"rows": [row, row | {"time": "soon"}]}}, 422, "rows[1], column 'time': 'soon'"),
        ("/predict", {"json": {"rows": [row] * 3}}, 422, "rows: List should have at most 2"),
        ("/predict", {"data": "{", "headers": JSON}, 422, "body: Invalid JSON"),
        ("/predict", {"data": "[" * 1500, "headers": JSON}, 422, "body: Invalid JSON"),
        ("/predict", {"data": " " * 2001, "headers": JSON}, 413, "2,000 bytes"),
        ("/predict", {"data": iter([b" " * 1500] * 2), "headers": JSON}, 413, "2,000 bytes"),
        ("/recommend", {"json": {"user": 1, "k": 21}}, 422, "k: Input should be less than or equal to 20"),
        ("/recommend", {"json": {"user": 1, "k": 0}}, 422, "k: Input should be greater"),
        ("/recommend", {"json": {"user": 1, "candidates": [1, 2, 3]}}, 422, "candidates: List should have at most"),
        ("/recommend", {"json": {"user": 1, "excluded": [1]}}, 422, "excluded: Extra inputs"),
        ("/recommend", {"json": {"user": 1, "context": {"color": 1}}}, 422, "context.color"),
        ("/recommend", {"json": {"user": 1, "context": {"price": "x"}}}, 422, "column 'price'"),
        ("/recommend", {"json": {"user": 1, "context": {"time": "x"}}}, 422, "context, column 'time'"),
        ("/similar", {"json": {"item": "unknown"}}, 422, "item: "),
        ("/health", {}, 405, "Method Not Allowed"),
    ]
    for route, options, status, message in cases:
        response = client.request("POST", route, **options)
        assert response.status_code == status and message in response.json()["detail"], response.text
    assert client.post("/predict", rows=[]) == {"scores": []}
    assert client.post("/recommend", user=1, candidates=[])["items"] == []


def test_requests_that_a_foreign_page_can_send_are_refused(click, serve):
    client, body = serve(click), {"rows": click.get_rows(0, 1)}
    hosts = ["site.example", "localhost.site.example", "127.0.0.1.site.example:80", "127.0.0.1@site.example"]
    origins = ["http://site.example", "null", "http://127.0.0.1:1"]
    for headers in [*({"Host": host} for host in hosts), *({"Origin": origin} for origin in origins)]:
        assert client.request("POST", "/events", json=body, headers=headers).status_code == 403
    assert client.request("POST", "/events", json=body, headers={"Content-Type": "text/plain"}).status_code == 415
    assert client.post("/events", **body)["stored"] == 1
    for headers in ({"Host": "LOCALHOST:8000"}, {"Host": "[::1]:8000"}, {"Origin": client.url}):
        assert client.request("GET", "/docs", headers=headers).ok


def test_api_key_is_required_on_every_route_but_health(click, serve, monkeypatch):
    monkeypatch.setenv("GRAPHREC_API_KEY", "the-key")
    client = serve(click)
    for route in ("/predict", "/recommend", "/similar", "/events", "/metrics", "/docs", "/openapi.json", "/health/"):
        for value in ("", "Bearer", "Bearer the-ke", "Basic the-key", "Bearer é"):
            assert client.request("GET", route, headers={"Authorization": value}).status_code == 401
    assert client.get("/health")["status"] == "ok"
    assert client.request("GET", "/docs", headers={"Authorization": "Bearer the-key", "Host": "site.example"}).ok


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "site.example"])
def test_serve_on_another_address_without_api_key_raises_before_binding(host, click, monkeypatch):
    monkeypatch.setenv("GRAPHREC_API_KEY", " ")
    monkeypatch.setattr("socket.socket", None)
    with pytest.raises(graphrec.InputError, match="GRAPHREC_API_KEY"):
        graphrec.serve(click.run, host=host)


@pytest.mark.parametrize("timeout", [60, 0.5])
def test_busy_server_batches_waiting_requests_and_rejects_excess_or_late_ones(timeout, click, serve):
    client = serve(click, max_queue_length=3, queue_timeout=timeout)
    engine, release, batch_sizes = client.service.reloader.engine, threading.Event(), []
    predict, queue = engine.predict, client.service.scoring.queue
    engine.predict = lambda requests: batch_sizes.append(len(requests)) or release.wait(60) and predict(requests)

    def send_request():
        return client.request("POST", "/predict", json={"rows": click.get_rows(0, 1)})

    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(send_request)]
        client.wait_until(lambda: batch_sizes)
        futures += [pool.submit(send_request) for _ in range(3 if timeout == 60 else 1)]
        client.wait_until(lambda: len(queue) == len(futures) - 1)
        release.wait(timeout % 60)
        rejected = send_request()
        assert client.get("/health")["status"] == "ok"
        release.set()
    assert (rejected.status_code, rejected.headers["Retry-After"]) == (503, "1")
    expected = ([1, 3], [200] * 4) if timeout == 60 else ([1], [200, 503])
    assert (batch_sizes, [future.result().status_code for future in futures]) == expected


def test_logs_and_metrics_after_valid_invalid_and_failing_requests_hold_no_value(click, serve, capfd, caplog):
    client, value = serve(click), "private-value"
    row = click.get_rows()[0] | {"user": value, "item": value, "device": value, "price": None}
    client.post("/predict", rows=[row, row | {"device": "phone", "tags": ["a", value]}])
    client.post("/recommend", user=value, candidates=[value, 1])
    client.post("/recommend", user=1)
    client.request("POST", "/predict", json={"rows": [row | {"time": value}]})
    client.request("DELETE", "/events", params={"user": value})
    client.request("GET", f"/{value}")
    client.service.reloader.engine.similar = lambda requests: {}[requests[0]["item"]]
    assert client.request("POST", "/similar", json={"item": value}).json() == {"detail": "Internal server error."}
    text, log = client.request("GET", "/metrics").text, "".join(capfd.readouterr()) + caplog.text
    assert "KeyError in /similar" in log and value not in log + text
    families = text_string_to_metric_families(text)
    samples = {(x.name.removeprefix("graphrec_"), *x.labels.values()): x.value for f in families for x in f.samples}
    expected = {
        ("request_duration_seconds_count", "/predict", "200"): 1,
        ("request_duration_seconds_count", "/predict", "422"): 1,
        ("request_duration_seconds_count", "other", "404"): 1,
        ("recommendations_total",): 2,
        ("fallbacks_total",): 1,
        ("field_values_total", "user", "unseen"): 2,
        ("field_values_total", "device", "unseen"): 1,
        ("field_values_total", "device", "known"): 1,
        ("field_values_total", "price", "missing"): 2,
        ("field_values_total", "tags", "unseen"): 1,
    }
    assert {key: samples[key] for key in expected} == expected


def test_docs_with_markup_in_a_column_name_show_it_as_text(click, serve, tmp_path):
    graphrec.train(click.fresh[["click"]].assign(**{"<b>": click.fresh["device"]}), tmp_path / "run", model="lr")
    client = serve(None)
    page = client.request("GET", "/docs").text
    assert "rows[].&lt;b&gt;" in page and "<b>" not in page and "/recommend" not in page
    assert "Use /predict" in client.request("POST", "/recommend", json={"user": 1}).text
    assert not list(tmp_path.glob("*.sqlite"))
    with pytest.raises(graphrec.InputError, match="`store` has no effect"):
        serve(None, store=tmp_path / "events.sqlite")


@pytest.mark.parametrize(
    "name", ["click-labels", "click-no-ids", "next-place", "interest"] if FUZZ_EXAMPLES > 5 else ["click-labels"]
)
def test_requests_generated_from_the_openapi_document_get_documented_responses(name, get_case, serve):
    case = get_case(name)
    client = serve(case)
    document = client.get("/openapi.json")
    for route in {"/predict", "/recommend", "/events"} & document["paths"].keys():
        body = document["paths"][route]["post"]["requestBody"]["content"]["application/json"]["schema"]
        client.post(route, **create_example(body))
    schema = schemathesis.openapi.from_dict(document)
    schema.validate()
    # A value of the right JSON type may be no date or number, so valid requests may be refused.
    selected = [
        schemathesis.checks.not_a_server_error,
        checks.status_code_conformance,
        checks.content_type_conformance,
        checks.response_schema_conformance,
        checks.negative_data_rejection,
    ]
    operations = [result.ok() for result in schema.get_all_operations() if result.ok().method != "get"]
    for operation in operations:
        positive, negative = (operation.as_strategy(generation_mode=mode) for mode in schemathesis.GenerationMode)

        @settings(max_examples=FUZZ_EXAMPLES, suppress_health_check=list(HealthCheck))
        @given(positive | negative)
        def send_request(request):
            request.call_and_validate(client.url, checks=selected)

        send_request()
