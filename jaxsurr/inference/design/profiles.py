"""Tests symmetries that hold only if a further input changes too.

Swapping two rates often leaves a model's shape the same and rescales its amplitude. The
log-likelihood is a parabola in an amplitude, so three values at the swapped point give its best.
"""

from collections.abc import Sequence

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.design.axis_aligned import LineSearch, PointSearch, match_rows
from jaxsurr.inference.design.symmetries import Symmetry
from jaxsurr.inference.state import ModelState

_POSITIONS = np.array([-0.7, 0.0, 0.7])  # In normalized inputs.


def search_profiles(
    model: ModelState,
    lines: Sequence[LineSearch],
    symmetries: Sequence[Symmetry],
    requested: np.ndarray,
    config: InferenceConfig,
) -> list[PointSearch]:
    """Maximize over the most quadratic unchanged input at the first swaps of the only mode."""
    lines = sorted(lines, key=lambda line: line.deviation)
    inputs = [
        line.input_index for line in lines if line.deviation < constants.MAX_PROFILE_DEVIATION
    ]
    base, searches = requested[model.search_base_row], []
    for symmetry in symmetries if model.mode_count == 1 else ():
        image, is_swapped = symmetry(base), symmetry.permutation != np.arange(len(base))
        index = next((i for i in inputs if not is_swapped[i] and symmetry.signs[i] > 0), None)
        if index is None or not is_swapped.any():
            continue
        if model.best_region.whitening.is_far(model.subspace.project(image)):
            searches.append(_search_profile(model, image, index, requested, config))
        if len(searches) == constants.MAX_PROFILES:
            break
    return searches


def _search_profile(
    model: ModelState, image: np.ndarray, index: int, requested: np.ndarray, config: InferenceConfig
) -> PointSearch:
    """Return the three points along input `index` and then, if it is promising, their vertex."""
    points = np.tile(image, (len(_POSITIONS), 1))
    points[:, index] = _POSITIONS
    points[np.abs(_POSITIONS - image[index]).argmin()] = image
    rows, missing = match_rows(model, points, requested, config)
    depths = model.best_region.best_value - model.observations.values[rows]
    if len(rows) < len(points) or not np.isfinite(depths).all():
        return PointSearch(rows[:0], missing)
    parabola = np.polyfit(points[:, index], depths, 2)
    bound = 1.0 if model.subspace.is_uniform_input[index] else constants.NORMAL_PRIOR_BOUND
    vertex = image.copy()
    vertex[index] = np.clip(-parabola[1] / max(2 * parabola[0], 1e-100), -bound, bound)
    limit = constants.MAX_PROFILE_DEPTH * model.best_region.typical_depth
    if np.polyval(parabola, vertex[index]) > limit + constants.PROFILE_ERROR * depths.min():
        return PointSearch(rows[:0], missing)
    rows, missing = match_rows(model, vertex[None], requested, config)
    is_high = model.observations.values[rows] > model.best_region.best_value - limit
    return PointSearch(rows[is_high], missing)
