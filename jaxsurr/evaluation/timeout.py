"""A time limit on one call, inside the process that makes the call."""

import contextvars
import signal
import threading
import time
from collections.abc import Callable
from concurrent import futures
from typing import Any, TypeVar

T = TypeVar("T")

_MAX_TIMEOUT_SECONDS = 1e6  # Some systems' timers overflow above 49 days.
_REPEAT_SECONDS = 1.0  # between interrupts of a function that catches them


class CallTimeout(BaseException):
    """Interrupts a call. Like `KeyboardInterrupt`, it is not caught by `except Exception`."""


def call_with_timeout(function: Callable[[], T], timeout: float) -> T:
    """Return `function()`, or raise `CallTimeout` after `timeout` seconds.

    On a POSIX main thread, the call is interrupted when it next runs Python code or waits in a
    system call. Elsewhere it runs in a daemon thread, which is left running after the timeout.
    """
    if timeout > _MAX_TIMEOUT_SECONDS:
        return function()
    if hasattr(signal, "setitimer") and threading.current_thread() is threading.main_thread():
        return _call_with_alarm(function, timeout)
    return _call_in_thread(function, timeout)


def _call_with_alarm(function: Callable[[], T], timeout: float) -> T:
    is_running, has_expired = True, False

    def interrupt_call(*_: Any) -> None:
        nonlocal has_expired
        if is_running:
            has_expired = True
            raise CallTimeout

    start_time = time.monotonic()
    previous_delay, previous_interval = signal.setitimer(signal.ITIMER_REAL, 0)
    previous_handler = signal.signal(signal.SIGALRM, interrupt_call)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, timeout, _REPEAT_SECONDS)
            result = function()
        finally:
            is_running = False
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler or signal.SIG_DFL)
        if previous_delay:
            delay = max(previous_delay - (time.monotonic() - start_time), 1e-6)
            signal.setitimer(signal.ITIMER_REAL, delay, previous_interval)
    if has_expired:  # The function caught the interrupt, so its return value is a placeholder.
        raise CallTimeout
    return result


def _call_in_thread(function: Callable[[], T], timeout: float) -> T:
    future: futures.Future[T] = futures.Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    context = contextvars.copy_context()
    threading.Thread(target=context.run, args=(run_function,), daemon=True).start()
    if not futures.wait([future], timeout).done:
        raise CallTimeout
    return future.result()
