"""Exploration along the axes through one high row, which also measures the likelihood's roughness.

A space-filling point must come near a second mode in every input at once. But often two values of
one input fit equally well, and then an axis-aligned point need only be near in that input. A line
on which the depth levels off gets more points. If it then shows another local maximum, the input is
*rough*.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.constants import AXIS_STAGES
from jaxsurr.inference.design.pending import compute_substitute_radius
from jaxsurr.inference.regions.restarts import compute_gaussian_depth_ratios
from jaxsurr.inference.state import ModelState


class PointSearch(NamedTuple):
    """The rows that may lie in another mode's basin, and the points (k, D) to evaluate next."""

    promising_rows: np.ndarray
    missing: np.ndarray


class LineSearch(NamedTuple):
    """The points from the base row towards one bound of the prior.

    Attributes:
        promising_rows, missing: As in `PointSearch`.
        input_index: The input that varies.
        rows: The evaluated points, the nearest first.
        deviation: The largest absolute logarithm of a depth over that of the mode's Gaussian.
        is_rough: Whether a value lies clearly above both a nearer and a farther one.
    """

    promising_rows: np.ndarray
    missing: np.ndarray
    input_index: int
    rows: np.ndarray
    deviation: float
    is_rough: bool


def choose_base_row(model: ModelState) -> int:
    """Return the row that the search varies: the best, until points have been derived from it."""
    best, row = model.best_region, model.search_base_row
    is_high = model.observations.values[row] > best.best_value - 2 * best.typical_depth
    return row if model.search_point_count and is_high else best.best_index


def list_axis_steps(model: ModelState) -> np.ndarray:
    """Return the longest steps (k, d) from the base row to a bound, along one input each."""
    subspace, observations = model.subspace, model.observations
    if subspace.basis is not None:  # A basis mixes the inputs.
        return np.empty((0, subspace.rank))
    base = observations.u[model.search_base_row]
    normal_bounds = np.maximum(constants.NORMAL_PRIOR_BOUND, np.abs(base))
    bounds = np.where(subspace.is_uniform, 1.0, normal_bounds)
    steps = np.concatenate([np.diag(bounds - base), np.diag(-bounds - base)])
    is_long = np.abs(steps) > constants.AXIS_MODE_WIDTH * model.best_region.whitening.stds
    steps = steps[is_long[:, : observations.input_count].any(1)]
    steps = steps[np.argsort(-np.abs(steps / bounds).sum(1), kind="stable")]
    return steps[: constants.MAX_AXIS_LINES // (1 if observations.gradients is None else 2)]


def make_axis_points(
    model: ModelState, steps: np.ndarray, fractions: np.ndarray | float = AXIS_STAGES[0][0]
) -> np.ndarray:
    """Return the normalized points (k, D) at `fractions` of the `steps` from the base row."""
    points = model.observations.u[model.search_base_row] + np.reshape(fractions, (-1, 1)) * steps
    return model.subspace.lift(points, np.random.default_rng(0))[0]


def match_rows(
    model: ModelState, points: np.ndarray, requested: np.ndarray, config: InferenceConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows at `points` (k, D) that did not fail, and the allowed points with no row.

    `requested` (n, D) holds each row as it was asked for.
    """
    points = config.drop_forbidden(config.reset_nuisance(points))
    distances = cdist(points, requested)
    is_evaluated = distances.min(1) < compute_substitute_radius(model) / 3
    rows = distances.argmin(1)[is_evaluated]
    return rows[~model.observations.is_failed[rows]], points[~is_evaluated]


def search_line(
    model: ModelState, step: np.ndarray, requested: np.ndarray, config: InferenceConfig
) -> LineSearch:
    """Follow `AXIS_STAGES` along `step` (d,), for as long as another mode seems possible."""
    values, best = model.observations.values, model.best_region
    for stage in range(1, len(AXIS_STAGES) + 1):
        points = make_axis_points(model, step, np.sort(np.concatenate(AXIS_STAGES[:stage])))
        rows, missing = match_rows(model, points, requested, config)
        depths, ratios = best.best_value - values[rows], compute_gaussian_depth_ratios(model, rows)
        limits = (depths + best.typical_depth / 2) / (1 - constants.MIN_AXIS_RISE)
        barriers = np.maximum.accumulate(depths)
        has_risen = limits < barriers
        is_rough = bool((has_risen & (limits < np.maximum.accumulate(depths[::-1])[::-1])).any())
        is_unclear = stage < len(AXIS_STAGES) - 1 and _levels_off(depths, ratios)
        if is_rough or len(missing) or not (is_unclear or has_risen.any()):
            break
    promising = rows[has_risen & (depths < constants.BASIN_DEPTH_FRACTION * barriers)]
    deviation = float(np.abs(np.log(ratios + 1e-300)).max()) if len(rows) else np.inf
    return LineSearch(promising, missing, int(np.abs(step).argmax()), rows, deviation, is_rough)


def _levels_off(depths: np.ndarray, ratios: np.ndarray) -> bool:
    """Return whether a line's values, nearest first, fall too slowly to rule out another mode."""
    if not (ratios > constants.MIN_PLATEAU_DEPTH_RATIO).any():
        return False
    return bool(depths[-1] < constants.MAX_PLATEAU_GROWTH * depths[0] or ratios[0] > ratios[-1])
