"""Builds a `Posterior` from the state of a run, finished or not."""

from dataclasses import replace

import numpy as np

from jaxsurr.domain import Domain
from jaxsurr.evaluation import EvaluationLog
from jaxsurr.inference import constants
from jaxsurr.inference.models.rank_selection import compute_informed_spectrum
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.outputs.log_view import LikelihoodLog
from jaxsurr.inference.regions.update import make_region_envelope
from jaxsurr.inference.reports import ConvergenceReport, Criterion, InferenceState
from jaxsurr.inference.results.posterior import Posterior
from jaxsurr.inference.results.surrogate import LikelihoodSurrogate
from jaxsurr.inference.sampling.draws import (
    Draws,
    Mode,
    draw_posterior,
    draw_until_mixed,
    interleave_chains,
    refine_proposal,
)
from jaxsurr.inference.sampling.joint_prior import JointPrior
from jaxsurr.inference.sampling.pmc import run_pmc
from jaxsurr.inference.state import ModelState
from jaxsurr.subspace import ActiveSubspace


def build_posterior(
    state: InferenceState,
    observations: Observations,
    log: EvaluationLog | LikelihoodLog,
    joint_prior: JointPrior | None,
    sample_count: int,
    rng: np.random.Generator,
) -> Posterior:
    """Sample the `state`, whose rows in all normalized inputs are `observations`."""
    model, report, domain = state.model, state.report, log.domain
    assert report is not None
    modes = make_modes(model, report, rng)
    draw = draw_posterior if report.unmet_criteria else draw_until_mixed
    draws = draw(modes, model.subspace, sample_count, rng)
    criteria = [*report.unmet_criteria, *_check_draws(draws, model, report)]

    log_normalization = joint_prior.log_normalization if joint_prior else 0.0
    sampling_error = np.hypot(
        draws.evidence_error, joint_prior.normalization_error if joint_prior else 0.0
    )
    loo_predictions = np.full(len(log), np.nan)
    for region in model.regions:
        rows = state.working_set.indices[region.row_indices]
        loo_predictions[rows] = region.best_value + region.fit.loo_predictions
    return Posterior(
        samples=domain.denormalise(interleave_chains(draws.chains, sample_count)),
        log_evidence=draws.log_evidence - log_normalization,
        log_evidence_error=float(np.hypot(report.evidence_error, sampling_error)),
        sampling_error=float(sampling_error),
        unmet_criteria=tuple(str(criterion) for criterion in criteria if not criterion.is_met),
        r_hat=draws.r_hat,
        ess=draws.ess,
        is_divergent=interleave_chains(draws.is_divergent, sample_count),
        surrogate=LikelihoodSurrogate(
            domain, model.subspace, modes, log_prior_normalization=log_normalization
        ),
        subspace=_make_active_subspace(model, observations, domain, log.num_calls),
        num_calls=log.num_calls,
        x=log.x.copy(),
        values=log.values.copy(),
        loo_predictions=loo_predictions,
        failures=tuple(log.failures),
        history=state.history,
    )


def _check_draws(draws: Draws, model: ModelState, report: ConvergenceReport) -> list[Criterion]:
    name = "relative ESS of the subspace correction"
    criteria = [
        Criterion("largest r_hat", draws.r_hat.max(), constants.MAX_R_HAT),
        Criterion("smallest ess", draws.ess.min(), constants.MIN_ESS, is_lower_bound=True),
        Criterion(name, draws.relative_ess, constants.MIN_SUBSPACE_RELATIVE_ESS, True),
    ]
    if report.unmet_criteria:  # The particles may then be tempered.
        return criteria
    sizes = np.array([region.population.effective_size for region in model.regions])
    limit = constants.MAX_EVIDENCE_DIFFERENCE + 4 * np.sqrt(model.region_weights**2 @ (1 / sizes))
    difference = abs(draws.log_evidence - draws.subspace_correction - report.log_evidence)
    return [
        *criteria,
        Criterion("difference between two log-evidence estimates", difference, limit),
    ]


def make_modes(
    model: ModelState, report: ConvergenceReport, rng: np.random.Generator
) -> tuple[Mode, ...]:
    """Return the regions' own targets, with proposals at temperature 1.

    The target of a pruned or unfinished region has passed no test, so its envelope gets no margin.
    """
    modes = []
    for region, diagnostics in zip(model.regions, report.diagnostics, strict=True):
        target, shape = region.target, region.approximation
        is_unfinished = region.is_tempered or region.was_ascending
        if is_unfinished or region.is_extrapolation_dominated or not diagnostics.is_active:
            shape = shape if diagnostics.is_active else replace(shape, max_log_density=-np.inf)
            rows = model.observations.select_rows(region.row_indices)
            envelope = make_region_envelope(region, shape, rows, margin=0.0)
            target = target._replace(
                envelope=envelope, expansion_level=np.array(-np.inf), trust_region=None
            )
        # Chains stick where the proposal's tails are too light, and the UCB makes them heavier.
        is_final = not report.needs_points and diagnostics.is_active
        proposal = run_pmc(target, region.population.proposal, rng, use_ucb=is_final).proposal
        mode = Mode(target, region.best_value + region.fit.noise_bias, proposal)
        modes.append(refine_proposal(mode, rng) if is_final else mode)
    return tuple(modes)


def _make_active_subspace(
    model: ModelState, observations: Observations, domain: Domain, call_count: int
) -> ActiveSubspace | None:
    if model.observations.gradients is None:
        return None
    identity, level = InformedSubspace(domain.is_uniform), model.best_region.typical_value
    eigenpairs = compute_informed_spectrum(identity, observations, level, 1.0)
    rank = model.subspace.rank - model.subspace.retained_count
    return ActiveSubspace(*eigenpairs, rank, domain, all_normal=True, num_calls=call_count)
