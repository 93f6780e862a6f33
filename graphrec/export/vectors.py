"""The embeddings of users and items, under their original ids."""

import pandas as pd

from graphrec.errors import InputError
from graphrec.tasks import Task
from graphrec.training.stored import StoredRun

ROLES = ("user", "item")


def embeddings(stored: StoredRun, role: str) -> pd.DataFrame:
    """Return a column `user` or `item` with the ids, and the vectors in `e0`, `e1`, ..."""
    if role not in ROLES:
        raise InputError(f"There are no embeddings of {role!r}. Choose 'user' or 'item'.")
    if role not in stored.task.dataset.nodes:
        raise InputError(f"This run has no {role}s. Name their column with `{role}`, and train again.")
    if (table := compute_embedding_table(stored.task, role)) is None:
        raise InputError(f"{stored.manifest['model']} learns no {role} embeddings. Train edgeselect, fcan or stam.")
    return table


def compute_embedding_table(task: Task, role: str) -> pd.DataFrame | None:
    has_vectors = role in task.dataset.nodes and task.dataset.schema.task != "interest"
    if not has_vectors or (result := task.scorer.get_embeddings(role)) is None:
        return None
    nodes, vectors = result
    table = pd.DataFrame(vectors.numpy()).add_prefix("e")
    table.insert(0, role, task.dataset.nodes[role].ids.gather(nodes).to_pandas())
    return table
