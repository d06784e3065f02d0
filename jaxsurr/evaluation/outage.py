"""Distinguishes an outage, in which every call fails, from a region in which the function fails.

After improbably many consecutive failures, points that gave a value are repeated. These are the
probes. If one succeeds, the failures belong to their points; if all fail, it is an outage.
"""

import math

import numpy as np

from jaxsurr.evaluation.errors import EvaluationError
from jaxsurr.evaluation.log import EvaluationLog
from jaxsurr.evaluation.task import EvaluationResult

_SIGNIFICANCE = 1e-3  # the probability of the consecutive failures, and of all probes failing
_MIN_CONSECUTIVE_FAILURES = 5
_MIN_PROBES, _MAX_PROBES = 3, 20
_MAX_SENTINEL = -1e20


def find_suspect_rows(log: EvaluationLog) -> list[int]:
    """Return the failed rows since the last success or probe, if they are improbably many."""
    if len(log.failure_reasons) < _MIN_CONSECUTIVE_FAILURES or log.value_shape is None:
        return []
    rows, values = [], log.values
    for row in range(len(log) - 1, log.metadata.get("probed_row_count", 0) - 1, -1):
        if row in log.failure_reasons:
            rows.append(row)
        elif _is_computed(log, values[row]):
            break
    is_improbable = len(rows) >= max(_MIN_CONSECUTIVE_FAILURES, _count_improbable(log, len(rows)))
    return rows[::-1] if is_improbable else []


def _is_computed(log: EvaluationLog, value: np.ndarray) -> bool:
    """A log-likelihood that rules a point out usually returns before the part that can fail."""
    return not log.is_scalar or bool(value > _MAX_SENTINEL)


def _count_improbable(log: EvaluationLog, suspect_count: int) -> int:
    """Return the smallest k with p^k <= `_SIGNIFICANCE`, for the earlier failure rate p."""
    rate = (len(log.failure_reasons) - suspect_count + 1) / (len(log) - suspect_count + 2)
    return math.ceil(math.log(_SIGNIFICANCE) / math.log(rate))


class OutageDetector:
    """Chooses the probes, one at a time, and ends the run if they all fail."""

    def __init__(self, log: EvaluationLog, is_concurrent: bool) -> None:
        self._log, self._is_concurrent = log, is_concurrent
        self._is_probing = False
        self._probe_points: list[np.ndarray] = []
        self._suspect_rows: list[int] = []
        self._failed_probe_count = 0
        # A slow call that began before an outage can succeed after the outage's first failures.
        self._row_count_at_last_success = len(log)

    @property
    def has_failed_probe(self) -> bool:
        """Whether an outage is likely, so that no new point should be started."""
        return self._failed_probe_count > 0

    def start_probe(self) -> np.ndarray | None:
        """Return the point of the next probe, if one is due."""
        if self._is_probing:
            return None
        if not self._probe_points:
            self._suspect_rows = find_suspect_rows(self._log)
            self._probe_points = self._select_probe_points() if self._suspect_rows else []
        self._is_probing = bool(self._probe_points)
        return self._probe_points.pop(0) if self._is_probing else None

    def record_success(self, result: EvaluationResult) -> None:
        if result.value is not None and _is_computed(self._log, result.value):
            row_count = max(self._row_count_at_last_success, result.task.row_count)
            self._row_count_at_last_success = row_count

    def finish_probe(self, result: EvaluationResult, within_budget: bool) -> None:
        """Count a probe, and raise `EvaluationError` if it was the last and it failed."""
        log, self._is_probing = self._log, False
        log.count_checks(1)
        if result.reason is None:
            self._probe_points, self._failed_probe_count = [], 0
            self.record_success(result)
            log.set_metadata(probed_row_count=result.task.row_count)
            return
        self._failed_probe_count += 1
        if self._probe_points and within_budget:
            return
        rows = {row for row in log.failure_reasons if row >= self._row_count_at_last_success}
        rows.update(self._suspect_rows)
        # A serial strategy asks for the same points again, if it sees the same log again.
        is_suffix = min(rows) + len(rows) == len(log) and not len(log.pending)
        log.forget_failures(sorted(rows), requeue=self._is_concurrent or not is_suffix)
        raise EvaluationError(
            f"the function has stopped working: {len(rows)} calls failed, and then "
            f"{self._failed_probe_count} repeats of calls that had succeeded; at "
            f"x = {result.task.x.tolist()}: {result.reason}. These failures are not kept"
        ) from result.error

    def _select_probe_points(self) -> list[np.ndarray]:
        """Return the points with the largest values, repeating them if there are too few."""
        log = self._log
        values = log.values.reshape(len(log), -1)[:, 0]
        rows = np.argsort(-values, kind="stable")[: len(log) - len(log.failure_reasons)]
        count = np.clip(_count_improbable(log, len(self._suspect_rows)), _MIN_PROBES, _MAX_PROBES)
        usable = [row for row in rows[:count] if _is_computed(log, values[row])]
        return list(log.x[np.resize(usable, count)]) if usable else []
