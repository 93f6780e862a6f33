"""The check for target leakage: a single column that determines or implies the label."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from graphrec.data.field_encoders import split_lists
from graphrec.data.labels import parse_booleans, split_labels
from graphrec.data.parsing import DictionaryColumn
from graphrec.data.schema import Field, Schema
from graphrec.data.times import DAY, MINUTE
from graphrec.errors import InputError

MAX_RELATIVE_ERROR = 0.02  # of the error expected by chance
MIN_CHANCE_ERRORS = 12  # with fewer, a column may predict the label by chance
MIN_LOG_EVIDENCE = 14  # an implication must have a probability below 1e-6 by chance
MAX_LIST_VALUES = 100
MIN_REPEATED_IDS = 50  # fewer ids may each have a click rate near 0 or 1


def _narrow(integers: np.ndarray) -> np.ndarray:
    """NumPy sorts 8- and 16-bit integers in linear time."""
    return integers.astype(np.min_scalar_type(integers.max(initial=0)))


class LeakageCheck:
    """Tests columns against each label, in the sampled training `rows` where that label is observed."""

    def __init__(self, table: str, schema: Schema, arrays: Mapping[str, np.ndarray], rows: np.ndarray) -> None:
        self.table, self.schema, self.tests = table, schema, []
        for role, label in zip(schema.label_roles, split_labels(arrays), strict=True):
            is_observed = ~np.isnan(label[rows])
            impressions = arrays["weight"][rows[is_observed]] if "impressions" in schema.roles else None
            if is_observed.any():
                self.tests.append((role, is_observed, LabelTest(label[rows[is_observed]], impressions)))

    def validate(self, column: DictionaryColumn, field: Field, independent_rows: np.ndarray | None = None) -> None:
        """`column` has the sampled rows. For a user or item attribute, `independent_rows` has one row per node."""
        column = column.set_default_decimal(field.decimal)
        for role, is_observed, test in self.tests:
            observed, rows = column, np.arange(len(column)) if independent_rows is None else independent_rows
            if not is_observed.all():
                observed = column.take(np.flatnonzero(is_observed))
                rows = (is_observed.cumsum() - 1)[rows[is_observed[rows]]]
            if relation := test.find_relation(observed, field, rows):
                message = self._format_message(column.name, role, f"this column alone {relation}")
                if field.entity_type == "row" and np.isin(parse_booleans(column)[~column.missing], (-1, 0, 1)).all():
                    columns = [*(self.schema.roles[name] for name in self.schema.label_roles), column.name]
                    message += f" To predict it as a further outcome, pass `labels={','.join(columns)}`."
                raise InputError(message)

    def validate_ids(self, name: str, nodes: np.ndarray, is_empty: np.ndarray) -> None:
        """Raise if a label is an attribute of the sampled rows' `nodes`, or follows from an empty id."""
        self._validate_indicator(name, is_empty, "whether this column is empty")
        for role, is_observed, test in self.tests:
            values = nodes[is_observed]
            if np.count_nonzero(np.bincount(values) > 1) >= MIN_REPEATED_IDS and test.is_determined_by(values, False):
                raise InputError(self._format_message(name, role, "this column alone determines"))

    def validate_times(self, name: str, time: np.ndarray, utc_offset: np.ndarray) -> None:
        """Raise if the rows of one class have dates without a time of day."""
        is_midnight = (time + utc_offset.astype(np.int64) * MINUTE) % DAY == 0
        self._validate_indicator(name, is_midnight, "whether this column has a time of day")

    def _validate_indicator(self, name: str, mask: np.ndarray, subject: str) -> None:
        for role, is_observed, test in self.tests if mask.any() else []:
            if any(test.is_implied_by(np.flatnonzero(side[is_observed]), False) for side in (mask, ~mask)):
                raise InputError(self._format_message(name, role, f"{subject} implies"))

    def _format_message(self, name: str, role: str, cause: str) -> str:
        label = f"the label {self.schema.roles[role]!r}" if self.schema.labels else "the label"
        return (
            f"{self.table}, column {name!r}: {cause} {label} (target leakage). "
            "Pass it to `ignore` if it is known only after the click, or else to `keep`."
        )


@dataclass
class LabelTest:
    """Holds one label of some rows."""

    label: np.ndarray
    impressions: np.ndarray | None  # for labels that are click rates

    def __post_init__(self) -> None:
        # Shuffled, or in a file that is sorted by label every column would predict it.
        self._order = np.random.default_rng(0).permutation(len(self.label))
        # The mid-rank in [0, 1] does not depend on the scale of a rate. For 0/1 labels it is an affine map.
        _, inverse, counts = np.unique(self.label, return_inverse=True, return_counts=True)
        self._ranks = ((np.cumsum(counts) - counts / 2) / len(self.label))[inverse]
        self._error_rate = 1 - ((counts / len(self.label)) ** 2).sum()
        rate = float(np.average(self.label, weights=None if self.impressions is None else self.impressions + 1e-9))
        self._no_click_probability = (1 - rate) ** (
            np.ones(len(self.label)) if self.impressions is None else self.impressions
        )

    def find_relation(self, column: DictionaryColumn, field: Field, rows: np.ndarray) -> str | None:
        """Whether `column` "determines" or "implies" the label. `rows` are independent of each other."""
        cells = column.index[rows]
        if any(self.is_determined_by(*values) for values in self._get_predictors(column, field)):
            return "determines"
        indicators = self._get_indicators(column, field)
        if any(self.is_implied_by(rows[mask[cells]], is_flag) for mask, is_flag in indicators):
            return "implies"
        return None

    def _get_predictors(self, column: DictionaryColumn, field: Field) -> Iterator[tuple[np.ndarray, bool]]:
        """Values per row, and whether they are ordered."""
        if field.field_type == "numeric" and not field.time_format:
            numbers = np.nan_to_num(column.parse_numbers(), nan=np.inf)
            yield _narrow(np.unique(numbers, return_inverse=True)[1])[column.index], True
            if self.impressions is not None:  # clicks beside a click rate
                yield numbers[column.index] / self.impressions.clip(1e-9), True
            return
        yield _narrow((column.count_values() > 1) * np.arange(1, len(column.text) + 1))[column.index], False
        if self.impressions is not None and np.isfinite(column.plain_numbers).all():
            yield column.plain_numbers[column.index] / self.impressions.clip(1e-9), True

    def _get_indicators(self, column: DictionaryColumn, field: Field) -> Iterator[tuple[np.ndarray, bool]]:
        """Masks of values, and whether each is the "yes" of a yes-or-no column."""
        if field.separator:
            cells, values = split_lists(column, field.separator, bool(field.list_literals))
            for value in values.value_counts(name="count").sort("count", "value")["value"].tail(MAX_LIST_VALUES):
                yield np.bincount(cells, (values == value).to_numpy(), len(column.text)) > 0, False
        is_binary = np.count_nonzero(~column.missing) <= 2
        is_set = ~column.missing & ((parse_booleans(column) if is_binary else column.plain_numbers) != 0)
        if not is_set.all():  # also a revenue or an order id that only clicked rows have
            yield is_set, bool(is_binary)
            yield ~is_set, False

    def is_determined_by(self, values: np.ndarray, is_ordered: bool) -> bool:
        """Predict each row's label from another row with the same value, or with the nearest number."""
        order = self._order[np.argsort(values[self._order], kind="stable")]
        errors = np.diff(self._ranks[order]) ** 2
        # Even an exact rule on a number changes the label at a threshold or two.
        errors = np.sort(errors)[:-2] if is_ordered else errors[np.diff(values[order]) == 0]
        is_significant = self._error_rate * len(errors) >= MIN_CHANCE_ERRORS
        return bool(is_significant and errors.sum() <= MAX_RELATIVE_ERROR * 2 * self._ranks.var() * len(errors))

    def is_implied_by(self, rows: np.ndarray, is_flag: bool) -> bool:
        """Whether `rows` nearly always have a click or, for a flag, nearly never."""
        has_click, no_click_probability = self.label[rows] > 0, self._no_click_probability[rows]
        outcomes = [(~has_click, no_click_probability), *([(has_click, 1 - no_click_probability)] if is_flag else [])]
        return any(
            is_error.sum() <= MAX_RELATIVE_ERROR * probability.sum()
            and -np.log1p(-probability.clip(max=0.999)).sum() >= MIN_LOG_EVIDENCE
            for is_error, probability in outcomes
        )
