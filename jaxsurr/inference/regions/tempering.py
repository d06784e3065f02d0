"""Temperature limits and step limits, which act as a region's trust region."""

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.models.partition import ModeApproximation
from jaxsurr.inference.models.trust_region import TrustRegion
from jaxsurr.inference.models.whitening import make_prior_whitening
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.state import ModelState, Region


def compute_improvement(values: np.ndarray, count: int) -> float:
    """Return what the last `count` of `values` added to their maximum."""
    return float(values.max() - values[:-count].max(initial=values[0]))


def compute_elite_temperature(values: np.ndarray, dim: int, has_gradients: bool) -> float:
    """Return the temperature at which typical draws clearly beat the best few `values`."""
    elite_count = 3 if has_gradients else 2 * dim + 1
    depths = np.sort(values.max() - values)
    return max(1.0, depths[: elite_count + 1][-1] / (1.5 * max(dim, 2)))


def compute_max_temperature(
    values: np.ndarray, dim: int, has_gradients: bool, current: float, is_only_region: bool
) -> float:
    """Return the upper limit for a region with the `values`, now at the temperature `current`."""
    limit = compute_elite_temperature(values, dim, has_gradients)
    if not is_only_region:  # It must not spread over the other regions.
        return current if len(values) <= dim else min(limit, current)
    if len(values) <= dim:
        return max(limit, current)
    window = dim + 2 if has_gradients else 4 * dim
    if len(values) <= window + 4:
        return limit
    # Along a long ridge the best values are all alike, so recent improvement sets the step length.
    return max(limit, min(compute_improvement(values, window) / 2, 1.3 * current))


def compute_min_temperature(region: Region, best_value: float, log_evidence: float) -> float:
    """Return the lower limit: a region far below the best takes long steps and stays inexact."""
    gap = min(best_value - region.best_value, log_evidence - region.log_evidence)
    return max(1.0, gap / (constants.MAX_MODELED_DEPTH * region.typical_depth))


def make_trust_region(
    observations: Observations, best_index: int, shape: ModeApproximation, previous: Region | None
) -> TrustRegion:
    """Return the `previous` ball, or one that holds `shape`, around the row `best_index`."""
    radius = constants.INITIAL_TRUST_RADIUS * observations.input_count**0.5
    radius = min(
        radius, 2 * float(np.linalg.norm(shape.whitening.stds[: observations.input_count]))
    )
    radius = previous.trust_region.radius if previous and previous.trust_region else radius
    return TrustRegion(observations.u[best_index, : observations.input_count], radius)


def clip_to_trust_region(points: np.ndarray, region: Region, model: ModelState) -> np.ndarray:
    """Shorten the steps (n, d) of a tempered restart, which would otherwise reach a known mode."""
    u = model.observations.u
    better = u[[each.best_index for each in model.regions if each.best_value > region.best_value]]
    if region.origin is None or not region.is_tempered or not len(better):
        return points
    centre, matrix = u[region.best_index], make_prior_whitening(model.subspace.is_uniform).matrix
    distance = np.linalg.norm((better - centre) @ matrix, axis=1).min()
    radius = constants.TRUST_RADIUS_FRACTION * distance
    lengths = np.linalg.norm((points - centre) @ matrix, axis=1, keepdims=True)
    return centre + (points - centre) * radius / np.maximum(lengths, radius)
