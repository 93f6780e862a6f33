"""A click model replayed from a trace. For a few rows, Python's overhead is three quarters of the model's time."""

import logging
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from graphrec.graph import FIELD, FieldValues, GraphBatch
from graphrec.loader.clicks import HISTORY_EDGES, History, create_click_batch

logger = logging.getLogger(__name__)

TRACED_ROWS, VERIFIED_ROWS = 13, (1, 2, 3, 64)
TOLERANCE = 1e-5


class _FlatModel(nn.Module):
    """Maps the tensors of `_flatten_batch` to the logit components."""

    def __init__(self, model: Any, list_count: int) -> None:
        super().__init__()
        self.model, self.stop = model, 1 + list_count

    def forward(self, *tensors: Tensor) -> dict[str, Tensor]:
        values, history = FieldValues(tensors[0], list(tensors[1 : self.stop])), None
        if rest := tensors[self.stop :]:
            start = len(History._fields) - 1
            history = History(FieldValues(rest[start], list(rest[start + 1 :])), *rest[:start])
        return self.model.get_logit_components(create_click_batch(values, history))


def _flatten_batch(batch: GraphBatch) -> tuple[tuple[Any, ...], bool]:
    """Return the inputs, and whether all rows share one history, which the model computes differently."""
    values = batch[FIELD].values
    if HISTORY_EDGES not in batch.edges:
        return (values.single, *values.multi), False
    history = History.from_batch(batch)
    inputs = (values.single, *values.multi, *history[1:], history.items.single, *history.items.multi)
    return inputs, history.item.stride(0) == 0 or len(history.item) == 1


class TracedModel:
    """Stands in for the model of a `ClickScorer`. A batch that no verified trace fits goes to the model itself."""

    def __init__(self, scorer: Any) -> None:
        self.model, self.traces = scorer.model, {}
        for is_shared in [False, True] if scorer.sampler.history_length else [False]:
            try:
                self.traces[is_shared] = self._create_trace(_iterate_examples(scorer.sampler, is_shared))
            except Exception as error:  # The tracer raises many types, and a mismatch AssertionError.
                logger.info(f"The model cannot be traced ({type(error).__name__}), so small requests take longer.")

    def get_logit_components(self, batch: GraphBatch, edges: Any = None) -> dict[str, Tensor]:
        inputs, is_shared = _flatten_batch(batch)
        if edges is None and is_shared in self.traces and all(isinstance(x, Tensor) for x in inputs):
            return _call_trace(self.traces[is_shared], inputs)
        return self.model.get_logit_components(batch, edges)

    @torch.no_grad()
    def _create_trace(self, batches: Iterator[GraphBatch]) -> Any:
        example = next(batches)
        module = _FlatModel(self.model, len(example[FIELD].values.multi)).eval()
        with warnings.catch_warnings(action="ignore"):  # Of branches on shapes, which the other sizes verify.
            trace = torch.jit.freeze(
                torch.jit.trace(module, _flatten_batch(example)[0], check_trace=False, strict=False)
            )
        for batch in batches:
            actual, expected = _call_trace(trace, _flatten_batch(batch)[0]), self.model.get_logit_components(batch)
            torch.testing.assert_close(actual, expected, rtol=TOLERANCE, atol=TOLERANCE)
        return trace


def _call_trace(trace: Any, inputs: tuple[Tensor, ...]) -> dict[str, Tensor]:
    with torch.jit.optimized_execution(False):  # The optimizer would pause to specialize on each new shape.
        return trace(*inputs)


def _iterate_examples(sampler: Any, is_shared: bool) -> Iterator[GraphBatch]:
    dataset, rng = sampler.dataset, np.random.default_rng(0)
    for count in (TRACED_ROWS, *VERIFIED_ROWS):
        events = dataset.events.take(rng.integers(len(dataset), size=count))
        if is_shared:
            events.user[:], events.time[:] = events.user[0], events.time[0]
        yield sampler.sample(np.arange(count), replace(dataset, events=events))
