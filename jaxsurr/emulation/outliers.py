"""Finds gross outliers: isolated rows, such as a run that diverged, that would distort a fit."""

from collections.abc import Callable

import numpy as np

from jaxsurr.emulation.calibration import Ensemble
from jaxsurr.emulation.component import Component
from jaxsurr.emulation.training_data import TrainingData
from jaxsurr.gp import Array
from jaxsurr.prediction import map_in_chunks
from jaxsurr.runtime.compilation import compile_function

_ROWS_PER_OUTLIER = 40  # At most one row in so many is an outlier.
_SUSPECT_RATIO = 8.0  # A held-out residual over the RMS of the others, that is worth a refit.
_OUTLIER_RATIO = 20.0  # The same after the refit, and over the predictive standard deviation.
_MIN_GAIN = 1.25  # The factor by which the other rows' held-out error must fall.


def remove_outliers(
    ensemble: Ensemble, rows: TrainingData, refit: Callable[[TrainingData], Ensemble]
) -> Ensemble:
    """Return the ensemble of the other rows if a few are gross outliers, and else `ensemble`.

    An outlier is far from what the other rows predict, by at least two standard deviations of y,
    and makes their own predictions worse. A narrow feature of the function that several rows share
    fails the second condition. The returned error still includes the outliers' residuals.

    Args:
        ensemble: The fit to all `rows`, each of which was held out once, in order.
        refit: Fits a subset of the rows.
    """
    squares = ensemble.residuals**2
    order = np.argsort(-squares)
    max_count = len(order) // _ROWS_PER_OUTLIER
    suspects = order[:max_count]
    threshold = max(_SUSPECT_RATIO**2 * squares[order[max_count:]].mean(), 4 * rows.y.var())
    suspects = suspects[squares[suspects] > threshold]
    if not len(suspects) or np.isfinite(ensemble.component.bounds).any():
        return ensemble
    # The neighbours of an outlier have large residuals too, but much smaller than its own.
    suspects = suspects[squares[suspects] > squares[suspects[0]] / 9]
    kept = np.setdiff1d(np.arange(len(order)), suspects)
    robust = refit(rows.take(kept))
    component = robust.component
    if component.error * _MIN_GAIN > np.sqrt(squares[kept].mean()):
        return ensemble
    low, median, high = map_in_chunks(predict_band, component.strip_data(), rows.u[suspects]).T
    residuals = rows.y[suspects] - median
    scales = np.maximum(np.where(residuals > 0, high - median, median - low), component.error)
    if (np.abs(residuals) < _OUTLIER_RATIO * scales).any():
        return ensemble
    error = np.sqrt((len(kept) * component.error**2 + residuals @ residuals) / len(order))
    component = component._replace(error=float(error), outliers=rows.u[suspects])
    return Ensemble(component, kept[robust.rows], robust.residuals)


@compile_function()
def predict_band(component: Component, u: Array) -> Array:
    """Return the quantiles (n, 3) of an observation at normal scores -1, 0 and 1."""
    return (component.predict(u) + component.predict_offsets(u, np.c_[[-1.0, 0.0, 1.0]], 1.0)).T
