"""Recall and latency of top-10 lists from the index of a large catalog, beside exact ranking, on generated data."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import graphrec
from graphrec.cli import run_command

EVENTS_PER_USER, ITEMS_PER_GROUP, GROUPS_PER_DEPARTMENT, NUM_BRANDS, NUM_FACTORS = 40, 1000, 10, 500, 8


def generate_tables(task: str, item_count: int, row_count: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return events and items. A user favors three groups of one department, and popularity follows a power law."""
    rng, user_count = np.random.default_rng(0), row_count // EVENTS_PER_USER
    group_count, shape = item_count // ITEMS_PER_GROUP, (user_count, EVENTS_PER_USER)
    group, brand = np.arange(item_count) // ITEMS_PER_GROUP, rng.integers(NUM_BRANDS, size=item_count)
    department = group // GROUPS_PER_DEPARTMENT
    items = pd.DataFrame({"item": np.arange(item_count), "group": group, "brand": brand, "department": department})
    items = items.astype(str).assign(price=rng.lognormal(3, 1, item_count).round(2))

    favorites = rng.integers(department[-1] + 1, size=(user_count, 1)) * GROUPS_PER_DEPARTMENT
    favorites = (favorites + rng.integers(GROUPS_PER_DEPARTMENT, size=(user_count, 3))) % group_count
    event_group = np.take_along_axis(favorites, rng.integers(3, size=shape), 1)
    event_group = np.where(
        rng.random(shape) < (0.7 if task == "ctr" else 0.1), rng.integers(group_count, size=shape), event_group
    )
    item = event_group * ITEMS_PER_GROUP + (ITEMS_PER_GROUP ** rng.random(shape)).astype(int) - 1
    for step in range(1, EVENTS_PER_USER) if task != "ctr" else ():
        is_revisit = task == "next-place"  # Otherwise each item has a typical successor.
        related = item[:, rng.integers(step)] if is_revisit else item[:, step - 1] ^ 5
        item[:, step] = np.where(rng.random(user_count) < 0.3, related, item[:, step])
    user, item = np.repeat(np.arange(user_count), EVENTS_PER_USER), item.ravel()
    seconds = 1_700_000_000 + np.sort(rng.integers(90 * 86_400, size=shape), 1).ravel()
    events = pd.DataFrame({"user": user, "item": item, "time": seconds})

    if task == "next-place":
        city = rng.uniform(-50, 50, (department[-1] + 1, 2))[department]
        points = city + rng.normal(0, 0.05, (group_count, 2))[group] + rng.normal(0, 0.01, (item_count, 2))
        items = items.drop(columns=["group", "department"]).assign(lat=points[:, 0], lon=points[:, 1])
    if task == "ctr":
        factors = [
            rng.normal(size=(index[-1] + NUM_BRANDS, NUM_FACTORS))[index] for index in (department, group, brand)
        ]
        vectors = (sum(factors) + rng.normal(size=(item_count, NUM_FACTORS)))[item] / 2
        segment = rng.integers(50, size=user_count)
        tastes = rng.normal(size=(50, NUM_FACTORS))[segment] + rng.normal(0, 0.5, (user_count, NUM_FACTORS))
        logit = 0.4 * (tastes[user, 1:] * vectors[:, 1:]).sum(1) + 0.5 * vectors[:, 0] - 1.5
        logit += (favorites[user] == group[item, None]).any(1)
        events["segment"], events["device"] = segment[user].astype(str), rng.choice(["phone", "laptop"], len(user))
        events["label"] = rng.logistic(size=len(user)) < logit
    return events, items


def measure(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[Any, float]:
    """Return the result and its CPU seconds."""
    start = time.process_time()
    return function(*arguments, **options), time.process_time() - start


def compute_recall(approximate: pd.DataFrame, exact: pd.DataFrame, key: str) -> float:
    """The fraction of the exact lists that was found. An item that ties with the last of a list is as good."""
    threshold = approximate[key].map(exact.groupby(key)["score"].min())
    return float((approximate["score"] >= threshold - 1e-6 * threshold.abs()).sum() / len(exact))


def main(
    out: Path,
    task: str = "next-item",
    items: int = 1_000_000,
    rows: int = 1_000_000,
    epochs: int = 1,
    requests: int = 200,
    exact_requests: int = 20,
) -> None:
    """Train the default model of a task into OUT, unless it is there, and time requests on one thread."""
    if not out.exists():
        events, item_table = generate_tables(task, items, rows)
        held_out = 0.005 if task == "ctr" else 20 / rows  # Exact ranking of a held-out event takes up to a second.
        shares = (1 - 2 * held_out, held_out, held_out)
        graphrec.train(events, out, task=task, items=item_table, epochs=epochs, shares=shares, split="time")
    torch.set_num_threads(1)
    run, rng = graphrec.load(out), np.random.default_rng(1)
    print(run)
    print(f"index: {measure(run.warm_up)[1]:.1f} CPU s")
    for method, role in [(run.recommend, "user"), (run.similar, "item")]:
        nodes = run.dataset.nodes[role]
        ids = nodes.ids.gather(rng.choice(nodes.num_train_nodes, requests, replace=False)).to_list()
        method(ids[0])
        lists, seconds = zip(*(measure(method, id_) for id_ in ids), strict=True)
        exact, exact_seconds = zip(*(measure(method, id_, exact=True) for id_ in ids[:exact_requests]), strict=True)
        median, p99 = 1000 * np.quantile(seconds, [0.5, 0.99])
        print(
            f"{method.__name__}: recall {compute_recall(pd.concat(lists), pd.concat(exact), role):.3f}, "
            f"median {median:.1f} ms, p99 {p99:.1f} ms, exact {1000 * np.median(exact_seconds):.0f} ms"
        )


if __name__ == "__main__":
    run_command(main)
