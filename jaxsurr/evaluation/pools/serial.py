"""Run tasks one after another, in the calling thread."""

from collections import deque

from jaxsurr.evaluation.evaluator import FunctionEvaluator
from jaxsurr.evaluation.options import EvaluationOptions
from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask


class SerialPool:
    """Runs one task each time it is asked for results, and takes a new batch once it is empty."""

    is_concurrent = False

    def __init__(self, evaluator: FunctionEvaluator, evaluation_options: EvaluationOptions) -> None:
        self._evaluator = evaluator
        self._batch_size = evaluation_options.batch_size or 1
        self._timeout = evaluation_options.timeout
        self._tasks: deque[EvaluationTask] = deque()

    def __len__(self) -> int:
        return len(self._tasks)

    def count_free_slots(self, ask_seconds: float) -> int:
        return 0 if self._tasks else self._batch_size

    def submit_task(self, task: EvaluationTask) -> None:
        self._tasks.append(task)

    def collect_results(self, timeout: float | None = None) -> list[EvaluationResult]:
        return [self._evaluator.call(self._tasks.popleft(), self._timeout)]

    def cancel_queued_tasks(self) -> list[EvaluationTask]:
        return []

    def close(self) -> list[EvaluationResult]:
        return []
