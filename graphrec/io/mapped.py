"""Row access to a large memory-mapped array with bounded resident memory."""

import mmap

import numpy as np

LARGE = 1 << 30  # Bytes. Larger files are mapped read-only, and at most about half of this stays resident.
SEGMENT_BYTES = 1 << 21  # The most that the kernel maps on one page fault.
CHUNK_SIZE = 1024


class MappedRows:
    def __init__(self, array: np.ndarray) -> None:
        self.array = array
        can_release = isinstance(array.base, mmap.mmap) and not array.flags.writeable and hasattr(mmap, "MADV_DONTNEED")
        self.is_resident = np.zeros(array.nbytes // SEGMENT_BYTES + 1, bool) if can_release else None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        if self.is_resident is None:
            return np.asarray(self.array[rows])
        chunks = []
        for indices in np.array_split(rows.astype(np.int64), len(rows) // CHUNK_SIZE + 1):
            chunks.append(self.array[indices])
            self.is_resident[indices * self.array.strides[0] // SEGMENT_BYTES] = True
            if self.is_resident.sum() * SEGMENT_BYTES > LARGE / 2:
                self.array.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]
                self.is_resident[:] = False
        return np.concatenate(chunks)
