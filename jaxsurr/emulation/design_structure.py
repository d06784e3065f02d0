"""Finds grids, sweeps and clusters in a design, on which leave-one-out is misleading.

There a row has neighbours that a new point lacks, so whole levels or clusters are held out.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

_MIN_ROWS_PER_LEVEL = 2.0  # On average, for an input to count as gridded.
_LEVEL_TOLERANCE = 1e-3  # Relative to an input's range: closer values are one level.
_CLUSTER_RADIUS = 0.3  # Relative to the median distance from the domain to the nearest row.
_MIN_CLUSTER_COUNT = 3
_UNSEEN_INTERACTION = 0.7  # Relative to the main effects: half their variance.
_MAX_LEVEL_COUNT = 64


class Reference(NamedTuple):
    """The input distribution, in encoded inputs."""

    points: np.ndarray  # (R, D), a space-filling sample
    is_continuous: np.ndarray  # (D,)


class DesignStructure(NamedTuple):
    """What validation must know about the design.

    Attributes:
        groups: Arrays of row indices, each of which is held out as a whole.
        is_structured: Whether the rows are unlike a random sample of the domain.
        is_sweep: Whether most inputs stay at a base value in most rows, as in a one-at-a-time
            sweep. The data then say nothing about interactions.
        level_count: On a grid or a sweep, the fewest levels of an input that has over two.
    """

    groups: tuple[np.ndarray, ...] = ()
    is_structured: bool = False
    is_sweep: bool = False
    level_count: int | None = None

    @property
    def max_degree(self) -> int | None:
        """The highest polynomial degree that a held-out level can validate, if there is a limit."""
        if self.level_count is None:
            return None
        return 1 if self.is_sweep else self.level_count - 2

    @property
    def cluster_count(self) -> int | None:
        return len(self.groups) if self.groups and self.level_count is None else None


def analyse_design(u: np.ndarray, reference: Reference) -> DesignStructure:
    """Return the structure of the rows u (n, D)."""
    varying = reference.is_continuous & (np.ptp(u, axis=0) > 0)
    labels = [_label_levels(column) for column in u.T[varying]]
    sizes = [np.bincount(label) for label in labels]
    has_base = [len(size) > 1 and size.max() > max(len(u) / 2 - 1, 2) for size in sizes]
    is_off_base = [label != size.argmax() for label, size in zip(labels, sizes, strict=True)]
    is_sweep = len(labels) > 1 and all(has_base) and np.sum(is_off_base, axis=0).max() == 1
    gridded = [
        label
        for label, size in zip(labels, sizes, strict=True)
        if len(size) <= min(len(u) / _MIN_ROWS_PER_LEVEL, _MAX_LEVEL_COUNT)
    ]
    # The outermost levels stay in, since a new point lies between them.
    levels = [
        np.flatnonzero(label == level) for label in gridded for level in range(1, label.max())
    ]
    groups = [rows for rows in levels if len(rows) <= len(u) / 2]
    # Two-valued inputs beside continuous ones are taken to be switches.
    is_grid = bool(groups) or 0 < len(gridded) == len(labels)
    if is_grid or is_sweep:
        level_counts = [label.max() + 1 for label in gridded if label.max() > 1]
        return DesignStructure(
            tuple(groups), True, bool(is_sweep), int(min(level_counts, default=3))
        )
    clusters = _find_clusters(u, reference.points)
    if not clusters:
        return DesignStructure()
    return DesignStructure(clusters, True)


def compute_min_grid_error(
    design: DesignStructure, u: np.ndarray, y: np.ndarray, held_out_error: float
) -> float:
    """Return a lower limit for the RMS error between the levels of a grid, or 0 for other designs.

    Holding out a level doubles the gap, and a rough function's error is proportional to the gap.
    A few levels can also look smooth by aliasing, so the gain over linear interpolation is only
    partly credited: half of its logarithm up to five levels, and the rest halves with each more.
    A sweep shows no interaction, so their size is assumed.
    """
    if design.level_count is None:
        return 0.0
    if design.is_sweep:
        return _UNSEEN_INTERACTION * float(y.std())
    error, credit = held_out_error / 2, 1 - 0.5 ** max(design.level_count - 4, 1)
    return float(error**credit * max(_compute_interpolation_error(u, y), error) ** (1 - credit))


def _compute_interpolation_error(u: np.ndarray, y: np.ndarray) -> float:
    """Return the RMS error of linear interpolation along a grid's lines, for the worst input."""
    varying = np.flatnonzero(np.ptp(u, axis=0) > 0)
    labels, errors = np.column_stack([_label_levels(u[:, index]) for index in varying]), [0.0]
    for position, index in enumerate(varying):
        _, distinct = np.unique(labels, axis=0, return_index=True)
        lines = np.unique(np.delete(labels, position, axis=1), axis=0, return_inverse=True)[1]
        order = distinct[np.lexsort((u[distinct, index], lines[distinct]))]
        triples = np.array([order[:-2], order[1:-1], order[2:]])
        left, middle, right = triples[:, lines[order[:-2]] == lines[order[2:]]]
        if len(middle):
            weight = (u[middle, index] - u[left, index]) / (u[right, index] - u[left, index])
            residuals = y[middle] - y[left] - weight * (y[right] - y[left])
            errors.append(np.sqrt(np.mean(residuals**2)))
    return max(errors)


def _label_levels(column: np.ndarray) -> np.ndarray:
    """Return each value's level (n,), numbered in ascending order."""
    bins = np.round((column - column.min()) / (_LEVEL_TOLERANCE * np.ptp(column)))
    return np.unique(bins, return_inverse=True)[1]


def _find_clusters(u: np.ndarray, reference_points: np.ndarray) -> tuple[np.ndarray, ...]:
    """Cover the rows greedily with small balls. Return them if they halve the number of points."""
    radius = _CLUSTER_RADIUS * np.median(cdist(reference_points, u).min(axis=1))
    is_near, is_left = cdist(u, u) <= radius, np.ones(len(u), bool)
    clusters = []
    for row in np.argsort(-is_near.sum(axis=1), kind="stable"):
        if is_left[row]:
            clusters.append(np.flatnonzero(is_near[row] & is_left))
            is_left[clusters[-1]] = False
    return tuple(clusters) if _MIN_CLUSTER_COUNT <= len(clusters) <= 0.6 * len(u) else ()
