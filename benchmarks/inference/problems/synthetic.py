"""Synthetic posteriors on box priors: Gaussians, a ridge, rings, modes and heavy tails."""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from benchmarks.inference.problems.problem import Array, Problem, make_box_problem, normal_logpdf


@dataclass(frozen=True)
class EllipticalDensity:
    """A multivariate normal density, or with `degrees_of_freedom` a Student t."""

    centre: np.ndarray
    shape: np.ndarray
    degrees_of_freedom: float | None = None

    def logpdf(self, x: Array, xp: ModuleType) -> Array:
        dim, root = len(self.centre), np.linalg.cholesky(self.shape)
        squared = ((np.linalg.inv(root) @ (x - self.centre)) ** 2).sum()
        log_scale = np.log(np.diag(root)).sum()
        if self.degrees_of_freedom is None:
            return -0.5 * (squared + dim * np.log(2 * np.pi)) - log_scale
        power = (self.degrees_of_freedom + dim) / 2
        log_scale += dim / 2 * np.log(self.degrees_of_freedom * np.pi)
        log_scale += math.lgamma(self.degrees_of_freedom / 2) - math.lgamma(power)
        return -power * xp.log1p(squared / self.degrees_of_freedom) - log_scale

    def sample(self, rng: np.random.Generator, count: int) -> np.ndarray:
        offsets = rng.multivariate_normal(np.zeros(len(self.centre)), self.shape, count)
        if self.degrees_of_freedom is not None:
            offsets /= np.sqrt(
                rng.chisquare(self.degrees_of_freedom, (count, 1)) / self.degrees_of_freedom
            )
        return self.centre + offsets

    def make_problem(self, half_width: float) -> Problem:
        bounds = [(-half_width, half_width)] * len(self.centre)
        return make_box_problem(self.logpdf, bounds, sample_exactly=self.sample)


def make_random_covariance(
    dim: int, seed: int, smallest_sd: float, largest_sd: float
) -> np.ndarray:
    from scipy import stats

    rotation = stats.ortho_group.rvs(dim, random_state=seed)
    return (rotation * np.geomspace(smallest_sd, largest_sd, dim) ** 2) @ rotation.T


def gauss4() -> Problem:
    """A correlated Gaussian whose narrowest direction is 100 times thinner than the box."""
    covariance = [
        [0.8414129, -0.33304198, 0.10790599, 0.16416321],
        [-0.33304198, 1.03456341, -0.16338963, 0.47298839],
        [0.10790599, -0.16338963, 0.802922, -0.16358507],
        [0.16416321, 0.47298839, -0.16358507, 0.39199966],
    ]
    return EllipticalDensity(np.zeros(4), np.array(covariance)).make_problem(3.0)


def make_gaussian(dim: int) -> Problem:
    """An off-centre correlated Gaussian."""
    mean = np.random.default_rng(dim).uniform(-1.5, 1.5, dim)
    return EllipticalDensity(mean, make_random_covariance(dim, dim, 0.2, 1.0)).make_problem(5.0)


def rosenbrock2() -> Problem:
    """A curved ridge that reaches the bounds."""

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return -((x[1] - x[0] ** 2) ** 2) - (1 - x[0]) ** 2 / 100

    return make_box_problem(log_likelihood, [(-5.0, 5.0)] * 2)


def shells2() -> Problem:
    """Two thin, separate rings."""

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        radii = [xp.hypot(x[0] - centre, x[1]) for centre in (-3.5, 3.5)]
        return xp.logaddexp(*(normal_logpdf(radius, 2.0, 0.1, xp) for radius in radii))

    return make_box_problem(log_likelihood, [(-6.0, 6.0)] * 2)


def mixture4() -> Problem:
    """Three separate modes with weights 0.5, 0.3 and 0.2."""
    weights = np.array([0.5, 0.3, 0.2])
    centres = np.array([[-2, -2, 1, 0], [2, 1.5, -1, 1], [-1, 2.5, -2, -2]])
    modes = [
        EllipticalDensity(centre, make_random_covariance(4, k, 0.3, 0.7))
        for k, centre in enumerate(centres)
    ]

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return xp.logaddexp.reduce(np.log(weights) + xp.stack([m.logpdf(x, xp) for m in modes]))

    def sample_exactly(rng: np.random.Generator, count: int) -> np.ndarray:
        counts = rng.multinomial(count, weights)
        return np.vstack([mode.sample(rng, n) for mode, n in zip(modes, counts, strict=True)])

    return make_box_problem(log_likelihood, [(-5.0, 5.0)] * 4, sample_exactly=sample_exactly)


def student6() -> Problem:
    """Heavy tails: a correlated Student t with 5 degrees of degrees_of_freedom."""
    return EllipticalDensity(
        np.linspace(-1, 1, 6), make_random_covariance(6, 6, 0.3, 1.0), degrees_of_freedom=5
    ).make_problem(8.0)
