"""Many outputs on one GP: vec(Y) ~ N(0, Σ ⊗ T), so one factorization of T serves all columns.

The targets Y (rows, m) hold the values and then the derivatives, in the order of `Data.row_mask`,
with zeros on padding. The `Data` gives only the inputs and the masks.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from jaxsurr.gp.conditioned import ConditionedGP, condition_gp
from jaxsurr.gp.data import Data
from jaxsurr.gp.fit import compute_negative_log_prior
from jaxsurr.gp.hyperparameters import Array, set_parameters
from jaxsurr.gp.lbfgs import minimise_lbfgs
from jaxsurr.gp.linalg import Factorization, compute_loo_residuals, compute_precision, solve
from jaxsurr.gp.prior import GPPrior, assemble
from jaxsurr.runtime.compilation import compile_function
from jaxsurr.runtime.devices import batch_map

_TOLERANCE = 0.01  # Of the loss.


class ColumnSolution(NamedTuple):
    """The solve for each column of Y.

    Attributes:
        weights: (rows, m), T⁻¹ Y.
        coefficients: (terms, m), the trend's posterior mean.
        innovations: (rows + terms, m), a matrix W with Wᵀ W = Yᵀ T⁻¹ Y.
    """

    weights: Array
    coefficients: Array
    innovations: Array


def solve_columns(solution: Factorization, targets: Array) -> ColumnSolution:
    whitened = solve_triangular(solution.factor, targets, lower=True)
    projected = solution.whitened_features.T @ whitened
    half = solve_triangular(solution.trend_factor, projected, trans=1)
    coefficients = solve_triangular(solution.trend_factor, half)
    residuals = whitened - solution.whitened_features @ coefficients
    weights = solve_triangular(solution.factor, residuals, lower=True, trans=1)
    return ColumnSolution(weights, coefficients, jnp.concatenate([residuals, coefficients]))


def compute_shared_loss(model: GPPrior, data: Data, targets: Array) -> Array:
    """Return log|T| / 2 + tr(Yᵀ T⁻¹ Y) / 2, with its gradient in closed form.

    Up to a constant and a factor, that is the negative log marginal likelihood if Σ is isotropic
    with a trace of 1.
    """
    system = assemble(model, data)
    solution = solve(jax.lax.stop_gradient(system))  # Its targets are zero: the loss is log|T| / 2.
    weights, coefficients, innovations = solve_columns(solution, targets)
    inverse, trend_correction = compute_precision(solution)
    by_features = solve_triangular(solution.trend_factor, trend_correction.T).T
    linearized = 0.5 * ((inverse - weights @ weights.T) * system.covariance).sum()
    linearized += ((by_features - weights @ coefficients.T) * system.features).sum()
    gradient_only = linearized - jax.lax.stop_gradient(linearized)
    return solution.loss + 0.5 * (innovations**2).sum() + gradient_only


@compile_function()
def fit_shared_hyperparameters(
    model: GPPrior, data: Data, targets: Array, weight: Array, starts: Array, evaluations: Array
) -> tuple[Array, Array]:
    """As `fit_hyperparameters`, with the columns counted as `weight` independent outputs."""

    def compute_loss(parameters: Array) -> Array:
        loss = compute_shared_loss(set_parameters(model, parameters), data, targets)
        return compute_negative_log_prior(parameters) + weight * loss

    return batch_map(
        lambda run: minimise_lbfgs(compute_loss, run[0], run[1], _TOLERANCE), (starts, evaluations)
    )


@compile_function()
def condition_columns(
    model: GPPrior, data: Data, targets: Array
) -> tuple[ConditionedGP, ColumnSolution, Array, Array]:
    """Return the GP, its solve, and the values' leave-one-out residuals (N, m) and variances."""
    process = condition_gp.function(model, data)
    columns = solve_columns(process.solution, targets)
    residuals, variances = jax.vmap(
        lambda weights: compute_loo_residuals(process.solution._replace(weights=weights), data),
        in_axes=1,
        out_axes=(1, None),
    )(columns.weights)
    return process, columns, residuals, variances


def predict_columns(process: ConditionedGP, weights: Array, coefficients: Array, x: Array) -> Array:
    """Return the posterior mean (n, m) at `x` (n, D)."""
    z, features, _ = process.model.embed(x)
    return features @ coefficients + process.compute_cross_covariance(z).T @ weights
