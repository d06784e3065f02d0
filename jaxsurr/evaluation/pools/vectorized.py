"""Runs a batch of tasks in one call of `jit(vmap(...))`, if the function is cheap and pure."""

import math
import time
from itertools import islice, takewhile
from typing import Any

import jax
import numpy as np

from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.options import EvaluationOptions
from jaxsurr.evaluation.pools.serial import SerialPool
from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask, parse_result

_MAX_CHUNK_SIZE = 1024
# The entries of all intermediate arrays of one chunk. It bounds the memory, and the work that is
# lost if the run is killed. Unlike a timing it is deterministic, which keeps a run reproducible.
_MAX_CHUNK_ENTRIES = 2**25


class VectorizedPool(SerialPool):
    """A serial pool that runs differentiated tasks in chunks, padded to one compiled size."""

    def __init__(self, evaluator: FunctionEvaluator, options: EvaluationOptions) -> None:
        super().__init__(evaluator, options)
        self._chunk_size: int | None = None  # 0 or 1 once vectorization is ruled out
        self._vectorized: Any = None

    def collect_results(self, timeout: float | None = None) -> list[EvaluationResult]:
        if self._chunk_size is None and self._tasks[0].mode.uses_autodiff:
            self._vectorize_function(self._tasks[0].x)
        candidates = islice(self._tasks, self._chunk_size or 0)
        tasks = list(takewhile(lambda task: task.mode.uses_autodiff, candidates))
        if tasks and self._vectorized is not None:
            try:
                results = self._run_chunk(tasks)
            except Exception:  # A primitive has no batching rule, or the device has no memory.
                self._vectorized = None
            else:
                for _ in tasks:
                    self._tasks.popleft()
                return results
        return super().collect_results(timeout)

    def _vectorize_function(self, x: np.ndarray) -> None:
        jitted = self._evaluator.trace_function(x)
        entry_count = math.inf if jitted is None else count_entries(jitted.trace(x).jaxpr)
        limit = int(_MAX_CHUNK_ENTRIES / max(entry_count, 1))
        self._chunk_size = min(self._batch_size, _MAX_CHUNK_SIZE, limit)
        if self._chunk_size > 1:
            self._vectorized = jax.jit(jax.vmap(jitted))

    def _run_chunk(self, tasks: list[EvaluationTask]) -> list[EvaluationResult]:
        assert self._chunk_size is not None
        start_time = time.monotonic()
        x = np.resize([task.x for task in tasks], (self._chunk_size, len(tasks[0].x)))
        columns, structure = jax.tree.flatten(jax.device_get(self._vectorized(x)))
        seconds = (time.monotonic() - start_time) / len(tasks)
        results = []
        for index, task in enumerate(tasks):
            gradient, returned = jax.tree.unflatten(structure, [c[index] for c in columns])
            result = parse_result(task, returned, gradient, self._evaluator.scalar)
            results.append(result._replace(seconds=seconds))
        return results


def count_entries(jaxpr: Any) -> float:
    """Return the entries of all arrays that `jaxpr` computes, counting each iteration of a loop.

    It is infinite if the cost is unknown, or if padding would repeat a side effect.
    """
    count = 0.0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        if equation.effects or name in ("while", "ffi_call") or "callback" in name:
            return math.inf
        count += sum(getattr(variable.aval, "size", 1) for variable in equation.outvars)
        nested = [item for item in jax.tree.leaves(equation.params) if hasattr(item, "eqns")]
        iteration_count = max(equation.params["length"], 1) if name == "scan" else 1
        count += iteration_count * sum(map(count_entries, nested))
    return count
