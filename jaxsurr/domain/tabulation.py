"""Build a `Marginal` from a log-density alone, since many distributions lack a valid quantile."""

from collections.abc import Callable

import numpy as np
from scipy import special

from jaxsurr.domain.marginal import TINY, Marginal, Spline, UnconstrainingTransform

LogDensity = Callable[[np.ndarray], np.ndarray]

_MAX_ABS_U = 30.0  # in standard deviations of u; densities underflow at 38
_TOLERANCE = 1e-9  # of u at the centre; it grows to 1e-6 at _MAX_ABS_U
_MAX_ITERATIONS = 45
_MAX_KNOTS = 8000
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(4)


def tabulate(
    log_density: LogDensity, low: float, high: float, quantiles: np.ndarray, label: str
) -> tuple[Marginal, float]:
    """Integrate the density on bins that are bisected until the spline predicts the midpoints.

    `quantiles` (n,) locate the mass; random draws serve too. Returns the map of the normalised
    density, and the integral of the given one.
    """
    if not (low < high and np.isfinite(quantiles).all() and np.ptp(quantiles) > 0):
        raise ValueError(f"{label} has invalid parameters: it gives no finite, varying draws")
    lower, centre, upper = np.quantile(quantiles, [0.25, 0.5, 0.75])
    transform = UnconstrainingTransform(low, high, float(centre), max(float(upper - lower), TINY))
    initial_knots = transform.forward(quantiles)
    tail_offsets = np.ptp(initial_knots) * np.geomspace(1e-2, 1e6, 60)
    knots = np.unique(
        np.concatenate(
            [initial_knots.min() - tail_offsets, initial_knots, initial_knots.max() + tail_offsets]
        )
    )
    with np.errstate(all="ignore"):
        transformed_density = _transform_density(log_density, transform)
        for _ in range(_MAX_ITERATIONS):
            bisected = np.insert(knots, np.arange(1, len(knots)), (knots[1:] + knots[:-1]) / 2)
            fine, mass = _integrate_density(transformed_density, bisected)
            is_inaccurate = _find_inaccurate_bins(fine)
            if not is_inaccurate.any() or len(knots) > _MAX_KNOTS:
                break
            knots = np.union1d(knots, bisected[1::2][is_inaccurate])
    valid = np.flatnonzero((np.abs(fine.u) <= _MAX_ABS_U) & np.isfinite(fine.slope))
    _, increasing = np.unique(np.maximum.accumulate(fine.u[valid]), return_index=True)
    t, u, slope = (column[valid[increasing]] for column in fine)
    return Marginal(transform, Spline(t, u, np.maximum(slope, 1e-100))), mass


def _transform_density(log_density: LogDensity, transform: UnconstrainingTransform) -> LogDensity:
    """Return the log-density of t, extrapolated as a power law where floats cannot resolve x."""

    def evaluate_density(t: np.ndarray) -> np.ndarray:
        x = transform.inverse(t)
        value = log_density(x) - transform.compute_log_derivative(x)
        return np.where(np.isfinite(value), value, -np.inf)

    bounds = np.array([transform.low, transform.high])
    margin = np.clip(1e-8 * np.abs(bounds), 1e-150, 1e-4 * (bounds[1] - bounds[0]))
    margin = np.minimum(margin, np.maximum(1e-4 * transform.width, 1e-150))
    resolved_limits = np.where(np.isinf(bounds), [-1e150, 1e150], bounds + margin * [1, -1])
    ends = transform.forward(resolved_limits)
    at_ends, within = evaluate_density(np.append(ends, ends + np.array([1, -1]))).reshape(2, 2)
    decay = np.where(np.isfinite(at_ends), within - at_ends, 0.0)

    def extrapolate_density(t: np.ndarray) -> np.ndarray:
        clipped = np.clip(t, *ends)
        return evaluate_density(clipped) - np.where(t < clipped, *decay) * np.abs(t - clipped)

    return extrapolate_density


def _integrate_density(log_density: LogDensity, t: np.ndarray) -> tuple[Spline, float]:
    """Return the spline through the knots `t`, and the total mass. Each tail is summed inwards."""
    half_widths = np.diff(t)[:, None] / 2
    nodes = t[:-1, None] + half_widths * (1 + _NODES)
    at_knots, at_nodes = np.split(log_density(np.append(t, nodes)), [len(t)])
    log_bin_masses = np.logaddexp.reduce(
        at_nodes.reshape(nodes.shape) + np.log(half_widths * _WEIGHTS), axis=1
    )
    below = np.logaddexp.accumulate(np.append(-np.inf, log_bin_masses))
    above = np.logaddexp.accumulate(np.append(-np.inf, log_bin_masses[::-1]))[::-1]
    total = below[-1]
    u = np.sign(above - below) * special.ndtri_exp(np.minimum(below, above) - total)
    slope = np.sqrt(2 * np.pi) * np.exp(at_knots - total + u**2 / 2)
    return Spline(t, u, slope), float(np.exp(total))


def _find_inaccurate_bins(fine: Spline) -> np.ndarray:
    """Mask the bins between even knots of `fine` whose odd knot is interpolated inaccurately."""
    coarse = Spline(*(column[::2] for column in fine))
    error = np.abs(coarse.forward(fine.t[1::2])[0] - fine.u[1::2])
    start, end = coarse.u[:-1], coarse.u[1:]
    tolerance = _TOLERANCE * (1 + np.minimum(start**2, end**2))
    # The midpoint of a symmetric bin is exact at any width, so wide bins are always bisected.
    is_inaccurate = ~(error < tolerance) | (end - start > 0.25)
    # Where a density jumps, the nodes can miss mass that the slope at an end reveals.
    bin_height = np.fmax(
        end - start, np.fmax(coarse.slope[:-1], coarse.slope[1:]) * np.diff(coarse.t)
    )
    return is_inaccurate & (end > -_MAX_ABS_U) & (start < _MAX_ABS_U) & (bin_height > tolerance)
