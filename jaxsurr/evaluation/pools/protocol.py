"""The interface between the driver and whatever runs the tasks."""

from typing import Protocol

from jaxsurr.evaluation.task import EvaluationResult, EvaluationTask


class Pool(Protocol):
    @property
    def is_concurrent(self) -> bool:
        """Whether tasks run in the background. Otherwise they run during `collect_results`."""

    def __len__(self) -> int:
        """Return the number of tasks that were submitted and have not been collected."""

    def count_free_slots(self, ask_seconds: float) -> int:
        """Return how many tasks to submit now, if choosing points takes `ask_seconds`."""

    def submit_task(self, task: EvaluationTask) -> None: ...

    def collect_results(self, timeout: float | None = None) -> list[EvaluationResult]:
        """Return at least one result, or none if a concurrent pool has none within `timeout`."""

    def cancel_queued_tasks(self) -> list[EvaluationTask]:
        """Remove and return any tasks that were submitted only to keep workers busy."""

    def close(self) -> list[EvaluationResult]:
        """Stop without waiting, and return the results that have not been collected."""
