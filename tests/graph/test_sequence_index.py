import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphrec.graph.sequence_index import SequenceIndex

EVENTS = st.lists(st.tuples(st.integers(0, 3), st.integers(-3, 5), st.booleans()), min_size=1, max_size=30)


def create_index(events):
    sequence_id, time, mask = map(np.array, zip(*events, strict=True))
    return SequenceIndex(sequence_id, time, np.arange(len(events)), mask)


def find_history(events, sequence_id, time):
    rows = [row for row, event in enumerate(events) if event[2] and event[0] == sequence_id and event[1] < time]
    return sorted(rows, key=lambda row: events[row][1])


@given(EVENTS, st.integers(-1, 5), st.integers(-4, 6), st.integers(1, 4))
def test_get_history_before_equals_brute_force(events, sequence_id, time, length):
    index, expected = create_index(events), find_history(events, sequence_id, time)
    history = index.get_history_before(np.array([sequence_id]), np.array([time]))
    assert index.rows[history.to_coo()[1]].tolist() == expected
    assert index.rows[history.truncate(length).to_coo()[1]].tolist() == expected[-length:]
    dense, mask = history.to_dense(length)
    assert index.rows[dense[mask]].tolist() == expected[::-1][:length]
    full = index.get_history_before(np.array([sequence_id]), None)
    assert index.item[full.to_coo()[1]].tolist() == find_history(events, sequence_id, np.inf)


@given(EVENTS)
def test_get_history_and_instants_equal_brute_force(events):
    index = create_index(events)
    for row in index.rows:
        event = index.get_event_index(np.array([row]))
        assert index.rows[index.get_history(event).to_coo()[1]].tolist() == find_history(events, *events[row][:2])
        instant = index.rows[index.instant_start[event[0]] : index.instant_stop[event[0]]]
        assert instant.tolist() == [other for other, values in enumerate(events) if values == events[row]]
