"""The definition of a timing case."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

Size = tuple[int, int]  # N and D


@dataclass(frozen=True)
class Trial:
    """Only `run` is timed. `compute_metrics` then maps its result to any of these entries:

    values: numbers on which the CPU and the GPU must agree.
    error: the test RMSE over the standard deviation of the output.
    calls: the evaluations of the expensive function.
    effective_draws: the minimum over the parameters.
    """

    run: Callable[[], Any]
    compute_metrics: Callable[[Any], dict[str, Any]] = lambda _: {}


@dataclass(frozen=True)
class Case:
    """A call to time.

    Attributes:
        make_trials: given N and D, does the untimed set-up and returns an endless iterator of
            trials. The first is the cold one.
        unit: what N counts.
        sizes: the small size first, then larger ones that change N or D alone.
        tolerance: the maximum difference between the GPU's and the CPU's values, relative to the
            largest value.
        baseline_for: for another library's implementation, the case that uses jaxsurr.
        required_module: the case is skipped if this is not installed.
        preload: whether that module is imported before `make_trials` is called.
        supports_gpu: False if the case runs on the CPU whatever the device.
    """

    make_trials: Callable[[int, int], Iterator[Trial]]
    unit: str
    sizes: tuple[Size, ...]
    tolerance: float = 0.02
    baseline_for: str | None = None
    required_module: str = "jaxsurr"
    preload: bool = True
    supports_gpu: bool = True


def make_cpu_baseline(
    make_trials: Callable[[int, int], Iterator[Trial]],
    unit: str,
    sizes: tuple[Size, ...],
    baseline_for: str,
    required_module: str = "jaxsurr",
    preload: bool = True,
) -> Case:
    """Return the case of another library that does not use a GPU."""
    return Case(
        make_trials,
        unit,
        sizes,
        baseline_for=baseline_for,
        required_module=required_module,
        preload=preload,
        supports_gpu=False,
    )
