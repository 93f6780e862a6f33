"""The Prometheus metrics. No label holds a value from a request."""

import os

import numpy as np
from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from graphrec.codes import FIRST_VALUE, MISSING, UNSEEN
from graphrec.data.dataset import Dataset
from graphrec.data.nodes import ENTITY_TYPES

MULTIPROCESS_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
LATENCY_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)
VALUE_STATES = {FIRST_VALUE: "known", UNSEEN: "unseen", MISSING: "missing"}


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()

        def create_counter(name: str, description: str, *labels: str) -> Counter:
            return Counter(f"graphrec_{name}", description, labels, registry=registry)

        self.latency = Histogram(
            "graphrec_request_duration_seconds",
            "Time from the request's headers to the response",
            ["route", "status"],
            buckets=LATENCY_BUCKETS,
            registry=registry,
        )
        self.batch_size = Histogram(
            "graphrec_batch_requests", "Requests scored together", buckets=(1, 4, 16, 64, 256), registry=registry
        )
        self.recommendations = create_counter("recommendations", "Recommendation lists")
        self.fallbacks = create_counter("fallbacks", "Recommendation lists ranked by popularity, for lack of a history")
        self.field_values = create_counter("field_values", "Values in scored rows and events", "field", "state")
        self.events = create_counter("events", "Acknowledged events", "result")
        self.skipped_events = create_counter("skipped_events", "Stored events left out of a history as invalid")
        self.run_loads = create_counter("run_loads", "Attempts to replace the run", "result")

    def render(self) -> bytes:
        if MULTIPROCESS_VARIABLE not in os.environ:
            return generate_latest(self.registry)
        MultiProcessCollector(registry := CollectorRegistry())
        return generate_latest(registry)


class ValueCounter:
    """Counts the known, unseen and missing values of one run's ids and row fields."""

    def __init__(self, dataset: Dataset, counter: Counter) -> None:
        self._roles = [role for role in ENTITY_TYPES if role in dataset.nodes]
        fields = [dataset.schema.get_fields(ENTITY_TYPES[role])[0] for role in self._roles]
        fields += dataset.schema.get_fields("row")
        self._offsets = (FIRST_VALUE + 1) * np.arange(len(fields))
        self._counters = {
            offset + code: counter.labels(field.name, state)
            for offset, field in zip(self._offsets.tolist(), fields, strict=True)
            for code, state in VALUE_STATES.items()
        }

    def count_values(self, new: Dataset) -> None:
        ids = [new.nodes[role].codes.single[getattr(new.events, role), :1] for role in self._roles]
        single = np.concatenate([*ids, new.events.codes.single], axis=1)
        keys = [(np.minimum(single, FIRST_VALUE) + self._offsets[: single.shape[1]]).ravel()]
        for lists, offset in zip(new.events.codes.multi, self._offsets[single.shape[1] :], strict=True):
            keys.append(np.minimum(lists.values, FIRST_VALUE) + offset)
        for key, count in enumerate(np.bincount(np.concatenate(keys)).tolist()):
            if count and (counter := self._counters.get(key)):
                counter.inc(count)
