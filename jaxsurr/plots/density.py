"""A kernel density estimate of two-dimensional draws that respects the boundary of their support.

The support is taken to be the convex hull of the draws, which covers the bounds of a prior and
linear constraints alike. With K a Gaussian kernel, H the histogram and M the indicator of the hull,
the pilot estimate is f₀ = (K * H) / (K * M). Its bias is removed multiplicatively (Jones, Linton
and Nielsen 1995): f = f₀ (K * (H / f₀)) / (K * M). Cross-validation selects the bandwidths.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.spatial import ConvexHull

_GRID_SIZE = 128
_INITIAL_BANDWIDTHS = (1.5, 3.0, 6.0, 12.0)  # in grid cells
_BANDWIDTH_STEP = 1.35
_MIN_DRAW_COUNT = 50
_MIN_RELATIVE_VARIANCE = 1e-10  # Below this, one column is a linear function of the other.
_UNIFORM_WEIGHT = 1e-3  # of a uniform density in the score, which bounds the effect of an outlier


class GridDensity(NamedTuple):
    """A density on a parallelogram of nodes.

    Attributes:
        nodes: (g, g, 2), the coordinates of the nodes.
        values: (g, g), the unnormalised density at the nodes.
        at_draws: (n,), the same at the draws. Its quantiles are the levels of credible regions.
        hull: (k, 2), the vertices of the support.
    """

    nodes: np.ndarray
    values: np.ndarray
    at_draws: np.ndarray
    hull: np.ndarray


def estimate_density(draws: np.ndarray) -> GridDensity | None:
    """Return the density of `draws` (n, 2), or None if they are few or lie on a line."""
    if len(draws) < _MIN_DRAW_COUNT or not np.ptp(draws, axis=0).all():
        return None
    centre, stds = draws.mean(axis=0), draws.std(axis=0)
    standardised = (draws - centre) / stds
    variances, rotation = np.linalg.eigh(np.cov(standardised.T))
    if variances[0] < _MIN_RELATIVE_VARIANCE:
        return None
    # A kernel along the principal axes suits correlated draws, and one along the inputs, modes.
    axes = np.eye(2), rotation
    grids = [_Grid(standardised @ directions) for directions in axes]
    candidates = [_select_bandwidths(grid) for grid in grids]
    best_grid = int(np.argmax([score for _, score in candidates]))
    grid, (bandwidths, _) = grids[best_grid], candidates[best_grid]
    values = grid.smooth_counts(np.sum(grid.fold_counts, axis=0), bandwidths)
    nodes = centre + stds * ((grid.origin + grid.indices * grid.spacing) @ axes[best_grid].T)
    at_draws = grid.interpolate_values(values, slice(None))
    return GridDensity(nodes, values * grid.is_near_hull, at_draws, draws[grid.hull.vertices])


class _Grid:
    """The draws (n, 2) binned on a grid that spans them, in two folds."""

    def __init__(self, draws: np.ndarray) -> None:
        self.origin, self.spacing = draws.min(axis=0), np.ptp(draws, axis=0) / (_GRID_SIZE - 1)
        self.positions = np.clip((draws - self.origin) / self.spacing, 0, _GRID_SIZE - 1)
        self.indices = np.moveaxis(np.indices((_GRID_SIZE, _GRID_SIZE)), 0, -1)
        self.hull = ConvexHull(self.positions)
        normals, offsets = self.hull.equations[:, :2], self.hull.equations[:, 2]
        distances = (self.indices @ normals.T + offsets).max(axis=-1)  # positive outside
        self.mask, self.is_near_hull = np.clip(0.5 - distances, 0, 1), distances < 1.5
        # Contiguous halves are nearly independent even if the draws are autocorrelated.
        self.folds = slice(len(draws) // 2), slice(len(draws) // 2, None)
        cells = np.rint(self.positions).astype(int) @ [_GRID_SIZE, 1]
        self.fold_counts = [
            np.bincount(cells[fold], minlength=self.mask.size).reshape(self.mask.shape)
            for fold in self.folds
        ]

    def smooth_counts(self, counts: np.ndarray, bandwidths: ArrayLike) -> np.ndarray:
        """Return the estimated probability of each cell."""
        offsets = np.arange(_GRID_SIZE) - np.arange(_GRID_SIZE)[:, None]
        left, right = np.exp(
            -np.minimum((offsets / np.reshape(bandwidths, (2, 1, 1))) ** 2 / 2, 100)
        )
        coverage = left @ self.mask @ right
        pilot = left @ counts @ right / coverage
        corrected = pilot * (left @ (counts / pilot) @ right) / coverage
        return corrected / np.sum(corrected * self.mask)

    def interpolate_values(self, values: np.ndarray, rows: slice) -> np.ndarray:
        return ndimage.map_coordinates(values, self.positions[rows].T, order=1)

    def score_bandwidths(self, bandwidths: ArrayLike) -> np.ndarray:
        """Return the log-density of each draw, (n,), as estimated from the other fold."""
        held_out = [
            self.interpolate_values(self.smooth_counts(counts, bandwidths), fold)
            for counts, fold in zip(self.fold_counts[::-1], self.folds, strict=True)
        ]
        probabilities = np.concatenate(held_out) + _UNIFORM_WEIGHT / self.mask.sum()
        return np.log(probabilities / self.spacing.prod())


def _select_bandwidths(grid: _Grid) -> tuple[np.ndarray, float]:
    """Return the bandwidths (2,) and the best score.

    Each axis is widened in turn, while the score is within two standard errors of the best.
    """
    initial = max(_INITIAL_BANDWIDTHS, key=lambda w: grid.score_bandwidths([w, w]).mean())
    bandwidths = np.full(2, initial / _BANDWIDTH_STEP**2)
    best_scores = grid.score_bandwidths(bandwidths)
    axes = deque([0, 1])
    while axes:
        axis = axes.popleft()
        wider = bandwidths * np.where(np.arange(2) == axis, _BANDWIDTH_STEP, 1)
        scores = grid.score_bandwidths(wider)
        losses = best_scores - scores
        if wider[axis] < _GRID_SIZE and losses.mean() <= 2 * losses.std() / np.sqrt(len(losses)):
            bandwidths, best_scores = wider, scores if losses.mean() < 0 else best_scores
            axes.append(axis)
    return bandwidths, best_scores.mean()
