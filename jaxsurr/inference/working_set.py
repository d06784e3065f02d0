"""Selects the informative rows from more than a GP can fit, such as those of a Markov chain."""

import numpy as np

from jaxsurr.gp import count_terms
from jaxsurr.inference import constants
from jaxsurr.inference.models.whitening import compute_typical_depth, make_whitening
from jaxsurr.inference.observations import Observations

# Finite rows are stratified by their depth, in typical depths. The last fraction is non-finite.
_STRATUM_DEPTHS = np.array([0.5, 1.0, 5.0, np.inf])
_STRATUM_FRACTIONS = np.array([3, 2, 1, 1, 1]) / 8
_BOUNDARY_CANDIDATE_FACTOR = 8  # Non-finite rows nearest to the mass, for each selected one.
_MAX_CANDIDATE_VALUES = 2**21  # Rows times inputs in a stratum, which is thinned beyond this.


def compute_working_set_size(observations: Observations) -> int:
    """Return how many rows of a backlog are fitted. Values alone must determine a quadratic."""
    required = 2 * count_terms(observations.u.shape[1], 2) if observations.gradients is None else 0
    return int(np.clip(required, constants.MAX_BACKLOG_ROWS, constants.MAX_REGION_ROWS))


def select_informative_rows(observations: Observations, count: int) -> np.ndarray:
    """Return the ascending indices of at most `count` rows, in time linear in the number of rows.

    Each stratum of depth contributes its best row and a farthest-point subset (Gonzalez 1985), in
    the whitened coordinates of the high rows. So do the non-finite rows nearest to those.
    """
    u, values, is_finite = observations.u, observations.values, observations.is_finite
    if len(u) <= count:
        return np.arange(len(u))
    if not is_finite.any():
        return np.sort(_select_farthest(u, _thin(np.arange(len(u)), u), count))
    ranking = np.flatnonzero(is_finite)[np.argsort(-values[is_finite], kind="stable")]
    depths = values[ranking[0]] - values[ranking]
    depths /= compute_typical_depth(min(u.shape[1], constants.MAX_SUBSPACE_RANK))
    quotas = (count * _STRATUM_FRACTIONS).astype(int)
    # Where few rows are high, the next best take their place.
    ends = np.maximum(np.searchsorted(depths, _STRATUM_DEPTHS), np.cumsum(quotas[:-1]))
    high = u[_thin(ranking[: ends[1]], u)]
    offsets = high - high.mean(0)
    covariance = offsets.T @ offsets / len(high)
    covariance += np.diag(np.diag(covariance) * u.shape[1] / len(high) ** 2 + 1e-20)
    z = (u - high.mean(0)) @ make_whitening(high.mean(0), covariance).matrix

    nonfinite = np.flatnonzero(~is_finite)
    nonfinite = nonfinite[np.argsort((z[nonfinite] ** 2).sum(1), kind="stable")]
    strata = [*np.split(ranking, ends[:-1]), nonfinite[: _BOUNDARY_CANDIDATE_FACTOR * quotas[-1]]]
    selected: list[int] = []
    # A stratum's unused quota passes to the next higher one.
    for rows, total in zip(strata[::-1], np.cumsum(quotas[::-1]), strict=True):
        selected += _select_farthest(z, _thin(rows, u), total - len(selected))
    return np.sort(selected)


def _thin(rows: np.ndarray, u: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) * u.shape[1] // _MAX_CANDIDATE_VALUES]


def _select_farthest(z: np.ndarray, rows: np.ndarray, count: int) -> list[int]:
    """Return the first of `rows`, and then repeatedly the one farthest from those selected."""
    points, distances = z[rows], np.full(len(rows), np.inf)
    selected: list[int] = []
    while len(selected) < count and distances.max(initial=0.0) > 0:
        index = distances.argmax()
        selected.append(rows[index])
        offsets = points - points[index]
        distances = np.minimum(distances, np.einsum("nd,nd->n", offsets, offsets))
    return selected
