"""The GP prior: outputs(y) = trend(z) + amplitude * process(z) + noise, with z = inputs(x).

The caller chooses both maps. Any `Hyperparameter` inside them is fitted with the rest.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from jaxsurr.gp.data import Data
from jaxsurr.gp.hyperparameters import Array, Hyperparameter
from jaxsurr.gp.kernels import Kernel
from jaxsurr.gp.trend import Trend
from jaxsurr.io.serialization import register_type

JITTER = 1e-10  # Relative to each row's prior variance.


class InputMap(Protocol):
    def __call__(self, x: Array) -> tuple[Array, Array]:
        """(n, D) -> the kernel's inputs and the trend's inputs, row by row."""


class OutputMap(Protocol):
    def __call__(self, y: Array) -> Array:
        """Values to the latent scale, elementwise and monotone."""

    def inverse(self, latent: Array) -> Array: ...

    def noise(self, y: Array) -> Array:
        """The latent noise variance of each value, (N,) or a scalar."""

    def slope_noise(self, y: Array) -> Array:
        """The latent noise variance of the derivatives at these M values; broadcasts to (d, M)."""


class ScaledInputs(NamedTuple):
    """A length scale for each input."""

    log_scales: Hyperparameter

    def __call__(self, x: Array) -> tuple[Array, Array]:
        return x * jnp.exp(-self.log_scales.value), x


class ScaledOutputs(NamedTuple):
    """Standardised values with constant noise. The noises are latent standard deviations."""

    centre: Array
    scale: Array
    log_noise: Hyperparameter
    log_slope_noise: Hyperparameter  # A scalar, or (d, 1).

    def __call__(self, y: Array) -> Array:
        return (y - self.centre) / self.scale

    def inverse(self, latent: Array) -> Array:
        return self.centre + self.scale * latent

    def noise(self, y: Array) -> Array:
        return jnp.exp(2 * self.log_noise.value)

    def slope_noise(self, y: Array) -> Array:
        return jnp.exp(2 * self.log_slope_noise.value)


@register_type("GPPrior")
class GPPrior(NamedTuple):
    inputs: Any  # An InputMap.
    outputs: Any  # An OutputMap.
    kernel: Kernel
    log_amplitude: Hyperparameter
    trend: Trend
    noise_profile: Any = None  # Maps x (n, D) to a factor (n,) on the noise variance of values.

    @property
    def variance(self) -> Array:
        return jnp.exp(2 * self.log_amplitude.value)

    def compute_noise(self, x: Array, y: Array) -> Array:
        """Return the latent noise variance of values `y` at `x` (n, D); broadcasts to (n,)."""
        noise = self.outputs.noise(y)
        return noise if self.noise_profile is None else noise * self.noise_profile(x)

    def embed(self, x: Array) -> tuple[Array, Array, Array]:
        """The kernel's inputs, the trend's features and the prior mean at each row of x."""
        z, trend_inputs = self.inputs(x)
        return z, self.trend.features(trend_inputs), self.trend.mean(trend_inputs)


@register_type("TrainingInputs")
class TrainingInputs(NamedTuple):
    """Where the process is observed, in the kernel's coordinates."""

    z: Array  # (N, k)
    tangents: Array | None  # (d, M, k): the derivatives' directions at the first M points

    def stack(self, function: Callable[[Array], Array]) -> Array:
        """A row-by-row function at the points, above its derivatives along the tangents."""
        values = function(self.z)
        if self.tangents is None:
            return values
        derivatives = _compute_directional_derivatives(
            function, self.z[: self.tangents.shape[1]], self.tangents
        )
        return jnp.concatenate([values, derivatives.reshape(-1, *values.shape[1:])])


def _compute_directional_derivatives(
    function: Callable[[Array], Any], points: Array, tangents: Array
) -> Any:
    return jax.vmap(lambda tangent: jax.jvp(function, (points,), (tangent,))[1])(tangents)


class LinearSystem(NamedTuple):
    """targets ~ N(0, covariance + features featuresᵀ), over values and derivatives alike."""

    covariance: Array
    features: Array
    targets: Array
    log_jacobian: Array  # Of the output map, for each row.
    sites: TrainingInputs


def assemble(model: GPPrior, data: Data) -> LinearSystem:
    """Padded rows get a unit variance and zeros elsewhere, which leaves the rest exact."""
    z, features, mean = model.embed(data.x)
    latent, jacobian = jax.jvp(model.outputs, (data.y,), (jnp.ones_like(data.y),))
    targets = latent - mean
    noise = jnp.broadcast_to(model.compute_noise(data.x, data.y), latent.shape)
    tangents = None
    if data.derivatives is not None:
        count, width = data.derivatives.values.shape
        directions = jnp.repeat(data.derivatives.directions[:, None], count, axis=1)
        tangents, feature_derivatives, mean_derivatives = _compute_directional_derivatives(
            model.embed, data.x[:count], directions
        )
        derivatives = data.derivatives.values.T * jacobian[:count] - mean_derivatives
        slope_noise = jnp.broadcast_to(model.outputs.slope_noise(data.y[:count]), derivatives.shape)
        features = jnp.concatenate([features, feature_derivatives.reshape(count * width, -1)])
        targets = jnp.concatenate([targets, derivatives.ravel()])
        noise = jnp.concatenate([noise, slope_noise.ravel()])
        jacobian = jnp.concatenate([jacobian, jnp.tile(jacobian[:count], width)])

    sites, mask = TrainingInputs(z, tangents), data.row_mask
    kernel = model.variance * sites.stack(lambda a: sites.stack(lambda b: model.kernel(b, a)).T)
    on_diagonal = jnp.eye(len(mask), dtype=bool)
    covariance = jnp.where(on_diagonal, kernel * (1 + JITTER) + noise, kernel)
    return LinearSystem(
        jnp.where(mask[:, None] & mask, covariance, on_diagonal),
        jnp.where(mask[:, None], features, 0.0),
        jnp.where(mask, targets, 0.0),
        jnp.where(mask, jnp.log(jnp.abs(jacobian)), 0.0),
        sites,
    )
