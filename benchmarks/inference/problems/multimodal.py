"""Posteriors on which a run may converge prematurely: separated modes, and a long funnel."""

from types import ModuleType

import numpy as np

from benchmarks.inference.problems.problem import (
    Array,
    Calibration,
    Problem,
    make_box_problem,
    make_calibration_problem,
    normal_logpdf,
)


def labels4() -> Problem:
    """A mixture of two normals, whose labels can be switched."""
    rng = np.random.default_rng(4)
    observed = np.append(rng.normal(-2.0, 1.0, 36), rng.normal(2.2, 1.0, 24))

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        first, second = (normal_logpdf(observed, mean, x[2], xp) for mean in x[:2])
        return xp.logaddexp(xp.log(x[3]) + first, xp.log1p(-x[3]) + second).sum()

    return make_box_problem(log_likelihood, [(-5.0, 5.0), (-5.0, 5.0), (0.3, 4.0), (0.01, 0.99)])


def dose3() -> Problem:
    """A drug's absorption and elimination rates, which can be exchanged if the dose changes too."""
    hours = np.linspace(0.5, 12.0, 10)

    def compute_concentration(x: Array, xp: ModuleType) -> Array:
        elimination, absorption, dose = x
        decay = xp.exp(-elimination * hours) - xp.exp(-absorption * hours)
        return dose * absorption * decay / (absorption - elimination + 1e-12)

    observed = compute_concentration(np.array([0.25, 1.2, 5.0]), np) + np.random.default_rng(
        3
    ).normal(0, 0.15, 10)

    calibration = Calibration(compute_concentration, observed, 0.15)
    return make_calibration_problem(calibration, [(0.05, 2.0), (0.05, 2.0), (1.0, 30.0)])


def alias3() -> Problem:
    """An undersampled sine: two frequencies fit, and every other is about equally bad."""
    time = np.arange(12.0)

    def compute_wave(x: Array, xp: ModuleType) -> Array:
        return x[0] * xp.sin(2 * np.pi * x[1] * time + x[2])

    observed = compute_wave(np.array([1.0, 0.3, 0.5]), np) + np.random.default_rng(3).normal(
        0, 0.1, 12
    )

    calibration = Calibration(compute_wave, observed, 0.3)
    return make_calibration_problem(calibration, [(0.0, 3.0), (0.15, 0.85), (-1.0, 4.0)])


def launch4() -> Problem:
    """A projectile's range at several speeds, which a flat and a steep shot explain alike."""
    speeds = np.linspace(5.0, 20.0, 16)

    def compute_range(x: Array, xp: ModuleType) -> Array:
        angle, drag, offset = x[:3]
        return offset + xp.sin(2 * angle) * speeds**2 / (9.81 + drag * speeds)

    observed = compute_range(np.array([0.35, 0.2, 1.0]), np) + np.random.default_rng(4).normal(
        0, 0.1, 16
    )

    calibration = Calibration(compute_range, observed, sigma_index=np.zeros(16, int))
    return make_calibration_problem(calibration, [(0.1, 1.5), (0.0, 1.0), (-2.0, 4.0), (0.03, 0.5)])


def schools10() -> Problem:
    """Rubin's (1981) eight schools, non-centred, with a half-Cauchy prior on their spread."""
    effects = np.array([28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0])
    errors = np.array([15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0])

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        mean, spread, offsets = x[0], x[1], x[2:]
        fit = normal_logpdf(effects, mean + spread * offsets, errors, xp) - offsets**2 / 2
        return fit.sum() - mean**2 / 50 - xp.log1p((spread / 5) ** 2)

    return make_box_problem(log_likelihood, [(-15.0, 25.0), (0.0, 25.0)] + [(-5.0, 5.0)] * 8)
