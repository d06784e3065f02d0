"""Input projections: the coordinates in which a GP sees the encoded inputs."""

from typing import NamedTuple

import numpy as np

from jaxsurr.gp import Array
from jaxsurr.io.serialization import register_type
from jaxsurr.subspace.encoder import Network

_MIN_EIGENVALUE_RATIO = 1e-14  # Smaller eigenvalues, relative to the largest, are rounding error.
ZERO_RELEVANCE = -40.0


@register_type("InputProjection")
class InputProjection(NamedTuple):
    """z = u @ basis, or an encoder's output for that. Coordinates descend in relevance."""

    basis: np.ndarray  # (D, r), orthonormal
    log_relevance: np.ndarray  # (r,), the prior mean of each log inverse length scale
    encoder: Network | None = None

    def __call__(self, u: Array) -> Array:
        z = u @ self.basis
        return z if self.encoder is None else self.encoder(z)


def make_axis_projection(dim: int) -> InputProjection:
    """Return the identity on `dim` inputs of equal relevance."""
    return InputProjection(np.eye(dim), np.zeros(dim))


def make_eigenprojection(
    eigenvalues: np.ndarray, eigenvectors: np.ndarray, rank: int | None = None
) -> InputProjection:
    """Return the eigenbasis of C_N, with relevance √(λ_j / λ_1), and zero beyond `rank`."""
    ratios = eigenvalues / eigenvalues[0] if eigenvalues[0] else np.ones_like(eigenvalues)
    log_relevance = 0.5 * np.log(np.maximum(ratios, _MIN_EIGENVALUE_RATIO))
    kept = ratios > _MIN_EIGENVALUE_RATIO if rank is None else np.arange(len(ratios)) < rank
    return InputProjection(eigenvectors, np.where(kept, log_relevance, ZERO_RELEVANCE))
