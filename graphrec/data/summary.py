"""The printed summary of a dataset, and the drift of later tables from its training rows."""

import textwrap
from collections import defaultdict

import numpy as np
import pandas as pd

from graphrec.codes import FIRST_VALUE, MISSING, UNSEEN
from graphrec.data.columns import SPLIT_NAMES, Events, Nodes
from graphrec.data.encoder import Encoder, count_codes


def format_summary(encoder: Encoder, events: Events, nodes: dict[str, Nodes]) -> str:
    schema = encoder.schema
    counts = np.bincount(events.split, minlength=3)[:3]
    sizes = [f"{len(events):,} rows", *(f"{len(part):,} {role}s" for role, part in nodes.items())]
    parts = ", ".join(f"{count:,} {name}" for name, count in zip(SPLIT_NAMES, counts, strict=True))
    lines = [
        ("task", f"{schema.task}: {', '.join(sizes)}"),
        ("roles", ", ".join(f"{role.removesuffix('_column')}={name}" for role, name in schema.roles.items())),
    ]
    if schema.time_format:
        lines.append(("time", f"dates ({schema.time_format})" if schema.has_timestamps else "ordinal"))
    elif schema.task != "ctr":
        lines.append(("time", "none: rows are in file order"))
    lines.append(("split", f"{schema.split_method}: {parts}"))
    by_type = defaultdict(list)
    for field, size in zip(schema.fields, encoder.sizes, strict=True):
        type_name = {"hour": "from dates", "weekday": "from dates", "multi": "multi-valued"}.get(
            field.field_type, field.field_type
        )
        by_type[field.content or type_name].append(f"{field.name}\0({field.vector_length or size - FIRST_VALUE:,})")
    lines += [(type_name, ", ".join(fields)) for type_name, fields in by_type.items()]
    by_reason = defaultdict(list)
    for column, reason in schema.excluded_columns.items():
        by_reason[reason].append(column)
    lines += [("excluded", f"{', '.join(columns)} ({reason})") for reason, columns in by_reason.items()]
    lines += [("note", note) for note in schema.messages]
    return "\n".join(_wrap_line(title, text) for title, text in lines)


def _wrap_line(title: str, text: str) -> str:
    # Escape control codes in column names. NUL marks a non-breaking space.
    text = "".join(c if c.isprintable() or c == "\0" else repr(c)[1:-1] for c in text)
    indents = {"initial_indent": f"{title:<14}", "subsequent_indent": " " * 14}
    lines = textwrap.wrap(text, 100, break_long_words=False, break_on_hyphens=False, **indents)  # type: ignore[arg-type]
    return "\n".join(lines).replace("\0", " ")


def compute_drift(encoder: Encoder, events: Events, nodes: dict[str, Nodes]) -> pd.DataFrame:
    """A list counts its values and a text its terms. The other fields count rows."""
    codes = events.get_field_codes(nodes, np.ones(len(events), bool))
    rows = []
    for field, (values, weights), train_counts in zip(encoder.schema.fields, codes, encoder.counts, strict=True):
        new_counts = count_codes(values, weights, FIRST_VALUE)
        length = field.vector_length or 1
        fractions = [
            counts[code] / max(counts.sum(), 1) for counts in (new_counts, train_counts) for code in (UNSEEN, MISSING)
        ]
        totals = [count // length for count in (new_counts.sum(), new_counts[UNSEEN], new_counts[MISSING])]
        rows.append([field.name, *totals, *fractions])
    count_columns = ["field", "values", "unseen", "missing"]
    return pd.DataFrame(
        rows, columns=[*count_columns, "unseen_share", "missing_share", "train_unseen_share", "train_missing_share"]
    )
