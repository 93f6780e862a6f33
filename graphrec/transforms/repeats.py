"""Per-item statistics of repeat purchases, from the training rows."""

import numpy as np

from graphrec.codes import FIRST_VALUE
from graphrec.graph.sequence_index import SequenceIndex

HALF_LIFE = 0.1  # Of the recent count, as a fraction of the rows.
PRIOR_REPEATS, NUM_REPEAT_FEATURES = 2.0, 3


def compute_repeat_features(sequences: SequenceIndex, codes: np.ndarray, num_codes: int) -> np.ndarray:
    """Return `[codes, 3]`: the logs of the count, of the recent count, and of the observed over the expected repeats.

    An item's expected repeats sum, over each buyer's later baskets, the fraction of earlier items that the basket has.
    `codes` holds each item's id code. The reserved codes get zeros.
    """
    item, instant, instants = codes[sequences.item], sequences.instant_index[:-1], sequences.instants
    age = 1 - np.sort(sequences.time).searchsorted(sequences.time, "right") / len(item)
    recent = np.bincount(item, 0.5 ** (age / HALF_LIFE), num_codes)

    is_repeat = sequences.is_repeat
    num_new_before = np.append(0, np.bincount(instant, ~is_repeat).cumsum())
    num_known = num_new_before[:-1] - num_new_before[instants.offsets[instants.sequence_id]]
    rate_before = np.append(0, (np.bincount(instant, is_repeat) / num_known.clip(min=1)).cumsum())
    later_rate = rate_before[instants.offsets[sequences.sequence_id + 1]] - rate_before[instant + 1]
    observed, expected = (np.bincount(item, x, num_codes) + PRIOR_REPEATS for x in (is_repeat, later_rate * ~is_repeat))
    features = np.log(np.stack([np.bincount(item, minlength=num_codes) + 1, recent + 1, observed / expected], 1))
    features[:FIRST_VALUE] = 0
    return features
