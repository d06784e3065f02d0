"""The polynomial trend. Its coefficients are integrated out, under a learned scale per degree."""

import functools
import itertools
import math
from collections import Counter

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from jaxsurr.gp.hyperparameters import Array, Hyperparameter
from jaxsurr.io.serialization import register_type


@functools.cache
def _enumerate_monomials(
    widths: tuple[int, ...], dim: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One-hot matrices that select each term's factors from (z, 1), its degree and its weight."""
    terms: list[tuple[int, ...]] = [()]
    for degree, width in enumerate(widths, start=1):
        terms += itertools.combinations_with_replacement(range(width), degree)
    factors = np.array([term + (dim,) * (max(len(widths), 1) - len(term)) for term in terms])
    degrees = np.eye(len(widths) + 1)[[len(term) for term in terms]]
    # These weights make the prior of each degree invariant under rotations.
    weights = [math.prod(map(math.factorial, Counter(term).values())) ** -0.5 for term in terms]
    return np.eye(dim + 1)[factors.T].swapaxes(1, 2), degrees, np.array(weights)


@register_type("Trend")
class Trend(eqx.Module):
    """Monomials of degree k in the first widths[k - 1] trend inputs, about -curvature |z|² / 2."""

    widths: tuple[int, ...] = eqx.field(static=True)
    log_scales: Hyperparameter  # One per degree, the constant first.
    curvature: Hyperparameter | None = None

    def features(self, z: Array) -> Array:
        """(n, d) -> (n, terms), scaled so that each coefficient is standard normal."""
        z = z[:, : max(self.widths, default=0)]
        selectors, degrees, weights = _enumerate_monomials(self.widths, z.shape[1])
        padded = jnp.concatenate([z, jnp.ones((len(z), 1))], axis=1)
        scales = weights * jnp.exp(degrees @ self.log_scales.value)
        return functools.reduce(jnp.multiply, [padded @ selector for selector in selectors], scales)

    def mean(self, z: Array) -> Array:
        if self.curvature is None:
            return jnp.zeros(len(z))
        return -0.5 * self.curvature.value * (z * z).sum(1)


def count_terms(dim: int, degree: int) -> int:
    """The number of monomials of at most this degree."""
    return math.comb(dim + degree, degree)
