import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphrec.loader.base import shuffle_rows


@given(st.integers(1, 500), st.integers(0, 99))
def test_shuffle_rows_in_chunks_keeps_every_row_and_stays_local(row_count, seed):
    rows = np.arange(row_count) * 3
    order = shuffle_rows(rows, np.random.default_rng(seed), chunk_size=5, window=4)
    assert sorted(order) == rows.tolist()
    assert all(len(np.unique(order[start : start + 10] // 15)) <= 8 for start in range(0, row_count, 10))
