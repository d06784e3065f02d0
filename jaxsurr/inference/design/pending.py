"""Pending points that are overdue. Their results may never come, so convergence needs none."""

import numpy as np
from scipy.spatial.distance import cdist

from jaxsurr.inference import constants
from jaxsurr.inference.design.replicates import compute_input_scales
from jaxsurr.inference.state import ModelState


def is_overdue(ages: np.ndarray, latencies: list[int]) -> np.ndarray:
    """Return a mask (k,) of the pending points that are far older than results usually are.

    Args:
        ages: (k,), the rows that were added since each pending point was asked for.
        latencies: The ages at which earlier points got their results, oldest first.
    """
    typical_latency = float(np.median(latencies[-constants.LATENCY_WINDOW :] or 0))
    return ages >= max(constants.MIN_OVERDUE_AGE, constants.OVERDUE_AGE_FACTOR * typical_latency)


def compute_substitute_radius(model: ModelState) -> float:
    """Return the distance in normalized inputs within which two points test the same mode."""
    observations = model.observations._replace(gradients=None)
    return compute_input_scales(model.best_region.whitening, model.subspace, observations).min()


def count_attempts(points: np.ndarray, others: np.ndarray, model: ModelState) -> np.ndarray:
    """Return how many of `others` (m, D) test the same mode as each of `points` (k, D)."""
    return (cdist(points, others) < compute_substitute_radius(model)).sum(1)


def drop_abandoned(points: np.ndarray, overdue: np.ndarray, model: ModelState) -> np.ndarray:
    """Return the `points` (k, D), without those at which evaluations keep becoming overdue."""
    return points[count_attempts(points, overdue, model) < constants.MAX_SEARCH_ATTEMPTS]


def make_substitutes(points: np.ndarray, model: ModelState, rng: np.random.Generator) -> np.ndarray:
    """Return a distinct neighbor of each of `points` (k, D), inside the prior's bounds."""
    steps = rng.standard_normal(points.shape)
    steps *= compute_substitute_radius(model) / 4 / np.linalg.norm(steps, axis=1, keepdims=True)
    is_outside = model.subspace.is_uniform_input & (np.abs(points + steps) > 1)
    return np.where(is_outside, points - steps, points + steps)
