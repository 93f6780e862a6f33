"""The report items of an interest model."""

import numpy as np
import pandas as pd

from graphrec.explain.charts import MAX_BARS, ReportItem, create_bars
from graphrec.explain.explanation import Explanation
from graphrec.explain.figure import truncate_label
from graphrec.explain.privacy import find_common_items
from graphrec.tasks import Task

MEASURES = {
    "clicks": "clicks so far",
    "dwell_share": "fraction of the dwell time",
    "score": "probability of the next click",
}
NUM_TOP_ITEMS, NUM_INTERESTS = 5, 10


def explain_interest(explanation: Explanation, task: Task, rows: np.ndarray) -> None:
    items = find_common_items(task.dataset)
    item_ids = task.dataset.nodes["item"].ids.gather(items).to_numpy()
    clusters = task.get_tables()["clusters"].sort_values("importance", ascending=False, ignore_index=True)
    top = {n: item_ids[task.scorer.item_cluster[items] == n][:NUM_TOP_ITEMS] for n in clusters["interest"]}
    clusters["top_items"] = [", ".join(ids) for ids in top.values()]
    suffixes = {n: f" ({truncate_label(', '.join(ids[:2]), 34)})" for n, ids in top.items() if len(ids)}
    names = {n: f"interest {n}{suffixes.get(n, '')}" for n in top}
    caption = (
        "An interest is a cluster of items, named by its most clicked ones. Its importance is its fraction of the "
        f"training sessions' clicks. These are the top {min(len(clusters), MAX_BARS)} of {len(clusters)}."
    )
    bars = {"importance": create_bars(names.values(), clusters["importance"])}
    explanation.items.append(ReportItem("clusters", "Interests", "Cluster importance", caption, clusters, bars=bars))
    if (row := explanation.row) is None:
        return
    assert task.dataset.events.session is not None
    dataset_row = int(rows[row])
    session_index = int(task.dataset.events.session[dataset_row])
    session = task.dataset.nodes["session"].ids[session_index]
    profile = pd.DataFrame({name: x[0] for name, x in task.scorer.describe_sessions(rows[[row]]).items()})
    profile = profile.reset_index(names="interest").merge(clusters[["interest", "top_items"]])
    profile = profile.sort_values("score", ascending=False, kind="stable", ignore_index=True)
    profile = profile[(profile.index < NUM_INTERESTS) | (profile["clicks"] > 0)].reset_index(drop=True)
    profile.insert(0, "session", session)
    bars = {measure: create_bars(profile["interest"].map(names), profile[name]) for name, measure in MEASURES.items()}
    caption = "The session's clicks and dwell time up to this row, and the interests that the model predicts next."
    section = f"Row {row}: session {truncate_label(session)}"
    explanation.items.append(ReportItem("row_profile", section, "The session's profile", caption, profile, bars=bars))
