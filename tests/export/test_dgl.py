import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from torch_geometric.data import Data, HeteroData

import graphrec
from graphrec.demo import example
from graphrec.export import dgl_csv
from graphrec.export.dgl import to_dgl
from graphrec.export.dgl_csv import write_csv_dataset

ROOT = Path(__file__).parents[2]
DGL_PYTHON = os.environ.get("GRAPHREC_DGL_PYTHON")


def create_graph(event_count):
    """A field graph with a nested history, whose attributes cover the shapes and dtypes that need care."""
    events = torch.arange(event_count)
    history = HeteroData()
    history["user"].num_nodes = 1
    history["user"].scale = torch.tensor(2.5)
    history["item"].update({"num_nodes": event_count, "node_id": events + 2**60, "is_new": events > 0})
    history["item"].pos = torch.tensor([[0.1, torch.nan], [torch.inf, -torch.inf], [1e-30, 2]])[:event_count]
    history["user", "visits", "item"].edge_index = torch.stack([0 * events, events])
    history["user", "visits", "item"].weight = events.view(-1, 1, 1).expand(-1, 2, 1).half()
    x = torch.arange(1, 3 * event_count + 4).view(3, -1)
    edge_index = torch.tensor([[0, 2], [1, 0]])
    return Data(x, edge_index, y=torch.tensor([event_count % 2.0]), history=history, names=["a", "b", "c"])


def read_table(directory, section, index=0):
    entry = yaml.safe_load((directory / "meta.yaml").read_text())[section]
    return pd.read_csv(directory / (entry if section == "graph_data" else entry[index])["file_name"]).to_dict("list")


def test_write_csv_dataset_several_chunks_gives_hand_computed_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(dgl_csv, "GRAPHS_PER_CHUNK", 1)
    write_csv_dataset([create_graph(count) for count in range(3)], tmp_path, rows=[0, 2])
    assert read_table(tmp_path, "graph_data") == {"_graph_id": [0, 1], "y": [0, 0]}
    assert read_table(tmp_path, "node_data") == {
        "_graph_id": [0, 0, 0, 1, 1, 1],
        "_node_id": [0, 1, 2, 0, 1, 2],
        "x": ["[1,0,0]", "[2,0,0]", "[3,0,0]", "[1,2,3]", "[4,5,6]", "[7,8,9]"],
    }
    edges = {"_graph_id": [0, 0, 1, 1], "_src_id": [0, 2, 0, 2], "_dst_id": [1, 0, 1, 0]}
    assert read_table(tmp_path, "edge_data") == edges
    items = read_table(tmp_path / "history", "node_data", 1)
    assert items["node_id"] == [2**60, 2**60 + 1] and items["pos_is_nan"] == ["[0,1]", "[0,0]"]
    assert items["pos"][1] == "[1e999,-1e999]"


def test_write_csv_dataset_existing_output_requires_overwrite(dataset, tmp_path):
    write_csv_dataset(dataset, tmp_path, rows=30)
    with pytest.raises(graphrec.InputError, match="overwrite"):
        write_csv_dataset(dataset, tmp_path, rows=40)
    write_csv_dataset(dataset, tmp_path, rows=40, overwrite=True)
    assert read_table(tmp_path, "graph_data")["y"] == [dataset[row].y.item() for row in range(40)]


@pytest.mark.parametrize("rows", [1, 0, -3, [], [0, 3], [-1, 0], [0.5, 1], [True, False], [0, 1]])
def test_write_csv_dataset_unusable_rows_raises_and_writes_nothing(rows, tmp_path):
    with pytest.raises(graphrec.InputError, match="`rows`"):  # rows 0 and 1 have one item between them
        write_csv_dataset([create_graph(count) for count in range(3)], tmp_path / "out", rows)
    assert not any(tmp_path.iterdir())


def test_to_dgl_without_dgl_names_the_alternatives(monkeypatch):
    monkeypatch.setitem(sys.modules, "dgl", None)
    with pytest.raises(graphrec.InputError, match="no build for Python 3.14 or later"):
        to_dgl(create_graph(1))


@pytest.mark.skipif(not DGL_PYTHON, reason="GRAPHREC_DGL_PYTHON is not set to an interpreter that has DGL")
def test_dgl_loads_exports_and_round_trips_graphs(dataset, tmp_path, monkeypatch):
    datasets = {"synthetic": [create_graph(count) for count in range(4)], "ctr": dataset}
    for task in ("next-item", "next-place", "interest"):
        datasets[task] = graphrec.build(example(task, rows=2000).table, task=task)
    cases = {}
    for name, source in datasets.items():
        rows = range(0, len(source), len(source) // 40 + 1)
        write_csv_dataset(source, tmp_path / name, rows)
        cases[name] = [source[row] for row in rows]
    monkeypatch.chdir(tmp_path)
    torch.save(cases, "cases.pt")
    shutil.copy(ROOT / "graphrec/export/dgl.py", "graphrec_dgl.py")

    # The manual's `python` blocks run here, and its `py` blocks in DGL's environment.
    page = (ROOT / "docs/dgl.md").read_text()
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", page, re.S | re.M)), {})
    code = f"import runpy; runpy.run_path({str(ROOT / 'tests/export/check_dgl.py')!r}, run_name='__main__')\n"
    code += "\n".join(re.findall(r"^```py\n(.*?)^```", page, re.S | re.M))
    environment = os.environ | {"DGLBACKEND": "pytorch", "PYTHONPATH": ""}
    result = subprocess.run([DGL_PYTHON, "-c", code], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.split()[: len(cases)] == list(cases)
