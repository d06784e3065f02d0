"""Small models on simulated data. They check that the defaults generalise: do not tune on them."""

from types import ModuleType

import numpy as np

from benchmarks.inference.problems.problem import (
    Array,
    Problem,
    compute_poisson_deviance,
    make_box_problem,
    normal_logpdf,
)


def parallax1() -> Problem:
    """A star's distance from a poor parallax: a steep side and a long tail."""

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        distance = x[0]
        stars_at_distance = 2 * xp.log(distance) - distance / 1.35
        return normal_logpdf(0.9, 1 / distance, 0.27, xp) + stars_at_distance

    return make_box_problem(log_likelihood, [(0.05, 20.0)])


def enzyme2() -> Problem:
    """Michaelis-Menten kinetics measured below saturation: a thin wedge in unequal units."""
    substrate = np.geomspace(2e-5, 6e-4, 10)

    def compute_rate(x: Array) -> Array:
        return x[0] * substrate / (x[1] + substrate)

    observed = compute_rate([180.0, 5e-4]) + 6.0 * np.random.default_rng(2).normal(size=10)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_rate(x), 6.0, xp).sum()

    return make_box_problem(log_likelihood, [(10.0, 600.0), (1e-5, 3e-3)])


def sonar3() -> Problem:
    """A source's position and time from five receivers almost in line: two unequal mirror modes."""
    east, north = np.array([[-6.0, -3.0, 0.0, 3.0, 6.0], [0.0, 0.02, -0.02, 0.015, 0.0]])

    def compute_arrivals(x: Array, xp: ModuleType) -> Array:
        return x[2] + xp.hypot(x[0] - east, x[1] - north)

    observed = compute_arrivals([1.5, 3.5, 0.4], np) + 0.15 * np.random.default_rng(3).normal(
        size=5
    )

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_arrivals(x, xp), 0.15, xp).sum()

    return make_box_problem(log_likelihood, [(-8.0, 8.0), (-8.0, 8.0), (-3.0, 3.0)])


def correlations3() -> Problem:
    """Three correlations from separate studies; -inf where no covariance matrix has all three.

    The estimates lie just outside that curved region, so the posterior lies at its boundary.
    """
    observed, pairs = np.array([0.72, 0.6, -0.18]), np.array([30, 25, 40])

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        fisher = normal_logpdf(np.arctanh(observed), xp.arctanh(x), (pairs - 3) ** -0.5, xp).sum()
        return xp.where(1 + 2 * x[0] * x[1] * x[2] - x @ x > 0, fisher, -np.inf)

    return make_box_problem(log_likelihood, [(-0.99, 0.99)] * 3, has_infeasible_region=True)


def limit4() -> Problem:
    """Two faint signals over a falling Poisson background: skewed, and concentrated at zero."""
    energy = np.linspace(0.0, 1.0, 25)
    lines = np.exp(-0.5 * ((energy[:, None] - np.array([0.45, 0.8])) / 0.05) ** 2)

    def compute_expected_counts(x: Array, xp: ModuleType) -> Array:
        return lines @ x[:2] + x[2] * xp.exp(-x[3] * energy)

    counts = np.random.default_rng(4).poisson(
        compute_expected_counts(np.array([0.0, 1.0, 12.0, 2.5]), np)
    )

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return compute_poisson_deviance(counts, compute_expected_counts(x, xp), xp)

    return make_box_problem(log_likelihood, [(0.0, 20.0), (0.0, 20.0), (1.0, 50.0), (0.0, 8.0)])


def hill5() -> Problem:
    """Nonlinear regression: a dose-compute_response curve with unknown noise."""
    log_dose = np.repeat(np.linspace(-9.0, -4.5, 10), 3)

    def compute_response(x: Array) -> Array:
        bottom, top, midpoint, slope = x[:4]
        return bottom + (top - bottom) / (1 + 10 ** (slope * (midpoint - log_dose)))

    observed = compute_response([8.0, 95.0, -6.4, 1.1]) + 6.0 * np.random.default_rng(5).normal(
        size=30
    )

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_response(x), x[4], xp).sum()

    return make_box_problem(
        log_likelihood, [(-20, 40), (50, 150), (-8.5, -5.0), (0.3, 3.0), (2.0, 20.0)]
    )


def line9() -> Problem:
    """A spectral line on a continuum. Five of the nine inputs never reach the detector."""
    wavelength = np.linspace(650.0, 662.0, 60)

    def compute_flux(x: Array, xp: ModuleType) -> Array:
        area, centre, width, continuum = x[1::2]
        return continuum + area * xp.exp(normal_logpdf(wavelength, centre, width, xp))

    truth = np.array([0.0, 4.0, 0.0, 656.3, 0.0, 0.9, 0.0, 1.0, 0.0])
    observed = compute_flux(truth, np) + 0.3 * np.random.default_rng(9).normal(size=60)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_flux(x, xp), 0.3, xp).sum()

    bounds = [(0.0, 1.0)] * 9
    bounds[1::2] = [(0.0, 12.0), (653.0, 659.0), (0.3, 3.0), (0.0, 3.0)]
    return make_box_problem(log_likelihood, bounds)


def logistic15() -> Problem:
    """Logistic regression of 600 outcomes on an intercept and 14 correlated features."""
    rng = np.random.default_rng(15)
    features = 0.8 * rng.normal(size=(600, 15)) + 0.6 * rng.normal(size=(600, 1))
    features[:, 0] = 1.0
    signs = np.sign(features @ rng.normal(scale=0.4, size=15) + rng.logistic(size=600))

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return -xp.logaddexp(0.0, -signs * (features @ x)).sum()

    return make_box_problem(log_likelihood, [(-2.5, 2.5)] * 15)


def cooling8() -> Problem:
    """A cooling curve with unknown noise. Two more inputs barely show, and two not at all."""
    time = np.linspace(0.0, 5.0, 40)

    def compute_temperature(x: Array, xp: ModuleType) -> Array:
        room, excess, rate, drift, ripple = x[0], x[2], x[3], x[5], x[6]
        return room + excess * xp.exp(-rate * time) + drift * time + ripple * np.sin(7 * time)

    truth = np.array([20.0, 0.0, 55.0, 0.7, 0.0, 0.02, 0.05, 0.0])
    observed = compute_temperature(truth, np) + 1.5 * np.random.default_rng(8).normal(size=40)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_temperature(x, xp), x[7], xp).sum()

    bounds = [(10, 30), (0, 1), (30, 80), (0.2, 2), (-1, 1), (-0.1, 0.1), (0, 0.2), (0.5, 5)]
    return make_box_problem(log_likelihood, bounds)


def clinics7() -> Problem:
    """A hierarchical model of five clinics' success rates: a mild funnel, and weak data."""
    patients = np.array([18, 35, 60, 24, 90])
    rng = np.random.default_rng(7)
    cured = rng.binomial(patients, 1 / (1 + np.exp(-0.4 - 0.6 * rng.normal(size=5))))

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        log_odds = x[0] + x[1] * x[2:]
        outcomes = cured * log_odds - patients * xp.logaddexp(0.0, log_odds)
        return (outcomes + normal_logpdf(x[2:], 0.0, 1.0, xp)).sum()

    return make_box_problem(log_likelihood, [(-2.0, 2.0), (0.1, 1.2)] + [(-3.5, 3.5)] * 5)
