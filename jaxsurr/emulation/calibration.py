"""Weights the candidate GPs and calibrates their intervals, from held-out predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import optimize, special

from jaxsurr.emulation.component import TINY, Component, LatentNormal, combine_quantiles
from jaxsurr.emulation.holdout import HeldOut
from jaxsurr.emulation.member import Member
from jaxsurr.subspace import count_components

_BOOTSTRAP_COUNT = 48
_MIN_WEIGHT = 0.06
_MIN_FREEDOM = 1.25
_MAX_SCORE = 1e6  # Standardised residuals are found by bisection of their logarithm, up to this.
_PRIOR_ROW_COUNT = 30  # The weight, in rows, of the GP's own intervals against narrower ones.
_MIN_TIED_ROWS, _MIN_TIED_FRACTION = 4, 0.1


class Candidate(NamedTuple):
    """A GP with its held-out predictions. Candidates are compared on the same rows."""

    member: Member
    held_out: HeldOut

    @property
    def normal(self) -> LatentNormal:
        return LatentNormal(self.member.process.model.outputs, *self.held_out[1:])

    @property
    def actual(self) -> np.ndarray:
        return np.asarray(self.member.data.y)[self.held_out.rows]

    @property
    def residuals(self) -> np.ndarray:
        """(h,), in the units of y."""
        residuals = self.actual - np.asarray(self.normal.transform.inverse(self.held_out.mean))
        return np.where(np.isfinite(residuals), residuals, 1e6 * np.abs(self.actual).max())

    @property
    def error(self) -> float:
        return float(np.sqrt(np.mean(self.residuals**2)))

    @property
    def log_score(self) -> float:
        """The mean held-out log density of y, less a constant, with the variances rescaled."""
        transform, mean, std = self.normal
        latent = transform(self.actual)
        stds = transform.inverse(latent + 1e-3 * std) - transform.inverse(latent - 1e-3 * std)
        mean_square = np.mean(((latent - mean) / std) ** 2)
        return float(-np.mean(np.log(stds + TINY)) - 0.5 * np.log(mean_square + TINY))


class Ensemble(NamedTuple):
    """A component, with its residuals (h,) at the held-out `rows` (h,), in the units of y."""

    component: Component
    rows: np.ndarray
    residuals: np.ndarray


def compute_stacking_weights(candidates: Sequence[Candidate], max_count: int) -> np.ndarray:
    """Return weights on the simplex that minimise the held-out squared error in the units of y.

    The minimiser is averaged over a Bayesian bootstrap of the rows, which keeps it from
    overfitting them. At most `max_count` weights are positive.
    """
    residuals = np.column_stack([_winsorise_residuals(each) for each in candidates])
    errors = np.sqrt(np.mean(residuals**2, axis=0))
    best = np.eye(len(errors))[errors.argmin()]
    if len(errors) == 1 or max_count == 1 or not errors.min() > 0:
        return best
    residuals /= errors.min()
    target, weights = np.append(np.zeros(len(residuals)), 1.0), np.zeros(len(errors))
    for draw in np.random.default_rng(0).dirichlet(np.ones(len(residuals)), _BOOTSTRAP_COUNT):
        # Rescaled to sum to one, this solves the problem on the simplex exactly.
        matrix = np.vstack([residuals * np.sqrt(draw)[:, None], np.ones(len(errors))])
        solution = optimize.nnls(matrix, target, maxiter=1000)[0]
        weights += solution / solution.sum() / _BOOTSTRAP_COUNT
    weights[np.argsort(-weights)[max_count:]] = 0.0
    weights[weights < _MIN_WEIGHT] = 0.0
    return weights / weights.sum()


def calibrate_ensemble(
    candidates: Sequence[Candidate], weights: np.ndarray, cluster_count: int | None = None
) -> Ensemble:
    """Return the weighted candidates as a component whose intervals fit the held-out errors.

    If the rows form clusters, their number counts as the number of independent errors.
    """
    members = tuple(candidate.member for candidate in candidates)
    normals, actual = [each.normal for each in candidates], candidates[0].actual
    bounds = _find_saturation(members[0])
    median = np.asarray(combine_quantiles(normals, weights, np.ones((1, 1)))[0])
    residuals = np.nan_to_num(actual - np.clip(median, *bounds))
    is_saturated = np.isin(actual, bounds) & (residuals == 0)
    scores = _standardise(normals, weights, residuals)[~is_saturated | is_saturated.all()]

    count = cluster_count or len(np.unique(candidates[0].held_out.rows))
    tail = np.quantile(scores, 0.95, method="weibull") / special.ndtri(0.975)
    ratio = max(np.mean(np.minimum(scores, 4 * tail) ** 2), tail**2)
    is_noise_stated = normals[0].transform.known_noise > 0  # Stated noise is never shrunk.
    prior_weight = 1.0 if is_noise_stated else _PRIOR_ROW_COUNT / (count + _PRIOR_ROW_COUNT)
    ratio += max(1 - ratio, 0) * prior_weight
    widening = _compute_widening(members[int(weights.argmax())], count)
    calibration, error = np.sqrt(ratio) * widening, np.sqrt(np.mean(residuals**2))
    component = Component(members, weights, float(calibration), float(error), bounds)
    return Ensemble(component, candidates[0].held_out.rows, residuals)


def _compute_widening(member: Member, count: int) -> float:
    """Return Student's t over the normal 97.5% quantile, for a scale from `count` rows."""
    # Held-out residuals are correlated, and a tail quantile is inefficient: four rows count as one.
    freedom = max((count - min(member.effective_dim, count / 2)) / 4, 2.0)
    if not member.spec.derivative_count:
        # With about as many rows as coefficients, the linear trend can fit them by chance.
        relevant = count_components(np.exp(2 * member.projection.log_relevance), 0.99)
        spare_count = abs(count - 1 - min(relevant, member.spec.trend_widths[0]))
        freedom = min(freedom, max(spare_count, _MIN_FREEDOM))
    return float(special.stdtrit(freedom, 0.975) / special.ndtri(0.975))


def _winsorise_residuals(candidate: Candidate) -> np.ndarray:
    """Clip the largest 2% of the residuals (h,), so that one row does not decide the weights.

    A candidate whose RMS error is comparable to the standard deviation of y is not excused.
    """
    residuals = candidate.residuals
    if candidate.error > candidate.actual.std() / 2:
        return residuals
    limit = np.quantile(np.abs(residuals), 0.98, method="lower")
    return np.clip(residuals, -limit, limit)


def _standardise(
    normals: Sequence[LatentNormal], weights: np.ndarray, residuals: np.ndarray
) -> np.ndarray:
    """Return the |normal score| (h,) at which the ensemble's quantile equals each residual."""
    low, high = np.multiply.outer([-1, 1], np.full(len(residuals), np.log(_MAX_SCORE)))
    for _ in range(16):
        middle = (low + high) / 2
        offsets = combine_quantiles(normals, weights, np.sign(residuals) * np.exp(middle)[None])[1]
        is_covered = np.abs(offsets[0]) >= np.abs(residuals)
        low, high = np.where(is_covered, low, middle), np.where(is_covered, middle, high)
    return np.exp(high)


def _find_saturation(member: Member) -> np.ndarray:
    """Return the extremes (2,) of y that many rows share, or infinities.

    Ties on a grid may come from a symmetry, so the tied rows must differ in each coordinate.
    """
    x, y = (np.asarray(part)[member.data.mask] for part in member.data[:2])
    bounds = np.array([-np.inf, np.inf])
    for index, extreme in enumerate([y.min(), y.max()]):
        tied = x[y == extreme]
        is_common = max(_MIN_TIED_ROWS, _MIN_TIED_FRACTION * len(y)) <= len(tied) < len(y)
        if is_common and all(
            len(np.unique(part)) > 0.75 * len(tied) or len(np.unique(column)) <= 2
            for part, column in zip(tied.T, x.T, strict=True)
        ):
            bounds[index] = extreme
    return bounds
