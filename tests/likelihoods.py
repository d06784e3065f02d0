"""Likelihoods with closed forms. Most have two inputs, so that tests share compilations."""

import numpy as np
from scipy import stats

import jaxsurr
from jaxsurr.metrics import gaussian_kl

MEAN, COV = np.array([0.5, -1.0]), np.array([[0.5, 0.3], [0.3, 0.4]])
BOX = [(-6, 6), (-6, 6)]
LOG_EVIDENCE = -np.log(144)
gaussian = stats.multivariate_normal(MEAN, COV).logpdf


def gaussian_gradient(x):
    return np.linalg.solve(COV, MEAN - x)


def skewed(x):
    return 2 * x[0] - np.exp(x[0]) - 0.5 * (x[1] - x[0]) ** 2


def infer(function, prior=BOX, **options):
    return jaxsurr.infer(function, prior, **{"progress": False, "num_samples": 4000, **options})


def assert_evidence(posterior, expected, max_error=0.05):
    """Check convergence, a stated error below `max_error`, and an evidence within 4 of those."""
    assert posterior.converged, posterior.message
    assert posterior.log_evidence_error < max_error
    assert abs(posterior.log_evidence - expected) < 4 * posterior.log_evidence_error


def assert_mode_weight(posterior, is_in_mode, expected):
    """Check a mode's fraction of the draws, within 4 standard deviations.

    With independent errors e_k in the modes' log-evidences, the stated variance is the sum of
    (w_k e_k)². That of a weight w is then at most max(w, 1 - w)² times the stated variance. Each
    chain rounds its number of draws in the mode.
    """
    std = max(expected, 1 - expected) * posterior.log_evidence_error
    assert abs(is_in_mode.mean() - expected) < 4 * std + 4 / len(is_in_mode)


def assert_solved(posterior, mean=MEAN, cov=COV, log_evidence=LOG_EVIDENCE, kl=0.01, error=0.05):
    """Check the evidence, with `error` as its largest stated error, and the first two moments."""
    assert_evidence(posterior, log_evidence, error)
    samples = posterior.samples
    assert gaussian_kl(samples.mean(0), np.cov(samples.T), mean, cov) < kl
