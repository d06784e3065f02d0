"""Near-replicates of earlier rows, which tell noise from lack of fit and test the gradients."""

from collections.abc import Sequence

import numpy as np

from jaxsurr.gp import count_terms
from jaxsurr.inference import constants
from jaxsurr.inference.constants import REPLICATE_STEP
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.whitening import Whitening
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.reports import RegionDiagnostics
from jaxsurr.inference.state import ModelState


def compute_input_scales(
    whitening: Whitening, subspace: InformedSubspace, observations: Observations
) -> np.ndarray:
    """Return each input's conditional posterior standard deviation (D,).

    An input whose gradient has always been exactly zero gets a huge scale, so that a replicate
    moves it far enough to reveal a table look-up.
    """
    precision = whitening.matrix @ whitening.matrix.T
    if subspace.basis is None:
        scales = np.diag(precision) ** -0.5
    else:
        gained = subspace.basis @ (precision - np.eye(len(precision))) * subspace.basis
        scales = np.where(subspace.is_uniform_input, 0.5, 1.0) / np.sqrt(1 + gained.sum(1))
    scales[observations.input_count :] = 1e6  # A replicate need not share its nuisance values.
    finite = observations.select_rows(observations.is_finite)
    if finite.gradients is None or np.ptp(finite.values) == 0:
        return scales
    return np.where(np.nan_to_num(finite.gradients).any(0), scales, 1e6)


def find_replicated_row(point: np.ndarray, earlier: np.ndarray, scales: np.ndarray) -> int | None:
    """Return the index of the row of `earlier` (n, D) that `point` replicates, if any."""
    distances = np.linalg.norm((earlier - point) / scales, axis=1)
    return int(distances.argmin()) if (distances < 3 * REPLICATE_STEP).any() else None


def count_missing_replicates(
    model: ModelState, diagnostics: Sequence[RegionDiagnostics], is_noise_stated: bool
) -> int:
    """Return how many more replicates the gradient check or the noise estimate needs.

    Gradients are tested at the start and again at temperature 1. Noise is measured unless it is
    stated or the fit is exact.
    """
    observations, statistics, best = model.observations, model.statistics, model.best_region
    gradients = observations.select_rows(observations.is_finite).gradients
    has_gradients = gradients is not None and np.nan_to_num(gradients[-3:]).any()
    if has_gradients and statistics.gradient_check_level < (1 if best.is_tempered else 2):
        return 1
    active = [each for each in diagnostics if each.is_active]
    is_measurable = not best.is_tempered and best.is_typical(best.best_value)
    if all(each.is_exact for each in active) or not is_measurable or is_noise_stated:
        return 0
    lacks_fit = any(each.lack_of_fit > constants.MAX_LACK_OF_FIT for each in active)
    # Until there are more rows than a quadratic needs, a poor fit needs no explanation.
    # An emulator of the outputs sees noise in all of them, so only a poor fit needs one.
    has_few_rows = len(best.row_indices) <= 1.2 * count_terms(best.dim, 2)
    if not lacks_fit and (has_few_rows or best.fit.emulates_outputs):
        return 0
    # A few replicates can agree by chance, and the rest of the noise then looks like a poor fit.
    required = constants.NOISE_REPLICATE_COUNT + lacks_fit * len(best.row_indices) // 16
    if not statistics.noise_std:
        required = 2 if lacks_fit and not has_gradients else 1
    return max(required - len(statistics.replicate_differences), 0)


def plan_replicate(
    model: ModelState, observations: Observations, in_flight: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a replicate (1, D) of one of the best rows, or (0, D) if one is `in_flight`."""
    region, values = model.best_region, model.observations.values
    if model.observations.gradients is None:
        observations = observations._replace(gradients=None)
    scales = compute_input_scales(region.whitening, model.subspace, observations)
    fitted = observations.u[: model.row_count]
    if any(find_replicated_row(point, fitted, scales) is not None for point in in_flight):
        return in_flight[:0]
    rows = region.row_indices[observations.has_gradient[region.row_indices]]
    rows = rows if len(rows) else region.row_indices
    best_rows = rows[np.argsort(-values[rows])[:4]]
    row = rng.choice(best_rows[: max(region.is_typical(values[best_rows]).sum(), 1)])

    point, dim, gradients = observations.u[row], len(scales), observations.gradients
    # A test of the gradients needs a longer step than a measurement of the noise.
    length = REPLICATE_STEP / 10 if gradients is None else REPLICATE_STEP
    sizes = np.minimum(length * scales / np.sqrt(dim), 0.9) * rng.uniform(0.5, 1, dim)
    # The step ascends in each input, so that errors of the gradient add up and do not cancel.
    gradient = np.zeros(dim) if gradients is None else np.nan_to_num(gradients[row])
    step = sizes * np.where(gradient == 0, rng.choice([-1, 1], dim), np.sign(gradient))
    is_outside = model.subspace.is_uniform_input & (np.abs(point + step) > 1)
    return np.where(is_outside, point - step, point + step)[None]


def check_gradients(pair: Observations, scales: np.ndarray, temperature: float) -> bool | None:
    """Return whether the trapezoid rule gives the difference of two values; None if untestable."""
    if pair.gradients is None or not pair.has_gradient.all():
        return None
    step = np.diff(pair.u, axis=0)[0]
    terms = pair.gradients.mean(0) * step
    error = abs(np.diff(pair.values)[0] - terms.sum())
    size = np.linalg.norm(terms) + 0.1 * temperature * np.linalg.norm(step / scales)
    rounding = 2 * np.finfo(np.float32).eps * min(abs(pair.values[0]), 1e3)
    return None if size == 0 else bool(error <= constants.GRADIENT_TOLERANCE * size + rounding)
