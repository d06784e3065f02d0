"""Held-out predictions of a fitted GP, in closed form.

Plain leave-one-out is optimistic, because the hyperparameters have seen the held-out row. Here the
GP is linearised in them about their optimum, and they are integrated out like trend coefficients.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import gp
from jaxsurr.emulation.member import Member
from jaxsurr.gp import Array
from jaxsurr.gp.hyperparameters import list_hyperparameters
from jaxsurr.gp.linalg import compute_precision
from jaxsurr.gp.prior import assemble
from jaxsurr.runtime.compilation import compile_function
from jaxsurr.subspace import count_components

_SHARED_PARAMETER_COUNT = 4  # The amplitude, the noise, the skew and the mixture logit.
# Beyond these, Akaike's factor replaces the linearisation, which costs a matrix per parameter.
_MAX_LINEARISED_PARAMETERS, _MAX_LINEARISED_ROWS = 160, 256
_SEQUENTIAL_ROW_COUNT = 1024


class HeldOut(NamedTuple):
    """The latent predictive distribution of some rows, each given other rows. All are (h,)."""

    rows: np.ndarray  # Indices into the training data, which may repeat.
    mean: np.ndarray
    std: np.ndarray  # Includes the noise.

    def take(self, index: np.ndarray) -> "HeldOut":
        return HeldOut(*(column[index] for column in self))


def predict_held_out(
    member: Member, groups: Sequence[np.ndarray] = (), features: np.ndarray | None = None
) -> HeldOut:
    """Predict each row of each group without that group, and each other row without itself.

    Args:
        member: The GP, at the optimum of its hyperparameters.
        groups: Arrays of row indices. A GP with derivatives holds out single points only.
        features: (N, p), the derivatives of the latent mean at the padded rows with respect to
            further fitted parameters, which have standard normal priors.
    """
    process, data = member.process, member.data
    count = int(data.mask.sum())
    latent = np.asarray(process.model.outputs(data.y[:count]))
    rows = _list_held_out_rows(count, groups)
    if data.derivatives is not None:
        mean, variance = (part[:count] for part in gp.predict_leave_one_out(process, data))
        residual = (latent - mean) * np.sqrt(_compute_fpe_factor(member))
        return HeldOut(rows, (latent - residual)[rows], np.sqrt(variance)[rows])

    indices = _get_free_parameters(member)
    is_linearised = len(indices) <= _MAX_LINEARISED_PARAMETERS and count <= _MAX_LINEARISED_ROWS
    precision, sensitivities, targets = linearise_gp.optimized(
        process, data, np.resize(indices, _MAX_LINEARISED_PARAMETERS), len(indices) * is_linearised
    )
    weights, sensitivities = process.solution.weights, sensitivities[: len(indices)].T
    # A common factor on all variances changes no prediction, so that direction is removed.
    sensitivities = sensitivities - np.outer(
        targets, weights @ sensitivities / (weights @ targets or 1.0)
    )
    if features is not None:
        sensitivities = np.hstack([sensitivities, features])
    marginal = _integrate_out(np.asarray(precision), np.asarray(sensitivities))

    singles = rows[: len(rows) - sum(map(len, groups))]
    residuals = [weights[singles] / marginal[singles, singles]]
    variances = [1 / precision[singles, singles]]
    for group in groups:
        block = np.ix_(group, group)
        residuals.append(np.linalg.solve(marginal[block], weights[group]))
        variances.append(np.abs(np.diag(np.linalg.inv(precision[block]))))
    residual = np.concatenate(residuals)
    # The linearisation misses an optimism of second order in the parameters per row.
    second_order = 1 + 2 * min(len(indices) / count, 1.0) ** 2
    residual *= np.sqrt(second_order if is_linearised else _compute_fpe_factor(member))
    return HeldOut(rows, latent[rows] - residual, np.sqrt(np.abs(np.concatenate(variances))))


def get_precision(member: Member) -> np.ndarray:
    """Return T⁻¹ (N, N), the inverse of the total covariance of the padded rows."""
    indices = np.zeros(_MAX_LINEARISED_PARAMETERS, int)
    return np.asarray(linearise_gp.optimized(member.process, member.data, indices, 0)[0])


def _list_held_out_rows(count: int, groups: Sequence[np.ndarray]) -> np.ndarray:
    """Return the rows that are in no group, followed by those of each group."""
    grouped = np.concatenate([np.empty(0, int), *groups])
    return np.concatenate([np.setdiff1d(np.arange(count), grouped), grouped])


def predict_last_rows(member: Member) -> HeldOut:
    """Predict each of the last rows from those before it, for a GP without derivatives.

    This reads the Cholesky factor, whose inverse is too expensive for large data. The standard
    deviation omits the trend's part, which is small there.
    """
    process, data = member.process, member.data
    rows = np.flatnonzero(data.mask)[-_SEQUENTIAL_ROW_COUNT:]
    factor = np.asarray(process.solution.factor[np.ix_(rows, rows)])
    std = np.diag(factor)
    mean = process.model.outputs(data.y[rows]) - std * (process.solution.weights[rows] @ factor)
    return HeldOut(rows, np.asarray(mean), std)


@compile_function()
def linearise_gp(
    process: gp.ConditionedGP, data: gp.Data, indices: Array, count: int
) -> tuple[Array, Array, Array]:
    """Return T⁻¹ (N, N), sensitivities (len(indices), N) and the latent targets t (N,).

    With T the total covariance and α = T⁻¹ t held fixed, row p of the sensitivities is the
    derivative of T α - t with respect to parameter `indices[p]`. Rows from `count` on are zero.
    """
    model, weights = process.model, process.solution.weights
    parameters = jnp.concatenate([jnp.ravel(node.raw) for node in list_hyperparameters(model)])

    def compute_mismatch(vector: Array) -> Array:
        system = assemble(gp.set_parameters(model, vector), data)
        trend = system.features @ (weights @ system.features)
        return system.covariance @ weights + trend - system.targets

    def fill_row(row: Array, result: jax.Array) -> jax.Array:
        tangent = jnp.zeros_like(parameters).at[jnp.asarray(indices)[row]].set(1.0)
        return result.at[row].set(jax.jvp(compute_mismatch, (parameters,), (tangent,))[1])

    sensitivities = jax.lax.fori_loop(0, count, fill_row, jnp.zeros((len(indices), len(weights))))
    targets = jnp.where(data.mask, model.outputs(data.y), 0.0)
    return compute_precision(process.solution)[0], sensitivities, targets


def _integrate_out(precision: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Return (T + J Jᵀ)⁻¹ from T⁻¹ and J, by the Woodbury identity."""
    projected = precision @ features
    eigenvalues, eigenvectors = np.linalg.eigh(features.T @ projected)
    correction = projected @ eigenvectors / np.sqrt(1 + np.abs(eigenvalues))
    marginal = precision - correction @ correction.T
    np.fill_diagonal(marginal, np.maximum(np.diag(marginal), 1e-9 * np.abs(np.diag(precision))))
    return marginal


def _get_free_parameters(member: Member) -> np.ndarray:
    """Return the indices of the hyperparameters that the data moved from their prior's mode."""
    nodes = list_hyperparameters(member.process.model)
    shifts = np.concatenate([np.ravel(node.scale * node.raw) for node in nodes])
    return np.flatnonzero(np.abs(shifts) > 1e-6)


def _compute_fpe_factor(member: Member) -> float:
    """Return Akaike's (n + p) / (n - p), for p hyperparameters and n rows beyond the trend's."""
    count = float(member.data.mask.sum())
    if not member.spec.derivative_count:
        relevant = count_components(np.exp(2 * member.projection.log_relevance), 0.99)
        count -= min(relevant, member.spec.trend_widths[0], count / 2)
    tuned = _SHARED_PARAMETER_COUNT + min(member.effective_dim, count / 2)
    return (count + tuned) / max(count - tuned, count / 10)
