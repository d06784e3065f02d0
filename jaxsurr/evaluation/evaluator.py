"""Calls the user's function, in this process or in a worker."""

import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.evaluation.derivatives import (
    Function,
    UntraceableError,
    add_derivative,
    compile_evaluation,
)
from jaxsurr.evaluation.errors import format_error
from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask, GradientMode, parse_result
from jaxsurr.evaluation.timeout import CallTimeout, call_with_timeout


class FunctionEvaluator:
    """Calls a function and converts its return value or exception to an `EvaluationResult`."""

    def __init__(self, function: Function, scalar: bool) -> None:
        self.function = function
        self.scalar = scalar
        self._lock = threading.RLock()
        self._jitted: Any = None
        self._compiled: Any = None
        self._trace_error: UntraceableError | None = None
        self._needs_jax_array = False
        self._has_returned = False

    def call(self, task: EvaluationTask, timeout: float | None = None) -> EvaluationResult:
        """Run one task. Compiling counts neither against `timeout` nor in its `seconds`."""
        self.compile_task(task)
        if task.mode is GradientMode.COMPILED and self._trace_error is not None:
            return EvaluationResult(task, trace_error=str(self._trace_error))
        start_time = time.monotonic()
        if timeout is None:
            result = self._evaluate(task)
        else:
            try:
                result = call_with_timeout(lambda: self._evaluate(task), timeout)
            except CallTimeout:
                result = EvaluationResult.from_timeout(task, timeout)
        return result._replace(seconds=time.monotonic() - start_time)

    def trace_function(self, x: np.ndarray) -> Any:
        """Return the jitted x -> (derivative, result), or None if it cannot be traced."""
        with self._lock:
            if self._jitted is None and self._trace_error is None:
                try:
                    self._jitted = compile_evaluation(self.function, x, self.scalar)
                except UntraceableError as error:
                    self._trace_error = error
            return self._jitted

    def compile_task(self, task: EvaluationTask) -> None:
        """Compile the function with its derivative, if `task` needs that and it is possible."""
        with self._lock:
            if not task.mode.uses_autodiff or self._compiled is not None:
                return
            if (jitted := self.trace_function(task.x)) is not None:
                try:
                    self._compiled = jitted.lower(task.x).compile()
                except jax.errors.JaxRuntimeError as error:
                    cause = f"it cannot be compiled ({format_error(error)})"
                    self._jitted, self._trace_error = None, UntraceableError(cause)

    def _evaluate(self, task: EvaluationTask) -> EvaluationResult:
        call = self._call_with_derivative if task.mode.uses_autodiff else self._call_directly
        try:
            gradient, returned = call(task.x)
        except Exception as error:
            if task.mode is GradientMode.AUTODIFF_REQUIRED and self._is_autodiff_error(error):
                fatal = TypeError(
                    "gradient=True needs a function that jax.grad accepts, but "
                    f'{self._trace_error}; pass gradient=False, or "returned" if it computes its '
                    "own gradient"
                )
                return EvaluationResult(task, fatal=fatal)
            return EvaluationResult.from_exception(task, error)
        self._has_returned = True
        return parse_result(task, returned, gradient, self.scalar)

    def _is_autodiff_error(self, error: Exception) -> bool:
        """Distinguish an error of differentiation from a failure at one point."""
        if self._trace_error is None or self._has_returned:
            return False
        from_tracer = isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError)
        return from_tracer or type(error) is type(self._trace_error.__cause__)

    def _call_with_derivative(self, x: np.ndarray) -> tuple[Any, Any]:
        if self._compiled is None:
            return jax.block_until_ready(add_derivative(self.function, self.scalar)(jnp.asarray(x)))
        return jax.block_until_ready(self._compiled(x))

    def _call_directly(self, x: np.ndarray) -> tuple[None, Any]:
        if not self._needs_jax_array:
            try:
                return None, jax.block_until_ready(self.function(x.copy()))
            except AttributeError as error:
                if error.name != "at" or not isinstance(error.obj, np.ndarray):
                    raise
                self._needs_jax_array = True  # it uses x.at[...]
        return None, jax.block_until_ready(self.function(jnp.asarray(x)))
