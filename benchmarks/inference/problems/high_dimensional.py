"""Problems with tens to hundreds of inputs, which need gradients. Each is scored on a summary."""

from types import ModuleType

import numpy as np

from benchmarks.inference.problems.problem import (
    Array,
    Problem,
    compute_poisson_deviance,
    make_box_problem,
    normal_logpdf,
)


def ridge50() -> Problem:
    """A banana in three hidden directions. The summary adds two that the data do not inform."""
    basis = np.linalg.qr(np.random.default_rng(50).normal(size=(50, 5)))[0].T

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        a, b, c = basis[:3] @ x
        return (
            normal_logpdf(a, 0.3, 0.5, xp)
            + normal_logpdf(b, a**2 - 1, 0.2, xp)
            + normal_logpdf(c, xp.sin(a), 0.1, xp)
        )

    return Problem(log_likelihood, 50, summary=lambda draws: draws @ basis.T)


def diffusion100() -> Problem:
    """The log-conductivity of a heated rod, in 100 cosine terms, from five noisy temperatures."""
    positions, modes = _make_cosine_basis(terms=100, cells=240, decay=1.5)
    left_of_sensor = np.arange(240)[:, None] < np.arange(40, 240, 40)

    def compute_log_temperatures(x: Array, xp: ModuleType) -> Array:
        """Solves -(k u')' = 1 with u = 0 at both ends."""
        resistance = xp.exp(-x @ modes)
        flux = (resistance @ positions / resistance.sum(axis=-1))[..., None] - positions
        return xp.log((flux * resistance) @ (left_of_sensor / len(positions)))

    rng = np.random.default_rng(100)
    observed = compute_log_temperatures(rng.normal(size=100), np) + 0.05 * rng.normal(size=5)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_log_temperatures(x, xp), 0.05, xp).sum()

    def summarize(draws: np.ndarray) -> np.ndarray:
        return np.hstack([compute_log_temperatures(draws, np), draws[:, 2:5]])

    return Problem(log_likelihood, 100, summary=summarize)


def plume500() -> Problem:
    """A log-normal pollutant source, in 500 cosine terms, measured by four broad detectors."""
    positions, modes = _make_cosine_basis(terms=500, cells=512, decay=1.25)
    footprints = np.exp(-0.5 * ((positions[:, None] - np.linspace(0.15, 0.85, 4)) / 0.12) ** 2)
    footprints /= footprints.sum(axis=0)

    def compute_log_readings(x: Array, xp: ModuleType) -> Array:
        return xp.log(xp.exp(x @ modes) @ footprints)

    rng = np.random.default_rng(500)
    observed = compute_log_readings(rng.normal(size=500), np) + 0.1 * rng.normal(size=4)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_log_readings(x, xp), 0.1, xp).sum()

    def summarize(draws: np.ndarray) -> np.ndarray:
        return np.hstack([compute_log_readings(draws, np), draws[:, [4, 5, 499]]])

    return Problem(log_likelihood, 500, summary=summarize)


def tolerances40() -> Problem:
    """Forty parts within their tolerances, on box priors, and three nonlinear test readings."""
    rng = np.random.default_rng(40)
    nominal = rng.uniform(1.0, 10.0, 40)
    half_width = nominal * rng.uniform(0.02, 0.1, 40)
    influence = rng.normal(size=(40, 3)) / np.arange(1, 41)[:, None] ** 0.5

    def compute_loads(x: Array) -> Array:
        return (x - nominal) / half_width @ influence

    def compute_readings(x: Array, xp: ModuleType) -> Array:
        a, b, c = compute_loads(x)
        return xp.stack([a + 0.2 * b**2, xp.exp(0.4 * b), c + 0.3 * a * b])

    truth = nominal + half_width * rng.uniform(-1.0, 1.0, 40)
    observed = compute_readings(truth, np) + 0.2 * rng.normal(size=3)

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return normal_logpdf(observed, compute_readings(x, xp), 0.2, xp).sum()

    bounds = list(zip(nominal - half_width, nominal + half_width, strict=True))
    return make_box_problem(
        log_likelihood, bounds, summary=lambda x: np.hstack([compute_loads(x), x[:, [0, 1, 39]]])
    )


def counts60() -> Problem:
    """Poisson counts whose log-rates mix 60 inputs: 24 informed directions, a little skewed."""
    rng = np.random.default_rng(60)
    mixing = 0.7 * rng.normal(size=(60, 24)) / np.sqrt(60)
    counts = rng.poisson(30 * np.exp(rng.normal(size=60) @ mixing))

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        return compute_poisson_deviance(counts, 30 * xp.exp(x @ mixing), xp)

    return Problem(log_likelihood, 60, summary=lambda draws: draws @ mixing)


def _make_cosine_basis(terms: int, cells: int, decay: float) -> tuple[np.ndarray, np.ndarray]:
    """The cells' centres on [0, 1], and each term's values there, (terms, cells)."""
    positions = (np.arange(cells) + 0.5) / cells
    order = np.arange(terms)[:, None]
    return positions, np.cos(np.pi * positions * order) / (1 + order) ** decay
