"""`active_subspace`: sample a function's gradients and form C_N."""

import time
import warnings
from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from jaxsurr import validation
from jaxsurr.domain import as_domain
from jaxsurr.evaluation import (
    CheckpointOption,
    EvaluationError,
    EvaluationLog,
    EvaluationOptions,
    Failure,
    recovery,
    run_evaluations,
)
from jaxsurr.evaluation.derivatives import UntraceableError, compile_with_derivative
from jaxsurr.runtime.devices import GPU_BATCH_FACTOR, is_cpu_default
from jaxsurr.subspace.active import ActiveSubspace
from jaxsurr.subspace.finite_differences import Plan, count_affordable_samples, differentiate
from jaxsurr.subspace.spectrum import active_dimension, decompose_matrix
from jaxsurr.subspace.vectorized import GradientSample, sample_gradients

MAX_SAMPLES = 2**30  # the length of the Sobol sequence
_PILOT_DESIGN_SIZE = 16
_TIMED_CALL_COUNT = 2  # so that one delayed call does not turn vectorization off
_MAX_VECTORIZED_SECONDS = 0.1  # of one call on a CPU


def active_subspace(
    f: Callable[..., Any],
    domain: Any,
    num_samples: int = 300,
    seed: int = 0,
    *,
    gradient: bool | str = "auto",
    max_calls: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    batch_size: int | None = None,
    checkpoint: CheckpointOption = None,
    progress: bool = True,
    timeout: float | None = None,
) -> ActiveSubspace:
    """The active subspace of a scalar function, from its gradients at scrambled Sobol points.

    A JAX function is differentiated under `vmap` on JAX's default device, unless it is expensive,
    or `workers`, `executor`, `checkpoint` or `timeout` needs separate calls. Any other is
    differenced, at D + 1 calls a sample, and a warning gives the total first. `max_calls` lowers
    the number of samples.
    The keywords are those of `jaxsurr.evaluation.EvaluationOptions`.

    >>> import jax.numpy as jnp
    >>> subspace = active_subspace(lambda x: jnp.exp(x[0] + 2 * x[1]), [(-1, 1)] * 3)
    >>> subspace.dim
    1
    """
    validation.require_x64()
    validation.validate_callable(f, "f")
    inputs = as_domain(domain, "domain")
    num_samples = validation.validate_integer(num_samples, "num_samples")
    if num_samples > MAX_SAMPLES:
        raise ValueError(f"num_samples must be at most 2**30, not {num_samples}")
    seed = validation.validate_seed(seed)
    options = EvaluationOptions(
        gradient, max_calls, workers, executor, batch_size, checkpoint, progress, timeout
    )
    with EvaluationLog(inputs, checkpoint, purpose="active_subspace") as log:
        strategy = _SamplingStrategy(f, log, num_samples, seed, options)
        run_evaluations(f, strategy, options, scalar=True)
        return strategy.build_subspace()


def _time_calls(points: np.ndarray, sample_count: int) -> Plan[tuple[int, bool]]:
    """Evaluate `points` in turn until a call is cheap. Return the call count, and whether one was.

    Vectorized calls bypass the log, so no recovery checkpoint holds them. That is acceptable if
    `vmap` saves much of a call's time, or if all `sample_count` calls are too cheap for one.
    """
    max_seconds = _MAX_VECTORIZED_SECONDS * (1 if is_cpu_default() else GPU_BATCH_FACTOR)
    max_seconds = max(max_seconds, recovery.MIN_COST_SECONDS / sample_count)
    for index in range(len(points)):
        start = time.perf_counter()
        yield points[index : index + 1]
        if time.perf_counter() - start < max_seconds:
            return index + 1, True
    return len(points), False


class _SamplingStrategy:
    """A strategy that follows a plan in stages, each of which waits for the one before."""

    status = "sampling gradients"

    def __init__(
        self,
        function: Callable[..., Any],
        log: EvaluationLog,
        sample_count: int,
        seed: int,
        options: EvaluationOptions,
    ) -> None:
        self.log, self._function, self._seed, self._options = log, function, seed, options
        self._row_indices: dict[bytes, int] = {}
        self._indexed_count = 0
        self._queue: deque[np.ndarray] = deque()
        self._sample: GradientSample | None = None
        self._vectorized_call_count, self._vectorized_failures = 0, list[Failure]()
        self._plan = self._make_plan(min(sample_count, options.max_calls or sample_count))
        self._start_stage(next(self._plan))

    @property
    def finished(self) -> bool:
        while self._sample is None and not self._queue and not len(self.log.pending):
            self._advance_plan()
        return self._sample is not None

    def ask(self, count: int) -> np.ndarray:
        x = np.array([self._queue.popleft() for _ in range(min(count, len(self._queue)))])
        if len(x):
            self.log.reserve(x)
        return x

    def build_subspace(self) -> ActiveSubspace:
        while self._sample is None:  # max_calls was reached; the remaining points are missing
            self._advance_plan()
        x, values, gradients, count, total, finite_count = self._sample
        domain, failures = self.log.domain, (*self.log.failures, *self._vectorized_failures)
        is_finite = np.isfinite(values + gradients.sum(axis=1))
        finite_count = int(is_finite.sum()) if finite_count is None else finite_count
        if not is_finite.any():
            raise EvaluationError(
                f"none of the {len(x)} samples has a finite gradient, and {len(failures)} calls "
                "failed; if the function's own gradient is at fault, pass gradient=False"
            )
        if finite_count < count:
            message = f"{count - finite_count} of {count} samples have no finite gradient: left out"
            warnings.warn(message, stacklevel=3)
            x, values, gradients = x[is_finite], values[is_finite], gradients[is_finite]
        if total is None:
            subspace = ActiveSubspace.from_normalised(gradients[:, None], domain)
        else:
            eigenvalues, eigenvectors = decompose_matrix(total / finite_count)
            dim = active_dimension(eigenvalues, finite_count)
            subspace = ActiveSubspace(
                eigenvalues,
                eigenvectors,
                dim,
                domain,
                gradients=gradients[:, None],
                sample_count=finite_count,
            )
        if not subspace.eigenvalues.any():
            warnings.warn("every sampled gradient is zero, so no direction is active", stacklevel=3)
        call_count = self.log.num_calls + self._vectorized_call_count
        return replace(subspace, num_calls=call_count, x=x, values=values, failures=failures)

    def _make_plan(self, count: int) -> Plan[GradientSample]:
        domain, options = self.log.domain, self._options
        make_design = partial(domain.make_design, "sobol", seed=self._seed)
        design, pilot_count = make_design(min(count, _PILOT_DESIGN_SIZE)), 0
        while options.gradient is not False and pilot_count < count:
            pilot_count += 1
            if pilot_count > len(design):
                design = make_design(2 * len(design))
            if np.isfinite((yield design[pilot_count - 1 : pilot_count])).all():
                break  # The first finite value shows whether gradients come with it.
        if self.log.gradients is None and options.gradient in ("auto", False):
            design = make_design(count_affordable_samples((count, domain.dim), options.max_calls))
            values, gradients = yield from differentiate(design)
            return GradientSample(domain.denormalise(design), values, gradients, len(design))

        if options.max_calls is not None:
            count = min(count, options.max_calls - (self.log.spent - len(self.log)))
        compute_gradient = self._trace_gradient(self._stage[0]) if pilot_count < count else None
        if compute_gradient is not None:
            design = make_design(min(count, pilot_count + _TIMED_CALL_COUNT))
            timed_count, is_cheap = yield from _time_calls(design[pilot_count:], count)
            pilot_count += timed_count
            compute_gradient = compute_gradient if is_cheap and pilot_count < count else None
        values = yield make_design(count) if compute_gradient is None else design[:pilot_count]
        x = self._stage
        gradients = self._get_logged_values(x, self.log.gradients, (domain.dim,))
        logged = GradientSample(x, values, domain.normalise_gradients(x, gradients), len(x))
        if compute_gradient is None:
            return logged
        sample = sample_gradients(
            compute_gradient, domain, count, self._seed, logged, options.batch_size
        )
        failed = sample.x[pilot_count:][np.isnan(sample.values[pilot_count:])]
        self._vectorized_failures = [Failure(point, "returned NaN") for point in failed]
        self._vectorized_call_count = count - pilot_count
        return sample

    def _trace_gradient(self, x: np.ndarray) -> Callable[..., Any] | None:
        """Return a traceable x -> (gradient, value), unless the driver must make each call."""
        options = self._options
        has_call_options = (
            options.workers or options.executor or options.checkpoint or options.timeout
        )
        if options.gradient == "returned" or has_call_options:
            return None
        if self.log.gradients is None or not self.log.gradients.any():
            return None  # A trace that gives only zeros is not yet validated.
        try:
            return compile_with_derivative(self._function, x)
        except UntraceableError:
            return None

    def _start_stage(self, stage: np.ndarray) -> None:
        """Queue those of the stage's normalised points that no earlier stage or run has called."""
        self._stage = self.log.domain.denormalise(stage)
        self._index_new_rows()
        known = self._row_indices.keys() | {point.tobytes() for point in self.log.pending}
        self._queue = deque(point for point in self._stage if point.tobytes() not in known)

    def _advance_plan(self) -> None:
        try:
            self._start_stage(
                self._plan.send(self._get_logged_values(self._stage, self.log.values, ()))
            )
        except StopIteration as end:
            self._sample = end.value

    def _index_new_rows(self) -> None:
        new = enumerate(self.log.x[self._indexed_count :], start=self._indexed_count)
        self._row_indices.update((point.tobytes(), row) for row, point in new)
        self._indexed_count = len(self.log)

    def _get_logged_values(
        self, x: np.ndarray, column: np.ndarray | None, shape: tuple
    ) -> np.ndarray:
        """Return the log's `column` at the points `x`, and NaN for any not evaluated."""
        self._index_new_rows()
        rows = np.array([self._row_indices.get(point.tobytes(), -1) for point in x], int)
        found = np.full((len(x), *shape), np.nan)
        if column is not None:
            found[rows >= 0] = column[rows[rows >= 0]]
        return found
