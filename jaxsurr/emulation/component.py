"""`Component`: the emulator of one scalar output, as a weighted average of GPs."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import gp
from jaxsurr.emulation.member import Member
from jaxsurr.emulation.priors import remove_unused_terms
from jaxsurr.emulation.transforms import ShiftedLogTransform, get_namespace
from jaxsurr.gp import Array
from jaxsurr.io.serialization import register_type

TINY = 1e-300  # Keeps the gradient of a square root finite at zero.
_NONE: Any = None


class LatentNormal(NamedTuple):
    """One member's predictive distribution at n points: transform(y) ~ N(mean, std²)."""

    transform: ShiftedLogTransform
    mean: Array
    std: Array


@register_type("Component")
class Component(NamedTuple):
    """Its methods take encoded inputs u (n, D), and run under jit.

    Attributes:
        members: The GPs.
        weights: (len(members),), on the simplex.
        calibration: The factor on every predictive standard deviation.
        error: The expected RMS error at new points, in the units of y.
        bounds: (2,), limits at which the output was seen to saturate, or infinities.
        low_fidelity: The emulator whose prediction is the members' first input, if any.
        outliers: The encoded inputs (k, D) of rows that were left out as gross outliers, if any.
    """

    members: tuple[Member, ...]
    weights: np.ndarray
    calibration: float
    error: float
    bounds: np.ndarray
    low_fidelity: "Component | None" = None
    outliers: np.ndarray | None = None

    @property
    def main_member(self) -> Member:
        return self.members[int(np.argmax(self.weights))]

    def map_members(self, function: Callable[[Member], Member]) -> "Component":
        """Return a copy with `function` applied to every member, the low fidelity's included."""
        low = None if self.low_fidelity is None else self.low_fidelity.map_members(function)
        return self._replace(members=tuple(map(function, self.members)), low_fidelity=low)

    def strip_data(self) -> "Component":
        """Return a copy that is a pytree of only the arrays that prediction needs."""
        return self._replace(outliers=None).map_members(
            lambda member: Member(
                _NONE, member.projection, _NONE, remove_unused_terms(member.process)
            )
        )

    def predict(self, u: Array) -> Array:
        """Return the weighted mean (n,) of the members' medians."""
        return self._predict_augmented(self._augment(u))

    def predict_offsets(self, u: Array, z: Array, noise_weight: Array | float) -> Array:
        """Return the quantiles at standard normal scores `z` (s, n) or (s, 1), less `predict`.

        The result is (s, n). The noise is included if `noise_weight` is 1, and not if it is 0.
        """
        inputs, normals = self._augment(u), []
        for member in self.members:
            projected, model = member.projection(inputs), member.process.model
            latent = member.process.predict(projected)
            noise = model.compute_noise(projected, model.outputs.inverse(latent.mean))
            std = jnp.sqrt(latent.variance + noise_weight * noise + TINY)
            normals.append(LatentNormal(model.outputs, latent.mean, std))
        median, offsets = combine_quantiles(normals, self.weights, self.calibration * z)
        if self.low_fidelity is not None:
            inherited = z * self._get_sensitivity(inputs) * self.low_fidelity.predict_std(u)
            offsets = jnp.sign(z) * jnp.sqrt(offsets**2 + inherited**2 + TINY)
        median = jnp.clip(median, *self.bounds)
        return jnp.clip(offsets, self.bounds[0] - median, self.bounds[1] - median)

    def predict_std(self, u: Array, noise_weight: Array | float = 0.0) -> Array:
        """Return half the width (n,) of the central 68% interval."""
        low, high = self.predict_offsets(u, jnp.array([[-1.0], [1.0]]), noise_weight)
        return (high - low) / 2

    def predict_covariance(self, u: Array) -> Array:
        """Return the covariance (n, n) of the mixture, with each transform linearised."""
        inputs, total = self._augment(u), jnp.zeros((len(u), len(u)))
        median = self._predict_augmented(inputs)
        for index, member in enumerate(self.members):
            process = member.process
            latent = process.predict(member.projection(inputs))
            own, jacobian = jax.jvp(
                process.model.outputs.inverse, (latent.mean,), (jnp.ones(len(u)),)
            )
            covariance = _compute_latent_covariance(process, latent) * jnp.outer(jacobian, jacobian)
            total += self.weights[index] * (covariance + jnp.outer(own - median, own - median))
        total *= self.calibration**2
        if self.low_fidelity is not None:
            sensitivity = jnp.asarray(self._get_sensitivity(inputs))
            total += jnp.outer(sensitivity, sensitivity) * self.low_fidelity.predict_covariance(u)
        return total

    def predict_low_fidelity_term(self, u: Array) -> Array:
        """Return (n, 2): the low fidelity's prediction, and the derivative with respect to it."""
        assert self.low_fidelity is not None
        sensitivity = self._get_sensitivity(self._augment(u))
        return jnp.column_stack([self.low_fidelity.predict(u), sensitivity])

    def _augment(self, u: Array) -> Array:
        return u if self.low_fidelity is None else prepend_low_fidelity(self.low_fidelity, u)

    def _predict_augmented(self, inputs: Array) -> Array:
        medians = [
            member.process.model.outputs.inverse(member.process.mean(member.projection(inputs)))
            for member in self.members
        ]
        return jnp.clip(self.weights @ jnp.stack(medians), *self.bounds)

    def _get_sensitivity(self, inputs: Array) -> Array:
        """Return the derivative (n,) of the prediction with respect to the low fidelity's."""
        assert self.low_fidelity is not None
        scale = self.low_fidelity.members[0].process.model.outputs.scale
        tangent = jnp.zeros_like(inputs).at[:, 0].set(1 / scale)
        return jax.jvp(self._predict_augmented, (inputs,), (tangent,))[1]


def prepend_low_fidelity(low_fidelity: Component, u: Array) -> Array:
    """Return (n, 1 + D): the low fidelity's prediction, scaled to about [-1, 1], then u."""
    transform = low_fidelity.members[0].process.model.outputs
    return jnp.column_stack([(low_fidelity.predict(u) - transform.centre) / transform.scale, u])


def combine_quantiles(
    normals: Sequence[LatentNormal], weights: Array, z: Array
) -> tuple[Array, Array]:
    """Return the ensemble's median (n,), and its quantiles' offsets (s, n) at normal scores `z`.

    The members' quantiles are averaged, and the variance between their medians is added in
    quadrature. This runs on the host or under jit.
    """
    xp = get_namespace(normals[0].mean)
    medians = xp.stack([transform.inverse(mean) for transform, mean, _ in normals], -1)
    quantiles = xp.stack(
        [transform.inverse(mean + z * std) for transform, mean, std in normals], -1
    )
    median = medians @ weights
    between = (medians - median[:, None]) ** 2 @ weights
    within = (quantiles - medians) @ weights
    return median, xp.sign(z) * xp.sqrt(within**2 + z**2 * between + TINY)


def _compute_latent_covariance(process: gp.ConditionedGP, latent: gp.Prediction) -> Array:
    return (
        process.model.variance * process.model.kernel(latent.z, latent.z)
        - latent.whitened_cross_covariance.T @ latent.whitened_cross_covariance
        + latent.trend_covariance_factor.T @ latent.trend_covariance_factor
    )
