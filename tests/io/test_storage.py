import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import polars as pl
import pytest

from graphrec.building import build_to_directory
from graphrec.errors import InputError
from graphrec.io.manifest import get_artifact_type, read_manifest, write_manifest
from graphrec.io.provenance import record_sources, validate_sources
from graphrec.io.storage import atomic_write
from graphrec.io.write import write_parquet

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"


def write_files(directory, names, text):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file() and path.name != "graphrec.json"]
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def write_output(path, text="new", names=("weights", "data/events"), artifact_type="run", overwrite=True, inputs=()):
    with atomic_write(path, overwrite, artifact_type=artifact_type, input_paths=inputs) as temporary_path:
        write_files(temporary_path, names, text) if artifact_type else temporary_path.write_text(text)


@pytest.fixture
def run(tmp_path):
    write_output(tmp_path / "run", "old")
    return tmp_path / "run"


OLD = {"weights": "old", "data/events": "old"}


def test_atomic_write_existing_output_requires_overwrite(run):
    with pytest.raises(InputError, match="`overwrite`"):
        write_output(run, overwrite=False)
    assert read_files(run) == OLD
    write_output(run, names=["other"])
    assert sorted(path.name for path in run.parent.rglob("*")) == ["graphrec.json", "other", "run"]


def test_atomic_write_file_appears_at_exit_with_same_name(tmp_path):
    path = tmp_path / "scores.csv.gz"
    with atomic_write(path, False) as temporary_path:
        temporary_path.write_text("new")
        assert temporary_path.name == path.name and not path.exists()
    assert path.read_text() == "new"


def test_atomic_write_empty_block_keeps_output(run):
    write_output(run, names=[])
    assert read_files(run) == OLD


def test_atomic_write_replacement_keeps_user_files(run):
    write_files(run, ["notes.txt", "data/notes.txt", ".git/HEAD", "trials.csv"], "user")
    write_output(run / "report", "report", ["report.html"], "explanation", inputs=[run])
    write_output(run / "scores.csv", "scores", artifact_type=None, inputs=[run])
    (run / "link").symlink_to("missing")
    expected = dict.fromkeys(["notes.txt", "data/notes.txt", ".git/HEAD", "trials.1.csv"], "user")
    expected |= {"report/report.html": "report", "scores.csv": "scores", "trials.csv": "new"}
    for _ in range(2):
        write_output(run, names=["trials.csv"])
        assert read_files(run) == expected and (run / "link").is_symlink()


@pytest.mark.parametrize("name", ["ctr/run", "interest/run", "next-place/run", "ctr/dataset"])
def test_atomic_write_format_1_output_keeps_only_user_files(tmp_path, name):
    path = shutil.copytree(FORMAT_1 / name, tmp_path / "out")
    user_files = ["scores.csv", "vectors.npy", "data/clicks.parquet"]
    write_files(path, user_files, "user")
    write_output(path, names=["a"], artifact_type=Path(name).name)
    assert read_files(path) == dict.fromkeys(user_files, "user") | {"a": "new"}


@pytest.mark.parametrize(
    ("name", "artifact_type", "message"),
    [
        ("run/weights", None, "part of the graphrec run"),
        ("link/data/events", None, "part of the graphrec run"),
        ("run/data", "export", "part of the graphrec run"),
        ("run/graphrec.json", None, "cannot be an output"),
        ("run", "dataset", "is a graphrec run"),
        ("run", None, "not a regular file"),
        (".", "run", "did not write"),
    ],
)
def test_atomic_write_onto_other_artifact_raises(run, name, artifact_type, message):
    (run.parent / "link").symlink_to(run)
    with pytest.raises(InputError, match=message):
        write_output(run.parent / name, artifact_type=artifact_type)
    assert read_files(run) == OLD


def test_atomic_write_onto_dataset_of_format_1_run_raises(tmp_path):
    run = shutil.copytree(FORMAT_1 / "ctr/run", tmp_path / "run")
    with pytest.raises(InputError, match="part of the graphrec run"):
        write_output(run / "data", artifact_type="dataset")


def test_atomic_write_inside_demo_replaces_same_type(tmp_path):
    with atomic_write(tmp_path / "demo", False, artifact_type="demo") as demo:
        write_output(demo / "run", "old")
    write_output(tmp_path / "demo/run")
    assert set(read_files(tmp_path / "demo").values()) == {"new"}


def test_atomic_write_onto_or_inside_input_raises(run, tmp_path):
    write_files(tmp_path, ["run/config.yaml", "parts/0.parquet"], "user")
    (tmp_path / "link").symlink_to(run / "config.yaml")
    cases = [(run, "run", "link"), (tmp_path / "link", None, "run/config.yaml"), (tmp_path / "parts/1", None, "parts")]
    for path, artifact_type, source in cases:
        with pytest.raises(InputError, match="the input"):
            write_output(path, artifact_type=artifact_type, inputs=[None, pd.DataFrame(), tmp_path / source])


def test_build_config_inside_output_raises(tmp_path):
    write_output(tmp_path / "out", artifact_type="dataset")
    write_files(tmp_path, ["out/config.yaml"], "label: click")
    with pytest.raises(InputError, match="replace the input"):
        build_to_directory([{"click": 1}], tmp_path / "out", tmp_path / "out/config.yaml", overwrite=True)


@pytest.mark.parametrize("name", [".a.graphrec-partial", ".a.graphrec-partial/new/notes.txt"])
def test_atomic_write_user_file_at_staging_path_is_kept(tmp_path, name):
    write_files(tmp_path, [name], "user")
    with pytest.raises(InputError, match="graphrec-partial"):
        write_output(tmp_path / "a")
    assert read_files(tmp_path) == {name: "user"}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space left on device")])
def test_atomic_write_exception_keeps_previous_output(run, error):
    with pytest.raises(type(error)), atomic_write(run, True, artifact_type="run") as temporary_path:
        write_files(temporary_path, ["weights"], "new")
        raise error
    assert read_files(run) == OLD and list(run.parent.iterdir()) == [run]


@pytest.mark.parametrize("rename_count", range(4))
def test_atomic_write_killed_before_each_rename_recovers(run, rename_count):
    write_files(run, ["notes.txt"], "user")
    script = f"""
import itertools, os, sys
from graphrec.io.storage import atomic_write
counter = itertools.count()
sys.addaudithook(lambda event, _: event == "os.rename" and next(counter) == {rename_count} and os._exit(9))
with atomic_write(sys.argv[1], True, artifact_type="run") as directory:
    (directory / "weights").write_text("new")
"""
    assert subprocess.run([sys.executable, "-B", "-c", script, run]).returncode == 9
    write_output(run, names=[])
    assert read_files(run) == (OLD if rename_count < 2 else {"weights": "new"}) | {"notes.txt": "user"}
    assert list(run.parent.iterdir()) == [run]


def test_atomic_write_concurrent_writer_raises(run):
    with atomic_write(run, True, artifact_type="run") as temporary_path:
        write_files(temporary_path, ["weights"], "first")
        with pytest.raises(InputError, match="Another command"):
            write_output(run)
    assert read_files(run) == {"weights": "first"}


def test_read_manifest_unusable_manifest_raises(tmp_path):
    assert get_artifact_type(tmp_path) is None
    with pytest.raises(InputError, match="not a graphrec run"):
        read_manifest(tmp_path, "run")
    write_manifest(tmp_path, "dataset", {})
    assert get_artifact_type(tmp_path) == "dataset"
    with pytest.raises(InputError, match="is a graphrec dataset"):
        read_manifest(tmp_path, "run")
    for text, message in [(json.dumps({"kind": "run", "format": 99}), "Upgrade"), ("{", "corrupt"), ("[]", "corrupt")]:
        (tmp_path / "graphrec.json").write_text(text)
        with pytest.raises(InputError, match=message):
            read_manifest(tmp_path, "run")


def test_validate_sources_changed_directory_raises(tmp_path):
    write_files(tmp_path, ["parts/day=1/0.parquet"], "a")
    record_sources(tmp_path, [tmp_path / "parts", None])
    write_files(tmp_path, ["parts/day=1/0.parquet", "parts/_SUCCESS"], "a")
    validate_sources(tmp_path)
    write_files(tmp_path, ["parts/day=2/0.parquet"], "a")
    with pytest.raises(InputError, match="has changed"):
        validate_sources(tmp_path)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_write_parquet_full_disk_raises_os_error(tmp_path):
    (tmp_path / "table.parquet").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space left"):
        write_parquet(pl.DataFrame({"id": range(100_000)}), tmp_path / "table.parquet")
