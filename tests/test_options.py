"""Every option of every command takes effect or is refused. A new option fails here until it has a case."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command

import graphrec
import graphrec.cli.demo
from graphrec.cli import app
from graphrec.demo import example
from graphrec.io.manifest import MANIFEST, write_manifest
from graphrec.models import MODELS
from graphrec.models.config import ModelConfig
from graphrec.settings import get_keys
from graphrec.training.config import DATA_KEYS, TRAINER_KEYS, ModelSpec

# A case is "baseline arguments | the option", and the option must change the outcome. "!" marks a refusal.
PLACES = "log.csv --task next-place --lat north --lon east"
READING = {
    "no_header": "headless.csv | --no-header",
    "sep": "tilde.csv | --sep ~",
    "encoding": "latin.csv | --encoding latin-1",
    "decimal": "log.csv | --decimal ,",
    "time_format": "dates.csv | --time-format %d/%m/%Y",
}
DATA = READING | {
    "no_header": "headless.csv --label c4 | --no-header",
    "task": "log.csv | --task next-item",
    "label": "log.csv | --label flag",
    "user": "log.csv | --user group",
    "session": "log.csv --task next-item | --session group",
    "item": "log.csv | --item group",
    "time": "log.csv | --time count",
    "lat": f"{PLACES} | --lat count",
    "lon": f"{PLACES} | --lon count",
    "category": f"{PLACES} | --category group",
    "weight": "log.csv | --weight count",
    "impressions": "log.csv | --impressions count",
    "position": "log.csv | --position count",
    "quantity": "returns.csv --task next-item | --quantity count",
    "split_column": "log.csv | --split-column fold",
    "utc_offset": "log.csv | --set utc_offset=count",
    "users": "log.csv | --users users.csv",
    "items": "log.csv | --items items.csv",
    "ignore": "log.csv | --ignore group",
    "keep": "log.csv | --keep key",
    "categorical": "log.csv | --categorical price",
    "numeric": "log.csv --categorical north | --numeric count --categorical east",
    "multi": "log.csv | --multi fold",
    "text": "log.csv | --text group",
    "vector": "log.csv | --vector price",
    "text_model": "log.csv | --text-model unused!",
    "columns": "headless.csv --no-header | --set columns=user,item,time,label,price",
    "user_columns": "log.csv --users headless_side.csv | --set user_columns=user,age",
    "item_columns": "log.csv --items headless_side.csv | --set item_columns=item,brand",
    "multi_sep": "log.csv --multi group | --set multi_sep=+",
    "labels": "log.csv | --labels label,flag",
    "positive": "log.csv | --positive 0",
    "positive_from": "log.csv --label count | --set positive_from=5",
    "k_core": "log.csv | --set k_core=9",
    "drop_invalid": "gaps.csv --task next-item | --set drop_invalid=true",
    "split": "log.csv | --split random",
    "split_seed": "log.csv --split random | --set split_seed=1",
    "shares": "log.csv | --set shares=0.5,0.3,0.2",
    "bins": "log.csv | --set bins=log-squared",
    "max_bins": "log.csv | --set max_bins=2",
    "min_count": "log.csv | --set min_count=15",
    "max_vocabulary": "log.csv | --set max_vocabulary=2",
}
SETTINGS = {"config": "log.csv | --config ignore.yaml", "set": "log.csv | --set ignore=group"}
DEVICE = {"device": "| --device missing !"}
TRAINING = SETTINGS | {
    "epochs": "log.csv | --epochs 2",
    "batch_size": "log.csv | --batch-size 7",
    "dim": "log.csv | --dim 6",
    "layers": "log.csv | --layers 5",
    "seed": "log.csv | --seed 1",
    "preset": "log.csv | --preset paper",
    "device": "log.csv | --device missing !",
    "overwrite": "log.csv | --overwrite",
}
STORED = {"model": "| --model lr !", "overwrite": "| --overwrite"}
SCORING = READING | {
    "no_header": "log.csv | --no-header !",
}
SHORT = "dataset --model fm --epochs 2 --dim 4 --batch-size 32"
CASES = {
    "demo": {"task": "| --task next-item", "overwrite": "| --overwrite"},
    "build": DATA | SETTINGS | {"overwrite": "log.csv | --overwrite"},
    "train": TRAINING
    | {
        "model": "log.csv | --model fm",
        "from_run": "next.csv | --from run",
        "resume": "log.csv --model wemaps --dim 4 | --resume",
        "refit": f"{SHORT} | --refit",
        "tensorboard": "log.csv --model popularity | --tensorboard logs !",
        "patience": f"{SHORT} --epochs 9 --set lr=0.1 | --set patience=1",
        "lr": f"{SHORT} | --set lr=0.1",
        "weight_decay": f"{SHORT} --model nfm | --set weight_decay=9",
        "table_lr": f"{SHORT} | --set table_lr=0.5",
        "table_optimizer": f"{SHORT} | --set table_optimizer=adam",
        "average": f"{SHORT} | --set average=0",
        "precision": f"{SHORT} --model nfm | --set precision=bfloat16",
        "exclude_seen": "log.csv | --set exclude_seen=true",
        "compile": "log.csv | --set compile=true",
    },
    "compare --models edgeselect": TRAINING
    | {"models": "log.csv | --models fm", "seeds": "log.csv --models popularity --seeds 1 | --seeds 2"},
    "tune": TRAINING | {"model": "log.csv | --model fm", "minutes": "log.csv | --minutes 0 !"},
    "evaluate run": SCORING
    | DEVICE
    | {"model": STORED["model"], "by": "| --by group", "as_json": "| --json", "against": "| --against run"},
    "predict run": SCORING
    | {key: f"log.csv {case}" for key, case in (STORED | DEVICE).items()}
    | {
        "history": "next.csv | --history next.csv",
        "items": "next.csv | --items items.csv !",
        "contributions": "log.csv | --contributions !",
    },
    "recommend run": {key: f"--history {case}" for key, case in SCORING.items()}
    | STORED
    | DEVICE
    | {
        "decimal": "| --decimal , !",
        "users": "| --for 1",
        "k": "| -k 2",
        "history": "| --history next.csv",
        "at": "| --at 2023-11-15T12:00",
        "candidates": "| --candidates items.csv",
        "exclude": "| --exclude items.csv",
        "items": "| --items moved.csv",
        "context": "| --context price=1",
        "label": "| --label flag !",
    },
    "similar run": {key: f"|{case.partition('|')[2].rstrip('!')} !" for key, case in READING.items()}
    | STORED
    | DEVICE
    | {"ids": "| --for 1", "k": "| -k 2", "items": "| --items moved.csv"},
    "explain run": SCORING | STORED | DEVICE | {"row": "| --row 1", "label": "| --label label"},
    "export": {key: f"sequence-run {case}" for key, case in STORED.items()},
}
OUTPUT_TYPES = {"build": "dataset", "train": "run", "tune": "run", "compare": "comparison", "explain": "explanation"}


class Intercepted(BaseException):
    """Ends a command before its slow part, with the arguments that determine the rest."""


def describe_training(dataset, config, *_):
    return dataset.fingerprint, config.name, config.to_settings()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    rng, directory = np.random.default_rng(0), tmp_path_factory.mktemp("options")
    table = pd.DataFrame({name: rng.integers(10, size=400) for name in ("user", "item")})
    table = table.assign(time=1_700_000_000 + 900 * np.arange(400), label=rng.integers(2, size=400))
    table = table.assign(price=[f"{value:.3f}" for value in rng.uniform(1, 9, 400)], key=[f"k{i}" for i in range(400)])
    table["label"] = (table["price"].astype(float) + rng.normal(0, 3, 400) > 5).astype(int)
    table = table.assign(group=rng.choice(["é+b", "b+c", "c|d"], 400), count=rng.integers(1, 10, size=400))
    table = table.assign(flag=rng.integers(2, size=400), fold=rng.choice(["train", "valid", "test"], 400))
    table = table.assign(north=table["item"] / 7, east=table["item"] / 3)
    log = table[:200].assign(user=[77, *table["user"][1:200]])
    tables = {"log": log, "next": table[200:], "gaps": log.assign(item=log["item"].astype("Int64").mask(log.index < 2))}
    tables["next"] = tables["next"].assign(user=[78, *table["user"][201:]], fold=["new"] * 5 + ["train"] * 195)
    tables["undated"] = table[200:].assign(time=table["time"].astype("Int64").mask(table.index == 200))
    tables["dates"] = log.assign(time=[f"{1 + i % 12:02}/{1 + i // 20:02}/2024" for i in range(200)])
    tables |= {f"{role}s": pd.DataFrame({role: range(6), f"{role}_kind": [*"xy"] * 3}) for role in ("user", "item")}
    tables["returns"] = log.assign(count=log["count"] - 2)
    tables["moved"] = pd.DataFrame({"item": [1, 99], "north": [1.2, 0.0]})
    for name, rows in tables.items():
        rows.to_csv(directory / f"{name}.csv", index=False)
    log.iloc[:, :5].to_csv(directory / "headless.csv", index=False, header=False)
    tables["items"].to_csv(directory / "headless_side.csv", index=False, header=False)
    log.to_csv(directory / "tilde.csv", index=False, sep="~")
    log.to_csv(directory / "latin.csv", index=False, encoding="latin-1")
    (directory / "ignore.yaml").write_text("ignore: group")
    graphrec.build(directory / "log.csv", directory / "dataset")
    graphrec.train(directory / "dataset", directory / "run", model="wemaps", epochs=2, dim=4)
    graphrec.train(directory / "log.csv", directory / "sequence-run", model="sasrec", epochs=1, dim=4)
    return directory


@pytest.fixture(scope="module")
def baselines():
    """The outcomes of the command lines that many cases compare with."""
    return {}


@pytest.fixture
def get_outcome(directory, baselines, cli, monkeypatch, svg_only):
    def intercept(target, describe):
        def stop(*arguments, **keywords):
            raise Intercepted(describe(*arguments))

        monkeypatch.setattr(target, stop)

    def run(line, option=None):
        """Return the exit code and the error message, or a digest of what the command computed."""
        command, out = (
            line.split()[0],
            Path("out.csv" if line.startswith(("predict", "recommend", "similar")) else "out"),
        )
        shutil.rmtree("out", ignore_errors=True)
        Path("out.csv").unlink(missing_ok=True)
        if option == "resume":  # These two options matter only if there is an earlier output.
            shutil.copytree("run", out)
        elif option == "overwrite" and out.suffix:
            out.touch()
        elif option == "overwrite":
            out.mkdir()
            write_manifest(out, OUTPUT_TYPES.get(command, command), {})
        if SHORT not in line and option != "seeds":
            for module in ("pipeline", "compare", "tune"):
                intercept(f"graphrec.training.{module}.initialize_task", describe_training)
        intercept("graphrec.export.export", lambda stored, directory: stored.manifest["model"])
        intercept("graphrec.explain.explain", lambda stored, task, rows, *others: (task.dataset.fingerprint, *others))
        try:
            code, stdout, stderr = cli(*line.split(), *([] if command == "evaluate" else ["--out", out]))
        except Intercepted as stop:
            return 0, stop.args
        pattern = "weights.safetensors" if command == "train" else "*.*"  # Manifests merely repeat the options.
        files = [path for path in [out, *sorted(out.rglob(pattern))] if path.is_file() and path.name != MANIFEST]
        contents = [path.read_bytes() for path in files if path.name != "sources.json"]
        digest, epoch_count = hashlib.sha256(b"".join(contents)).hexdigest(), stderr.count("\nepoch ")
        return code, stderr.partition("Error:")[2] or (stdout, digest, epoch_count)

    def get_baseline(line, option=None):
        key = line.strip(), option if option in ("resume", "overwrite", "seeds") else None
        if key not in baselines:
            baselines[key] = run(*key)
        return baselines[key]

    monkeypatch.chdir(directory)
    monkeypatch.setattr("graphrec.cli.demo.example", lambda task: example(task, rows=200))
    run.intercept, run.get_baseline = intercept, get_baseline
    return run


def test_cases_cover_every_option():
    commands = {name.split()[0]: set(cases) for name, cases in CASES.items()}
    assert set(DATA) == set(DATA_KEYS)
    assert {*TRAINER_KEYS, *get_keys(ModelConfig)} <= commands["train"]
    for name, command in get_command(app).commands.items():
        if name in ("serve", "events"):  # tests/serving/test_cli.py has their cases.
            continue
        options = {parameter.name for parameter in command.params if parameter.param_type_name == "option"} - {"out"}
        options -= {"exact"}  # It needs a large catalog; see tests/evaluation/test_retrieval.py.
        assert options <= commands[name] | (set(DATA) if name in ("train", "compare", "tune") else set()), name


@pytest.mark.parametrize(("command", "option"), [(command, option) for command in CASES for option in CASES[command]])
def test_option_changes_the_outcome_or_is_refused(command, option, get_outcome):
    baseline, flags = CASES[command][option].split("|")
    code, outcome = get_outcome(f"{command} {baseline} {flags.rstrip('!')}", option)
    assert code == 2 * flags.endswith("!"), outcome
    assert (code, outcome) != get_outcome.get_baseline(f"{command} {baseline}", option)


@pytest.mark.parametrize("option", DATA)
def test_data_option_reaches_the_build_of_every_command(option, get_outcome):
    get_outcome.intercept("graphrec.building.build_dataset", lambda tables, config, *_: config)
    get_outcome.intercept("graphrec.training.sources.build_dataset", lambda tables, config, *_: config)
    arguments = DATA[option].replace("|", "")
    expected = get_outcome(f"build {arguments}")
    assert [get_outcome(f"{command} {arguments}") for command in ("train", "tune")] == [expected] * 2
    model = {"next-item": "fcan", "next-place": "stam"}.get(expected[1][0].task, "lr")
    config = get_outcome(f"compare --models {model} {arguments}")[1][0]
    assert config.model_copy(update={"task": expected[1][0].task}).__dict__ == expected[1][0].__dict__


@pytest.mark.parametrize("option", DATA)
def test_data_option_with_stored_dataset_or_from_run_takes_effect_or_is_refused(option, get_outcome):
    flags = DATA[option].split("|")[1]
    code, message = get_outcome(f"train dataset {flags}")
    assert (code, "cannot change a stored dataset" in message) == (2, True)
    table = {"time_format": "dates.csv", "drop_invalid": "undated.csv"}.get(option, "next.csv")
    assert get_outcome(f"train {table} --from run {flags}") != get_outcome.get_baseline(f"train {table} --from run")


@pytest.mark.parametrize("name", MODELS)
def test_setting_keys_are_unique_across_data_trainer_and_model(name):
    keys = [*DATA_KEYS, *TRAINER_KEYS, *get_keys(MODELS[name].Settings)]
    keys += ["data", "out", "model", "preset", "config", "device", "overwrite", "resume", "refit", "from_run"]
    keys += ["tensorboard", "models", "seeds", "minutes"]
    assert sorted(keys) == sorted(set(keys))
    assert set(MODELS[name].paper or {}) <= {*DATA_KEYS, *ModelSpec.resolve(name).keys}
