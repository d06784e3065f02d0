"""The convergence check: named criteria with values and thresholds. It only measures."""

from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from jaxsurr.inference import constants
from jaxsurr.inference.constants import MAX_KL_BOUND, MAX_SUBSPACE_RANK
from jaxsurr.inference.convergence.unverified_mass import find_unverified_mass
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.reports import ConvergenceReport, Criterion, RegionDiagnostics, SearchStatus
from jaxsurr.inference.state import ModelState, Region


def check_convergence(
    model: ModelState,
    diagnostics: tuple[RegionDiagnostics, ...],
    search: SearchStatus,
    missing_replicate_count: int,
    rng: np.random.Generator,
) -> tuple[ConvergenceReport, dict[int, np.ndarray]]:
    """Return the report and, by region index, any points found on unverified mass."""
    active = [index for index, each in enumerate(diagnostics) if each.is_active]
    weights, kl_bound = model.region_weights, model.statistics.kl_bound
    criteria = [
        *(c for index in active for c in _label(diagnostics[index].criteria, index, model)),
        Criterion("number of missing replicates", missing_replicate_count, 0),
        Criterion("number of missing exploration points", search.missing_count, 0),
        Criterion("number of untried mode candidates", search.candidate is not None, 0),
        Criterion("KL bound of the subspace", kl_bound, MAX_KL_BOUND),
    ]
    unverified_points = {}
    if all(criterion.is_met for criterion in criteria):  # This search is the most expensive.
        for index in active:
            ratio, points = find_unverified_mass(model.regions[index], weights[index], rng)
            criteria += _label(
                [Criterion("unverified mass over its limit", ratio, 1)], index, model
            )
            if points is not None:
                unverified_points[index] = points

    lost_mass = max(
        _compute_mass_lost_to_failures(model.regions[i], model.observations) for i in active
    )
    errors = [*(weights * [each.evidence_error for each in diagnostics]), kl_bound]
    report = ConvergenceReport(
        diagnostics=diagnostics,
        criteria=tuple(criteria),
        limits=check_limits(model, search),
        failure_criterion=Criterion(
            "posterior mass cut off by failing calls",
            lost_mass,
            constants.MAX_MASS_LOST_TO_FAILURES,
            advice="if the likelihood is zero there, return -inf, which declares a true boundary",
        ),
        log_evidence=model.log_evidence,
        evidence_error=float(np.linalg.norm(errors)),
    )
    return report, unverified_points


def _label(criteria: Sequence[Criterion], index: int, model: ModelState) -> list[Criterion]:
    suffix = f" in region {index}" if len(model.regions) > 1 else ""
    return [criterion._replace(name=criterion.name + suffix) for criterion in criteria]


def check_limits(model: ModelState, search: SearchStatus) -> tuple[Criterion, ...]:
    """Return the size limits, which no further evaluation can help to meet."""
    subspace, statistics = model.subspace, model.statistics
    region_count = len(model.regions) + (search.candidate is not None)
    limits = [Criterion("number of modes", region_count, constants.MAX_REGIONS)]
    if model.observations.gradients is None:
        name = "number of inputs without reliable gradients"
        limits.append(
            Criterion(
                name,
                len(subspace.is_uniform_input) - model.observations.nuisance_count,
                MAX_SUBSPACE_RANK,
            )
        )
    if subspace.rank == MAX_SUBSPACE_RANK and len(statistics.kl_bound_terms) > 2 * subspace.rank:
        name = f"KL bound at the limit of {MAX_SUBSPACE_RANK} directions"
        limits.append(Criterion(name, statistics.kl_bound, MAX_KL_BOUND))
    return tuple(limits)


def _compute_mass_lost_to_failures(region: Region, observations: Observations) -> float:
    """Return the relative mass beyond the boundary if failures, not -inf, mostly define it."""
    if not observations.is_failed.any():
        return 0.0
    infeasible = observations.select_rows(~observations.is_finite)
    estimate = region.target.estimate(infeasible.u)
    cuts_mass = estimate.in_region & (estimate.feasibility < 0.5)
    cuts_mass &= region.is_typical(region.best_value + estimate.mean)
    if 2 * (cuts_mass & infeasible.is_failed).sum() <= cuts_mass.sum():
        return 0.0
    population, estimate = region.population, region.population.estimate
    lower_bounds = population.log_base_weights + estimate.mean - estimate.std
    log_masses = np.where(estimate.in_region & (estimate.feasibility < 0.5), lower_bounds, -1e100)
    return float(np.exp(min(logsumexp(log_masses) - population.log_evidence, 100.0)))
