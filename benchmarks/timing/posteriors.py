"""Timed cases for inference, and for other samplers on the same surrogate."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

import jaxsurr
from benchmarks.inference.problems import synthetic
from benchmarks.timing.case import Case, Trial, make_cpu_baseline

_HALF_WIDTH = 5.0
_WALKERS = 32


def log_likelihood(x: np.ndarray) -> float:
    """A chain of coupled inputs whose tails are a little heavier than a Gaussian's."""
    return float(-8 * np.sum(np.sqrt(1 + (x - 0.5 * np.roll(x, 1) - 0.3) ** 2)))


def _make_prior(dim: int) -> list[tuple[float, float]]:
    return [(-_HALF_WIDTH, _HALF_WIDTH)] * dim


def _infer(dim: int, **keywords: Any) -> Any:
    return jaxsurr.infer(log_likelihood, _make_prior(dim), seed=0, progress=False, **keywords)


def _compute_quantiles(draws: np.ndarray) -> dict[str, Any]:
    return {"values": np.quantile(draws, [0.16, 0.5, 0.84], axis=0).ravel()}


def _compute_posterior_quantiles(posterior: Any) -> dict[str, Any]:
    return _compute_quantiles(posterior.samples) | {"calls": posterior.num_calls}


def _tell(learner: Any, x: np.ndarray) -> bool:
    """Reads `converged` too, so that work which a tell defers is counted."""
    learner.tell(x, [log_likelihood(point) for point in x])
    return learner.converged


def _make_learner(calls: int, dim: int) -> Any:
    learner = jaxsurr.Learner(_make_prior(dim), seed=0)
    for _ in range(10):
        _tell(learner, learner.ask(max(calls // 10, 1)))
    return learner


def time_ask(calls: int, dim: int) -> Iterator[Trial]:
    return itertools.repeat(Trial(partial(_make_learner(calls, dim).ask, 8)))


def time_tell(calls: int, dim: int) -> Iterator[Trial]:
    learner = _make_learner(calls, dim)
    while True:
        yield Trial(partial(_tell, learner, learner.ask(8)))


def time_posterior(calls: int, dim: int) -> Iterator[Trial]:
    learner = _make_learner(calls, dim)
    while True:
        yield Trial(learner.posterior, _compute_posterior_quantiles)
        _tell(learner, learner.ask(1))


def time_infer(calls: int, dim: int) -> Iterator[Trial]:
    return itertools.repeat(
        Trial(partial(_infer, dim, max_calls=calls), _compute_posterior_quantiles)
    )


def time_infer_gaussian(calls: int, dim: int) -> Iterator[Trial]:
    """The inference benchmark's correlated Gaussian, such as gauss20."""
    problem = synthetic.make_gaussian(dim)
    run = partial(
        jaxsurr.infer, problem.evaluate_numpy, problem.make_prior(), max_calls=calls, progress=False
    )
    return itertools.repeat(Trial(run, _compute_posterior_quantiles))


def time_calibrate(output_count: int, dim: int) -> Iterator[Trial]:
    """A sum of `dim` damped cosines, whose decay rates are unknown, at `output_count` times."""
    times = np.linspace(0, 2, output_count)[:, None]
    basis = np.cos(np.pi * times * np.arange(dim))

    def simulate(x: np.ndarray) -> np.ndarray:
        return (basis * np.exp(-x * times)).sum(axis=1)

    sigma = 0.002 * output_count**0.5  # The posterior's width is then the same at every size.
    observed = simulate(np.ones(dim)) + np.random.default_rng(0).normal(0, sigma, output_count)
    run = partial(
        jaxsurr.calibrate, simulate, [(0, 3)] * dim, observed=observed, sigma=sigma, progress=False
    )
    return itertools.repeat(Trial(run, _compute_posterior_quantiles))


def time_second_infer(calls: int, dim: int) -> Iterator[Trial]:
    """Each run has a likelihood of its own: gauss4, moved and stretched. The second is gauss4."""
    problem = synthetic.gauss4()

    def run(change: float) -> Any:
        return jaxsurr.infer(
            lambda x: problem.evaluate_numpy((1 + change) * x - change),
            problem.make_prior(),
            progress=False,
        )

    return (Trial(partial(run, 0.1 * k), _compute_posterior_quantiles) for k in itertools.count(-1))


def time_sample(count: int, dim: int) -> Iterator[Trial]:
    """The effective fraction of new draws is taken to be that of the result's own draws."""
    result = _infer(dim)
    effective = count * np.min(result.ess) / len(result.samples)
    for seed in itertools.count():
        run = partial(result.sample, count, seed=seed)
        yield Trial(run, lambda draws: _compute_quantiles(draws) | {"effective_draws": effective})


def time_sample_emcee(count: int, dim: int) -> Iterator[Trial]:
    """Vectorised and started on the posterior, with ten steps for each draw that is requested."""
    import emcee

    result = _infer(dim)

    def log_density(x: np.ndarray) -> np.ndarray:
        inside = np.all(np.abs(x) < _HALF_WIDTH, axis=1)
        return np.where(inside, result.surrogate.predict(x), -np.inf)

    def run() -> Any:
        sampler = emcee.EnsembleSampler(_WALKERS, dim, log_density, vectorize=True)
        start = result.samples[:: len(result.samples) // _WALKERS][:_WALKERS]
        sampler.run_mcmc(start, 10 * count // _WALKERS)
        return sampler

    def compute_metrics(sampler: Any) -> dict[str, Any]:
        steps_per_draw = sampler.get_autocorr_time(quiet=True).max()
        return {"effective_draws": sampler.iteration * _WALKERS / steps_per_draw}

    return itertools.repeat(Trial(run, compute_metrics))


def time_sample_dynesty(count: int, dim: int) -> Iterator[Trial]:
    """Its defaults, which determine the number of draws."""
    import dynesty

    predict = _infer(dim).surrogate.predict

    def run() -> Any:
        sampler = dynesty.NestedSampler(
            lambda x: float(predict(x)), lambda unit: _HALF_WIDTH * (2 * unit - 1), dim
        )
        sampler.run_nested(print_progress=False)
        return sampler.results.importance_weights()

    return itertools.repeat(
        Trial(run, lambda weights: {"effective_draws": 1 / (weights @ weights)})
    )


def time_result_method(action: Callable[[Any], object], count: int, dim: int) -> Iterator[Trial]:
    result = _infer(dim, num_samples=count)
    result.save("posterior.jaxsurr")
    return itertools.repeat(Trial(partial(action, result)))


def _make_result_case(action: Callable[[Any], object]) -> Case:
    return Case(partial(time_result_method, action), "draws", _DRAW_SIZES)


_CALL_SIZES = ((60, 3), (600, 3), (60, 8))
_DRAW_SIZES = ((10_000, 4), (100_000, 4), (10_000, 12))
_SAMPLING_TOLERANCE = 0.2  # Rounding makes chains diverge, so only their statistics agree.

CASES = {
    "ask": Case(time_ask, "calls so far", _CALL_SIZES),
    "tell": Case(time_tell, "calls so far", _CALL_SIZES),
    "posterior": Case(time_posterior, "calls so far", _CALL_SIZES, _SAMPLING_TOLERANCE),
    "infer": Case(
        time_infer, "calls allowed", ((1_000, 2), (1_000, 6), (1_000, 15)), _SAMPLING_TOLERANCE
    ),
    "infer-gaussian": Case(
        time_infer_gaussian, "calls allowed", ((1_000, 10), (1_000, 20)), _SAMPLING_TOLERANCE
    ),
    "calibrate": Case(
        time_calibrate,
        "outputs",
        ((100, 4), (1_000, 4), (10_000, 4), (100, 12)),
        _SAMPLING_TOLERANCE,
    ),
    "second-infer": Case(time_second_infer, "nothing", ((1, 4),), _SAMPLING_TOLERANCE),
    "sample": Case(time_sample, "draws", _DRAW_SIZES, _SAMPLING_TOLERANCE),
    "sample-emcee": make_cpu_baseline(
        time_sample_emcee, "draws", _DRAW_SIZES[:1], baseline_for="sample", required_module="emcee"
    ),
    "sample-dynesty": make_cpu_baseline(
        time_sample_dynesty,
        "draws",
        _DRAW_SIZES[:1],
        baseline_for="sample",
        required_module="dynesty",
    ),
    "log_prob": _make_result_case(lambda result: result.log_prob(result.samples)),
    "save-posterior": _make_result_case(lambda result: result.save("posterior.jaxsurr")),
    "load-posterior": _make_result_case(lambda _: jaxsurr.load("posterior.jaxsurr")),
    "plot-posterior": _make_result_case(lambda result: result.plot().savefig("figure.png")),
}
