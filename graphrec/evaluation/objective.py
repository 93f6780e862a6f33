"""Which of several labels to rank by."""

import math
from collections.abc import Mapping
from typing import Any

from graphrec.data import names
from graphrec.errors import InputError


def find_label_index(name: str, labels: list[str]) -> int:
    if (match := names.find_column(name, labels)) is None:
        raise InputError(f"This run has no label {name!r}. Set `label` to one of {names.format_names(labels)}.")
    return labels.index(match)


def parse_objective(label: str | Mapping[str, Any], labels: list[str]) -> tuple[float, ...]:
    """Return the weight of each of `labels`, from a name, a mapping, or a text such as `click=1,buy=5`."""
    if not isinstance(label, str):
        terms = list(label.items())
    elif label in labels:
        terms = [(label, 1)]
    else:
        terms = [term.rpartition("=")[::2] if "=" in term else (term, 1) for term in label.split(",")]
    weights = [0.0] * len(labels)
    for name, text in terms:
        try:
            weight = float(text)
        except (TypeError, ValueError):
            weight = math.nan
        if not math.isfinite(weight):
            raise InputError(f"`label` gives {name!r} the weight {text!r}. Pass a finite number.")
        weights[find_label_index(name.strip(), labels)] += weight
    if not any(weights):
        raise InputError("`label` gives every label the weight 0. Give one another weight.")
    return tuple(weights)
