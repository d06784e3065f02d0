"""The driver's side of one task on an executor: submit it, and wait for its result."""

import pickle
import threading
import time
import uuid
from concurrent import futures
from typing import Any

from jaxsurr.evaluation.errors import TransferError
from jaxsurr.evaluation.pools.payload import WorkerPayload
from jaxsurr.evaluation.pools.worker import run_task
from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask

_POLL_SECONDS = 0.1
_TRANSPORT_ERRORS = (pickle.PickleError, TypeError, AttributeError, ImportError)


class UnresponsiveWorkerError(Exception):
    """A future has been running for longer than its limit."""


def run_on_executor(
    executor: futures.Executor,
    payload: WorkerPayload,
    task: EvaluationTask,
    closed: threading.Event,
    *,
    call_timeout: float | None = None,
    wait_timeout: float | None = None,
) -> EvaluationResult:
    """Run one task, and block until it has a result.

    Args:
        closed: Once it is set, the wait ends with `CancelledError`.
        call_timeout: The time limit that the worker applies to the call.
        wait_timeout: The running time of the future that raises `UnresponsiveWorkerError`.
    """
    for sent_payload in payload.omit_large_data(), payload:
        future = executor.submit(run_task, sent_payload, task, call_timeout, uuid.uuid4().hex)
        wait_for_future(future, closed, wait_timeout)
        error = future.exception()
        if isinstance(error, futures.BrokenExecutor | KeyboardInterrupt):
            raise error
        if isinstance(error, _TRANSPORT_ERRORS):
            raise TransferError.from_cause(error) from error
        if error is not None:
            return EvaluationResult.from_exception(task, error)
        if (result := future.result()) is not None:
            return result._replace(task=task)
    raise AssertionError("a payload with data always gives a result")


def wait_for_future(
    future: futures.Future[Any], closed: threading.Event, timeout: float | None = None
) -> None:
    # Unlike futures.wait, a callback is also notified of a future that a shutdown has cancelled.
    done = threading.Event()
    future.add_done_callback(lambda _: done.set())
    start_time = time.monotonic()
    while not done.wait(_POLL_SECONDS):
        if closed.is_set():
            future.cancel()
            raise futures.CancelledError
        if not future.running():
            start_time = time.monotonic()
        elif timeout is not None and time.monotonic() - start_time > timeout:
            raise UnresponsiveWorkerError
