import re
from pathlib import Path

import numpy as np
import pytest

from graphrec.io import mapped

SMAPS = Path("/proc/self/smaps")


def get_resident_bytes(path):
    return 1024 * int(re.search(rf"{re.escape(str(path))}\n.*?Rss: +(\d+) kB", SMAPS.read_text(), re.DOTALL)[1])


@pytest.mark.skipif(not SMAPS.exists(), reason="needs /proc/self/smaps")
def test_mapped_rows_over_limit_releases_pages(tmp_path, monkeypatch):
    path, array = tmp_path / "array.npy", np.arange(1 << 20).reshape(-1, 4)  # 8 MiB.
    np.save(path, array)
    reader = mapped.MappedRows(np.load(path, mmap_mode="r"))
    rows = np.random.default_rng(0).integers(len(array), size=2500)
    np.testing.assert_array_equal(reader[rows], array[rows])
    resident_bytes = get_resident_bytes(path)
    assert resident_bytes > array.nbytes / 2

    monkeypatch.setattr(mapped, "LARGE", array.nbytes // 2)
    np.testing.assert_array_equal(reader[rows], array[rows])
    assert get_resident_bytes(path) < resident_bytes / 2
    assert reader[rows[:0]].shape == (0, 4)


def test_mapped_rows_copy_on_write_map_keeps_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(mapped, "LARGE", 1)
    np.save(tmp_path / "array.npy", np.zeros((4, 2)))
    array = np.load(tmp_path / "array.npy", mmap_mode="c")
    array[1] = 7
    assert [mapped.MappedRows(array)[np.array([1])].sum() for _ in range(2)] == [14, 14]
