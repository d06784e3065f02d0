"""Functions and measurements that the emulator tests share. Two inputs keep compilations few."""

import numpy as np
from scipy import stats

UNIT_SQUARE = [(0, 1)] * 2
TEST_POINTS = np.random.default_rng(9).random((500, 2))


def make_sobol_design(count, seed=0):
    return stats.qmc.Sobol(2, rng=seed).random(64)[:count]


def wave(x):
    return np.sin(5 * x[..., 0]) * np.cos(3 * x[..., 1]) + x[..., 1]


def measure_model(model, x, y):
    """Return the relative RMS error, and the coverage of the 95% intervals."""
    low, high = map(np.asarray, model.interval(x))
    rmse = np.sqrt(np.mean((np.asarray(model.predict(x)) - y) ** 2))
    return rmse / y.std(), np.mean((low <= y) & (y <= high))
