"""Column names: normalization, matching, and the conventional names of each role."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from graphrec.errors import InputError
from graphrec.io.dialect import normalize_name

# For each role, groups of normalized names in descending priority. Id roles may append "id".
ROLE_ALIASES = {
    "label": "label | click clicked isclick isclicked clk clicks | target y",
    "user": "user | uid customer visitor reviewer memberid clientid",
    "session": "session | visitid",
    "item": "item | product movie place venue poi article sku asin song book trackid videoid | adid locationid",
    "time": "time timestamp | datetime eventtime ts unixtime utctime createdat checkintime clicktime"
    " | date eventdate | step | order",
    "lat": "lat latitude",
    "lon": "lon lng long longitude",
    "category": "category | venuecategory itemcategory placecategory categoryname",
    "impressions": "impressions",
    "quantity": "quantity | qty | orderquantity | quantityordered | salesquantity | itemquantity | units",
    "split_column": "split",
}
ROW_ID_NAMES = ("id", "index", "row", "rowid", "indexlevel0")
_ID_ROLES = ("user", "session", "item", "category")


def split_words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]


def find_role_candidates(role: str, columns: Sequence[str]) -> list[list[str]]:
    """The columns named by an alias of `role`, in groups of descending priority."""
    suffix = "id" if role in _ID_ROLES else ""
    variants = {column: {normalize_name(column), normalize_name(column).removesuffix(suffix)} for column in columns}
    aliases = [set(group.split()) for group in ROLE_ALIASES.get(role, "").split("|")]
    groups = [[column for column in variants if variants[column] & group] for group in aliases]
    return [group for group in groups if group]


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """The exact match of `name`, else its only normalized match."""
    if name in columns:
        return name
    matches = [column for column in columns if normalize_name(column) == normalize_name(name)]
    return matches[0] if len(matches) == 1 else None


def match_columns(expected: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    """Expected name -> column, for those that exist. A column that matches exactly matches no other name."""
    expected = list(expected)
    exact = set(expected) & set(columns)
    others = [column for column in columns if column not in exact]
    matches = {name: name if name in exact else find_column(name, others) for name in expected}
    return {name: column for name, column in matches.items() if column is not None}


def create_missing_column_error(table: str, name: str, columns: Sequence[str], hint: str) -> InputError:
    return InputError(f"{table} has no column {name!r}. {hint} Its columns are {format_names(columns)}.")


def format_names(columns: Sequence[str], max_count: int = 45) -> str:
    suffix = f" and {len(columns) - max_count} more" if len(columns) > max_count else ""
    return ", ".join(repr(column[:40]) for column in columns[:max_count]) + suffix


def deduplicate_columns(columns: dict[str, Any], existing_names: Iterable[object]) -> dict[str, Any]:
    """Prefix the names in `columns` that the table already has: `score` becomes `graphrec_score`."""
    lowered = {str(name).lower() for name in existing_names}
    while any(name.lower() in lowered for name in columns):
        columns = {f"graphrec_{name}" if name.lower() in lowered else name: x for name, x in columns.items()}
    return columns
