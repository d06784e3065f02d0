"""One column of the evaluation log, in an array that grows by doubling."""

import numpy as np


class Column:
    """Rows of one shape. Rows that are skipped hold NaN, and the first row set gives the shape."""

    def __init__(self) -> None:
        self._buffer: np.ndarray | None = None
        self._row_count = 0

    @property
    def row_shape(self) -> tuple[int, ...] | None:
        return None if self._buffer is None else self._buffer.shape[1:]

    def set_row(self, index: int, row: np.ndarray) -> None:
        if self._buffer is None:
            self._buffer = np.empty((0, *row.shape))
        self._grow_buffer(index + 1)[index] = row

    def get_rows(self, count: int, default_shape: tuple[int, ...] = ()) -> np.ndarray:
        """Return a read-only view of the first rows."""
        if self._buffer is None:
            return np.full((count, *default_shape), np.nan)
        view = self._grow_buffer(count)[:count]
        view.flags.writeable = False
        return view

    def _grow_buffer(self, count: int) -> np.ndarray:
        assert self._buffer is not None
        if count > len(self._buffer):
            # Rows beyond `count` are not written, so they occupy no physical memory.
            larger = np.empty((2 * count, *self._buffer.shape[1:]))
            larger[: self._row_count] = self._buffer[: self._row_count]
            self._buffer = larger
        self._buffer[self._row_count : count] = np.nan
        self._row_count = max(self._row_count, count)
        return self._buffer
