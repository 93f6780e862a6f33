"""Exports and `ExportedRun`. Tracing takes seconds, so each of four exports serves many tests."""

import json
import shutil
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import graphrec
from graphrec.demo import example
from graphrec.export import onnx
from graphrec.export.adapters import score_clicks
from graphrec.runtime import ExportedRun
from graphrec.runtime.inputs import get_click_inputs

pytest.importorskip("onnxruntime")
pytest.importorskip("onnx")

ROWS, SECRET_AMOUNT, SECRET_SECOND = 600, 987654.25, 1_700_003_217


def create_export(factory, table, adjust_model=None, **options):
    run, directory = graphrec.train(table, epochs=1, dim=4, **options), factory.mktemp("export") / "out"
    if adjust_model:
        adjust_model(run.model)
    run.export(directory)
    exported = ExportedRun(directory, options.get("users"))
    return SimpleNamespace(run=run, directory=directory, exported=exported, table=table, options=options)


def create_clicks():
    """The label follows the pair of user and item. Row 0 has values that occur nowhere else."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"user": np.arange(ROWS) % 10, "item": rng.integers(20, size=ROWS)})
    table = table.assign(
        time=SECRET_SECOND + np.arange(ROWS) // 2 * 4001,
        device=rng.choice(["phone", "laptop"], ROWS),
        amount=rng.uniform(1, 9, ROWS).round(2),
        size=np.array(["S", "M", "L"])[table["item"] % 3],
        label=(table["user"] + table["item"] + (rng.random(ROWS) < 0.1)) % 2,
    )
    table.loc[0, ["device", "amount"]] = "SECRET device", SECRET_AMOUNT
    return table


@pytest.fixture(scope="module")
def clicks(tmp_path_factory):
    """An ensemble with dates, side tables and a history, in which pruning has left one field without edges."""

    def isolate_device(model):
        pairs, device = model.get_kept_mask(), model.node_names.index("device")
        pairs[device] = pairs[:, device] = False
        model.set_edge_mask(pairs)
        assert len(model.edge_features.keys) > 100  # So that the binary search is part of the graph.

    table = create_clicks().assign(time=lambda x: pd.to_datetime(x["time"], unit="s"), email="SECRET@example.org")
    items = pd.DataFrame({"item": range(22), "tags": ["a|b|c"] * 10 + ["c"] * 10 + ["SECRET tag|a", "b"]})
    users = pd.DataFrame({"user": range(11), "region": ["north"] * 5 + ["south"] * 5 + ["SECRET region"]})
    options = {"items": items, "users": users, "ignore": "email", "layers": 1, "members": 2, "prune_from": 0}
    return create_export(tmp_path_factory, table, isolate_device, history=4, **options)


@pytest.fixture(scope="module")
def labels(tmp_path_factory):
    """Two labels, epoch times, a date, a text and a vector."""
    rng, table = np.random.default_rng(1), create_clicks().drop(columns=["device", "size"])
    table = table.assign(
        like=np.where(rng.random(ROWS) < 0.3, np.nan, rng.integers(2, size=ROWS)),
        joined=(pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=ROWS), "D")).astype(str),
        query=[" ".join(rng.choice(["red", "wool", "coat", "for", "kids"], 3)) for _ in range(ROWS)],
        image=rng.normal(size=(ROWS, 3)).round(3).tolist(),
    )
    table.loc[0, "query"] = "SECRET words"
    options = {"labels": "label,like", "text": "query", "vector": "image", "model": "fm"}
    return create_export(tmp_path_factory, table, **options)


@pytest.fixture(scope="module")
def baskets(tmp_path_factory):
    def set_edge_weights(model):
        assert len(model.get_edge_weights()) == 2  # Of similar items and visits.
        for weight in model.get_edge_weights().values():
            weight.fill_(0.7)

    generated = example("next-item", rows=ROWS)
    table = generated.table.assign(time=SECRET_SECOND + generated.table["step"] // 3 * 86_400).drop(columns="step")
    options = generated.options | {"baskets": True, "crossing": False, "exclude_seen": False}
    return create_export(tmp_path_factory, table, set_edge_weights, **options)


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    table = example("next-place", rows=ROWS).table
    table.loc[table["place"] == "bar0", ["lat", "lon"]] = np.nan
    is_home = table["category"] == "home"  # Within meters of each other, where distances lose precision.
    table.loc[is_home, ["lat", "lon"]] = np.array([48.85, 2.35]) + table.loc[is_home, ["lat", "lon"]] / 2000
    return create_export(tmp_path_factory, table)


@pytest.fixture(params=["clicks", "labels", "baskets", "places"])
def case(request):
    return request.getfixturevalue(request.param)


def shift_times(table, days):
    is_epoch = pd.api.types.is_integer_dtype(table["time"])
    return table.assign(time=table["time"] + (days * 86_400 if is_epoch else pd.Timedelta(days=days)))


def create_new_events(case):
    """Later events, with a new user and a new item."""
    item = case.run.dataset.schema.roles["item"]
    events = shift_times(case.table.tail(6), 90).astype({"user": str, item: str}).reset_index(drop=True)
    events.loc[:2, "user"], events.loc[1:2, item] = ["newcomer", "newcomer", "loner"], "novelty"
    return events


def assert_frames_close(actual, expected):
    assert len(expected)
    pd.testing.assert_frame_equal(actual, expected, rtol=1e-6, atol=1e-5)


@pytest.mark.parametrize("name", ["clicks", "labels"])
@pytest.mark.parametrize("row_count", [1, 7, 300])
def test_predict_with_unseen_and_missing_values_equals_run(request, name, row_count):
    case = request.getfixturevalue(name)
    events = create_new_events(case)
    rows = pd.concat([shift_times(events, 1), case.table], ignore_index=True).head(row_count)
    rows = rows.astype({"user": str, "item": str}).assign(score="taken")
    rows.loc[row_count - 1, ["amount", "item"]] = np.nan, "unknown"
    assert_frames_close(case.exported.predict(rows, [case.table, events]), case.run.predict(rows, events))


def test_score_clicks_with_history_of_several_labels_equals_run(labels):
    """Without a trace, which is slow for this model."""
    run = graphrec.train(labels.table, labels="label,like", epochs=1, dim=4, history=4, edge_features=False)
    inputs = get_click_inputs(run.dataset, np.arange(ROWS - 9, ROWS), run.task.sampler.history)
    scores = score_clicks(run.model, {name: torch.from_numpy(array) for name, array in inputs.items()})
    expected = run.predict(labels.table.tail(9))[["score_label", "score_like"]]
    np.testing.assert_allclose(scores.detach(), expected, atol=1e-5)


def test_predict_files_and_dicts_equals_run(clicks, tmp_path):
    rows = clicks.table.tail(5).drop(columns="label")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    clicks.table.to_parquet(tmp_path / "log.parquet")
    for source in (tmp_path / "rows.csv", rows.to_dict("records")):
        assert_frames_close(clicks.exported.predict(source, tmp_path / "log.parquet"), clicks.run.predict(source))


def test_predict_user_attributes_in_rows_equals_run(clicks):
    rows = clicks.table.tail(5).merge(clicks.options["users"])
    exported = ExportedRun(clicks.directory, users=[])
    assert_frames_close(exported.predict(rows, clicks.table), clicks.run.predict(rows))


def test_predict_empty_history_equals_run_for_new_user(clicks):
    rows = create_new_events(clicks).head(2)
    assert_frames_close(clicks.exported.predict(rows, history=[]), clicks.run.predict(rows))


def test_predict_without_history_or_users_raises(clicks):
    with pytest.raises(graphrec.InputError, match="holds no events.*`history`"):
        clicks.exported.predict(clicks.table)
    with pytest.raises(graphrec.InputError, match="reads 'region' of each user.*`users`"):
        ExportedRun(clicks.directory)


@pytest.mark.parametrize("is_filtered", [False, True])
def test_recommend_with_only_the_users_events_equals_run(case, is_filtered):
    events, item = create_new_events(case), case.run.dataset.schema.roles["item"]
    users, items = [*events["user"].unique(), "stranger"], case.table[item].unique()
    history = [case.table[case.table["user"].astype(str).isin(users)], events]
    options = {"candidates": [*items[:9], "novelty"], "exclude": items[:2], "at": shift_times(events, 1)["time"][0]}
    options = options if is_filtered else {}
    expected = case.run.recommend(users, 5, events, **options)
    assert_frames_close(case.exported.recommend(users, 5, history, **options), expected)
    assert set(expected.loc[expected["fallback"], "user"]) >= {"stranger"} and not expected["fallback"].all()


def test_recommend_unvisited_candidates_after_only_a_new_item_equals_run(case):
    """The graph then has no transition, and no edge from a visit to a candidate."""
    events = create_new_events(case).query("user == 'loner'")
    options = {"history": events, "candidates": case.table[case.run.dataset.schema.roles["item"]].unique()[:3]}
    assert_frames_close(case.exported.recommend(**options), case.run.recommend("loner", **options))


def test_recommend_weighted_labels_equals_run(labels):
    options = {"users": [3, "stranger"], "label": {"label": 1, "like": 2}, "context": {"query": "red coat"}}
    assert_frames_close(labels.exported.recommend(history=labels.table, **options), labels.run.recommend(**options))


def test_recommend_by_default_lists_the_users_in_history(places):
    history = places.table[places.table["user"] == "person3"]
    assert_frames_close(places.exported.recommend(history=history), places.run.recommend("person3"))


def test_exported_run_in_new_process_imports_no_torch(clicks, labels, baskets, places, spawn, tmp_path):
    code = """
import sys
from graphrec.runtime import ExportedRun
for directory, log in zip(sys.argv[1::2], sys.argv[2::2]):
    exported = ExportedRun(directory, users=[])
    assert len(exported.recommend(k=2, history=log))
    assert exported.dataset.schema.task != "ctr" or len(exported.predict(log, log))
assert not {"torch", "torch_geometric", "onnx"} & sys.modules.keys()
"""
    arguments = []
    for index, case in enumerate((clicks, labels, baskets, places)):
        case.table.tail(20).to_parquet(tmp_path / f"{index}.parquet")
        arguments += [case.directory, tmp_path / f"{index}.parquet"]
    process = spawn("-W", "error", "-c", code, *arguments)
    _, stderr = process.communicate()
    assert process.returncode == 0, stderr


def test_onnx_with_documented_inputs_equals_predict(clicks):
    from tests.export.onnx_client import Client

    log = clicks.table.merge(clicks.options["items"], how="left").merge(clicks.options["users"], how="left").astype(str)
    client = Client(clicks.directory)
    assert client.manifest["history"] == {"fields": ["item", "tags"], "length": 128, "clicks_only": False}
    for row in (log.head(1), log.tail(1), log.tail(1).assign(device="watch", amount="")):
        assert client.predict(row, log) == pytest.approx(clicks.run.predict(row)["score"].item(), abs=1e-5)


def read_contents(directory):
    """Return all text and all arrays of an export: of tables, JSON, ONNX initializers and ONNX constants."""
    import onnx

    texts, arrays = [], []
    for path in filter(lambda path: path.is_file(), directory.rglob("*")):
        if path.suffix == ".parquet":
            table = pd.read_parquet(path)
            texts, arrays = [*texts, table.to_csv()], arrays + [table[name].to_numpy() for name in table]
        elif path.suffix == ".npy":
            arrays.append(np.load(path))
        else:
            texts.append(path.read_bytes().decode("latin-1"))
    graph = onnx.load(directory / "model.onnx").graph
    constants = [x.t for node in graph.node for x in node.attribute if x.HasField("t")]
    return "".join(texts), arrays + [onnx.numpy_helper.to_array(x) for x in (*graph.initializer, *constants)]


def test_export_holds_no_planted_value_and_no_event_column(case):
    text, arrays = read_contents(case.directory)
    for token in ("secret", "email", "987654", str(SECRET_SECOND), "graphrec/models", str(case.run.path).lower()):
        assert token not in text.lower()
    numbers = np.concatenate([x.ravel().astype(float) for x in arrays if x.dtype.kind in "iuf"])
    events = case.run.dataset.events
    assert not np.isin([SECRET_AMOUNT, *np.unique(events.time)[:-1], *np.unique(events.time) // 10**6], numbers).any()
    assert not [x.shape for x in arrays if {len(events), events.is_trainable.sum()} & set(x.shape)]
    assert not [path.name for path in case.directory.glob("catalog/events*") if np.load(path).any()]


def test_export_is_independent_of_the_stored_histories_and_user_attributes(case, tmp_path, monkeypatch):
    """With each user's rows given to another, only the model could differ. It is copied, to save a second trace."""
    dataset = case.run.dataset
    monkeypatch.setattr(dataset.events, "user", np.random.default_rng(0).permutation(dataset.events.user))
    if dataset.users.attributes is not None:
        monkeypatch.setattr(dataset.users, "attributes", dataset.users.attributes.reverse())
    monkeypatch.setattr(onnx, "_trace_model", lambda _, path: shutil.copy(case.directory / "model.onnx", path))
    monkeypatch.setattr(case.run.stored, "task", case.run.task.with_dataset(dataset))
    case.run.export(tmp_path / "out")
    for path in filter(lambda path: path.suffix in (".npy", ".parquet"), case.directory.rglob("*")):
        if (path.name, dataset.schema.task) == ("user_embeddings.parquet", "next-item"):
            continue  # The states after the latest events.
        assert path.read_bytes() == (tmp_path / "out" / path.relative_to(case.directory)).read_bytes(), path.name
    assert not np.load(case.directory / "catalog" / "users.codes.npy")[:, 1:].std(0).any()


@pytest.mark.parametrize("case", ["clicks", "baskets", "places"], indirect=True)
def test_export_writes_embeddings(case):
    for role in ("user", "item"):
        table = pd.read_parquet(case.directory / f"{role}_embeddings.parquet")
        pd.testing.assert_frame_equal(table, case.run.embeddings(role))


def test_export_click_model_that_differs_from_onnx_writes_nothing(clicks, tmp_path, monkeypatch):
    monkeypatch.setattr(clicks.run.model.bias, "data", clicks.run.model.bias.data + 0.01)
    monkeypatch.setattr(onnx, "_trace_model", lambda _, path: shutil.copy(clicks.directory / "model.onnx", path))
    with pytest.raises(graphrec.TrainingError, match="differs from PyTorch"):
        clicks.run.export(tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("cause", ["onnx extra", "cannot be converted"])
def test_export_ranking_model_without_onnx_writes_embeddings(places, tmp_path, monkeypatch, caplog, cause):
    if cause == "onnx extra":
        monkeypatch.setitem(sys.modules, "onnxruntime", None)
    monkeypatch.setattr(onnx, "_trace_model", lambda _, path: path.write_text("not ONNX"))
    places.run.export(tmp_path / "out")
    assert cause in caplog.text
    files = json.loads((tmp_path / "out" / "graphrec.json").read_bytes())["files"]
    assert files == ["graphrec.json", "item_embeddings.parquet", "user_embeddings.parquet"]
    with pytest.raises(graphrec.InputError, match="has no model"):
        ExportedRun(tmp_path / "out")


@pytest.mark.parametrize("name", ["model.onnx", "item_embeddings.parquet", "catalog/popularity.npy", "encoder.json"])
def test_exported_run_with_truncated_file_raises(baskets, tmp_path, name):
    directory = shutil.copytree(baskets.directory, tmp_path / "out")
    (directory / name).write_bytes((directory / name).read_bytes()[:100])
    with pytest.raises(graphrec.InputError, match="is corrupt"):
        ExportedRun(directory)
