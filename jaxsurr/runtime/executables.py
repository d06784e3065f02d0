"""Executables for one call signature: loaded from the disk cache, or compiled and stored there."""

import contextlib
import contextvars
import functools
import logging
import os
import pickle
import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import jax
import jaxlib.utils
import numpy as np
from jax.experimental import serialize_executable

from jaxsurr.runtime import cache_keys, disk_cache

logger = logging.getLogger(__name__)

_JAX_CACHE_HIT_EVENT = "/jax/compilation_cache/cache_hits"
_MAX_PROGRAM_BYTES = 2**24  # A larger program is mostly a user's data, which is not cached.
_XLA_WARNING_LEVEL, _XLA_FATAL_LEVEL = 1, 3  # JAX sets the first on import.
_SOURCE_LOCATION = re.compile(r"^#loc.*\n|loc\(#loc\d*\)", re.MULTILINE)
_events = contextvars.ContextVar[list[str] | None]("events", default=None)


class Signature(NamedTuple):
    """What distinguishes one executable of a function from another, within a process."""

    static_arguments: tuple[tuple[str, type, Any], ...]  # name, type and value
    input_tree: Any  # of the dict of the other arguments
    input_types: tuple[tuple[tuple[int, ...], Any, bool], ...]  # shape, dtype and weak_type
    device: Any
    compiler_options: tuple[tuple[str, Any], ...]
    jax_options: tuple[str, ...]
    process_id: int  # A forked process must not run its parent's executables, which would hang.


class Executable(NamedTuple):
    """A program from the flattened inputs to the flattened outputs. It may still be compiling."""

    compiled: Future[jax.stages.Compiled]
    output_tree: Any
    output_types: list[jax.ShapeDtypeStruct]


def build_executable(
    function: Callable[..., Any], signature: Signature, executor: Executor | None = None
) -> Executable:
    """Load or compile `function`. With an `executor`, XLA runs there and this returns at once."""
    uses_cache = cache_keys.IMPORTED_INSTALLATION is not None and disk_cache.get_directory()
    key = _make_signature_key(function, signature) if uses_cache else None
    if key is not None and (loaded := _load_executable(key, signature)):
        return loaded

    inputs = [
        jax.ShapeDtypeStruct(shape, dtype, weak_type=weak_type)
        for shape, dtype, weak_type in signature.input_types
    ]
    with jax.default_device(signature.device):
        flat_function, output_tree = _trace_flat_function(function, signature, inputs)
        stored_tree = output_tree
        if uses_cache and key is None:
            # The treedef may hold a user's types, so only a flat list is stored.
            key = _make_program_key(flat_function, signature, inputs)
            stored_tree = jax.tree.structure([0] * output_tree.num_leaves)
            if key is not None and (loaded := _load_executable(key, signature)):
                return loaded._replace(output_tree=output_tree)
        lowered = flat_function.lower(*inputs)

    def compile_and_store() -> jax.stages.Compiled:
        with _record_events() as events:
            compiled = compile_lowered(lowered, dict(signature.compiler_options))
        # An executable from JAX's own disk cache is serialized without its machine code.
        if key is not None and _JAX_CACHE_HIT_EVENT not in events:
            _store_executable(key, compiled, stored_tree)
        return compiled

    future = executor.submit(compile_and_store) if executor else _make_future(compile_and_store())
    return Executable(future, output_tree, lowered.out_info)


def compile_lowered(lowered: jax.stages.Lowered, options: dict[str, Any]) -> jax.stages.Compiled:
    """Compile with those of XLA's `options` that it accepts. They change only the speed."""
    try:
        return lowered.compile(options or None)
    except jax.errors.JaxRuntimeError as error:
        accepted = {name: value for name, value in options.items() if name not in str(error)}
        if accepted == options:
            raise
        return compile_lowered(lowered, accepted)


@contextlib.contextmanager
def _record_events() -> Iterator[list[str]]:
    """Collect the names of JAX's monitoring events in this thread."""
    events: list[str] = []
    token = _events.set(events)
    try:
        yield events
    finally:
        _events.reset(token)


def _append_event(event: str, **_: Any) -> None:
    if (events := _events.get()) is not None:
        events.append(event)


# It stays registered, since JAX's list of listeners must not change while other threads read it.
jax.monitoring.register_event_listener(_append_event)


def _trace_flat_function(
    function: Callable[..., Any], signature: Signature, inputs: list[jax.ShapeDtypeStruct]
) -> tuple[Any, Any]:
    """Return `function` jitted over flattened inputs and outputs, and the treedef of its result."""
    static_arguments = {name: value for name, _, value in signature.static_arguments}
    output_trees = []

    def call_flat(*leaves: jax.Array) -> list[jax.Array]:
        result = function(**signature.input_tree.unflatten(leaves), **static_arguments)
        outputs, output_tree = jax.tree.flatten(result)
        output_trees.append(output_tree)
        return outputs

    call_flat.__name__ = getattr(function, "__name__", "function")
    flat_function = jax.jit(call_flat)
    flat_function.trace(*inputs)
    return flat_function, output_trees[0]


def _make_signature_key(function: Callable[..., Any], signature: Signature) -> str | None:
    """Return a key that needs no tracing, or None if the call refers to a user's code."""
    name = f"{function.__module__}:{getattr(function, '__qualname__', '<unnamed>')}"
    if not name.startswith("jaxsurr.") or "<" in name:  # A closure's name omits its variables.
        return None
    inputs = signature.input_tree.unflatten(map(str, signature.input_types))
    call = name, signature.static_arguments, inputs, cache_keys.describe_constants()
    program = cache_keys.serialize_signature(call)
    return None if program is None else _make_key(program, signature)


def _make_program_key(
    flat_function: Any, signature: Signature, inputs: list[jax.ShapeDtypeStruct]
) -> str | None:
    """Return a key of the exported program, or None if the program is not self-contained.

    Unlike a lowered program, an exported one includes every closed-over array.
    """
    try:
        exported = jax.export.export(flat_function)(*inputs)
    except Exception:  # A callback to Python, or a custom call outside JAX.
        logger.debug("cannot export %s", flat_function, exc_info=True)
        return None
    if len(exported.mlir_module_serialized) > _MAX_PROGRAM_BYTES:
        return None
    text = _SOURCE_LOCATION.sub("", exported.mlir_module())
    return _make_key(f"{exported.module_kept_var_idx}{text}".encode(), signature)


def _make_key(program: bytes, signature: Signature) -> str:
    settings = signature.input_types, signature.compiler_options, signature.jax_options
    return cache_keys.make_key(program, signature.device, settings)


def _load_executable(key: str, signature: Signature) -> Executable | None:
    if (entry := disk_cache.read_entry(key)) is None:
        return None
    try:
        serialized, example_output = pickle.loads(entry)
        outputs, output_tree = jax.tree.flatten(example_output)
        _initialize_lapack(signature.device, signature.process_id)
        with _suppress_xla_log():
            compiled = serialize_executable.deserialize_and_load(
                serialized,
                jax.tree.structure(((0,) * len(signature.input_types), {})),
                jax.tree.structure(outputs),
                backend=signature.device.client,
                execution_devices=[signature.device],
            )
        return Executable(_make_future(compiled), output_tree, compiled.out_info)
    except Exception:
        logger.debug("cannot load the cache entry %s", key, exc_info=True)
        return None


@contextlib.contextmanager
def _suppress_xla_log() -> Iterator[None]:
    """Hide XLA's error log in this context, unless the user chose a log level.

    On some Intel CPUs, JAX 0.10 mistakes LLVM's tuning flags for missing instructions, and warns
    of SIGILL for every executable that it loads. The key already covers the instruction sets.
    """
    with contextlib.ExitStack() as stack:
        has_jax_level = jax.config.values["jax_logging_level"] not in (None, "NOTSET")
        if not has_jax_level and os.environ.get("TF_CPP_MIN_LOG_LEVEL") == str(_XLA_WARNING_LEVEL):
            jaxlib.utils.absl_set_min_log_level(_XLA_FATAL_LEVEL)
            stack.callback(jaxlib.utils.absl_set_min_log_level, _XLA_WARNING_LEVEL)
        yield


def _store_executable(key: str, compiled: jax.stages.Compiled, output_tree: Any) -> None:
    try:
        # After an upgrade or an edit, this process may run a mixture of old and new modules.
        if cache_keys.hash_installation() != cache_keys.IMPORTED_INSTALLATION:
            return
        # A pickled treedef would lose the identity of the sentinels in equinox's node data.
        example_output = output_tree.unflatten([0] * output_tree.num_leaves)
        if jax.tree.structure(pickle.loads(pickle.dumps(example_output))) == output_tree:
            serialized, *_ = serialize_executable.serialize(compiled)
            disk_cache.write_entry(key, pickle.dumps((serialized, example_output)))
    except Exception:
        logger.debug("cannot store the cache entry %s", key, exc_info=True)


@functools.cache
def _initialize_lapack(device: Any, process_id: int) -> None:
    """JAX binds LAPACK when it first lowers a call to it. Until then, a loaded call crashes."""
    with jax.default_device(device):
        jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2))


def _make_future(compiled: jax.stages.Compiled) -> Future[jax.stages.Compiled]:
    future = Future[jax.stages.Compiled]()
    future.set_result(compiled)
    return future
