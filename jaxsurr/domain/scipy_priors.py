"""Parses SciPy's frozen distributions and its random variables (`stats.Normal` and the like)."""

from typing import Any

import numpy as np
from scipy import special

from jaxsurr.domain import entries
from jaxsurr.domain.entries import Entry, Input
from jaxsurr.domain.numpyro_priors import parse_numpyro
from jaxsurr.domain.tabulation import LogDensity

_QUANTILE_LEVELS = (np.arange(64) + 0.5) / 64
_NORMAL_SCORES = special.ndtri(_QUANTILE_LEVELS)


def parse_scipy(distribution: Any, label: str) -> Entry:
    """Return the entry of a continuous distribution. Array parameters give independent inputs."""
    from scipy import stats

    family = getattr(distribution, "dist", distribution)
    if isinstance(family, stats.rv_discrete) or not hasattr(distribution, "logpdf"):
        raise entries.make_discrete_error(label)
    if isinstance(distribution, type(stats.multivariate_normal())):
        return entries.make_joint_normal(distribution.mean, distribution.cov, label)
    if isinstance(distribution, type(stats.dirichlet([1, 1]))):
        from numpyro.distributions import Dirichlet

        return parse_numpyro(Dirichlet(np.asarray(distribution.alpha, float)), label)
    if getattr(distribution, "numargs", 0):
        raise TypeError(f"{label} is not frozen; call it with its parameters")
    if not hasattr(distribution, "support"):
        raise ValueError(
            f"{label} is a multivariate SciPy distribution other than multivariate_normal and "
            "dirichlet; use its NumPyro equivalent"
        )

    is_random_variable = hasattr(distribution, "icdf")
    compute_quantiles = distribution.icdf if is_random_variable else distribution.ppf
    shape = np.shape(compute_quantiles(0.5))
    expanded = (-1,) + (1,) * len(shape)
    quantiles = compute_quantiles(_QUANTILE_LEVELS.reshape(expanded))
    # Discrete random variables have an infinite density at each of their values.
    if is_random_variable and np.isposinf(distribution.logpdf(quantiles)).all():
        raise entries.make_discrete_error(label)
    lows, highs = (np.broadcast_to(bound, shape) for bound in distribution.support())

    def parse_element(index: tuple[int, ...]) -> Input:
        def compute_log_density(x: np.ndarray) -> np.ndarray:
            return distribution.logpdf(x.reshape(expanded))[:, *index]

        if isinstance(family, type(stats.uniform)):
            return entries.make_uniform(lows[index], highs[index], label)
        if isinstance(family, type(stats.norm)):
            mean, std = (np.asarray(m)[index] for m in (distribution.mean(), distribution.std()))
            return entries.make_normal(mean, std, label)
        parse = _parse_random_variable if is_random_variable else entries.make_tabulated
        return parse(compute_log_density, lows[index], highs[index], quantiles[:, *index], label)

    return Entry([parse_element(index) for index in np.ndindex(shape)], shape)


def _parse_random_variable(
    log_density: LogDensity, low: float, high: float, quantiles: np.ndarray, label: str
) -> Input:
    """Recognise a uniform or a normal by its density, since arithmetic changes its class."""
    actual = log_density(quantiles)
    if np.isfinite(high - low) and np.allclose(actual, -np.log(high - low), rtol=0, atol=1e-9):
        return entries.make_uniform(low, high, label)
    if np.isinf(low) and np.isinf(high) and np.ptp(quantiles) > 0:
        mean, std = quantiles.mean(), np.ptp(quantiles) / np.ptp(_NORMAL_SCORES)
        probes = mean + std * np.linspace(-8, 8, 257)
        expected = -(((probes - mean) / std) ** 2) / 2 - np.log(std * np.sqrt(2 * np.pi))
        if np.allclose(log_density(probes), expected, rtol=0, atol=1e-6):
            return entries.make_normal(mean, std, label)
    return entries.make_tabulated(log_density, low, high, quantiles, label)
