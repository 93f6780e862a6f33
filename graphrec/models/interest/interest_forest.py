"""The interest forest of Sun, Sun, Li and Wei."""

import itertools
import logging
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, PositiveInt, model_validator
from torch import Tensor

from graphrec.console import format_metrics
from graphrec.data.columns import TEST, VALID
from graphrec.graph import GraphBatch
from graphrec.graph.csr import build_csr
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.loader.base import split_chunks
from graphrec.loader.sessions import SessionSampler, get_remaining_clicks
from graphrec.models.interest.affinity import Candidates, ClusterAffinity
from graphrec.models.interest.base import PAPER, VectorConfig, VectorModel
from graphrec.models.interest.cascade import Cascade, Scanning
from graphrec.models.interest.clusters import ItemClusters
from graphrec.models.interest.forest import TrainingData, create_estimator
from graphrec.models.interest.ranker import ItemRanker, ItemRetriever, sample_entries
from graphrec.models.interest.vectors import normalize_rows
from graphrec.transforms.clusters import build_attribute_matrix, embed_attributes
from graphrec.transforms.cooccurrence import ItemGraph, build_item_graph
from graphrec.transforms.statistics import DatasetStatistics

logger = logging.getLogger(__name__)

NUM_CLUSTERING_FOLDS = 5
MAX_RANKER_SAMPLES = 7500
DEEP_FOREST = {"candidates": 0, "layers": 4, "forests": 4, "random_splits": 1, "trees": 4, "leaf": 10}


def _parse_list(value: Any) -> Any:
    """Accept `10` and `10,25` as well as a list."""
    return value if isinstance(value, list | tuple) else [part for part in str(value).split(",") if part.strip()]


class ForestConfig(VectorConfig):
    recommender: Literal["ranker", "blend", "interests", "items"] = Field(  # type: ignore[assignment]
        "ranker", description="Score items by a learned ranker, a fixed blend, or the nearest sessions"
    )
    num_neighbors: int = Field(
        100, ge=1, alias="neighbours", description="Edges per item in the item graph, and nearest sessions of a kNN"
    )
    use_context: bool = Field(
        True,
        alias="context_features",
        description="Also describe candidates by the item graph, repeats, elapsed time and trends",
    )
    num_candidates: int = Field(
        3, ge=0, alias="candidates", description="Clusters to classify one by one; 0 classifies the session vector"
    )
    window_sizes: Annotated[list[PositiveInt], BeforeValidator(_parse_list)] = Field(
        [10], alias="windows", description="Window sizes of scanning, as in `10,25`"
    )
    stride: int | None = Field(None, ge=1, description="Stride of scanning. Default: the window size")
    max_levels: int = Field(1, ge=1, alias="layers", description="Maximum depth of the cascade")
    num_forests: int = Field(
        1, ge=1, alias="forests", description="Forests per level: extra-trees and random forests in turn"
    )
    num_random_splits: int = Field(
        10, ge=1, alias="random_splits", description="Splits that extra-trees try per node; 1 is completely random"
    )
    num_folds: int = Field(3, ge=1, alias="folds", description="Folds for out-of-fold class vectors")
    num_trees: int = Field(12, ge=1, alias="trees", description="Trees per forest and fold")
    min_samples_leaf: int = Field(40, ge=1, alias="leaf", description="Minimum rows in a leaf")
    weight_output: bool = Field(False, description="Also multiply the final prediction by the cluster importance")

    @model_validator(mode="after")
    def _validate_scanning(self) -> Self:
        for name in ("session_representation", "window_sizes", "stride", "weight_output"):
            field = ForestConfig.model_fields[name]
            if self.num_candidates and getattr(self, name) != field.default:
                raise ValueError(f"`{field.alias or name}` applies only to the paper's classifier. Add `candidates=0`")
        if not self.num_candidates and self.recommender == "ranker":
            if "recommender" in self.model_fields_set:
                raise ValueError("`recommender=ranker` needs `candidates` above 0. Pass `recommender=blend`")
            self.recommender = "blend"
        if not (self.num_candidates or self.use_context):
            raise ValueError("`context_features` has no effect with `candidates=0`. Leave it out")
        return self


class HeldOutFold(NamedTuple):
    """Training samples, with the modules that were fitted without their sessions."""

    samples: np.ndarray  # Indices into `train_samples`.
    clusters: ItemClusters
    graph: ItemGraph
    candidates: Candidates
    label: Tensor  # [samples, candidates]


class InterestForest(VectorModel):
    """A cascade of forests that predicts the cluster of a session's next click.

    In the paper it classifies the scanned concept vector. By default it classifies the session's edge to each of a few
    candidate clusters, so that all clusters share the trees, and an `ItemRanker` then scores the candidate items.
    """

    Settings = ForestConfig
    paper = PAPER | DEEP_FOREST
    depth: Tensor  # The number of levels that validation selected; 0 until then.

    def __init__(self, statistics: DatasetStatistics, config: ForestConfig) -> None:
        super().__init__(statistics, config)
        self.affinity = self.create_affinity()
        if config.recommender == "ranker":
            self.retriever, self.ranker = self.create_retriever(), ItemRanker()
        self.scanning = Scanning([] if config.num_candidates else config.window_sizes, config.stride)
        self.cascade = Cascade(config.max_levels, config.num_forests)
        self.register_buffer("depth", torch.tensor(0))

    def create_affinity(self) -> ClusterAffinity:
        config = self.config
        return ClusterAffinity(
            config.num_candidates, config.use_dwell, config.use_context and config.num_candidates > 0
        )

    def create_retriever(self) -> ItemRetriever:
        return ItemRetriever(bool(self.config.exclude_seen), self.config.use_dwell)

    def get_refit_state(self) -> dict[str, Tensor]:
        return {"depth": self.depth}

    @property
    def class_weight(self) -> Tensor:
        return torch.ones(2) if self.config.num_candidates else self.importance

    def get_prior(self, clusters: ItemClusters) -> Tensor:
        return clusters.importance if self.config.use_importance else normalize_rows(clusters.importance.sign())

    def forward(self, batch: GraphBatch) -> Tensor:
        if self.config.num_candidates:
            candidates = self.affinity(self.clusters(batch), self.get_prior(self.clusters))
            return candidates.to_distribution(self.cascade(candidates.features, self.class_weight)[..., 1])
        features = self.scanning(self.encode_sessions(batch).unsqueeze(1), self.class_weight)
        scores = self.cascade(features, self.class_weight)[:, 0]
        return normalize_rows(scores * self.class_weight if self.config.weight_output else scores)

    def score_items(self, batch: GraphBatch, interests: Tensor, item_cluster: Tensor) -> Tensor:
        if self.config.recommender == "ranker":
            return self.ranker(self.retriever(batch, interests, item_cluster))
        return super().score_items(batch, interests, item_cluster)

    def fit_decoder(self, sampler: SessionSampler) -> None:
        sequences, events, estimators = sampler.train_sequences, sampler.train_samples, self.create_estimators()
        fold = np.unique(sequences.sequence_id[events], return_inverse=True)[1] % self.config.num_folds
        weight = sampler.dataset.events.weight
        weight = np.ones(len(events)) if weight is None else weight[sequences.rows[events]]
        if self.config.num_candidates:
            graph = build_item_graph(sequences, self.config.num_neighbors)
            self.affinity.fit(sequences, self.clusters, graph)
            held_out = self.fit_held_out_folds(sampler)
            order = np.concatenate([part.samples for part in held_out]).argsort()
            features = torch.cat([part.candidates.features for part in held_out])
            label = torch.cat([part.label for part in held_out]).numpy().astype(np.int8)
            data = TrainingData(features[order], label[order], weight, fold)
        else:
            batches = sampler.sample_chunks(sequences, sequences.get_history(events))
            vectors = torch.cat([self.encode_sessions(batch) for batch in batches]).unsqueeze(1)
            data = TrainingData(vectors, self.clusters.cluster.numpy()[sequences.item[events], None], weight, fold)
            self.scanning.fit(data, self.clusters.num_clusters, estimators)
            data = data._replace(features=self.scanning(vectors, self.class_weight, fold))
        self.select_depth(sampler, self.cascade.fit_levels(data, self.class_weight, estimators))
        if self.config.recommender == "ranker":
            self.fit_ranker(sampler, graph, held_out, data)

    def fit_ranker(
        self, sampler: SessionSampler, graph: ItemGraph, held_out: list[HeldOutFold], data: TrainingData
    ) -> None:
        attributes = build_attribute_matrix(sampler.dataset, np.arange(len(self.clusters.cluster)))
        self.retriever.fit(self.clusters, graph, embed_attributes(attributes, self.config.seed))
        edges = [chunk for part in held_out for chunk in self.label_item_candidates(sampler, part, data)]
        features, label, weight = map(torch.cat, zip(*edges, strict=True))
        self.ranker.fit(features, label, weight, self.config.seed)

    def create_estimators(self) -> Iterator[Any]:
        config, rng = self.config, np.random.default_rng(self.config.seed)
        kinds = [config.num_random_splits, 0] if config.num_candidates else [0, config.num_random_splits]
        for num_splits in itertools.cycle(kinds):
            yield create_estimator(num_splits, config.num_trees, config.min_samples_leaf, int(rng.integers(2**31)))

    def fit_held_out_folds(self, sampler: SessionSampler) -> list[HeldOutFold]:
        session_fold = np.arange(len(sampler.train_sequences.offsets) - 1) % NUM_CLUSTERING_FOLDS
        folds = np.unique(session_fold[sampler.train_sequences.sequence_id[sampler.train_samples]])
        return [self.fit_held_out_fold(sampler, session_fold == fold) for fold in folds]

    def fit_held_out_fold(self, sampler: SessionSampler, is_held_out: np.ndarray) -> HeldOutFold:
        """Describe the samples of the sessions in the mask `is_held_out` by clusters and counts from the others.

        In-fold, a session has pulled its own items into one cluster, and the trees would expect that of new sessions.
        """
        sequences, events = sampler.train_sequences, sampler.train_samples
        samples = np.flatnonzero(is_held_out[sequences.sequence_id[events]])
        mask = ~is_held_out[sequences.sequence_id] | (len(samples) == len(events))
        others = SequenceIndex(sequences.sequence_id, sequences.time, sequences.item, mask)
        clusters, affinity = ItemClusters(self.clusters.num_clusters), self.create_affinity()
        clusters.fit(sampler.dataset, others, self.config.seed, num_starts=1)
        graph = build_item_graph(others, self.config.num_neighbors)
        affinity.fit(others, clusters, graph)
        batches = sampler.sample_chunks(sequences, sequences.get_history(targets := events[samples]))
        chunks = [affinity(clusters(batch), self.get_prior(clusters)) for batch in batches]
        candidates = Candidates(*map(torch.cat, zip(*chunks, strict=True)))
        target = clusters.assign(sampler.sample_items(sequences.item[targets]))
        return HeldOutFold(samples, clusters, graph, candidates, candidates.cluster == target.unsqueeze(1))

    def label_item_candidates(
        self, sampler: SessionSampler, part: HeldOutFold, data: TrainingData
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield the features, labels and weights of the candidate items of the latest samples in `part`.

        The label is whether the session's remaining clicks have the item. The interests are out-of-fold too.
        """
        sequences, retriever = sampler.train_sequences, self.create_retriever()
        retriever.fit(part.clusters, part.graph, self.retriever.attribute_vectors.numpy())
        item_cluster = part.clusters.assign(sampler.sample_items(np.arange(len(self.clusters.cluster))))
        latest = np.arange(len(part.samples))[-MAX_RANKER_SAMPLES // NUM_CLUSTERING_FOLDS :]
        for chunk in split_chunks(latest, self.chunk_size):
            samples, clusters = part.samples[chunk], Candidates(*(x[chunk] for x in part.candidates))
            probability = self.cascade(clusters.features, self.class_weight, data.fold[samples])[..., 1]
            events = sampler.train_samples[samples]
            batch = sampler.sample_history(sequences, sequences.get_history(events))
            items = retriever(batch, clusters.to_distribution(probability), item_cluster)
            session, event = get_remaining_clicks(sequences, events).to_coo()
            remaining = build_csr(session, sequences.item[event], (len(events), len(item_cluster))).sign()
            label = torch.from_numpy(sample_entries(remaining, items.session, items.item))
            weight = data.weight[samples] / np.sqrt(remaining.sum(1))  # Between the weights of precision and recall.
            yield items.features, label, torch.from_numpy(weight[items.session]).float()

    def select_depth(self, sampler: SessionSampler, depths: Iterator[int]) -> None:
        """Add levels while validation accuracy rises. Without validation rows, fit `self.depth` levels, or one."""
        split, weight = sampler.dataset.events.split, sampler.dataset.events.weight
        sequences = SequenceIndex.from_dataset(sampler.dataset, mask=split != TEST)
        events, best_accuracy = sampler.select_targets(sequences, split == VALID), -1.0
        target = self.clusters.assign(sampler.sample_items(sequences.item[events])).numpy()
        weight = np.ones(len(events)) if weight is None else weight[sequences.rows[events]]
        for depth in depths:
            if weight.sum():
                interests = self.predict_interests(sampler, sequences, sequences.get_history(events))
                accuracy = float(np.average(interests.argmax(1).numpy() == target, weights=weight))
                logger.info(format_metrics({"level": depth, "valid_accuracy": accuracy}))
                if accuracy <= best_accuracy:
                    self.cascade.truncate(depth - 1)
                    break
                best_accuracy = accuracy
            elif depth >= self.depth:
                break
        self.depth.fill_(len(self.cascade.fitted_levels))
