"""Gradients of a JAX function at Sobol points, with C_N accumulated on the device.

A scrambled Sobol sequence is affine over GF(2): as integers, p(i XOR j) = p(i) XOR p(j) XOR p(0).
So chunk c of 2^b points is the first chunk XOR one offset, p(c 2^b) XOR p(0), and the device
generates the same points as `Domain.design` from that chunk and the offsets.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from jaxsurr.domain import Domain
from jaxsurr.runtime.compilation import CompiledFunction
from jaxsurr.runtime.devices import compute_chunk_size, is_cpu_default

MAX_RETAINED_ROWS = 8192  # Later rows enter C_N only, so that memory does not grow with them.

_CPU_CHUNK_SIZE = 256  # points under one vmap
_MIN_CHUNK_COUNT = 8  # so that the last chunk's padding adds at most an eighth to the work
_CHUNKS_PER_BLOCK = 16  # in one call from the host
_SOBOL_SCALE = 2.0**30  # SciPy's points are integers over this
_MIN_UNIT = 2.0**-32  # as in Domain.design


class GradientSample(NamedTuple):
    """The first n of `total_count` samples, and the sum of g gᵀ over all of them if n is less.

    Gradients g are in normalised inputs. Values and gradients are NaN where there is none.
    """

    x: np.ndarray  # (n, D)
    values: np.ndarray  # (n,)
    gradients: np.ndarray  # (n, D)
    total_count: int
    outer_product_sum: np.ndarray | None = None  # (D, D), over the finite samples
    finite_count: int | None = None


def sample_gradients(
    compute_gradient: Callable[[jax.Array], tuple[jax.Array, jax.Array]],
    domain: Domain,
    count: int,
    seed: int,
    pilot: GradientSample,
    batch_size: int | None,
) -> GradientSample:
    """Extend `pilot` to the `count` points of `domain.make_design("sobol", count, seed)`.

    Args:
        compute_gradient: a traceable x (D,) -> (gradient (D,), value).
        pilot: the leading samples, which are already evaluated.
        batch_size: the maximum number of points under one `vmap`.
    """
    max_size = min(
        batch_size or compute_chunk_size(_CPU_CHUNK_SIZE, count), count // _MIN_CHUNK_COUNT
    )
    chunk_size = 1 << max(max_size, 1).bit_length() - 1
    chunk_count = -(-count // chunk_size)
    chunks_per_block = min(chunk_count, _CHUNKS_PER_BLOCK)
    retained_count = min(count, max(MAX_RETAINED_ROWS, pilot.total_count))
    first_chunk, generators = _make_sobol_generators(domain.dim, seed, chunk_size, chunk_count)
    run_block = _compile_block(compute_gradient, domain)

    device_chunk, blocks = jax.device_put(first_chunk), []
    totals = np.zeros((domain.dim, domain.dim)), np.zeros((), int)
    for first_index in range(0, chunk_count, chunks_per_block):
        offsets = _compute_offsets(generators, first_index + np.arange(chunks_per_block))
        # Splines have no traced inverse, so the host maps the points of such a domain.
        mapped = _map_on_host(first_chunk ^ offsets[:, None], domain) if domain.marginals else None
        start = first_index * chunk_size
        rows, terms = run_block(
            device_chunk, offsets, mapped, pilot.total_count - start, count - start
        )
        if retained_count < count:
            totals = _accumulate_totals(totals, *terms)
        if start < retained_count:
            blocks.append(jax.device_get(rows))

    x, values, gradients = (
        np.concatenate(parts)[:retained_count] for parts in zip(*blocks, strict=True)
    )
    gradients = domain.normalise_gradients(x, gradients)
    x[: pilot.total_count], values[: pilot.total_count], gradients[: pilot.total_count] = pilot[:3]
    if retained_count == count:
        return GradientSample(x, values, gradients, count)
    total, finite_count = jax.device_get(totals)
    factor = np.eye(domain.dim)
    factor[np.ix_(domain.correlated, domain.correlated)] = domain.factor
    finite_rows = pilot.gradients[np.isfinite(pilot.values + pilot.gradients.sum(axis=1))]
    total = factor.T @ total @ factor + finite_rows.T @ finite_rows
    return GradientSample(x, values, gradients, count, total, int(finite_count) + len(finite_rows))


def _make_sobol_generators(
    dim: int, seed: int, chunk_size: int, chunk_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first chunk (chunk_size, D) as integers, and the offsets of chunks 1, 2, 4, ..."""
    from scipy.stats import qmc

    engine = qmc.Sobol(dim, rng=np.random.default_rng(seed))
    points = [engine.random(chunk_size)]
    for bit in range((chunk_count - 1).bit_length()):
        points.append(engine.fast_forward((chunk_size << bit) - engine.num_generated).random(1))
    integers = (np.vstack(points) * _SOBOL_SCALE).astype(np.uint32)
    return integers[:chunk_size], integers[chunk_size:] ^ integers[0]


def _compute_offsets(generators: np.ndarray, chunk_indices: np.ndarray) -> np.ndarray:
    """Return (k, D): for each of k indices, the XOR of the generators of its set bits."""
    bits = chunk_indices[:, None] >> np.arange(len(generators)) & 1
    return np.bitwise_xor.reduce(bits[..., None].astype(np.uint32) * generators, axis=1)


def _normalise_integers(integers: Any, domain: Domain, ndtri: Callable[[Any], Any]) -> Any:
    """Map Sobol integers (..., D) to normalised points, in NumPy or JAX."""
    unit = (integers.astype(float) / _SOBOL_SCALE).clip(min=_MIN_UNIT)
    if domain.is_uniform.all():
        return 2 * unit - 1
    return unit.__array_namespace__().where(domain.is_uniform, 2 * unit - 1, ndtri(unit))


def _map_on_host(integers: np.ndarray, domain: Domain) -> tuple[np.ndarray, np.ndarray]:
    """Return the points x, and the diagonal of dx/du without the correlation's factor."""
    x = domain.denormalise(_normalise_integers(integers, domain, special.ndtri))
    rows = x.reshape(-1, domain.dim)
    jacobian = domain.normalise_gradients(rows, np.ones_like(rows))
    jacobian[:, domain.correlated] = domain.scale[domain.correlated]
    return x, jacobian


def _map_on_device(integers: jax.Array, domain: Domain) -> jax.Array:
    """Return the points x of a domain whose inputs are all uniform or normal."""
    u = _normalise_integers(integers, domain, jax.scipy.special.ndtri)
    if len(domain.correlated):
        u = u.at[:, domain.correlated].set(u[:, domain.correlated] @ domain.factor.T)
    return jnp.clip(u * domain.scale + domain.centre, domain.low, domain.high)


def _accumulate_totals(totals: tuple[Any, Any], rows: jax.Array, count: jax.Array) -> Any:
    """Return `totals` plus rowsᵀ rows and `count`."""
    if is_cpu_default():  # BLAS uses the product's symmetry, which XLA does not.
        return _add_block(totals, np.asarray(rows), int(count))
    jax.block_until_ready(totals)  # Bounds the blocks in flight, and so the memory.
    return jax.jit(_add_block)(totals, rows, count)


def _add_block(totals: tuple[Any, Any], rows: Any, count: Any) -> tuple[Any, Any]:
    return totals[0] + rows.T @ rows, totals[1] + count


def _compile_block(
    compute_gradient: Callable[[jax.Array], Any], domain: Domain
) -> Callable[..., Any]:
    def evaluate_block(
        first_chunk: jax.Array,
        offsets: jax.Array,
        mapped: tuple[jax.Array, jax.Array] | None,
        start: jax.Array,
        stop: jax.Array,
    ) -> Any:
        """Return the block's (x, values, gradients), and its terms of C_N with their count.

        The terms are the scaled gradients of the finite rows in start:stop, and zero elsewhere.
        """
        chunk_size, shape = len(first_chunk), (len(offsets), *first_chunk.shape)

        def evaluate_chunk(index: jax.Array, buffers: Any) -> Any:
            x = mapped[0][index] if mapped else _map_on_device(first_chunk ^ offsets[index], domain)
            gradients, values = jax.vmap(compute_gradient)(x)
            rows = x, values.astype(float), gradients.astype(float)
            return jax.tree.map(lambda buffer, part: buffer.at[index].set(part), buffers, rows)

        chunk_count = jnp.minimum(-(-stop // chunk_size), len(offsets))
        buffers = jnp.zeros(shape), jnp.zeros(shape[:2]), jnp.zeros(shape)
        buffers = jax.lax.fori_loop(0, chunk_count, evaluate_chunk, buffers)
        x, values, gradients = (buffer.reshape(-1, *buffer.shape[2:]) for buffer in buffers)
        indices = jnp.arange(len(x))
        is_used = (start <= indices) & (indices < stop) & jnp.isfinite(values + gradients.sum(1))
        terms = jnp.where(is_used[:, None], gradients * (mapped[1] if mapped else domain.scale), 0)
        return (x, values, gradients), (terms, is_used.sum())

    return CompiledFunction(evaluate_block).jitted(optimized=True)
