"""Fits an `OutputModel` around one region's best row, under one transform of the outputs."""

from typing import NamedTuple

import numpy as np

from jaxsurr import gp
from jaxsurr.gp.multi_output import condition_columns, fit_shared_hyperparameters
from jaxsurr.inference import constants
from jaxsurr.inference.models.protocol import FitRequest
from jaxsurr.inference.models.whitening import compute_typical_depth
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.outputs.emulator import (
    OutputEmulator,
    OutputTransform,
    make_output_prior,
    make_output_transform,
)
from jaxsurr.inference.outputs.likelihoods import (
    GaussianLikelihood,
    Metric,
    OutputLikelihood,
    differentiate_along,
)
from jaxsurr.inference.outputs.model import OutputModel
from jaxsurr.inference.outputs.nuisance import NuisanceMap


class OutputProblem(NamedTuple):
    """What a calibration fixes.

    Attributes:
        zeros: (D,), the normalized coordinate at which each input is zero; NaN unless the input
            is uniform and never negative.
    """

    kernel: gp.Kernel
    likelihood: OutputLikelihood
    nuisance_map: NuisanceMap
    zeros: np.ndarray


class TrainingSet(NamedTuple):
    """The rows of one fit, the best first.

    Attributes:
        indices: (n,), their positions in the observations.
        rows: Those observations.
        data: Their padded inputs and masks.
        nuisance: (n, K), their nuisance values in the user's units.
        metric: The likelihood's metric at the best row.
        radii: (n,), their squared Mahalanobis distances from the best row.
    """

    indices: np.ndarray
    rows: Observations
    data: gp.Data
    nuisance: np.ndarray
    metric: Metric
    radii: np.ndarray


class OutputFit(NamedTuple):
    """A model, with the leave-one-out log-likelihoods and output errors (n,) of its rows."""

    model: OutputModel
    parameters: np.ndarray
    loo_values: np.ndarray
    loo_errors: np.ndarray


def make_training_set(problem: OutputProblem, request: FitRequest) -> TrainingSet:
    """Take every finite row, of any region, up to the limit. The distant ones get large noise."""
    observations, dim = request.observations, request.whitening.dim
    assert observations.outputs is not None
    best = request.rows[observations.values[request.rows].argmax()]
    indices = np.flatnonzero(observations.is_finite)
    y, input_count = observations.outputs.values[indices], dim - observations.nuisance_count
    nuisance = problem.nuisance_map(observations.u[indices, input_count:])
    position = np.searchsorted(indices, best)
    differences = y - y[position]
    high_rows = np.argsort(-observations.values[indices])[: input_count + 2]
    spread = np.abs(differences[high_rows]).max(0)
    metric = problem.likelihood.fit_metric(y[position], nuisance[position], spread)
    centered = request.whitening._replace(mean=observations.u[best])
    radii = centered.compute_squared_radius(observations.u[indices])
    if request.trust_radius:
        steps = (observations.u[indices] - observations.u[best])[
            :, :input_count
        ] / request.trust_radius
        radii = np.minimum(radii, 2 * compute_typical_depth(dim) * (steps**2).sum(1))
    order = np.lexsort((radii, indices != best))[: constants.MAX_OUTPUT_ROWS]
    rows = observations.select_rows(indices[order])
    assert rows.outputs is not None
    size, gradients = gp.compute_padded_size(len(order), 32), None
    if (jacobians := rows.outputs.jacobians) is not None:
        gradients = np.where(np.isfinite(jacobians).all((1, 2))[:, None], 0 * rows.u, np.nan)
    gradient_count = min(size, max(constants.MAX_OUTPUT_DERIVATIVE_ROWS // input_count, 8))
    directions = np.eye(dim)[:input_count]
    data = gp.make_padded_data(rows.u, 0 * rows.values, gradients, directions, size, gradient_count)
    return TrainingSet(indices[order], rows, data, nuisance[order], metric, radii[order])


def _make_targets(training: TrainingSet, transform: OutputTransform) -> np.ndarray:
    """Return the latent values and derivatives (rows, m), with zeros on padding."""
    outputs, data = training.rows.outputs, training.data
    assert outputs is not None
    blocks = [gp.pad(transform(outputs.values), len(data.mask), 0.0)]
    if data.derivatives is not None and outputs.jacobians is not None:
        count = len(data.derivatives.mask)
        slopes = transform.compute_slope(outputs.values[:count])[..., None]
        latent = gp.pad(np.nan_to_num(outputs.jacobians[:count] / slopes), count, 0.0)
        blocks += list(np.moveaxis(latent, 2, 0))
    return np.concatenate(blocks) * data.row_mask[:, None]


def _compress_columns(matrix: np.ndarray) -> np.ndarray:
    """Return a matrix with the same Gram matrix of rows, and at most as many columns as rows."""
    return (
        matrix if matrix.shape[1] <= len(matrix) else np.asarray(np.linalg.qr(matrix.T, mode="r")).T
    )


def fit_output_model(
    problem: OutputProblem,
    request: FitRequest,
    training: TrainingSet,
    use_log: bool,
    warm_start: np.ndarray | None,
    rng: np.random.Generator,
    *,
    keep_outputs: bool = False,
) -> OutputFit:
    """Fit the hyperparameters, condition on all outputs, and estimate the error's covariance.

    Under normal errors and no transform, the outputs are rotated into the span of the rows. That
    is exact, and makes predictions independent of their number. `keep_outputs` skips the
    rotation and the search, and conditions at `warm_start`.
    """
    rows, data, likelihood = training.rows, training.data, problem.likelihood
    assert rows.outputs is not None
    y, count, dim = rows.outputs.values, len(rows.values), request.whitening.dim
    input_count = dim - rows.nuisance_count
    transform = make_output_transform(y, y[0], use_log)
    targets, metric = _make_targets(training, transform), training.metric
    if isinstance(likelihood, GaussianLikelihood) and not use_log and not keep_outputs:
        rotated = _compress_columns(
            likelihood.whiten(np.vstack([targets, y[0] - likelihood.observed]))
        )
        targets, y = rotated[:-1], rotated[-1] + rotated[:count]
        likelihood = likelihood._replace(observed=0 * y[0], whitening=np.ones_like(y[0]))
        transform = make_output_transform(y, y[0], use_log)
        metric = likelihood.fit_metric(y[0], training.nuisance[0], y[0])
    slopes = transform.compute_slope(y[:3]).mean(0)

    whitened = _compress_columns(metric(targets * slopes))
    distances, size = np.linalg.norm(whitened[:count], axis=1), len(data.mask)
    steps = np.linalg.norm((rows.u - rows.u[0])[:, :input_count], axis=1)
    sensitivity = np.median(distances[steps > 0] / steps[steps > 0]) if steps.any() else 1.0
    distances = np.maximum(
        distances, np.minimum(np.sqrt(request.temperature * training.radii), sensitivity * steps)
    )
    zeros = problem.zeros if len(problem.zeros) == input_count else np.full(input_count, np.nan)
    prior = make_output_prior(
        problem.kernel,
        np.arange(input_count),
        rows.u[0, :input_count],
        zeros,
        request.whitening,
        gp.pad(distances, size),
        gp.pad(0.5 * np.log(training.radii / (2 * compute_typical_depth(dim)) + 1e-9), size),
        np.log(max(sensitivity * input_count**0.5, 1e-3)),
        is_noisy=request.noise_prior is not None,
    )
    parameters = warm_start
    if parameters is None or not keep_outputs:
        parameters = _search(prior, data, whitened, warm_start, request.multi_start, rng)
    process, columns, residuals, variances = condition_columns(
        gp.set_parameters(prior, parameters), data, targets
    )

    with np.errstate(all="ignore"):
        loo_outputs = transform.inverse(targets[:count] - np.asarray(residuals)[:count])
        loo_errors = np.linalg.norm(metric(loo_outputs - y), axis=1)
        loo_values = likelihood.evaluate(loo_outputs, training.nuisance)
        # The GP's scale comes from all rows, so it is corrected by the errors of the nearest.
        near = slice(count_near_rows(count, input_count))
        observed = (metric(residuals[near] * slopes) ** 2).sum(1) / variances[near]
    innovations = np.nan_to_num(columns.innovations)
    error_factor, sizes = _select_error_directions(innovations, metric(innovations * slopes))
    # Few rows can be fitted too well, so it takes many to shrink the variance.
    weight = count / (count + 4 * (input_count + 2))
    min_variance = max(1 - weight, constants.MIN_OUTPUT_VARIANCE_RATIO)
    scale = np.sqrt(np.fmax(observed.mean(), min_variance) / (sizes @ sizes + 1e-200))
    error_factor, sizes = scale * error_factor, scale * sizes

    step_sizes = constants.OUTPUT_DIFFERENCE_STEP / np.maximum(sizes, 1e-100)
    steps = step_sizes[:, None] * error_factor * slopes
    gradients, curvatures = differentiate_along(likelihood, y[0], training.nuisance[0], steps)
    model = OutputModel(
        OutputEmulator(process, columns.weights, columns.coefficients, transform, error_factor),
        likelihood,
        problem.nuisance_map,
        np.arange(input_count, dim),
        np.array(rows.values[0]),
        gradient_variance=np.array(((gradients / step_sizes) ** 2).sum()),
        # The metric's own curvature is the fallback where a step left the likelihood's support.
        curvature_trace=np.array(
            np.where(curvatures > 0, curvatures / step_sizes**2, sizes**2).sum()
        ),
    )
    return OutputFit(model, parameters, loo_values, np.nan_to_num(loo_errors, nan=np.inf))


def count_near_rows(row_count: int, input_count: int) -> int:
    """Return how many of the rows nearest the best one judge a model's local accuracy."""
    return min(max(input_count + 2, row_count // 3), row_count)


def _search(
    prior: gp.GPPrior,
    data: gp.Data,
    whitened: np.ndarray,
    warm_start: np.ndarray | None,
    multi_start: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the best hyperparameters from a warm start, a fresh one and a noisy one."""
    origin = gp.get_parameters(prior)
    is_warm = warm_start is not None and len(warm_start) == len(origin)
    noisy = prior.outputs._replace(log_noise=prior.outputs.log_noise._replace(raw=np.array(3.0)))
    starts = np.array(
        [
            warm_start if is_warm else origin,
            origin + rng.normal(0, 0.3, len(origin)),
            gp.get_parameters(prior._replace(outputs=noisy)),
        ]
    )
    budget = constants.OUTPUT_OPTIMIZER_EVALUATIONS // (1 if data.num_observations <= 128 else 2)
    budgets = budget * np.array([1, multi_start or not is_warm, multi_start])
    weight = np.array(min(whitened.shape[1], constants.EFFECTIVE_OUTPUT_COUNT), float)
    width = min(gp.compute_padded_size(whitened.shape[1], 16), len(whitened) + 1)
    targets = gp.pad(whitened.T, width, 0.0).T
    optima, losses = fit_shared_hyperparameters(prior, data, targets, weight, starts, budgets)
    return np.asarray(optima[losses.argmin()])


def _select_error_directions(
    innovations: np.ndarray, whitened: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading principal directions (k, m) of Σ = Wᵀ W, and their whitened norms (k,).

    They are scaled up to carry the variance of the directions that are left out.
    """
    variances, vectors = np.linalg.eigh(np.nan_to_num(whitened @ whitened.T))
    leading = slice(None, -constants.ERROR_DIRECTION_COUNT - 1, -1)
    variances = np.maximum(variances, 0.0)
    scale = np.sqrt(variances.sum() / (variances[leading].sum() + 1e-300))
    return scale * vectors[:, leading].T @ innovations, scale * np.sqrt(variances[leading])
