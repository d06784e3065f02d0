"""Plain NUTS on a true likelihood, in coordinates z where the prior is standard normal."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.scipy.special import ndtr
from numpyro.infer.hmc import hmc

from benchmarks.inference.problems.problem import Array, Problem

jax.config.update("jax_enable_x64", True)

Chain = Callable[[jax.Array, np.ndarray], tuple[jax.Array, jax.Array]]


def to_inputs(problem: Problem, z: Array) -> Array:
    if problem.bounds is None:
        return z
    low, high = problem.bounds.T
    return low + (high - low) * ndtr(z)


def log_likelihood(problem: Problem, z: jax.Array) -> jax.Array:
    return problem.evaluate_jax(to_inputs(problem, z))


def compile_over_rows(
    function: Callable[[jax.Array], jax.Array],
) -> Callable[[np.ndarray], jax.Array]:
    """`function` for many points, in chunks that keep memory flat."""
    return jax.jit(partial(jax.lax.map, function, batch_size=1_000))


def make_chain(problem: Problem, warmup: int, draws: int, dense_mass: bool = False) -> Chain:
    """A compiled (key, start) -> (positions, gradients spent on each), the warm-up's included."""
    start_kernel, step_kernel = hmc(lambda z: z @ z / 2 - log_likelihood(problem, z), algo="NUTS")

    def step(state: Any, _: None) -> tuple[Any, tuple[jax.Array, jax.Array]]:
        state = step_kernel(state)
        return state, (state.z, state.num_steps)

    def chain(key: jax.Array, start: np.ndarray) -> tuple[jax.Array, jax.Array]:
        state = start_kernel(start, warmup, dense_mass=dense_mass, rng_key=key)
        return jax.lax.scan(step, state, length=warmup + draws)[1]

    return jax.jit(chain)
