"""Measures the mass that a region's upper confidence bound allows where nothing was evaluated."""

from typing import NamedTuple

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.convergence.diagnostics import compute_tolerance_factor
from jaxsurr.inference.models.whitening import make_prior_whitening
from jaxsurr.inference.sampling.pmc import compute_interior_bonus, compute_ucb_bonus, run_pmc
from jaxsurr.inference.sampling.proposal import make_gaussian_proposal
from jaxsurr.inference.state import Region


class UnverifiedMass(NamedTuple):
    """Its effect on the posterior over the tolerance and, if that exceeds 1, points on it."""

    error_ratio: float
    points: np.ndarray | None = None


def find_unverified_mass(region: Region, weight: float, rng: np.random.Generator) -> UnverifiedMass:
    """Search the tails and interior gaps of a region that holds `weight` of the mass.

    One search spreads out from the region's particles, and one starts from the prior.
    """
    whitening, is_uniform, dim = region.whitening, region.target.is_uniform, region.dim
    prior_proposal = make_gaussian_proposal(make_prior_whitening(is_uniform), is_uniform)
    # The envelope must not hide mass, unless evaluations have refuted the model's remote mass.
    is_refuted = region.false_positive_count >= constants.MAX_FALSE_POSITIVES
    target, max_ratio = region.target if is_refuted else region.target.remove_envelope(), 0.0
    for proposal in region.population.proposal, prior_proposal:
        population = run_pmc(target, proposal, rng, use_ucb=True)
        points, estimate = population.points, population.estimate
        is_remote = region.is_extrapolated(points)
        is_gap = ~is_remote & (estimate.std > 1)
        bonus = np.where(
            is_gap, compute_interior_bonus(estimate, dim), compute_ucb_bonus(estimate.std)
        )
        log_masses = region.best_value + (population.log_weights + bonus) - region.log_evidence
        masses = np.exp(np.minimum(log_masses, 10.0))
        # The KL divergence by which the remote mass would inflate the covariance.
        z = (points[is_remote] - whitening.mean) @ whitening.matrix
        inflation = np.linalg.eigvalsh(z.T * masses[is_remote] @ z)
        divergence = (inflation**2 / (1 + inflation)).sum() / 4
        interior_ratio = masses[is_gap].sum() / (constants.MAX_UNVERIFIED_INTERIOR_MASS * dim)
        ratio = max(divergence / constants.MAX_UNVERIFIED_KL, interior_ratio)
        max_ratio = max(max_ratio, ratio / compute_tolerance_factor(weight))
        if max_ratio > 1:
            radii = whitening.compute_squared_radius(points) / dim
            effects = masses * np.where(is_remote, radii, is_gap)
            count = constants.UNVERIFIED_CANDIDATE_COUNT
            return UnverifiedMass(max_ratio, rng.choice(points, count, p=effects / effects.sum()))
    return UnverifiedMass(max_ratio)
