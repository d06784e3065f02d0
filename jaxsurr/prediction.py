"""The prediction front end of every surrogate: input parsing, tracer handling and chunking."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import validation
from jaxsurr.domain import Domain, as_domain
from jaxsurr.gp import Array, pad
from jaxsurr.runtime import devices

# Rows in one compiled call. Two sizes keep compilations few, and the larger bounds the memory.
SMALL_CHUNK_SIZE, CHUNK_SIZE = 8, 512


def evaluate_at_points(
    function: Callable[..., Array], state: Any, x: Any, names: tuple[str, ...], *arguments: Any
) -> Array:
    """Evaluate `function` at the user's `x`, under `jit`, `grad` and `vmap` or outside them.

    Args:
        function: A jitted `function(state, points, *arguments)` that maps points (n, D) to
            (n, ...), row by row.
        state: The model, as a pytree of arrays.
        x: One point or n points, in any form that `parse_points` accepts.
        names: The D input names.

    Returns:
        Shape (...) for one point and (n, ...) for n. It is a NumPy array unless `state` or `x`
        is traced.
    """
    points, is_single = parse_points(x, names)
    result = map_in_chunks(function, state, points, *arguments)
    return result[0] if is_single else result


def parse_points(x: Any, names: tuple[str, ...]) -> tuple[Array, bool]:
    """Return `x` as float64 points (n, D), and whether it was a single point.

    `x` is an array, a nested list, or a dict, Series or DataFrame that is matched with `names`.
    Its entries may be tracers. Concrete entries must be finite.
    """
    validation.require_x64()
    dim = len(names)
    if is_traced(x):
        x = _stack_traced(x, names)
        points = x.reshape(validation.validate_points(np.zeros(x.shape), dim, "x").shape)
    else:
        x = _make_named_domain(names).order_columns(x, "x")
        points = validation.validate_points(x, dim, "x")
    return points, np.shape(x) in {(), (dim,)}


def map_in_chunks(
    function: Callable[..., Array], state: Any, points: Array, *arguments: Any
) -> Array:
    """Return `function(state, points, *arguments)` in bounded memory, for `points` (n, D)."""
    count = len(points)
    if is_traced((points, state)):
        if count <= CHUNK_SIZE:
            return function(state, points, *arguments)
        at_point = jax.checkpoint(lambda point: function(state, point[None], *arguments)[0])
        size = devices.compute_chunk_size(CHUNK_SIZE, count)
        return jax.lax.map(at_point, points, batch_size=size)
    if not count:
        return map_in_chunks(function, state, np.zeros((1, points.shape[1])), *arguments)[:0]
    size = devices.compute_chunk_size(CHUNK_SIZE, count)
    size = SMALL_CHUNK_SIZE if count <= SMALL_CHUNK_SIZE else size
    chunks = (
        pad(np.asarray(points[start : start + size]), size) for start in range(0, count, size)
    )
    with jax.core.eval_context():  # Concrete points may be passed inside a caller's trace.
        results = [np.asarray(function(state, chunk, *arguments)) for chunk in chunks]
    return np.concatenate(results)[:count]


def is_traced(tree: Any) -> bool:
    """Return whether any leaf of the pytree is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _stack_traced(x: Any, names: tuple[str, ...]) -> jax.Array:
    if isinstance(x, list | tuple) and all(isinstance(row, dict) for row in x):
        return jnp.vstack([_stack_traced(row, names) for row in x])
    if not isinstance(x, dict):
        return jnp.asarray(x, float)
    if missing := [name for name in names if name not in x]:
        raise ValueError(f"x lacks the inputs {missing}; it has {list(x)}")
    return jnp.stack([jnp.asarray(x[name], float) for name in names], axis=-1)


@functools.lru_cache(maxsize=16)
def _make_named_domain(names: tuple[str, ...]) -> Domain:
    """Return a domain that serves only to match columns by name."""
    return as_domain(dict.fromkeys(names, (-1, 1)), "domain")
