"""The visit nodes of a query: one for each place, or category, in the user's history."""

import numpy as np

from graphrec.graph import NodeStore
from graphrec.graph import event_types as types
from graphrec.graph.geo import compute_arc_km
from graphrec.graph.sequence_index import IndexRanges
from graphrec.loader.arrays import GraphArrays, create_edges
from graphrec.transforms.checkins import Checkins, TargetVocabulary

NUM_KERNELS, NUM_LAGS, NUM_DISTANCES = 20, 6, 2
MAX_TRAIN_VISITS, MAX_TRAIN_CHECKINS = 64, 256  # Means per query. A training batch with more is subsampled.
SATURDAY = 5


def add_visits(
    batch: GraphArrays,
    checkins: Checkins,
    vocabulary: TargetVocabulary,
    history: IndexRanges,
    max_length: int,
    hours: np.ndarray,
    targets: np.ndarray | None,
) -> np.ndarray:
    """Add the visits in the latest `max_length` check-ins, and return their classes. `targets` selects training.

    Nodes:
        visit: `lags` (hours, then check-ins, since its latest, second latest and first check-in), `km` (from the
            user's latest two check-ins), `log_q` and, in training, `is_target`.
        history: The check-ins behind the visits. Their edges carry `kernels`.
        visited: The distinct classes of the visits.
    """
    window, index, count = history.truncate(max_length), checkins.visits, batch.num_graphs
    user, latest = window.to_coo()
    is_latest = checkins.next_visit[latest] >= window.stop[user]
    user, latest, log_q = user[is_latest], latest[is_latest], np.zeros(np.count_nonzero(is_latest))
    is_target = checkins.target[latest] == (-1 if targets is None else targets[user])
    if targets is not None and len(user) > MAX_TRAIN_VISITS * count:
        kept, pair_probability = subsample_by_recency(user, MAX_TRAIN_VISITS * count // 2, is_target)
        user, latest, is_target, log_q = user[kept], latest[kept], is_target[kept], np.log(pair_probability)

    last = index.get_event_index(latest)
    pair = index.sequence_id[last]
    is_truncated = (window.start > history.start).any()
    first = index.get_history_before(pair, window.start[user]).stop if is_truncated else index.offsets[pair]
    visit, position = IndexRanges(first, last + 1).to_coo()
    probability = None
    if targets is not None and len(visit) > MAX_TRAIN_CHECKINS * count:
        kept, probability = subsample_by_recency(visit, MAX_TRAIN_CHECKINS * count * 3 // 4, False)
        visit, position = visit[kept], position[kept]
    week_hour = batch.nodes[types.USER].week_hour
    kernels = compute_kernels(checkins, history.stop, hours, week_hour, user[visit], index.rows[position])
    if probability is not None:
        kernels /= probability.astype(np.float32)
        kernels[0] = ((last + 1 - first) / np.bincount(visit))[visit]  # The plain count stays exact.

    marks, classes = index.rows[np.stack([last, np.maximum(last - 1, first), first], 1)], checkins.target[latest]
    lags = np.concatenate([hours[user, None] - checkins.hours[marks], history.stop[user, None] - 1 - marks], 1)
    recent = history.take(user).to_dense(NUM_DISTANCES)[0]
    km = compute_arc_km(checkins.points.take(recent, 0), checkins.points.take(marks[:, :1], 0))
    distinct, inverse = np.unique(classes, return_inverse=True)
    attributes = {"lags": lags, "km": km, "log_q": log_q, "is_target": is_target}
    batch.nodes |= {
        types.VISIT: NodeStore(len(user), **{name: x.astype(np.float32) for name, x in attributes.items()}),
        types.HISTORY: NodeStore(len(visit)),
        types.VISITED: NodeStore(len(distinct), values=(vocabulary.codes, distinct)),
    }
    batch.edges |= {
        types.HISTORY_TO_VISIT: create_edges(np.arange(len(visit)), visit, kernels=kernels.T),
        types.VISIT_TO_USER: create_edges(np.arange(len(user)), user),
        types.VISITED_TO_VISIT: {"index": inverse},
    }
    return classes


def subsample_by_recency(group: np.ndarray, budget: int, is_forced: np.ndarray | bool) -> tuple[np.ndarray, np.ndarray]:
    """Return about `budget` indices into the sorted `group`, and their probabilities of being sampled.

    The `n`-th last element of a group has probability `min(1, k / n)`, for the largest `k` that fits the budget.
    """
    import torch  # A checkpoint stores the state of its generator.

    rank = np.bincount(group).cumsum()[group] - np.arange(len(group))
    counts = np.bincount(rank)[1:]
    k = np.arange(1, len(counts) + 1)
    expected = counts.cumsum() + k * ((counts / k).sum() - (counts / k).cumsum())
    probability = np.where(is_forced, 1, np.minimum(max(np.count_nonzero(expected <= budget), 1) / rank, 1))
    # Systematic sampling, which has a far lower variance than independent draws.
    kept = np.flatnonzero(np.diff((probability.cumsum() + float(torch.rand(()))).astype(np.int64), prepend=0))
    return kept, probability[kept]


def compute_kernels(
    checkins: Checkins, stop: np.ndarray, hours: np.ndarray, week_hour: np.ndarray, user: np.ndarray, event: np.ndarray
) -> np.ndarray:
    """Return `[NUM_KERNELS, events]` weights of earlier check-ins, by recency and by similarity to their query."""
    last, event_hour, query_hour = stop[user] - 1, checkins.week_hour[event], week_hour[user]
    age, steps = (hours[user] - checkins.hours[event]).astype(np.float32), (last - event).astype(np.float32)
    recency = compute_decay(steps, 40)

    hour_distance = np.abs(event_hour - query_hour - 24 * np.rint((event_hour - query_hour) / 24))
    day, query_day = (event_hour / 24).astype(np.int8), (query_hour / 24).astype(np.int8)
    same_hour, near_hour = compute_decay(hour_distance, 1.5), compute_decay(hour_distance, 2.5)

    pause_ratio = (checkins.pause[event] + 0.1) / (hours[user] - checkins.hours[last] + 0.1)
    same_pause = compute_decay(np.log(pause_ratio, dtype=np.float32), 1.2)
    last_target, second = checkins.target[last], checkins.second_previous_target[event]
    follows, next_event = checkins.previous_target[event] == last_target, checkins.sequences.instant_stop[event]
    kernels = [
        np.ones(len(event), np.float32),
        *(compute_decay(age, scale) for scale in (12, 24 * 7, 24 * 45)),
        compute_decay(steps, 8),
        recency,
        compute_decay(hour_distance, 0.4),
        same_hour,
        compute_decay(hour_distance, 4),
        same_hour * recency,
        same_hour * ((day >= SATURDAY) == (query_day >= SATURDAY)),
        near_hour * (day == query_day),
        recency * (day == query_day),
        same_pause,
        follows,
        follows * recency,
        follows * same_pause,
        follows * near_hour,
        follows & (second >= 0) & (second == checkins.previous_target[last]),
        (next_event <= last) & (checkins.target.take(next_event, mode="clip") == last_target),
    ]
    return np.stack(kernels)


def compute_decay(lag: np.ndarray, scale: float) -> np.ndarray:
    """Return 1 at a `lag` of 0, and a quarter at `scale`."""
    return 1 / np.square(1 + np.square(lag / scale))
