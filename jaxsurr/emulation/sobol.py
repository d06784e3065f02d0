"""Sobol sensitivity indices of an emulator, by pick-freeze estimators."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from jaxsurr.domain import as_domain
from jaxsurr.emulation.input_space import InputSpace
from jaxsurr.emulation.predictor import Predictor, draw_samples, predict_median

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BASE_COUNT, _REPLICATE_COUNT = 2048, 8  # Rows of each scrambled Sobol design, and designs.
_JOINT_COUNT, _DRAW_COUNT = 128, 256  # Rows on which the emulator is sampled, and draws.


@dataclass(frozen=True, eq=False, repr=False)
class SobolIndices:
    """Fractions of the output's variance, by input name. Each is a float, or (m,) for m outputs.

    Attributes:
        first_order: Var E[y | x_j] / Var y, the effect of the input alone.
        total: E Var[y | all but x_j] / Var y, which includes its interactions.
        first_order_interval, total_interval: (low, high), with probability `level`.
        output_names: The names of the outputs, or None.
    """

    first_order: dict[str, Any]
    total: dict[str, Any]
    first_order_interval: dict[str, tuple[Any, Any]]
    total_interval: dict[str, tuple[Any, Any]]
    level: float
    output_names: tuple[str, ...] | None = None

    def __repr__(self) -> str:
        entries = (
            f"{name!r}: {np.round(first, 3)} / {np.round(self.total[name], 3)}"
            for name, first in self.first_order.items()
        )
        return f"SobolIndices(first order / total: {', '.join(entries)})"

    def plot(self) -> "Figure":
        """Plot both indices of each input with their intervals, in a panel for each output."""
        from jaxsurr.plots.sobol import plot_sobol_indices

        count = len(self.total)
        estimates = np.reshape([*self.first_order.values(), *self.total.values()], (2, count, -1))
        intervals = [*self.first_order_interval.values(), *self.total_interval.values()]
        ends = np.reshape(intervals, (2, count, 2, -1))
        return plot_sobol_indices(list(self.total), estimates, ends, self.output_names, self.level)


def estimate_sobol_indices(
    predictor: Predictor,
    inputs: InputSpace,
    output_names: tuple[str, ...] | None,
    level: float,
    seed: int,
) -> SobolIndices:
    """Return the indices of the emulator's median, with intervals.

    The sampling error comes from independent scramblings of the design. The emulator's error is
    the change in each index between the median and joint draws, on a smaller design.
    """
    domain = inputs.domain
    if np.count_nonzero(np.tril(domain.factor, -1)):
        names = [domain.names[index] for index in domain.correlated]
        raise ValueError(f"sobol_indices needs independent inputs, but {names} are correlated")
    rng = np.random.default_rng(seed)

    def predict(points: np.ndarray) -> np.ndarray:
        return np.asarray(predictor.map_points(predict_median, points))

    replicates = []
    for _ in range(_REPLICATE_COUNT):
        a, b = _draw_pair(inputs, _BASE_COUNT, rng)
        y_a, y_b = predict(a), predict(b)
        replicates.append([_estimate(y_a, y_b, predict(mixed)) for mixed in _mix_columns(a, b)])
    estimates = np.mean(replicates, axis=0)  # (D, 2, m)
    standard_errors = np.std(replicates, axis=0, ddof=1) / np.sqrt(_REPLICATE_COUNT)
    sampling_error = special.stdtrit(_REPLICATE_COUNT - 1, (1 + level) / 2) * standard_errors

    a, b = _draw_pair(inputs, _JOINT_COUNT, rng)
    shifts = []
    for mixed in _mix_columns(a, b):
        points = np.vstack([a, b, mixed])
        draw_seed = int(rng.integers(2**63))
        draws = np.asarray(draw_samples.jitted(True)(predictor, points, draw_seed, _DRAW_COUNT))
        drawn = _estimate(*np.split(draws, 3, axis=1))
        shift = drawn - _estimate(*np.split(predict(points), 3))[:, None]
        shifts.append(np.quantile(shift, [(1 - level) / 2, (1 + level) / 2], axis=1))
    lowest, highest = np.swapaxes(shifts, 0, 1)
    low = estimates - np.hypot(np.minimum(lowest, 0), sampling_error)
    high = estimates + np.hypot(np.maximum(highest, 0), sampling_error)

    def by_name(values: np.ndarray) -> dict[str, Any]:
        rows = np.clip(values, 0.0, 1.0)
        entries = rows if predictor.output_shape else rows[:, 0].tolist()
        return dict(zip(domain.names, entries, strict=True))

    def pair_by_name(kind: int) -> dict[str, tuple[Any, Any]]:
        lows, highs = by_name(low[:, kind]), by_name(high[:, kind])
        return {name: (lows[name], highs[name]) for name in domain.names}

    first_order, total = by_name(estimates[:, 0]), by_name(estimates[:, 1])
    return SobolIndices(first_order, total, pair_by_name(0), pair_by_name(1), level, output_names)


def _draw_pair(inputs: InputSpace, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return two independent samples (count, D) of numeric points, from one Sobol design."""
    domain = inputs.domain
    box = as_domain([(-1, 1)] * (2 * domain.dim), "domain")
    halves = np.hsplit(box.make_design("sobol", count, int(rng.integers(2**63))), 2)
    return [
        inputs.make_points(np.where(domain.is_uniform, half, special.ndtri((1 + half) / 2)))
        for half in halves
    ]


def _mix_columns(a: np.ndarray, b: np.ndarray) -> Iterator[np.ndarray]:
    """Yield `a` with each column in turn taken from `b`."""
    for is_replaced in np.eye(a.shape[1], dtype=bool):
        yield np.where(is_replaced, b, a)


def _estimate(y_a: np.ndarray, y_b: np.ndarray, y_mixed: np.ndarray) -> np.ndarray:
    """Return the first-order and the total index (2, ..., m), from outputs (..., n, m).

    The estimators are those of Saltelli et al. (2010) and Jansen (1999).
    """
    both = np.concatenate([y_a, y_b], axis=-2)
    mean, variance = both.mean(axis=-2, keepdims=True), both.var(axis=-2)
    first_order = np.mean((y_b - mean) * (y_mixed - y_a), axis=-2)
    total = np.mean((y_mixed - y_a) ** 2, axis=-2) / 2
    is_constant = variance <= (1e-10 * mean[..., 0, :]) ** 2
    return np.array([first_order, total]) / np.where(is_constant, np.inf, variance)
