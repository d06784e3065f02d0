"""The evaluations as the models see them: normalized, with sentinel values replaced by -inf."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.io.serialization import register_type


@register_type("OutputRows")
@dataclass(frozen=True)
class OutputRows:
    """A simulator's outputs (n, m) and any Jacobians (n, m, D), indexed by row.

    The last `nuisance_count` coordinates of the observations are not inputs of the simulator.
    """

    values: np.ndarray
    jacobians: np.ndarray | None
    nuisance_count: int

    def __getitem__(self, rows: np.ndarray | slice) -> "OutputRows":
        jacobians = None if self.jacobians is None else self.jacobians[rows]
        return replace(self, values=self.values[rows], jacobians=jacobians)


@register_type("Observations")
class Observations(NamedTuple):
    """Evaluated points.

    Attributes:
        u: (n, D), normalized inputs, or their coordinates in a subspace.
        values: (n,), log-likelihoods; NaN for a failed call, and -inf for a likelihood of zero.
        gradients: (n, D), with respect to `u`; NaN where missing, and None if all are.
        outputs: What the log-likelihoods were computed from, in a calibration.
    """

    u: np.ndarray
    values: np.ndarray
    gradients: np.ndarray | None
    outputs: OutputRows | None = None

    @property
    def nuisance_count(self) -> int:
        return 0 if self.outputs is None else self.outputs.nuisance_count

    @property
    def input_count(self) -> int:
        return self.u.shape[1] - self.nuisance_count

    @property
    def is_finite(self) -> np.ndarray:
        return np.isfinite(self.values)

    @property
    def is_failed(self) -> np.ndarray:
        return np.isnan(self.values)

    @property
    def has_gradient(self) -> np.ndarray:
        if self.gradients is None:
            return np.zeros(len(self.values), bool)
        return self.is_finite & np.isfinite(self.gradients).all(1)

    def select_rows(self, rows: np.ndarray | slice) -> "Observations":
        columns: list[Any] = [None if column is None else column[rows] for column in self]
        return Observations(*columns)

    def censor_below(self, depth: float) -> "Observations":
        """Return a copy with -inf for each value more than `depth` below the best one."""
        if not self.is_finite.any():
            return self
        threshold = self.values[self.is_finite].max() - depth
        return self._replace(values=np.where(self.values < threshold, -np.inf, self.values))


def replace_sentinels(x: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `values` (n,) at `x` (n, D), with -inf for huge negatives and repeated deep values."""
    values = np.where(values < constants.SENTINEL_THRESHOLD, -np.inf, values)
    distinct_rows = np.unique(np.column_stack([values, x])[np.isfinite(values)], axis=0)
    levels, counts = np.unique(distinct_rows[:, 0], return_counts=True)
    if not len(levels):
        return values
    is_deep = levels < levels[-1] - constants.SENTINEL_MIN_DEPTH
    is_sentinel = is_deep & (counts >= constants.SENTINEL_MIN_REPEATS)
    is_sentinel |= (levels <= constants.REPEATED_SENTINEL_THRESHOLD) & (counts > 1)
    return np.where(np.isin(values, levels[is_sentinel]), -np.inf, values)
