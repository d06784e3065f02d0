"""Timed cases for subspaces and emulators, and their baselines."""

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import repeat
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxsurr
from benchmarks import libraries
from benchmarks.inference.problems.problem import Array
from benchmarks.timing.case import Case, Trial, make_cpu_baseline

Predictor = Callable[[np.ndarray], Array]

_TRAINING_ROWS = 1_000  # Of the model whose predictions are timed.
_SMALL_TRAINING_ROWS = 100


def simulate(x: Array) -> Array:
    """Smooth, but neither a ridge nor a polynomial; of one point or many, in NumPy or JAX."""
    xp = np if isinstance(x, np.ndarray) else jnp
    weights = 1 / np.arange(1, x.shape[-1] + 1)
    return xp.sin(2 * x @ weights) + xp.exp(-(x**2) @ weights) + xp.cos(3 * x) @ weights**2


def simulate_in_jax(x: Array) -> jax.Array:
    return simulate(jnp.asarray(x))


_compute_gradients = jax.jit(jax.vmap(jax.grad(simulate_in_jax)))


def _sample_points(count: int, dim: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).uniform(-1.0, 1.0, (count, dim))


def _make_bounds(dim: int) -> list[tuple[float, float]]:
    return [(-1.0, 1.0)] * dim


def _measure_accuracy(predict: Predictor, dim: int) -> dict[str, Any]:
    x = _sample_points(1_000, dim, seed=1)
    predicted, actual = np.ravel(predict(x)), simulate(x)
    error = np.sqrt(np.mean((predicted - actual) ** 2)) / actual.std()
    return {"values": predicted[:20], "error": error}


def _get_leading_values(values: Array) -> dict[str, Any]:
    return {"values": np.ravel(values)[:20]}


def _fit_full_gp(x: np.ndarray, y: np.ndarray) -> Predictor:
    return jaxsurr.fit(x, y, subspace=None).predict


def _fit_default(x: np.ndarray, y: np.ndarray) -> Predictor:
    return jaxsurr.fit(x, y).predict


def _fit_sklearn_gp(x: np.ndarray, y: np.ndarray) -> Predictor:
    return libraries.make_sklearn_gp(np.full(x.shape[1], x.shape[1] ** 0.5)).fit(x, y).predict


def _fit_smt_gp(x: np.ndarray, y: np.ndarray) -> Predictor:
    """One start, where its default is ten."""
    return libraries.fit_smt_model("KRG", x, y, n_start=1)


def _fit_botorch_gp(x: np.ndarray, y: np.ndarray) -> libraries.BotorchGP:
    return libraries.BotorchGP(x, y, "cpu" if jax.default_backend() == "cpu" else "cuda")


def _fit_botorch_mean(x: np.ndarray, y: np.ndarray) -> Predictor:
    return _fit_botorch_gp(x, y).predict


def _fit_botorch_std(x: np.ndarray, y: np.ndarray) -> Predictor:
    return _fit_botorch_gp(x, y).std


def _fit_with_gradients(x: np.ndarray, y: np.ndarray) -> Predictor:
    return jaxsurr.fit(x, y, np.asarray(_compute_gradients(x))).predict


def _fit_model(count: int, dim: int) -> Any:
    x = _sample_points(count, dim)
    return jaxsurr.fit(x, simulate(x), subspace=None)


def time_active_subspace(count: int, dim: int) -> Iterator[Trial]:
    run = partial(jaxsurr.active_subspace, simulate_in_jax, _make_bounds(dim), num_samples=count)
    return repeat(
        Trial(partial(run, progress=False), lambda found: _get_leading_values(found.eigenvalues))
    )


def time_bare_gradients(count: int, dim: int) -> Iterator[Trial]:
    """The gradients and their product alone, at points that are already on the device."""

    @jax.jit
    def compute_matrix(x: jax.Array) -> jax.Array:
        gradients = _compute_gradients(x)
        return gradients.T @ gradients

    return repeat(Trial(partial(compute_matrix, jax.device_put(_sample_points(count, dim)))))


def _multiply_stacked(gradients: Iterator[np.ndarray]) -> np.ndarray:
    rows = np.array(list(gradients))
    return rows.T @ rows


def _add_outer_products(gradients: Iterator[np.ndarray]) -> np.ndarray:
    return reduce(operator.iadd, (np.outer(row, row) for row in gradients))


def time_gradient_loop(total: Callable[..., np.ndarray], count: int, dim: int) -> Iterator[Trial]:
    gradient = jax.jit(jax.grad(simulate_in_jax))

    def run() -> tuple[np.ndarray, np.ndarray]:
        return np.linalg.eigh(
            total(np.asarray(gradient(x)) for x in _sample_points(count, dim)) / count
        )

    return repeat(Trial(run))


def _sample_gradients(count: int, dim: int) -> np.ndarray:
    return _sample_points(count, dim) / np.arange(1, dim + 1)


def time_bootstrap(count: int, dim: int) -> Iterator[Trial]:
    subspace = partial(jaxsurr.ActiveSubspace.from_gradients, _sample_gradients(count, dim))
    return repeat(Trial(lambda: subspace().bootstrap(100).eigenvalues, _get_leading_values))


def time_bootstrap_athena(count: int, dim: int) -> Iterator[Trial]:
    baseline = libraries.import_athena_subspaces()(dim=2, n_boot=100)
    return repeat(Trial(partial(baseline.fit, gradients=_sample_gradients(count, dim))))


def time_fit(fit: Callable[..., Predictor], count: int, dim: int) -> Iterator[Trial]:
    x = _sample_points(count, dim)
    return repeat(Trial(partial(fit, x, simulate(x)), partial(_measure_accuracy, dim=dim)))


def time_predict(fit: Callable[..., Predictor], count: int, dim: int) -> Iterator[Trial]:
    x = _sample_points(_TRAINING_ROWS, dim)
    return repeat(
        Trial(partial(fit(x, simulate(x)), _sample_points(count, dim, seed=1)), _get_leading_values)
    )


def time_std(count: int, dim: int) -> Iterator[Trial]:
    return repeat(
        Trial(
            partial(_fit_model(_TRAINING_ROWS, dim).std, _sample_points(count, dim, 1)),
            _get_leading_values,
        )
    )


def time_model_method(
    call: Callable[[Any, np.ndarray], Any], count: int, dim: int
) -> Iterator[Trial]:
    """Time `call(model, x)`, for a model of _SMALL_TRAINING_ROWS rows and `count` new points."""
    model = _fit_model(_SMALL_TRAINING_ROWS, dim)
    return repeat(Trial(partial(call, model, _sample_points(count, dim, seed=1))))


def time_sobol_indices(count: int, dim: int) -> Iterator[Trial]:
    return repeat(Trial(_fit_model(count, dim).sobol_indices))


def time_fit_outputs(output_count: int, dim: int) -> Iterator[Trial]:
    x, times = _sample_points(_SMALL_TRAINING_ROWS, dim), np.linspace(0, 1, output_count)
    y = np.sin(simulate(x)[:, None] * times + x[:, :1])
    return repeat(Trial(partial(jaxsurr.fit, x, y)))


def time_emulation_step(count: int, dim: int) -> Iterator[Trial]:
    """Tell an `EmulationLearner` a batch of results, read its surrogate, and ask for more."""
    learner = jaxsurr.EmulationLearner(_make_bounds(dim))

    def tell_and_ask(x: np.ndarray) -> np.ndarray:
        learner.tell(x, simulate(x))
        learner.surrogate()
        return learner.ask(8)

    tell_and_ask(_sample_points(count, dim))
    return repeat(Trial(lambda: tell_and_ask(learner.pending)))


def _fit_regressor(x: np.ndarray, y: np.ndarray) -> Predictor:
    return jaxsurr.adapters.sklearn.SurrogateRegressor().fit(x, y).predict


def time_cross_validate(count: int, dim: int) -> Iterator[Trial]:
    return repeat(Trial(_fit_model(count, dim).cross_validate))


def time_emulate(count: int, dim: int) -> Iterator[Trial]:
    run = partial(
        jaxsurr.emulate, simulate_in_jax, _make_bounds(dim), max_calls=count, progress=False
    )
    return repeat(Trial(run, lambda model: _measure_accuracy(model.predict, dim)))


def time_save(count: int, dim: int) -> Iterator[Trial]:
    return repeat(Trial(partial(_fit_model(count, dim).save, "model.jaxsurr")))


def time_load(count: int, dim: int) -> Iterator[Trial]:
    _fit_model(count, dim).save("model.jaxsurr")
    run = partial(jaxsurr.load, "model.jaxsurr")
    return repeat(Trial(run, lambda model: _measure_accuracy(model.predict, dim)))


def time_plot_subspace(count: int, dim: int) -> Iterator[Trial]:
    subspace = next(time_active_subspace(count, dim)).run()
    return repeat(Trial(lambda: subspace.plot().savefig("figure.png")))


_SKLEARN, _SMT = "sklearn.gaussian_process", "smt.surrogate_models"
_ROW_SIZES = ((100, 12), (1_000, 12), (100, 120))
_QUERY_SIZES = ((10_000, 12), (100_000, 12), (1_000_000, 12), (10_000, 120))
_JOINT_SIZES = ((200, 12), (2_000, 12), (200, 120))
_BOOTSTRAP_SIZES = ((5_000, 100), (50_000, 100), (5_000, 500))
_GRADIENT_SIZES = ((500, 500), (5_000, 500), (50_000, 500), (500, 50))

CASES = {
    "active_subspace": Case(time_active_subspace, "samples", _GRADIENT_SIZES, tolerance=1e-8),
    "bare-gradients": Case(
        time_bare_gradients, "samples", _GRADIENT_SIZES, baseline_for="active_subspace"
    ),
    "loop-stacking": make_cpu_baseline(
        partial(time_gradient_loop, _multiply_stacked),
        "samples",
        _GRADIENT_SIZES[:2],
        baseline_for="active_subspace",
    ),
    "loop-adding": make_cpu_baseline(
        partial(time_gradient_loop, _add_outer_products),
        "samples",
        _GRADIENT_SIZES[:2],
        baseline_for="active_subspace",
    ),
    "bootstrap": Case(time_bootstrap, "samples", _BOOTSTRAP_SIZES, tolerance=1e-4),
    "bootstrap-athena": make_cpu_baseline(
        time_bootstrap_athena,
        "samples",
        _BOOTSTRAP_SIZES[:1],
        baseline_for="bootstrap",
        required_module="athena",
        preload=False,
    ),
    "fit": Case(partial(time_fit, _fit_default), "rows", _ROW_SIZES, tolerance=0.1),
    "fit-full": Case(partial(time_fit, _fit_full_gp), "rows", _ROW_SIZES),
    "fit-gradients": Case(
        partial(time_fit, _fit_with_gradients), "rows", ((100, 5), (1_000, 5), (100, 50)), 0.1
    ),
    "fit-botorch": Case(
        partial(time_fit, _fit_botorch_mean),
        "rows",
        _ROW_SIZES,
        baseline_for="fit-full",
        required_module="botorch",
    ),
    "fit-sklearn": make_cpu_baseline(
        partial(time_fit, _fit_sklearn_gp),
        "rows",
        _ROW_SIZES[:2],
        baseline_for="fit-full",
        required_module=_SKLEARN,
    ),
    "fit-smt": make_cpu_baseline(
        partial(time_fit, _fit_smt_gp),
        "rows",
        _ROW_SIZES[:2],
        baseline_for="fit-full",
        required_module=_SMT,
    ),
    "predict": Case(partial(time_predict, _fit_full_gp), "queries", _QUERY_SIZES),
    "predict-sklearn": make_cpu_baseline(
        partial(time_predict, _fit_sklearn_gp),
        "queries",
        _QUERY_SIZES[:2],
        baseline_for="predict",
        required_module=_SKLEARN,
    ),
    "std": Case(time_std, "queries", _QUERY_SIZES),
    "predict-botorch": Case(
        partial(time_predict, _fit_botorch_mean),
        "queries",
        _QUERY_SIZES,
        baseline_for="predict",
        required_module="botorch",
    ),
    "std-botorch": Case(
        partial(time_predict, _fit_botorch_std),
        "queries",
        _QUERY_SIZES,
        baseline_for="std",
        required_module="botorch",
    ),
    "covariance": Case(
        partial(time_model_method, lambda model, x: model.covariance(x)), "queries", _JOINT_SIZES
    ),
    "joint-sample": Case(
        partial(time_model_method, lambda model, x: model.sample(x, 100)), "queries", _JOINT_SIZES
    ),
    "update": Case(
        partial(time_model_method, lambda model, x: model.update(x, simulate(x))),
        "new rows",
        ((10, 12), (100, 12), (10, 120)),
    ),
    "sobol_indices": Case(time_sobol_indices, "rows", _ROW_SIZES),
    "fit-outputs": Case(time_fit_outputs, "outputs", ((100, 12), (1_000, 12), (100, 120))),
    "emulation-step": Case(time_emulation_step, "rows", ((200, 5), (2_000, 5), (200, 50))),
    "sklearn-adapter": Case(
        partial(time_fit, _fit_regressor), "rows", _ROW_SIZES, 0.1, required_module="sklearn"
    ),
    "cross_validate": Case(time_cross_validate, "rows", _ROW_SIZES),
    # Rounding can change which points are chosen, so the emulators agree only within their error.
    "emulate": Case(time_emulate, "calls", ((40, 5), (400, 5), (40, 50)), tolerance=0.3),
    "save": Case(time_save, "rows", _ROW_SIZES),
    "load": Case(time_load, "rows", _ROW_SIZES),
    "plot-subspace": Case(time_plot_subspace, "samples", ((300, 10), (3_000, 10), (300, 100))),
}
