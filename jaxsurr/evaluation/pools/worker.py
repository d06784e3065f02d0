"""The functions that run in a worker."""

import os
import pickle
import signal
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any

from jaxsurr.evaluation.errors import TransferError
from jaxsurr.evaluation.pools import fork_guard
from jaxsurr.evaluation.pools.payload import SerializedPayload, WorkerPayload, get_process_token
from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask

Payload = WorkerPayload | SerializedPayload


def run_task(
    payload: Payload, task: EvaluationTask, timeout: float | None, nonce: str
) -> EvaluationResult | None:
    """Return the result, or None if `payload` omits a function that this worker lacks.

    The nonce stops Dask from reusing the result of an equal task.
    """
    if payload.origin == get_process_token():
        return _load_and_call(payload, task, timeout)
    with fork_guard.guard_inherited_backend():
        result = _load_and_call(payload, task, timeout)
        if result is not None:
            fork_guard.report_error(result.error or result.fatal)
    if result is None or result.error is None:
        return result
    return result._replace(error=_make_picklable(result.error, str(result.reason)))


def prepare_task(payload: Payload, task: EvaluationTask) -> int:
    """Load and compile the function, outside the timeout of a call, and return the process id."""
    if (evaluator := payload.get_evaluator()) is not None:
        evaluator.compile_task(task)
    return os.getpid()


def start_local_worker(
    parent_id: int,
    starts_session: bool,
    initializer: Callable[..., object] | None,
    arguments: tuple[Any, ...],
) -> None:
    """Make this worker exit when its parent does, then run the user's initializer.

    With `starts_session`, the worker and its programs form a process group with the worker's id.
    """
    if starts_session:
        os.setsid()

    def exit_with_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(1)
        if starts_session:
            os.killpg(0, signal.SIGKILL)
        os._exit(1)

    if os.getppid() == parent_id:  # On Windows, the parent can be a launcher.
        threading.Thread(target=exit_with_parent, daemon=True).start()
    if initializer is not None:
        initializer(*arguments)


def _load_and_call(
    payload: Payload, task: EvaluationTask, timeout: float | None
) -> EvaluationResult | None:
    try:
        evaluator = payload.get_evaluator()
    except Exception as error:
        return EvaluationResult(task, fatal=TransferError.from_cause(error))
    return None if evaluator is None else evaluator.call(task, timeout)


def _make_picklable(error: BaseException, reason: str) -> BaseException:
    """Return an exception that can be unpickled, with the worker's traceback as a note."""
    note = "In the worker:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(pickle.dumps(error))
    except Exception:  # The user's exception class can fail in any way.
        error = RuntimeError(reason)
    error.add_note(note)
    return error
