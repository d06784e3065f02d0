"""Compiled functions: compiler options, transfers to the host, and precompilation."""

import contextlib
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Generic, ParamSpec, TypeVar

import jax
import numpy as np

from jaxsurr.runtime import cache_keys, devices
from jaxsurr.runtime.executables import Executable, Signature, build_executable

P = ParamSpec("P")
T = TypeVar("T")

# Of all functions together. Each holds hundreds of memory mappings, and XLA crashes once a process
# has used up Linux's default of 65,530.
MAX_EXECUTABLES = 96

# By `optimized`. Level 1 runs two to three times as fast as level 0. From JAX 0.11 on it takes only
# half as long again to compile, which the disk cache repays. JAX 0.10 still offers its older code
# emitters, which compile several times faster at level 0.
CPU_COMPILER_OPTIONS: dict[bool, dict[str, Any]] = {
    optimized: {"xla_backend_optimization_level": 1}
    if jax.__version_info__ >= (0, 11)
    else {"xla_backend_optimization_level": int(optimized), "xla_cpu_use_fusion_emitters": False}
    for optimized in (False, True)
}

_precompiler = contextvars.ContextVar[ThreadPoolExecutor | None]("precompiler", default=None)


class CompiledFunction(Generic[P, T]):
    """A pure function that the host calls, with its executables cached in memory and on disk.

    Calling it favours a short compilation. `optimized` favours a short run, for large inputs.
    Both choose the device by the size of the arguments, and return NumPy arrays that are fetched
    in one transfer. Inside other jitted code, use `function`.

    The disk cache identifies a function of this package by its name and arguments, so its program
    must not depend on mutable global state.
    """

    def __init__(self, function: Callable[P, T], static: tuple[str, ...] = ()) -> None:
        self.function = function
        self.static = static
        self._parameters = inspect.signature(function)
        self._traceable = jax.jit(function, static_argnames=static)
        self._lock = threading.RLock()
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        with devices.select_device(args, kwargs):
            return jax.device_get(self.jitted()(*args, **kwargs))

    def optimized(self, *args: P.args, **kwargs: P.kwargs) -> T:
        with devices.select_device(args, kwargs):
            return jax.device_get(self.jitted(True)(*args, **kwargs))

    def jitted(self, optimized: bool = False) -> Callable[P, T]:
        """Return the equivalent of `jax.jit(function)`.

        It runs on JAX's default device, leaves its results there, and accepts tracers.
        """
        return functools.partial(self._dispatch, optimized)

    def _dispatch(self, optimized: bool, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._parameters.bind(*args, **kwargs).arguments
        static = {name: arguments.pop(name) for name in self.static if name in arguments}
        leaves, input_tree = jax.tree.flatten(arguments)
        device = devices.get_default_device()
        is_eager = jax.config.jax_disable_jit  # type: ignore[attr-defined]
        if is_eager or any(_needs_jit(leaf, device) for leaf in leaves):
            return self._traceable(*args, **kwargs)
        options = CPU_COMPILER_OPTIONS[optimized] if device.platform == "cpu" else {}
        signature = Signature(
            tuple((name, type(value), value) for name, value in static.items()),
            input_tree,
            tuple((each.shape, each.dtype, each.weak_type) for each in map(jax.typeof, leaves)),
            device,
            tuple(options.items()),
            cache_keys.get_jax_options(),
            os.getpid(),
        )
        with self._lock:  # Concurrent calls wait for one compilation.
            compiled, output_tree, output_types = _get_executable(self, signature)
        if _precompiler.get() is not None:
            return output_tree.unflatten(np.zeros(each.shape, each.dtype) for each in output_types)
        return output_tree.unflatten(compiled.result()(*leaves))


@functools.lru_cache(MAX_EXECUTABLES)
def _get_executable(step: CompiledFunction[..., Any], signature: Signature) -> Executable:
    return build_executable(step.function, signature, _precompiler.get())


def _needs_jit(leaf: Any, device: Any) -> bool:
    """Return whether `leaf` is a tracer, or an array that is committed to another device."""
    if isinstance(leaf, jax.core.Tracer):
        return True
    return isinstance(leaf, jax.Array) and leaf.committed and leaf.devices() != {device}


@contextlib.contextmanager
def precompile() -> Iterator[None]:
    """In this context a `CompiledFunction` starts compiling in another thread and returns zeros."""
    executor = ThreadPoolExecutor()
    token = _precompiler.set(executor)
    try:
        yield
    finally:
        _precompiler.reset(token)
        executor.shutdown(wait=False)


def compile_function(*static: str) -> Callable[[Callable[P, T]], CompiledFunction[P, T]]:
    """Make a `CompiledFunction` of a pure function, with the named arguments static."""
    return lambda function: CompiledFunction(function, static)


def map_rows(function: Callable[[Any, Any], T], shared: Any, inputs: tuple[Any, ...]) -> T:
    """Map `function(shared, row)`, which NumPy and JAX can both run, over the rows of `inputs`.

    On a CPU, NumPy runs it row by row and nothing is compiled. A GPU runs it in batches.
    """
    if not devices.is_cpu_default():
        return jax.device_get(_map_in_batches.jitted()(function, shared, inputs))
    results = [function(shared, row) for row in zip(*inputs, strict=True)]
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


@compile_function("function")
def _map_in_batches(function: Callable[[Any, Any], Any], shared: Any, inputs: Any) -> Any:
    with jax.default_matmul_precision("highest"):  # TensorFloat-32 keeps only three digits.
        return jax.lax.map(
            functools.partial(function, shared), inputs, batch_size=devices.GPU_BATCH_FACTOR
        )
