"""Timed cases for the framework adapters on one Gaussian, which `infer-normal` runs directly."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from typing import Any

import numpy as np

import jaxsurr
from benchmarks.timing.case import Case, Trial

_BOUNDS, _MEAN, _STD = (-5.0, 5.0), 0.3, 0.5


def _compute_log_likelihood(x: Any) -> float:
    return float(-0.5 * np.sum(((np.asarray(x) - _MEAN) / _STD) ** 2))


def run_infer(names: list[str], **options: Any) -> Any:
    prior = dict.fromkeys(names, _BOUNDS)
    return jaxsurr.infer(_compute_log_likelihood, prior, **options).samples


def run_numpyro(names: list[str], **options: Any) -> Any:
    import numpyro
    from numpyro import distributions

    def model() -> None:
        x = numpyro.sample("x", distributions.Uniform(*_BOUNDS).expand([len(names)]))
        numpyro.sample("y", distributions.Normal(x, _STD), obs=np.full(len(names), _MEAN))

    return jaxsurr.adapters.numpyro.infer(model, **options).samples


def run_cobaya(names: list[str], **options: Any) -> Any:
    import cobaya

    def compute_from_keywords(**values: float) -> float:
        return _compute_log_likelihood(list(values.values()))

    info = {
        "likelihood": {"normal": {"external": compute_from_keywords, "input_params": names}},
        "params": {name: {"prior": {"min": _BOUNDS[0], "max": _BOUNDS[1]}} for name in names},
        "sampler": {"jaxsurr.adapters.cobaya.Jaxsurr": options},
    }
    return cobaya.run(info)[1].products()["posterior"].samples


def run_bilby(names: list[str], **options: Any) -> Any:
    import bilby

    likelihood = bilby.likelihood.AnalyticalMultidimensionalCovariantGaussian(
        np.full(len(names), _MEAN), _STD**2 * np.eye(len(names))
    )
    priors = {name: bilby.prior.Uniform(*_BOUNDS) for name in names}
    result = bilby.run_sampler(
        likelihood, priors, sampler="jaxsurr", clean=True, resume=False, **options
    )
    return result.posterior[names].to_numpy()


def time_adapter(run: Callable[..., Any], count: int, dim: int) -> Iterator[Trial]:
    names = [f"x{index}" for index in range(dim)]
    call = partial(run, names, num_samples=count, progress=False)
    return repeat(Trial(call, lambda draws: {"values": draws.std(axis=0)}))


def _make_case(run: Callable[..., Any], required_module: str) -> Case:
    sizes = (10_000, 4), (100_000, 4), (10_000, 12)
    return Case(partial(time_adapter, run), "draws", sizes, 0.2, required_module=required_module)


CASES = {
    "infer-normal": _make_case(run_infer, "jaxsurr"),
    "numpyro": _make_case(run_numpyro, "numpyro"),
    "cobaya": _make_case(run_cobaya, "cobaya"),
    "bilby": _make_case(run_bilby, "bilby"),
}
