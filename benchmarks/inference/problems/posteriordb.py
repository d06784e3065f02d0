"""Models of two data sets from posteriordb (github.com/stan-dev/posteriordb, BSD-3-Clause)."""

import json
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.inference.problems.problem import (
    Array,
    Calibration,
    Problem,
    fold,
    make_box_problem,
    make_calibration_problem,
    normal_logpdf,
)


def garch4(data_directory: Path) -> Problem:
    """GARCH(1,1); -inf on the half of the box where alpha1 + beta1 > 1."""
    data = json.loads((data_directory / "garch.json").read_text())

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        mu, alpha0, alpha1, beta1 = x

        def observe(state: tuple[Array, Array], y: Array) -> tuple[Array, Array]:
            total, variance = state
            total = total + normal_logpdf(y, mu, xp.sqrt(variance), xp)
            return total, alpha0 + alpha1 * (y - mu) ** 2 + beta1 * variance

        total, _ = fold(observe, (0.0, data["sigma1"] ** 2.0), np.array(data["y"]), xp)
        return xp.where(alpha1 + beta1 < 1, total, -np.inf)

    return make_box_problem(
        log_likelihood,
        [(3.0, 7.0), (0.01, 8.0), (0.0, 1.0), (0.0, 1.0)],
        has_infeasible_region=True,
    )


def lynx_hare(data_directory: Path) -> Problem:
    """A predator-prey ODE for the Hudson's Bay lynx and hare pelts, under uniform priors."""
    data = json.loads((data_directory / "hudson_lynx_hare.json").read_text())
    log_counts = np.log(np.vstack([data["y_init"], data["y"]]))
    step_sizes, year_indicators = np.full(8, 1 / 8), np.eye(len(log_counts))

    def simulate(x: Array, xp: ModuleType) -> Array:
        alpha, beta, gamma, delta = x[:4]

        def compute_rate(z: Array) -> Array:
            return xp.array([alpha - beta * xp.exp(z[1]), delta * xp.exp(z[0]) - gamma])

        def take_runge_kutta_step(z: Array, h: Array) -> Array:
            k1 = compute_rate(z)
            k2 = compute_rate(z + h / 2 * k1)
            k3 = compute_rate(z + h / 2 * k2)
            return z + h / 6 * (k1 + 2 * k2 + 2 * k3 + compute_rate(z + h * k3))

        def advance_year(state: tuple[Array, Array], indicator: Array) -> tuple[Array, Array]:
            outputs, z = state
            return outputs + xp.outer(indicator, z), fold(take_runge_kutta_step, z, step_sizes, xp)

        start = np.zeros(log_counts.shape), xp.log(x[4:6])
        return fold(advance_year, start, year_indicators, xp)[0].ravel()

    sigma_index = np.tile([0, 1], len(log_counts))
    rates = [(0.2, 1.0), (0.005, 0.06), (0.4, 1.4), (0.005, 0.06)]
    return make_calibration_problem(
        Calibration(simulate, log_counts.ravel(), sigma_index=sigma_index),
        [*rates, (15.0, 60.0), (2.0, 12.0), (0.1, 0.8), (0.1, 0.8)],
    )


def lotka8(data_directory: Path) -> Problem:
    """`lynx_hare`, with posteriordb's priors included in the log-likelihood."""
    uniform = lynx_hare(data_directory)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        log_start, log_sigma = xp.log(x[4:6]), xp.log(x[6:])
        log_prior = (
            normal_logpdf(x[0:4:2], 1.0, 0.5, xp)
            + normal_logpdf(x[1:4:2], 0.05, 0.05, xp)
            + (normal_logpdf(log_sigma, -1.0, 1.0, xp) - log_sigma)
            + (normal_logpdf(log_start, np.log(10), 1.0, xp) - log_start)
        )
        return uniform.log_likelihood(x, xp) + log_prior.sum()

    return Problem(log_likelihood, uniform.dim, uniform.bounds)
