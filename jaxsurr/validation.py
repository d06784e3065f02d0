"""Validation of user input. Every error names the argument and the cause."""

import math
import numbers
from collections.abc import Collection
from typing import Any, TypeVar

import jax
import numpy as np

T = TypeVar("T")


def require_x64() -> None:
    """Raise if JAX's 64-bit mode, which importing jaxsurr turns on, was turned off again."""
    if jax.dtypes.canonicalize_dtype(np.float64) != np.float64:
        raise RuntimeError(
            "jaxsurr needs JAX's 64-bit mode, which was turned off after the import; "
            'call jax.config.update("jax_enable_x64", True)'
        )


def as_float_array(value: Any, argument: str) -> np.ndarray:
    """Return a fresh float64 array of `value`. None and masked entries become NaN."""
    try:
        array = np.asanyarray(value)
        if array.dtype.kind in "cSUMm":
            raise TypeError(f"its entries are of type {array.dtype}")
        return np.asarray(np.ma.filled(array.astype(np.float64, order="C"), np.nan))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{argument} must be an array of real numbers: {error}") from None


def as_finite_array(value: Any, argument: str) -> np.ndarray:
    """Return a fresh float64 array of `value`, which must hold no NaN and no infinity."""
    array = as_float_array(value, argument)
    if not np.isfinite(array).all():
        bad = np.argwhere(~np.isfinite(np.atleast_1d(array)))
        first = np.atleast_1d(array)[tuple(bad[0])]
        raise ValueError(
            f"{argument} must be finite, but holds {'NaN' if np.isnan(first) else first} "
            f"at index {bad[0].tolist()} ({len(bad)} of {array.size} entries are not finite)"
        )
    return array


def validate_points(value: Any, dim: int, argument: str) -> np.ndarray:
    """Return finite points of shape (n, dim). A vector is one point, or n points if dim is 1."""
    array = as_finite_array(value, argument)
    if array.ndim == 2 and array.shape[1] == dim:
        return array
    if array.shape in {(dim,), (dim, 1), (0,)} or (dim == 1 and array.ndim < 2):
        return array.reshape(-1, dim)
    raise ValueError(f"{argument} must have shape ({dim},) or (n, {dim}), not {array.shape}")


def validate_integer(value: Any, argument: str, minimum: int = 1) -> int:
    """Return `value` as an int of at least `minimum`. A whole float such as 1e4 is accepted."""
    number = _as_real(value, argument, "an integer")
    if not math.isfinite(number) or number != int(number) or number < minimum:
        raise ValueError(f"{argument} must be an integer of at least {minimum}, not {value!r}")
    return int(number)


def validate_positive(value: Any, argument: str, *, or_zero: bool = False) -> float:
    """Return `value` as a finite float above zero."""
    number = float(_as_real(value, argument, "a number"))
    if not math.isfinite(number) or number < 0 or (number == 0 and not or_zero):
        bound = "at least" if or_zero else "above"
        raise ValueError(f"{argument} must be a finite number {bound} 0, not {value!r}")
    return number


def validate_seed(value: Any, argument: str = "seed") -> int:
    """Return a seed that both NumPy and JAX accept."""
    number = validate_integer(value, argument, minimum=0)
    if number >= 2**63:
        raise ValueError(f"{argument} must be below 2**63, not {value!r}")
    return number


def validate_option(value: T, argument: str, choices: Collection[Any]) -> T:
    """Return `value`, which must be one of `choices`."""
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{argument} must be one of {listed}, not {value!r}")
    return value


def validate_callable(value: T, argument: str) -> T:
    """Return `value`, which must be callable."""
    if not callable(value):
        raise TypeError(f"{argument} must be a function, not a {type(value).__name__}")
    return value


def _as_real(value: Any, argument: str, expected: str) -> float:
    number: Any = value.item() if getattr(value, "shape", None) == () else value
    if isinstance(number, bool) or not isinstance(number, int | float | numbers.Real):
        raise TypeError(f"{argument} must be {expected}, not {value!r}")
    return number if isinstance(number, int) else float(number)
