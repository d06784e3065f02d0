"""The input and output transforms that an emulator plugs into the GP prior."""

from types import ModuleType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.gp import Array, Hyperparameter
from jaxsurr.io.serialization import register_type

NOISE_FLOOR = 1e-13  # On the latent scale, where the outputs span about [-1, 1].
_MIN_CURVATURE = 1e-7  # log(1 + k t) / k is 0 / 0 at k = 0.
_MAX_EXPONENT = 300.0


def get_namespace(*arrays: Any) -> ModuleType:
    """Return jax.numpy if any argument is a JAX array, and else NumPy, which compiles nothing."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def _avoid_zero(curvature: Array) -> Array:
    xp = get_namespace(curvature)
    return curvature + xp.where(xp.abs(curvature) < _MIN_CURVATURE, 2 * _MIN_CURVATURE, 0.0)


@register_type("InputWarp")
class InputWarp(NamedTuple):
    """log(1 + k s) / k of each coordinate s, which is scaled so that the data span [-1, 1].

    For a positive input on [a, b], k = (b - a) / (b + a) gives its logarithm. The map continues
    linearly from halfway between the data and the pole. All fields have shape (r,).
    """

    centre: Array
    half_range: Array
    skew: Hyperparameter  # atanh(k). Where its scale is zero, the map is exactly the identity.

    def __call__(self, x: Array) -> Array:
        curvature = _avoid_zero(0.999 * jnp.tanh(self.skew.value))
        argument = curvature * (x - self.centre) / self.half_range
        clipped = jnp.maximum(argument, -(1 + jnp.abs(curvature)) / 2)
        warped = (jnp.log1p(clipped) + (argument - clipped) / (1 + clipped)) / curvature
        return jnp.where(self.skew.scale > 0, self.centre + self.half_range * warped, x)


@register_type("ARDTransform")
class ARDTransform(NamedTuple):
    """Scales each coordinate by a learned power of its relevance and by its own length scale.

    No coordinate is dropped: one of little relevance gets a long length scale.
    """

    log_relevance: Array  # (r,), at most 0
    power: Hyperparameter
    log_lengths: Hyperparameter  # (r,)
    log_kernel_length: Hyperparameter
    log_trend_length: Hyperparameter
    warp: InputWarp | None = None
    log_anova_lengths: Hyperparameter | None = None  # (r,), for an `AnovaKernel`

    @property
    def log_scales(self) -> Array:
        """The log inverse length scales (r,) of the radial kernel."""
        log_lengths = self.log_lengths.value + self.log_kernel_length.value
        return self.power.value * self.log_relevance - log_lengths

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Map x (n, r) to the kernel's inputs, (n, r) or (n, 2 r), and the trend's (n, r)."""
        x = x if self.warp is None else self.warp(x)
        kernel_inputs = x * jnp.exp(self.log_scales)
        if self.log_anova_lengths is not None:
            kernel_inputs = jnp.hstack([kernel_inputs, x * jnp.exp(-self.log_anova_lengths.value)])
        return kernel_inputs, x * jnp.exp(self.log_relevance - self.log_trend_length.value)


@register_type("ShiftedLogTransform")
class ShiftedLogTransform(NamedTuple):
    """latent = (log(1 + a t) - log(1 - b t)) / (a + b), for outputs t that span [-1, 1].

    With b = 0 it is a shifted logarithm, which removes a skew of either sign and is the identity
    at a = 0. With a, b > 0 it is a logit, for outputs that saturate at both ends. Its methods are
    elementwise, and run on the host or under jit.
    """

    centre: Array
    scale: Array
    skew: Hyperparameter  # a = max_curvature * tanh(skew)
    log_noise: Hyperparameter
    log_derivative_noise: Hyperparameter  # Common to all directions.
    log_derivative_factors: Hyperparameter  # (d, 1)
    known_noise: Array  # A standard deviation in the units of y.
    learns_noise: Array  # 0 or 1
    upper_skew: Hyperparameter  # b = max_curvature * |tanh(upper_skew)|
    max_curvature: Array  # At most 1. Below 1, it keeps the poles away from the data.
    linear_beyond: Array  # The |t| at which the inverse turns from exponential to linear.

    def __call__(self, y: Array) -> Array:
        xp, (lower, upper) = get_namespace(y, self.scale), self._get_curvatures()
        offset = y - self.centre
        logs = xp.log1p(lower * offset / self.scale) - xp.log1p(-upper * offset / self.scale)
        return logs / (lower + upper)

    def inverse(self, latent: Array) -> Array:
        xp, (lower, upper) = get_namespace(latent, self.scale), self._get_curvatures()
        exponent = (lower + upper) * latent
        limit = xp.minimum(xp.log1p(xp.abs(lower) * self.linear_beyond), _MAX_EXPONENT)
        clipped = xp.minimum(exponent, xp.where(upper > 0, _MAX_EXPONENT, limit))
        growth = xp.exp(clipped)
        continuation = xp.where(upper > 0, 0.0, growth * (exponent - clipped))
        numerator = self.scale * (xp.expm1(clipped) + continuation)
        return self.centre + numerator / (lower + upper * growth)

    def noise(self, y: Array) -> Array:
        """Return the latent noise variance of observations `y`."""
        xp, (lower, _) = get_namespace(y, self.scale), self._get_curvatures()
        inverse_jacobian = self.scale + lower * (y - self.centre)
        known = self.known_noise / xp.maximum(inverse_jacobian, NOISE_FLOOR * self.scale)
        return known**2 + self.learns_noise * xp.exp(2 * self.log_noise.value) + NOISE_FLOOR**2

    def slope_noise(self, y: Array) -> Array:
        """Return the latent noise variance (d, 1) of the directional derivatives."""
        log_noise = self.log_derivative_noise.value + self.log_derivative_factors.value
        return jnp.exp(2 * log_noise) + NOISE_FLOOR**2

    def _get_curvatures(self) -> tuple[Array, Array]:
        xp = get_namespace(self.skew.raw, self.scale)
        lower = self.max_curvature * xp.tanh(self.skew.value)
        upper = self.max_curvature * xp.abs(xp.tanh(self.upper_skew.value))
        return _avoid_zero(xp.where(upper > 0, xp.abs(lower), lower)), upper


@register_type("NoiseProfile")
class NoiseProfile(NamedTuple):
    """A factor on the noise variance: exp(2 Σ_j (a_j s_j + b_j (s_j² - 1/3))).

    s is each coordinate, scaled so that the data span [-1, 1], and clipped to that range.
    """

    centre: Array  # (r,)
    half_range: Array  # (r,)
    coefficients: Hyperparameter  # (2 r,): a, then b

    def compute_features(self, x: Array) -> Array:
        """Map x (n, r) to (n, 2 r)."""
        xp = get_namespace(x, self.centre)
        scaled = xp.clip((x - self.centre) / self.half_range, -1.0, 1.0)
        return xp.hstack([scaled, scaled**2 - 1 / 3])

    def __call__(self, x: Array) -> Array:
        log_factor = self.compute_features(x) @ self.coefficients.value
        return get_namespace(log_factor).exp(2 * log_factor)
