"""One evaluation of the user's function: its task, its result, and parsing the return value."""

import enum
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxsurr import validation
from jaxsurr.evaluation.derived import DerivedValues, split_derived, validate_derived
from jaxsurr.evaluation.errors import format_error

TIMEOUT_REASON = "timeout"
WORKER_DIED_REASON = "the worker died"


class GradientMode(enum.Enum):
    VALUE_ONLY = enum.auto()  # a NumPy array in, a value out
    RETURNED = enum.auto()  # a NumPy array in, (value, gradient) out
    COMPILED = enum.auto()  # jit(grad), or a trace error
    AUTODIFF_REQUIRED = enum.auto()  # jit(grad), or else grad without jit

    @property
    def uses_autodiff(self) -> bool:
        return self in (GradientMode.COMPILED, GradientMode.AUTODIFF_REQUIRED)


class EvaluationTask(NamedTuple):
    x: np.ndarray
    mode: GradientMode
    is_probe: bool = False  # whether it repeats a recorded point, to detect an outage
    row_count: int = 0  # the length of the log at submission
    submit_time: float = 0.0  # `time.monotonic()` in the driver's process


class EvaluationResult(NamedTuple):
    """A value, or else one of a `reason`, a `trace_error` and a `fatal` error."""

    task: EvaluationTask
    value: np.ndarray | None = None
    gradient: np.ndarray | None = None
    from_jax: bool = False
    precision: float = 0.0  # the relative difference that compiling or another machine can make
    reason: str | None = None  # why the call failed
    error: BaseException | None = None  # the exception behind that reason
    trace_error: str | None = None  # why the function could not be compiled; no call was made
    fatal: BaseException | None = None  # an error that ends the run
    derived: DerivedValues | None = None
    seconds: float = 0.0  # the duration of the call

    @classmethod
    def from_exception(cls, task: EvaluationTask, error: BaseException) -> "EvaluationResult":
        return cls(task, reason=format_error(error), error=error)

    @classmethod
    def from_timeout(cls, task: EvaluationTask, timeout: float) -> "EvaluationResult":
        reason = f"{TIMEOUT_REASON} after {timeout:g} s"
        return cls(task, reason=reason, error=TimeoutError(reason), seconds=timeout)


def parse_result(
    task: EvaluationTask, returned: Any, gradient: Any, scalar: bool
) -> EvaluationResult:
    """Validate what the function returned. An invalid type or shape gives a `fatal` error."""
    try:
        if task.mode is GradientMode.RETURNED:
            returned, gradient = _split_gradient(returned, scalar)
        returned, entries = split_derived(returned, scalar)
        if returned is None:
            return EvaluationResult(task, reason="returned None")
        value = _validate_value(task, returned, scalar)
        # A compiled function's arrays may have been copied to the host.
        leaves = jax.tree.leaves(returned)
        arrays = [a for a in leaves if isinstance(a, jax.Array) or task.mode.uses_autodiff]
        if np.isnan(value).any():
            return EvaluationResult(task, from_jax=bool(arrays), reason="returned NaN")
        if not scalar and np.isinf(value).any():
            return EvaluationResult(
                task, from_jax=bool(arrays), reason="returned an infinite output"
            )
        derived = validate_derived(entries)
        if gradient is not None and np.isfinite(value).all():
            gradient = _validate_gradient(gradient, (*value.shape, len(task.x)))
        else:
            gradient = None
    except ValueError as error:
        return EvaluationResult(task, fatal=error)
    is_single_precision = any(np.asarray(array).itemsize < 8 for array in arrays)
    precision = 1e-4 if is_single_precision else 1e-7 if arrays else 1e-10
    return EvaluationResult(task, value, gradient, bool(arrays), precision, derived=derived)


def _split_gradient(returned: Any, scalar: bool) -> tuple[Any, Any]:
    if isinstance(returned, tuple | list) and len(returned) == 2:
        return returned[0], returned[1]
    value, _ = split_derived(returned, scalar)
    if not np.isfinite(_as_numbers(value)).all():
        return returned, None
    raise ValueError(
        f'with gradient="returned" the function must return (value, gradient), not {returned!r}'
    )


def _as_numbers(returned: Any) -> np.ndarray:
    return validation.as_float_array(returned, "the function's value")


def _validate_value(task: EvaluationTask, returned: Any, scalar: bool) -> np.ndarray:
    if scalar and isinstance(returned, tuple | list) and len(returned) > 1:
        raise ValueError(
            f"the function must return one number, but returned {len(returned)} values; "
            'if they are (value, gradient), pass gradient="returned"'
        )
    value = _as_numbers(returned).squeeze()
    if value.ndim > (0 if scalar else 1) or value.size == 0:
        expected = "one number" if scalar else "a number or a vector"
        raise ValueError(
            f"the function must return {expected}, but returned shape {np.shape(returned)}"
        )
    if scalar and value == np.inf:
        raise ValueError(
            f"the function returned +inf at x = {task.x.tolist()}; "
            "return NaN for a failure, and -inf for a point that is ruled out"
        )
    return value


def _validate_gradient(gradient: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = validation.as_float_array(gradient, "the function's gradient")
    if array.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(f"the function's gradient must have shape {shape}, not {array.shape}")
    return array.reshape(shape)
