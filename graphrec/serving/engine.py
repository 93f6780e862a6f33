"""One run's answers to batches of validated requests.

The answer to a request depends only on the run, the request, and the stored events of the users that it names.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl
import torch
from pydantic_core import SchemaValidator

from graphrec.data.columns import Ragged
from graphrec.data.dataset import Dataset
from graphrec.data.times import Times
from graphrec.errors import InputError
from graphrec.evaluation.similar import get_similar_items
from graphrec.evaluation.top_items import ItemFilter, get_top_items
from graphrec.loader.candidates import Context
from graphrec.run import Run
from graphrec.serving.config import ServerConfig
from graphrec.serving.events import EventLog, find_event_obstacle
from graphrec.serving.metrics import Metrics, ValueCounter
from graphrec.serving.rows import Row, encode_rows, find_node_updates, parse_rows
from graphrec.serving.schemas import create_example_row, create_request_schemas
from graphrec.serving.store import EventStore

type Request = dict[str, Any]
type Response = dict[str, Any]


def find_route_obstacles(run: Run) -> dict[str, str | None]:
    """Return for each route why the run does not offer it, or None if it does."""
    dataset, task = run.dataset, run.dataset.schema.task
    has_vectors = dataset.items is not None and run.task.scorer.get_embeddings("item") is not None
    no_scores = f"A {task} run ranks items and scores no rows. Use /recommend."
    no_items = "This run cannot rank items, because it was trained without a user and an item column. Use /predict."
    return {
        "predict": None if task in ("ctr", "interest") else no_scores,
        "recommend": None if dataset.has_interactions else no_items,
        "similar": None if has_vectors else "The model of this run learns no item vectors.",
        "events": find_event_obstacle(dataset),
    }


class Engine:
    def __init__(
        self, run: Run, version: str, config: ServerConfig, get_store: Callable[[], EventStore], metrics: Metrics
    ) -> None:
        self.run, self.version, self.dataset, self.config, self.metrics = run, version, run.dataset, config, metrics
        self.obstacles = find_route_obstacles(run)
        routes = [route for route, obstacle in self.obstacles.items() if obstacle is None]
        self.schemas = create_request_schemas(self.dataset, config, routes)
        self.validators = {route: SchemaValidator(schema) for route, schema in self.schemas.items()}
        self.log = EventLog(self.dataset, get_store()) if "events" in routes else None
        self._value_counter = ValueCounter(self.dataset, metrics.field_values)
        encode_rows(self.dataset, [create_example_row(self.dataset)])  # Builds the lookups, and loads a text model.

    @torch.no_grad()
    def predict(self, requests: Sequence[Request]) -> list[Response]:
        log, is_click = self.log, self.dataset.schema.task == "ctr"
        reads_history = log is not None and (not is_click or self.run.task.sampler.history_length)
        keys: list[set[str]] = [set()] * len(requests)
        if log is not None and reads_history:
            keys = [set(map(log.get_key, {row[log.key_column] for row in x["rows"]})) for x in requests]
        histories = self._read_histories(keys)
        inputs = [x["rows"] + _collect_rows(histories, own) for x, own in zip(requests, keys, strict=True)]
        is_exclusive = find_node_updates(self.dataset, inputs)
        if not is_click:  # The rows of one session are each other's history.
            is_exclusive |= _find_overlaps(keys if log else [{""}] * len(requests))

        def score_group(indices: list[int]) -> Iterator[Response]:
            history = _collect_rows(histories, set().union(*(keys[index] for index in indices)))
            return self._score_rows([requests[index]["rows"] for index in indices], history)

        return self._map_groups(score_group, [None] * len(requests), is_exclusive)

    def _score_rows(self, tables: list[list[Row]], stored_rows: list[Row]) -> Iterator[Response]:
        rows, columns = list(itertools.chain(*tables)), {"score": np.zeros(0)}
        if rows:
            history, scorer = self._encode_history(stored_rows, len(tables)), self.run.task.scorer
            base = self.dataset if history is None else history
            new = encode_rows(base, rows, first_order=self.dataset.next_order + len(stored_rows))
            if history is not None:
                role = base.sequence_role
                sequence_ids = np.unique(getattr(new.events, role))
                scorer = scorer.with_history(history, sequence_ids[sequence_ids < len(base.nodes[role])])
            columns = scorer.predict(new)
            self._value_counter.count_values(new)
        lists, stop = {name: values.tolist() for name, values in columns.items()}, 0
        for table in tables:
            start, stop = stop, stop + len(table)
            own = {name: values[start:stop] for name, values in lists.items() if table}
            scores = next((values for name, values in own.items() if name.startswith("score")), [])
            yield {"scores": scores, "columns": own} if len(own) > 1 else {"scores": scores}

    @torch.no_grad()
    def recommend(self, requests: Sequence[Request]) -> list[Response]:
        keys = [{self.log.get_sequence_key(x["user"])} if self.log else set() for x in requests]
        histories = self._read_histories(keys)
        inputs = [_collect_rows(histories, own) for own in keys]
        is_exclusive = find_node_updates(self.dataset, inputs, with_new_items=True)
        # An item's latest value of such a column is part of every user's candidate rows.
        if item_columns := {field.column for field in self.dataset.schema.fields if field.determined_by == "item"}:
            is_exclusive |= [any(not item_columns.isdisjoint(row) for row in rows) for rows in inputs]
        options = [
            (x["k"], frozenset(x.get("context") or ()), repr(x.get("label")), x.get("candidates") is None)
            for x in requests
        ]

        def rank_group(indices: list[int]) -> Iterator[Response]:
            history = _collect_rows(histories, set().union(*(keys[index] for index in indices)))
            return self._rank_items([requests[index] for index in indices], history)

        return self._map_groups(rank_group, options, is_exclusive)

    def _rank_items(self, requests: list[Request], stored_rows: list[Row]) -> Iterator[Response]:
        """The requests differ only in `user`, `exclude`, and the values in `context` and `candidates`."""
        first, history = requests[0], self._encode_history(stored_rows, len(requests))
        dataset, scorer = self.dataset if history is None else history, self.run.task.scorer
        sequence_ids = dataset.nodes[dataset.sequence_role].find_indices(_to_series(x["user"] for x in requests))
        if "label" in first:
            scorer = scorer.select_objective(first["label"])
        if history is not None:
            scorer = scorer.with_history(history, np.unique(sequence_ids[sequence_ids >= 0]))
        times, context = _parse_contexts(scorer.dataset, [x.get("context") or {} for x in requests], sequence_ids)
        candidates = _create_filter(dataset, [x.get("candidates") for x in requests])
        excluded = _create_filter(dataset, [x.get("exclude") for x in requests])
        top = get_top_items(scorer, sequence_ids, first["k"], times, candidates, excluded, context)
        fallback = np.bincount(top["query"], top["fallback"], len(requests)) > 0
        self.metrics.recommendations.inc(len(requests))
        self.metrics.fallbacks.inc(int(fallback.sum()))
        for items, is_fallback in zip(_split_lists(dataset, top, len(requests)), fallback.tolist(), strict=True):
            yield {"items": items, "fallback": is_fallback}

    @torch.no_grad()
    def similar(self, requests: Sequence[Request]) -> list[Response]:
        items = self.dataset.nodes["item"].find_indices(_to_series(x["item"] for x in requests))
        if (items < 0).any():
            raise InputError("item: The run does not know this item.")

        def find_group(indices: list[int]) -> Iterator[Response]:
            top = get_similar_items(self.run.task.scorer, items[indices], requests[indices[0]]["k"])
            return ({"items": entries} for entries in _split_lists(self.dataset, top, len(indices)))

        return self._map_groups(find_group, [x["k"] for x in requests], np.zeros(len(requests), bool))

    def events(self, requests: Sequence[Request]) -> list[Response]:
        """Validate the rows of all requests, then store them in one commit."""
        assert self.log is not None
        rows, is_new = [row for request in requests for row in request["rows"]], []
        if rows:
            new, is_new = encode_rows(self.dataset, rows), self.log.add(rows)
            self._value_counter.count_values(new)
            self.metrics.events.labels("stored").inc(sum(is_new))
            self.metrics.events.labels("duplicate").inc(len(rows) - sum(is_new))
        flags = iter(is_new)
        counts = [(sum(itertools.islice(flags, len(x["rows"]))), len(x["rows"])) for x in requests]
        return [{"stored": stored, "duplicates": total - stored} for stored, total in counts]

    def delete_users(self, users: Sequence[str]) -> list[Response]:
        assert self.log is not None
        return [{"deleted": self.log.delete_user(user)} for user in users]

    def _read_histories(self, keys: list[set[str]]) -> dict[str, list[Row]]:
        return self.log.read(set().union(*keys), self.config.max_history_events) if self.log and any(keys) else {}

    def _encode_history(self, rows: list[Row], request_count: int) -> Dataset | None:
        """An invalid event fails a batch of several requests, so that each one skips only its own."""
        if self.log is None or not rows:
            return None
        history, skipped_count = self.log.encode_history(rows, skip_invalid=request_count == 1)
        self.metrics.skipped_events.inc(skipped_count)
        return history

    def _map_groups(
        self, function: Callable[[list[int]], Iterable[Response]], keys: Sequence[Hashable], is_exclusive: np.ndarray
    ) -> list[Response]:
        """Call `function` with the indices of each group of equal keys, and with each exclusive index alone."""
        groups = defaultdict(list)
        responses: dict[int, Response] = {}
        for index, (key, is_alone) in enumerate(zip(keys, is_exclusive.tolist(), strict=True)):
            groups[key, index if is_alone else None].append(index)
        for indices in groups.values():
            responses.update(zip(indices, function(indices), strict=True))
            self.metrics.batch_size.observe(len(indices))
        return [responses[index] for index in range(len(keys))]


def _collect_rows(histories: dict[str, list[Row]], keys: set[str]) -> list[Row]:
    return [row for key in sorted(keys & histories.keys()) for row in histories[key]] if histories else []


def _find_overlaps(sets: list[set[str]]) -> np.ndarray:
    """Return which sets share an element with an earlier one."""
    earlier: set[str] = set()
    overlaps = np.zeros(len(sets), bool)
    for index, own in enumerate(sets):
        overlaps[index] = not own.isdisjoint(earlier)
        earlier |= own
    return overlaps


def _to_series(ids: Iterable[str]) -> pl.Series:
    return pl.Series(list(ids), dtype=pl.String)


def _parse_contexts(dataset: Dataset, contexts: list[Row], sequence_ids: np.ndarray) -> tuple[Times | None, Context]:
    """Return the `times` and the `context` of `get_top_items`, for contexts that have the same columns."""
    time_column, times = dataset.schema.roles.get("time"), None
    if time_column in contexts[0]:
        try:
            times = dataset.parse_query_times([context[time_column] for context in contexts], sequence_ids)
        except InputError as error:
            raise InputError(str(error).replace("`at`", "context", 1)) from None
    columns = parse_rows(dataset, contexts, list(contexts[0].keys() - {time_column}), lambda _: "context")
    for field in (field for field in dataset.schema.fields if field.column in columns):
        dataset.encoder.encode_field(field, columns[field.column])  # An invalid value raises even for a fallback.
    return times, columns


def _create_filter(dataset: Dataset, id_lists: list[list[str] | None]) -> ItemFilter | None:
    if all(ids is None for ids in id_lists):
        return None
    items = dataset.nodes["item"].find_indices(_to_series(itertools.chain(*(ids or [] for ids in id_lists))))
    query = np.repeat(np.arange(len(id_lists)), [len(ids or []) for ids in id_lists])[items >= 0]
    return ItemFilter(Ragged.from_lengths(np.bincount(query, minlength=len(id_lists)), items[items >= 0]), False)


def _split_lists(dataset: Dataset, top: dict[str, np.ndarray], query_count: int) -> list[list[dict[str, Any]]]:
    lists: list[list[dict[str, Any]]] = [[] for _ in range(query_count)]
    ids = dataset.nodes["item"].ids.gather(top["item"]).to_list()
    for query, item, score in zip(top["query"].tolist(), ids, top["score"].tolist(), strict=True):
        lists[query].append({"item": item, "score": score})
    return lists
