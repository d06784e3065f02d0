"""The spectrum of C_N, the mean outer product of gradients, and its bootstrap."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsurr.runtime.compilation import map_rows

_NEGLIGIBLE_FRACTION = 1e-4  # of the trace: gaps between eigenvalues beyond it mean nothing
_MIN_GAP_RATIO = 10.0
_FRACTION_WITHOUT_GAP = 0.99


def compute_spectrum(
    gradients: np.ndarray, weights: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Eigenvalues (D,) and eigenvectors (D, D) of C = sum_i w_i g_i g_i^T / sum_i w_i.

    The gradients are rows (n, D). Eigenvalues descend and are never negative. Eigenvectors are
    columns, and the largest entry of each is positive.
    """
    if weights is None:
        return decompose_matrix(gradients.T @ gradients / len(gradients))
    rows = gradients * np.sqrt(weights / weights.sum())[:, None]
    return decompose_matrix(rows.T @ rows)


def decompose_matrix(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenpairs of C (D, D), under the conventions of `compute_spectrum`."""
    values, vectors = np.linalg.eigh(matrix)
    values, vectors = values[::-1], vectors[:, ::-1]
    largest = vectors[np.abs(vectors).argmax(axis=0), np.arange(len(values))]
    return np.maximum(values, 0.0), vectors * np.sign(largest)


def count_components(eigenvalues: np.ndarray, fraction: float) -> int:
    """The fewest leading eigenvalues whose sum is at least `fraction` of the total."""
    cumulative = np.cumsum(eigenvalues)
    return int(np.searchsorted(cumulative, fraction * cumulative[-1])) + 1


def active_dimension(eigenvalues: np.ndarray, num_rows: int | None = None) -> int:
    """Where the spectrum has its widest gap or, if no gap is tenfold, holds 99% of its sum.

    The gap after `num_rows` eigenvalues does not count: so few gradients span no more.
    """
    last = min(count_components(eigenvalues, 1 - _NEGLIGIBLE_FRACTION), len(eigenvalues) - 1)
    if num_rows is not None:
        last = min(last, num_rows - 1)
    if last < 1 or eigenvalues[0] == 0:
        return 1
    floored = np.maximum(eigenvalues, np.finfo(float).eps * eigenvalues[0])
    gaps = floored[:last] / floored[1 : last + 1]
    if gaps.max() >= _MIN_GAP_RATIO:
        return int(gaps.argmax()) + 1
    return count_components(eigenvalues, _FRACTION_WITHOUT_GAP)


@dataclass(frozen=True)
class Bootstrap:
    """Bootstrap intervals for the leading k eigenvalues and subspaces.

    Attributes:
        eigenvalues: (k, 2), the lower and upper end for each eigenvalue.
        distances: (k, 2). Row j bounds the sine of the largest angle between the span of the
            first j + 1 directions and that of a replicate: 0 is the same span, 1 a lost direction.
    """

    eigenvalues: np.ndarray
    distances: np.ndarray


def _decompose_replicate(shared: tuple[Any, ...], sample: tuple[Any, Any]) -> tuple[Any, Any]:
    (unit, scales, shift, leading), (indices, root_weights) = shared, sample
    rows = unit[indices]
    rows *= root_weights[:, None, None]
    rows = rows.reshape(-1, len(scales))
    values, vectors = rows.__array_namespace__().linalg.eigh(rows.T @ rows * scales + shift)
    return values[leading].clip(min=0.0), vectors[:, leading]


def compute_bootstrap(
    coordinates: np.ndarray,
    eigenvalues: np.ndarray,
    sample_count: int,
    count: int,
    replicates: int,
    level: float,
    seed: int,
) -> Bootstrap:
    """Resample gradients (n, m, r), given in the basis where C_N = diag(eigenvalues).

    The m outputs of a point are resampled together. The gradients are those of the first n of
    N = `sample_count` points, so a replicate is C_N + sqrt(n / N) (C*_n - C_n), which has the
    variance of a resample of all N.
    """
    size, rng = len(coordinates), np.random.default_rng(seed)
    multiplicities = rng.multinomial(size, np.full(size, 1 / size), replicates)
    # Only about 63% of the points are drawn.
    indices = np.argsort(multiplicities == 0, kind="stable")[
        :, : np.count_nonzero(multiplicities, axis=1).max()
    ]
    root_weights = np.sqrt(np.take_along_axis(multiplicities, indices, 1), dtype=np.float32)
    # Single precision doubles the speed, and with unit columns it resolves every eigenvalue.
    norms = np.sqrt(np.sum(coordinates**2, axis=(0, 1)))
    unit = (coordinates / np.where(norms > 0, norms, 1.0)).astype(np.float32)
    weight, shift = np.sqrt(size / sample_count) / size, np.zeros(())
    if size < sample_count:
        rows = coordinates.reshape(-1, len(eigenvalues))
        shift = np.diag(eigenvalues) - weight * rows.T @ rows
    shared = unit, weight * np.outer(norms, norms), shift, np.arange(-1, -count - 1, -1)
    values, vectors = map_rows(_decompose_replicate, shared, (indices, root_weights))
    # In this basis the original span of d directions is that of the first d axes.
    outside = (vectors[:, d:, :d] for d in range(1, count + 1))
    sines = [np.sqrt(np.abs(np.linalg.eigvalsh(part.mT @ part)[:, -1])) for part in outside]
    quantiles = [(1 - level) / 2, (1 + level) / 2]
    return Bootstrap(
        np.quantile(values, quantiles, axis=0).T, np.quantile(sines, quantiles, axis=1).T
    )
