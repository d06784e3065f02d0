"""The search for other modes when the outputs oscillate over the prior.

No emulator of few rows predicts such outputs. But each new row then adds a direction to the span
of the earlier ones, and once none does, every mode's outputs lie in that span. A row whose
direction would clearly improve the best fit lies near a better mode, however deep its own value.
"""

from typing import NamedTuple

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.design.space_filling import is_near
from jaxsurr.inference.outputs.fitting import OutputProblem
from jaxsurr.inference.outputs.likelihoods import differentiate_along
from jaxsurr.inference.state import ModelState

_RELATIVE_STEP = 1e-3


class SpanAnalysis(NamedTuple):
    """What the span of the outputs shows.

    Attributes:
        is_oscillating: Whether far more rows added a direction than there are inputs.
        is_growing: Whether a recent row did.
        is_saturated: Whether they span most of the output space, which then shows nothing more.
        scores: (n,), the slope of the log-likelihood along each row's deviation from the mean
            output, in units of its standard deviation under pure noise.
    """

    is_oscillating: bool
    is_growing: bool
    is_saturated: bool
    scores: np.ndarray


def analyze_span(model: ModelState, rows: np.ndarray, problem: OutputProblem) -> SpanAnalysis:
    """Analyze the finite, well separated `rows` (n,), of which the first is the best."""
    observations = model.observations
    assert observations.outputs is not None
    y, input_count = observations.outputs.values[rows], observations.input_count
    nuisance = problem.nuisance_map(observations.u[rows[:1], input_count:])[0]
    deviations = y - np.median(y, axis=0)
    metric = problem.likelihood.fit_metric(y[0], nuisance, np.median(np.abs(deviations), axis=0))
    whitened = metric(deviations)
    whitened /= np.maximum(np.linalg.norm(whitened, axis=1, keepdims=True), 1e-300)
    basis, is_new = whitened[:0], []
    for direction in whitened[np.argsort(rows)]:
        residual = direction - basis @ direction @ basis
        is_new.append((norm := np.linalg.norm(residual)) > constants.MIN_SPAN_RESIDUAL)
        basis = np.vstack([basis, residual / norm]) if is_new[-1] else basis
    is_oscillating = sum(is_new) > constants.OSCILLATING_RANK_FACTOR * (input_count + 1)
    slopes, curvatures = differentiate_along(
        problem.likelihood, y[0], nuisance, _RELATIVE_STEP * deviations
    )
    scores = slopes / np.sqrt(curvatures + 1e-300) * (curvatures > 0)
    is_growing = any(is_new[-constants.SPAN_WINDOW :])
    is_saturated = sum(is_new) > constants.SATURATED_SPAN_FRACTION * whitened.any(axis=0).sum()
    return SpanAnalysis(bool(is_oscillating), is_growing, bool(is_saturated), scores)


def mutate_point(point: np.ndarray, config: InferenceConfig) -> np.ndarray:
    """Return the points (k, D) that differ from the normalized `point` in one input.

    That input moves by half of its prior, modulo the whole, which turns the sign of a phase.
    """
    is_uniform = config.domain.is_uniform
    moved = np.where(is_uniform, point % 2 - 1, -point)
    input_count = len(point) - (config.nuisance_count or 0)
    return config.reset_nuisance(
        np.where(np.eye(len(point), dtype=bool), moved, point)[:input_count]
    )


def select_span_points(
    anticorrelated: np.ndarray, requested: np.ndarray, config: InferenceConfig, is_growing: bool
) -> np.ndarray:
    """Return mutations of the `anticorrelated` points or, while the span grows, design points."""
    for point in anticorrelated[: constants.MAX_MUTATED_ROWS]:
        mutations = config.drop_forbidden(mutate_point(point, config))
        if len(missing := mutations[~is_near(mutations, requested)]):
            return missing
    design = config.make_design("sobol", len(requested) + constants.SPAN_BATCH_SIZE)
    return design[~is_near(design, requested)][: constants.SPAN_BATCH_SIZE * is_growing]
