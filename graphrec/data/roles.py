"""The role of each column, the task that follows, and the validation of options that name columns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphrec.data import names
from graphrec.data.column_store import ColumnStore
from graphrec.data.config import DataConfig
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.schema import Schema, TaskName, get_label_roles
from graphrec.data.times import MIN_EPOCH, is_date_column
from graphrec.errors import InputError

_COMMON_ROLES = ("user", "session", "item", "time", "utc_offset", "split_column")
_TASK_ROLES: dict[TaskName, tuple[str, ...]] = {
    "ctr": ("label", *_COMMON_ROLES, "weight", "impressions", "position"),
    "next-item": (*_COMMON_ROLES, "category", "weight", "quantity"),
    "next-place": (*_COMMON_ROLES, "lat", "lon", "category", "weight"),
    "interest": (*_COMMON_ROLES, "category", "weight"),
}
_REQUIRED_ROLES: dict[TaskName, tuple[str, ...]] = {
    "ctr": ("label",),
    "next-item": ("user", "item"),
    "next-place": ("user", "item", "lat", "lon"),
    "interest": ("item",),
}
ROLES = tuple(dict.fromkeys(role for roles in _TASK_ROLES.values() for role in roles))
ITEM_ROLES = ("lat", "lon", "category")  # these may be columns of the item table
NUMERIC_ROLES = ("label", "weight", "impressions", "quantity", "time", "lat", "lon")
FIELD_TYPE_OPTIONS = ("categorical", "numeric", "multi", "text", "vector")
TYPE_OPTIONS = ("ignore", "keep", *FIELD_TYPE_OPTIONS)
_LABEL_OPTIONS = ("labels", "positive", "positive_threshold")
_TIME_WORDS = "time timestamp ts date datetime dt at epoch unixtime when"
_ATTRIBUTE_DATE_WORDS = """birth birthday birthdate dob born signup registered registration joined member release
    released published upload uploaded expiry expires"""
_SAMPLE_ROWS = 1000


def get_named_columns(options: DataConfig) -> list[str]:
    return [*options.labels, *(name for role in ROLES if (name := getattr(options, role)))]


def get_explicit_roles(options: DataConfig) -> dict[str, str]:
    labels = {f"label{number}": name for number, name in enumerate(options.labels, 1)}
    return labels | {role: name for role in ROLES if (name := getattr(options, role)) is not None}


def get_option(role: str) -> str:
    """The option that names the column of `role`."""
    return role if role in ROLES else "labels"


def resolve_typed_columns(options: DataConfig, table: str, columns: Sequence[str]) -> dict[str, set[str]]:
    """The columns that each of TYPE_OPTIONS names, as the tables write them."""
    typed_columns: dict[str, set[str]] = {option: set() for option in TYPE_OPTIONS}
    for option, selected in typed_columns.items():
        for name in getattr(options, option):
            matches = [column for column in columns if names.normalize_name(column) == names.normalize_name(name)]
            # A dataset config may name columns of optional side tables.
            if not matches and name not in options.user_columns + options.item_columns:
                raise names.create_missing_column_error(table, name, columns, f"Check `{option}`.")
            selected.update([name] if name in matches else matches)
    for column in columns:
        conflicts = [option for option in TYPE_OPTIONS if column in typed_columns[option]]
        if len(conflicts) > 1 and ("ignore" in conflicts or len(conflicts) - ("keep" in conflicts) > 1):
            raise _create_conflict_error(column, conflicts)
    for role, name in get_explicit_roles(options).items():
        if names.find_column(name, columns) in typed_columns["ignore"]:
            raise _create_conflict_error(name, [get_option(role), "ignore"])
    return typed_columns


def _create_conflict_error(column: str, options: Sequence[str]) -> InputError:
    if len(set(options)) == 1:
        return InputError(f"Column {column!r} is given to `{options[0]}` twice. Name it once.")
    return InputError(f"Column {column!r} is given to {' and '.join(f'`{name}`' for name in options)}. Choose one.")


@dataclass
class RoleInference:
    table: ColumnStore
    item_columns: Sequence[str]  # of the item table
    typed_columns: dict[str, set[str]]
    options: DataConfig

    def infer_roles(self) -> tuple[TaskName, dict[str, str]]:
        table, self.explicit = self.table, {}
        for role, name in get_explicit_roles(self.options).items():
            if (column := names.find_column(name, self._get_columns(role))) is None:
                raise names.create_missing_column_error(table.name, name, table.columns, f"Check `{get_option(role)}`.")
            self.explicit[role] = column
        task = self.options.task or self._infer_task()
        task_roles, roles = _TASK_ROLES[task], dict[str, str]()
        if self.options.labels and task == "ctr":
            task_roles = (*get_label_roles(self.explicit), *(role for role in task_roles if role != "label"))
        for role in sorted(task_roles, key=lambda role: role == "time"):  # time depends on the other roles
            candidates = self._find_time_candidates(task, roles) if role == "time" else self._find_candidates(role)
            if len(candidates) > 1:
                raise InputError(
                    f"{table.name}: columns {names.format_names(candidates)} could each be the {role}. "
                    f"Choose with `{role}`."
                )
            if candidates:
                roles[role] = candidates[0]
        roles = {role: roles[role] for role in task_roles if role in roles}
        if task in ("next-item", "next-place") and "user" not in roles and "session" in roles:
            roles["user"] = roles.pop("session")
        self._validate_roles(task, roles)
        return task, roles

    def _infer_task(self) -> TaskName:
        if self.options.labels or self._find_candidates("label"):
            return "ctr"
        if self._find_candidates("lat") and self._find_candidates("lon"):
            return "next-place"
        return "interest" if self._find_candidates("session") else "next-item"

    def _get_columns(self, role: str) -> list[str]:
        return list(dict.fromkeys([*self.table.columns, *(self.item_columns if role in ITEM_ROLES else ())]))

    def _get_unassigned_columns(self, role: str) -> list[str]:
        assigned = set(self.explicit.values())
        if role not in ("user", "item", "category"):  # these are fields too, so they may have a type
            assigned = assigned.union(*(self.typed_columns[option] for option in FIELD_TYPE_OPTIONS))
        if role == "quantity":  # `keep` makes it an item attribute
            assigned |= self.typed_columns["keep"]
        return [column for column in self._get_columns(role) if column not in assigned]

    def _find_candidates(self, role: str) -> list[str]:
        if role in self.explicit:
            return [self.explicit[role]]
        return next(iter(names.find_role_candidates(role, self._get_unassigned_columns(role))), [])

    def _find_time_candidates(self, task: TaskName, roles: dict[str, str]) -> list[str]:
        if "time" in self.explicit:
            return [self.explicit["time"]]
        columns = [name for name in self._get_unassigned_columns("time") if name not in roles.values()]
        groups = [list(filter(self._may_hold_times, group)) for group in names.find_role_candidates("time", columns)]
        candidates = next(filter(None, groups), [])
        if not candidates or names.normalize_name(candidates[0]) == "order":  # which may be an order id
            candidates = self._find_event_dates(task, roles, columns) or candidates
        clock = names.find_column("time", columns)
        if candidates and clock and self._sample(clock).text.head(1).str.contains(r"^\d\d?:\d\d(\D|$)").all():
            raise InputError(
                f"{self.table.name}: column {candidates[0]!r} holds the day and column {clock!r} the time of day. "
                f"Join them in one column, or pass `time={candidates[0]}` to order the rows by day alone."
            )
        return candidates

    def _sample(self, name: str) -> DictionaryColumn:
        return self.table.sample_column(name, np.arange(min(len(self.table), _SAMPLE_ROWS)))

    def _may_hold_times(self, name: str) -> bool:
        """A column named `time` may hold `morning` or `10:30`. Unparsable dates count, so that they are reported."""
        column = self._sample(name)
        has_digits = column.text.str.contains(r"(\d\D*){6}").to_numpy() | np.isfinite(column.parse_numbers())
        is_time = has_digits & ~column.text.str.contains(r"^\d\d?:\d\d\S*( ?[AP]M)?$").to_numpy()
        return bool(self.options.time_format) or is_date_column(column) or is_time.sum() > (~column.missing).sum() / 2

    def _find_event_dates(self, task: TaskName, roles: dict[str, str], columns: list[str]) -> list[str]:
        """The date columns, of any name, that are not attributes of the user or item."""
        dates = [name for name in columns if name not in self.typed_columns["keep"] and self._holds_dates(name, task)]
        dates = [name for name in dates if not self._is_constant_within(name, roles.get("item"))]
        varying = [name for name in dates if not self._is_constant_within(name, roles.get("user"))]
        if task != "ctr":
            return varying or dates  # every user may have a single basket
        # A click table needs no time, and may have optional dates as features.
        complete = [name for name in varying if not self.table[name].missing.any()]
        return complete if len(complete) == 1 or roles.keys() >= {"user", "item"} else []

    def _holds_dates(self, name: str, task: TaskName) -> bool:
        words, column = set(names.split_words(name)), self._sample(name)
        if words & set(_ATTRIBUTE_DATE_WORDS.split()) or column.missing.all():
            return False
        if (is_date := is_date_column(column)) or not words & set(_TIME_WORDS.split()):
            return is_date
        numbers = column.parse_numbers()[~column.missing]
        if np.isfinite(numbers).mean() > 0.5:  # a date rather than a duration such as `watch_time`
            numbers = numbers[np.isfinite(numbers)]
            is_serial = "date" in words and 30_000 < np.median(numbers) < 60_000
            is_compact = column.text.filter(~column.missing).str.contains(r"^(19|20)\d\d[01]\d[0-3]\d$").all()
            return np.quantile(numbers, 0.1) >= MIN_EPOCH or is_serial or is_compact
        return task != "ctr" and self._may_hold_times(name)

    def _is_constant_within(self, name: str, id_column: str | None) -> bool:
        if id_column is None:
            return False
        ids, values = self.table[id_column], self.table[name]
        id_count = len(ids.text)
        pair_count = len(np.unique(ids.index.astype(np.int64) * len(values.text) + values.index))
        return len(values.text) > 1 and id_count <= 0.9 * len(ids) and pair_count <= 1.05 * id_count

    def _validate_roles(self, task: TaskName, roles: dict[str, str]) -> None:
        table, options = self.table, self.options
        required = _REQUIRED_ROLES[task] + (("session",) if task == "interest" and "user" not in roles else ())
        for role in required:
            if role not in roles and not (role == "label" and options.labels):
                alternative = "" if options.task else ", or pass `label` to predict clicks"
                raise InputError(
                    f"{table.name}: the {task} task needs a {role} column. Name it with `{role}`{alternative}. "
                    f"The columns are {names.format_names(table.columns)}."
                )
        for role, column in roles.items():
            shared = [other for other in roles if roles[other] == column]
            if len(shared) > 1 and shared not in (["user", "session"], ["item", "category"]):
                raise _create_conflict_error(column, list(map(get_option, shared)))
            role_type = "numeric" if role in NUMERIC_ROLES else "categorical"
            for option in set(FIELD_TYPE_OPTIONS) - {role_type}:
                if column in self.typed_columns[option] and get_option(role) not in ("label", "labels", "category"):
                    raise _create_conflict_error(column, [role, option])
        applicable = _TASK_ROLES[task] + (_LABEL_OPTIONS if task == "ctr" else ())
        if options.label in options.columns:  # a dataset config describes its file for every task
            applicable += ("label", *_LABEL_OPTIONS)
        for name in (*ROLES, *_LABEL_OPTIONS):
            if getattr(options, name) not in (None, []) and name not in applicable:
                raise InputError(
                    f"`{DataConfig.get_key(name)}` does not apply to the {task} task. Remove it, or change `task`."
                )


def validate_against_base(options: DataConfig, base_options: DataConfig, schema: Schema) -> None:
    """Raise for an option that contradicts the schema of an earlier run, which a continued run keeps."""

    def normalize(value: object) -> object:
        if isinstance(value, list):
            return set(map(normalize, value))
        return names.normalize_name(value) if isinstance(value, str) else value

    field_types = {normalize(field.column): field.field_type for field in schema.fields}
    used_columns = {*field_types, *(normalize(name) for role, name in schema.roles.items() if role != "split_column")}
    stored = schema.roles | {"task": schema.task}
    fixed = {*ROLES, *TYPE_OPTIONS, *_LABEL_OPTIONS, "task", "multi_sep", "binning", "max_bins", "text_model"} - {
        "split_column"
    }
    for name in sorted(fixed & options.model_fields_set):
        value, base_value = getattr(options, name), getattr(base_options, name)
        if name not in TYPE_OPTIONS:
            is_consistent = normalize(value) in (normalize(base_value), normalize(stored.get(name)))
        else:
            columns = set(map(normalize, value)) - set(map(normalize, base_value))
            is_consistent = {"ignore": not columns & used_columns, "keep": columns <= used_columns}.get(
                name, all(field_types.get(column) == name for column in columns)
            )
        if not is_consistent:
            raise InputError(
                f"`{DataConfig.get_key(name)}` contradicts the earlier run, whose schema `from_run` keeps. "
                "Remove it, or train from scratch."
            )
