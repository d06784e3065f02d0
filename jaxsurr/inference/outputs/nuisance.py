"""Nuisance parameters, which only the cheap likelihood sees."""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from jaxsurr.domain import Domain
from jaxsurr.gp import Array
from jaxsurr.gp.hyperparameters import ArrayT
from jaxsurr.inference.models.target import compute_log_prior
from jaxsurr.inference.outputs.likelihoods import OutputLikelihood
from jaxsurr.io.serialization import register_type

_MAX_NORMAL_COORDINATE = 8.0
_KNOT_COUNT = 4097
_START_COUNT = 64  # Random points, of which the best starts the search for the mode.
_STEP = 1e-6


@register_type("NuisanceMap")
class NuisanceMap(NamedTuple):
    """`Domain.denormalise` of K nuisance parameters, as a table that also works under jit.

    Attributes:
        is_uniform: (K,).
        mixing: (K, K), which correlates normal coordinates and scales all of them to [-1, 1].
        table: (K, knots), each parameter's values at equally spaced scaled coordinates.
    """

    is_uniform: Array
    mixing: Array
    table: Array

    def __call__(self, u: ArrayT) -> ArrayT:
        """Map normalized values (n, K) to the user's units, by linear interpolation."""
        xp, columns = u.__array_namespace__(), np.arange(len(self.table))
        position = (xp.clip(u @ self.mixing, -1, 1) + 1) * (_KNOT_COUNT - 1) / 2
        index = xp.clip(position.astype(int), 0, _KNOT_COUNT - 2)
        table = xp.asarray(self.table)
        left, right = table[columns, index], table[columns, index + 1]
        return left + (position - index) * (right - left)


def make_nuisance_map(domain: Domain | None) -> NuisanceMap:
    if domain is None:
        return NuisanceMap(np.zeros(0, bool), np.zeros((0, 0)), np.zeros((0, _KNOT_COUNT)))
    limits = np.where(domain.is_uniform, 1.0, _MAX_NORMAL_COORDINATE)
    mixing = np.eye(domain.dim)
    mixing[np.ix_(domain.correlated, domain.correlated)] = domain.factor.T
    knots = np.linspace(-limits, limits, _KNOT_COUNT) @ np.linalg.inv(mixing)
    return NuisanceMap(domain.is_uniform, mixing / limits, domain.denormalise(knots).T.copy())


def find_nuisance_mode(
    likelihood: OutputLikelihood, nuisance_map: NuisanceMap, y: np.ndarray
) -> np.ndarray:
    """Return the normalized nuisance values (K,) of highest posterior, given outputs `y` (m,)."""
    is_uniform, count = nuisance_map.is_uniform, len(nuisance_map.is_uniform)
    if not count:
        return np.empty(0)

    def compute_losses(u: np.ndarray) -> np.ndarray:
        values = likelihood.evaluate(np.broadcast_to(y, (len(u), len(y))), nuisance_map(u))
        return -np.maximum(values + compute_log_prior(u, is_uniform), -1e300)

    limits = np.where(is_uniform, 1 - 2 * _STEP, _MAX_NORMAL_COORDINATE)
    starts = np.random.default_rng(0).uniform(-1, 1, (_START_COUNT, count)) * np.minimum(limits, 3)
    starts[0] = 0.0
    losses, steps = compute_losses(starts), _STEP * np.eye(count)

    def compute_loss_and_gradient(u: np.ndarray) -> tuple[float, np.ndarray]:
        # Compressed, since the loss of a poor fit can span many orders of magnitude.
        values = np.arcsinh((compute_losses(np.vstack([u, u + steps])) - losses.min()) / 1e3) * 1e3
        return values[0], (values[1:] - values[0]) / _STEP

    bounds, start = optimize.Bounds(-limits, limits), starts[losses.argmin()]
    options = {"maxfun": 60, "ftol": 1e-7}
    return optimize.minimize(
        compute_loss_and_gradient, start, jac=True, bounds=bounds, options=options
    ).x
