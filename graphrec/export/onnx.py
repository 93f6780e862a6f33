"""A model as an ONNX file, with all that `ExportedRun` needs to run it, verified against PyTorch."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from graphrec.codes import MISSING, PADDING, UNSEEN
from graphrec.data.columns import TRAIN, Codes, Events
from graphrec.data.dataset import Dataset
from graphrec.data.evaluation_sample import EvaluationSample
from graphrec.data.parsing import NA_VALUES
from graphrec.data.times import HOUR
from graphrec.errors import TrainingError
from graphrec.evaluation.scorer import Scorer
from graphrec.export import adapters
from graphrec.export.tracing import trace_model
from graphrec.runtime.catalog import CATALOG, save_catalog
from graphrec.runtime.inputs import Inputs, get_click_inputs, get_graph_inputs, get_item_inputs
from graphrec.runtime.scorers import MODEL, POPULARITY, OnnxModel, create_scorer
from graphrec.tasks import Task
from graphrec.transforms.statistics import FieldSet

TOLERANCE = 1e-5  # Relative to the largest score, if that exceeds 1.
EXAMPLE_ROWS, EXAMPLE_USERS = 256, 7


def write_onnx(task: Task, directory: Path) -> dict[str, Any]:
    """Write the model, its encoder and its catalog, and return their manifest entries."""
    example = task.with_dataset(_create_example(task.dataset))
    try:
        _trace_model(example, directory / MODEL)
        largest_error = _verify_model(example, directory)
    except Exception as error:  # The exporter and ONNX Runtime raise many unrelated types.
        for path in directory.glob(f"{MODEL}*"):
            path.unlink()
        if isinstance(error, TrainingError):
            raise
        raise TrainingError(f"{type(task.model).__name__} cannot be converted to ONNX. Use the run instead.") from error
    manifest = _describe_model(task) | save_catalog(task.dataset, directory)
    np.save(directory / CATALOG / POPULARITY, _get_popularity(task))
    return manifest | {"reads_user_attributes": _reads_user_attributes(example), "largest_error": largest_error}


def _get_popularity(task: Task) -> np.ndarray:
    """Return `[items, labels]`."""
    scorers = [task.scorer.select_objective(label) for label in task.dataset.schema.labels] or [task.scorer]
    return np.stack([x.popularity for x in scorers], 1) if task.dataset.has_interactions else np.zeros((0, 1))


def _describe_model(task: Task) -> dict[str, Any]:
    model, sampler, schema = task.model, task.sampler, task.dataset.schema
    manifest = {"missing": NA_VALUES, "exclude_seen": model.config.exclude_seen}
    if schema.task == "next-item":
        return manifest | {"sampler": {"class": type(sampler).__name__} | model.get_sampler_options()}
    if schema.task == "next-place":
        options = model.get_sampler_options() | {"target": sampler.target, "unknown_km": sampler.unknown_km}
        gaps = None if task.scorer.query_gaps is None else task.scorer.query_gaps.tolist()
        return manifest | {"sampler": {"class": type(sampler).__name__} | options, "query_gaps": gaps}
    length, clicks_only = sampler.history_length, model.clicks_only
    manifest |= {"fields": model.fields.names, "labels": schema.labels, "batch_size": task.scorer.batch_size}
    if length:
        names = FieldSet.from_dataset(task.dataset, "item").names
        manifest["history"] = {"fields": names, "length": length, "clicks_only": clicks_only}
    return manifest | {"sampler": {"class": "HistorySampler", "history_length": length, "clicks_only": clicks_only}}


def _create_example(dataset: Dataset) -> Dataset:
    """Return random events of a few users. Their histories differ in length, and have ties and unseen values."""
    rng, encoder, count = np.random.default_rng(0), dataset.encoder, EXAMPLE_ROWS
    if len(dataset):
        events = dataset.events.take(rng.integers(len(dataset), size=count))
    else:
        events = Events(encoder.encode("row", {}, count), np.zeros(count, np.int8))
    for role, nodes in dataset.nodes.items():
        ids = np.flatnonzero((nodes.ids != "").to_numpy())
        if role == "item":
            events.item = rng.choice(ids, count).astype(np.int32)
        else:
            setattr(
                events, role, np.resize(ids, EXAMPLE_USERS)[rng.geometric(0.45, count) % EXAMPLE_USERS].astype(np.int32)
            )
    if events.time is not None:
        events.time = events.time[0] + rng.integers(count, size=count) * (HOUR if dataset.schema.has_timestamps else 1)
    events.codes.single[-1], events.split[:] = UNSEEN, TRAIN
    no_text = EvaluationSample(np.arange(0), pl.DataFrame)
    return replace(dataset, events=events, evaluation_sample=no_text)


def _trace_model(example: Task, path: Path) -> None:
    dataset, sampler, rows = example.dataset, example.sampler, np.arange(EXAMPLE_ROWS // 8)
    if dataset.schema.task == "ctr":
        function, inputs = adapters.score_clicks, get_click_inputs(dataset, rows[:2], sampler.history)
    elif dataset.schema.task == "next-place":
        graph = sampler.sample_arrays(sampler.get_queries(rows), sampler.all_candidates)
        function, inputs = adapters.score_places, get_graph_inputs(graph)
    else:
        items = get_item_inputs(dataset, example.scorer.item_vectors.numpy()[:-2])
        function, inputs = (
            adapters.score_items,
            get_graph_inputs(sampler.sample_arrays(sampler.get_queries(rows))) | items,
        )
    tensors, shapes = {}, {}
    for name, array in inputs.items():
        axes = _get_dynamic_axes(name, inputs)
        if "_codes" in name or "list_" in name:  # The tracer would treat a size of 1 as fixed.
            array = array.repeat(2, 1) if array.ndim == 3 else array
            array = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, 2 * ("list_" in name))], constant_values=PADDING)
        tensors[name] = torch.from_numpy(np.ascontiguousarray(array))
        shapes[name] = dict.fromkeys(axes, torch.export.Dim.AUTO)
    program = trace_model(example.model, function, tensors, shapes)
    if "item_index" in inputs:
        adapters.make_item_index_optional(program.model.graph)
    program.save(path)


def _get_dynamic_axes(name: str, inputs: Inputs) -> list[int]:
    """Return the axes of rows, nodes, edges and list values. The tracer infers which of them are equal."""
    array, store = inputs[name], name.rpartition(".")[0]
    if "list_" in name or name.endswith("codes"):
        return list(range(array.ndim - name.endswith("codes")))
    if name.endswith("edge_index"):
        return [1]
    if f"{store}.edge_index" in inputs or name.startswith(("history_", "item_")):
        return [0]
    return [axis for axis in range(inputs.get(store, array).ndim) if array.shape[axis] > 1]


def _compute_scores(scorer: Scorer, is_small: bool = False) -> np.ndarray:
    """Score all the example's rows or users, or only one."""
    dataset = scorer.dataset
    if dataset.schema.task == "ctr":
        return np.stack(
            [*scorer.predict(dataset.select(np.array([EXAMPLE_ROWS - 1])) if is_small else dataset).values()]
        )
    ids, counts = np.unique(getattr(dataset.events, dataset.sequence_role), return_counts=True)
    return np.concatenate([*map(np.asarray, scorer.score_items(ids[[counts.argmin()]] if is_small else ids, None))])


def _reads_user_attributes(example: Task) -> bool:
    """Return whether any score changes without them."""
    dataset = example.dataset
    if len(dataset.schema.get_fields("user")) < 2:
        return False
    users = dataset.nodes["user"]
    codes: Codes = dataset.encoder.encode("user", {}, len(users))
    codes.single[:, 0] = users.codes.single[:, 0]
    is_missing: np.ndarray = users.codes.single[:, 1:] == MISSING
    codes.single[:, 1:] = np.where(is_missing, UNSEEN, MISSING)
    other = example.with_dataset(replace(dataset, nodes=dataset.nodes | {"user": replace(users, codes=codes)}))
    return not np.array_equal(_compute_scores(example.scorer), _compute_scores(other.scorer))


def _verify_model(example: Task, directory: Path) -> float:
    """Return the largest difference from PyTorch, at sizes other than the traced ones."""
    scorer = create_scorer(OnnxModel(directory, _describe_model(example), _get_popularity(example)), example.dataset)
    errors = []
    for is_small in (True, False):
        actual, expected = (_compute_scores(x, is_small) for x in (scorer, example.scorer))
        errors.append(np.abs(actual - expected).max() / max(np.abs(expected).max(), 1))
    if not np.max(errors) <= TOLERANCE:
        raise TrainingError(f"The ONNX model differs from PyTorch by {np.max(errors):.1e}. Use the run instead.")
    return float(np.max(errors))
