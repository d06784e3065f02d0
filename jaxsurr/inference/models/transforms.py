"""The input and output transforms under which a log-likelihood is close to a quadratic."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.gp import Array, Hyperparameter
from jaxsurr.inference.constants import MAX_RELATIVE_NOISE, NOISE_FLOOR, WARP_SCALE
from jaxsurr.io.serialization import register_type

_MIN_RATIO = 1e-6  # Of an input to its mean. It is only reached outside the prior's bounds.


@register_type("PowerTransform")
class PowerTransform(NamedTuple):
    """A Box-Cox transform of each input, scaled to value 0 and slope 1 at the posterior mean.

    Attributes:
        mean_distances: (D,), from each input's origin to that mean.
        exponents: (D,). 1 is the identity, and 0 the logarithm.
    """

    mean_distances: Array
    exponents: Hyperparameter

    def __call__(self, offsets: Array) -> Array:
        """Map differences (n, D) from the mean, on the host or under jit."""
        xp, exponents = offsets.__array_namespace__(), self._get_nonzero_exponents()
        log_ratios = xp.log1p(xp.maximum(offsets / self.mean_distances, _MIN_RATIO - 1))
        return self.mean_distances * xp.expm1(exponents * log_ratios) / exponents

    def invert(self, transformed: np.ndarray) -> np.ndarray:
        exponents = self._get_nonzero_exponents()
        powers = np.maximum(exponents * transformed / self.mean_distances, 1e-16 - 1)
        return np.asarray(self.mean_distances * np.expm1(np.log1p(powers) / exponents))

    def _get_nonzero_exponents(self) -> Array:
        exponents = self.exponents.value
        return exponents.__array_namespace__().where(exponents**2 < 1e-12, 1e-6, exponents)


@register_type("SinhArcsinhTransform")
class SinhArcsinhTransform(NamedTuple):
    """A power and a sinh-arcsinh transform of each input (Jones and Pewsey 2009), then whitening.

    Attributes:
        mean, stds: (D,), which standardize the inputs.
        whitening_matrix: (D, D), of the warped inputs.
        skew, log_tail: (D,), the transform's asymmetry and its power in the tails.
        log_length, log_scales: (), (D,), the kernel's common and individual length scales.
        relevance: (D,), a factor on each input. At zero, the input has no effect.
        power: Applied first. None is the identity.
        warped_mean: (D,), the posterior mean of the warped inputs.
    """

    mean: Array
    stds: Array
    whitening_matrix: Array
    skew: Hyperparameter
    log_tail: Hyperparameter
    log_length: Hyperparameter
    log_scales: Hyperparameter
    relevance: Hyperparameter
    power: PowerTransform | None = None
    warped_mean: Array = np.array(0.0)

    def warp(self, u: Array) -> Array:
        """Transform each of the inputs (n, D) by itself, on the host or under jit."""
        xp, offsets = u.__array_namespace__(), u - self.mean
        offsets = offsets if self.power is None else self.power(offsets)
        tail, fraction = xp.exp(self.log_tail.value), (1 + xp.tanh(self.skew.value)) / 2
        angle = xp.arcsinh(offsets / (WARP_SCALE * self.stds))
        rising, falling = xp.expm1(tail * angle), xp.expm1(-tail * angle)
        return WARP_SCALE * (fraction * rising - (1 - fraction) * falling) / tail

    def unwarp(self, warped: np.ndarray) -> np.ndarray:
        """Invert `warp`."""
        skew, tail = self.skew.value, np.exp(self.log_tail.value)
        angle = np.arcsinh(warped * tail / WARP_SCALE * np.cosh(skew) + np.sinh(skew))
        offsets = WARP_SCALE * self.stds * np.sinh((angle - skew) / tail)
        return np.add(self.mean, offsets if self.power is None else self.power.invert(offsets))

    def __call__(self, u: Array) -> tuple[Array, Array]:
        """Map (n, D) to the kernel's inputs and the trend's inputs, both (n, D)."""
        z = (self.warp(u) - self.warped_mean) * self.relevance.value @ self.whitening_matrix
        return z * jnp.exp(-self.log_length.value - self.log_scales.value), z


@register_type("BoxCoxTransform")
class BoxCoxTransform(NamedTuple):
    """A shifted Box-Cox transform of the depth, with noise that grows with the depth.

    With d = -y / scale, the latent depth has the slope (1 + d / shift)^(power - 1). A large shift
    gives an exponential, under which a Student t is a quadratic. A power near zero gives a
    logarithm, for a likelihood that falls by orders of magnitude. For y > 0 an expanding
    transform keeps its curvature until its slope is a half.

    Attributes:
        scale: The temperature.
        typical_depth: The latent depth that the posterior reaches.
        half_squared_distance: (N,), each training row's depth under the region's Gaussian. A
            row counts as at least this deep, since it may belong to another mode.
        power_rate: (power - 1) / shift, where that is positive.
        log_shift: The logarithm of the shift.
        log_noise, log_derivative_noise: Of constant noise, in the log-likelihood's units.
        log_depth_noise, noise_growth: Intercept and slope, in the logarithm of the depth, of the
            log-odds of the noise that is proportional to the depth.
    """

    scale: Array
    typical_depth: Array
    half_squared_distance: Array
    power_rate: Hyperparameter
    log_shift: Hyperparameter
    log_noise: Hyperparameter
    log_depth_noise: Hyperparameter
    noise_growth: Hyperparameter
    log_derivative_noise: Hyperparameter

    def _compute_shift_and_power(self) -> tuple[Array, Array]:
        shift = jnp.exp(self.log_shift.value)
        return shift, 1.0 + 0.98 * jax.nn.elu(self.power_rate.value * shift)

    def __call__(self, y: Array) -> Array:
        shift, power = self._compute_shift_and_power()
        log_depth = jnp.log1p(jnp.where(y < 0, -y, 0.0) / (self.scale * shift))
        above = y / self.scale / (1 + jnp.clip((power - 1) / shift * y / self.scale, 0, 2) / 2)
        return jnp.where(y < 0, -shift * jnp.expm1(power * log_depth) / power, above)

    def inverse(self, latent: Array) -> Array:
        shift, power = self._compute_shift_and_power()
        log_depth = jnp.log1p(power * jnp.where(latent < 0, -latent, 0.0) / shift) / power
        depth = shift * jnp.expm1(jnp.minimum(log_depth, 100.0))
        above = latent / (1 - jnp.clip((power - 1) / shift * latent, 0, 1) / 2)
        return self.scale * jnp.where(latent < 0, -depth, above)

    def noise(self, y: Array) -> Array:
        return self.compute_noise_variance(y, self.half_squared_distance, self.log_noise)

    def slope_noise(self, y: Array) -> Array:
        min_depth = self.half_squared_distance[: len(y)]
        return self.compute_noise_variance(y, min_depth, self.log_derivative_noise)

    def compute_noise_variance(
        self, y: Array, min_depth: Array | float, log_noise: Hyperparameter
    ) -> Array:
        """Return the latent variance at `y`: constant noise plus a fraction of the depth."""
        latent, slope = jax.jvp(self.__call__, (y,), (jnp.ones_like(y),))
        # Noise that grew with an expanding transform would explain any deep value at no cost.
        constant = jnp.minimum(slope * self.scale, 2.0) / self.scale * jnp.exp(log_noise.value)
        depth = jnp.abs(latent) + 1e-3
        elasticity = jnp.maximum(slope * jnp.abs(y) / depth, 1.0)
        depth = jnp.maximum(depth, min_depth)
        log_depth = jnp.log(depth / self.typical_depth)
        log_odds = self.log_depth_noise.value + self.noise_growth.value * log_depth
        fraction = MAX_RELATIVE_NOISE * jax.nn.sigmoid(log_odds) / elasticity
        return constant**2 + (fraction * depth) ** 2 + (NOISE_FLOOR * (1 + jnp.abs(latent))) ** 2
