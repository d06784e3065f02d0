"""Nonlinear regressions of the NIST Statistical Reference Datasets, read from nist/NAME.dat."""

import re
from pathlib import Path
from types import ModuleType

import numpy as np

from benchmarks.inference.problems.problem import (
    Array,
    Calibration,
    Problem,
    make_calibration_problem,
)

_HEADER_LINE_COUNT = 60


def _compute_two_peaks(t: Array, b: Array, xp: ModuleType) -> Array:
    peaks = (
        height * xp.exp(-(((t - mean) / width) ** 2)) for height, mean, width in (b[2:5], b[5:])
    )
    return b[0] * xp.exp(-b[1] * t) + sum(peaks)


def _compute_three_cycles(t: Array, b: Array, xp: ModuleType) -> Array:
    return b[0] + sum(
        cosine * xp.cos(2 * np.pi * t / period) + sine * xp.sin(2 * np.pi * t / period)
        for period, cosine, sine in ((12, b[1], b[2]), b[3:6], b[6:])
    )


def _compute_cubic_ratio(t: Array, b: Array, xp: ModuleType) -> Array:
    return (b[0] + t * (b[1] + t * (b[2] + t * b[3]))) / (1 + t * (b[4] + t * (b[5] + t * b[6])))


# Each model is a function of the predictor t, the parameters b and xp, with the prior's bounds.
# fmt: off
MODELS = {
    "Misra1a": (lambda t, b, xp: b[0] * (1 - xp.exp(-b[1] * t)), [(100, 600), (1e-4, 1e-3)]),
    "Chwirut2": (
        lambda t, b, xp: xp.exp(-b[0] * t) / (b[1] + b[2] * t),
        [(0.01, 0.5), (0.001, 0.02), (0.002, 0.03)],
    ),
    "Eckerle4": (
        lambda t, b, xp: b[0] / b[1] * xp.exp(-0.5 * ((t - b[2]) / b[1]) ** 2),
        [(0.5, 3), (1, 12), (430, 480)],
    ),
    "MGH10": (
        lambda t, b, xp: b[0] * xp.exp(b[1] / (t + b[2])),
        [(0.002, 0.02), (4000, 8000), (250, 450)],
    ),
    "Rat43": (
        lambda t, b, xp: b[0] / (1 + xp.exp(b[1] - b[2] * t)) ** (1 / b[3]),
        [(400, 1000), (1, 15), (0.2, 2), (0.1, 5)],
    ),
    "MGH09": (
        lambda t, b, xp: b[0] * t * (t + b[1]) / (t * (t + b[2]) + b[3]),
        [(0.05, 0.5), (0, 2), (0, 1), (0.01, 1)],
    ),
    "Thurber": (
        _compute_cubic_ratio,
        [(1000, 1500), (1000, 2000), (300, 900), (30, 130), (0.6, 1.3), (0.25, 0.55), (0.01, 0.09)],
    ),
    "Gauss1": (
        _compute_two_peaks,
        [(70, 130), (0.005, 0.02), (60, 140), (50, 85), (12, 35), (40, 110), (160, 200), (10, 30)],
    ),
    "ENSO": (
        _compute_three_cycles,
        [(5, 15), (-5, 5), (-5, 5), (35, 55), (-5, 5), (-5, 5), (20, 32), (-5, 5), (-5, 5)],
    ),
}
# fmt: on


def load_regression(name: str, data_directory: Path) -> Problem:
    """The noise is the data set's certified residual standard deviation."""
    model, bounds = MODELS[name]
    path = data_directory / "nist" / f"{name}.dat"
    sigma = float(re.search(r"Residual Standard Deviation:\s+(\S+)", path.read_text())[1])
    observed, predictor = np.loadtxt(path, skiprows=_HEADER_LINE_COUNT).T
    calibration = Calibration(lambda x, xp: model(predictor, x, xp), observed, sigma)
    return make_calibration_problem(calibration, bounds)
