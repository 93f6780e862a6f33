"""Synthetic datasets for each task: a module named after the task, with `example(rows, seed)`."""

import importlib
from typing import Any, get_args

from graphrec.data.schema import TaskName
from graphrec.demo.base import Example
from graphrec.errors import InputError


def example(task: str = "ctr", **options: Any) -> Example:
    if task not in get_args(TaskName):
        raise InputError(f"There is no task {task!r}. Choose one of {', '.join(get_args(TaskName))}.")
    return importlib.import_module(f"graphrec.demo.{task.replace('-', '_')}").example(**options)
