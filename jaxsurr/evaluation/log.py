"""The evaluation log: every evaluation and every pending point, saved before it is used."""

from collections.abc import Iterator
from contextlib import closing, suppress
from types import TracebackType
from typing import Any, NamedTuple, Self

import numpy as np

from jaxsurr import validation
from jaxsurr.domain import Domain
from jaxsurr.evaluation.checkpoint import Checkpoint
from jaxsurr.evaluation.derived import DerivedValues, get_value_key, validate_derived_shapes
from jaxsurr.evaluation.errors import CheckpointError
from jaxsurr.evaluation.options import CheckpointOption
from jaxsurr.evaluation.point_matching import PointMatcher
from jaxsurr.evaluation.recovery import RecoveryCheckpoint
from jaxsurr.evaluation.result_validation import split_results, validate_gradients, validate_values
from jaxsurr.evaluation.table import EvaluationTable, Event, hash_value
from jaxsurr.evaluation.task import EvaluationResult

TOLD_REASON = "told as"
_NOTE_PREFIX = "The finished calls"


class CompletedEvaluations(NamedTuple):
    """The finished calls of a run that raised; `learner.tell(*paid_calls)` continues from them."""

    x: np.ndarray
    values: np.ndarray | dict[str, np.ndarray]  # a dict of columns if there are derived values
    gradients: np.ndarray | None


class EvaluationLog(EvaluationTable):
    """An `EvaluationTable` whose every change is an event in a checkpoint.

    As a context manager it closes the checkpoint. It gives any exception the `paid_calls`, and
    without an exception it deletes the recovery checkpoint.

    Args:
        domain: The function's inputs.
        checkpoint: The path of the checkpoint, which is resumed if it exists; None or False.
        purpose: The name of the entry point, which must match on resuming.
        scalar: Whether a value is one number. Otherwise it is a number or a vector.
        run_identity: Any further description of the run, which must match on resuming.
        read_only: Whether to read the events so far without the lock, and refuse every change.
    """

    def __init__(
        self,
        domain: Domain,
        checkpoint: CheckpointOption = None,
        purpose: str = "infer",
        *,
        scalar: bool = True,
        run_identity: str | None = None,
        read_only: bool = False,
    ) -> None:
        super().__init__(domain)
        self.is_scalar = scalar
        self._purpose, self._run_identity = purpose, run_identity
        self._point_matcher = PointMatcher(domain)
        self._checkpoint: Checkpoint | None = None
        self._recovery = RecoveryCheckpoint(purpose)
        validation.validate_option(read_only, "read_only", (True, False))
        if checkpoint is not None and checkpoint is not False:
            self._checkpoint = Checkpoint(checkpoint, read_only=read_only)
            try:
                self._replay_events(self._checkpoint)
            except BaseException:
                self._checkpoint.close()
                raise
        elif read_only:
            raise ValueError("read_only=True needs the path of a checkpoint")

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.close()
            self._recovery.delete()
        else:
            with suppress(CheckpointError):  # the note of `error` then names `paid_calls`
                self.close()
            self.attach_evaluations(error)

    @property
    def has_checkpoint(self) -> bool:
        """Whether the user gave a checkpoint. A recovery checkpoint does not count."""
        return self._checkpoint is not None

    def reserve(self, x: np.ndarray) -> None:
        """Mark points as asked for."""
        self._log({"kind": "ask", "x": np.reshape(x, (-1, self.domain.dim))})
        self.save()

    def record(self, x: Any, values: Any, gradients: Any = None) -> None:
        """Validate and add the arguments of `tell`: all rows, or on invalid input none.

        A result that matches no pending point, and duplicates a known row, is dropped.
        """
        points = self._point_matcher.clip_to_domain(self.domain.parse_points(x, "x"), "x")
        values, derived = split_results(values, len(points), self.is_scalar)
        values = validate_values(values, len(points), self.is_scalar)
        reasons = [self._find_failure_reason(value) for value in values]
        if self.value_shape not in (None, values.shape[1:]) and not all(reasons):
            raise ValueError(f"values must have rows of shape {self.value_shape}, as before")
        gradients = validate_gradients(gradients, values, self.domain)
        shapes = dict(self._derived_shapes)
        for entries, reason in zip(derived, reasons, strict=True):
            validate_derived_shapes({} if reason else entries, shapes)
        hashes = [hash_value(None if r else v) for v, r in zip(values, reasons, strict=True)]
        is_duplicate = self._find_duplicates(points, hashes)
        is_near_pending = self._point_matcher.find_near_rows(points, self.pending)
        for row, point in enumerate(points):
            asked: np.ndarray | None = None
            if point.tobytes() in self._pending:
                asked = point
            elif is_near_pending[row]:
                asked = self._point_matcher.match_pending(point, self.pending, self.x)
            if asked is not None or not is_duplicate[row]:
                fields = self._make_fields(values[row], gradients[row], derived[row], reasons[row])
                self._log({"kind": "tell", "x": point, "asked": asked, **fields})
        self.save()

    def _find_failure_reason(self, value: np.ndarray) -> str | None:
        if np.isnan(value).any():
            return f"{TOLD_REASON} NaN"
        return None if self.is_scalar or np.isfinite(value).all() else f"{TOLD_REASON} infinite"

    def _find_duplicates(self, points: np.ndarray, hashes: list[int]) -> np.ndarray:
        known = [(row, key) for key in set(hashes) for row in self._rows_by_value.get(key, ())]
        rows, known_hashes = np.array(known, np.int64).reshape(-1, 2).T
        x = np.concatenate([self.x[rows], points])
        all_hashes = np.concatenate([known_hashes, np.array(hashes, np.int64)])
        return self._point_matcher.find_duplicates(x, all_hashes)[len(rows) :]

    def add_result(self, result: EvaluationResult, replaced_row: int | None = None) -> None:
        """Add the row of a pending point, or replace a failed row. Call `save` afterwards.

        Raises:
            ValueError: If the value or a derived value has another shape than before.
        """
        x, value = result.task.x, result.value
        if value is not None and self.value_shape not in (None, value.shape):
            raise ValueError(
                f"the function returned shape {value.shape} at x = {x.tolist()}, "
                f"but shape {self.value_shape} before"
            )
        fields = self._make_fields(value, result.gradient, result.derived or {}, result.reason)
        if replaced_row is None:
            self._log({"kind": "tell", "x": x, "asked": x, **fields})
        else:
            self._log({"kind": "replace", "row": replaced_row, **fields})

    def save_snapshot(self, key: str, data: bytes) -> None:
        """Replace the checkpoint's one cache entry. Without a checkpoint, do nothing."""
        if self._checkpoint is not None:
            self._checkpoint.save_snapshot(key, data)

    def load_snapshot(self, key: str) -> bytes | None:
        """Return the cache entry, or None if it is missing, damaged, stale or has another key."""
        return None if self._checkpoint is None else self._checkpoint.load_snapshot(key)

    def release(self, x: np.ndarray) -> None:
        """Remove a pending point that will get no row."""
        self._log({"kind": "release", "asked": x})

    def count_checks(self, count: int, *, exempt_from_budget: bool = False) -> None:
        """Count calls that gave no row."""
        self._log({"kind": "check", "count": count, "free": exempt_from_budget})

    def set_budget(self, max_calls: int | None) -> None:
        """Record `max_calls`. A new budget is charged with every earlier call."""
        if max_calls != self._budget:
            self._log({"kind": "budget", "max_calls": max_calls})

    def set_metadata(self, **entries: Any) -> None:
        """Update `metadata` with JSON values or arrays."""
        self._log({"kind": "metadata", "entries": entries})

    def forget_failures(self, rows: list[int], *, requeue: bool) -> None:
        """Remove failed rows, which still count in `num_calls`. The run must end afterwards."""
        self._log({"kind": "forget", "rows": rows, "requeue": requeue})

    def abandon(self) -> None:
        """Make the next run start with an empty log, so that it does not learn a bug's failures."""
        if self._checkpoint is not None:
            self._checkpoint.append({"kind": "abandon"})

    def update_recovery(self, call_seconds: float) -> None:
        """Add the duration of new calls, and write the recovery checkpoint if that is due."""
        if self._recovery.add_cost(call_seconds) and self.value_shape is not None:
            self._recovery.save(self._export_with_header())

    def attach_evaluations(self, error: BaseException) -> None:
        """Give an exception the finished calls, and a note that says where they are."""
        if self.value_shape is None:
            return
        columns = {get_value_key(self.is_scalar): self.values, **self.derived}
        values = columns if self._derived else self.values
        location = "this exception's `paid_calls`: (x, values, gradients)"
        if self._checkpoint is not None and self._checkpoint.is_saved:
            if not isinstance(error, CheckpointError):
                location = f"{self._checkpoint.path}; run the same call again to resume"
        elif self._recovery.path is not None:
            location += f". To resume, pass checkpoint={str(self._recovery.path)!r}"
        notes = [n for n in getattr(error, "__notes__", ()) if not n.startswith(_NOTE_PREFIX)]
        vars(error).update(
            paid_calls=CompletedEvaluations(self.x, values, self.gradients),
            __notes__=[*notes, f"{_NOTE_PREFIX}, {len(self)} in all, are in {location}."],
        )

    def save(self) -> None:
        if self._checkpoint is not None:
            try:
                self._checkpoint.save()
            except CheckpointError as error:
                self.attach_evaluations(error)
                raise

    def close(self) -> None:
        """Save and unlock the checkpoint. The rows stay readable."""
        self._recovery.close()
        if self._checkpoint is not None and self._checkpoint.close.alive:
            with closing(self._checkpoint):
                self.save()

    def _make_fields(
        self,
        value: np.ndarray | None,
        gradient: np.ndarray | None,
        derived: DerivedValues,
        reason: str | None,
    ) -> Event:
        if reason is not None:
            return {"reason": reason}
        validate_derived_shapes(derived, dict(self._derived_shapes))
        return {"reason": None, "value": value, "gradient": gradient, "derived": [*derived.items()]}

    def _make_header(self) -> Event:
        header = {"kind": "run", "purpose": self._purpose, "run_identity": self._run_identity}
        return {**header, **self.domain.get_identity()}

    def _export_with_header(self) -> Iterator[Event]:
        yield self._make_header()
        yield from self.export_events()

    def _replay_events(self, checkpoint: Checkpoint) -> None:
        events = checkpoint.read_events()
        header = next(events, None)
        if header is None:
            if not checkpoint.read_only:
                checkpoint.append(self._make_header())
                checkpoint.save()
            return
        if header["purpose"] != self._purpose:
            raise CheckpointError(
                f"checkpoint {checkpoint.path} belongs to {header['purpose']}, "
                f"not to {self._purpose}"
            )
        if not self.domain.matches(header):
            raise CheckpointError(
                f"checkpoint {checkpoint.path} was made with a different prior or domain, over "
                f"{header['names']}; restore that one, or choose another file"
            )
        if header.get("run_identity") not in (None, self._run_identity):
            raise CheckpointError(
                f"checkpoint {checkpoint.path} belongs to another run of {self._purpose} "
                f"({header['run_identity']}, not {self._run_identity}); choose another file"
            )
        for event in events:
            self._apply(event)

    def _log(self, event: Event) -> None:
        if self._checkpoint is not None:
            self._checkpoint.append(event)
        self._recovery.append(event)
        self._apply(event)
