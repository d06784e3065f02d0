"""Lets a run store the calls that have finished before SIGTERM ends its process."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

_WORKER_DELAY_SECONDS = 10.0


class _Termination(BaseException):
    pass


def unwind_on_sigterm() -> AbstractContextManager[None]:
    """On SIGTERM, run the body's `finally` clauses, and then take the signal's default action."""

    def raise_termination() -> None:
        raise _Termination

    return _intercept_sigterm(raise_termination)


def delay_sigterm() -> AbstractContextManager[None]:
    """Let an MPI worker outlive rank 0, which `mpiexec` kills as soon as any rank has ended."""

    def terminate_after_delay() -> None:
        time.sleep(_WORKER_DELAY_SECONDS)
        signal.raise_signal(signal.SIGTERM)

    return _intercept_sigterm(terminate_after_delay)


@contextmanager
def _intercept_sigterm(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` on SIGTERM, unless the user has a handler. A second signal is not caught."""
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not is_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    process_id, is_signalled = os.getpid(), False

    def handle_signal(*_: object) -> None:
        nonlocal is_signalled
        is_signalled = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if os.getpid() != process_id:  # A forked worker has inherited the handler.
            signal.raise_signal(signal.SIGTERM)
        callback()

    signal.signal(signal.SIGTERM, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if is_signalled:
            signal.raise_signal(signal.SIGTERM)
