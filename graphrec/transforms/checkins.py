"""The classes that next-place models predict, and the columns of the check-ins."""

from functools import cached_property
from typing import Literal

import numpy as np

from graphrec.data.columns import Codes
from graphrec.data.dataset import Dataset
from graphrec.data.times import MINUTE
from graphrec.errors import InputError
from graphrec.graph.geo import compute_arc_km, to_unit_vectors
from graphrec.graph.sequence_index import SequenceIndex
from graphrec.transforms.statistics import FieldSet

Target = Literal["place", "category"]
HOUR, WEEK_HOURS = 60 * MINUTE, 7 * 24
FIRST_MONDAY = 4 * 24 * HOUR  # Of 1970.


def find_category_field(fields: FieldSet, roles: dict[str, str]) -> int:
    """Return the index of the category among the item's fields."""
    for index, field in enumerate(fields.fields):
        if field.column == roles.get("category") and field.field_type == "categorical":
            return index
    raise InputError(
        "`target=category` needs a column with one category per place. Name it with `category`, or use `target=place`."
    )


class TargetVocabulary:
    """The classes: places by node index, or categories by code.

    Attributes:
        place_class, place_points: The class and unit vector of each place.
        codes, points: The fields and unit vector of each class; a category's is NaN.
        num_catalog_classes: The classes below this index do not depend on held-out rows.
    """

    def __init__(self, dataset: Dataset, target: Target, use_coordinates: bool) -> None:
        places = dataset.nodes["item"]
        assert places.coordinates is not None
        self.place_points = to_unit_vectors(places.coordinates if use_coordinates else places.coordinates * np.nan)
        if target == "place":
            self.place_class, self.codes, self.points = np.arange(len(places)), places.codes, self.place_points
            self.num_catalog_classes = places.num_catalog_nodes
        else:
            fields = FieldSet.from_dataset(dataset, "item")
            field = find_category_field(fields, dataset.schema.roles)
            self.num_catalog_classes = count = len(fields.counts[field])
            self.place_class = places.codes.single[:, field].astype(np.int64)
            self.codes, self.points = Codes(np.arange(count)[:, None], []), np.full((count, 3), np.nan)

    def __len__(self) -> int:
        return len(self.points)


class Checkins:
    """The columns of the events of `sequences`. `previous` refers to the last check-in of an earlier instant.

    Without `utc_offset`, a user's check-ins count as one hour apart, and all at the same time of the week.
    """

    def __init__(self, sequences: SequenceIndex, vocabulary: TargetVocabulary, utc_offset: np.ndarray | None) -> None:
        self.sequences, self.uses_time = sequences, utc_offset is not None
        self.target, self.points = vocabulary.place_class[sequences.item], vocabulary.place_points[sequences.item]
        history = sequences.get_history(np.arange(len(sequences.rows)))
        offsets = history.start if utc_offset is None else utc_offset[sequences.rows]
        self.hours, self.week_hour = self.convert_times(history.lengths, sequences.time, offsets)
        has_previous, previous = history.lengths > 0, history.stop - 1
        self.pause = np.where(has_previous, self.hours - self.hours[previous], 0)
        self.previous_target = np.where(has_previous, self.target[previous], -1)
        self.second_previous_target = np.where(has_previous, self.previous_target[previous], -1)

    def convert_times(self, lengths: np.ndarray, time: np.ndarray, offset: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return absolute hours, and local hours since Monday 00:00, after histories of these `lengths`."""
        if not self.uses_time:
            return lengths.astype(np.float64), np.zeros(len(time), np.float32)
        local = time + offset.astype(np.int64) * MINUTE - FIRST_MONDAY
        return time / HOUR, (local // MINUTE % (WEEK_HOURS * 60) / 60).astype(np.float32)

    @cached_property
    def visits(self) -> SequenceIndex:
        """The check-ins grouped by (user, class). Its rows, and its times, are event indices."""
        pair = np.unique(self.sequences.sequence_id.astype(np.int64) << 32 | self.target, return_inverse=True)[1]
        return SequenceIndex(pair, np.arange(len(pair)), self.target, np.ones(len(pair), bool))

    @cached_property
    def next_visit(self) -> np.ndarray:
        """The user's next check-in with the same class, or else the number of check-ins."""
        rows, is_same = self.visits.rows, np.diff(self.visits.sequence_id) == 0
        result = np.full(len(rows), len(rows))
        result[rows[:-1][is_same]] = rows[1:][is_same]
        return result


def estimate_typical_km(sequences: SequenceIndex, place_points: np.ndarray) -> float:
    """Return the median distance between different locations of one user, or 1 if there are none."""
    start, stop = sequences.get_sequences(sequences.sequence_id)
    partner = sequences.item[np.random.default_rng(0).integers(start, stop)]
    km = compute_arc_km(place_points[sequences.item], place_points[partner])
    return float(np.median(km[km > 0])) if (km > 0).any() else 1.0
