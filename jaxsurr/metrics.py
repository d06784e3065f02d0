"""Divergences between distributions."""

import numpy as np
from numpy.typing import ArrayLike

from jaxsurr import validation


def gaussian_kl(mean_p: ArrayLike, cov_p: ArrayLike, mean_q: ArrayLike, cov_q: ArrayLike) -> float:
    """KL(p || q) between two normal distributions, in nats.

    KL = (tr(Σq⁻¹ Σp) + (μq - μp)ᵀ Σq⁻¹ (μq - μp) - D + ln det Σq - ln det Σp) / 2

    >>> gaussian_kl([0.0], [[1.0]], [1.0], [[1.0]])
    0.5
    """
    centre_p = validation.as_finite_array(mean_p, "mean_p").ravel()
    centre_q = validation.as_finite_array(mean_q, "mean_q").ravel()
    dim = len(centre_p)
    if len(centre_q) != dim:
        raise ValueError(f"mean_q must have {dim} entries like mean_p, not {len(centre_q)}")
    cholesky_p, cholesky_q = (
        _compute_cholesky(cov_p, dim, "cov_p"),
        _compute_cholesky(cov_q, dim, "cov_q"),
    )
    whitened = np.linalg.solve(cholesky_q, np.column_stack([cholesky_p, centre_q - centre_p]))
    log_ratio = np.log(np.diag(cholesky_q) / np.diag(cholesky_p)).sum()
    return max(float(0.5 * ((whitened**2).sum() - dim) + log_ratio), 0.0)


def _compute_cholesky(covariance: ArrayLike, dim: int, argument: str) -> np.ndarray:
    matrix = np.atleast_2d(validation.as_finite_array(covariance, argument))
    if matrix.shape != (dim, dim):
        raise ValueError(f"{argument} must have shape ({dim}, {dim}), not {matrix.shape}")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(f"{argument} must be positive definite") from None
