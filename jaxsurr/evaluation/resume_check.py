"""The check on resuming: does the function still return what the checkpoint holds?

One recorded call is repeated. A difference is compared with the scatter between further repeats.
After any sign of change, rows from all parts of the domain are checked in the same way.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from jaxsurr.evaluation.errors import CheckpointError, RepeatFailedError
from jaxsurr.evaluation.log import TOLD_REASON, EvaluationLog
from jaxsurr.evaluation.outage import find_suspect_rows
from jaxsurr.evaluation.point_matching import compute_rounding_error
from jaxsurr.evaluation.row_selection import (
    select_check_rows,
    select_first_row,
    select_near_and_spread_rows,
)
from jaxsurr.evaluation.task import TIMEOUT_REASON, WORKER_DIED_REASON, EvaluationResult

_MAX_ATTEMPTS = 5  # at one row, for a function that fails or returns -inf at random
_MIN_REPEATS_TO_REFUSE, _MAX_REPEATS = 3, 8
_ACCEPT_P_VALUE = 0.25  # above it, no further repeat is made
_SUSPECT_P_VALUE = 0.02  # below it, more rows are checked
_REFUSE_P_VALUE = 1e-4
_KNOWN_SCATTER_LIMIT = 3 * np.sqrt(2)  # three standard deviations of a difference
# Repeating such a failure could hang or crash this process.
_UNSAFE_REASONS = (TOLD_REASON, TIMEOUT_REASON, WORKER_DIED_REASON)


class ResumeCheck:
    """Compares a function with a log. It writes to the log only if the function passes.

    Args:
        log: The resumed log.
        evaluate: Maps points, (n, D), to their results in the same order.
        has_new_fingerprint: Whether the function's code or data differ from the stored ones.
        noise_scale: The standard deviation of the value's noise, if the user has stated it.
    """

    def __init__(
        self,
        log: EvaluationLog,
        evaluate: Callable[[np.ndarray], list[EvaluationResult]],
        has_new_fingerprint: bool,
        noise_scale: float | None,
    ) -> None:
        self._log, self._evaluate = log, evaluate
        self._has_new_fingerprint = has_new_fingerprint
        self._scatter = noise_scale or log.metadata.get("scatter", 0.0)
        self._call_count = 0

    def check_function(self) -> EvaluationResult | None:
        """Return the result of the first repeat, or None if the log has no row to repeat.

        Raises:
            CheckpointError: If the function has changed.
        """
        log = self._log
        if log.value_shape is None:
            return None
        first_row = select_first_row(log)
        first_result, p_value, scatter = self._check_row(first_row, self._call_rows([first_row])[0])
        if scatter is not None:
            self._scatter = scatter
        if self._has_new_fingerprint or p_value < _SUSPECT_P_VALUE:
            rows = [row for row in select_check_rows(log) if row != first_row]
            for row, result in zip(rows, self._call_rows(rows), strict=True):
                self._check_row(row, result)
        log.count_checks(self._call_count, exempt_from_budget=True)
        if scatter is not None:
            log.set_metadata(scatter=scatter)
        self._retry_failures()
        return first_result if np.isfinite(log.values[first_row]).all() else None

    def _call_rows(self, rows: list[int]) -> list[EvaluationResult]:
        self._call_count += len(rows)
        return self._evaluate(self._log.x[rows])

    def _check_row(
        self, row: int, result: EvaluationResult
    ) -> tuple[EvaluationResult, float, np.ndarray | None]:
        """Return a successful repeat, the p-value of no change, and the value's scatter if any."""
        results = [self._repeat_until_comparable(row, result)]
        value_size = np.size(self._log.values[row])
        recorded, tolerance, names = self._get_recorded(row, results[0])
        if not np.isfinite(recorded[0]):
            return results[0], 1.0, None
        samples = [_flatten_result(results[0], names)]
        known_limit = np.zeros_like(tolerance)
        known_limit[:value_size] = _KNOWN_SCATTER_LIMIT * np.ravel(self._scatter)
        if not np.any(np.abs(samples[0] - recorded) > tolerance + known_limit):
            return results[0], 1.0, None
        while True:
            results.append(self._repeat_until_comparable(row, self._call_rows([row])[0]))
            samples.append(_flatten_result(results[-1], names))
            p_value, scatter = compute_p_value(recorded, np.array(samples), tolerance)
            if p_value < _REFUSE_P_VALUE and len(samples) >= _MIN_REPEATS_TO_REFUSE:
                index = np.nanargmax(np.abs(samples[0] - recorded) - tolerance - 3 * scatter)
                entry = "" if index < value_size else f" among the derived values {names}"
                raise self._make_error(row, f"{recorded[index]}{entry}", samples[0][index])
            if p_value > _ACCEPT_P_VALUE or len(samples) == _MAX_REPEATS:
                return results[0], p_value, scatter[:value_size]

    def _repeat_until_comparable(self, row: int, result: EvaluationResult) -> EvaluationResult:
        """Return a result that is finite if and only if the recorded value is."""
        recorded = self._log.values[row]
        for attempt in range(_MAX_ATTEMPTS):
            if attempt:
                result = self._call_rows([row])[0]
            if result.value is None:
                continue
            if result.value.shape != recorded.shape:
                raise self._make_error(
                    row, f"shape {recorded.shape}", f"shape {result.value.shape}"
                )
            if np.isfinite(result.value).all() == np.isfinite(recorded).all():
                return result
        if result.value is not None:
            raise self._make_error(row, recorded, result.value)
        raise RepeatFailedError(
            "the function has changed since the checkpoint was written, or has stopped working: "
            f"at x = {result.task.x.tolist()} it gave a value, and now fails ({result.reason}); "
            "the checkpoint is unchanged"
        ) from result.error

    def _get_recorded(
        self, row: int, result: EvaluationResult
    ) -> tuple[np.ndarray, np.ndarray, list[str]]:
        """Return the row's entries, their rounding tolerance and the derived names among them."""
        log, names = self._log, []
        if self._has_new_fingerprint:  # A derived value such as a time stamp never repeats.
            names = [
                name
                for name, entry in (result.derived or {}).items()
                if name in log.derived and log.derived[name].shape[1:] == entry.shape
            ]
        columns = [log.values, *(log.derived[name] for name in names)]
        recorded = np.concatenate([np.ravel(column[row]) for column in columns])
        # A value near zero can be a difference of terms as large as the other rows' values.
        largest = np.concatenate([np.ravel(np.fmax.reduce(column)) for column in columns])
        finite, largest = np.nan_to_num([recorded, largest], posinf=0, neginf=0)
        size = np.abs(finite) / 2 + np.abs(largest / 2 - finite / 2)
        digits = np.minimum(compute_rounding_error(finite), 2e-4 * size)
        return recorded, 2 * result.precision * size + digits, names

    def _retry_failures(self) -> None:
        """Repeat failures that a fixed bug, or an undetected outage, may have caused."""
        log = self._log
        suspect_rows = find_suspect_rows(log)
        rows = list(log.failure_reasons) if self._has_new_fingerprint else suspect_rows
        rows = [row for row in rows if not log.failure_reasons[row].startswith(_UNSAFE_REASONS)]
        if not rows:
            return
        sample = select_near_and_spread_rows(log, rows) if self._has_new_fingerprint else []
        sample = sorted({*sample, rows[-1]})
        if self._replace_failures(sample):
            self._replace_failures([row for row in rows if row not in sample])
        log.set_metadata(probed_row_count=len(log))

    def _replace_failures(self, rows: list[int]) -> bool:
        """Repeat failed rows, and return whether any now has a value."""
        has_success = False
        for row, result in zip(rows, self._call_rows(rows), strict=True):
            self._log.count_checks(1, exempt_from_budget=True)
            if result.value is not None:
                self._log.add_result(result, replaced_row=row)
                has_success = True
        self._log.save()
        return has_success

    def _make_error(self, row: int, recorded: object, current: object) -> CheckpointError:
        return CheckpointError(
            "the function has changed since the checkpoint was written: at "
            f"x = {self._log.x[row].tolist()} it gave {recorded}, and now gives {current}; "
            "restore it, or choose another file"
        )


def compute_p_value(
    recorded: np.ndarray, samples: np.ndarray, tolerance: np.ndarray
) -> tuple[float, np.ndarray]:
    """Test whether `recorded`, (m,), has the distribution of the rows of `samples`, (n, m).

    Each entry has the statistic t = (|recorded - mean| - tolerance) / (s sqrt(1 + 1/n)), which is
    Student-t with n - 1 degrees of freedom under normal noise. The p-values of the entries are
    combined as min(m min(p), 2 median(p)), which detects a change in one entry and in all.

    Returns:
        The p-value, and the standard deviation s of each entry.
    """
    count = len(samples)
    with np.errstate(all="ignore"):
        offsets = samples - samples[0]
        scatter = np.nan_to_num(offsets.std(axis=0, ddof=1), posinf=0)
        excess = np.abs(samples[0] - recorded + offsets.mean(axis=0)) - tolerance
        # Among many noisy counts, some are equal in every repeat by chance.
        is_count = np.all(samples % 1 == 0, axis=0) & (recorded % 1 == 0) & scatter.any()
        scale = np.maximum(scatter, 0.5 * is_count) * np.sqrt(1 + 1 / count)
        p_values = 2 * special.stdtr(count - 1, -np.where(excess > 0, excess / scale, 0))
    return min(len(p_values) * p_values.min(), 2 * np.median(p_values), 1.0), scatter


def _flatten_result(result: EvaluationResult, names: list[str]) -> np.ndarray:
    assert result.value is not None
    entries = [(result.derived or {}).get(name, np.nan) for name in names]
    return np.concatenate([np.ravel(entry) for entry in (result.value, *entries)])
