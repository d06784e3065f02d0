"""The processes of `workers=n`."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent import futures
from contextlib import suppress
from typing import Any

from jaxsurr.evaluation.errors import TransferError
from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.pools.payload import WORKER_ENVIRONMENT, WorkerPayload
from jaxsurr.evaluation.pools.transport import (
    UnresponsiveWorkerError,
    run_on_executor,
    wait_for_future,
)
from jaxsurr.evaluation.pools.worker import prepare_task, start_local_worker
from jaxsurr.evaluation.task import WORKER_DIED_REASON, EvaluationResult, EvaluationTask

Initializer = tuple[Callable[..., object] | None, tuple[Any, ...]]


class LocalWorkers:
    """Single-process loky executors, so that killing or losing one affects only its own call."""

    def __init__(
        self,
        evaluator: FunctionEvaluator,
        worker_count: int,
        timeout: float | None,
        initializer: Initializer,
    ) -> None:
        self._payload = WorkerPayload(evaluator, by_reference=False)
        self._worker_count, self._timeout, self._initializer = worker_count, timeout, initializer
        self._uses_sessions = timeout is not None and hasattr(os, "setsid")
        self._workers: list[Any] = []
        self._idle_workers: deque[Any] = deque()
        self._lock = threading.Lock()
        self._closed = threading.Event()

    def start_workers(self, task: EvaluationTask) -> None:
        """Start all workers concurrently, and raise before any call if the function cannot load."""
        workers = [self._create_worker() for _ in range(self._worker_count)]
        for future in [worker.submit(prepare_task, self._payload, task) for worker in workers]:
            if (error := future.exception()) is not None:
                raise TransferError.from_cause(error) from error
        self._idle_workers += workers

    def run_task(self, task: EvaluationTask) -> EvaluationResult:
        """Run one task on an idle or new worker, and block until it has a result."""
        with self._lock:
            worker = self._idle_workers.popleft() if self._idle_workers else None
        is_new = worker is None
        worker = worker or self._create_worker()
        start_time = time.monotonic()
        try:
            # The timeout starts after this. It also finds a worker that died between calls.
            payload = self._payload if is_new else self._payload.omit_large_data()
            preparation = worker.submit(prepare_task, payload, task)
            wait_for_future(preparation, self._closed)
            if isinstance(error := preparation.exception(), futures.BrokenExecutor):
                raise error
        except futures.BrokenExecutor as error:
            self._kill_worker(worker)
            if is_new:
                return EvaluationResult(task, reason=WORKER_DIED_REASON, error=error)
            return self.run_task(task)
        try:
            result = run_on_executor(
                worker, self._payload, task, self._closed, wait_timeout=self._timeout
            )
        except UnresponsiveWorkerError:
            assert self._timeout is not None
            # loky kills one process at a time, so a running script could start its next program.
            self._signal_group(preparation.result(), "SIGSTOP")
            self._kill_worker(worker)
            self._signal_group(preparation.result(), "SIGKILL")
            return EvaluationResult.from_timeout(task, self._timeout)
        except futures.BrokenExecutor as error:
            self._kill_worker(worker)
            seconds = time.monotonic() - start_time
            return EvaluationResult(task, reason=WORKER_DIED_REASON, error=error, seconds=seconds)
        self._idle_workers.append(worker)
        return result

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            workers = list(self._workers)
        for worker in workers:
            self._kill_worker(worker)

    def _signal_group(self, process_id: int, signal_name: str) -> None:
        if self._uses_sessions:
            with suppress(ProcessLookupError, PermissionError):  # The group has no live process.
                os.killpg(process_id, signal.Signals[signal_name])

    def _kill_worker(self, worker: Any) -> None:
        """Kill the worker and every process that it has started."""
        with self._lock:
            if worker not in self._workers:
                return
            self._workers.remove(worker)
        worker.shutdown(kill_workers=True)

    def _create_worker(self) -> Any:
        import loky

        thread_count = max(1, loky.cpu_count() // self._worker_count)
        defaults = {**WORKER_ENVIRONMENT, "OMP_NUM_THREADS": str(thread_count)}
        with self._lock:
            if self._closed.is_set():
                raise futures.CancelledError
            worker = loky.ProcessPoolExecutor(
                max_workers=1,
                initializer=start_local_worker,
                initargs=(os.getpid(), self._uses_sessions, *self._initializer),
                env={name: os.environ.get(name, value) for name, value in defaults.items()},
            )
            self._workers.append(worker)
        return worker
