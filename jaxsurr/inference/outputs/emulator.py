"""The GP on the outputs: its transforms, its hyperpriors and its training data."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import gp
from jaxsurr.gp import Array, Hyperparameter, make_hyperparameter
from jaxsurr.gp.hyperparameters import ArrayT
from jaxsurr.gp.multi_output import predict_columns
from jaxsurr.inference.models.whitening import Whitening, make_whitening
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function

MAX_QUADRATIC_INPUTS = 10  # With more inputs, the trend is linear.
_MAX_LOG_RATIO = 230.0  # A logarithmic output is modelled within this of its reference.
_WHITENED_LENGTH = 60.0  # In posterior standard deviations, times √d.
_MAX_NOISE_FRACTION = 0.5
_SLOPE_NOISE_RATIO = 3.0  # A derivative's noise over its value's, per unit of normalized input.
_MIN_POWER = 1e-6  # The Box-Cox formula is 0 / 0 at a power of zero.


@register_type("PowerInputs")
class PowerInputs(NamedTuple):
    """A Box-Cox transform and a length scale for each of the simulator's d coordinates.

    The kernel also sees them whitened by the posterior, for outputs that bend across its ridge.

    Attributes:
        columns: (d,), their indices. The other coordinates are nuisance parameters.
        centre, radius: (d,), the best row, and its distance from where the input is zero.
        log_stds: (d,), of the tempered posterior over those of the prior.
        whitening_matrix, log_whitened_length: (d, d), (), that whitening and its length scale.
        power: (d,), the Box-Cox exponents, fixed at 1 for an input that can be negative.
        locality: The exponent of the posterior's stds in the length scales.
        log_length, log_scales: (), (d,), the common and the individual length scales.
    """

    columns: Array
    centre: Array
    radius: Array
    log_stds: Array
    whitening_matrix: Array
    log_whitened_length: Hyperparameter
    power: Hyperparameter
    locality: Hyperparameter
    log_length: Hyperparameter
    log_scales: Hyperparameter

    def __call__(self, u: Array) -> tuple[Array, Array]:
        power = jnp.where(jnp.abs(self.power.value) < _MIN_POWER, _MIN_POWER, self.power.value)
        log_ratio = jnp.log1p((u[:, self.columns] - self.centre) / self.radius)
        z = self.radius * jnp.expm1(power * log_ratio) / power
        log_lengths = self.locality.value * self.log_stds + self.log_scales.value
        scaled = z * jnp.exp(-self.log_length.value - log_lengths)
        whitened = z @ self.whitening_matrix * jnp.exp(-self.log_whitened_length.value)
        return jnp.concatenate([scaled, whitened], axis=1), scaled


@register_type("DistanceNoise")
class DistanceNoise(NamedTuple):
    """Constant noise, plus noise that keeps rows far outside the posterior from spoiling the fit.

    The latter is a fraction of a row's distance from the best row. Its log-odds are linear in the
    logarithm of the row's Mahalanobis radius, so a row inside the posterior is never ignored.

    Attributes:
        distances: (N,), in the likelihood's metric.
        log_radii: (N,), relative to the typical set's radius.
        log_noise, log_derivative_noise: Of the constant noise of values and of derivatives.
        log_odds, growth: The intercept and the slope of the log-odds.
    """

    distances: Array
    log_radii: Array
    log_noise: Hyperparameter
    log_derivative_noise: Hyperparameter
    log_odds: Hyperparameter
    growth: Hyperparameter

    def __call__(self, y: Array) -> Array:
        return y

    def noise(self, y: Array) -> Array:
        return jnp.exp(2 * self.log_noise.value) + self._compute_distance_noise()

    def slope_noise(self, y: Array) -> Array:
        by_distance = _SLOPE_NOISE_RATIO**2 * self._compute_distance_noise()[: len(y)]
        return jnp.exp(2 * self.log_derivative_noise.value) + by_distance

    def _compute_distance_noise(self) -> Array:
        fraction = jax.nn.sigmoid(self.log_odds.value + self.growth.value * self.log_radii)
        return (_MAX_NOISE_FRACTION * fraction * self.distances) ** 2


@register_type("OutputTransform")
class OutputTransform(NamedTuple):
    """latent = log((y + shift) / (reference + shift)) where `is_log`, and else y - reference.

    Each attribute has shape (m,). The shift is tiny, and only gives a zero a logarithm.
    """

    reference: Array
    shift: Array
    is_log: Array

    def __call__(self, y: np.ndarray) -> np.ndarray:
        ratio = np.where(self.is_log, y + self.shift, 1.0) / self._compute_base()
        return np.where(self.is_log, np.log(ratio), y - self.reference)

    def compute_slope(self, y: np.ndarray) -> np.ndarray:
        """Return dy / dlatent at `y` (..., m)."""
        return np.where(self.is_log, y + self.shift, 1.0)

    def inverse(self, latent: ArrayT) -> ArrayT:
        xp = latent.__array_namespace__()
        ratio = xp.exp(xp.clip(xp.where(self.is_log, latent, 0.0), max=_MAX_LOG_RATIO))
        return xp.where(self.is_log, self._compute_base() * ratio, self.reference + latent)

    def _compute_base(self) -> Array:
        return self.is_log.__array_namespace__().where(
            self.is_log, self.reference + self.shift, 1.0
        )


def make_output_transform(y: np.ndarray, reference: np.ndarray, use_log: bool) -> OutputTransform:
    """Return the identity or, with `use_log`, logarithms of the columns of `y` with one sign."""
    signs = (y >= 0).all(0).astype(float) - (y <= 0).all(0)
    shift = signs * np.maximum(np.exp(-_MAX_LOG_RATIO) * np.abs(y).max(0), 1e-300)
    return OutputTransform(reference, shift, (signs != 0) & use_log)


@register_type("OutputEmulator")
class OutputEmulator(NamedTuple):
    """outputs(u) = transform⁻¹(mean(u) + error), with error ~ N(0, v(u) Eᵀ E).

    Attributes:
        process: Gives the latent variance v(u), which all outputs share.
        weights, coefficients: (rows, m), (terms, m), which give the latent mean.
        error_factor: E (k, m), the leading directions of the error, scaled to its whole trace.
            That trace is about 1 in the likelihood's metric.
    """

    process: gp.ConditionedGP
    weights: Array
    coefficients: Array
    transform: OutputTransform
    error_factor: Array


@compile_function()
def predict_latent(emulator: OutputEmulator, u: Array) -> tuple[Array, Array]:
    """Return the latent mean (n, m), and the variance v (n,) that all outputs share."""
    process = emulator.process
    return predict_columns(process, emulator.weights, emulator.coefficients, u), process.predict(
        u
    ).variance


def make_output_prior(
    kernel: gp.Kernel,
    columns: np.ndarray,
    centre: np.ndarray,
    zeros: np.ndarray,
    whitening: Whitening,
    distances: np.ndarray,
    log_radii: np.ndarray,
    log_size: float,
    is_noisy: bool,
) -> gp.GPPrior:
    """Return the GP prior. `zeros` (d,) locates each input's zero; NaN if it can be negative.

    `log_size` is the logarithm of the outputs' typical change over the prior.
    """
    dim, is_positive = len(columns), np.isfinite(zeros)
    inputs = PowerInputs(
        columns,
        centre,
        np.where(is_positive, centre - zeros, 1e3),
        np.log(np.minimum(whitening.stds[columns] * 3**0.5, 1.0)),
        make_whitening(centre, whitening.covariance[np.ix_(columns, columns)]).matrix,
        log_whitened_length=make_hyperparameter(np.log(_WHITENED_LENGTH * dim**0.5), 2.0),
        power=make_hyperparameter(np.where(is_positive, 0.6, 1.0), 0.6 * is_positive),
        locality=make_hyperparameter(0.3, 0.25),
        log_length=make_hyperparameter(np.log(1.5 * dim**0.5), 1.0),
        log_scales=make_hyperparameter(np.zeros(dim), 0.8),
    )
    noise = DistanceNoise(
        distances,
        log_radii,
        log_noise=make_hyperparameter(-0.5 if is_noisy else -7.0, 2.0),
        log_derivative_noise=make_hyperparameter(log_size - 9.0, 2.5),
        log_odds=make_hyperparameter(-7.0, 2.5),
        growth=make_hyperparameter(1.0, 0.35),
    )
    widths = (dim, dim) if dim <= MAX_QUADRATIC_INPUTS else (dim,)
    degrees = slice(len(widths) + 1)
    log_scales = make_hyperparameter(
        log_size + np.array([2.0, 0.5, -0.5])[degrees], [0, 1, 2][degrees]
    )
    log_amplitude = make_hyperparameter(log_size - 0.5, 1.5)
    return gp.GPPrior(inputs, noise, kernel, log_amplitude, gp.Trend(widths, log_scales))
