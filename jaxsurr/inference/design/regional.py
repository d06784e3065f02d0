"""Allocates points to the regions, and selects each region's by its acquisition function."""

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.regions.tempering import clip_to_trust_region
from jaxsurr.inference.reports import InferenceState
from jaxsurr.inference.sampling.acquisition import compute_exploitation_weight, select_points
from jaxsurr.inference.sampling.pmc import get_population_size, run_pmc
from jaxsurr.inference.state import Region


def plan_regional_points(
    state: InferenceState,
    acquisition: str,
    in_flight: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return (count, D) normalized points, allocated by priority, or by mass if none has any."""
    model, request = state.model, state.request
    assert request is not None
    pending = model.subspace.project(in_flight)
    labels = model.partition.assign_points(pending)
    priorities = request.priorities if request.priorities.any() else model.region_weights
    pending_counts = np.bincount(labels, minlength=len(priorities))
    quotas = np.zeros_like(pending_counts)
    jitter = rng.uniform(0.5, 1, len(priorities))  # So that no region starves the others.
    for _ in range(count):
        quotas[np.argmax(jitter * priorities / (1 + pending_counts + quotas))] += 1
    points = [
        _plan_region(state, index, acquisition, pending[labels == index], quotas[index], rng)
        for index in map(int, np.flatnonzero(quotas))
    ]
    return model.subspace.lift(np.concatenate(points), rng)[0]


def _plan_region(
    state: InferenceState,
    index: int,
    acquisition: str,
    pending: np.ndarray,
    count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    model, report, request = state.model, state.report, state.request
    assert report is not None and request is not None
    region, diagnostics = model.regions[index], report.diagnostics[index]
    target, temperature, size = region.target, region.temperature, get_population_size(region.dim)
    # Points go to the boundary and to the values in proportion to their squared error ratios.
    errors = np.array([diagnostics.boundary_error_ratio, max(diagnostics.error_ratio, 0.5)]) ** 2
    boundary_count = 0 if region.is_tempered else rng.binomial(count, errors[0] / errors.sum())
    is_improving = region.recent_improvement > constants.MIN_IMPROVEMENT
    should_exploit = region.is_tempered or is_improving or diagnostics.should_exploit
    points, scales = region.population.points, constants.REFINEMENT_SCALES[: 1 + should_exploit]
    if diagnostics.is_exact or region.dim < constants.MIN_REFINEMENT_INPUTS:
        scales = ()
    if index in request.unverified_points:
        points = _draw_neighbors(request.unverified_points[index], size, region, 0.1, rng)
        should_exploit, scales = False, ()
    points = clip_to_trust_region(points, region, model)
    first_new, weight = len(pending), compute_exploitation_weight(region.dim, should_exploit)
    for name, total in (acquisition, count - boundary_count), ("boundary", boundary_count):
        for start in range(0, total, size // 8):
            if len(pending) > size // 16:  # The best of the old candidates are taken.
                proposal = region.population.proposal
                points = run_pmc(target, proposal, rng, temperature, max_iterations=1).points
            options = min(size // 8, total - start), name, temperature, weight
            selected = select_points(target, points, pending, *options)
            for scale in scales:
                refined = _refine_candidates(points, selected, region, scale, rng)
                refined = clip_to_trust_region(refined, region, model)
                selected = select_points(target, refined, pending, *options)
            pending = np.concatenate([pending, selected])
    return pending[first_new:]


def _refine_candidates(
    points: np.ndarray, selected: np.ndarray, region: Region, scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Return as many candidates as `points`: the selected, their neighbors, and half the rest."""
    kept = points[::2][~(points[::2, None] == selected).all(-1).any(-1)]
    neighbor_count = len(points) - len(kept) - len(selected)
    neighbors = _draw_neighbors(selected, neighbor_count, region, scale, rng)
    return np.concatenate([selected, neighbors, kept])


def _draw_neighbors(
    centres: np.ndarray, count: int, region: Region, scale: float, rng: np.random.Generator
) -> np.ndarray:
    """Draw around `centres` with `scale` times the region's width, reflecting at the bounds."""
    shape = count, region.dim
    points = np.resize(centres, shape) + scale * rng.standard_normal(shape) @ region.whitening.axes
    return np.where(region.target.is_uniform, 1 - np.abs((points + 1) % 4 - 2), points)
