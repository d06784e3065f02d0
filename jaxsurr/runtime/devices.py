"""The choice between CPU and GPU, and the batching that suits each."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from jaxsurr.runtime import blas

T = TypeVar("T")

GPU_BATCH_FACTOR = 16
MIN_GPU_OBSERVATIONS = 1024


def get_default_device() -> Any:
    """Return the device on which JAX runs a computation of NumPy arrays in this thread."""
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def is_cpu_default() -> bool:
    chosen = jax.default_device.value  # A device, the name of a platform, or None.
    return (getattr(chosen, "platform", chosen) or jax.default_backend()) == "cpu"


def count_observations(arguments: Any) -> int:
    """The size of the largest GP, or of its data, in a pytree."""
    nodes = jax.tree.leaves(arguments, is_leaf=lambda node: hasattr(node, "num_observations"))
    return max((getattr(node, "num_observations", 0) for node in nodes), default=0)


@contextlib.contextmanager
def select_device(*arguments: Any) -> Iterator[None]:
    """A small GP cannot keep a GPU or several BLAS threads busy, so it gets neither."""
    with contextlib.ExitStack() as settings:
        if count_observations(arguments) < MIN_GPU_OBSERVATIONS:
            settings.enter_context(blas.limit_to_one_thread())
            allowed = jax.config.jax_platforms or "cpu"  # type: ignore[attr-defined]
            if not is_cpu_default() and "cpu" in allowed:
                settings.enter_context(jax.default_device("cpu"))
        yield


def batch_map(function: Callable[[Any], T], inputs: Any) -> T:
    """Maps over restarts or chains: in turn on a CPU, where each stops early; at once on a GPU."""
    return jax.lax.map(function, inputs) if is_cpu_default() else jax.vmap(function)(inputs)


def map_in_threads(function: Callable[..., T], shared: tuple[Any, ...], inputs: Any) -> T:
    """Return `function(*shared, inputs)`, which maps over the first axis of `inputs`.

    A CPU runs each row in a thread of its own, and a GPU runs all in one call.
    """
    with select_device(shared):  # It holds the BLAS limit until all threads have finished.
        if not is_cpu_default():
            return function(*shared, inputs)
        context, device = contextvars.copy_context(), get_default_device()

        def run_row(index: int) -> T:
            row = jax.tree.map(lambda leaf: leaf[index : index + 1], inputs)
            # The caller's settings may be local to its thread.
            with jax.enable_x64(), jax.default_device(device):
                return context.copy().run(function, *shared, row)

        with ThreadPoolExecutor() as executor:
            results = executor.map(run_row, range(len(jax.tree.leaves(inputs)[0])))
            return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def compute_chunk_size(for_cpu: int, count: int) -> int:
    """Points in one call: what suits a CPU's cache or, out of many, what keeps a GPU busy."""
    for_gpu = GPU_BATCH_FACTOR * for_cpu
    return for_cpu if is_cpu_default() or count < for_gpu else for_gpu
