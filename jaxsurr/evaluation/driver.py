"""The event loop: ask a strategy for points, submit them to a pool, and log the results."""

import sys
import time
import warnings
from collections import deque
from contextlib import nullcontext, suppress

import numpy as np
from tqdm import tqdm

from jaxsurr import validation
from jaxsurr.evaluation.derivatives import Function
from jaxsurr.evaluation.errors import EvaluationError
from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.fingerprint import (
    compute_fingerprint,
    fingerprints_differ,
    select_unchanged,
)
from jaxsurr.evaluation.gradient_policy import GradientPolicy
from jaxsurr.evaluation.options import EvaluationOptions
from jaxsurr.evaluation.outage import OutageDetector
from jaxsurr.evaluation.pools import Pool, create_pool
from jaxsurr.evaluation.resume_check import ResumeCheck
from jaxsurr.evaluation.strategy import Strategy
from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask, GradientMode
from jaxsurr.evaluation.termination import unwind_on_sigterm

MAX_INITIAL_FAILURES = 20
_BAR_DELAY_SECONDS = 3.0
# The first call runs alone for this long, so that the others can have gradients if it uses JAX.
_FIRST_CALL_TIMEOUT = 2.0
# A run that needs no more calls waits for the next result for this multiple of its longest call.
_DRAIN_FACTOR, _MIN_DRAIN_SECONDS = 5.0, 15.0
_MAX_ABANDONED_FRACTION = 0.1


def run_evaluations(
    function: Function,
    strategy: Strategy,
    evaluation_options: EvaluationOptions,
    *,
    scalar: bool,
    noise_scale: float | None = None,
) -> None:
    """Call `function` until the strategy is finished or `max_calls` is spent.

    Args:
        function: The user's function of one point.
        strategy: Chooses the points. Points that are pending in its log are run first.
        evaluation_options: How to call the function.
        scalar: Whether the function must return one number.
        noise_scale: The standard deviation of the value's noise, if the user has stated it.
    """
    validation.require_x64()
    evaluator = FunctionEvaluator(validation.validate_callable(function, "the function"), scalar)
    pool = create_pool(evaluator, evaluation_options)
    driver = _Driver(function, strategy, evaluation_options, pool)
    try:
        # Concurrent calls can finish while the strategy chooses points, and are stored after it.
        with unwind_on_sigterm() if pool.is_concurrent else nullcontext():
            try:
                driver.resume(noise_scale)
                driver.run_loop()
            finally:
                driver.stop()
    except BaseException as error:
        strategy.log.attach_evaluations(error)
        raise


class _Driver:
    def __init__(
        self, function: Function, strategy: Strategy, options: EvaluationOptions, pool: Pool
    ) -> None:
        self.function, self.strategy, self.options, self.pool = function, strategy, options, pool
        self.log = strategy.log
        self.policy = GradientPolicy(options.gradient)
        self.outage_detector = OutageDetector(self.log, pool.is_concurrent)
        self.fingerprint = compute_fingerprint(function)
        self.queued = deque(self.log.pending)
        self.completed: deque[EvaluationResult] = deque()
        self.first_error: BaseException | None = None
        self.first_call_deadline: float | None = None
        self.ask_seconds = 0.0  # a moving average of the time to choose points
        self.max_task_seconds: float | None = None  # from submission to collection
        self.has_resumed = False

    def resume(self, noise_scale: float | None) -> None:
        is_new = fingerprints_differ(self.log.metadata.get("fingerprint", {}), self.fingerprint)
        result = ResumeCheck(self.log, self.evaluate_points, is_new, noise_scale).check_function()
        if result is not None:
            self.policy.resume(result, self.log.gradients)
        self.update_fingerprint()
        self.log.set_budget(self.options.max_calls)
        self.log.save()
        self.has_resumed = True

    def run_loop(self) -> None:
        log, is_first_result = self.log, True
        with tqdm(
            initial=log.num_calls,
            unit=" calls",
            delay=_BAR_DELAY_SECONDS,
            mininterval=0.5,
            miniters=0,
            disable=not self.options.progress,
        ) as bar:
            while self.submit_tasks():
                first_call_timeout = self.get_first_call_timeout()
                self.completed += self.collect_results(
                    first_call_timeout or self.get_drain_timeout()
                )
                if not self.completed:
                    if not first_call_timeout and self.can_abandon_tasks():
                        self.abandon_tasks()
                        break
                    continue
                call_seconds = sum(result.seconds for result in self.completed)
                while self.completed:
                    self.process_result(self.completed.popleft())
                if is_first_result:
                    is_first_result = False
                    self.update_fingerprint()
                log.save()
                if self.options.checkpoint is None and not log.has_checkpoint:
                    log.update_recovery(call_seconds)
                self.require_success(MAX_INITIAL_FAILURES)
                if self.options.progress:
                    bar.set_postfix_str(self.strategy.status, refresh=False)
                    bar.update(log.num_calls - bar.n)
        self.require_success(1)

    def stop(self) -> None:
        """Log every call that has finished with a value. The other points stay pending."""
        results = [*self.completed, *self.pool.close()]
        if not self.has_resumed:
            return
        if self.policy.reference_result is not None:
            direct_results = (r for r in results if r.task.mode is GradientMode.VALUE_ONLY)
            results = [self.policy.reference_result, *direct_results]
        for result in results:
            if result.value is not None and not result.task.is_probe:
                with suppress(ValueError):  # a wrong shape
                    self.log.add_result(result)
        self.update_fingerprint()
        self.log.save()

    def update_fingerprint(self) -> None:
        """Store the fingerprint, without the entries that this run's calls have changed."""
        self.fingerprint = select_unchanged(self.fingerprint, compute_fingerprint(self.function))
        if self.fingerprint != self.log.metadata.get("fingerprint"):
            self.log.set_metadata(fingerprint=self.fingerprint)

    def evaluate_points(self, points: np.ndarray) -> list[EvaluationResult]:
        """Return the results at `points` in order, without logging them. The pool must be empty."""
        tasks = [self.submit_task(EvaluationTask(x, self.policy.mode)) for x in points]
        results = {}
        while len(self.pool):
            for result in self.collect_results(None):
                if result.fatal is not None:
                    raise result.fatal
                results[id(result.task)] = result
        return [results[id(task)] for task in tasks]

    def submit_tasks(self) -> bool:
        """Fill the pool as far as the budget allows, and return whether it has any task."""
        if self.count_free_slots() and (x := self.outage_detector.start_probe()) is not None:
            self.submit_task(EvaluationTask(x, self.policy.mode, is_probe=True))
        if self.outage_detector.has_failed_probe:
            return len(self.pool) > 0
        while self.queued and self.count_free_slots():
            for _ in range(min(len(self.queued), self.count_free_slots())):
                self.submit_point(self.queued.popleft())
        if count := self.count_free_slots():
            start_time = time.monotonic()
            if self.strategy.finished:
                for task in self.pool.cancel_queued_tasks():
                    self.log.release(task.x)
            else:
                points = self.strategy.ask(count)
                self.ask_seconds += (time.monotonic() - start_time - self.ask_seconds) / 2
                for x in np.array(points, np.float64):
                    self.submit_point(x)
        return len(self.pool) > 0

    def submit_point(self, x: np.ndarray) -> None:
        self.submit_task(EvaluationTask(x, self.policy.mode))
        if self.first_call_deadline is None:
            self.first_call_deadline = time.monotonic() + _FIRST_CALL_TIMEOUT

    def submit_task(self, task: EvaluationTask) -> EvaluationTask:
        task = task._replace(row_count=len(self.log), submit_time=time.monotonic())
        self.pool.submit_task(task)
        return task

    def collect_results(self, timeout: float | None) -> list[EvaluationResult]:
        results = self.pool.collect_results(timeout)
        if results:
            seconds = time.monotonic() - min(result.task.submit_time for result in results)
            self.max_task_seconds = max(self.max_task_seconds or 0.0, seconds)
        return results

    def count_free_slots(self) -> int:
        if self.policy.reference_result is not None:
            return 0
        count = self.pool.count_free_slots(self.ask_seconds)
        if self.policy.is_undecided and (
            self.get_first_call_timeout() or not self.pool.is_concurrent
        ):
            count = 1 - len(self.pool)
        return max(0, min(count, self.count_remaining_calls()))

    def count_remaining_calls(self) -> int:
        started_count = self.log.spent + len(self.pool) + len(self.completed)
        return (self.options.max_calls or sys.maxsize) - started_count

    def get_first_call_timeout(self) -> float:
        if not self.policy.is_undecided:
            return 0.0
        if self.first_call_deadline is None:
            return _FIRST_CALL_TIMEOUT
        return max(0.0, self.first_call_deadline - time.monotonic())

    def get_drain_timeout(self) -> float | None:
        if self.max_task_seconds is None:
            return None
        return max(_MIN_DRAIN_SECONDS, _DRAIN_FACTOR * self.max_task_seconds)

    def can_abandon_tasks(self) -> bool:
        """Return whether to end the run without the calls in flight.

        If only the budget is spent, their results are still useful. They are then abandoned only
        if they are rare outliers, and no `timeout` bounds them.
        """
        if self.count_remaining_calls() <= 0 and self.options.timeout is None:
            success_count = len(self.log) - len(self.log.failure_reasons)
            if len(self.pool) <= _MAX_ABANDONED_FRACTION * success_count:
                return True
        return self.strategy.finished

    def abandon_tasks(self) -> None:
        warnings.warn(
            f"the run ends without {len(self.pool)} calls that gave no result within "
            f"{self.get_drain_timeout():.3g} s, at x = {self.log.pending.tolist()}; "
            "pass timeout= to limit the duration of a call",
            stacklevel=2,
        )
        self.log.count_checks(len(self.pool))
        for x in self.log.pending:
            self.log.release(x)

    def process_result(self, result: EvaluationResult) -> None:
        if result.fatal is not None:
            raise result.fatal
        remaining_count = self.count_remaining_calls()  # `result` is not counted yet
        if result.task.is_probe:
            self.outage_detector.finish_probe(result, within_budget=remaining_count >= 2)
        elif self.policy.reference_result is not None and result.task.mode is GradientMode.COMPILED:
            self.add_result(self.policy.compare_results(result))
            if result.trace_error is None:
                self.log.count_checks(1)
        elif result.trace_error is not None:
            self.policy.disable_autodiff(result.trace_error)
            self.queued.append(result.task.x)
        elif task := self.policy.make_check_task(result, within_budget=remaining_count >= 2):
            self.submit_task(task)
        else:
            self.add_result(result)

    def add_result(self, result: EvaluationResult) -> None:
        self.log.add_result(result)
        self.outage_detector.record_success(result)
        self.first_error = self.first_error or result.error

    def require_success(self, min_row_count: int) -> None:
        """Raise if there are at least `min_row_count` rows, and all of them are failures."""
        log = self.log
        if len(log.failure_reasons) == len(log) >= min_row_count and (
            self.policy.reference_result is None
        ):
            log.abandon()
            raise EvaluationError(
                f"the first {len(log)} calls of the function all failed; "
                f"at x = {log.x[0].tolist()}: {log.failure_reasons[0]}"
            ) from self.first_error
