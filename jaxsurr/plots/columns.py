"""Chooses which parameters a figure shows."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxsurr.plots.style import GREY

DEFAULT_COLUMN_COUNT = 20
MAX_COLUMN_COUNT = 40

Columns = Sequence[int | str] | int | str | None


def select_columns(names: Sequence[str], columns: Columns) -> list[int]:
    """Return the indices of `columns`, given by name or index; by default the first twenty."""
    names = list(names)
    if columns is None:
        return list(range(min(len(names), DEFAULT_COLUMN_COUNT)))
    requested = [columns] if isinstance(columns, str | int | np.integer) else list(columns)
    if not 1 <= len(requested) <= MAX_COLUMN_COUNT:
        raise ValueError(
            f"columns must list 1 to {MAX_COLUMN_COUNT} parameters, not {len(requested)}."
        )
    return [_find_index(names, column) for column in requested]


def annotate_omitted_columns(figure: Figure, names: Sequence[str], columns: Columns) -> None:
    """Add a title that states how many parameters are shown, if the default omitted any."""
    if columns is None and len(names) > DEFAULT_COLUMN_COUNT:
        note = (
            f"The first {DEFAULT_COLUMN_COUNT} of {len(names)} parameters; columns= chooses others"
        )
        figure.suptitle(note, color=GREY, fontsize="x-large")


def _find_index(names: list[str], column: int | str) -> int:
    if isinstance(column, str) and column in names:
        return names.index(column)
    is_integer = isinstance(column, int | np.integer) and not isinstance(column, bool)
    if is_integer and -len(names) <= int(column) < len(names):
        return int(column) % len(names)
    raise ValueError(
        f"columns holds {column!r}, which is neither a parameter's name "
        f"nor an index among {len(names)} parameters."
    )
