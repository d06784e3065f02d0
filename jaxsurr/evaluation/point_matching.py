"""Matching of points that were rounded by a text file or by single precision."""

from decimal import Decimal

import numpy as np
from scipy.spatial import KDTree

from jaxsurr.domain import Domain

_DIGITS = 12  # parsers and unit conversions disturb the digits after these
_MAX_ROUNDING_ERROR = 0.0051  # relative to an input's width; a larger error is not rounding
_MATCH_TOLERANCE = 1e-6  # relative to an input's width; for errors that are not decimal rounding


class PointMatcher:
    """Compares told points with known ones, on the scale of a domain."""

    def __init__(self, domain: Domain) -> None:
        self._domain = domain
        self._width = domain.width

    def clip_to_domain(self, x: np.ndarray, argument: str) -> np.ndarray:
        """Return the points, clipped to any bound that they exceed by at most their rounding."""
        clipped = np.clip(x, self._domain.low, self._domain.high)
        for row, column in np.argwhere(clipped != x):
            if abs(clipped - x)[row, column] > self._compute_tolerance(x[row])[column]:
                raise ValueError(
                    f"{argument} holds a point outside the domain: in row {row}, "
                    f"{self._domain.names[column]!r} is {x[row, column]}, which is not in "
                    f"[{self._domain.low[column]}, {self._domain.high[column]}]"
                )
        return clipped

    def find_near_rows(self, x: np.ndarray, pending: np.ndarray) -> np.ndarray:
        """Return a mask of the rows of `x` that are close enough to match a pending point."""
        if not len(pending):
            return np.zeros(len(x), bool)
        distances, _ = KDTree(pending / self._width).query(
            x / self._width, p=np.inf, distance_upper_bound=1.01 * _MAX_ROUNDING_ERROR
        )
        return np.isfinite(distances)

    def match_pending(
        self, x: np.ndarray, pending: np.ndarray, known: np.ndarray
    ) -> np.ndarray | None:
        """Return the nearest pending point of which `x` may be a rounded copy."""
        if not len(pending):
            return None
        distances = self._compute_distances(x, pending)
        matches = np.all(np.abs(pending - x) <= self._compute_tolerance(x), axis=1)
        if distances.min() < _MATCH_TOLERANCE:
            # An error that rounding does not explain matches only if no known point is as close.
            matches |= distances < min(
                _MATCH_TOLERANCE, self._compute_distances(x, known).min(initial=np.inf) / 10
            )
        return pending[matches][np.argmin(distances[matches])] if matches.any() else None

    def find_duplicates(self, x: np.ndarray, value_hashes: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that equal an earlier row, up to the rounding of either point.

        Args:
            x: Points, (n, D).
            value_hashes: An integer for each row, (n,). Only rows with equal integers can match.
        """
        groups = np.unique(value_hashes, return_inverse=True)[1]
        # The group index is a coordinate, whose spacing exceeds every tolerance.
        _, rows = np.unique(np.column_stack([groups, x]), axis=0, return_index=True)
        is_duplicate = np.ones(len(x), bool)
        is_duplicate[rows] = False
        rows = rows[np.bincount(groups[rows])[groups[rows]] > 1]
        tolerances = self._compute_tolerance(x[rows])
        keys = np.column_stack([groups[rows], x[rows] / self._width])
        radii = 1.01 * np.max(tolerances / self._width, axis=1)
        tree = KDTree(keys)
        for index in np.flatnonzero(
            tree.query_ball_point(keys, radii, np.inf, return_length=True) > 1
        ):
            near = np.array(tree.query_ball_point(keys[index], radii[index], np.inf))
            limits = np.maximum(tolerances[near], tolerances[index])
            matches = np.all(np.abs(x[rows[near]] - x[rows[index]]) <= limits, axis=1)
            is_duplicate[np.maximum(rows[near[matches & (near != index)]], rows[index])] = True
        return is_duplicate

    def _compute_tolerance(self, x: np.ndarray) -> np.ndarray:
        return np.minimum(compute_rounding_error(x), _MAX_ROUNDING_ERROR * self._width)

    def _compute_distances(self, x: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.max(np.abs(others - x) / self._width, axis=1)


def compute_rounding_error(numbers: np.ndarray) -> np.ndarray:
    """Return how far each entry may lie from the number that was rounded to give it.

    That is half a unit of its last decimal digit. So a point told at full precision matches only
    itself, however close its neighbours are.
    """
    errors = [_compute_scalar_error(float(number)) for number in numbers.flat]
    return np.reshape(errors, numbers.shape)


def _compute_scalar_error(number: float) -> float:
    text, binary = f"{number:.{_DIGITS}g}", abs(number) * 10.0 ** (1 - _DIGITS)
    if abs(number) < 1e38 and float(single := np.float32(number)) == number:
        text, binary = str(single), float(np.spacing(abs(single)))
    last_digit = int(Decimal(text).normalize().as_tuple().exponent)
    return 0.5 * 10.0 ** min(last_digit, 300) + binary
