"""Prediction in the user's units, as jitted functions of a pytree of arrays."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from scipy import special

from jaxsurr import validation
from jaxsurr.emulation.component import TINY, Component
from jaxsurr.emulation.input_space import InputEncoder
from jaxsurr.emulation.multi_output import OutputBasis
from jaxsurr.gp import Array
from jaxsurr.prediction import is_traced, map_in_chunks
from jaxsurr.runtime.compilation import CompiledFunction, compile_function
from jaxsurr.subspace.active import validate_level

MAX_JOINT_SIZE = 8192  # The rows of a joint covariance, which then takes 0.5 GB.
MAX_SAMPLE_VALUES = 2**28
_MANY_POINTS = 4096


class Predictor(eqx.Module):
    """The part of a `Surrogate` that predicts. Its methods are documented there."""

    output_shape: tuple[int, ...] = eqx.field(static=True)
    is_logarithmic: bool = eqx.field(static=True)
    encoder: InputEncoder
    components: tuple[Component, ...]
    basis: OutputBasis

    def predict(self, x: Any) -> jax.Array:
        points, shape = self._parse(x)
        return jax.device_put(self.map_points(predict_median, points).reshape(shape))

    def std(self, x: Any) -> jax.Array:
        points, shape = self._parse(x)
        return jax.device_put(self.map_points(predict_std, points).reshape(shape))

    def interval(self, x: Any, level: float = 0.95) -> tuple[jax.Array, jax.Array]:
        z = float(special.ndtri((1 + validate_level(level)) / 2))
        points, shape = self._parse(x)
        ends = self.map_points(predict_interval, points, z)
        return jax.device_put((ends[..., 0].reshape(shape), ends[..., 1].reshape(shape)))

    def covariance(self, x: Any) -> jax.Array:
        points, shape = self._parse(x)
        size = len(points) * len(self.basis.centre)
        if size > MAX_JOINT_SIZE:
            raise ValueError(
                f"x has {len(points):,} points, so the covariance would have {size:,} rows; "
                f"the limit is {MAX_JOINT_SIZE:,}"
            )
        return predict_covariance.jitted(True)(self, points).reshape(shape + shape)

    def sample(self, x: Any, num_samples: int, seed: Any = 0) -> jax.Array:
        points, shape = self._parse(x)
        count = validation.validate_integer(num_samples, "num_samples")
        if len(points) > MAX_JOINT_SIZE:
            raise ValueError(
                f"x has {len(points):,} points; sample takes {MAX_JOINT_SIZE:,} at most"
            )
        if count * len(points) * len(self.basis.centre) > MAX_SAMPLE_VALUES:
            raise ValueError(f"num_samples={count} would give over {MAX_SAMPLE_VALUES:,} values")
        seed = seed if is_traced(seed) else validation.validate_seed(seed)
        return draw_samples.jitted(True)(self, points, seed, count).reshape((count, *shape))

    def map_points(self, step: CompiledFunction[..., Array], points: Array, *rest: float) -> Array:
        """Apply `step` to numeric points (n, D). Many repay XLA's slower, full optimization."""
        function = jax.jit(step.function) if len(points) > _MANY_POINTS else step.jitted(True)
        return map_in_chunks(function, self, points, *rest)

    def _parse(self, x: Any) -> tuple[Array, tuple[int, ...]]:
        """Return numeric points (n, D), and the shape of one prediction for them."""
        points, is_single = self.encoder.parse(x)
        return points, self.output_shape if is_single else (len(points), *self.output_shape)

    def _to_outputs(self, values: Array) -> Array:
        return jnp.exp(values) if self.is_logarithmic else values

    def _predict_basis_median(self, u: Array) -> Array:
        """Return the median (n, m) of y, or of log y."""
        medians = jnp.stack([component.predict(u) for component in self.components], axis=1)
        return self.basis.centre + medians @ self.basis.loadings

    def _predict_half_widths(self, u: Array, z: Array | float, noise_weight: float) -> Array:
        """Return how far (2, n, m) the quantiles at normal scores ∓z lie from the median."""
        basis, scores = self.basis, z * jnp.array([[-1.0], [1.0]])
        offsets = [each.predict_offsets(u, scores, noise_weight) for each in self.components]
        widths = jnp.abs(jnp.stack(offsets, axis=-1))[..., None]
        # A negative loading exchanges a component's lower and upper half-width.
        scaled = basis.loadings * jnp.where(basis.loadings >= 0, widths, widths[::-1])
        variance = jnp.einsum("snkm,kl,snlm->snm", scaled, basis.correlation, scaled)
        return jnp.sqrt(variance + (z * basis.residual_std) ** 2 + TINY)


@compile_function()
def predict_median(predictor: Predictor, points: Array) -> Array:
    """Map numeric points (n, D) to (n, m)."""
    return predictor._to_outputs(predictor._predict_basis_median(predictor.encoder(points)))


@compile_function()
def predict_std(predictor: Predictor, points: Array) -> Array:
    """Return half the width (n, m) of the central 68% interval, without the noise."""
    u = predictor.encoder(points)
    below, above = predictor._predict_half_widths(u, 1.0, 0.0)
    if not predictor.is_logarithmic:
        return (below + above) / 2
    return jnp.exp(predictor._predict_basis_median(u)) * (jnp.expm1(above) - jnp.expm1(-below)) / 2


@compile_function()
def predict_interval(predictor: Predictor, points: Array, z: Array) -> Array:
    """Return the quantiles (n, m, 2) of an observation at normal scores -z and z."""
    u = predictor.encoder(points)
    median, (below, above) = (
        predictor._predict_basis_median(u),
        predictor._predict_half_widths(u, z, 1.0),
    )
    return predictor._to_outputs(jnp.stack([median - below, median + above], axis=-1))


@compile_function()
def predict_covariance(predictor: Predictor, points: Array) -> jax.Array:
    """Return the joint covariance (n m, n m), scaled so that its diagonal is `predict_std`²."""
    u, basis = predictor.encoder(points), predictor.basis
    if basis.loadings.shape == (1, 1):
        covariance = predictor.components[0].predict_covariance(u)
    else:
        roots = jnp.stack(
            [each.predict_std(u)[:, None] * _compute_root(each, u) for each in predictor.components]
        )
        blocks = jnp.einsum("kia,lja,kl->kilj", roots, roots, basis.correlation)
        joint = jnp.einsum("kp,kilj,lq->ipjq", basis.loadings, blocks, basis.loadings)
        residual = basis.residual_modes.T @ basis.residual_modes + jnp.diag(_get_remainder(basis))
        size = len(u) * len(residual)
        covariance = joint.reshape(size, size) + jnp.kron(jnp.eye(len(u)), residual)
    std = predict_std.function(predictor, points).ravel()
    return _to_correlation(covariance) * std * std[:, None]


@compile_function("count")
def draw_samples(predictor: Predictor, points: Array, seed: Array | int, count: int) -> jax.Array:
    """Return (count, n, m) draws: correlated normal scores, mapped to the components' quantiles."""
    u, basis, components = predictor.encoder(points), predictor.basis, predictor.components
    keys, shape = jax.random.split(jax.random.key(seed), 3), (count, len(u))
    scores = jax.random.normal(keys[0], (*shape, len(components)))
    scores = scores @ jnp.linalg.cholesky(basis.correlation).T
    offsets = [
        component.predict_offsets(u, scores[..., index] @ _compute_root(component, u), 0.0)
        for index, component in enumerate(components)
    ]
    values = predictor._predict_basis_median(u) + jnp.stack(offsets, axis=-1) @ basis.loadings
    if len(components) < len(basis.centre):
        modes = basis.residual_modes
        values += jax.random.normal(keys[1], (*shape, len(modes))) @ modes
        values += jax.random.normal(keys[2], values.shape) * jnp.sqrt(_get_remainder(basis))
    return jnp.asarray(predictor._to_outputs(values))


def _get_remainder(basis: OutputBasis) -> jax.Array:
    """Return the residual variance (m,) beyond its low-rank part."""
    return jnp.maximum(basis.residual_std**2 - (basis.residual_modes**2).sum(0), 0.0)


def _to_correlation(covariance: Array) -> jax.Array:
    scale = jnp.sqrt(jnp.maximum(jnp.diag(covariance), TINY))
    correlation = jnp.clip((covariance + covariance.T) / 2 / scale / scale[:, None], -1.0, 1.0)
    return jnp.where(jnp.eye(len(scale), dtype=bool), 1.0, correlation)


def _compute_root(component: Component, u: Array) -> jax.Array:
    """Return the symmetric square root (n, n) of the component's correlation between points."""
    return _compute_matrix_root(_to_correlation(component.predict_covariance(u)))


@jax.custom_jvp
def _compute_matrix_root(matrix: jax.Array) -> jax.Array:
    eigenvalues, vectors = jnp.linalg.eigh(matrix)
    return vectors * jnp.sqrt(jnp.maximum(eigenvalues, 0.0)) @ vectors.T


@_compute_matrix_root.defjvp
def _differentiate_matrix_root(primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """Solve R dR + dR R = dA, which unlike `eigh`'s derivative allows equal eigenvalues."""
    eigenvalues, vectors = jnp.linalg.eigh(primals[0])
    roots = jnp.sqrt(jnp.maximum(eigenvalues, 0.0))
    rotated = vectors.T @ tangents[0] @ vectors / (roots + roots[:, None] + 1e-8)
    return vectors * roots @ vectors.T, vectors @ rotated @ vectors.T
