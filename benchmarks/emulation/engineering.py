"""Sobol indices and two fidelities on standard functions, and scikit-learn's estimator checks."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.stats import qmc

import jaxsurr
from benchmarks.libraries import is_installed

Metrics = Iterator[tuple[str, float]]

ISHIGAMI_DOMAIN = np.array([(-np.pi, np.pi)] * 3)
BOREHOLE_DOMAIN = np.array(
    [
        (0.05, 0.15),
        (100, 50_000),
        (63_070, 115_600),
        (990, 1110),
        (63.1, 116),
        (700, 820),
        (1120, 1680),
        (9855, 12_045),
    ]
)


def ishigami(x: np.ndarray) -> np.ndarray:
    a, b, c = x.T
    return np.sin(a) * (1 + 0.1 * c**4) + 7 * np.sin(b) ** 2


def borehole(x: np.ndarray, factor: float = 2 * np.pi, offset: float = 1.0) -> np.ndarray:
    """Water flow through a borehole. `factor=5, offset=1.5` is the usual low fidelity."""
    radius, influence, upper, upper_head, lower, lower_head, length, conductivity = x.T
    log_ratio = np.log(influence / radius)
    resistance = 2 * length * upper / (log_ratio * radius**2 * conductivity) + upper / lower
    return factor * upper * (upper_head - lower_head) / (log_ratio * (offset + resistance))


def forrester(x: np.ndarray) -> np.ndarray:
    return (6 * x[:, 0] - 2) ** 2 * np.sin(12 * x[:, 0] - 4)


def compute_relative_error(predicted: np.ndarray, actual: np.ndarray) -> float:
    return float(np.sqrt(np.mean((np.asarray(predicted) - actual) ** 2)) / actual.std())


def draw_design(domain: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    unit = qmc.Sobol(len(domain), rng=rng).random_base2((count - 1).bit_length())[:count]
    return qmc.scale(unit, *domain.T)


def measure_sobol_indices(rng: np.random.Generator, seed: int) -> Metrics:
    parts = np.array([(1 + 0.1 * np.pi**4 / 5) ** 2 / 2, 49 / 8, 0.01 * np.pi**8 * 8 / 225])
    expected = np.array([*parts[:2], 0, parts[0] + parts[2], *parts[1:]]) / parts.sum()
    x = draw_design(ISHIGAMI_DOMAIN, 128, rng)
    indices = jaxsurr.fit(x, ishigami(x), domain=ISHIGAMI_DOMAIN).sobol_indices(seed=seed)
    found = [*indices.first_order.values(), *indices.total.values()]
    low, high = np.array(
        [*indices.first_order_interval.values(), *indices.total_interval.values()]
    ).T
    yield "Ishigami, 128 rows: largest error of a Sobol index", np.abs(found - expected).max()
    yield "the same: indices outside their intervals", np.sum((expected < low) | (expected > high))


def measure_two_fidelities(rng: np.random.Generator, seed: int) -> Metrics:
    line = np.linspace(0, 1, 11)[:, None]
    forrester_low = line, forrester(line) / 2 + 10 * (line[:, 0] - 0.5) - 5
    unit = np.array([(0.0, 1.0)])
    yield from _compare_fidelities("Forrester", forrester, unit, line[[0, 4, 6, 10]], forrester_low)
    x, x_low = draw_design(BOREHOLE_DOMAIN, 15, rng), draw_design(BOREHOLE_DOMAIN, 60, rng)
    borehole_low = x_low, borehole(x_low, 5.0, 1.5)
    yield from _compare_fidelities("borehole", borehole, BOREHOLE_DOMAIN, x, borehole_low)


def _compare_fidelities(
    name: str, f: Callable, domain: np.ndarray, x: np.ndarray, low: tuple[np.ndarray, np.ndarray]
) -> Metrics:
    tests = draw_design(domain, 1024, np.random.default_rng(0))
    unrelated = low[0], np.random.default_rng(1).permutation(low[1])
    for label, data in ("two fidelities", low), ("an unrelated one", unrelated), ("one", None):
        model = jaxsurr.fit(x, f(x), domain=domain, low_fidelity=data)
        yield f"{name}, {label}", compute_relative_error(model.predict(tests), f(tests))
    if is_installed("smt"):
        from smt.applications.mfk import MFK

        def scale(points: np.ndarray) -> np.ndarray:
            return qmc.scale(points, *domain.T, reverse=True)

        peer = MFK(theta0=[1.0] * len(domain), print_global=False)
        peer.set_training_values(scale(low[0]), low[1], name=0)
        peer.set_training_values(scale(x), f(x))
        peer.train()
        predicted = peer.predict_values(scale(tests))[:, 0]
        yield f"{name}, SMT's MFK", compute_relative_error(predicted, f(tests))


def measure_estimator_checks(rng: np.random.Generator, seed: int) -> Metrics:
    from sklearn.utils.estimator_checks import check_estimator

    from jaxsurr.adapters.sklearn import SurrogateRegressor

    results = check_estimator(SurrogateRegressor(), on_fail=None, on_skip=None)
    yield "failed scikit-learn checks", sum(result["status"] == "failed" for result in results)
