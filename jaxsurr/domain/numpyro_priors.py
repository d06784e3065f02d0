"""Parses NumPyro distributions: scalar, batched, and multivariate through their bijectors."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.domain import entries
from jaxsurr.domain.bijectors import get_support_bounds, make_bijector
from jaxsurr.domain.entries import Entry, Input
from jaxsurr.domain.tabulation import LogDensity, tabulate

_CHUNK_SIZE = 4096
_DRAW_COUNT = 256
_DENSITY_TOLERANCE = 1e-4  # Two log-densities are equal if their mean difference is below this.
# Bijectors saturate in the far tails. A table ends at this multiple of the range of the draws.
_MAX_TAIL_LENGTH = 20.0


def parse_numpyro(distribution: Any, label: str) -> Entry:
    """Return the entry of a continuous distribution of any shape, or of a `Delta`."""
    from numpyro import distributions

    shape, base = tuple(distribution.shape()), unwrap_distribution(distribution)
    if isinstance(base, distributions.Delta):
        return entries.make_fixed(np.broadcast_to(base.v, shape), label)
    if base.support.is_discrete:
        raise entries.make_discrete_error(label)
    if isinstance(base, distributions.ImproperUniform | distributions.MaskedDistribution):
        raise ValueError(
            f"{label} is improper or masked, and the evidence needs a normalised distribution"
        )
    if isinstance(base, distributions.MultivariateNormal) and len(shape) == 1:
        return entries.make_joint_normal(base.mean, base.covariance_matrix, label)
    if base.event_shape:
        return _parse_multivariate(distribution, label)
    inputs = _parse_batch(base, label)
    indices = np.broadcast_to(np.arange(len(inputs)).reshape(base.batch_shape), shape)
    return Entry([inputs[index] for index in indices.flat], shape)


def unwrap_distribution(distribution: Any) -> Any:
    """Return the distribution under any `expand` and `to_event`."""
    from numpyro import distributions

    while isinstance(distribution, distributions.ExpandedDistribution | distributions.Independent):
        distribution = distribution.base_dist
    return distribution


def _parse_batch(distribution: Any, label: str) -> list[Input]:
    """Return one input for each element of a batch of scalar distributions."""
    from numpyro import distributions

    shape = distribution.batch_shape

    def list_pairs(first: Any, second: Any) -> list[tuple[float, float]]:
        columns = (np.broadcast_to(values, shape).flat for values in (first, second))
        return list(zip(*columns, strict=True))

    if isinstance(distribution, distributions.Uniform):
        pairs = list_pairs(distribution.low, distribution.high)
        return [entries.make_uniform(low, high, label) for low, high in pairs]
    if isinstance(distribution, distributions.Normal):
        pairs = list_pairs(distribution.loc, distribution.scale)
        return [entries.make_normal(mean, std, label) for mean, std in pairs]

    @jax.jit
    def compute_log_density(index: int, x: np.ndarray) -> jax.Array:
        return jax.vmap(distribution.log_prob)(x).reshape(len(x), -1)[:, index]

    draws = np.reshape(_draw_samples(distribution, _DRAW_COUNT), (_DRAW_COUNT, -1))
    # A transformed distribution can declare a wider support than it has; the table finds the rest.
    bounds = list_pairs(*get_support_bounds(distribution.support))
    log_densities = [
        functools.partial(_map_in_chunks, functools.partial(compute_log_density, index))
        for index in range(len(bounds))
    ]
    return [
        entries.make_tabulated(log_density, low, high, column, label)
        for log_density, (low, high), column in zip(log_densities, bounds, draws.T, strict=True)
    ]


def _parse_multivariate(distribution: Any, label: str) -> Entry:
    """Describe the density p(z) = p(T(z)) |det dT/dz| of the unconstrained coordinates z.

    It is represented exactly if it is normal, or if its coordinates are independent, as they are
    for a Dirichlet and an LKJ distribution. Any other is a moment-matched normal times a
    correction.
    """
    shape = tuple(distribution.shape())
    bijector = make_bijector(distribution.support, shape, label)

    @jax.jit
    @jax.vmap
    def compute_log_density(z: jax.Array) -> jax.Array:
        x, log_jacobian = (z, 0.0) if bijector is None else bijector.forward(z)
        return jnp.sum(distribution.log_prob(x.reshape(shape))) + log_jacobian

    draws = _draw_samples(distribution, _CHUNK_SIZE).reshape(-1, math.prod(shape))
    draws = draws if bijector is None else np.asarray(bijector.inverse(draws))
    draws = draws[np.isfinite(draws).all(axis=1)]
    if len(draws) <= draws.shape[1]:
        raise ValueError(f"{label} has invalid parameters: it gives no finite draws")
    log_density = functools.partial(_map_in_chunks, compute_log_density)
    entry = _match_normal(log_density, draws, label) or _match_product(log_density, draws, label)
    if entry is None:
        mean, covariance = draws.mean(axis=0), np.atleast_2d(np.cov(draws.T))

        def compute_log_correction(z: np.ndarray) -> np.ndarray:
            correction = log_density(z) - _compute_normal_log_density(z, mean, covariance)
            return np.where(np.isnan(correction), -np.inf, correction)

        entry = entries.make_joint_normal(mean, covariance, label)
        entry = entry._replace(log_correction=compute_log_correction)
    return entry._replace(shape=shape, bijector=bijector)


def _match_normal(log_density: LogDensity, draws: np.ndarray, label: str) -> Entry | None:
    """Return the normal with this log-density, if there is one. `draws` has shape (n, k).

    Differences about the draws' mean give the gradient and Hessian of a quadratic exactly.
    """
    centre, steps = draws.mean(axis=0), np.diag(draws.std(axis=0))
    at_centre = log_density(centre[None])
    forward, backward = log_density(centre + steps), log_density(centre - steps)
    paired = np.stack([log_density(centre + step + steps) for step in steps])
    precision = forward[:, None] + forward - paired - at_centre
    if not np.isfinite(precision).all() or np.linalg.eigvalsh(precision)[0] <= 0:
        return None
    mean = centre + steps @ np.linalg.solve(precision, (forward - backward) / 2)
    covariance = steps @ np.linalg.solve(precision, steps)
    errors = log_density(draws) - _compute_normal_log_density(draws, mean, covariance)
    if not np.abs(errors).mean() < _DENSITY_TOLERANCE:
        return None
    return entries.make_joint_normal(mean, covariance, label)


def _match_product(log_density: LogDensity, draws: np.ndarray, label: str) -> Entry | None:
    """Return independent inputs with this joint log-density, if there are such."""
    centre, draws = np.median(draws, axis=0), draws[:_DRAW_COUNT]
    at_centre, max_distances = log_density(centre[None]), _MAX_TAIL_LENGTH * np.ptp(draws, axis=0)

    def compute_slice(index: int, values: np.ndarray) -> np.ndarray:
        is_varied = np.arange(len(centre)) == index
        relative = log_density(np.where(is_varied, values[:, None], centre)) - at_centre
        return np.where(np.abs(values - centre[index]) < max_distances[index], relative, -np.inf)

    slices = [functools.partial(compute_slice, index) for index in range(len(centre))]
    separable = at_centre + sum(f(column) for f, column in zip(slices, draws.T, strict=True))
    if not np.abs(log_density(draws) - separable).mean() < _DENSITY_TOLERANCE:
        return None
    tables = [
        tabulate(f, -np.inf, np.inf, column, label)
        for f, column in zip(slices, draws.T, strict=True)
    ]
    log_mass = at_centre[0] + np.log([mass for _, mass in tables]).sum()
    return Entry([Input(marginal=m) for m, _ in tables]) if abs(log_mass) < 1e-3 else None


def _compute_normal_log_density(
    z: np.ndarray, mean: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    factor = np.linalg.cholesky(covariance)
    squared_distance = (np.linalg.solve(factor, (z - mean).T) ** 2).sum(axis=0)
    return -squared_distance / 2 - np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum()


def _draw_samples(distribution: Any, count: int) -> np.ndarray:
    return np.asarray(jax.jit(lambda: distribution.sample(jax.random.key(0), (count,)))())


def _map_in_chunks(function: Callable[[np.ndarray], jax.Array], x: np.ndarray) -> np.ndarray:
    """Apply a jitted function to the rows of `x`, padded to chunks of one shape."""
    padded = np.concatenate([x, np.repeat(x[-1:], -len(x) % _CHUNK_SIZE, axis=0)])
    chunks = padded.reshape(-1, _CHUNK_SIZE, *x.shape[1:])
    return np.concatenate([function(chunk) for chunk in chunks])[: len(x)]
