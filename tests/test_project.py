"""The import order and the experiments."""

import ast
import importlib
from pathlib import Path

import networkx as nx
import pandas as pd
import pytest

ROOT = Path(__file__).parents[1]
# Each package imports only from its own line and the lines below.
ORDER = [
    "__main__ cli",
    "__init__ api run building demo serving",
    "explain export",
    "runtime",
    "training",
    "tasks",
    "callbacks",
    "evaluation",
    "models",
    "nn",
    "loader",
    "transforms",
    "graph compat",
    "data",
    "io",
    "codes settings extras console errors",
]
LEVELS = {package: level for level, line in enumerate(ORDER) for package in line.split()}


def get_level(module):
    return LEVELS[f"{module}.__init__".split(".")[1]]


@pytest.fixture(scope="module")
def imports():
    """The graph of all import statements, also those inside functions."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("graphrec/**/*.py")}
    paths = {module.removesuffix(".__init__"): path for module, path in paths.items()}
    graph = nx.DiGraph()
    for module, path in paths.items():
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                graph.add_edges_from((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names = (f"{node.module}.{alias.name}" for alias in node.names)
                graph.add_edges_from((module, name if name in paths else node.module) for name in names)
    return graph


def test_imports_follow_the_package_order(imports):
    internal = [(module, target) for module, target in imports.edges if target.startswith("graphrec")]
    assert [(module, target) for module, target in internal if get_level(target) < get_level(module)] == []
    assert [module for module in imports.predecessors("torch") if get_level(module) > LEVELS["graph"]] == []


def test_imports_have_no_cycle(imports):
    assert list(nx.simple_cycles(imports)) == []


def test_nn_imports_no_data_code(imports):
    modules = nx.descendants(imports, "graphrec.nn")
    assert "graphrec.graph.adjacency" in modules
    assert [module for module in modules if module.startswith(("graphrec.data", "graphrec.io"))] == []


@pytest.mark.parametrize("name", ["edgeselect", "wemaps", "fcan", "stam", "interest_forest"])
def test_experiment_writes_tables_and_plots(name, tmp_path):
    paper = importlib.import_module(f"experiments.{name}").PAPER
    paper.run(None, tmp_path / "out", seeds=1, quick=True, overwrite=False, settings={})
    for table, rows in paper.get_tables(quick=True).items():
        assert set(pd.read_csv(tmp_path / "out" / f"{table}.csv")["model"]) == set(rows)
        assert (tmp_path / "out" / f"{table}.png").is_file()
