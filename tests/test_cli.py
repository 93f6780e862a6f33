import json
import logging

import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from typer.main import get_command

import graphrec
import graphrec.cli.demo
from graphrec.cli import app
from graphrec.cli.messages import FlagFormatter
from graphrec.demo import example

ROOT = get_command(app)
COMMANDS = ROOT.commands
IDS = ["007", "7", "7.0", "NA", "9007199254740992", "9007199254740993"]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cli")
    table = example(rows=600).table.rename(columns={"gender": "score", "region": "[bold]=1+1"})
    table.assign(user=IDS * 100, item=["=2+2", "-5", "@ann", "b", "c"] * 120).to_csv(directory / "log.csv", index=False)
    graphrec.train(directory / "log.csv", directory / "run", epochs=1, dim=4, batch_size=256)
    (directory / "run" / "notes.yaml").write_text("epochs: 1")
    return directory


def test_help_lists_commands_without_heavy_imports(spawn):
    process = spawn("-X", "importtime", "-m", "graphrec", "--help")
    stdout, stderr = process.communicate()
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert (process.returncode, "typer" in imported) == (0, True), stderr
    assert not imported & {"torch", "pandas", "numpy", "polars"}
    assert all(f"  {name} " in stdout for name in COMMANDS)


@pytest.mark.parametrize("name", COMMANDS)
def test_command_help_lists_every_flag(cli, name):
    code, stdout, _ = cli(name, "--help")
    flags = [p.opts[0] for p in COMMANDS[name].params if p.param_type_name == "option"]
    assert (code, [flag for flag in flags if flag not in stdout]) == (0, [])


@pytest.mark.parametrize(
    ("command", "message", "expected"),
    [
        ("train", "Pass `from_run` or `overwrite=True`.", "Pass --from or --overwrite."),
        (
            "train",
            "`users`, `time_format=%d %m`, `lr=0.1`, `lr`",
            "--users, --time-format %d %m, --set lr=0.1, --set lr=...",
        ),
        ("recommend", "`users` and `k=3`; train with `item`", "--for and -k 3; train with --item"),
        ("evaluate", "The run's column '`lr`' isn't in `table`", "The run's column '`lr`' isn't in TABLE"),
    ],
)
def test_flag_formatter_rewrites_parameter_names(command, message, expected, monkeypatch):
    monkeypatch.setattr("sys.argv", ["graphrec", command])
    assert FlagFormatter(ROOT).format(logging.makeLogRecord({"msg": message})) == expected


def test_train_built_dataset_equals_training_on_table(directory, cli, tmp_path):
    code, out, message = cli("build", directory / "log.csv", "--out", tmp_path / "data")
    assert (code, out, "[bold]=1+1" in message) == (0, "", True)
    assert (
        cli("train", tmp_path / "data", "--epochs", 1, "--dim", 4, "--batch-size", 256, "--out", tmp_path / "run")[0]
        == 0
    )
    assert json.loads(cli("evaluate", tmp_path / "run", "--json")[1]) == graphrec.load(directory / "run").evaluate()
    assert "--label cannot change" in cli("train", tmp_path / "data", "--label", "user", "--out", tmp_path / "x")[2]


def test_train_dataset_with_changed_source_raises(directory, cli, tmp_path):
    source, text = tmp_path / "log.csv", (directory / "log.csv").read_text()
    source.write_text(text)
    cli("build", source, "--out", tmp_path / "data")
    train = ["train", tmp_path / "data", "--model", "lr", "--epochs", 1, "--overwrite", "--out", tmp_path / "run"]
    source.write_text(text.replace("phone", "phono"))
    assert "log.csv has changed" in cli(*train)[2]
    source.write_text(text)
    assert cli(*train)[0] == 0
    source.unlink()
    assert cli(*train)[0] == 0


@pytest.mark.parametrize("name", ["out.csv", "out.tsv", "out.csv.gz", "out.parquet"])
def test_predict_returns_rows_unchanged(directory, cli, tmp_path, name):
    rows = pd.read_csv(directory / "log.csv", dtype=str, keep_default_na=False)[:6].assign(
        device=["tv", *["phone"] * 5]
    )
    rows.to_csv(tmp_path / "new.csv", index=False)
    code, _, message = cli("predict", directory / "run", tmp_path / "new.csv", "--out", tmp_path / name)
    assert (code, "column 'device': 1 unseen (16.7%; 0.0% in training)" in message) == (0, True)
    text = {"dtype": str, "keep_default_na": False, "sep": "\t" if "tsv" in name else ","}
    scored = pd.read_parquet(tmp_path / name) if "parquet" in name else pd.read_csv(tmp_path / name, **text)
    pd.testing.assert_frame_equal(scored.drop(columns="graphrec_score"), rows)


def test_predict_parquet_keeps_column_types(directory, cli, tmp_path):
    rows = pa.Table.from_pandas(pd.read_csv(directory / "log.csv", dtype=str, keep_default_na=False)[:2])
    rows = rows.append_column("id", pa.array([2**53 + 1, None])).append_column("day", pa.array([1, 2], pa.date32()))
    pq.write_table(rows, tmp_path / "in.parquet")
    for name in ("out.parquet", "out.jsonl"):
        assert cli("predict", directory / "run", tmp_path / "in.parquet", "--out", tmp_path / name)[0] == 0
    assert pq.read_table(tmp_path / "out.parquet").drop_columns("graphrec_score").equals(rows)
    assert json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])["id"] == 2**53 + 1


@pytest.fixture(scope="module")
def pandas_results(directory):
    run, rows = graphrec.load(directory / "run"), pd.read_csv(directory / "log.csv", dtype=str, keep_default_na=False)
    return run, rows, call_methods(run, rows, rows[["item"]][:2])


def call_methods(run, table, items):
    tables = run.evaluate(table, "device"), run.drift(table), run.recommend(history=table, candidates=items)
    return run.evaluate(table), [run.predict(table, table)["graphrec_score"], *tables]


@pytest.mark.parametrize(
    "convert",
    [pl.from_pandas, pa.Table.from_pandas, lambda rows: rows.to_dict("list"), lambda rows: rows.to_dict("records")],
)
def test_run_methods_with_in_memory_tables_equal_pandas(pandas_results, convert):
    run, rows, (expected_metrics, expected_tables) = pandas_results
    metrics, tables = call_methods(run, convert(rows), convert(rows[["item"]][:2]))
    assert metrics == expected_metrics
    assert [table.equals(expected) for table, expected in zip(tables, expected_tables, strict=True)] == [True] * 4
    assert graphrec.train(convert(rows), epochs=1, dim=4, batch_size=256).metrics == run.metrics


def test_predict_wrong_encoding_names_the_flag(directory, cli, tmp_path):
    (tmp_path / "new.csv").write_text((directory / "log.csv").read_text().replace("phone", "téléphone"), "latin-1")
    command = ["predict", directory / "run", tmp_path / "new.csv", "--out", tmp_path / "out.csv"]
    assert "--encoding" in cli(*command)[2]
    assert cli(*command, "--encoding", "latin-1")[0] == 0
    assert "téléphone" in (tmp_path / "out.csv").read_text("utf-8")


def test_recommend_keeps_ids_and_escapes_formulas(directory, cli, tmp_path):
    assert cli("recommend", directory / "run", "--out", tmp_path / "top.csv")[0] == 0
    top = pd.read_csv(tmp_path / "top.csv", dtype=str, keep_default_na=False)
    assert (set(top["user"]), set(top["item"])) == (set(IDS), {"'=2+2", "-5", "@ann", "b", "c"})


def test_similar_takes_several_ids_after_one_flag(directory, cli, tmp_path):
    assert cli("similar", directory / "run", "--for", "b", "c", "-k", 2, "--out", tmp_path / "similar.csv")[0] == 0
    expected = graphrec.load(directory / "run").similar(["b", "c"], 2)
    table = pd.read_csv(tmp_path / "similar.csv", dtype={"similar_item": str})
    pd.testing.assert_frame_equal(table, expected.replace("=2+2", "'=2+2"), check_dtype=False)


def test_evaluate_prints_each_metric_with_its_interval(directory, cli):
    metrics = json.loads(cli("evaluate", directory / "run", "--json")[1])
    lower, auc, upper = (metrics[f"auc{suffix}"] for suffix in ("_ci_lower", "", "_ci_upper"))
    lines = [" ".join(line.split()) for line in cli("evaluate", directory / "run")[1].splitlines()]
    assert lower < auc < upper and len(lines) == len(graphrec.load(directory / "run").metrics)
    assert (lines[0], lines[-1]) == (f"auc {auc:.4f} (95% interval {lower:.4f} to {upper:.4f})", "rows 60")


def test_export_dataset_writes_one_dgl_graph_per_row(cli, tmp_path):
    graphrec.build({"color": [*"rgb"] * 10, "size": [*"abcde"] * 6, "label": [0, 1] * 15}, tmp_path / "data")
    command = ["export", tmp_path / "data", "--out", tmp_path / "out"]
    assert "--model applies to a run" in cli(*command, "--model", "lr")[2]
    assert cli(*command)[0] == 0
    metadata = yaml.safe_load((tmp_path / "out" / "meta.yaml").read_text())
    assert pd.read_csv(tmp_path / "out" / metadata["graph_data"]["file_name"])["y"].tolist() == [0, 1] * 15


def test_evaluate_by_column_counts_rows(directory, cli):
    segments = json.loads(cli("evaluate", directory / "run", directory / "log.csv", "--by", "USER", "--json")[1])[
        "segments"
    ]
    assert {segment["user"]: segment["rows"] for segment in segments} == dict.fromkeys(IDS, 100)


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("train log.csv --out run", "overwrite"),
        ("train log.csv --label nope --overwrite --out run", "'nope'"),
        ("train log.csv --set droput=0.1 --out x", "Did you mean dropout?"),
        ("train log.csv --set lr --out x", "KEY=VALUE"),
        ("train log.csv --epochs 0 --out x", "--epochs 0"),
        ("train log.csv --model nope --out x", "edgeselect"),
        ("train log.csv --model lr --preset paper --out x", "no preset 'paper'"),
        ("train log.csv --model wemaps --dim 5 --out x", "not a multiple of --set heads"),
        ("train log.csv --device nope --out x", "--device cpu"),
        ("train log.csv --config nope.yaml --out x", "nope.yaml"),
        ("train log.csv --from run --overwrite --out run", "would replace the input"),
        ("predict run log.csv --overwrite --out log.csv", "would replace the input"),
        ("predict run log.csv --overwrite --out run/epochs.csv", "part of the graphrec run"),
        ("predict run log.csv --overwrite --out run/weights.safetensors", "weights.safetensors"),
        ("predict run log.csv --out scores.xml", ".parquet"),
        ("export run --overwrite --out run/data", "part of the graphrec run"),
        ("explain run --overwrite --out run", "would replace the input"),
        ("build log.csv --overwrite --out run", "is a graphrec run"),
        ("train log.csv --config run/notes.yaml --overwrite --out run", "would replace the input"),
        ("tune log.csv --config run/notes.yaml --overwrite --out run", "would replace the input"),
        ("train log.csv --tensorboard x/logs --out x", "--tensorboard is inside"),
        ("train log.csv --set overwrite=false --out run", "no setting for --set"),
        ("train log.csv --model interest-forest --set lr=0.1 --out x", "no setting 'lr'"),
        ("evaluate run --sep ;", "--sep has no effect"),
        ("predict run nope.csv --out x", "nope.csv does not exist"),
        ("evaluate log.csv", "not a graphrec run"),
        ("evaluate run --by nope", "'nope'"),
        ("recommend run -k 0 --out x", "-k"),
        ("recommend run --context device --out x", "COLUMN=VALUE"),
        ("similar run --for nope --out x", "'nope' is unknown. Correct the id, or describe the item with --items"),
        ("compare log.csv --models lr,fcan --out x", "different tasks"),
        ("demo --task nope --out x", "next-item"),
    ],
)
def test_invalid_input_exits_2_with_one_message_and_changes_no_file(directory, cli, monkeypatch, command, cause):
    monkeypatch.chdir(directory)
    before = {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}
    code, out, message = cli(*command.split())
    assert (code, out, message.count("Error:")) == (2, "", 1)
    assert cause in message.split("Error:")[1]
    assert before == {file: file.read_bytes() for file in directory.rglob("*") if file.is_file()}


def test_demo_prints_planted_and_kept_pairs(cli, tmp_path, monkeypatch, svg_only):
    monkeypatch.setattr("graphrec.cli.demo.example", lambda task: example(task, rows=300))
    code, out, _ = cli("demo", "--out", tmp_path / "demo")
    assert (code, "of the 5 planted ones" in out) == (0, True)
    assert (tmp_path / "demo" / "report" / "report.html").is_file()
