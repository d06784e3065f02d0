"""A GP conditioned on data. All that it returns is on the latent scale of `model.outputs`."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxsurr.gp.data import Data
from jaxsurr.gp.hyperparameters import Array
from jaxsurr.gp.linalg import (
    Factorization,
    compute_loo_residuals,
    factorise,
    solve,
    solve_factorised,
)
from jaxsurr.gp.prior import GPPrior, TrainingInputs, assemble
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function


class Prediction(NamedTuple):
    """The joint posterior at n points, kept in factors so that no (n, n) matrix is needed."""

    mean: Array
    variance: Array
    z: Array
    whitened_cross_covariance: Array  # (rows, n): L⁻¹ K(X, x)
    trend_covariance_factor: Array  # (terms, n): B, where the trend adds Bᵀ B


@register_type("ConditionedGP")
class ConditionedGP(NamedTuple):
    model: GPPrior
    sites: TrainingInputs
    mask: Array
    solution: Factorization

    @property
    def num_observations(self) -> int:
        return len(self.mask)

    def mean(self, x: Array) -> Array:
        """(n, D) -> (n,). Under jit, none of the variance is computed."""
        return self.predict(x).mean

    def compute_cross_covariance(self, z: Array) -> Array:
        """Return K(X, z) (rows, n) for the kernel's inputs `z` (n, k), with zeros on padding."""
        cross = self.sites.stack(lambda sites: self.model.kernel(sites, z))
        return jnp.where(self.mask[:, None], self.model.variance * cross, 0.0)

    def predict(self, x: Array) -> Prediction:
        model, solution = self.model, self.solution
        z, features, prior_mean = model.embed(x)
        cross = self.compute_cross_covariance(z)
        mean = prior_mean + features @ solution.coefficients + solution.weights @ cross
        whitened_cross_covariance = solve_triangular(solution.factor, cross, lower=True)
        residual_features = features.T - solution.whitened_features.T @ whitened_cross_covariance
        trend_covariance_factor = solve_triangular(
            solution.trend_factor, residual_features, trans=1
        )
        variance = model.variance * model.kernel.diagonal(z) - (whitened_cross_covariance**2).sum(0)
        variance = jnp.maximum(variance, 0.0) + (trend_covariance_factor**2).sum(0)
        return Prediction(mean, variance, z, whitened_cross_covariance, trend_covariance_factor)

    def covariance(self, prediction: Prediction, weights: Array, index: Array) -> Array:
        """The covariance of every predicted point with a weighted sum of the indexed ones."""
        _, _, z, whitened_cross_covariance, trend_covariance_factor = prediction
        return (
            self.model.variance * self.model.kernel(z, z[index]) @ weights
            - (whitened_cross_covariance[:, index] @ weights) @ whitened_cross_covariance
            + (trend_covariance_factor[:, index] @ weights) @ trend_covariance_factor
        )


@compile_function()
def condition_gp(model: GPPrior, data: Data) -> ConditionedGP:
    system = assemble(model, data)
    return ConditionedGP(model, system.sites, data.row_mask, solve(system))


def condition_large_gp(model: GPPrior, data: Data) -> ConditionedGP:
    """`condition_gp` in stages, which hold two matrices of the covariance's size and not three."""
    system = jax.jit(assemble)(model, data)
    factor = jax.jit(factorise, donate_argnums=0)(system.covariance)
    solution = jax.jit(solve_factorised)(system._replace(covariance=None), factor)
    return jax.device_get(ConditionedGP(model, system.sites, data.row_mask, solution))


@compile_function()
def predict_leave_one_out(process: ConditionedGP, data: Data) -> tuple[Array, Array]:
    """The mean and variance, noise included, of each value given all the other points."""
    residual, variance = compute_loo_residuals(process.solution, data)
    return process.model.outputs(data.y) - residual, variance
