"""Compile a JAX function together with its derivative."""

import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.evaluation.derived import get_value_key, split_derived
from jaxsurr.evaluation.errors import format_error

Function = Callable[[Any], Any]


class UntraceableError(Exception):
    """A compiled call of this function cannot replace a direct call."""


def add_derivative(
    function: Function, scalar: bool, transform: Callable[..., Any] = jax.jacrev
) -> Function:
    """Return x -> (derivative of the value, result), from one evaluation."""

    def compute_value_and_result(x: Any) -> tuple[jax.Array, Any]:
        result = function(x)
        return jnp.asarray(split_derived(result, scalar)[0]).astype(jnp.float64), result

    return transform(compute_value_and_result, has_aux=True)


def compile_with_derivative(function: Function, x: np.ndarray) -> Any:
    """Return a jitted x -> (derivative, value), without any derived values."""
    return compile_evaluation(lambda x: split_derived(function(x), True)[0], x, True)


def compile_evaluation(function: Function, x: np.ndarray, scalar: bool) -> Any:
    """Return the jitted `add_derivative(function, scalar)`, having traced but not called it."""

    def compute_arrays(x: Any) -> Any:
        value, derived = split_derived(function(x), scalar)
        value = jnp.asarray(value).squeeze()
        arrays = {name: jnp.asarray(entry) for name, entry in derived.items() if entry is not None}
        # JAX sorts the keys of a plain dict.
        return OrderedDict({get_value_key(scalar): value, **arrays}) if arrays else value

    # Each lambda is new to JAX's cache, so the function is really traced twice.
    first, second = (jax.jit(lambda x: compute_arrays(x)) for _ in range(2))
    try:
        program, second_program = first.trace(x).jaxpr, second.trace(x).jaxpr
        repeatable = _is_same_program(program, second_program)
    except Exception as error:  # untraceable code raises errors of every kind
        raise UntraceableError(f"it cannot be traced ({format_error(error)})") from error
    if not repeatable:
        raise UntraceableError("it holds random numbers or state, which jit would freeze")

    output, _ = split_derived(jax.eval_shape(first, x), scalar)
    reverse = jax.jacrev if output.shape else jax.grad
    # A while loop has only a forward derivative, and a custom_vjp only a reverse one.
    transforms = (reverse, jax.jacfwd) if output.size <= x.size else (jax.jacfwd, reverse)
    errors = []
    for transform in transforms:
        compiled = jax.jit(add_derivative(first, scalar, transform))
        try:
            compiled.lower(x)
        except Exception as error:
            errors.append(error)
        else:
            return compiled
    raise UntraceableError(f"it cannot be differentiated ({format_error(errors[0])})") from errors[
        0
    ]


def _is_same_program(first: Any, second: Any) -> bool:
    # Callbacks and custom derivatives print with their addresses, which differ between traces.
    if re.sub("0x[0-9a-fA-F]+", "", str(first)) != re.sub("0x[0-9a-fA-F]+", "", str(second)):
        return False
    pairs = zip(_get_constants(first), _get_constants(second), strict=True)
    return all(a is b or _get_bytes(a) == _get_bytes(b) for a, b in pairs)


def _get_constants(program: Any) -> list[Any]:
    """Return the closed-over arrays and the literals, which the printed program abbreviates."""
    atoms = [atom for equation in program.eqns for atom in equation.invars]
    return [*program.consts, *(atom.val for atom in atoms if hasattr(atom, "val"))]


def _get_bytes(constant: Any) -> bytes:
    is_key = isinstance(constant, jax.Array) and jnp.issubdtype(constant.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(constant) if is_key else constant).tobytes()
