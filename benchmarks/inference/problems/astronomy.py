"""Cosmology and exoplanet fits to real data."""

from pathlib import Path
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


def desi4(data_directory: Path) -> Problem:
    """DESI DR2 BAO distances in flat w0waCDM: omega_m, h * r_d, w0 and wa, with w0 + wa < 0."""
    rows = np.genfromtxt(data_directory / "desi_mean.txt", dtype=str)
    (redshifts, observed), quantities = rows[:, :2].astype(float).T, rows[:, 2]
    nodes, weights = np.polynomial.legendre.leggauss(12)
    z = redshifts[:, None] * np.append((nodes + 1) / 2, 1)  # The nodes, then the redshift itself.

    def simulate(x: Array, xp: ModuleType) -> Array:
        omega_m, h_rd, w0, wa = x
        dark_energy = xp.exp(3 * (1 + w0 + wa) * np.log1p(z) - 3 * wa * z / (1 + z))
        hubble = 2997.92458 / h_rd / xp.sqrt(omega_m * (1 + z) ** 3 + (1 - omega_m) * dark_energy)
        dh, dm = hubble[:, -1], hubble[:, :-1] @ weights * redshifts / 2
        dv = xp.cbrt(redshifts * dm**2 * dh)
        return xp.select([quantities == "DM_over_rs", quantities == "DH_over_rs"], [dm, dh], dv)

    return make_calibration_problem(
        Calibration(simulate, observed, np.loadtxt(data_directory / "desi_covariance.txt")),
        [(0.01, 0.99), (10, 1000), (-3, 1), (-3, 2)],
        constraint=lambda x: x[..., 2] + x[..., 3] < 0,
    )


def _compute_velocity(phase: np.ndarray, elements: Array, xp: ModuleType) -> Array:
    """The Keplerian velocity at `phase` orbits after conjunction, with radvel's omega."""
    amplitude, e, omega = elements
    anomaly = 2 * xp.arctan(xp.tan((np.pi / 2 - omega) / 2) * xp.sqrt((1 - e) / (1 + e)))
    mean_anomaly = 2 * np.pi * phase + anomaly - e * xp.sin(anomaly)
    anomaly = mean_anomaly + 0.85 * e * xp.sign(xp.sin(mean_anomaly))
    for _ in range(6):
        residual = anomaly - e * xp.sin(anomaly) - mean_anomaly
        anomaly = anomaly - residual / (1 - e * xp.cos(anomaly))
    true_anomaly = 2 * xp.arctan(xp.sqrt((1 + e) / (1 - e)) * xp.tan(anomaly / 2))
    return amplitude * (xp.cos(true_anomaly + omega) + e * xp.cos(omega))


def orbits8(data_directory: Path) -> Problem:
    """Two eccentric orbits in 32 velocities of K2-24 (Petigura et al. 2016).

    The inputs are each planet's amplitude, eccentricity and omega, then an offset and a jitter.
    """
    table = np.loadtxt(data_directory / "k2_24_velocities.csv", delimiter=",", skiprows=1)
    errors, times, velocities = table[:, 1:].T

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        inner = _compute_velocity((times - 2072.79438) / 20.885258, x[:3], xp)
        outer = _compute_velocity((times - 2082.62516) / 42.363011, x[3:6], xp)
        return normal_logpdf(velocities, x[6] + inner + outer, xp.hypot(errors, x[7]), xp).sum()

    bounds = [(0, 20), (0, 0.8), (-np.pi, np.pi)] * 2 + [(-10, 10), (0, 15)]
    return make_box_problem(log_likelihood, bounds, periodic=(2, 5))


def period3(data_directory: Path) -> Problem:
    """The period, amplitude and phase of the 75.7-day planet of HD 164922 (Fulton et al. 2016).

    The outer planet is subtracted first.
    """
    table = np.genfromtxt(data_directory / "hd164922_velocities.txt", dtype=str, skip_header=1)
    times, velocities, errors = table[table[:, 3] == "j", :3].astype(float).T
    times = times - np.median(times)
    angle = 2 * np.pi * times / 1200
    design = np.column_stack([np.ones_like(times), np.cos(angle), np.sin(angle)])
    residuals = velocities - design @ np.linalg.lstsq(design, velocities)[0]

    def simulate(x: Array, xp: ModuleType) -> Array:
        period, amplitude, phase = x
        return amplitude * xp.cos(2 * np.pi * times / period + phase)

    calibration = Calibration(simulate, residuals, np.hypot(errors, 2.9))
    return make_calibration_problem(
        calibration, [(50, 100), (0, 10), (0, 2 * np.pi)], periodic=(2,)
    )
