"""Cross-validation that refits everything, the subspace included, without each fold."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsurr import validation
from jaxsurr.emulation.training_data import compute_output_scales

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False, repr=False)
class CrossValidation:
    """Predictions of each row by a model that never saw it. Arrays are (n,) or (n, m).

    The summaries are floats, or have shape (m,) for several outputs.
    """

    actual: np.ndarray
    predicted: np.ndarray
    low: np.ndarray
    high: np.ndarray
    level: float

    @property
    def rmse(self) -> Any:
        """The root mean square error, in the units of y."""
        return np.sqrt(np.mean((self.predicted - self.actual) ** 2, axis=0))

    @property
    def error(self) -> Any:
        """The RMSE over the standard deviation of y: 1 is no better than the mean."""
        return self.rmse / compute_output_scales(self.actual)

    @property
    def r2(self) -> Any:
        return 1 - self.error**2

    @property
    def coverage(self) -> Any:
        """The fraction of rows inside their interval, which should be near `level`."""
        return np.mean((self.low <= self.actual) & (self.actual <= self.high), axis=0)

    def __repr__(self) -> str:
        return (
            f"CrossValidation({len(self.actual)} rows, relative error {np.mean(self.error):.3g}, "
            f"{np.mean(self.coverage):.0%} inside their {self.level:.0%} intervals)"
        )

    def plot(self) -> "Figure":
        """Predicted against actual."""
        from scipy.special import ndtri

        from jaxsurr.plots.diagnostics import plot_predictions

        std = (self.high - self.low) / (2 * ndtri((1 + self.level) / 2))
        return plot_predictions(self.predicted, self.actual, std)


def assign_folds(u: np.ndarray, folds: int | str, seed: int) -> np.ndarray:
    """Return each row's fold (n,). Replicates share a fold, so that none leaks into another."""
    points, groups = np.unique(u, axis=0, return_inverse=True)
    if isinstance(folds, str):
        validation.validate_option(folds, "folds", ("loo",))
        count = len(points)
    else:
        count = validation.validate_integer(folds, "folds", minimum=2)
    if len(points) < 2:
        raise ValueError("cross-validation needs at least two distinct rows")
    return (
        np.random.default_rng(validation.validate_seed(seed)).permutation(len(points))[groups]
        % count
    )
