"""The PyG workarounds, the optional dependencies, and a start-up without warnings."""

import re
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric.typing
from torch_geometric.nn import SAGEConv, Sequential

import graphrec
from graphrec.compat import evaluate_type
from graphrec.extras import require
from graphrec.nn import GraphAttention

PACKAGE = Path(graphrec.__file__).parent


def test_evaluate_type_string_annotation_resolves_names():
    assert evaluate_type("list[Tensor] | None", {"Tensor": torch.Tensor}) == list[torch.Tensor] | None


def test_pyg_sequential_with_stock_layer_equals_the_layer():
    layer, x, edge_index = SAGEConv(3, 2), torch.randn(4, 3), torch.tensor([[0, 1], [2, 3]])
    model = Sequential("x: Tensor, edge_index: Tensor -> Tensor", [(layer, "x, edge_index -> x")])
    torch.testing.assert_close(model(x, edge_index), layer(x, edge_index))


def test_module_that_imports_pyg_imports_compat_first():
    files = [
        file for file in PACKAGE.rglob("*.py") if re.search(r"^(from|import) torch_geometric", file.read_text(), re.M)
    ]
    assert PACKAGE / "nn" / "conv" / "base.py" in files
    for file in set(files) - {PACKAGE / "compat.py"}:
        sources = [path.read_text() for path in (PACKAGE / file.relative_to(PACKAGE).parts[0] / "__init__.py", file)]
        first_imports = [re.search(r"^(from|import) (graphrec|torch_geometric).*", source, re.M) for source in sources]
        assert any("compat" in match[0] for match in first_imports if match), f"{file} needs graphrec.compat first"


def test_compat_with_warnings_as_errors_keeps_filters_and_leaves_no_output_or_files(spawn, tmp_path):
    code = """
import warnings, torch
filters = list(warnings.filters)
import graphrec.compat
assert warnings.filters == filters
from graphrec import nn
nn.GraphAttention(4)
from graphrec.cli import main
main()
"""
    process = spawn("-W", "error", "-c", code, "evaluate", tmp_path / "missing", TMPDIR=str(tmp_path))
    _, stderr = process.communicate()
    assert process.returncode == 2 and stderr.startswith("Error: ") and "nanobind" not in stderr, stderr
    assert not list(tmp_path.glob("*.py"))  # PyG generates a module for each layer class.


@pytest.mark.parametrize(
    "version, message", [((3, 14), r'pip install "\.\[onnx\]"'), ((3, 15), "needs Python 3.14, because onnxruntime")]
)
def test_require_missing_module_names_the_remedy(monkeypatch, version, message):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with monkeypatch.context() as patch, pytest.raises(graphrec.InputError, match=message):
        patch.setattr(sys, "version_info", version)
        require("onnxruntime", "onnx")


def test_edge_list_with_torch_scatter_equals_plain_torch(monkeypatch):
    torch_scatter = pytest.importorskip("torch_scatter")
    torch.manual_seed(0)
    layer, x, edge_index = GraphAttention(8, 2), torch.randn(9, 8, requires_grad=True), torch.randint(8, (2, 30))

    def compute_output_and_gradient():
        out = layer(x, edge_index)
        return out, torch.autograd.grad(out.square().sum(), x)

    with torch.autograd.profiler.profile() as profile:
        actual = compute_output_and_gradient()
    assert any(event.name.startswith(f"{torch_scatter.__name__}::") for event in profile.function_events)
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", False)
    torch.testing.assert_close(actual, compute_output_and_gradient())
