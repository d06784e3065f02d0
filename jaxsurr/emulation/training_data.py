"""What an emulator is fitted to: the validated data and the user's options."""

from typing import NamedTuple

import numpy as np

from jaxsurr.gp import Kernel
from jaxsurr.io.serialization import register_type
from jaxsurr.subspace import ActiveSubspace

MAX_ROWS = 20_480  # Two matrices of the covariance's size then take 6.7 GB.


@register_type("FitConfig")
class FitConfig(NamedTuple):
    """The keywords of `fit`, validated."""

    subspace: str | ActiveSubspace | None = "auto"
    dim: int | None = None
    kernel: Kernel | None = None
    objective: str = "marginal_likelihood"
    noise: np.ndarray | None = None  # (m,), standard deviations in the units of y
    output_transform: str | None = "auto"


@register_type("TrainingData")
class TrainingData(NamedTuple):
    """Data in encoded inputs, for one output or for m. A missing gradient is NaN."""

    u: np.ndarray  # (n, D)
    y: np.ndarray  # (n,) or (n, m)
    gradients: np.ndarray | None  # (n, D) or (n, m, D)

    def take(self, index: slice | np.ndarray) -> "TrainingData":
        gradients = None if self.gradients is None else self.gradients[index]
        return TrainingData(self.u[index], self.y[index], gradients)

    def append(self, other: "TrainingData") -> "TrainingData":
        """Return these rows followed by `other`'s. Either may lack gradients."""
        u, y = np.concatenate([self.u, other.u]), np.concatenate([self.y, other.y])
        if self.gradients is None and other.gradients is None:
            return TrainingData(u, y, None)
        gradients = [
            np.full((*part.y.shape, u.shape[1]), np.nan)
            if part.gradients is None
            else part.gradients
            for part in (self, other)
        ]
        return TrainingData(u, y, np.concatenate(gradients))

    @property
    def has_gradient(self) -> np.ndarray:
        if self.gradients is None:
            return np.zeros(len(self.y), bool)
        return np.isfinite(self.gradients).reshape(len(self.y), -1).all(axis=1)

    def shuffle_unique_rows(self) -> "TrainingData":
        """Shuffle, so that the first rows are a random subset, but put rows with gradients first.

        Exact duplicates are dropped: they add no information, and bias leave-one-out errors.
        """
        _, distinct = np.unique(np.column_stack([self.u, self.y]), axis=0, return_index=True)
        order = np.random.default_rng(0).permutation(np.sort(distinct))
        rows = self.take(order[np.argsort(~self.has_gradient[order], kind="stable")])
        return rows if rows.has_gradient.any() else rows._replace(gradients=None)


def compute_output_scales(y: np.ndarray) -> np.ndarray:
    """Return each column's standard deviation, and 1 for one that is constant up to rounding."""
    std = y.std(axis=0)
    return np.where(std > 1e-14 * np.abs(y).max(axis=0), std, 1.0)
