"""Checks a surrogate posterior against true evaluations, by importance sampling."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxsurr.inference.observations import replace_sentinels
from jaxsurr.inference.results.summary import format_evidence


class Verification(NamedTuple):
    """The surrogate against true calls on posterior draws. Failed calls are left out.

    Attributes:
        error: The root mean square of actual minus predicted, over the finite values.
        log_evidence: Corrected by importance sampling. It cannot see mass that the draws miss.
        log_evidence_error: The standard deviation of that correction.
        effective_size: Of the importance weights; near the number of calls if the fit is good.
        num_calls: The calls of the log-likelihood.
        x, actual, predicted: The points (n, D), and their true and predicted log-likelihoods.
        converged: That of the posterior. If False, `log_evidence_error` is only a lower bound.
    """

    error: float
    log_evidence: float
    log_evidence_error: float
    effective_size: float
    num_calls: int
    x: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    converged: bool = True

    def __repr__(self) -> str:
        return (
            f"Verification({self.num_calls} calls, surrogate error {self.error:.3g}, corrected "
            f"{format_evidence(self.log_evidence, self.log_evidence_error, self.converged)})"
        )


def compare_with_evaluations(
    x: np.ndarray,
    actual: np.ndarray,
    predicted: np.ndarray,
    log_evidence: float,
    sampling_error: float,
    call_count: int,
) -> Verification:
    """Correct `log_evidence`, whose Monte Carlo error is `sampling_error`, from posterior draws."""
    log_weights, is_finite = actual - predicted, np.isfinite(replace_sentinels(x, actual))
    if not is_finite.any():
        return Verification(np.inf, -np.inf, np.inf, 0.0, call_count, x, actual, predicted)
    size = 1 / (softmax(log_weights) ** 2).sum()
    return Verification(
        float(np.sqrt(np.mean(log_weights[is_finite] ** 2))),
        float(log_evidence + logsumexp(log_weights) - np.log(len(x))),
        float(np.hypot(np.sqrt(max(1 / size - 1 / len(x), 0.0)), sampling_error)),
        float(size),
        call_count,
        x,
        actual,
        predicted,
    )
