"""The GP on the log-likelihood itself: its hyperpriors, its starts and its derivative rows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxsurr import gp
from jaxsurr.gp import Array, make_hyperparameter
from jaxsurr.gp.fit import compute_negative_log_prior
from jaxsurr.inference import constants
from jaxsurr.inference.models import latent
from jaxsurr.inference.models.protocol import BatchRequest, FitRequest, ModelFit, ModelPrediction
from jaxsurr.inference.models.transforms import (
    BoxCoxTransform,
    PowerTransform,
    SinhArcsinhTransform,
)
from jaxsurr.inference.models.whitening import compute_typical_depth, fit_whitening
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function

_POLYNOMIAL_DEGREES = np.array([2, 4])  # Of the exact polynomials that are tried as models.
_UNBOUNDED_DISTANCE = 1e6  # To the origin of an input that takes no power.


@register_type("ScalarModel")
class ScalarModel(NamedTuple):
    """The `LikelihoodModel` of `infer`: a GP on a Box-Cox transform of the log-likelihood."""

    process: gp.ConditionedGP

    @property
    def is_traceable(self) -> bool:
        return True

    def predict(self, u: np.ndarray) -> ModelPrediction:
        return latent.map_blocks(predict_scalar, self, u)

    def compute_prediction(self, u: Array) -> ModelPrediction:
        transform, (link, variance) = self.process.model.outputs, self.process.predict(u)[:2]
        mean = transform.inverse(link)
        noise = transform.compute_noise_variance(mean, 0.0, transform.log_noise)
        noise = jnp.where(jnp.isfinite(noise), noise, 1e300)  # An expanding transform overflows.
        std, noise_std = self._compute_std(link, variance), self._compute_std(link, noise)
        return ModelPrediction(mean, std, noise_std, link, noise)

    def compute_average_std(self, u: np.ndarray, std: np.ndarray) -> float:
        return float(latent.compute_average_std(self.process, u, std))

    def select_batch(self, prediction: ModelPrediction, request: BatchRequest) -> Array:
        return latent.select_batch(self.process, self._compute_std, prediction, request)

    def _compute_std(self, link: Array, variance: Array) -> Array:
        """Measure one latent standard deviation upwards from `link`, where the mass would be."""
        inverse = self.process.model.outputs.inverse
        return inverse(link + jnp.sqrt(variance)) - inverse(link)


@compile_function()
def predict_scalar(model: ScalarModel, u: Array) -> ModelPrediction:
    return model.compute_prediction(u)


class ScalarFamily(NamedTuple):
    """The `ModelFamily` of `ScalarModel`."""

    kernel: gp.Kernel

    def fit(self, request: FitRequest, rng: np.random.Generator) -> ModelFit:
        data, order = _make_data(request)
        observation_count, dim = int(data.row_mask.sum()), request.whitening.dim
        prior = _make_prior(request, data, self.kernel)
        starts = _make_starts(request, prior, rng)

        size_factor = 1 if observation_count < 256 else 2 if observation_count < 900 else 4
        budget = constants.OPTIMIZER_EVALUATIONS // size_factor
        term_counts = np.array([gp.count_terms(dim, degree) for degree in _POLYNOMIAL_DEGREES])
        is_testable = observation_count >= term_counts
        is_testable &= len(prior.trend.widths) >= _POLYNOMIAL_DEGREES
        if not is_testable[0] and data.num_observations > 2 * constants.OPTIMIZED_COMPILE_ROWS:
            budget //= 4  # An underdetermined fit does not repay an expensive search.
        range_limit = constants.LARGE_RANGE_DEPTH * request.temperature * compute_typical_depth(dim)
        restart_budget = budget * request.multi_start
        has_large_range = -data.y.min() > range_limit
        budgets = [budget, 2 * restart_budget, restart_budget * has_large_range, *is_testable]
        is_large = data.num_observations > constants.OPTIMIZED_COMPILE_ROWS
        search = gp.fit_hyperparameters.optimized if is_large else gp.fit_hyperparameters
        optima, losses = search(
            prior, data, starts, np.array(budgets), step_scales=_compute_step_scales(prior)
        )
        max_loss = constants.MAX_WARM_START_LOSS * observation_count
        if not request.multi_start and losses[0] > max_loss:
            return self.fit(request._replace(previous=None, multi_start=True), rng)

        # Without noise, a polynomial that misses by a thousandth loses by thousands. So one that
        # comes close is the right model, although its trend scales were not fitted.
        bonus = compute_negative_log_prior(starts[3:])
        if not request.noise_prior:
            bonus += 5 * observation_count * (observation_count > term_counts)
        losses = np.append(losses[:3], losses[3:] - bonus)
        best = gp.set_parameters(prior, optima[losses.argmin()])
        process, loo_predictions = condition_scalar_gp(best, data)
        return ModelFit(
            model=ScalarModel(process),
            loo_predictions=np.asarray(loo_predictions)[np.argsort(order)],
            warm_start=optima[losses[:3].argmin()],  # A polynomial start is a poor warm start.
            observation_count=observation_count,
            has_gradients=data.derivatives is not None,
            is_determined=bool(observation_count > term_counts[0]),
            tail_weight=_compute_tail_weight(best.outputs),
            input_warp=best.inputs,
        )


@compile_function()
def condition_scalar_gp(prior: gp.GPPrior, data: gp.Data) -> tuple[gp.ConditionedGP, Array]:
    """Return the conditioned GP and its leave-one-out predictions (N,)."""
    process = gp.condition_gp.function(prior, data)
    return process, prior.outputs.inverse(gp.predict_leave_one_out.function(process, data)[0])


def _compute_tail_weight(transform: BoxCoxTransform) -> float:
    """Return the transform's rate of expansion outside the typical set; zero if it compresses."""
    shift = np.exp(transform.log_shift.value)
    rate = transform.power_rate.value * shift / (shift + 2 * transform.typical_depth)
    return max(float(rate / transform.scale), 0.0)


def _make_data(request: FitRequest) -> tuple[gp.Data, np.ndarray]:
    """Return the region's rows, with a best value of zero, and the order that they are in."""
    rows = request.observations.select_rows(request.rows)
    u, y, gradients = rows.u, rows.values - rows.values.max(), rows.gradients
    count, dim = u.shape
    if gradients is None:
        return gp.make_padded_data(u, y), np.arange(count)
    # Gradients are kept for the newest typical rows, and then for the shallowest.
    depth = np.maximum(-y, request.temperature * compute_typical_depth(dim))
    order = np.lexsort((-np.arange(count), depth, ~np.isfinite(gradients).all(1)))
    size = gp.compute_padded_size(count, 32)
    gradient_count = min(size, max(constants.MAX_DERIVATIVE_ROWS // dim, dim + 6))
    axes = request.whitening.axes
    data = gp.make_padded_data(u[order], y[order], gradients[order], axes, size, gradient_count)
    return data, order


def _make_input_transform(request: FitRequest, data: gp.Data) -> SinhArcsinhTransform:
    """Return a transform that whitens the particles as the last fit warped them.

    A curved ridge that the warp straightens is much thinner than the inputs' covariance shows.
    """
    whitening, origins = request.whitening, request.origins
    dim, stds = whitening.dim, whitening.stds
    # With fewer observations than a quadratic needs, input transforms would only overfit.
    flexibility = np.clip(data.row_mask.sum() / gp.count_terms(dim, 2) - 1, 0, 1)
    # The margin keeps a logarithm finite at a bound of zero.
    margins = constants.POWER_ORIGIN_MARGIN * np.abs(whitening.mean - origins)
    distances = whitening.mean - np.sign(origins) * np.maximum(np.abs(origins), 1 + margins + 1e-12)
    has_origin = np.isfinite(distances)
    exponents = make_hyperparameter(np.ones(dim), constants.POWER_SCALE * flexibility * has_origin)
    power = PowerTransform(np.where(has_origin, distances, _UNBOUNDED_DISTANCE), exponents)
    transform = SinhArcsinhTransform(
        whitening.mean,
        stds,
        whitening.matrix * stds[:, None],
        skew=make_hyperparameter(np.zeros(dim), 0.4 * flexibility),
        log_tail=make_hyperparameter(np.zeros(dim), 0.25 * flexibility),
        log_length=make_hyperparameter(np.log(2.5 * dim**0.5), 0.6),
        log_scales=make_hyperparameter(np.zeros(dim), 0.5),
        relevance=make_hyperparameter(np.ones(dim), 0.25),
        power=power,
        warped_mean=np.zeros(dim),
    )
    last = request.previous.input_warp if request.previous else None
    if request.particles is not None and last and last.power:
        points, weights = request.particles
        power = power._replace(exponents=last.power.exponents)
        warped = transform._replace(skew=last.skew, log_tail=last.log_tail, power=power).warp(
            points
        )
        mean, _, matrix = fit_whitening(
            np.asarray(warped), weights, whitening.covariance / np.outer(stds, stds)
        )
        transform = transform._replace(whitening_matrix=matrix, warped_mean=mean)
    # Tighter where inputs are correlated, since a small change then rotates a thin ridge.
    scales = transform.relevance.scale / np.linalg.norm(transform.whitening_matrix, axis=1)
    return transform._replace(relevance=transform.relevance._replace(scale=scales))


def _make_prior(request: FitRequest, data: gp.Data, kernel: gp.Kernel) -> gp.GPPrior:
    """Return the GP prior, with each hyperparameter at the location of its hyperprior."""
    whitening, temperature = request.whitening, request.temperature
    dim, inputs = whitening.dim, _make_input_transform(request, data)
    noise, noise_scale = request.noise_prior or (0.003 * temperature, 2.0)
    typical_depth = compute_typical_depth(dim)
    degree = 4 if gp.count_terms(dim, 4) <= constants.MAX_QUARTIC_TERMS else 2
    outputs = BoxCoxTransform(
        np.array(temperature),
        np.array(typical_depth),
        whitening.compute_squared_radius(np.asarray(data.x)) / 2,
        power_rate=make_hyperparameter(0, 0.5 / typical_depth),
        log_shift=make_hyperparameter(np.log(typical_depth), 1),
        log_noise=make_hyperparameter(np.log(noise), noise_scale),
        log_depth_noise=make_hyperparameter(-3, 2),
        noise_growth=make_hyperparameter(1.5, 0.4),
        log_derivative_noise=make_hyperparameter(np.log(0.01 * temperature), 2),
    )
    trend_scales = np.array([30, 1.5, 1.0 / dim**0.5, 0.03, 0.01])[: degree + 1]
    # The whitening comes from the last fit, so the trend is always near its prior mean. If its
    # scales could shrink to match, the GP would be certain of a curvature that no row has tested.
    is_tempered = temperature > 1
    hyperprior_scales = np.array([0.3, 0.7 * is_tempered, is_tempered, 2, 2])[: degree + 1]
    trend = gp.Trend(
        (dim,) * degree,
        make_hyperparameter(np.log(trend_scales), hyperprior_scales),
        make_hyperparameter(constants.PRIOR_CURVATURE, 0),
    )
    return gp.GPPrior(inputs, outputs, kernel, make_hyperparameter(0.5, 1.5), trend)


def _compute_step_scales(prior: gp.GPPrior) -> np.ndarray:
    """Return the optimizer's scales: a small change of the warp bends a thin ridge by its width."""
    inputs, power = prior.inputs, prior.inputs.power
    thinness = np.linalg.norm(inputs.whitening_matrix, axis=1) * constants.WARP_STIFFNESS

    def set_stiffness(parameter: gp.Hyperparameter, slope: Array | float) -> gp.Hyperparameter:
        return parameter._replace(raw=thinness * parameter.scale * slope)

    exponents = set_stiffness(power.exponents, inputs.stds / power.mean_distances)
    inputs = inputs._replace(
        skew=set_stiffness(inputs.skew, 1 / constants.WARP_SCALE),
        log_tail=set_stiffness(inputs.log_tail, 1 / constants.WARP_SCALE),
        power=power._replace(exponents=exponents),
    )
    return 1 / np.hypot(1, gp.get_parameters(prior._replace(inputs=inputs)))


def _make_starts(request: FitRequest, prior: gp.GPPrior, rng: np.random.Generator) -> np.ndarray:
    """Return five starts: warm, random, logarithmic, quadratic and quartic."""
    origin = gp.get_parameters(prior)
    warm = origin if request.previous is None else request.previous.warm_start
    warm = warm if len(warm) == len(origin) else origin
    raw_noise = gp.set_parameters(prior, warm).outputs.log_noise.raw if request.noise_prior else -3
    is_free = _make_log_input_start(prior) == origin
    return np.stack(
        [
            warm,
            _make_log_input_start(prior) + rng.normal(0, 0.3, len(origin)) * is_free,
            _make_logarithmic_start(prior),
            *(_make_polynomial_start(prior, degree, raw_noise) for degree in _POLYNOMIAL_DEGREES),
        ]
    )


def _shift(parameter: gp.Hyperparameter, change: Array | float) -> gp.Hyperparameter:
    return parameter._replace(raw=parameter.raw + change)


def _make_log_input_start(prior: gp.GPPrior) -> np.ndarray:
    """Return the start with a logarithm of every input that takes a power."""
    power = prior.inputs.power
    exponents = _shift(power.exponents, -1.0 * (power.exponents.scale > 0) / constants.POWER_SCALE)
    inputs = prior.inputs._replace(power=power._replace(exponents=exponents))
    return gp.get_parameters(prior._replace(inputs=inputs))


def _make_logarithmic_start(prior: gp.GPPrior) -> np.ndarray:
    """Return a start that models a very large range, which any other start fits as noise."""
    outputs = prior.outputs._replace(
        power_rate=_shift(prior.outputs.power_rate, -5.0),
        log_depth_noise=_shift(prior.outputs.log_depth_noise, -1.0),
    )
    log_amplitude = _shift(prior.log_amplitude, 1.0)
    return gp.get_parameters(prior._replace(outputs=outputs, log_amplitude=log_amplitude))


def _make_polynomial_start(prior: gp.GPPrior, degree: int, raw_noise: Array | float) -> np.ndarray:
    """Return the point at which the trend explains everything: an optimum too narrow to find."""
    outputs, trend = prior.outputs, prior.trend
    degrees = np.arange(len(trend.widths) + 1)
    scale_changes = np.where(degrees > degree, -8.0, [0.0, 1.0, 0.5, 2.5, 3.0][: len(degrees)])
    return gp.get_parameters(
        prior._replace(
            log_amplitude=_shift(prior.log_amplitude, -8.0),
            outputs=outputs._replace(
                log_noise=_shift(outputs.log_noise, raw_noise),
                log_depth_noise=_shift(outputs.log_depth_noise, -6.0),
                log_derivative_noise=_shift(outputs.log_derivative_noise, -4.0),
            ),
            trend=gp.Trend(trend.widths, _shift(trend.log_scales, scale_changes), trend.curvature),
        )
    )
