"""The models, each a plain PyTorch module. A new one is a file and a line in its task's `MODELS`."""

import graphrec.compat  # noqa: F401
from graphrec.models import click, interest, place, sequence
from graphrec.models.base import Model
from graphrec.models.click import EdgeSelect, FiGNN, WeMaps
from graphrec.models.sequence import FCAN, SASRec

TASK_MODELS = {
    "ctr": click.MODELS,
    "next-item": sequence.MODELS,
    "next-place": place.MODELS,
    "interest": interest.MODELS,
}
DEFAULT_MODELS = {task: next(iter(models)) for task, models in TASK_MODELS.items()}
# A name that several tasks have, such as "item-knn", stands for the first task's model.
MODELS: dict[str, type[Model]] = click.MODELS | sequence.MODELS | place.MODELS
MODELS |= {name: model for name, model in interest.MODELS.items() if name not in MODELS}


def get_models(task: str | None) -> dict[str, type[Model]]:
    """Return `MODELS`, in which a name that several tasks have stands for the model of `task`."""
    return MODELS | TASK_MODELS.get(task or "", {})


__all__ = ["DEFAULT_MODELS", "FCAN", "MODELS", "EdgeSelect", "FiGNN", "Model", "SASRec", "WeMaps", "get_models"]
