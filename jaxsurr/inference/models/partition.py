"""Student t approximations of the modes, and the partition of the space that they define."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsurr import gp
from jaxsurr.gp import Array
from jaxsurr.inference.models.whitening import Whitening
from jaxsurr.io.serialization import register_type


@register_type("ModeApproximation")
@dataclass(frozen=True)
class ModeApproximation:
    """A Student t shape that approximates the log-likelihood around one mode.

    Attributes:
        whitening: The moments of the posterior with the log-likelihood divided by `temperature`.
        temperature: At least 1.
        max_log_density: The approximation's maximum, in the log-likelihood's units.
        tail_weight: The inverse degrees of freedom, per unit of log-likelihood.
    """

    whitening: Whitening
    temperature: float
    max_log_density: float
    tail_weight: float = 0.0


@register_type("Partition")
class Partition(NamedTuple):
    """Assigns each point to the mode whose approximation is highest there.

    Attributes:
        means: (K, D).
        whitening_matrices: (K, D, D).
        tail_weights: (K,), positive.
        max_log_densities: (K,), -inf on padding.
    """

    means: Array
    whitening_matrices: Array
    tail_weights: Array
    max_log_densities: Array

    def compute_depths(self, u: Array) -> Array:
        """Return each approximation's drop (K, n) below its maximum, on the host or under jit."""
        z, weights = (u - self.means[:, None]) @ self.whitening_matrices, self.tail_weights[:, None]
        return z.__array_namespace__().log1p(0.5 * weights * (z * z).sum(-1)) / weights

    def compute_log_densities(self, u: Array) -> Array:
        """Return each approximation's value (K, n) at the points `u` (n, D)."""
        return self.max_log_densities[:, None] - self.compute_depths(u)

    def assign_points(self, u: Array) -> Array:
        """Return the index (n,) of the mode that each point belongs to."""
        return self.compute_log_densities(u).argmax(0)


def make_partition(modes: Sequence[ModeApproximation]) -> Partition:
    size, dim = gp.compute_padded_size(len(modes), 4), modes[0].whitening.dim
    tail_weights = np.array([max(mode.tail_weight, 1e-12) for mode in modes])
    temperatures = np.array([mode.temperature for mode in modes])
    # A heavy-tailed shape is narrower at its maximum than its covariance suggests.
    curvatures = temperatures / np.maximum(1 - tail_weights * temperatures * (dim / 2 + 1), 0.2)
    matrices = np.array([mode.whitening.matrix for mode in modes])
    return Partition(
        gp.pad(np.array([mode.whitening.mean for mode in modes]), size),
        gp.pad(matrices * np.sqrt(curvatures)[:, None, None], size),
        gp.pad(tail_weights, size),
        gp.pad(np.array([mode.max_log_density for mode in modes]), size, -np.inf),
    )
