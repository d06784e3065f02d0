"""Space-filling points: the initial design, and later exploration for modes that it missed."""

import numpy as np
from scipy.spatial import KDTree

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.constants import MIN_CALLS, MIN_CALLS_PER_INPUT, MIN_EXPLORATION_POINTS
from jaxsurr.inference.observations import Observations

_MIN_SCAN_SIZE = 64


def is_near(points: np.ndarray, known: np.ndarray, distance: float = 1e-8) -> np.ndarray:
    """Return whether each of `points` (k, D) is within `distance` of `known` in every input."""
    if not len(points) or not len(known):
        return np.zeros(len(points), bool)
    tree = KDTree(known, balanced_tree=False)
    return np.isfinite(tree.query(points, p=np.inf, distance_upper_bound=distance)[0])


def _compute_duplicate_distance(point_count: int) -> float:
    # In one dimension, the sequence soon comes within a fixed distance of its own points.
    return min(constants.DUPLICATE_DISTANCE, 0.1 / (point_count + 1))


class DesignSequence:
    """An endless sequence of normalized space-filling points, generated on demand."""

    def __init__(self, config: InferenceConfig) -> None:
        self._config = config
        self._points = config.make_design(config.design, self.get_initial_count(False))

    def get_initial_count(self, has_gradients: bool) -> int:
        dim = self._config.domain.dim
        default = 4 if has_gradients else max(MIN_EXPLORATION_POINTS, 2 * dim + 2)
        if (nuisance_count := self._config.nuisance_count) is not None:
            default = min(default, dim - nuisance_count + 2)  # One more than a linear model needs.
        return self._config.initial_count or default

    def find_unused(self, known: np.ndarray, count: int) -> np.ndarray:
        """Return the first `count` points that are near none of `known` (n, D)."""
        distance, size = _compute_duplicate_distance(len(known) + count), count + _MIN_SCAN_SIZE
        while True:
            points = self._get_points(size)
            unused = points[~is_near(points, known, distance)]
            if len(unused) >= count:
                return unused[:count]
            size *= 2

    def count_used(self, evaluated: np.ndarray, pending_count: int) -> int:
        """Return how many points are among `evaluated` (n, D), with up to `pending_count` gaps.

        Before the first gap, a point that `find_unused` skips for a nearby row counts too.
        """
        distance = _compute_duplicate_distance(len(evaluated) + 1)
        size = 2 * (pending_count + _MIN_SCAN_SIZE)
        while (is_used := is_near(self._get_points(size), evaluated))[size // 2 :].any():
            size *= 2
        is_leading = np.logical_and.accumulate(is_near(self._get_points(size), evaluated, distance))
        return int((is_used | is_leading).sum())

    def _get_points(self, count: int) -> np.ndarray:
        if len(self._points) < count:
            config = self._config
            # A Latin hypercube cannot be extended.
            longer = config.make_design("sobol" if config.design == "lhs" else config.design, count)
            self._points = np.concatenate([self._points, longer[len(self._points) :]])
        return self._points[:count]


def count_required_exploration_points(
    observations: Observations, completed_count: int, mode_count: int, is_polynomial: bool
) -> int:
    """Return how many exploration points should have been evaluated by now.

    A log-likelihood that `is_polynomial` at every row falls so fast that another mode would show
    from afar. Any other may hide modes under its tails, so a fraction of the calls explores, and
    a cheap run is filled up with exploration.
    """
    if np.ptp(observations.values[observations.is_finite]) == 0:
        return constants.CONSTANT_EXPLORATION_POINTS
    row_count, dim = observations.u.shape
    worth = 1 if observations.gradients is None else 2  # A gradient is more informative.
    if is_polynomial and mode_count == 1:
        filled = completed_count + MIN_CALLS // worth - row_count
        return max((MIN_EXPLORATION_POINTS + 3) // worth, filled)
    min_calls = max(MIN_CALLS_PER_INPUT * min(dim, 8), MIN_CALLS) * 2 // (3 * worth - 1)
    if mode_count == 1:
        required = MIN_EXPLORATION_POINTS // worth + row_count // 10
        required = min(required, 2 * MIN_EXPLORATION_POINTS + 2 * dim)
    else:  # Finding modes early is no reason to search less for the next one.
        required = max(MIN_EXPLORATION_POINTS + row_count // (5 * worth), 5 * min(dim, 4))
        required = min(required, MIN_CALLS_PER_INPUT * dim)
    return max(required, completed_count + min_calls - row_count)
