"""The next-place sampler."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from graphrec.codes import FIRST_VALUE
from graphrec.data.columns import TRAIN, Codes
from graphrec.data.dataset import Dataset
from graphrec.errors import InputError
from graphrec.graph import NodeStore
from graphrec.graph import event_types as types
from graphrec.graph.geo import compute_pairwise_km
from graphrec.loader.arrays import GraphArrays, create_edges
from graphrec.loader.negatives import NegativeSampler
from graphrec.loader.queries import Queries, QuerySampler
from graphrec.loader.views import shared_property
from graphrec.loader.visits import add_visits
from graphrec.transforms.checkins import Checkins, Target, TargetVocabulary, estimate_typical_km

if TYPE_CHECKING:
    from graphrec.graph import GraphBatch


class CheckinSampler(QuerySampler):
    """Samples a user's latest check-ins and visits (see `add_visits`) at a query time.

    Nodes:
        user: `values`, the query's `week_hour`, and `unknown_km`, which replaces distances without coordinates.
        checkin: Newest first, with `age` in hours, `week_hour` and `hop_km` from the check-in before it. Their edges
            carry `hours` and `km`.
        place, candidate: The check-ins' places and the classes to score, with `node_id`, `values` and the unit vector
            `point`. All queries share the candidates, which by default are class 0 and their histories'.

    Args:
        visit_history_length: 0 omits the visits.
        unknown_km: By default, the typical distance between a user's places in training.
        use_time, use_coordinates: False samples the table as if it had only an order, or no coordinates.
    """

    def __init__(
        self,
        dataset: Dataset,
        target: Target = "place",
        max_history_length: int = 8,
        visit_history_length: int = 2000,
        num_negatives: int = 128,
        unknown_km: float | None = None,
        use_time: bool = True,
        use_coordinates: bool = True,
    ) -> None:
        super().__init__(dataset)
        self.target, self.vocabulary = target, TargetVocabulary(dataset, target, use_coordinates)
        self.max_history_length, self.visit_history_length = max_history_length, visit_history_length
        self.num_negatives, self.use_time, self.use_coordinates = num_negatives, use_time, use_coordinates
        if unknown_km is not None:
            self.unknown_km = unknown_km

    @property
    def utc_offset(self) -> np.ndarray | None:
        return self.dataset.events.utc_offset if self.use_time else None

    def with_history(self, new: Dataset, sequence_ids: np.ndarray | None = None) -> Self:
        view = super().with_history(new, sequence_ids)
        if new.nodes["item"] is not self.dataset.nodes["item"]:
            view.vocabulary = TargetVocabulary(view.dataset, self.target, self.use_coordinates)
        return view

    def get_targets(self, rows: np.ndarray) -> np.ndarray:
        return self.vocabulary.place_class[super().get_targets(rows)]

    def sample_arrays(self, queries: Queries, candidates: NodeStore | None = None) -> GraphArrays:
        if candidates is None:
            candidates = self.create_candidates(np.union1d(self.checkins.target[queries.history.to_coo()[1]], [0]))
        return self._sample_checkins(self.checkins, queries, candidates)

    def sample_train(self, indices: np.ndarray) -> "GraphBatch":
        targets, queries = self.get_targets(indices), self.get_queries(indices, self.train_sequences)
        classes = np.union1d(targets, self.negatives.sample())
        batch = self._sample_checkins(self.train_checkins, queries, self.create_candidates(classes), targets)
        batch.nodes[types.CANDIDATE].log_q = self.negatives.get_log_q(classes, len(indices))
        batch.nodes[types.TARGET], batch.weight = NodeStore(len(indices), 1), self.get_loss_weights(indices)
        batch.edges[types.CANDIDATE_TO_TARGET] = {"index": classes.searchsorted(targets)[:, None]}
        return batch.to_batch()

    def _sample_checkins(
        self, checkins: Checkins, queries: Queries, candidates: NodeStore, targets: np.ndarray | None = None
    ) -> GraphArrays:
        history, count, vocabulary = queries.history, len(queries.time), self.vocabulary
        hours, week_hour = checkins.convert_times(history.lengths, queries.time, queries.utc_offset)
        event, mask = history.to_dense(self.max_history_length)
        place = checkins.sequences.item[event] * mask[:, :1]  # An empty history would point at the target.
        node_id, inverse = np.unique(place, return_inverse=True)
        points = vocabulary.place_points[place]
        age = ((hours[:, None] - checkins.hours[event]) * mask).astype(np.float32)
        km = compute_pairwise_km(points, points)
        attributes = {"age": age, "week_hour": checkins.week_hour[event] * mask, "hop_km": np.zeros_like(age)}
        attributes["hop_km"][:, :-1] = km.diagonal(1, 1, 2)
        nodes = {
            types.USER: NodeStore(
                count,
                values=(self.dataset.nodes["user"].codes, queries.sequence_id),
                week_hour=week_hour,
                unknown_km=np.full(count, self.unknown_km, np.float32),
            ),
            types.CHECKIN: NodeStore(*mask.shape, mask=mask, **attributes),
            types.PLACE: _create_nodes(node_id, self.dataset.nodes["item"].codes, vocabulary.place_points),
            types.CANDIDATE: candidates,
        }
        edges = {
            types.PLACE_TO_CHECKIN: {"index": inverse * mask},
            types.CHECKIN_EDGES: {"mask": mask[:, None], "hours": np.abs(age[:, None] - age[:, :, None]), "km": km},
        }
        batch = GraphArrays(count, nodes, edges)
        if self.visit_history_length:
            visited = add_visits(batch, checkins, vocabulary, history, self.visit_history_length, hours, targets)
            classes = candidates.node_id
            column = classes.searchsorted(visited).clip(max=len(classes) - 1)
            visit = np.flatnonzero(classes[column] == visited)
            edges[types.VISIT_TO_CANDIDATE] = create_edges(visit, column[visit])
        return batch

    def create_candidates(self, classes: np.ndarray) -> NodeStore:
        """Return the nodes of the sorted `classes`."""
        return _create_nodes(classes, self.vocabulary.codes, self.vocabulary.points)

    def get_typical_gaps(self, count: int) -> np.ndarray:
        """Return `count` evenly spaced quantiles of the time between a user's training check-ins."""
        sequences = self.train_sequences
        gaps = np.diff(sequences.time)[np.diff(sequences.sequence_id) == 0]
        return np.quantile(gaps[gaps > 0], (np.arange(count) + 0.5) / count, method="nearest")

    @cached_property
    def all_candidates(self) -> NodeStore:
        if self.base and self.base.vocabulary is self.vocabulary:
            return self.base.all_candidates
        return self.create_candidates(np.arange(len(self.vocabulary)))

    @shared_property
    def unknown_km(self) -> float:
        return estimate_typical_km(self.train_sequences, self.vocabulary.place_points)

    @cached_property
    def checkins(self) -> Checkins:
        return Checkins(self.sequences, self.vocabulary, self.utc_offset)

    @cached_property
    def train_checkins(self) -> Checkins:
        return Checkins(self.train_sequences, self.vocabulary, self.utc_offset)

    @cached_property
    def train_samples(self) -> np.ndarray:
        rows = self.train_sequences.rows
        rows = rows[self.train_sequences.get_history(np.arange(len(rows))).lengths > 0]
        rows = rows[self.dataset.events.split[rows] == TRAIN]
        rows = rows[self.get_targets(rows) >= FIRST_VALUE] if self.target == "category" else rows
        if not len(rows):
            raise InputError(
                f"No training row has both a {self.target} and an earlier row of its user, "
                "so there is nothing to learn. Give longer histories."
            )
        return rows

    @cached_property
    def negatives(self) -> NegativeSampler:
        counts = np.bincount(self.get_targets(self.train_samples), minlength=self.vocabulary.num_catalog_classes)
        return NegativeSampler(counts / len(self.train_samples), self.num_negatives)


def _create_nodes(node_id: np.ndarray, codes: Codes, points: np.ndarray) -> NodeStore:
    return NodeStore(len(node_id), node_id=node_id, values=(codes, node_id), point=points[node_id])
