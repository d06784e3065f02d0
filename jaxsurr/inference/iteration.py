"""One iteration of inference: from a state and new rows to the next state."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.convergence.criteria import check_convergence, check_limits
from jaxsurr.inference.convergence.diagnostics import diagnose_regions
from jaxsurr.inference.convergence.validation import validate_predictions
from jaxsurr.inference.design.axis_aligned import choose_base_row
from jaxsurr.inference.design.local import find_start_whitening
from jaxsurr.inference.design.mode_search import compute_search_status
from jaxsurr.inference.design.replicates import count_missing_replicates
from jaxsurr.inference.design.request import make_design_request
from jaxsurr.inference.design.symmetries import Symmetry
from jaxsurr.inference.history import summarize_iteration
from jaxsurr.inference.models import rank_selection
from jaxsurr.inference.models.feasibility import fit_feasibility
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.whitening import compute_typical_depth, make_prior_whitening
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.regions.approximations import (
    make_initial_approximation,
    shrink_to_best_point,
)
from jaxsurr.inference.regions.coordinates import change_coordinates, move_branch_cuts
from jaxsurr.inference.regions.merging import merge_regions
from jaxsurr.inference.regions.restarts import start_region
from jaxsurr.inference.regions.tempering import compute_elite_temperature
from jaxsurr.inference.regions.update import RegionUpdate, keep_region, move_region, refit_regions
from jaxsurr.inference.reports import InferenceState, RegionDiagnostics, SearchStatus, WorkingSet
from jaxsurr.inference.state import ModelState


class IterationContext(NamedTuple):
    """What every iteration of a run shares."""

    config: InferenceConfig
    symmetries: list[Symmetry]


def run_iteration(
    state: InferenceState,
    observations: Observations,
    working_set: WorkingSet,
    requested: np.ndarray,
    overdue: np.ndarray,
    context: IterationContext,
    rng: np.random.Generator,
) -> InferenceState:
    """Return the state that includes the new rows.

    Args:
        state: The last iteration's result.
        observations: Its rows followed by the new ones, in all normalized inputs.
        working_set: Where those rows are in the evaluation log.
        requested: (n, D), each row's point as it was asked for, before any rounding.
        overdue: (k, D), pending points whose results may never come.
        context: The run's options.
        rng: This iteration's random stream.
    """
    config, first_new_row = context.config, state.model.row_count

    def measure(model: ModelState) -> tuple[tuple[RegionDiagnostics, ...], SearchStatus]:
        diagnostics = diagnose_regions(model, config.noise)
        sources = working_set.design_count, overdue, context.symmetries, config
        return diagnostics, compute_search_status(model, diagnostics, requested, *sources)

    model = validate_predictions(state.model, _drop_unreliable_data(observations, state.model))
    observations = _drop_unreliable_data(observations, model)
    model, updates = _update_subspace(model, observations, config, rng)
    model = _update_classifier(model, updates)
    model = refit_regions(model, updates, first_new_row, config, rng)
    model = merge_regions(model, config, rng)
    if (base_row := choose_base_row(model)) != model.search_base_row:  # The search starts again.
        model = replace(model, search_base_row=base_row, search_point_count=0)

    diagnostics, search = measure(model)
    if search.candidate and all(limit.is_met for limit in check_limits(model, search)):
        model = start_region(model, search.candidate, config, rng)
        diagnostics, search = measure(model)
    replicate_count = count_missing_replicates(model, diagnostics, config.noise is not None)
    report, unverified_points = check_convergence(model, diagnostics, search, replicate_count, rng)

    request = make_design_request(diagnostics, search, replicate_count, unverified_points)
    summary = summarize_iteration(model, report, config.domain, working_set.log_row_count, rng)
    model = _update_hysteresis(model, diagnostics)
    search_count = model.search_point_count + (len(request.search_points) > 0)
    model = replace(model, search_point_count=search_count)
    return InferenceState(model, report, request, (*state.history, summary), working_set)


def _drop_unreliable_data(observations: Observations, model: ModelState) -> Observations:
    """Drop gradients that proved wrong, and censor the values beyond a discontinuity."""
    if model.statistics.has_discontinuity:
        depth = constants.DISCONTINUITY_DEPTH * compute_typical_depth(model.subspace.rank)
        observations = observations.censor_below(depth)
    if model.statistics.has_wrong_gradients:
        observations = observations._replace(gradients=None)
    return observations


def _update_subspace(
    model: ModelState, observations: Observations, config: InferenceConfig, rng: np.random.Generator
) -> tuple[ModelState, list[RegionUpdate]]:
    """Return the model with the new rows in its new coordinates, and its regions in those."""
    old, new = model.subspace, move_branch_cuts(model, observations, rng)
    if not config.joint_prior:  # A `log_prior` depends on all inputs, so it rules out a reduction.
        new = _choose_subspace(replace(model, subspace=new), observations)
    model = replace(model, subspace=new, observations=new.project_observations(observations))
    if old.basis is not None and new.basis is None:  # Nothing carries over to all inputs.
        statistics = replace(model.statistics, kl_bound_terms=())
        model = replace(model, regions=(), feasibility=None, statistics=statistics)
    if not model.regions:
        best_point = model.observations.u[np.nanargmax(observations.values)]
        start = find_start_whitening(config, new, best_point)
        shape = make_initial_approximation(model.observations, new.is_uniform, start)
        return model, [RegionUpdate(shape, None)]
    updates, best_value = [], model.best_region.best_value
    for region in model.regions:
        if new is not old:
            updates.append(change_coordinates(region, old, new, rng))
        elif len(model.regions) > 1 and (
            shrunk := shrink_to_best_point(region, model.observations, best_value)
        ):
            updates.append(move_region(region, shrunk))
        else:
            updates.append(keep_region(region))
    return model, updates


def _choose_subspace(model: ModelState, observations: Observations) -> InformedSubspace:
    """Return `model.subspace` itself unless the gradients call for other coordinates."""
    old, dim, statistics = model.subspace, observations.input_count, model.statistics
    if dim <= constants.MAX_UNREDUCED_INPUTS or (model.regions and old.basis is None):
        return old
    unreduced = InformedSubspace(old.is_uniform_input, cuts=old.cuts)
    identity = unreduced if dim <= constants.MAX_SUBSPACE_RANK else None
    if observations.gradients is None:
        return identity or old
    values = observations.values[observations.is_finite]
    level, temperature = values.max(), compute_elite_temperature(values, 4, has_gradients=True)
    if model.regions:
        level = min(region.typical_value for region in model.regions)
        temperature = model.best_region.temperature
    if old.basis is None:
        old = old._replace(retained_count=observations.nuisance_count)
    old = rank_selection.choose_coordinates(old, observations)
    eigenpairs = rank_selection.compute_informed_spectrum(
        old, observations, level, temperature, statistics.validation_rows
    )
    new = rank_selection.update_basis(old, eigenpairs, temperature, statistics.kl_bound)
    # A basis that saves few directions does not repay the nonlinear map of the inputs.
    return identity if identity and new.rank >= constants.MAX_UNREDUCED_INPUTS else new


def _update_classifier(model: ModelState, updates: list[RegionUpdate]) -> ModelState:
    """Refit the classifier. Its prior is chosen again only if it has just been wrong."""
    highest = max((update.approximation for update in updates), key=lambda a: a.max_log_density)
    whitenings = [make_prior_whitening(model.subspace.is_uniform), highest.whitening]
    old = None if model.statistics.was_misclassified else model.feasibility
    feasibility = fit_feasibility(model.observations, whitenings, old.choice if old else None)
    return replace(model, feasibility=feasibility)


def _update_hysteresis(model: ModelState, diagnostics: tuple[RegionDiagnostics, ...]) -> ModelState:
    regions = []
    for region, each in zip(model.regions, diagnostics, strict=True):
        if not region.was_accurate:
            region = replace(region, accurate_error_count=len(region.prediction_errors))
        regions.append(replace(region, was_accurate=each.is_accurate))
    return replace(model, regions=tuple(regions))
