"""Item -> item edges, counted from the training sequences."""

from typing import TYPE_CHECKING

import numpy as np

from graphrec.graph.sequence_index import SequenceIndex

if TYPE_CHECKING:
    from scipy.sparse import sparray

MAX_LAG, LAG_DECAY = 3, 0.5
MIN_SEQUENCES = 2  # Per edge. The edges of a single user would reveal that user's sequence in an export.


def count_transitions(sequences: SequenceIndex) -> "sparray":
    """Link each event's item from those of its `MAX_LAG` latest strictly earlier events, damped by their counts."""
    from scipy.sparse import coo_array

    item = sequences.item
    damping, history = (np.bincount(item, minlength=1) + 3.0) ** -0.5, sequences.get_history(np.arange(len(item)))
    later, earlier = history.truncate(MAX_LAG).to_coo()
    pair = np.unique(item[earlier].astype(np.int64) << 32 | item[later], return_inverse=True)[1]
    num_sequences = np.bincount(np.unique(pair << 32 | sequences.sequence_id[later]) >> 32)
    is_shared = num_sequences[pair] >= MIN_SEQUENCES
    later, earlier = later[is_shared], earlier[is_shared]
    weight = LAG_DECAY ** (history.stop[later] - 1 - earlier) * damping[item[earlier]] * damping[item[later]]
    return coo_array((weight.astype(np.float32), (item[earlier], item[later])), (len(damping), len(damping)))
