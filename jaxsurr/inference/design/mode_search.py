"""The search for other modes: which points to explore, and from which row to restart."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from jaxsurr.gp import count_terms
from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.constants import MAX_FAILED_RESTARTS, MAX_SEARCH_ERROR_RATIO
from jaxsurr.inference.design.axis_aligned import (
    LineSearch,
    PointSearch,
    list_axis_steps,
    search_line,
)
from jaxsurr.inference.design.output_search import compute_output_search_status
from jaxsurr.inference.design.pending import drop_abandoned
from jaxsurr.inference.design.planes import search_planes
from jaxsurr.inference.design.profiles import search_profiles
from jaxsurr.inference.design.space_filling import count_required_exploration_points
from jaxsurr.inference.design.symmetries import Symmetry, find_untested_symmetric_points
from jaxsurr.inference.regions import restarts
from jaxsurr.inference.reports import RegionDiagnostics, SearchStatus
from jaxsurr.inference.state import ModeCandidate, ModelState

_Searches = dict[str, list[LineSearch | PointSearch]]  # By the kind of restart that they lead to.


def compute_search_status(
    model: ModelState,
    diagnostics: Sequence[RegionDiagnostics],
    requested: np.ndarray,
    design_count: int,
    overdue: np.ndarray,
    symmetries: list[Symmetry],
    config: InferenceConfig,
) -> SearchStatus:
    """Return what the search still needs.

    Args:
        model, diagnostics: The fitted state, and each region's errors.
        requested: (n, D), each row as it was asked for.
        design_count: The space-filling points that have been evaluated.
        overdue: (k, D), pending points whose results may never come.
        symmetries, config: The candidate symmetries, and the run's options.
    """
    if model.best_region.fit.emulates_outputs:
        status = compute_output_search_status(model, diagnostics, requested, symmetries, config)
        return status._replace(points=drop_abandoned(status.points, overdue, model))
    is_exact = all(each.is_exact for each in diagnostics if each.is_active)
    # A symmetric mode would dominate half of the prior, and would have spoiled one exact fit.
    is_explained = is_exact and len(model.regions) == 1
    steps = () if is_explained else list_axis_steps(model)
    lines = [search_line(model, step, requested, config) for step in steps]
    searches: _Searches = {
        "line": [*lines, *search_profiles(model, lines, symmetries, requested, config)],
        "plane": [search_planes(model, lines, requested, config)],
    }
    symmetric = find_untested_symmetric_points(symmetries * (not is_explained), model, requested)
    points = [
        config.drop_forbidden(symmetric),
        *(each.missing for each in chain(*searches.values())),
    ]
    tail_weight = model.best_region.approximation.tail_weight
    is_polynomial = is_exact and tail_weight < constants.MAX_GAUSSIAN_TAIL_WEIGHT
    completed_count = design_count + len(lines)  # Each line replaces a space-filling point.
    required_count = count_required_exploration_points(
        model.observations, completed_count, model.mode_count, is_polynomial
    )

    worst_ratio = max(
        np.inf if region.is_tempered else each.error_ratio
        for region, each in zip(model.regions, diagnostics, strict=True)
        if each.is_active
    )
    # Exploration comes last. A long run explores sooner, since a new mode would change it again.
    early_count = max(4 * count_terms(model.subspace.rank, 2), constants.EARLY_EXPLORATION_ROWS)
    is_due = not any(each.needs_points for each in diagnostics)
    is_due |= worst_ratio < MAX_SEARCH_ERROR_RATIO and model.row_count > early_count
    missing = drop_abandoned(config.reset_nuisance(np.concatenate(points)), overdue, model)
    status = SearchStatus(missing, completed_count, required_count, None, is_due)
    # If the subspace lacks directions, every row has a large residual.
    if is_explained or model.statistics.kl_bound > constants.MAX_KL_BOUND:
        return status
    candidate = _find_candidate(model, diagnostics, worst_ratio, status.missing_count > 0, searches)
    return status._replace(candidate=candidate)


def _find_candidate(
    model: ModelState,
    diagnostics: Sequence[RegionDiagnostics],
    worst_ratio: float,
    is_exploring: bool,
    searches: _Searches,
) -> ModeCandidate | None:
    """Return a second maximum in an inaccurate region or, once all are accurate, a remote row.

    After a few consecutive failed restarts for each known mode, only a larger depth ratio counts.
    The last of those few waits for the exploration, which may bring a better candidate.
    """
    # With one or two inputs, a few more rows show whether one quartic explains every row.
    decisive_count = count_terms(model.subspace.rank, 4) + 2
    observation_count = model.best_region.fit.observation_count
    if observation_count <= decisive_count <= constants.MIN_CALLS and len(model.regions) == 1:
        return None
    successes = [
        region.origin.created_at_row
        for region, weight in zip(model.regions, model.region_weights, strict=True)
        if region.origin and weight > constants.MIN_MODE_WEIGHT
    ]
    last_success = max(successes, default=0)
    failures = [restart for restart in model.restarts if restart.created_at_row > last_success]
    failed_ratios = [restart.max_depth_ratio for restart in failures]
    barrier_failure_count = failed_ratios.count(0.0)
    if barrier_failure_count <= MAX_FAILED_RESTARTS:
        for region, each in zip(model.regions, diagnostics, strict=True):
            is_inaccurate = each.is_active and not each.is_accurate
            if is_inaccurate and (candidate := restarts.find_separated_maximum(region, model)):
                return candidate
    # Before any prediction has been validated, a small error estimate may be chance.
    is_untested = len(model.best_region.prediction_errors) <= model.subspace.rank
    is_untested &= any(each.needs_points for each in diagnostics)
    if worst_ratio >= MAX_SEARCH_ERROR_RATIO or is_untested:
        return None
    for kind, results in () if is_exploring else searches.items():
        rows = np.array([row for result in results for row in result.promising_rows], int)
        has_budget = sum(restart.kind == kind for restart in failures) < MAX_FAILED_RESTARTS
        if has_budget and (candidate := restarts.find_basin_candidate(model, rows, kind)):
            return candidate
    allowed_count = MAX_FAILED_RESTARTS * model.mode_count - is_exploring
    has_budget = len(failed_ratios) - barrier_failure_count < allowed_count
    min_depth_ratio = 0.0 if has_budget else 1.5 * max(failed_ratios)
    return restarts.find_residual_candidate(model, worst_ratio <= 1, min_depth_ratio)
