"""Weighted particles on the surrogate posterior, by population Monte Carlo (Cappé et al. 2008).

One population gives a region its moments, its evidence, its error estimates and its candidates.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxsurr.gp import Array
from jaxsurr.inference import constants
from jaxsurr.inference.constants import ELITE_FRACTION, EVIDENCE_STD_POINTS
from jaxsurr.inference.models.target import LOG_ZERO, Estimate, Target, compute_log_prior
from jaxsurr.inference.models.whitening import compute_typical_depth
from jaxsurr.inference.sampling.proposal import Proposal, fit_proposal, resample_systematically
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function


def get_population_size(dim: int) -> int:
    return 1024 if dim <= 6 else 2048


def compute_max_reliable_std(dim: int) -> float:
    """Return the tempered predictive standard deviation up to which a mean is not penalized."""
    return (dim / 2) ** 0.5


def clip_predicted_mean(estimate: Estimate, temperature: Array | float, dim: int) -> Array:
    """Return the mean, at most a typical depth above the best value unless its std is tiny."""
    limit = (estimate.mean - 20 * estimate.std).clip(min=temperature * compute_typical_depth(dim))
    return estimate.mean.clip(max=limit)


def compute_ucb_bonus(std: Array) -> Array:
    """Return the distance from the predicted mean to its upper confidence bound."""
    return (2 * std).clip(max=constants.MAX_UCB_BONUS)


def compute_interior_bonus(estimate: Estimate, dim: int) -> Array:
    """Return that distance for an unexplored point inside the posterior's ellipsoid.

    A ridge that ends where the evaluations end may continue. The bonus is smaller with many
    inputs, where every side of the typical set is somewhat unexplored.
    """
    return (-estimate.mean).clip(0.0, (1.5 + 5 / dim) * estimate.std) * (estimate.std > 1)


def compute_log_weights(log_base_weights: np.ndarray, estimate: Estimate) -> np.ndarray:
    """Return the untempered posterior's log-weights (n,), given those of its prior."""
    is_allowed = estimate.in_region & (estimate.feasibility > 0.5)
    return np.where(is_allowed, np.fmax(log_base_weights + estimate.mean, LOG_ZERO), LOG_ZERO)


@register_type("Population")
class Population(NamedTuple):
    """Particles from one proposal.

    Attributes:
        points: (n, D).
        log_base_weights: (n,), log(prior / proposal / n).
        estimate: The target's estimate at the points.
        log_adaptation_weights: (n,), tempered and penalized for uncertainty. The next proposal
            follows these.
        temperature: At which they were computed, or the next one if the run did not converge.
        evidence_std: The model's standard deviation of the log-evidence.
        proposal: Fitted to these points, for the next draw.
    """

    points: np.ndarray
    log_base_weights: np.ndarray
    estimate: Estimate
    log_adaptation_weights: np.ndarray
    temperature: float
    evidence_std: float
    proposal: Proposal

    @property
    def log_weights(self) -> np.ndarray:
        """Of the untempered surrogate posterior. Their exponentials sum to its evidence."""
        return compute_log_weights(self.log_base_weights, self.estimate)

    @property
    def weights(self) -> np.ndarray:
        return softmax(self.log_weights)

    @property
    def adaptation_weights(self) -> np.ndarray:
        return softmax(self.log_adaptation_weights)

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self.log_weights))

    @property
    def effective_size(self) -> float:
        return float(1 / (self.weights**2).sum())


@compile_function()
def _draw_particles(proposal: Proposal, normals: Array) -> tuple[Array, Array]:
    u = proposal.draw_points(normals)
    return u, proposal.compute_log_density(u)


def draw_particles(proposal: Proposal, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return one population's points (n, d), and log(prior / proposal) (n,) at them."""
    is_uniform = proposal.bijector.is_uniform
    normals = rng.standard_normal((get_population_size(len(is_uniform)), len(is_uniform)))
    u, log_density = _draw_particles(proposal, normals)
    return np.asarray(u), np.asarray(compute_log_prior(u, is_uniform) - log_density)


class _Adaptation(NamedTuple):
    """A proposal fitted to weighted particles, with the clipped weights and their summaries."""

    proposal: Proposal
    weights: np.ndarray
    log_total: float
    is_converged: bool


def _adapt_proposal(
    old: Proposal, u: np.ndarray, log_weights: np.ndarray, last_log_total: float
) -> _Adaptation:
    log_total, weights = float(logsumexp(log_weights)), softmax(log_weights)
    allowed = np.sort(log_weights[log_weights > LOG_ZERO / 2])
    if len(allowed) <= 2 * u.shape[1]:  # Too few for a covariance.
        return _Adaptation(old, weights, log_total, False)
    relative_ess = 1 / (len(u) * weights @ weights)
    if relative_ess <= ELITE_FRACTION:  # Clipping keeps the mixture from collapsing onto a point.
        weights = softmax(np.minimum(log_weights, allowed[-int(len(u) * ELITE_FRACTION) :][0]))
    is_steady = relative_ess > 0.02 and abs(log_total - last_log_total) < 0.2
    proposal = fit_proposal(u, weights, np.asarray(old.bijector.is_uniform))
    return _Adaptation(proposal, weights, log_total, relative_ess > 0.3 or is_steady)


def adapt_to_function(
    compute_log_factor: Callable[[np.ndarray], np.ndarray],
    proposal: Proposal,
    rng: np.random.Generator,
) -> Proposal:
    """Return a proposal that follows the prior times exp(`compute_log_factor`)."""
    log_total = np.inf
    for _ in range(constants.MAX_PMC_ITERATIONS):
        u, log_ratios = draw_particles(proposal, rng)
        log_weights = np.maximum(log_ratios + compute_log_factor(u), LOG_ZERO)
        proposal, _, log_total, is_converged = _adapt_proposal(proposal, u, log_weights, log_total)
        if is_converged:
            break
    return proposal


def _compute_log_adaptation(
    target: Target, u: np.ndarray, estimate: Estimate, temperature: float, use_ucb: bool
) -> np.ndarray:
    """Return the tempered log-likelihood (n,), with a penalty or a bonus for its uncertainty."""
    dim = u.shape[1]
    if use_ucb:
        depth = target.compute_depth(u)
        interior = compute_interior_bonus(estimate, dim) * (depth < compute_typical_depth(dim) / 2)
        bonus = np.maximum(np.log1p(depth) + compute_ucb_bonus(estimate.std), interior)
    else:
        bonus = -np.maximum(estimate.std / temperature - compute_max_reliable_std(dim), 0.0)
    log_support = np.log(estimate.feasibility * estimate.in_region + 1e-300)
    return clip_predicted_mean(estimate, temperature, dim) / temperature + bonus + log_support


@np.errstate(invalid="ignore", over="ignore")  # Far from its data, a model can overflow.
def run_pmc(
    target: Target,
    proposal: Proposal,
    rng: np.random.Generator,
    temperature: float = 1.0,
    *,
    temperature_limits: tuple[float, float] | None = None,
    use_ucb: bool = False,
    max_iterations: int = constants.MAX_PMC_ITERATIONS,
) -> Population:
    """Draw, weigh and refit the proposal until it follows the target.

    The log-likelihood is tempered, within `temperature_limits`, until the model is accurate over
    the tempered posterior. Uncertain points are weighted down, which acts as a trust region. With
    `use_ucb`, they and the tails are weighted up instead.
    """
    limits = temperature_limits or (temperature, temperature)
    temperature, log_total = float(np.clip(temperature, *limits)), np.inf
    fraction = constants.ANNEALING_STD_FRACTION
    fraction = fraction if target.trust_region is None else constants.TRUST_REGION_STD_FRACTION
    std_unit = fraction * compute_max_reliable_std(len(target.is_uniform))
    for _ in range(max_iterations):
        u, log_ratios = draw_particles(proposal, rng)
        log_base = log_ratios + target.compute_log_factor(u) - np.log(len(u))
        estimate = target.estimate(u)
        log_weights = log_base + _compute_log_adaptation(target, u, estimate, temperature, use_ucb)
        log_weights = np.fmax(log_weights, LOG_ZERO)
        adaptation = _adapt_proposal(proposal, u, log_weights, log_total)
        proposal, weights, log_total, is_converged = adaptation
        rms_std = np.sqrt(weights @ np.where(weights > 0, estimate.std, 0.0) ** 2)
        required = float(np.clip(np.nan_to_num(rms_std / std_unit, nan=np.inf), *limits))
        is_steady = abs(np.log(required / temperature)) < 0.3 and (required > 1 or temperature == 1)
        if is_converged and is_steady:
            break
        temperature = required
    rows = resample_systematically(softmax(log_weights), EVIDENCE_STD_POINTS)
    evidence_std = target.model.compute_average_std(u[rows], estimate.std[rows])
    return Population(u, log_base, estimate, log_weights, temperature, evidence_std, proposal)
