"""The linear algebra of a GP whose trend is integrated out (Rasmussen and Williams, 2.7).

With K the covariance and F the features, the total covariance is T = K + F Fᵀ. It is never
formed: the trend can exceed the noise by many more digits than a Cholesky factor would keep.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxsurr.gp.data import Data
from jaxsurr.gp.hyperparameters import Array
from jaxsurr.gp.prior import LinearSystem
from jaxsurr.io.serialization import register_type


@register_type("Factorization")
class Factorization(NamedTuple):
    factor_transposed: Array  # Lᵀ by rows is L by columns, which LAPACK takes without a copy.
    whitened_features: Array  # G = L⁻¹ F
    trend_factor: Array  # R, with Rᵀ R = I + Gᵀ G
    weights: Array  # T⁻¹ y
    coefficients: Array  # The trend's posterior mean.
    loss: Array  # -log N(y; 0, T), less a constant.

    @property
    def factor(self) -> Array:
        """L, with L Lᵀ = K."""
        return self.factor_transposed.T


def factorise(covariance: Array) -> Array:
    """Lᵀ, with L Lᵀ = K."""
    return jax.lax.linalg.cholesky(jnp.asarray(covariance), symmetrize_input=False).T


def solve(system: LinearSystem) -> Factorization:
    return solve_factorised(system, factorise(system.covariance))


def solve_factorised(system: LinearSystem, factor_transposed: Array) -> Factorization:
    factor = factor_transposed.T
    columns = jnp.column_stack([system.features, system.targets])
    whitened = solve_triangular(factor, columns, lower=True)
    terms = system.features.shape[1]
    upper = jnp.linalg.qr(jnp.concatenate([whitened, jnp.eye(terms, terms + 1)]), mode="r")
    trend_factor = upper[:-1, :-1]
    coefficients = solve_triangular(trend_factor, upper[:-1, -1])
    residual = whitened[:, -1] - whitened[:, :-1] @ coefficients
    weights = solve_triangular(factor, residual, lower=True, trans=1)
    log_det = jnp.log(jnp.diag(factor)).sum() + jnp.log(jnp.abs(jnp.diag(trend_factor))).sum()
    loss = log_det + 0.5 * upper[-1, -1] ** 2
    return Factorization(
        factor_transposed, whitened[:, :-1], trend_factor, weights, coefficients, loss
    )


def compute_precision(solution: Factorization) -> tuple[Array, Array]:
    """T⁻¹, and H with T⁻¹ = K⁻¹ - H Hᵀ."""
    inverse = solve_triangular(solution.factor, jnp.eye(len(solution.factor)), lower=True)
    basis = solve_triangular(solution.trend_factor, solution.whitened_features.T, trans=1)
    trend_correction = (basis @ inverse).T
    return inverse.T @ inverse - trend_correction @ trend_correction.T, trend_correction


def compute_marginal_loss(system: LinearSystem) -> Array:
    """The negative log marginal likelihood.

    Its gradient comes from the closed form, which is faster than autodiff through the factors.
    """
    solution = solve(jax.lax.stop_gradient(system))
    inverse, trend_correction = compute_precision(solution)
    weights = jnp.asarray(solution.weights)
    by_features = solve_triangular(solution.trend_factor, trend_correction.T).T
    linearised = (
        0.5 * ((inverse - jnp.outer(weights, weights)) * system.covariance).sum()
        + ((by_features - weights[:, None] * solution.coefficients) * system.features).sum()
        + weights @ system.targets
    )
    gradient_only = linearised - jax.lax.stop_gradient(linearised)
    return solution.loss + gradient_only - system.log_jacobian.sum()


def compute_loo_residuals(solution: Factorization, data: Data) -> tuple[Array, Array]:
    """Return each value's latent residual and variance (N,), given all the other points."""
    inverse, _ = compute_precision(solution)
    size = len(data.y)
    variance = 1 / jnp.diag(inverse)[:size]
    residual = variance * solution.weights[:size]
    if data.derivatives is None:
        return residual, variance
    count, width = data.derivatives.values.shape
    starts = jnp.concatenate([jnp.zeros(1, int), size + count * jnp.arange(width)])
    rows = jnp.arange(count)[:, None] + starts
    first = jnp.linalg.inv(inverse[rows[:, :, None], rows[:, None, :]])[:, 0]
    return (
        residual.at[:count].set((first * solution.weights[rows]).sum(1)),
        variance.at[:count].set(first[:, 0]),
    )


def compute_cross_validation_loss(system: LinearSystem, data: Data) -> Array:
    """The negative log leave-one-out predictive density of the values."""
    residual, variance = compute_loo_residuals(solve(system), data)
    terms = 0.5 * (residual**2 / variance + jnp.log(variance))
    return jnp.where(data.mask, terms - system.log_jacobian[: len(terms)], 0.0).sum()
