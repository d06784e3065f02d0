"""`ModelSpec`, the structure of one candidate GP, and the prior that it describes."""

from typing import NamedTuple

import numpy as np

from jaxsurr import gp
from jaxsurr.emulation.projection import ZERO_RELEVANCE, InputProjection, make_axis_projection
from jaxsurr.emulation.training_data import FitConfig
from jaxsurr.emulation.transforms import ARDTransform, InputWarp, NoiseProfile, ShiftedLogTransform
from jaxsurr.gp import make_hyperparameter
from jaxsurr.gp.kernels import AnovaKernel, make_mixture_kernel
from jaxsurr.io.serialization import register_type
from jaxsurr.subspace import count_components

MAX_ANOVA_INPUTS = 32  # An ANOVA kernel costs D times as much as a radial one.
_MAX_LINEAR_INPUTS = 32
_LOG_ZERO = -60.0
_TREND_DEGREES = {1: 18, 2: 10, 3: 6, 4: 4}  # By the number of relevant coordinates.
_NEGLIGIBLE_NOISE = 1e-3  # Relative to the range of y.
_LINEAR_BEYOND = 9.0  # In half-ranges of y from its centre.
_TIE_MARGIN = 0.2  # In half-ranges of y, times the tied fraction: the least distance to a pole.
_MIN_POLE_DISTANCE = 1e-13
_UNUSED_LOG_LENGTH = 20.0


@register_type("ModelSpec")
class ModelSpec(NamedTuple):
    """The structure of a GP. An equal spec with data of equal size needs no new compilation.

    Attributes:
        basis_source: "axes", "gradients", "given", "learned" or "deep".
        rank: The number of directions kept, if not all.
        derivative_count: The number of directions along which gradients are observed.
        trend_widths: The number of coordinates in the trend's terms of degree 1, 2, ...
        output_map: "identity", "log" or "logit": the form of `ShiftedLogTransform`.
        kernel_form: "radial", or an `AnovaKernel` whose prior is "additive" or "product".
        warps_inputs: Whether an `InputWarp` is learned.
        noise_inputs: The coordinates on which the noise depends, through a `NoiseProfile`.
        low_fidelity_term: None, or where the first coordinate, which then holds a low-fidelity
            prediction, enters: "trend" (linearly), or "kernel" (as any other input).
    """

    basis_source: str
    rank: int | None
    derivative_count: int
    trend_widths: tuple[int, ...]
    output_map: str = "log"
    kernel_form: str = "radial"
    warps_inputs: bool = False
    noise_inputs: tuple[int, ...] = ()
    low_fidelity_term: str | None = None


def get_linear_widths(projection: InputProjection) -> tuple[int, ...]:
    """Return the widths of a linear trend."""
    return (min(len(projection.log_relevance), _MAX_LINEAR_INPUTS),)


def get_polynomial_widths(projection: InputProjection) -> tuple[int, ...]:
    """Return the widths of a trend of high degree if few coordinates matter, else a linear one."""
    count = count_components(np.exp(2 * projection.log_relevance), 1 - 1e-4)
    return get_linear_widths(projection) + (count,) * (_TREND_DEGREES.get(count, 1) - 1)


def can_transform_output(y: np.ndarray, config: FitConfig) -> bool:
    """Return whether to learn a transform. It would make a large stated noise non-uniform."""
    known_noise = 0.0 if config.noise is None else config.noise.item()
    return config.output_transform == "auto" and known_noise <= _NEGLIGIBLE_NOISE * np.ptp(y)


def make_prior(
    projection: InputProjection, spec: ModelSpec, z: np.ndarray, y: np.ndarray, config: FitConfig
) -> gp.GPPrior:
    """Return a GP at the mode of its prior, scaled to projected inputs z (n, r) and y (n,)."""
    dim, widths = z.shape[1], spec.trend_widths
    # The candidates of a search share one pytree structure, and so one compilation. A term that a
    # candidate lacks is present, and switched off.
    is_searched = config.subspace == "auto" and not spec.derivative_count
    has_anova = is_searched and config.kernel is None and dim <= MAX_ANOVA_INPUTS
    shared_widths = get_polynomial_widths(make_axis_projection(dim))
    if is_searched and shared_widths[: len(widths)] == widths:
        widths = shared_widths
    degrees = np.arange(1 + len(widths))
    is_used = degrees <= len(spec.trend_widths)
    log_scales = make_hyperparameter(np.where(is_used, 0.0, _LOG_ZERO), is_used & (degrees > 0))
    kernel = _make_anova_kernel(spec, dim) if has_anova else config.kernel or make_mixture_kernel()
    # Beside a low-fidelity term, the process is a discrepancy, which may be very small.
    log_amplitude = make_hyperparameter(*((-3.0, 2.5) if spec.low_fidelity_term else (-1.0, 1.5)))
    return gp.GPPrior(
        _make_input_transform(projection, spec, z, is_searched, has_anova),
        _make_output_transform(spec, y, config),
        kernel,
        log_amplitude,
        gp.Trend(widths, log_scales),
        make_noise_profile(z, spec.noise_inputs) if spec.noise_inputs else None,
    )


def remove_unused_terms(process: gp.ConditionedGP) -> gp.ConditionedGP:
    """Return the same GP without an `AnovaKernel` that is switched off."""
    model, sites = process.model, process.sites
    if not isinstance(model.kernel, AnovaKernel) or model.kernel.has_effects:
        return process
    inputs = model.inputs._replace(log_anova_lengths=None)
    return process._replace(
        model=model._replace(inputs=inputs, kernel=model.kernel.radial),
        sites=sites._replace(z=sites.z[:, : len(inputs.log_relevance)]),
    )


def make_noise_profile(z: np.ndarray, inputs: tuple[int, ...]) -> NoiseProfile:
    """Return a constant `NoiseProfile` over the range of z (n, r), which can learn `inputs`."""
    is_free = np.tile(np.isin(np.arange(z.shape[1]), inputs), 2)
    return NoiseProfile(*_get_range(z), make_hyperparameter(0.0, 0.6 * is_free))


def _get_range(z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    half_range = np.ptp(z, axis=0) / 2
    return z.min(axis=0) + half_range, np.where(half_range > 1e-12, half_range, 1.0)


def _make_input_transform(
    projection: InputProjection, spec: ModelSpec, z: np.ndarray, has_warp: bool, has_anova: bool
) -> ARDTransform:
    radius = np.sqrt(z.var(axis=0) @ np.exp(2 * projection.log_relevance))
    log_length = np.log(2 * radius if radius > 1e-14 else 1.0)
    zeros, (centre, half_range) = np.zeros(z.shape[1]), _get_range(z)
    # The learned power of the relevance must not revive a direction that was dropped.
    log_lengths = np.where(projection.log_relevance > ZERO_RELEVANCE, 0.0, _UNUSED_LOG_LENGTH)
    if spec.low_fidelity_term == "trend":
        log_lengths[0] = _UNUSED_LOG_LENGTH
    warp = InputWarp(centre, half_range, make_hyperparameter(zeros, 0.3 * spec.warps_inputs))
    anova_lengths = make_hyperparameter(
        np.log(half_range) + log_lengths, 0.7 * (spec.kernel_form != "radial")
    )
    return ARDTransform(
        projection.log_relevance,
        power=make_hyperparameter(0.8, 0.2),
        # Eigenvalues already determine most of each length scale.
        log_lengths=make_hyperparameter(log_lengths, 1.0 if spec.basis_source == "axes" else 0.3),
        log_kernel_length=make_hyperparameter(log_length, 1.0),
        log_trend_length=make_hyperparameter(log_length, 0.5),
        warp=warp if has_warp or spec.warps_inputs else None,
        log_anova_lengths=anova_lengths if has_anova else None,
    )


def _make_output_transform(
    spec: ModelSpec, y: np.ndarray, config: FitConfig
) -> ShiftedLogTransform:
    low, high = y.min(), y.max()
    output_map = spec.output_map if can_transform_output(y, config) else "identity"
    # The likelihood is unbounded as a pole approaches an extreme value that several rows share.
    tie_count = max(np.sum(np.abs(y - end) <= 1e-14 * abs(end)) for end in (low, high))
    pole_distance = _TIE_MARGIN * tie_count / len(y) if tie_count > 2 else _MIN_POLE_DISTANCE
    skew = 2.0 * (output_map == "logit")
    return ShiftedLogTransform(
        centre=np.array((low + high) / 2),
        scale=np.array((high - low) / 2 or abs(high) or 1.0),
        skew=make_hyperparameter(skew, output_map != "identity"),
        log_noise=make_hyperparameter(-4.0, 2.0),
        log_derivative_noise=make_hyperparameter(-3.0, 2.0),
        log_derivative_factors=make_hyperparameter(np.zeros((spec.derivative_count, 1)), 0.5),
        known_noise=np.array(0.0 if config.noise is None else config.noise.item()),
        learns_noise=np.array(float(config.noise is None)),
        upper_skew=make_hyperparameter(skew, output_map == "logit"),
        max_curvature=np.array(1 / (1 + pole_distance)),
        linear_beyond=np.array(_LINEAR_BEYOND),
    )


def _make_anova_kernel(spec: ModelSpec, dim: int) -> AnovaKernel:
    has_effects, is_product = spec.kernel_form != "radial", spec.kernel_form == "product"
    log_radial_std = {"radial": (0.0, 0.0), "additive": (-0.5, 1.5), "product": (_LOG_ZERO, 0.0)}
    return AnovaKernel(
        make_mixture_kernel(),
        log_radial_std=make_hyperparameter(*log_radial_std[spec.kernel_form]),
        log_effect_stds=make_hyperparameter(np.zeros(dim), has_effects),
        log_effect_scale=make_hyperparameter(-0.5 * np.log(dim), has_effects),
        log_interaction=make_hyperparameter(*((0.0, 1.5) if is_product else (_LOG_ZERO, 0.0))),
        log_roughness=make_hyperparameter(-0.5 if is_product else -2.5, 1.5 * has_effects),
        has_effects=np.array(has_effects),
    )
