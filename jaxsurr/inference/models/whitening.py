"""The Gaussian approximation of a posterior, as the coordinates in which it has unit size."""

from typing import NamedTuple, cast

import numpy as np

from jaxsurr.gp import Array
from jaxsurr.gp.hyperparameters import ArrayT
from jaxsurr.io.serialization import register_type


@register_type("Whitening")
class Whitening(NamedTuple):
    """z = (u - mean) @ matrix has zero mean and unit covariance. Shapes: (D,), (D, D), (D, D)."""

    mean: np.ndarray
    covariance: np.ndarray
    matrix: np.ndarray

    @property
    def dim(self) -> int:
        return len(self.mean)

    @property
    def stds(self) -> np.ndarray:
        return np.sqrt(np.diag(self.covariance))

    @property
    def axes(self) -> np.ndarray:
        """(D, D), whose rows are the steps in u that are unit steps in z."""
        return np.linalg.inv(self.matrix)

    def compute_conditional_stds(self) -> np.ndarray:
        """Return each input's standard deviation (D,) with all others fixed."""
        return (self.matrix**2).sum(1) ** -0.5

    def compute_squared_radius(self, u: np.ndarray) -> np.ndarray:
        """Return the squared Mahalanobis distances (...,) of points (..., D) from the mean."""
        return (((u - self.mean) @ self.matrix) ** 2).sum(-1)

    def is_far(self, u: np.ndarray) -> np.ndarray:
        """Return whether the Gaussian has fallen by three typical depths at each point."""
        return self.compute_squared_radius(u) / 2 > 3 * compute_typical_depth(self.dim)


def make_whitening(mean: np.ndarray, covariance: np.ndarray) -> Whitening:
    """Whiten symmetrically, so that each axis stays near an input and keeps its length scale."""
    stds = np.sqrt(np.maximum(np.diag(covariance), 1e-28))
    eigenvalues, vectors = np.linalg.eigh(covariance / np.outer(stds, stds))
    eigenvalues = np.maximum(eigenvalues, 1e-12)
    matrix = (vectors / np.sqrt(eigenvalues)) @ vectors.T / stds[:, None]
    return Whitening(mean, (vectors * eigenvalues) @ vectors.T * np.outer(stds, stds), matrix)


def make_prior_whitening(is_uniform: np.ndarray) -> Whitening:
    """Return the moments of the prior: U(-1, 1) where `is_uniform` (D,), and else N(0, 1)."""
    return make_whitening(np.zeros(len(is_uniform)), np.diag(np.where(is_uniform, 1 / 3, 1.0)))


def compute_moments(points: ArrayT, weights: Array) -> tuple[ArrayT, ArrayT]:
    """Return the mean and covariance of `points` (n, D) under `weights` (n,) that sum to one."""
    mean = weights @ points
    return cast(tuple[ArrayT, ArrayT], (mean, (points - mean).T * weights @ (points - mean)))


def fit_whitening(points: np.ndarray, weights: np.ndarray, fallback: np.ndarray) -> Whitening:
    """Return weighted moments, shrunk to the covariance `fallback` if few points have weight."""
    mean, covariance = compute_moments(points, weights)
    shrinkage = min(1.0, len(mean) * (weights @ weights)) ** 2
    return make_whitening(mean, (1 - shrinkage) * covariance + shrinkage * fallback)


def compute_typical_depth(dim: int) -> float:
    """Return about half the 99% quantile of a chi-squared distribution with `dim` degrees."""
    return dim / 2 + 1.6 * dim**0.5 + 1.5
