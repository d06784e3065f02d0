"""The prior times a user's `log_prior`: its normalization, and designs that respect it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxsurr import validation
from jaxsurr.domain import Domain, Parameterisation
from jaxsurr.inference.constants import MAX_SUBSPACE_RANK
from jaxsurr.inference.models.user_function import UserFunction
from jaxsurr.inference.models.whitening import make_prior_whitening
from jaxsurr.inference.sampling.pmc import adapt_to_function, draw_particles
from jaxsurr.inference.sampling.proposal import Proposal, make_gaussian_proposal

_POPULATION_COUNT = 16  # In the estimate of the normalization.
_MIN_ESS = 200
_DESIGN_CANDIDATE_COUNT = 8192


class JointPrior(NamedTuple):
    """The density prior(u) exp(function(u) - log_normalization).

    Attributes:
        function: The user's `log_prior`, from normalized inputs (n, D) to (n,).
        proposal: A mixture that follows the density.
        log_normalization, normalization_error: An importance-sampling estimate, and its error.
        max_log_factor: The largest value of `function` in that sample.
    """

    function: UserFunction
    proposal: Proposal
    log_normalization: float
    normalization_error: float
    max_log_factor: float

    def is_allowed(self, u: np.ndarray) -> np.ndarray:
        return np.isfinite(self.function(u))

    def make_design(self, domain: Domain, kind: str, count: int, seed: int) -> np.ndarray:
        """Return (count, D) normalized draws from the density. More points extend fewer.

        The space-filling design is thinned by rejection. Where that accepts too few points,
        resampled draws of the proposal follow.
        """
        rng, kind = np.random.default_rng(seed), "sobol" if kind == "lhs" else kind
        points, design = (
            np.empty((0, domain.dim)),
            domain.make_design(kind, _DESIGN_CANDIDATE_COUNT, seed),
        )
        for block in np.split(design, 32):
            thresholds = self.max_log_factor - rng.exponential(size=len(block))
            points = np.concatenate([points, block[self.function(block) > thresholds]])
            if len(points) >= count:
                break
        while len(points) < count:
            u, log_ratios = draw_particles(self.proposal, rng)
            log_weights = log_ratios + self.function(u)
            is_accepted = log_weights > log_weights.max() - rng.exponential(size=len(u))
            points = np.concatenate([points, rng.permutation(u[is_accepted])])
        return points[:count]


def wrap_log_prior(
    log_prior: Callable[[np.ndarray], Any] | None,
    log_correction: Callable[[np.ndarray], np.ndarray] | None,
    parameterisation: Parameterisation,
) -> UserFunction:
    """Return the sum of the user's `log_prior` and the prior's own dependent part.

    It maps normalized points (n, D) to (n,), and ignores any further columns.
    """
    if log_prior is not None:
        validation.validate_callable(log_prior, "log_prior")
    domain = parameterisation.domain

    def compute_log_factors(u: np.ndarray) -> np.ndarray:
        z = domain.denormalise(u[:, : domain.dim])
        corrections = log_correction(z) if log_correction and len(z) else np.zeros(len(z))
        if log_prior is None:
            return corrections
        x = parameterisation.to_parameters(z)
        values = validation.as_float_array([log_prior(point) for point in x], "log_prior's value")
        if values.size != len(x):
            raise ValueError(f"log_prior must return one number, not shape {values.shape[1:]}")
        if not (is_valid := values.reshape(len(x)) < np.inf).all():
            index = is_valid.argmin()
            raise ValueError(
                f"log_prior must return a finite number or -inf, but returned "
                f"{values.flat[index]} at x = {x[index].tolist()}"
            )
        return values.reshape(len(x)) + corrections

    return UserFunction("log_prior", compute_log_factors)


def make_joint_prior(function: UserFunction, domain: Domain, start: np.ndarray) -> JointPrior:
    """Normalize the prior times exp(`function`). The points `start` (k, D) must be allowed."""
    if domain.dim > MAX_SUBSPACE_RANK:
        raise ValueError(f"log_prior allows at most {MAX_SUBSPACE_RANK} inputs, not {domain.dim}")
    if len(start) and not (is_allowed := np.isfinite(function(domain.normalise(start)))).all():
        raise ValueError(
            f"log_prior is -inf at the start point {start[is_allowed.argmin()].tolist()}"
        )
    rng, is_uniform = np.random.default_rng(0), domain.is_uniform
    proposal = make_gaussian_proposal(make_prior_whitening(is_uniform), is_uniform)
    proposal = adapt_to_function(function, proposal, rng)
    draws = [draw_particles(proposal, rng) for _ in range(_POPULATION_COUNT)]
    u, log_ratios = map(np.concatenate, zip(*draws, strict=True))
    log_factors = function(u)
    log_weights = log_ratios + log_factors
    size = 1 / (softmax(log_weights) ** 2).sum() if np.isfinite(log_factors).any() else 0.0
    if size < _MIN_ESS:
        raise ValueError(
            f"log_prior leaves too little of the prior to normalize: {len(u)} draws have an "
            f"effective size of {size:.0f}, below {_MIN_ESS}; narrow the prior, or reparameterize"
        )
    error = float(np.sqrt(max(1 / size - 1 / len(u), 0.0)))
    log_normalization = float(logsumexp(log_weights) - np.log(len(u)))
    return JointPrior(function, proposal, log_normalization, error, float(log_factors.max()))
