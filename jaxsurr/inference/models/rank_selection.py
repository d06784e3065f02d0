"""Chooses the informed subspace from the gradients: its coordinates, its rank and its basis."""

import numpy as np
import scipy.special
from scipy.linalg import block_diag

from jaxsurr.inference import constants
from jaxsurr.inference.constants import KL_BOUND_TARGET, MAX_LINEAR_LEVERAGE, MAX_SUBSPACE_RANK
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.whitening import compute_typical_depth
from jaxsurr.inference.observations import Observations
from jaxsurr.subspace.spectrum import compute_spectrum


def is_gradient_rank_growing(observations: Observations) -> bool:
    """Return whether the latest gradients still add directions, which any basis would lack."""
    rows, dim = np.flatnonzero(observations.has_gradient), observations.u.shape[1]
    if observations.gradients is None or dim <= constants.MAX_UNREDUCED_INPUTS:
        return False
    if len(rows) > min(dim, MAX_SUBSPACE_RANK):
        return False
    gradients = observations.gradients[rows]
    squared_residuals = np.diag(np.linalg.qr(gradients.T, mode="r")) ** 2
    thresholds = constants.MIN_GRADIENT_RESIDUAL * (gradients**2).sum(1)
    return bool((squared_residuals > thresholds)[-2:].any())


def choose_coordinates(old: InformedSubspace, observations: Observations) -> InformedSubspace:
    """Keep uniform inputs linear if the gradients then span fewer directions.

    An input that the data determine by itself is mapped to N(0, 1), which respects its bounds.
    """
    rows = np.flatnonzero(observations.has_gradient)[-4 * MAX_SUBSPACE_RANK :]
    recent, is_uniform = observations.select_rows(rows), old.is_mapped
    if (gradients := recent.gradients) is None or not is_uniform.any() or not gradients.any():
        return old

    def compute_leverages(is_linear: np.ndarray) -> np.ndarray:
        """Return the fraction of each input in the gradients' span. They sum to its rank."""
        directions = old._replace(is_linear=is_linear).standardize_gradients(recent.u, gradients)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-300
        _, singular, vectors = np.linalg.svd(directions, full_matrices=False)
        return singular**2 / (singular**2 + 1e-4 * len(rows)) @ vectors**2

    leverages = compute_leverages(is_uniform)
    options = [old.is_linear, is_uniform & (leverages < MAX_LINEAR_LEVERAGE), is_uniform & False]
    # The factors 0.9 and 1.4 are hysteresis, which keeps the coordinates from alternating.
    ranks = np.array([compute_leverages(option).sum() for option in options])
    is_linear = options[np.argmin(ranks * [0.9, 1, 1])]
    if (is_linear & (leverages > 1.4 * MAX_LINEAR_LEVERAGE)).any():
        is_linear = is_linear & (leverages < MAX_LINEAR_LEVERAGE)
    return old if np.all(is_linear == old.is_linear) else old._replace(is_linear=is_linear)


def compute_informed_spectrum(
    subspace: InformedSubspace,
    observations: Observations,
    level: float,
    temperature: float,
    validation_rows: tuple[int, ...] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues (D,) and eigenvectors (D, D) of C_N under the tempered posterior.

    D does not count the subspace's retained inputs.
    Rows far below the log-likelihood `level` get little weight, except the latest
    `validation_rows`: the model proposed those, so their gradients show what it lacks.
    """
    indices = np.flatnonzero(observations.has_gradient)
    rows = observations.select_rows(indices)
    assert rows.gradients is not None
    gradients = subspace.standardize_gradients(rows.u, rows.gradients) / temperature
    excess = np.maximum((level - rows.values) / temperature - compute_typical_depth(4), 0.0)
    is_recent = np.isin(indices, validation_rows[-MAX_SUBSPACE_RANK:])
    weights = scipy.special.softmax(np.where(is_recent, -np.log1p(excess), -excess))
    return compute_spectrum(gradients[:, : rows.u.shape[1] - subspace.retained_count], weights)


def update_basis(
    old: InformedSubspace,
    eigenpairs: tuple[np.ndarray, np.ndarray],
    temperature: float,
    kl_bound: float,
) -> InformedSubspace:
    """Return a subspace with a better basis, or `old` itself if its basis is nearly as good.

    `kl_bound` is the bound as measured at rows that the old basis had not seen.
    """
    eigenvalues, eigenvectors = eigenpairs
    bounds = 0.5 * np.append(np.cumsum(eigenvalues[::-1])[::-1], 0.0)  # By rank.
    ranks = np.unique(np.minimum(constants.SUBSPACE_RANKS, len(eigenvalues)))
    target = KL_BOUND_TARGET * min(temperature, 10.0)
    rank_index = min((bounds[ranks] > target).sum(), len(ranks) - 1)
    retained = np.eye(old.retained_count)
    if old.basis is None:
        return old._replace(basis=block_diag(eigenvectors[:, : ranks[rank_index]], retained))

    old_basis = old.basis[: len(eigenvalues), : old.rank - old.retained_count]
    old_index = np.searchsorted(ranks, old_basis.shape[1])
    if kl_bound > 2 * target and bounds[ranks[old_index]] > KL_BOUND_TARGET / 2:
        rank_index = min(max(rank_index, old_index + 1), len(ranks) - 1)
    if old_index - 2 <= rank_index <= old_index:
        rank_index = old_index
        old_bound = 0.5 * eigenvalues @ (1 - ((eigenvectors.T @ old_basis) ** 2).sum(1))
        if old_bound < 1.3 * bounds[ranks[rank_index]] + 0.1 * target:
            return old
    basis = eigenvectors[:, : ranks[rank_index]].copy()
    shared = min(basis.shape[1], old_basis.shape[1])  # Unchanged signs keep the transforms valid.
    basis[:, :shared] *= np.where((basis[:, :shared] * old_basis[:, :shared]).sum(0) < 0, -1, 1)
    return old._replace(basis=block_diag(basis, retained))
