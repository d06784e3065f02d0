"""Standard models of six fields, with simulated data. No default was chosen with their help."""

from collections.abc import Callable
from types import ModuleType

import numpy as np

from benchmarks.inference.problems.problem import (
    Array,
    Calibration,
    Problem,
    make_calibration_problem,
)


def _make_problem(
    simulate: Callable[[Array, ModuleType], Array],
    truth: list[float],
    sigma: float,
    bounds: list[tuple[float, float]],
) -> Problem:
    outputs = simulate(np.array(truth), np)
    observed = np.random.default_rng(0).normal(outputs, sigma)
    return make_calibration_problem(Calibration(simulate, observed, sigma), bounds)


def arrhenius2() -> Problem:
    """Chemistry: first-order conversion at four temperatures, from a prefactor and an energy."""
    kelvin, minutes = np.repeat([320.0, 330.0, 340.0, 350.0], 5), np.tile([2, 5, 10, 20, 40], 4)

    def simulate(x: Array, xp: ModuleType) -> Array:
        return 1 - xp.exp(-minutes * 1e4 * x[0] * xp.exp(-x[1] / (8.314e-3 * kelvin)))

    return _make_problem(simulate, [9.0, 40.0], 0.05, [(0.1, 100.0), (25.0, 60.0)])


def horton3() -> Problem:
    """Hydrology: Horton's cumulative infiltration into a soil."""
    hours = np.linspace(0.1, 3.0, 15)

    def simulate(x: Array, xp: ModuleType) -> Array:
        initial, final, decay = x
        return final * hours + (initial - final) * (1 - xp.exp(-decay * hours)) / decay

    return _make_problem(simulate, [75.0, 12.0, 2.0], 0.6, [(20, 200), (0, 20), (0.1, 10)])


def voce4() -> Problem:
    """Materials: the flow stress of a metal with saturating and linear hardening."""
    strains = np.linspace(0.005, 0.25, 25)

    def simulate(x: Array, xp: ModuleType) -> Array:
        return x[0] + x[1] * (1 - xp.exp(-x[2] * strains)) + x[3] * strains

    bounds = [(100.0, 600.0), (10.0, 500.0), (2.0, 100.0), (0.0, 1500.0)]
    return _make_problem(simulate, [280.0, 160.0, 22.0, 400.0], 3.0, bounds)


def randles4() -> Problem:
    """Electrochemistry: the impedance of a Randles cell, with the capacitance in µF."""
    frequencies = 2 * np.pi * np.logspace(-1, 4, 16)

    def simulate(x: Array, xp: ModuleType) -> Array:
        series, transfer, capacitance, warburg = x
        branch = transfer + warburg * (1 - 1j) / np.sqrt(frequencies)
        impedance = series + 1 / (1e-6j * frequencies * capacitance + 1 / branch)
        return xp.concatenate([impedance.real, impedance.imag])

    bounds = [(1.0, 100.0), (10.0, 1000.0), (1.0, 200.0), (1.0, 500.0)]
    return _make_problem(simulate, [20.0, 250.0, 40.0, 120.0], 4.0, bounds)


def yields4() -> Problem:
    """Finance: a Nelson-Siegel yield curve, in percent."""
    years = np.array([0.25, 0.5, 1, 2, 3, 5, 7, 10, 20, 30])

    def simulate(x: Array, xp: ModuleType) -> Array:
        decay = xp.exp(-years / x[3])
        loading = (1 - decay) * x[3] / years
        return x[0] + x[1] * loading + x[2] * (loading - decay)

    bounds = [(0.0, 10.0), (-8.0, 8.0), (-10.0, 10.0), (0.3, 10.0)]
    return _make_problem(simulate, [4.5, -2.0, 3.5, 1.8], 0.03, bounds)


def mogi5() -> Problem:
    """Geophysics: the uplift above a point source of magma, with an offset of the datum."""
    east, north = np.random.default_rng(1).uniform(-8, 8, (2, 30))

    def simulate(x: Array, xp: ModuleType) -> Array:
        squared_distances = (east - x[0]) ** 2 + (north - x[1]) ** 2 + x[2] ** 2
        return x[4] + x[3] * x[2] / squared_distances**1.5

    bounds = [(-8.0, 8.0), (-8.0, 8.0), (0.5, 10.0), (10.0, 2000.0), (-5.0, 5.0)]
    return _make_problem(simulate, [1.5, -2.0, 3.0, 350.0, 0.5], 0.8, bounds)
