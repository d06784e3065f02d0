"""Tests whether a long run's posterior has stopped responding to new evaluations.

The predictive standard deviation bounds the posterior's error from above. Where the likelihood has
fine structure or steep tails, errors stay large at single points and cancel in the moments and the
evidence. Evaluations at the most uncertain points then no longer move either.
"""

from collections.abc import Sequence

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.state import PosteriorMoments, Region
from jaxsurr.metrics import gaussian_kl


def compute_long_term_change(region: Region) -> float:
    """Return the KL divergence, plus a term for the evidence, across `STATIONARY_WINDOW`.

    It compares the window's first and last thirds, whose averages have little sampling error. It
    is infinite until the region has enough validated predictions and iterations.
    """
    history, count = region.moment_history, len(region.prediction_errors)
    size = len(history) // 3
    if (
        count < constants.MIN_STATIONARY_VALIDATIONS * (region.dim + 2)
        or size < constants.MIN_STATIONARY_ITERATIONS
        or history[0].validation_count > (1 - constants.STATIONARY_WINDOW) * count
    ):
        return np.inf
    (*first, first_evidence), (*last, last_evidence) = map(
        _average_moments, (history[:size], history[-size:])
    )
    divergence = max(gaussian_kl(*first, *last), gaussian_kl(*last, *first))
    return float(divergence + (last_evidence - first_evidence) ** 2)


def _average_moments(history: Sequence[PosteriorMoments]) -> list[np.ndarray]:
    """Return the average mean (D,), covariance (D, D) and log-evidence ()."""
    rows = [(each.whitening.mean, each.whitening.covariance, each.log_evidence) for each in history]
    return [np.mean(column, axis=0) for column in zip(*rows, strict=True)]
