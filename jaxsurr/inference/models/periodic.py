"""Periodic inputs, which the models see as an interval that is cut where there is least mass."""

from types import ModuleType
from typing import NamedTuple

import numpy as np
import scipy.special

from jaxsurr.gp import Array
from jaxsurr.gp.hyperparameters import ArrayT
from jaxsurr.inference import constants
from jaxsurr.io.serialization import register_type

_MAX_COORDINATE = 1 - 1e-15
_CUT_GRID = np.linspace(0, 2, 64, endpoint=False)


@register_type("BranchCuts")
class BranchCuts(NamedTuple):
    """A rotation of each periodic input's prior quantile, which leaves the prior unchanged.

    The *phase* of an input is 2 CDF - 1. The rotation subtracts `offsets` from it, modulo 2.

    Attributes:
        is_periodic, is_uniform: (D,), of the normalized inputs.
        offsets: (D,), the distance in phase from the prior's lower bound to the cut.
    """

    is_periodic: np.ndarray
    is_uniform: np.ndarray
    offsets: np.ndarray

    def rotate(self, u: ArrayT, special: ModuleType = scipy.special) -> ArrayT:
        """Map normalized inputs (n, D) to the cut interval. Under jit, pass `jax.scipy.special`."""
        xp = u.__array_namespace__()
        phases = (self._compute_phases(u, special) - self.offsets + 1) % 2 - 1
        normal = special.ndtri((1 + xp.clip(phases, -_MAX_COORDINATE, _MAX_COORDINATE)) / 2)
        return xp.where(self.is_periodic, xp.where(self.is_uniform, phases, normal), u)

    def unrotate(self, rotated: np.ndarray) -> np.ndarray:
        """Invert `rotate`."""
        return self._replace(offsets=-self.offsets).rotate(rotated)

    def compute_slopes(self, u: np.ndarray) -> np.ndarray:
        """Return the derivatives (n, D) of `u` with respect to its rotation."""
        return np.exp(np.where(self.is_uniform, 0.0, (u**2 - self.rotate(u) ** 2) / 2))

    def move_from_mass(self, u: np.ndarray, weights: np.ndarray) -> "BranchCuts":
        """Return cuts that avoid the points `u` (n, D) with `weights` (n,); `self` if these do.

        A cut moves to the minimum of a von Mises kernel density estimate, if that is much lower.
        """
        offsets, phases = self.offsets.copy(), self._compute_phases(u)
        for index in np.flatnonzero(self.is_periodic):
            candidates = offsets[index] + _CUT_GRID
            cosines = np.cos(np.pi * (phases[:, index, None] + 1 - candidates))
            densities = weights @ np.exp(constants.CUT_KERNEL_CONCENTRATION * cosines)
            negligible = constants.NEGLIGIBLE_CUT_DENSITY * densities.mean()
            if densities[0] > constants.MAX_CUT_DENSITY_RATIO * densities.min() + negligible:
                offsets[index] = candidates[densities.argmin()] % 2
        return self if np.array_equal(offsets, self.offsets) else self._replace(offsets=offsets)

    def _compute_phases(self, u: Array, special: ModuleType = scipy.special) -> Array:
        return u.__array_namespace__().where(self.is_uniform, u, special.erf(u / np.sqrt(2)))
