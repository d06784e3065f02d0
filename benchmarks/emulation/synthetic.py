"""Emulation on functions with known answers.

Errors are the test RMSE over the standard deviation of the output, unless called largest.
"""

import time
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np

import jaxsurr
from benchmarks.emulation import engineering
from benchmarks.emulation.engineering import Metrics, compute_relative_error
from benchmarks.runner import Row, read_peak_megabytes

C = np.array([0.01, 0.7, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.09, 0.1])
LINKS: dict[str, Callable] = {
    "sin a + b²/2 + 0.3ab": lambda a, b: jnp.sin(a) + b**2 / 2 + 0.3 * a * b,
    "sin 2a cos b": lambda a, b: jnp.sin(2 * a) * jnp.cos(b),
    "tanh 2a + cos(2b)/2": lambda a, b: jnp.tanh(2 * a) + jnp.cos(2 * b) / 2,
    "sin 3a + cos 2b + ab": lambda a, b: jnp.sin(3 * a) + jnp.cos(2 * b) + a * b,
}


def make_ridge_function(link: Callable, dim: int, rng: np.random.Generator) -> Callable:
    """`link` of two random orthonormal directions."""
    directions = np.linalg.qr(rng.normal(size=(dim, 2)))[0]
    return lambda x: link(*(x @ directions))


def sample_function(
    f: Callable, count: int, dim: int, rng: np.random.Generator
) -> tuple[np.ndarray, ...]:
    x = rng.uniform(-1, 1, (count, dim))
    return x, *jax.device_get(jax.jit(jax.vmap(jax.value_and_grad(f)))(x))


def compute_test_error(model: jaxsurr.Surrogate, f: Callable, rng: np.random.Generator) -> float:
    x, y, _ = sample_function(f, 2000, model.domain.dim, rng)
    return compute_relative_error(model.predict(x), y)


def measure_product(rng: np.random.Generator, seed: int) -> Metrics:
    def f(x: jax.Array) -> jax.Array:
        return x[1] * x[2] * jnp.exp(C @ x)

    model = jaxsurr.emulate(f, [(-1, 1)] * 10, 250, seed, progress=False)
    x, y, _ = sample_function(f, 1000, 10, rng)
    yield "x₂x₃exp(c·x), 250 calls: d", model.subspace.dim
    yield "x₂x₃exp(c·x), 250 calls: largest error", np.abs(np.asarray(model.predict(x)) - y).max()


def measure_high_dimensional(rng: np.random.Generator, seed: int) -> Metrics:
    for name, link in LINKS.items():
        f = make_ridge_function(link, 500, rng)
        model = jaxsurr.emulate(f, [(-1, 1)] * 500, 100, seed, progress=False)
        yield f"{name}, 500 inputs, 100 calls", compute_test_error(model, f, rng)


def measure_values_only(rng: np.random.Generator, seed: int) -> Metrics:
    for name, link in LINKS.items():
        f = make_ridge_function(link, 25, rng)
        x, y, _ = sample_function(f, 200, 25, rng)
        yield f"{name}, 25 inputs, 200 values", compute_test_error(jaxsurr.fit(x, y), f, rng)


def measure_encoder(rng: np.random.Generator, seed: int) -> Metrics:
    f = make_ridge_function(lambda a, b: jnp.exp(-(a**2) - b**2), 20, rng)
    model = jaxsurr.fit(*sample_function(f, 1000, 20, rng), subspace="deep", dim=1)
    yield (
        "exp(-a² - b²), 20 inputs, encoder with d = 1: 1 - R²",
        compute_test_error(model, f, rng) ** 2,
    )


def measure_bad_gradients(rng: np.random.Generator, seed: int) -> Metrics:
    ridge = make_ridge_function(LINKS["sin 2a cos b"], 6, rng)

    def f(x: jax.Array) -> jax.Array:
        return ridge(x) + 0.2 * jnp.sum(jnp.sin(x) * jnp.roll(x, 1))

    x, y, exact = sample_function(f, 60, 6, rng)
    tests, truth, _ = sample_function(f, 2000, 6, rng)
    noise = exact.std() * rng.normal(size=exact.shape)
    without = compute_relative_error(jaxsurr.fit(x, y).predict(tests), truth)
    kinds = {
        "exact": exact,
        "noisy": exact + noise,
        "random": noise,
        "negated": -exact,
        "tenfold": 10 * exact,
        "permuted": exact[:, ::-1],
        "zero": 0 * exact,
    }
    for name, gradients in kinds.items():
        error = compute_relative_error(jaxsurr.fit(x, y, gradients).predict(tests), truth)
        yield f"error with {name} gradients over that with none", error / without


def measure_large_fit(rng: np.random.Generator, seed: int) -> Metrics:
    f = make_ridge_function(LINKS["sin 2a cos b"], 12, rng)
    x, y, _ = sample_function(lambda x: f(x) + jnp.exp(-x[:4] @ x[:4]), 22_000, 12, rng)
    start = time.perf_counter()
    model = jaxsurr.fit(x[2000:], y[2000:])
    yield "20,000 rows: seconds", time.perf_counter() - start
    yield "20,000 rows: error", compute_relative_error(model.predict(x[:2000]), y[:2000])
    low, high = jax.device_get(model.interval(x[:2000]))
    yield "20,000 rows: coverage", np.mean((low <= y[:2000]) & (y[:2000] <= high))
    yield "20,000 rows: peak GB", (read_peak_megabytes() or np.nan) * 2**20 / 1e9


CASES = {
    "product": measure_product,
    "high_dimensional": measure_high_dimensional,
    "values_only": measure_values_only,
    "deep": measure_encoder,
    "bad_gradients": measure_bad_gradients,
    "sobol_indices": engineering.measure_sobol_indices,
    "two_fidelities": engineering.measure_two_fidelities,
    "estimator_checks": engineering.measure_estimator_checks,
    "large": measure_large_fit,
}


def run_case(case: str, seed: int) -> Iterator[Row]:
    yield {"metrics": dict(CASES[case](np.random.default_rng(seed), seed))}
