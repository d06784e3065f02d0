"""Keeps a process that was forked after JAX started from using JAX.

The child inherits JAX's backend without its threads, so running a computation hangs. On a GPU it
also inherits handles that CUDA does not allow it to use or to free.
"""

import functools
import gc
import os
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized  # It has no public equivalent.

_MESSAGE = "its workers were forked after JAX had started, and JAX hangs in a forked process"


@dataclass
class _ForkState:
    had_backend_at_fork: bool = False
    has_inherited_backend: bool = False
    has_used_jax: bool = False


_state = _ForkState()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: setattr(_state, "had_backend_at_fork", backends_are_initialized()),
        after_in_child=lambda: setattr(_state, "has_inherited_backend", _state.had_backend_at_fork),
    )


@contextmanager
def guard_inherited_backend() -> Iterator[None]:
    """Raise `BrokenExecutor` on exit if the body tried to use an inherited backend."""
    if not _state.has_inherited_backend:
        yield
        return
    _state.has_used_jax = False
    transfer_level = "allow" if jax.default_backend() == "cpu" else "disallow_explicit"
    with _install_guard()(True), jax.transfer_guard(transfer_level):
        yield
    if _state.has_used_jax:
        raise BrokenExecutor(_MESSAGE)


def report_error(error: BaseException | None) -> None:
    """Count an exception as a use of JAX, if it comes from the transfer guard."""
    if error is not None and "Disallowed" in str(error) and "transfer" in str(error):
        _state.has_used_jax = True


@functools.cache
def _install_guard() -> Any:
    """Return a context in which every jitted function misses its cache, and stops at tracing.

    `jax.clear_caches()` would do the same, but it frees the inherited executables.
    """
    gc.freeze()  # Inherited garbage can hold device buffers.
    jax.monitoring.register_event_duration_secs_listener(_stop_compilation)
    return jax.make_user_context()


def _stop_compilation(*_: Any, **__: Any) -> None:
    _state.has_used_jax = True  # The function may catch the exception.
    raise RuntimeError("JAX cannot compile in a forked process")
