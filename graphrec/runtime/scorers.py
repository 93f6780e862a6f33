"""The scorers of `evaluation/`, with an ONNX session in place of the PyTorch model."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
import polars as pl

from graphrec.data.dataset import Dataset
from graphrec.evaluation.next_place import CategoryScorer, NextPlaceScorer
from graphrec.evaluation.objective import parse_objective
from graphrec.evaluation.pairs import PairScorer
from graphrec.evaluation.ranking import get_chunk_size
from graphrec.evaluation.scorer import Scorer, validate_finite
from graphrec.evaluation.sequential import SequentialScorer
from graphrec.extras import require
from graphrec.graph import NodeStore
from graphrec.loader.arrays import GraphArrays
from graphrec.loader.base import split_chunks
from graphrec.loader.baskets import BasketSampler
from graphrec.loader.checkins import CheckinSampler
from graphrec.loader.histories import HistorySampler
from graphrec.loader.queries import Queries
from graphrec.loader.sequences import SequenceSampler
from graphrec.runtime.inputs import Inputs, get_click_inputs, get_graph_inputs, get_item_inputs

MODEL, POPULARITY = "model.onnx", "popularity.npy"
SAMPLERS = {cls.__name__: cls for cls in (HistorySampler, SequenceSampler, BasketSampler, CheckinSampler)}
MAX_QUERIES_PER_BATCH = 128


class OnnxModel:
    """The session of an export, and the attributes that a scorer reads from a model."""

    def __init__(self, directory: Path, manifest: dict[str, Any], popularity: np.ndarray, threads: int = 0) -> None:
        self.popularity = popularity  # [items, labels]
        onnxruntime = require("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # Idle threads would slow encoding.
        try:
            self.session = onnxruntime.InferenceSession(directory / MODEL, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's exceptions have no common base.
            raise ValueError(str(error)) from error
        self.manifest, self.config = manifest, SimpleNamespace(exclude_seen=manifest["exclude_seen"])
        if "item_vectors" in (x.name for x in self.session.get_inputs()):
            table = pl.read_parquet(directory / "item_embeddings.parquet", glob=False)
            self.item_vectors = table.drop("item").to_numpy(order="c")

    def __call__(self, inputs: Inputs) -> np.ndarray:
        return validate_finite(self.session.run(None, inputs)[0])

    def create_score_function(self, candidates: NodeStore) -> Callable[[GraphArrays], np.ndarray]:
        return lambda graph: self(get_graph_inputs(graph))


class OnnxScorer(Scorer):
    """Takes from the export what a run computes from its stored events."""

    def compute_popularity(self) -> np.ndarray:
        return self.apply_objective(self.model.popularity).clip(0)

    def apply_objective(self, values: np.ndarray) -> np.ndarray:
        """Return the weighted sum of `[..., labels]`, or by default the first label."""
        return values[:, 0] if self.objective is None else values @ np.array(self.objective)

    @property
    def query_gaps(self) -> np.ndarray | None:
        gaps = self.model.manifest["query_gaps"]
        return None if gaps is None else np.array(gaps)


class OnnxClickScorer(OnnxScorer, PairScorer):
    def compute_scores(self, rows: np.ndarray, dataset: Dataset) -> np.ndarray:
        """Return `[rows, labels]` probabilities."""
        scores = np.empty((len(rows), max(len(dataset.schema.labels), 1)))
        for index in split_chunks(np.arange(len(rows)), self.model.manifest["batch_size"]):
            scores[index] = self.model(get_click_inputs(dataset, rows[index], self.sampler.history)).reshape(
                len(index), -1
            )
        return scores

    def predict(self, new: Dataset) -> dict[str, np.ndarray]:
        names = [f"score_{label}" for label in new.schema.labels] or ["score"]
        return dict(zip(names, self.compute_scores(np.arange(len(new)), new).T.copy(), strict=True))

    def select_objective(self, label: str | Mapping[str, float]) -> Self | Scorer:
        if not (labels := self.dataset.schema.labels):
            return super().select_objective(label)
        scorer = type(self)(self.model, self.sampler)
        scorer.objective = parse_objective(label, labels)
        return scorer

    def score_pairs(self, rows: np.ndarray, pairs: Dataset) -> np.ndarray:
        return self.apply_objective(self.compute_scores(rows, pairs))


class OnnxItemScorer(OnnxScorer, SequentialScorer):
    def score_queries(self, queries: Queries) -> Iterator[np.ndarray]:
        items = get_item_inputs(self.dataset, self.model.item_vectors)
        chunk_size = min(get_chunk_size(self.num_items), MAX_QUERIES_PER_BATCH)
        for index in split_chunks(np.arange(len(queries.time)), chunk_size):
            yield self.model(get_graph_inputs(self.sampler.sample_arrays(queries.take(index))) | items)


class OnnxPlaceScorer(OnnxScorer, NextPlaceScorer):
    pass


class OnnxCategoryScorer(OnnxScorer, CategoryScorer):
    pass


def create_scorer(model: OnnxModel, dataset: Dataset) -> Scorer:
    options = dict(model.manifest["sampler"])
    sampler = SAMPLERS[options.pop("class")](dataset, **options)
    classes = {"ctr": OnnxClickScorer, "next-item": OnnxItemScorer, "next-place": OnnxPlaceScorer}
    return (OnnxCategoryScorer if options.get("target") == "category" else classes[dataset.schema.task])(model, sampler)
