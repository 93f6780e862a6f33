"""The assignment of rows to the training, validation and test splits."""

from collections.abc import Callable

import numpy as np

from graphrec.data.columns import TEST, TRAIN, VALID
from graphrec.data.config import DataConfig
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.schema import Schema
from graphrec.errors import InputError

type Ratios = tuple[float, float, float]
type GroupFinder = Callable[[], np.ndarray]  # a group id per row; called only if the method could split a group

_SPLIT_CODES = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
_SPLIT_CODES |= dict.fromkeys(["valid", "val", "validation", "dev"], VALID)


def split_rows(
    row_count: int,
    column: DictionaryColumn | None,
    keys: dict[str, np.ndarray],
    schema: Schema,
    options: DataConfig,
    find_groups: GroupFinder,
) -> tuple[np.ndarray, str]:
    """The split of each row, and a description of the method. `keys` has `time`, `user` and `session`, if known."""
    if column is None:
        return _split_by_method(row_count, keys, schema, options, options.split_ratios, find_groups)
    codes = column.text.str.to_lowercase().replace_strict(_SPLIT_CODES, default=-1).to_numpy()
    column.validate_values(codes < 0, "is not train, valid or test. Correct the cell, or pass the column to `ignore`.")
    split, description = codes.astype(np.int8)[column.index], f"by column {column.name!r}"
    train = np.flatnonzero(split == TRAIN)
    if not len(train):
        raise InputError(f"{column.format_location(0)}, column {column.name!r}: no row is marked train. Mark some.")
    if (ratio := options.split_ratios[VALID]) and not (split == VALID).any():  # early stopping needs some
        keys = {role: values[train] for role, values in keys.items()}
        split[train], method = _split_by_method(
            len(train), keys, schema, options, (1 - ratio, ratio, 0), lambda: find_groups()[train]
        )
        description += f", with validation rows taken from its training rows ({method})"
    return split, description


def validate_split_options(options: DataConfig, description: str) -> None:
    """Raise for an option that had no effect on the split that `split_rows` described."""
    is_from_column = description.startswith("by column") and not description.endswith(")")
    has_effect = {
        "split": not is_from_column,
        "split_seed": "(seed " in description,
        "split_ratios": 0 in options.split_ratios[: TEST if is_from_column else None]
        or not (is_from_column or "leave-last-out" in description),
    }
    for name in has_effect.keys() & options.model_fields_set:
        if not has_effect[name]:
            hint = "pass that column to `ignore`" if is_from_column else "choose another `split`"
            raise InputError(
                f"`{DataConfig.get_key(name)}` has no effect, because the split is {description}. Remove it, or {hint}."
            )


def _split_by_method(
    row_count: int,
    keys: dict[str, np.ndarray],
    schema: Schema,
    options: DataConfig,
    ratios: Ratios,
    find_groups: GroupFinder,
) -> tuple[np.ndarray, str]:
    time, method = keys.get("time"), options.split
    sessions = keys.get("session") if schema.task == "interest" else None
    sequences = sessions if sessions is not None else keys.get("user", keys.get("session"))
    if time is None and method == "time":
        raise InputError("`split=time` needs a time column. Name it with `time`.")
    if method == "random" or (time is None and method is None):
        rng, description = np.random.default_rng(options.split_seed), f"at random (seed {options.split_seed})"
        if sessions is None:
            return _align_groups(_partition(rng.permutation(row_count), ratios), find_groups()), description
        starts, session = _find_group_starts(sessions, np.arange(row_count))
        return _partition(rng.permutation(starts.argsort()), ratios)[session], f"whole sessions {description}"

    time = np.arange(row_count) if time is None else time
    is_per_sequence = method is None and not schema.has_timestamps and sessions is None
    if method == "leave-last-out" or (is_per_sequence and sequences is not None and schema.task != "ctr"):
        if sequences is None:
            raise InputError("`split=leave-last-out` needs a user column. Name it with `user`.")
        later_count, size = _count_later(sequences, time, by_instant=True)
        valid, test = int(ratios[VALID] > 0), int(ratios[TEST] > 0)
        has_enough = size > valid + test
        return _hold_out_last(later_count, valid * has_enough, test * has_enough), "leave-last-out"
    if is_per_sequence and sequences is not None:
        later_count, size = _count_later(sequences, time, by_instant=False)
        valid_count, test_count = (np.floor(size * ratio + 0.5) for ratio in ratios[VALID:])
        split = _hold_out_last(later_count, valid_count, test_count)
        if all((split == code).any() for code in (TRAIN, VALID, TEST) if ratios[code]):
            return split, "each user's last rows"
    if sessions is not None:
        starts, session = _find_group_starts(sessions, np.argsort(time, kind="stable").argsort())
        return _partition(starts.argsort(), ratios)[session], "whole sessions by their start"

    # All rows of one instant stay together. If that would empty a split, only the groups do.
    exact = _partition(np.argsort(time, kind="stable"), ratios)
    split = (time > time[exact == TRAIN].max()).astype(np.int8) + (time > time[exact <= VALID].max())
    if any((split == code).any() != (exact == code).any() for code in (VALID, TEST)):
        split = _align_groups(exact, find_groups())
    return split, "by time" if schema.has_timestamps else "by order"


def _hold_out_last(later_count: np.ndarray, valid_count: np.ndarray, test_count: np.ndarray) -> np.ndarray:
    return (later_count < test_count).astype(np.int8) + (later_count < test_count + valid_count)


def _partition(order: np.ndarray, ratios: Ratios) -> np.ndarray:
    """Assign the first rows of `order` to training, and at least one row to each split with a positive ratio."""
    row_count = len(order)
    valid, test = (max(int(row_count * ratio + 0.5), ratio > 0) for ratio in ratios[VALID:])
    valid = min(valid, row_count - 1)
    test = min(test, row_count - 1 - valid)
    split = np.empty(row_count, np.int8)
    split[order] = np.repeat(np.arange(3, dtype=np.int8), [row_count - valid - test, valid, test])
    return split


def _align_groups(split: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Move each group to the split of its first row. Training keeps at least one group."""
    first_rows = np.full(groups.max() + 1, len(split))
    np.minimum.at(first_rows, groups, np.arange(len(split)))
    aligned = split[first_rows[groups]]
    return aligned - aligned.min()


def _count_later(sequences: np.ndarray, time: np.ndarray, by_instant: bool) -> tuple[np.ndarray, np.ndarray]:
    """For each row, how many instants (or rows) of its sequence follow its instant's first row, and their total."""
    order = np.lexsort((time, sequences))
    ordered = sequences[order]
    is_new = np.append(True, (np.diff(ordered) != 0) | (np.diff(time[order]) != 0))
    rank = np.cumsum(is_new) - 1 if by_instant else np.maximum.accumulate(np.arange(len(order)) * is_new)
    size = np.bincount(ordered[is_new] if by_instant else ordered)
    later_count = np.empty(len(order), np.int64)
    later_count[order] = np.cumsum(size)[ordered] - 1 - rank
    return later_count, size[sequences]


def _find_group_starts(groups: np.ndarray, rank: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's lowest rank, and each row's dense group index."""
    distinct, inverse = np.unique(groups, return_inverse=True)
    starts = np.full(len(distinct), len(rank))
    np.minimum.at(starts, inverse, rank)
    return starts, inverse
