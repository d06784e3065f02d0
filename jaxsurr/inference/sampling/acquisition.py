"""Acquisition functions, and the selection of a batch of points from a region's particles."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from jaxsurr import gp
from jaxsurr.gp import Array
from jaxsurr.gp.classifier import compute_feasibility
from jaxsurr.inference import constants
from jaxsurr.inference.constants import MAX_BAPE_STD
from jaxsurr.inference.models.protocol import BatchRequest, LikelihoodModel, ModelPrediction
from jaxsurr.inference.models.target import LOG_ZERO, Estimate, Target, compute_log_prior
from jaxsurr.inference.models.whitening import compute_typical_depth
from jaxsurr.inference.sampling.pmc import clip_predicted_mean, compute_max_reliable_std
from jaxsurr.runtime.compilation import compile_function

ACQUISITIONS = ("bape", "max_variance", "agp", "expected_improvement")


def compute_acquisition(
    name: str, log_density: Array, std: Array, exploitation_weight: Array | float
) -> Array:
    """Return the logarithm (n,) of an acquisition function.

    Args:
        name: One of `ACQUISITIONS`.
        log_density: (n,), the tempered log-posterior minus its maximum.
        std: (n,), its predictive standard deviation.
        exploitation_weight: The factor on `log_density`. It is below 1 with many inputs, where a
            posterior's mass lies far below its maximum.
    """
    weighted = exploitation_weight * log_density
    if name == "max_variance":
        return jnp.log(std) + jnp.minimum(weighted + 2, 0.0)  # Only where there is mass.
    if name == "agp":
        return weighted + jnp.log(std)
    if name == "expected_improvement":
        margin = jnp.maximum(log_density / std, -30.0)
        return jnp.log(std * (norm.pdf(margin) + margin * norm.cdf(margin))) + 1e-6 * log_density
    variance = jnp.minimum(std, MAX_BAPE_STD) ** 2
    excess = jnp.log(jnp.maximum(std / MAX_BAPE_STD, 1.0))
    return weighted + 0.5 * (variance + jnp.log(jnp.expm1(variance))) + 0.1 * excess


def compute_exploitation_weight(dim: int, should_exploit: bool) -> float:
    return 1.0 if should_exploit else dim**constants.EXPLOITATION_EXPONENT


def _compute_log_density(
    target: Target, u: np.ndarray, estimate: Estimate, temperature: float, reward_tails: bool
) -> np.ndarray:
    """Return the tempered log-posterior (n,), relative to its maximum over the feasible points."""
    dim = u.shape[1]
    density = clip_predicted_mean(estimate, temperature, dim) / temperature
    density += compute_log_prior(u, target.is_uniform) + target.compute_log_factor(u)
    # A tempered region stays near its data. Afterwards, uncertain predictions are worth testing.
    if temperature > 1:
        density -= np.maximum(estimate.std / temperature - 3 * compute_max_reliable_std(dim), 0.0)
    if reward_tails:
        radius = np.maximum(2 * target.compute_depth(u) / dim, 1.5)
        density += np.minimum(
            constants.TAIL_BONUS_WEIGHT * np.log1p(radius), compute_typical_depth(dim)
        )
    density = np.where(estimate.in_region, np.fmax(density, LOG_ZERO), LOG_ZERO)
    return np.minimum(
        density - density.max(where=estimate.feasibility > 0.5, initial=LOG_ZERO), 0.0
    )


@compile_function("name", "size")
def select_by_acquisition(
    model: LikelihoodModel,
    u: Array,
    prediction: ModelPrediction,
    terms: tuple[Array, Array, Array, Array],
    counts: Array,
    name: str,
    size: int,
) -> Array:
    log_density, log_feasibility, temperature, weight = terms

    def compute_score(std: Array) -> Array:
        return (
            compute_acquisition(name, log_density, std / temperature, weight) + 2 * log_feasibility
        )

    return model.select_batch(
        prediction, BatchRequest(u, compute_score, counts[0], counts[1], size)
    )


@compile_function("size")
def select_on_boundary(
    classifier: gp.ConditionedGP, u: Array, log_weights: Array, counts: Array, size: int
) -> Array:
    """Select by the variance of the label, weighted by exp(`log_weights`)."""
    prediction = classifier.predict(u)

    def compute_score(variance: Array) -> Array:
        feasibility = compute_feasibility(prediction.mean, variance)
        remaining = variance / prediction.variance
        return log_weights + jnp.log(feasibility * (1 - feasibility) * remaining**2)

    noise = 0.3 * prediction.variance  # A label is worth much less than a value.
    return gp.select_batch(classifier, prediction, compute_score, noise, counts[0], counts[1], size)


@np.errstate(invalid="ignore", over="ignore", divide="ignore")
def select_points(
    target: Target,
    candidates: np.ndarray,
    pending: np.ndarray,
    count: int,
    name: str,
    temperature: float,
    exploitation_weight: float,
) -> np.ndarray:
    """Return `count` of the `candidates` (n, d), as if `pending` (k, d) had been evaluated."""
    pending = pending[-len(candidates) // 4 :]
    # Each pending point replaces the nearest candidate, which keeps the array's size.
    distances = cdist(pending, candidates, "seuclidean", V=candidates.var(0) + 1e-300)
    replaced = linear_sum_assignment(distances)[1]
    u = np.concatenate([pending, np.delete(candidates, replaced, axis=0)])
    total = len(pending) + count
    size = gp.compute_padded_size(total, 32)
    counts, weight = np.array([len(pending), total]), np.array(exploitation_weight, float)
    prediction = target.model.predict(u)
    estimate = target.estimate(u, prediction)
    log_density = _compute_log_density(target, u, estimate, temperature, exploitation_weight < 1)
    if name == "boundary":
        assert target.classifier is not None
        selected = select_on_boundary(target.classifier, u, weight * log_density, counts, size)
    else:
        terms = log_density, np.log(estimate.feasibility), np.array(temperature, float), weight
        selected = select_by_acquisition(target.model, u, prediction, terms, counts, name, size)
    return u[selected[len(pending) : total]]
