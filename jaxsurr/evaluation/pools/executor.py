"""Runs tasks on local workers or on the user's executor."""

import threading
import time
import warnings
from concurrent import futures

from jaxsurr.evaluation.errors import EvaluationError, TransferError, format_error
from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.options import EvaluationOptions
from jaxsurr.evaluation.pools import introspection
from jaxsurr.evaluation.pools.local_workers import LocalWorkers
from jaxsurr.evaluation.pools.payload import WorkerPayload
from jaxsurr.evaluation.pools.transport import UnresponsiveWorkerError, run_on_executor
from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask

# An executor can mark a future as running while its worker starts, compiles or ends another task.
_WAIT_FACTOR, _WAIT_MARGIN_SECONDS = 3.0, 60.0


class ExecutorPool:
    """Keeps a fixed number of calls in flight.

    One thread waits for each call, and then takes the next task from a short queue. So the workers
    stay busy while the strategy chooses points.
    """

    is_concurrent = True

    def __init__(self, evaluator: FunctionEvaluator, options: EvaluationOptions) -> None:
        executor = self._executor = options.executor
        batch_size = options.batch_size or options.workers
        if batch_size is None:
            assert executor is not None
            batch_size = introspection.count_workers(executor)
        self._batch_size = batch_size
        self._concurrency = min(batch_size, options.workers or batch_size)
        self._timeout = options.timeout
        self._payload = self._by_value_payload = WorkerPayload(evaluator, by_reference=False)
        if introspection.shares_main_module(executor):
            self._payload = WorkerPayload(evaluator, by_reference=True)
        self._local_workers = LocalWorkers(
            evaluator, self._concurrency, options.timeout, introspection.get_initializer(executor)
        )
        self._needs_workers = executor is None
        self._threads = futures.ThreadPoolExecutor(self._concurrency, "jaxsurr")
        self._tasks: dict[futures.Future[EvaluationResult], EvaluationTask] = {}
        self._closed = threading.Event()
        self._executor_error: str | None = None
        self._has_warned = False
        self._unresponsive_tasks: list[EvaluationTask] = []  # since the last result
        self._call_seconds = 0.0  # a moving average

    def __len__(self) -> int:
        return len(self._tasks)

    def count_free_slots(self, ask_seconds: float) -> int:
        """Return the free slots, with a spare task for each call that ends during one `ask`."""
        spare_count = 0
        if ask_seconds < self._call_seconds:
            ending_count = self._concurrency * ask_seconds / self._call_seconds
            spare_count = min(int(ending_count + 0.8), self._concurrency // 2)
        return max(self._batch_size, self._concurrency + spare_count) - len(self._tasks)

    def submit_task(self, task: EvaluationTask) -> None:
        if self._needs_workers:
            self._needs_workers = False
            self._local_workers.start_workers(task)
        self._tasks[self._threads.submit(self._run_task, task)] = task

    def collect_results(self, timeout: float | None = None) -> list[EvaluationResult]:
        futures.wait(self._tasks, timeout, futures.FIRST_COMPLETED)
        if self._executor_error and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"executor is broken ({self._executor_error}); falling back to "
                f"{self._concurrency} local workers; pass workers=n to use them from the start",
                stacklevel=2,
            )
        return self._pop_results()

    def cancel_queued_tasks(self) -> list[EvaluationTask]:
        spare = [future for future, task in self._tasks.items() if not task.is_probe]
        return [self._tasks.pop(future) for future in spare if future.cancel()]

    def close(self) -> list[EvaluationResult]:
        self.cancel_queued_tasks()
        results = self._pop_results()
        self._closed.set()
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._local_workers.close()
        return results

    def _pop_results(self) -> list[EvaluationResult]:
        results = []
        for future in [future for future in self._tasks if future.done()]:
            task, error = self._tasks.pop(future), future.exception()
            results.append(
                future.result() if error is None else EvaluationResult(task, fatal=error)
            )
        return results

    def _run_task(self, task: EvaluationTask) -> EvaluationResult:
        start_time = time.monotonic()
        result = self._run_on_executor(task) or self._local_workers.run_task(task)
        self._call_seconds += (time.monotonic() - start_time - self._call_seconds) / 4
        return result

    def _run_on_executor(self, task: EvaluationTask) -> EvaluationResult | None:
        """Return the result, or None if the task is for the local workers."""
        executor, payload, timeout = self._executor, self._payload, self._timeout
        if executor is None:
            return None
        wait_timeout = None if timeout is None else _WAIT_FACTOR * timeout + _WAIT_MARGIN_SECONDS
        try:
            result = run_on_executor(
                executor,
                payload,
                task,
                self._closed,
                call_timeout=timeout,
                wait_timeout=wait_timeout,
            )
        except UnresponsiveWorkerError:
            assert timeout is not None
            self._unresponsive_tasks.append(task)
            if len(self._unresponsive_tasks) > self._concurrency:
                raise EvaluationError(
                    f"the executor's workers are all in calls that timeout={timeout:g} cannot "
                    "interrupt; pass workers=n, whose processes are killed at the timeout"
                ) from None
            return EvaluationResult.from_timeout(task, timeout)
        except futures.BrokenExecutor as error:
            if not introspection.has_local_processes(executor):
                raise
            self._executor, self._executor_error = None, format_error(error)
            return None
        self._unresponsive_tasks.clear()
        if isinstance(result.fatal, TransferError) and payload is not self._by_value_payload:
            # The worker's `__main__` lacks the function, as it does if that is in a notebook.
            self._payload = self._by_value_payload
            return self._run_on_executor(task)
        return result
