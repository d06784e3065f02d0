"""The search of a rough likelihood, in planes through the base row that contain a rough input.

A mode shows only in its basin: where its Gaussian lies above the surrounding plateau. The known
mode's basin covers a fraction p of these planes, so n points miss another like it with a
probability of about exp(-n p). That sets their number.
"""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.design.axis_aligned import LineSearch, PointSearch
from jaxsurr.inference.design.pending import compute_substitute_radius
from jaxsurr.inference.state import ModelState


def search_planes(
    model: ModelState, lines: Sequence[LineSearch], requested: np.ndarray, config: InferenceConfig
) -> PointSearch:
    """Request no point unless the `lines` are complete and one is rough."""
    rough_rows = [line.rows for line in lines if line.is_rough]
    if not rough_rows or any(len(line.missing) for line in lines):
        return PointSearch(np.empty(0, int), requested[:0])
    best, line_rows = model.best_region, np.concatenate(rough_rows)
    depths = best.best_value - model.observations.values
    basin_depth = constants.BASIN_DEPTH_FRACTION * np.median(depths[line_rows])

    points, columns = _make_plane_points(model, lines, requested, config.seed)
    radii = best.whitening.compute_squared_radius(model.subspace.project(points))
    basin_fraction = max(np.mean(radii / 2 < basin_depth), 1 / len(points))
    count = int(np.ceil(constants.EXPECTED_BASIN_POINTS / basin_fraction))
    points, columns = points[:count], columns[:count]

    # Only the varied inputs are compared, so that a change of the base row repeats no point.
    offsets = requested[:, columns] - np.take_along_axis(points, columns, axis=1)
    is_match = (np.abs(offsets) < compute_substitute_radius(model)).all(-1)
    rows = np.flatnonzero(is_match.any(1) & (depths < basin_depth))
    missing = config.drop_forbidden(points[~is_match.any(0)])
    return PointSearch(rows, missing)


def _make_plane_points(
    model: ModelState, lines: Sequence[LineSearch], requested: np.ndarray, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return normalized points (n, D), and the two inputs (n, 2) that each draws from the prior.

    Rough inputs are preferred, and those in which the log-likelihood is quadratic come last.
    """
    from scipy.stats import qmc  # Slow to import.

    priorities = np.zeros(model.observations.input_count)
    for index in {line.input_index for line in lines}:
        own = [line for line in lines if line.input_index == index]
        priorities[index] = any(line.is_rough for line in own)
        priorities[index] -= all(line.deviation < constants.MAX_QUADRATIC_DEVIATION for line in own)
    rng, count = np.random.default_rng(seed), constants.MAX_PLANE_POINTS
    order = np.argsort(priorities + rng.random((count, len(priorities))), axis=1)
    columns = np.sort(order[:, -2:], axis=1)
    quantiles = qmc.Sobol(columns.shape[1], rng=rng).random(count).clip(1e-6, 1 - 1e-6)
    is_uniform = model.subspace.is_uniform_input[columns]
    points = np.tile(requested[model.search_base_row], (count, 1))
    np.put_along_axis(points, columns, np.where(is_uniform, 2 * quantiles - 1, ndtri(quantiles)), 1)
    return points, columns
