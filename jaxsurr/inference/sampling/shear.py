"""A volume-preserving polynomial map that straightens a thin, curved ridge of particles."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsurr.gp import Array
from jaxsurr.inference.models.whitening import compute_moments
from jaxsurr.io.serialization import register_type

# The exponents of the three leading principal coordinates in each term.
_EXPONENTS = np.array(
    [
        *([degree, 0, 0] for degree in range(5)),
        *([0, 1, 0], [1, 1, 0], [2, 1, 0], [0, 2, 0], [1, 2, 0], [0, 3, 0]),
        *([0, 0, 1], [1, 0, 1], [0, 1, 1], [0, 0, 2]),
    ]
)
_LEVEL_TERM_COUNTS = 5, 11, 15  # The terms in the first one, two and three coordinates.
_MAX_COORDINATE = 5.0  # In standard deviations. Beyond this, the shift stays constant.
_MAX_RESIDUAL_VARIANCE = 0.4  # A coordinate is sheared only if that removes most of its variance.
_RIDGE = 1e-9


@register_type("Shear")
class Shear(NamedTuple):
    """Rotates to principal coordinates y, and subtracts from each a polynomial of earlier ones.

    Attributes:
        mean, rotation: (D,), (D, D), with y = (v - mean) @ rotation, by descending variance.
        stds: (D,), of y.
        coefficients: (terms, D). Column k uses only the first min(k, 3) coordinates.
    """

    mean: Array
    rotation: Array
    stds: Array
    coefficients: Array

    def straighten(self, v: Array) -> Array:
        y = (v - self.mean) @ self.rotation
        return y - _compute_terms(y / self.stds) @ self.coefficients

    def bend(self, straightened: Array) -> Array:
        """Invert `straighten`. Each pass fixes one more of the leading coordinates."""
        y = straightened
        for _ in range(min(len(self.mean) - 1, len(_LEVEL_TERM_COUNTS))):
            y = straightened + _compute_terms(y / self.stds) @ self.coefficients
        return self.mean + y @ self.rotation.T


def _compute_terms(y: Array) -> Array:
    """Map standardized principal coordinates (..., D) to their monomials (..., terms)."""
    leading = jnp.clip(y @ np.eye(y.shape[-1], 3), -_MAX_COORDINATE, _MAX_COORDINATE)
    padded = jnp.concatenate([leading, jnp.ones_like(leading[..., :1])], axis=-1)
    factors = [[*np.repeat(np.arange(3), row), *[3] * (4 - row.sum())] for row in _EXPONENTS]
    first, second, third, fourth = (padded @ np.eye(4)[:, each] for each in np.transpose(factors))
    return first * second * third * fourth


def make_identity_shear(dim: int) -> Shear:
    return Shear(np.zeros(dim), np.eye(dim), np.ones(dim), np.zeros((len(_EXPONENTS), dim)))


def fit_shear(v: np.ndarray, weights: np.ndarray) -> Shear:
    """Regress each principal coordinate of points (n, D) on the earlier ones, on the host."""
    mean, covariance = compute_moments(v, weights)
    variances, rotation = (each[..., ::-1] for each in np.linalg.eigh(covariance))
    y, stds = (v - mean) @ rotation, np.sqrt(np.maximum(variances, 1e-30))
    leading = np.clip(y / stds @ np.eye(len(mean), 3), -_MAX_COORDINATE, _MAX_COORDINATE)
    terms = np.polynomial.polynomial.polyvander(leading, 4)[:, np.arange(3), _EXPONENTS].prod(-1)
    gram, moments = terms.T * weights @ terms, terms.T * weights @ y
    coefficients = np.zeros_like(moments)
    for level, count in enumerate(_LEVEL_TERM_COUNTS, start=1):
        columns = slice(level, None if level == len(_LEVEL_TERM_COUNTS) else level + 1)
        matrix = gram[:count, :count] + _RIDGE * np.eye(count)
        coefficients[:count, columns] = np.linalg.solve(matrix, moments[:count, columns])
    residual_variances = weights @ (y - terms @ coefficients) ** 2
    # Few effective particles would be fitted by any polynomial.
    has_support = len(_EXPONENTS) * (weights @ weights) < 0.25
    is_sheared = has_support & (residual_variances < _MAX_RESIDUAL_VARIANCE * stds**2)
    return Shear(mean, rotation.copy(), stds, coefficients * is_sheared)
