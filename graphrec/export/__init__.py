"""A trained model for other tools: ONNX with its encoder tables, and embeddings as tables."""

import copy
import logging
from pathlib import Path
from typing import Any

import graphrec.compat  # noqa: F401
from graphrec.errors import InputError, TrainingError
from graphrec.export.onnx import write_onnx
from graphrec.export.vectors import ROLES, compute_embedding_table, embeddings
from graphrec.extras import require
from graphrec.io.manifest import write_manifest
from graphrec.tasks import Task
from graphrec.training.stored import StoredRun

logger = logging.getLogger(__name__)

__all__ = ["embeddings", "export"]


def export(stored: StoredRun, directory: Path) -> None:
    """Write all that the run can export into the empty `directory`."""
    task, name, schema = stored.task, stored.manifest["model"], stored.task.dataset.schema
    if task.model.device.type != "cpu":  # The ONNX graph is traced and verified on the CPU.
        task = type(task)(task.dataset, copy.deepcopy(task.model).cpu())
    for role in ROLES:
        if (table := compute_embedding_table(task, role)) is not None:
            table.to_parquet(directory / f"{role}_embeddings.parquet", index=False)
    if schema.task != "ctr" and not any(directory.iterdir()):
        raise InputError(f"A {name} run has no click model and no embeddings to export. Use recommend.")
    write_manifest(directory, "export", {"model": name, "roles": schema.roles} | _write_model(task, directory))


def _write_model(task: Task, directory: Path) -> dict[str, Any]:
    """A ranking model that cannot become ONNX still has its embeddings exported."""
    try:
        for module in ("onnxruntime", "onnx", "onnxscript"):
            require(module, "onnx")
        return write_onnx(task, directory)
    except (InputError, TrainingError) as error:
        if task.dataset.schema.task == "ctr":
            raise
        logger.warning(f"Exported only the embeddings. {error}")
        return {}
