"""Derived parameters: emulated at the posterior draws from the values that the function returned.

A derived parameter that a polynomial of degree two reproduces at every evaluation is that
polynomial. Any other is a multiple of the log-likelihood, usually zero, plus a GP from `fit` that
is trained on the evaluations near the posterior.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxsurr.emulation import Surrogate, fit

# Errors are relative to the derived parameter's posterior standard deviation.
MAX_RELATIVE_ERROR = 0.05
_EXACT_TOLERANCE = 1e-4
_ROUND_OFF = 1e-13
_MIN_FIT_ROWS = 3
_MIN_SPARE_ROWS = 3  # beyond the coefficients of a polynomial, which test it
_NEIGHBOURHOOD_RADIUS = 2.5  # in units of the largest Mahalanobis distance of a draw
_MIN_EXPLAINED_VARIANCE = 0.8
_HOLDOUT_FRACTION = 0.25
_MAX_TRAINING_ROWS = 512
_MAX_UNREDUCED_DIM = 12


class DerivedEmulator(NamedTuple):
    """The emulator of one derived parameter.

    Attributes:
        predict: Maps points (n, d) and their log-likelihoods (n,) to values (n, ...).
        relative_errors: (k,), the expected error at each of the k draws that it was fitted for,
            over the posterior standard deviation; the largest over the elements of an array.
    """

    predict: Callable[[np.ndarray, np.ndarray], np.ndarray]
    relative_errors: np.ndarray

    @property
    def error(self) -> float:
        """The root mean square of `relative_errors`."""
        return float(np.sqrt(np.mean(self.relative_errors**2)))


class _Regression(NamedTuple):
    """A map from points (n, d) to (n, m), and its absolute errors at the draws, (k, m)."""

    predict: Callable[[np.ndarray], np.ndarray]
    errors: np.ndarray


class Neighbourhood:
    """The evaluations x (n, d) in the whitened coordinates of the posterior `draws` (k, d).

    `values` (n,) and `draw_values` (k,) are their log-likelihoods.
    """

    def __init__(
        self, x: np.ndarray, values: np.ndarray, draws: np.ndarray, draw_values: np.ndarray
    ) -> None:
        self.x, self.values, self.draws, self.draw_values = x, values, draws, draw_values
        self._mean, self._stds = draws.mean(axis=0), np.maximum(draws.std(axis=0), 1e-100)
        standardised = (draws - self._mean) / self._stds
        variances, axes = np.linalg.eigh(standardised.T @ standardised / len(draws))
        self._whitening = axes / np.sqrt(np.maximum(variances, 1e-12))
        self.distances = np.linalg.norm(self.whiten(x), axis=1)
        radius = _NEIGHBOURHOOD_RADIUS * np.linalg.norm(self.whiten(draws), axis=1).max()
        self.is_near = self.distances <= radius
        self.min_row_count = 2 * x.shape[1] + 4  # of near rows, for a GP's error to be trusted

    def whiten(self, x: np.ndarray) -> np.ndarray:
        return (x - self._mean) / self._stds @ self._whitening


def fit_derived(neighbourhood: Neighbourhood, column: np.ndarray) -> DerivedEmulator:
    """Emulate one derived parameter from its values (n, ...), which are NaN where missing."""
    shape, y = column.shape[1:], column.reshape(len(column), -1)
    (rows,) = np.nonzero(np.isfinite(y).all(axis=1) & np.isfinite(neighbourhood.values))
    y, slopes = y[rows], np.zeros(y.shape[1])
    regression = _fit_exact_polynomial(neighbourhood, rows, y)
    if regression is None:
        slopes = _regress_on_log_likelihood(neighbourhood, rows, y)
        y = y - np.outer(neighbourhood.values[rows], slopes)
        regression = _fit_exact_polynomial(neighbourhood, rows, y)
    predict_residual, errors = regression or _fit_gp(neighbourhood, rows, y)

    def predict(x: np.ndarray, log_likelihoods: np.ndarray) -> np.ndarray:
        trend = np.outer(np.nan_to_num(log_likelihoods), slopes)
        return (predict_residual(x) + trend).reshape(len(x), *shape)

    at_draws = predict(neighbourhood.draws, neighbourhood.draw_values).reshape(errors.shape)
    with np.errstate(divide="ignore", invalid="ignore"):
        errors = np.where(errors <= _ROUND_OFF * np.abs(at_draws), 0, errors / at_draws.std(axis=0))
    return DerivedEmulator(predict, np.where(np.isnan(errors), np.inf, errors).max(axis=1))


def _regress_on_log_likelihood(
    neighbourhood: Neighbourhood, rows: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """Return the slope (m,) of each column on the log-likelihood, or 0 where it explains little.

    A chi-squared would otherwise be learned a second time, and need as many calls.
    """
    is_near = neighbourhood.is_near[rows]
    rows, y = rows[is_near], y[is_near]
    if len(rows) < neighbourhood.min_row_count:
        return np.zeros(y.shape[1])
    basis = np.column_stack([np.ones(len(rows)), neighbourhood.whiten(neighbourhood.x[rows])])
    columns = np.column_stack([neighbourhood.values[rows], y])
    residuals = columns - basis @ np.linalg.lstsq(basis, columns)[0]
    products, squares = residuals[:, 0] @ residuals[:, 1:], np.sum(residuals**2, axis=0)
    is_explained = products**2 > _MIN_EXPLAINED_VARIANCE * squares[0] * squares[1:]
    return np.where(is_explained, products / (squares[0] or 1.0), 0.0)


def _fit_exact_polynomial(
    neighbourhood: Neighbourhood, rows: np.ndarray, y: np.ndarray
) -> _Regression | None:
    polynomials = (_fit_polynomial(neighbourhood, rows, y, degree) for degree in range(3))
    return next(filter(None, polynomials), None)


def _fit_polynomial(
    neighbourhood: Neighbourhood, rows: np.ndarray, y: np.ndarray, degree: int
) -> _Regression | None:
    """Return the polynomial, if it predicts each row of y (n, m) from the other rows."""
    dim = neighbourhood.x.shape[1]
    if len(rows) < math.comb(dim + degree, degree) + _MIN_SPARE_ROWS:
        return None
    terms = np.array(list(itertools.combinations_with_replacement(range(dim + 1), degree)), int)

    def compute_basis(x: np.ndarray) -> np.ndarray:
        return np.column_stack([np.ones(len(x)), neighbourhood.whiten(x)])[:, terms].prod(axis=-1)

    # The weights make the round-off of a distant row as small as that of a near one.
    weights = (1 + neighbourhood.distances[rows, None]) ** -degree
    origin = y[weights.argmax()]
    basis, offsets = weights * compute_basis(neighbourhood.x[rows]), weights * (y - origin)
    inverse = np.linalg.pinv(basis)
    coefficients, leverages = inverse @ offsets, np.sum(basis * inverse.T, axis=1, keepdims=True)
    if not np.isclose(leverages.sum(), len(terms)) or leverages.max() > 1 - 1e-6:
        return None
    loo_errors = np.abs((basis @ coefficients - offsets) / (1 - leverages)).max(axis=0)
    stds = (compute_basis(neighbourhood.draws) @ coefficients).std(axis=0)
    if not np.all(loo_errors <= _EXACT_TOLERANCE * stds + _ROUND_OFF * np.abs(origin)):
        return None
    errors = np.tile(loo_errors, (len(neighbourhood.draws), 1))
    return _Regression(lambda x: origin + compute_basis(x) @ coefficients, errors)


def _fit_gp(neighbourhood: Neighbourhood, rows: np.ndarray, y: np.ndarray) -> _Regression:
    """Fit the rows near the posterior, or the nearest ones if those are too few."""
    draws, min_row_count = neighbourhood.draws, neighbourhood.min_row_count
    near_count = int(neighbourhood.is_near[rows].sum())
    order = np.argsort(neighbourhood.distances[rows])
    nearest = np.sort(order[: min(max(near_count, min_row_count), _MAX_TRAINING_ROWS)])
    x, y = neighbourhood.x[rows[nearest]], y[nearest]
    errors = np.full((len(draws), y.shape[1]), np.inf if near_count < min_row_count else 0.0)
    if len(x) < _MIN_FIT_ROWS:
        return _Regression(lambda x: np.full((len(x), y.shape[1]), np.nan), errors)
    is_varying = np.ptp(y, axis=0) > 0
    if not is_varying.any():
        return _Regression(lambda x: np.tile(y[0], (len(x), 1)), errors)
    points, scales = np.vstack([x, draws]), y[:, is_varying].std(axis=0)
    scaled = y[:, is_varying] / scales
    fit_rows = functools.partial(
        fit,
        domain=list(zip(points.min(axis=0), points.max(axis=0), strict=True)),
        subspace=None if x.shape[1] <= _MAX_UNREDUCED_DIM else "auto",
    )
    model = fit_rows(x, scaled)

    def predict(x: np.ndarray) -> np.ndarray:
        values = np.tile(y[0], (len(x), 1))
        values[:, is_varying] = np.reshape(model.predict(x), (len(x), -1)) * scales
        return values

    if near_count >= min_row_count:
        # On few rows a GP is overconfident, which its prediction of the latest rows measures.
        split = len(x) - max(int(_HOLDOUT_FRACTION * len(x)), _MIN_FIT_ROWS)
        earlier_model, held_out = fit_rows(x[:split], scaled[:split]), x[split:]
        residuals = (
            np.reshape(earlier_model.predict(held_out), (len(held_out), -1)) - scaled[split:]
        )
        expected = float(np.linalg.norm(_predict_errors(earlier_model, held_out)))
        inflation = max(float(np.linalg.norm(residuals) / max(expected, _ROUND_OFF)), 1.0)
        errors[:, is_varying] = inflation * _predict_errors(model, draws) * scales
    return _Regression(predict, errors)


def _predict_errors(model: Surrogate, x: np.ndarray) -> np.ndarray:
    """Return the standard deviations (n, m), with the noise, which is part of the error here."""
    low, high = np.reshape(np.array(model.interval(x, 0.68)), (2, len(x), -1))
    return (high - low) / 2


def describe_derived_errors(errors: Mapping[str, float]) -> str:
    """Return a message that lists the errors above `MAX_RELATIVE_ERROR`, or "" if there is none."""
    listed = [f"{k!r} ({v:.2g})" for k, v in errors.items() if not v <= MAX_RELATIVE_ERROR]
    return (
        f"derived parameters with an emulator error above {MAX_RELATIVE_ERROR} posterior standard "
        f"deviations: {', '.join(listed)}"
        if listed
        else ""
    )
