"""The coordinates of the models: all inputs, or the few directions that the data inform.

With a standard normal prior, leaving a direction to the prior costs a KL divergence of at most
half its eigenvalue in C_N of the log-likelihood under the posterior (Zahm et al. 2022).

A likelihood of a few sums of uniform inputs has no such directions in normal coordinates. Those
inputs are therefore only scaled to unit variance. A sum of many is nearly normal, and `lift`
returns the importance weights that correct the difference.
"""

from dataclasses import replace
from types import ModuleType
from typing import NamedTuple, cast

import numpy as np
import scipy.special

from jaxsurr.gp.hyperparameters import ArrayT
from jaxsurr.inference.models.periodic import BranchCuts
from jaxsurr.inference.models.whitening import Whitening, make_whitening
from jaxsurr.inference.observations import Observations
from jaxsurr.io.serialization import register_type

INFEASIBLE_LOG_WEIGHT = -1e100  # Of coordinates to which no point of the box projects.
_MAX_COORDINATE = 1 - 1e-15
_UNIT_VARIANCE_SCALE = 3**0.5  # Gives U(-1, 1) a variance of 1.
_UNIFORM_LOG_SOBOLEV_CONSTANT = 12 / np.pi**2  # Of that scaled input; a normal one has 1.
_NEWTON_STEPS = 25
_LIFT_BLOCK_SIZE = 512


@register_type("InformedSubspace")
class InformedSubspace(NamedTuple):
    """z = standardize(u) @ basis, with unit covariance under the prior. With no basis, z = u.

    Periodic inputs are rotated first.

    Attributes:
        is_uniform_input: (D,), which inputs have a uniform prior.
        basis: (D, d), with orthonormal columns, or None.
        is_linear: (D,) or (), which uniform inputs are only scaled, and not mapped to N(0, 1).
        cuts: The rotation of the periodic inputs, or None if there are none.
        retained_count: The last so many inputs are also the last coordinates, unchanged. They are
            the nuisance parameters of a calibration.
    """

    is_uniform_input: np.ndarray
    basis: np.ndarray | None = None
    is_linear: np.ndarray = np.array(False)
    cuts: BranchCuts | None = None
    retained_count: int = 0

    @property
    def is_uniform(self) -> np.ndarray:
        """(d,), which of the coordinates z have a uniform prior."""
        if self.basis is None:
            return self.is_uniform_input
        return (self.is_uniform_input & ~self.is_mapped)[-self.basis.shape[1] :]

    @property
    def is_mapped(self) -> np.ndarray:
        """(D,), which inputs are uniform and change their scale in `standardize`."""
        dim = len(self.is_uniform_input)
        return self.is_uniform_input & (np.arange(dim) < dim - self.retained_count)

    @property
    def rank(self) -> int:
        return len(self.is_uniform)

    def rotate(self, u: ArrayT, special: ModuleType = scipy.special) -> ArrayT:
        return u if self.cuts is None else self.cuts.rotate(u, special)

    def unrotate(self, rotated: np.ndarray) -> np.ndarray:
        return rotated if self.cuts is None else self.cuts.unrotate(rotated)

    def standardize(self, u: ArrayT, special: ModuleType = scipy.special) -> ArrayT:
        """Map normalized inputs (n, D) to coordinates with unit variance under the prior."""
        xp, is_uniform, u = u.__array_namespace__(), self.is_mapped, self.rotate(u, special)
        inside = xp.clip(xp.where(is_uniform, u, 0.0), -_MAX_COORDINATE, _MAX_COORDINATE)
        normal = xp.where(is_uniform, special.ndtri((1 + inside) / 2), u)
        return xp.where(self.is_linear, _UNIT_VARIANCE_SCALE * u, normal)

    def standardize_gradients(self, u: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Map gradients (n, D) with respect to `u` to gradients in the standardized inputs."""
        normal_slopes = _compute_uniform_slope(self.standardize(u))
        slopes = np.where(self.is_linear, 1 / _UNIT_VARIANCE_SCALE, normal_slopes)
        rotation_slopes = 1.0 if self.cuts is None else self.cuts.compute_slopes(u)
        return gradients * np.where(self.is_mapped, slopes, rotation_slopes)

    def project(self, u: ArrayT, special: ModuleType = scipy.special) -> ArrayT:
        """Map (n, D) to (n, d). Under jit, pass `jax.scipy.special`."""
        if self.basis is None:
            return self.rotate(u, special)
        return cast(ArrayT, self.standardize(u, special) @ self.basis)

    def project_observations(self, observations: Observations) -> Observations:
        u, values, gradients, outputs = observations
        if self.basis is None and self.cuts is None:
            return observations
        if self.basis is not None:
            slopes = self.standardize_gradients(u, np.ones_like(u))
        elif self.cuts is not None:
            slopes = self.cuts.compute_slopes(u)
        basis, count = (
            np.eye(self.rank) if self.basis is None else self.basis,
            observations.input_count,
        )
        gradients = None if gradients is None else (gradients * slopes) @ basis
        if outputs is not None and (jacobians := outputs.jacobians) is not None:
            input_basis = basis[:count, : self.rank - outputs.nuisance_count]
            outputs = replace(
                outputs, jacobians=(jacobians * slopes[:, None, :count]) @ input_basis
            )
        return Observations(self.project(u), values, gradients, outputs)

    def lift(self, z: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Complete points (n, d) with draws from the prior in all other directions.

        Returns:
            The points (n, D), and log-weights (n,) that turn a standard normal prior on z into
            the true prior.
        """
        log_weights = np.zeros(len(z))
        if self.basis is None:
            return self.unrotate(z), log_weights
        normal = rng.standard_normal((len(z), len(self.basis)))
        normal += (z - normal @ self.basis) @ self.basis.T
        for start in range(0, len(z), _LIFT_BLOCK_SIZE) if np.any(self.is_linear) else ():
            rows = slice(start, start + _LIFT_BLOCK_SIZE)
            normal[rows], log_weights[rows] = self._solve_projection(normal[rows], z[rows])
        rotated = np.where(self.is_mapped, _map_to_uniform(normal), normal)
        return self.unrotate(rotated), log_weights

    def _solve_projection(self, normal: np.ndarray, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Move normal points along the basis until they project to `z`, by Newton's method."""
        basis, is_linear, scale = self.basis, self.is_linear, _UNIT_VARIANCE_SCALE
        assert basis is not None
        for _ in range(_NEWTON_STEPS):
            residual = z - np.where(is_linear, scale * _map_to_uniform(normal), normal) @ basis
            slopes = np.where(is_linear, scale * _compute_uniform_slope(normal) + 1e-9, 1.0)
            jacobians = basis.T * slopes[:, None] @ basis
            if (is_solved := np.abs(residual).max(1) < 1e-9).all():
                break
            step = np.linalg.solve(jacobians, residual[..., None])[..., 0] @ basis.T
            normal = normal + step / np.maximum(np.abs(step).max(1, keepdims=True), 1.0)
        log_ratios = (z**2 - (normal @ basis) ** 2).sum(1) / 2 - np.linalg.slogdet(jacobians)[1]
        return normal, np.where(is_solved, log_ratios, INFEASIBLE_LOG_WEIGHT)

    def compute_kl_bound_terms(self, u: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Return half of each row's squared gradient outside the basis. Their mean is the bound."""
        assert self.basis is not None
        standardized = self.standardize_gradients(u, gradients)
        outside = ((standardized - standardized @ self.basis @ self.basis.T) ** 2).sum(1)
        return 0.5 * outside * (_UNIFORM_LOG_SOBOLEV_CONSTANT if np.any(self.is_linear) else 1.0)

    def change_basis(self, whitening: Whitening, old: "InformedSubspace") -> Whitening:
        """Express moments from the `old` basis in this one. New directions follow the prior."""
        assert old.basis is not None
        rotation = old.basis.T @ self.basis
        learned = rotation.T @ (whitening.covariance - np.eye(len(rotation))) @ rotation
        return make_whitening(whitening.mean @ rotation, np.eye(len(learned)) + learned)


def _map_to_uniform(normal: np.ndarray) -> np.ndarray:
    return scipy.special.erf(normal / np.sqrt(2))


def _compute_uniform_slope(normal: np.ndarray) -> np.ndarray:
    return np.sqrt(2 / np.pi) * np.exp(-0.5 * normal**2)


def describe_rank(rank: int, dim: int) -> str:
    cost = f", which costs at least {rank + 1} calls, and seconds for each iteration"
    return f"modelled in {rank} of {dim} directions" + cost * (rank >= 20)
