"""A GP classifier of feasibility: the latent function is positive where evaluations succeed.

Expectation propagation (Rasmussen and Williams, 3.6) turns the labels into Gaussian
pseudo-observations, on which the ordinary GP is then conditioned.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import erfc

from jaxsurr.gp.conditioned import ConditionedGP, condition_gp
from jaxsurr.gp.data import Data, compute_padded_size, make_padded_data, pad
from jaxsurr.gp.hyperparameters import Array, make_hyperparameter
from jaxsurr.gp.kernels import as_kernel
from jaxsurr.gp.prior import GPPrior, assemble
from jaxsurr.gp.trend import Trend
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function

EP_SWEEP_COUNT = 24
EP_DAMPING = 0.5
LABEL_NOISE = 1e-7  # The labels' noise variance, relative to the prior's.
MAX_QUADRATIC_INPUTS = 12  # More would need too many labels to determine the quadratic term.
COMPLEXITY_PENALTY = 1.0  # In nats of log score, for each position in CLASSIFIER_PRIORS.


@register_type("ClassifierPrior")
class ClassifierPrior(NamedTuple):
    """The scales of the quadratic and the kernel term, relative to the linear term."""

    quadratic: float
    amplitude: float
    length: float


CLASSIFIER_PRIORS = (
    ClassifierPrior(0.01, 0.02, 3.0),
    ClassifierPrior(0.5, 0.05, 3.0),
    ClassifierPrior(0.1, 5.0, 1.5),
)


@register_type("ClassifierInputs")
class ClassifierInputs(NamedTuple):
    centre: Array
    whitener: Array
    length: Array

    def __call__(self, x: Array) -> tuple[Array, Array]:
        z = (x - self.centre) @ self.whitener
        return z / self.length, z


@register_type("PseudoObservations")
class PseudoObservations(NamedTuple):
    variances: Array

    def __call__(self, y: Array) -> Array:
        return y

    def inverse(self, latent: Array) -> Array:
        return latent

    def noise(self, y: Array) -> Array:
        return self.variances


def compute_feasibility(mean: Array, variance: Array) -> Array:
    """Return P(latent > 0) = Φ(mean / √variance), elementwise."""
    return 0.5 * erfc(-mean / jnp.sqrt(2 * variance + 1e-300))


@compile_function()
def run_ep(model: GPPrior, data: Data, has_failed: Array) -> tuple[Array, Array, Array]:
    """Returns the pseudo-observations, their variances and the labels' leave-one-out log score."""
    system = assemble(model, data)
    prior = system.covariance + system.features @ system.features.T
    scale = jnp.sqrt(jnp.diag(prior))
    prior = prior / scale / scale[:, None]
    identity, label = jnp.eye(len(scale)), data.y

    def sweep(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        precision, shift, failure_rate, _ = state
        root = jnp.sqrt(precision)
        factor = jnp.linalg.cholesky(identity + root[:, None] * prior * root)
        half = solve_triangular(factor, identity, lower=True)
        diagonal = (half**2).sum(0)
        variance = jnp.maximum((1 / diagonal - 1) / precision, LABEL_NOISE)
        mean = shift / precision - (half @ (shift / root)) @ half / (root * diagonal)
        spread = jnp.sqrt(variance + LABEL_NOISE)
        margin = jnp.maximum(label * mean / spread, -8.0)
        # A failed evaluation is either infeasible or a failure that is independent of x.
        random_failure = jnp.where(has_failed, failure_rate, 0.0)
        agreement = compute_feasibility(margin, jnp.ones(()))
        likelihood = random_failure + (1 - random_failure) * agreement
        ratio = (1 - random_failure) * jnp.exp(-0.5 * margin**2) / (np.sqrt(2 * np.pi) * likelihood)
        shrink = jnp.clip(ratio * (margin + ratio), 0.0, 0.999) / spread**2
        new_precision = jnp.maximum(shrink / (1 - shrink * variance), 1e-4)
        new_mean = mean + label * variance * ratio / spread
        new_shift = new_mean * new_precision + label * ratio / spread
        random_failures = (random_failure * (1 - agreement) / likelihood).sum()
        successes = (data.mask & (label > 0)).sum()
        score = jnp.where(data.mask, jnp.log(likelihood), 0.0).sum()
        return (
            jnp.where(data.mask, precision + EP_DAMPING * (new_precision - precision), 1.0),
            jnp.where(data.mask, shift + EP_DAMPING * (new_shift - shift), 0.0),
            (random_failures + 0.3) / (random_failures + successes + 3),
            score + successes * jnp.log1p(-failure_rate * has_failed.any()),
        )

    start = jnp.ones_like(scale), jnp.where(has_failed, 0.0, label), jnp.array(0.1), jnp.array(0.0)
    precision, shift, _, score = jax.lax.fori_loop(0, EP_SWEEP_COUNT, sweep, start)
    return scale * shift / precision, scale**2 / precision, score


def fit_classifier(
    x: np.ndarray,
    is_feasible: np.ndarray,
    has_failed: np.ndarray,
    centre: np.ndarray,
    whitener: np.ndarray,
    prior_scales: ClassifierPrior,
) -> tuple[ConditionedGP, float]:
    """Return the classifier of points x (n, D), and the leave-one-out log score of its labels.

    `(x - centre) @ whitener` should be of order one where the boundary matters. Of the points that
    are not `is_feasible` (n,), those marked `has_failed` (n,) may have failed at random; the
    others are certainly infeasible.
    """
    size, dim = compute_padded_size(len(x)), x.shape[1]
    model = GPPrior(
        ClassifierInputs(centre, whitener / np.sqrt(dim), np.array(prior_scales.length)),
        PseudoObservations(np.zeros(size)),
        as_kernel("matern52"),
        make_hyperparameter(np.log(prior_scales.amplitude), 0),
        Trend(
            (dim, min(dim, MAX_QUADRATIC_INPUTS)),
            make_hyperparameter(np.log([1, 1, prior_scales.quadratic]), 0),
        ),
    )
    labels = make_padded_data(x, np.where(is_feasible, 1.0, -1.0))
    targets, variances, score = run_ep(model, labels, pad(has_failed, size, False))
    model = model._replace(outputs=PseudoObservations(variances))
    return condition_gp(model, labels._replace(y=targets)), float(np.nan_to_num(score, nan=-np.inf))


def select_classifier(
    x: np.ndarray,
    is_feasible: np.ndarray,
    has_failed: np.ndarray,
    whitenings: Sequence[tuple[np.ndarray, np.ndarray]],
    choice: tuple[ClassifierPrior, int] | None = None,
) -> tuple[ConditionedGP, tuple[ClassifierPrior, int]]:
    """Fit each of CLASSIFIER_PRIORS under each whitening, and keep the best penalised log score.

    Args:
        x: The points (n, D).
        is_feasible, has_failed: Their labels (n,), as in `fit_classifier`.
        whitenings: Candidate pairs of a centre (D,) and a whitening matrix (D, D).
        choice: The choice that an earlier call returned, to refit only that one.

    Returns:
        The classifier, and the choice: its prior and the index of its whitening.
    """
    every_choice = itertools.product(CLASSIFIER_PRIORS, range(len(whitenings)))
    choices = list(every_choice) if choice is None else [choice]
    fits = [
        fit_classifier(x, is_feasible, has_failed, *whitenings[index], prior)
        for prior, index in choices
    ]
    penalties = [COMPLEXITY_PENALTY * CLASSIFIER_PRIORS.index(prior) for prior, _ in choices]
    best = np.argmax(np.array([score for _, score in fits]) - penalties)
    return fits[best][0], choices[best]
