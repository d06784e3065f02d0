"""Builds and corrects the mode approximations, and assigns the rows to them."""

from dataclasses import replace

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.models.partition import ModeApproximation, make_partition
from jaxsurr.inference.models.whitening import (
    Whitening,
    compute_typical_depth,
    fit_whitening,
    make_prior_whitening,
    make_whitening,
)
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.regions.tempering import compute_elite_temperature
from jaxsurr.inference.sampling.pmc import Population
from jaxsurr.inference.state import ModeCandidate, Region


def make_initial_approximation(
    observations: Observations, is_uniform: np.ndarray, start: Whitening | None
) -> ModeApproximation:
    """Return the covariance of `start` or else of the prior, centered halfway to the best row."""
    finite = observations.select_rows(observations.is_finite)
    whitening = start or make_prior_whitening(is_uniform)
    whitening = whitening._replace(mean=(whitening.mean + finite.u[finite.values.argmax()]) / 2)
    has_gradients = finite.gradients is not None or finite.outputs is not None
    temperature = compute_elite_temperature(finite.values, whitening.dim, has_gradients)
    return ModeApproximation(whitening, temperature, finite.values.max())


def make_local_approximation(
    row: int, other_row: int, parent: Region, observations: Observations, fraction: float = 0.3
) -> ModeApproximation:
    """Return a sphere around `row` whose radius is `fraction` of the distance to `other_row`."""
    u, values, dim = observations.u, observations.values, parent.dim
    prior = make_prior_whitening(parent.target.is_uniform)
    distance = np.linalg.norm((u[row] - u[other_row]) @ prior.matrix)
    whitening = make_whitening(u[row], prior.covariance * (fraction * distance) ** 2 / dim)
    depth = abs(values[row] - values[other_row])
    temperature = max(parent.temperature, depth / (2 * parent.typical_depth), 2.0)
    return ModeApproximation(whitening, temperature, values[row])


def fit_approximation(
    population: Population, best_value: float, tail_weight: float, old: ModeApproximation
) -> ModeApproximation:
    """Return the approximation with the particles' moments."""
    weights, temperature = population.adaptation_weights, float(population.temperature)
    previous = old.whitening.covariance * temperature / old.temperature
    whitening, dim = fit_whitening(population.points, weights, previous), old.whitening.dim
    level = min(weights @ population.estimate.mean, temperature * compute_typical_depth(dim))
    level = min(level + temperature * dim / 2, max(level, 0.0) + 1.5)
    tail_weight = tail_weight if temperature == 1 else 0.0
    return ModeApproximation(whitening, temperature, best_value + level, tail_weight)


def cap_max_log_density(region: Region, best_value: float) -> Region:
    """Lower a tempered region's approximation, so that it cannot cover a better region."""
    limit = max(region.best_value + 1.5, best_value - region.typical_depth)
    approximation = region.approximation
    is_best = region.best_value == best_value
    if not region.is_tempered or is_best or approximation.max_log_density <= limit:
        return region
    return replace(region, approximation=replace(approximation, max_log_density=limit))


def recenter_on_best_point(
    region: Region, previous: ModeApproximation, observations: Observations
) -> Region:
    """Center the `previous` shape on the best row if the particles have moved far from it."""
    best_point = observations.u[region.best_index]
    if not region.whitening.is_far(best_point):
        return region
    whitening = previous.whitening._replace(mean=best_point)
    approximation = replace(previous, whitening=whitening, max_log_density=region.best_value)
    return replace(region, approximation=approximation)


def shrink_to_best_point(
    region: Region, observations: Observations, best_value: float
) -> ModeApproximation | None:
    """Return a narrow approximation if the region holds a high peak but spreads over a plateau."""
    depth, rows = region.typical_depth, region.row_indices
    low_rows = rows[observations.values[rows] < region.best_value - depth]
    underestimate = region.best_value - region.approximation.max_log_density
    is_high = region.best_value >= best_value - depth
    if underestimate <= depth * region.temperature or not is_high or not len(low_rows):
        return None
    centered = region.whitening._replace(mean=observations.u[region.best_index])
    nearest = low_rows[centered.compute_squared_radius(observations.u[low_rows]).argmin()]
    return make_local_approximation(region.best_index, nearest, region, observations)


def is_unconfirmed(approximation: ModeApproximation, parent: Region) -> bool:
    """Return whether a restart is still tempered, or low enough to be a tail of its parent."""
    is_low = approximation.max_log_density < parent.best_value - parent.dim / 2
    return approximation.temperature > 1 or is_low


def assign_rows(
    approximations: list[ModeApproximation],
    origins: list[ModeCandidate | None],
    observations: Observations,
) -> np.ndarray:
    """Return the index (n,) of the approximation that is highest at each row.

    An unconfirmed restart takes no row that its parent had explained, and no better row from
    before its start, or it would appear to have reached a mode.
    """
    values = observations.values
    log_densities = np.array(make_partition(approximations).compute_log_densities(observations.u))
    for index, origin in enumerate(origins):
        if not (origin and origin.depth_ratio and (parent := origin.parent)):
            continue
        if is_unconfirmed(approximations[index], parent):
            rows, errors = parent.row_indices, np.abs(parent.compute_loo_residuals(values))
            tolerances = 1 + constants.MAX_EXPLAINED_ERROR * (parent.best_value - values[rows])
            log_densities[index, rows[(errors < tolerances) & (rows != origin.row)]] = -np.inf
            better_rows = np.flatnonzero(values[: origin.created_at_row] > values[origin.row])
            log_densities[index, better_rows] = -np.inf
    return log_densities.argmax(0)
