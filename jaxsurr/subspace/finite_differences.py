"""Forward differences with a step that suits the function's noise (Moré and Wild 2011, 2012)."""

import math
import warnings
from collections.abc import Generator
from typing import TypeVar

import numpy as np

from jaxsurr.evaluation import EvaluationError

T = TypeVar("T")
# Yields normalised points (n, D) and is sent their values (n,), with NaN for a failure.
Plan = Generator[np.ndarray, np.ndarray, T]

_PILOT_SAMPLE_COUNT = 6  # samples whose values estimate the output's scale
_NOISE_CALL_COUNT, _NOISE_POINT_SPACING, _NOISE_TERM_COUNT = 7, 1e-3, 4
_STEP_RANGE = (2e-8, 0.05)
_MAX_RETRIES = 2  # for a neighbour that failed
_WARNING_ERROR, _MAX_ERROR = 0.01, 0.1  # relative errors of a gradient
_ADVICE = (
    "jaxsurr.fit(x, y) and jaxsurr.emulate(f, domain) learn the subspace from values alone, "
    "and give it as model.subspace"
)


def count_affordable_samples(shape: tuple[int, ...], max_calls: int | None) -> int:
    """Return how many of the (n, D) samples `max_calls` covers, and warn of their cost."""
    requested_count, dim = shape
    count = (
        requested_count
        if max_calls is None
        else min(requested_count, (max_calls - _NOISE_CALL_COUNT) // (dim + 1))
    )
    if count < 1:
        raise ValueError(
            f"max_calls={max_calls} is too few: one gradient by finite differences takes "
            f"{dim + 1 + _NOISE_CALL_COUNT} calls. {_ADVICE}"
        )
    suffix = f", all that max_calls={max_calls} allows" if count < requested_count else ""
    warnings.warn(
        f"the function gives no gradient, so finite differences will take "
        f"{count * (dim + 1) + _NOISE_CALL_COUNT} calls for {count} samples{suffix}",
        stacklevel=2,
    )
    return count


def differentiate(design: np.ndarray) -> Plan[tuple[np.ndarray, np.ndarray]]:
    """Returns the values (n,) and the normalised gradients (n, D) at the design's points."""
    pilot_values = yield design[:_PILOT_SAMPLE_COUNT]
    if np.isfinite(pilot_values).sum() < 2:
        pilot_values = yield design
    step = yield from _choose_step(design, pilot_values)
    values = yield design
    gradients = np.full(design.shape, np.nan)
    for attempt in range(1 + _MAX_RETRIES):
        rows, axes = np.nonzero(~np.isfinite(gradients) & np.isfinite(values)[:, None])
        # Steps towards the centre stay inside the domain.
        steps = np.where(design[rows, axes] > 0, -step, step) * 0.9**attempt
        neighbours = design[rows]
        neighbours[np.arange(len(rows)), axes] += steps
        gradients[rows, axes] = ((yield neighbours) - values[rows]) / steps
    return values, gradients


def _choose_step(design: np.ndarray, values: np.ndarray) -> Plan[float]:
    """Balances noise against curvature, and raises if every step gives too large an error."""
    finite = np.flatnonzero(np.isfinite(values))
    if not len(finite):
        return _STEP_RANGE[0]
    # The most unusual value is the least likely to lie on a plateau.
    row = finite[np.abs(values[finite] - np.median(values[finite])).argmax()]
    dim = design.shape[1]
    direction = np.where(design[row] > 0, -1, 1) * np.linspace(1, 0.5, dim) / np.sqrt(dim)
    distances = _NOISE_POINT_SPACING * np.arange(1 + _NOISE_CALL_COUNT)
    line = yield design[row] + distances[:, None] * direction
    is_finite = np.isfinite(line)
    noise = _estimate_noise(distances[is_finite], line[is_finite], values[finite])

    scale = values[finite].std() or abs(values[row]) or 1.0
    step = float(np.clip(2 * np.sqrt(noise / scale), *_STEP_RANGE))
    error = np.sqrt(dim) * noise / (step * scale)
    description = (
        f"the function's noise or rounding, about {noise:.1g} beside a scale of {scale:.2g}, "
        f"would put an error of about {error:.0%} into finite differences"
    )
    if error > _MAX_ERROR:
        raise EvaluationError(f"{description}, and so dominates them. {_ADVICE}")
    if error > _WARNING_ERROR:
        warnings.warn(f"{description}. {_ADVICE}", stacklevel=2)
    return step


def _estimate_noise(distances: np.ndarray, line: np.ndarray, pilot_values: np.ndarray) -> float:
    """Return the residual standard deviation of the values on a line about a polynomial."""
    levels = np.unique(pilot_values)
    if not np.ptp(line) and len(levels) > 1:  # rounding hides every change along the line
        return np.diff(levels).min() / math.sqrt(12)
    degrees_of_freedom = len(line) - _NOISE_TERM_COUNT
    if degrees_of_freedom < 1:
        return 0.0
    differences = line - line[0]
    residuals = differences - np.polynomial.Polynomial.fit(
        distances, differences, _NOISE_TERM_COUNT - 1
    )(distances)
    return math.sqrt(residuals @ residuals / degrees_of_freedom)
