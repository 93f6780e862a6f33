"""From a PyTorch module to an ONNX graph whose input sizes are dynamic."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from graphrec.extras import require

MAX_CONSTANT_SIZE = 2  # A scalar, or the shape of a matrix.

type Tensors = dict[str, Tensor]
type Function = Callable[[Any, Tensors], Tensor]


def trace_model(
    model: nn.Module, function: Function, inputs: Tensors, dynamic_shapes: dict[str, dict[int, Any]]
) -> Any:
    """Return the `ONNXProgram` of `function(model, inputs)`. `dynamic_shapes` is as in `torch.onnx.export`."""
    aten = torch.ops.aten
    # Recording them takes a quarter of the time.
    no_stack_traces = mock.patch.object(torch.fx.config, "do_not_emit_stack_traces", True, create=True)
    with _suppress_exporter_warnings(), _keep_lengths_symbolic(), no_stack_traces:
        program = torch.onnx.export(
            _TracedFunction(model, function).eval(),
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=["score"],
            dynamic_shapes={"inputs": dynamic_shapes},
            custom_translation_table={
                aten.squeeze.dim: _translate_squeeze,
                aten.stack.default: _translate_stack,
                aten.searchsorted.Tensor: _translate_searchsorted,
                aten.repeat_interleave.Tensor: _translate_repeat_interleave,
            },
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # It may hold local paths.
    return program


class _TracedFunction(nn.Module):
    def __init__(self, model: nn.Module, function: Function) -> None:
        super().__init__()
        self.model, self.function = model, function
        self.constants = {name: x.tolist() for name, x in model.named_buffers() if x.numel() <= MAX_CONSTANT_SIZE}

    def forward(self, inputs: Tensors) -> Tensor:
        with _ConstantBuffers({self.model.get_buffer(name): value for name, value in self.constants.items()}):
            return self.function(self.model, inputs)


class _ConstantBuffers(TorchFunctionMode):
    """Supplies `bool` and `int` of small buffers, which have no values in a trace. An unused branch is not exported."""

    def __init__(self, values: dict[Tensor, Any]) -> None:
        super().__init__()
        self.values = values

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (Tensor.__bool__, Tensor.__int__) and args[0] in self.values:
            return (bool if function is Tensor.__bool__ else int)(self.values[args[0]])
        result = function(*args, **kwargs or {})
        if function is Tensor.__getitem__ and args[0] in self.values and isinstance(args[1], int):
            self.values[result] = self.values[args[0]][args[1]]
        return result


@contextmanager
def _keep_lengths_symbolic() -> Iterator[None]:
    """The built-in `len` converts its result to `int`, which would fix a tensor's traced size."""

    def get_length(value: Any) -> int:
        return value.size(0) if isinstance(value, Tensor) else len(value)

    with ExitStack() as stack:
        for name, module in list(sys.modules.items()):
            if name.startswith(("graphrec.models", "graphrec.nn", "graphrec.graph")):
                stack.enter_context(mock.patch.object(module, "len", get_length, create=True))
        yield


@contextmanager
def _suppress_exporter_warnings() -> Iterator[None]:
    """They concern the exporter's internals, and the caller verifies its result."""
    level = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)


def _get_operators() -> Any:
    return require("onnxscript", "onnx").opset18


def _translate_squeeze(x: Any, dim: int) -> Any:
    """PyTorch leaves a dimension above 1 unchanged, where the exporter's own translation fails."""
    operators = _get_operators()
    return operators.Squeeze(x, [dim]) if x.shape and x.shape[dim] == 1 else operators.Identity(x)


def _translate_searchsorted(keys: Any, values: Any, **_: Any) -> Any:
    """ONNX has no binary search, so unroll one. It may pass the last index, which the caller clamps."""
    operators, size = _get_operators(), keys.shape[0]
    index = operators.Cast(operators.Sub(values, values), to=7)  # int64
    for step in reversed([2**power for power in range(size.bit_length())]):
        probe = operators.Add(index, operators.Constant(value_int=step - 1))
        is_less = operators.Less(
            operators.Gather(keys, operators.Min(probe, operators.Constant(value_int=size - 1))), values
        )
        index = operators.Where(is_less, operators.Add(probe, operators.Constant(value_int=1)), index)
    return index


def _translate_repeat_interleave(repeats: Any, **_: Any) -> Any:
    """Count the groups that end up to each index. The exporter's own translation takes quadratic memory."""
    operators = _get_operators()
    zero, one = (operators.Constant(value_int=value) for value in (0, 1))
    zeros = operators.Expand(zero, operators.Add(operators.ReduceSum(repeats), one))
    ones = operators.Expand(one, operators.Shape(repeats))
    counts = operators.ScatterElements(zeros, operators.CumSum(repeats, zero), ones, reduction="add")
    return operators.Slice(operators.CumSum(counts, zero), [0], [-1])


def _translate_stack(tensors: Any, dim: int = 0) -> Any:
    """PyTorch promotes mixed types, such as int32 and int64, and the exporter's own translation does not."""
    operators = _get_operators()
    widest = max(tensors, key=lambda x: (x.dtype.is_floating_point(), x.dtype.itemsize))
    return operators.Concat(*(operators.Unsqueeze(operators.CastLike(x, widest), [dim]) for x in tensors), axis=dim)
