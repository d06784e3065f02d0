"""Chooses the rows that the resume check repeats."""

import numpy as np

from jaxsurr.evaluation.table import EvaluationTable

_MAX_EXTREME_ROWS = 24
_SPREAD_ROW_COUNT = 4
_NEAR_ROW_COUNT = 2


def select_first_row(table: EvaluationTable) -> int:
    """Return the row at the upper quartile of the distinct values.

    At the maximum itself, many changes to a likelihood have no effect.
    """
    values, rows = np.unique(_get_scores(table), return_index=True)
    finite_rows = rows[np.isfinite(values)]
    return int(finite_rows[(len(finite_rows) - 1) * 3 // 4] if len(finite_rows) else rows[0])


def select_check_rows(table: EvaluationTable) -> list[int]:
    """Return the rows at which a change, such as an added or removed constraint, is likeliest.

    These are the best row, rows spread over the better half, the rows at the extremes of each
    input, and rows with the lowest value, which is -inf or a sentinel if there is a constraint.
    """
    scores = _get_scores(table)
    lowest_rows = np.flatnonzero(scores == np.nanmin(scores)).tolist()
    rows = select_near_and_spread_rows(table, lowest_rows)
    usable = np.flatnonzero(scores > np.nanmin(scores))
    if len(usable):
        ranked = usable[np.argsort(-scores[usable], kind="stable")]
        x = table.x[usable]
        extremes = np.unique(usable[[x.argmin(axis=0), x.argmax(axis=0)]]).tolist()
        rows += _select_spread_rows(table, extremes, _MAX_EXTREME_ROWS)
        rows += _select_spread_rows(table, ranked[: len(ranked) // 2].tolist(), _SPREAD_ROW_COUNT)
        rows.append(int(ranked[0]))
    return sorted(set(rows))


def select_near_and_spread_rows(table: EvaluationTable, rows: list[int]) -> list[int]:
    """Return those of `rows` that are nearest to the best row, and some that are far apart."""
    best_point = table.x[np.nanargmax(_get_scores(table))]
    distances = np.linalg.norm((table.x[rows] - best_point) / table.domain.width, axis=1)
    near_rows = [rows[index] for index in np.argsort(distances, kind="stable")[:_NEAR_ROW_COUNT]]
    return near_rows + _select_spread_rows(table, rows, _SPREAD_ROW_COUNT)


def _get_scores(table: EvaluationTable) -> np.ndarray:
    """Return each row's value, or the first of its outputs; NaN for a failure."""
    return table.values.reshape(len(table), -1)[:, 0]


def _select_spread_rows(table: EvaluationTable, rows: list[int], count: int) -> list[int]:
    """Return at most `count` of `rows`, by farthest-point sampling of standardized inputs."""
    if len(rows) <= count:
        return rows
    x = table.x[rows] - table.x[rows].mean(axis=0)
    x /= np.where(x.std(axis=0) > 0, x.std(axis=0), 1)
    distances, selected = np.linalg.norm(x, axis=1), []
    for _ in range(count):
        index = np.argmax(distances)
        selected.append(rows[index])
        distances = np.minimum(distances, np.linalg.norm(x - x[index], axis=1))
    return selected
