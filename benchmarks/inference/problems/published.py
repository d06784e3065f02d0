"""Benchmarks of the VBMC, sbibm and PEtab literature.

A non-uniform prior is included in the log-likelihood as log(prior density * box volume), so the
evidence equals the published one.
"""

import csv
import importlib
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


def rosenbrock_gaussian6() -> Problem:
    """Two Rosenbrock pairs and two normal variables under a N(0, 3²) prior (Li et al. 2025).

    The box truncates that prior at five standard deviations.
    """
    half_width = 15.0

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        first, second, normal = x[0:4:2], x[1:4:2], x[4:]
        energy = ((second - first**2) ** 2 + (first - 1) ** 2 / 100 + normal**2 / 2).sum()
        return (normal_logpdf(x, 0.0, 3.0, xp) + np.log(2 * half_width)).sum() - energy

    return make_box_problem(log_likelihood, [(-half_width, half_width)] * 6)


def slcp5(data_directory: Path) -> Problem:
    """sbibm's SLCP task: four bivariate normal observations, and four symmetric modes."""
    table = np.loadtxt(data_directory / "slcp_observation.csv", delimiter=",", skiprows=1)
    first, second = table.reshape(4, 2).T

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        means, variances = x[:2], x[2:4] ** 4 + 1e-6
        covariance = xp.tanh(x[4]) * (x[2] * x[3]) ** 2
        slope = covariance / variances[0]
        conditional_mean = means[1] + slope * (first - means[0])
        conditional_std = xp.sqrt(variances[1] - slope * covariance)
        marginal = normal_logpdf(first, means[0], xp.sqrt(variances[0]), xp)
        return (marginal + normal_logpdf(second, conditional_mean, conditional_std, xp)).sum()

    return make_box_problem(log_likelihood, [(-3.0, 3.0)] * 5)


def multisensory6(data_directory: Path) -> Problem:
    """Visuo-vestibular unity judgements (Acerbi et al. 2018), with PyVBMC's spline prior.

    The inputs are the vestibular noise, the visual noise at three coherence levels, the decision
    threshold and the lapse rate. The prior is constant between the plausible bounds, and a
    smoothstep function outside them.
    """
    trials = []
    with np.load(data_directory / "multisensory.npz") as data:
        for level in 1, 2, 3:
            disparity = np.abs(np.diff(data[f"c{level}_stim"], axis=1))[:, 0]
            is_unity = data[f"c{level}_resp"] == 1
            trials += [(level, *trial) for trial in zip(disparity, is_unity, strict=True)]
    unique_trials, counts = np.unique(trials, axis=0, return_counts=True)
    levels, disparities, is_unity = unique_trials.T
    low, high = np.array([[0.5] * 4 + [0.25, 0.005], [80.0] * 4 + [180.0, 0.5]])
    plausible_low, plausible_high = np.array([[1.0] * 5 + [0.01], [40.0] * 4 + [45.0, 0.2]])
    prior_height = 2 * (high - low) / (high - low + plausible_high - plausible_low)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        ndtr = importlib.import_module("scipy.special" if xp is np else "jax.scipy.special").ndtr
        std, threshold, lapse_rate = xp.hypot(x[0], x[levels.astype(int)]), x[4], x[5]
        unity = ndtr((threshold - disparities) / std) - ndtr((-threshold - disparities) / std)
        probability = xp.where(is_unity, unity, 1 - unity) * (1 - lapse_rate) + lapse_rate / 2
        ramp = xp.minimum((x - low) / (plausible_low - low), (high - x) / (high - plausible_high))
        ramp = xp.clip(ramp, 0.0, 1.0)
        return xp.log(probability) @ counts + xp.log(ramp**2 * (3 - 2 * ramp) * prior_height).sum()

    return make_box_problem(log_likelihood, list(zip(low, high, strict=True)))


def _read_petab_table(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def _convolve_exponentials(first: Array, second: Array, time: np.ndarray, xp: ModuleType) -> Array:
    """The integral of exp(-first * s - second * (time - s)) over s in [0, time]."""
    exponent = xp.maximum(xp.abs(first - second) * time, 1e-100)
    return time * xp.exp(-xp.minimum(first, second) * time) * -xp.expm1(-exponent) / exponent


def bruno13(data_directory: Path) -> Problem:
    """Carotenoid cleavage (Bruno et al. 2016): a linear ODE, and 77 measurements with known noise.

    The inputs are log10 values within PEtab's bounds.
    """
    parameters, conditions, rows = (
        _read_petab_table(data_directory / "bruno" / f"{name}.tsv")
        for name in ("parameters", "conditions", "measurements")
    )
    parameters = [row for row in parameters if row["estimate"] == "1"]
    bounds = np.log10([[float(row["lowerBound"]), float(row["upperBound"])] for row in parameters])
    time, observed, noise = (
        np.array([float(row[column]) for row in rows])
        for column in ("time", "measurement", "noiseParameters")
    )
    species, rates = (
        ["bcar", "bcry", "zea", "b10", "ohb10"],
        ["kb1", "kb2", "kc1", "kc2", "kc4", "k5"],
    )
    species_index = np.array([species.index(row["observableId"].removeprefix("o")) for row in rows])
    # Each entry of the condition table is a parameter's identifier, 0 or 1.
    symbols = [*(row["parameterId"] for row in parameters), "0", "1"]
    by_identifier = {row["conditionId"]: row for row in conditions}

    def get_symbol_indices(column: str) -> list[int]:
        return [symbols.index(by_identifier[row["simulationConditionId"]][column]) for row in rows]

    initial_indices = np.array([get_symbol_indices(f"init_{name}") for name in species])
    multiplier_indices = np.array([get_symbol_indices(f"{name}_multiplier") for name in rates])
    rate_indices = np.array([[symbols.index(name)] for name in rates])

    def simulate(x: Array, xp: ModuleType) -> Array:
        values = xp.append(10**x, np.array([0.0, 1.0]))
        bcar, bcry, zea, b10, ohb10 = values[initial_indices]
        kb1, kb2, kc1, kc2, kc4, k5 = values[rate_indices] * values[multiplier_indices]
        concentrations = [
            bcar * xp.exp(-kb1 * time),
            bcry * xp.exp(-(kc1 + kc2) * time),
            zea * xp.exp(-k5 * time),
            b10 * xp.exp(-kb2 * time)
            + kb1 * bcar * _convolve_exponentials(kb1, kb2, time, xp)
            + kc1 * bcry * _convolve_exponentials(kc1 + kc2, kb2, time, xp),
            ohb10 * xp.exp(-kc4 * time)
            + kc2 * bcry * _convolve_exponentials(kc1 + kc2, kc4, time, xp)
            + k5 * zea * _convolve_exponentials(k5, kc4, time, xp),
        ]
        return xp.stack(concentrations)[species_index, np.arange(len(time))]

    return make_calibration_problem(Calibration(simulate, observed, noise), bounds.tolist())
