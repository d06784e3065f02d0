"""Compares draws and a log-evidence with a problem's reference, using no code under test."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

ERROR_LIMITS = {"gskl": 0.1, "mmtv": 0.08, "dlogz": 0.25}
BIN_COUNT = 20


@dataclass(frozen=True)
class Reference:
    """The true posterior of the scored quantities; `bin_edges` give equally likely bins."""

    log_evidence: float
    effective_draws: float
    mean: np.ndarray
    cov: np.ndarray
    bin_edges: np.ndarray

    @classmethod
    def from_draws(cls, draws: np.ndarray, weights: np.ndarray, log_evidence: float) -> "Reference":
        edges = []
        for column in draws.T:
            order = np.argsort(column)
            below = (np.cumsum(weights[order]) - weights[order] / 2) / weights.sum()
            edges.append(np.interp(np.arange(1, BIN_COUNT) / BIN_COUNT, below, column[order]))
        effective = weights.sum() ** 2 / (weights**2).sum()
        return cls(
            float(log_evidence), effective, *_compute_moments(draws, weights), np.array(edges)
        )

    def compute_gskl(self, mean: np.ndarray, cov: np.ndarray) -> float:
        """The mean of the two KL divergences between moment-matched Gaussians; inf if singular."""
        if not (np.isfinite(mean).all() and np.isfinite(cov).all()):
            return np.inf
        ratios, directions = eigh(cov, self.cov)
        if ratios[0] < 1e-12:
            return np.inf
        offsets = (mean - self.mean) @ directions
        return float(np.sum(ratios + 1 / ratios - 2 + offsets**2 * (1 + 1 / ratios)) / 4)

    def compute_errors(
        self, draws: np.ndarray, log_evidence: float, weights: np.ndarray | None = None
    ) -> dict[str, float]:
        """gskl; mmtv, the total variation over the bins, averaged over the marginals; and dlogz,
        the absolute error of the log-evidence."""
        weights = np.ones(len(draws)) if weights is None else weights
        masses = [
            np.bincount(np.searchsorted(edges, column), weights, BIN_COUNT) / weights.sum()
            for column, edges in zip(draws.T, self.bin_edges, strict=True)
        ]
        return {
            "gskl": self.compute_gskl(*_compute_moments(draws, weights)),
            "mmtv": float(0.5 * np.abs(np.array(masses) - 1 / BIN_COUNT).sum(axis=1).mean()),
            "dlogz": abs(float(log_evidence) - self.log_evidence),
        }


def is_solved(errors: dict[str, float]) -> bool:
    return all(error <= ERROR_LIMITS[name] for name, error in errors.items())


def _compute_moments(draws: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return weights @ draws / weights.sum(), np.atleast_2d(np.cov(draws.T, aweights=weights))
