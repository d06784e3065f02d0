"""The in-memory state of a run, as a function of its events.

| event | effect |
|---|---|
| ask | adds the points `x` to the pending points |
| tell | appends a row, and removes the pending point `asked` |
| release | removes the pending point `asked` |
| check | counts calls that gave no row; if `free`, they are exempt from the budget |
| budget | sets `max_calls`, and charges it with every earlier call |
| metadata | updates the dict `metadata` |
| replace | gives the failed row with index `row` a value |
| forget | removes the failed `rows`; if `requeue`, their points are pending again |
| abandon | removes everything |
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from jaxsurr.domain import Domain
from jaxsurr.evaluation.column import Column
from jaxsurr.evaluation.derived import DerivedValues
from jaxsurr.io.serialization import register_type

Event = dict[str, Any]

INVALIDATING_EVENTS = ("replace", "forget", "abandon")  # those that change existing rows


@register_type("Failure")
class Failure(NamedTuple):
    """A call that gave no value."""

    x: np.ndarray
    reason: str


class EvaluationTable:
    """Rows in the order of their arrival, in the user's units, and the pending points.

    Attributes:
        failure_reasons: The reason of each failed row, by row index.
        metadata: What the driver keeps between runs, such as the function's fingerprint.
    """

    def __init__(self, domain: Domain) -> None:
        self.domain = domain
        self._reset()

    def __len__(self) -> int:
        return self._row_count

    @property
    def x(self) -> np.ndarray:
        return self._x.get_rows(len(self), (self.domain.dim,))

    @property
    def asked(self) -> np.ndarray:
        """Each row's point as it was asked for, before any rounding; else as it was told."""
        return self._asked.get_rows(len(self), (self.domain.dim,))

    @property
    def values(self) -> np.ndarray:
        """Shape (n,) or (n, m). A failure is NaN."""
        return self._values.get_rows(len(self))

    @property
    def gradients(self) -> np.ndarray | None:
        """Shape (n, D) or (n, m, D), NaN where missing or not finite; None if none was given."""
        return None if self._gradients.row_shape is None else self._gradients.get_rows(len(self))

    @property
    def derived(self) -> DerivedValues:
        """The derived values by name, each of shape (n, ...) and NaN where missing."""
        return {name: column.get_rows(len(self)) for name, column in self._derived.items()}

    @property
    def failures(self) -> list[Failure]:
        x = self.x
        return [Failure(x[row].copy(), reason) for row, reason in self.failure_reasons.items()]

    @property
    def value_shape(self) -> tuple[int, ...] | None:
        """The shape of one value; None until a call has succeeded."""
        return self._values.row_shape

    @property
    def pending(self) -> np.ndarray:
        joined = bytearray().join(self._pending.elements())
        return np.frombuffer(joined).reshape(-1, self.domain.dim)

    @property
    def pending_ages(self) -> np.ndarray:
        """For each pending point, the number of rows that were added since it was asked for."""
        ages = [len(self) - self._asked_at.get(key, len(self)) for key in self._pending.elements()]
        return np.array(ages, int)

    @property
    def num_calls(self) -> int:
        """All calls of the function, checks included."""
        return len(self) + self._check_count

    @property
    def spent(self) -> int:
        """The calls charged to `max_calls`: all but resume checks and forgotten failures.

        Unlike `num_calls`, it is the same in a resumed run as in an uninterrupted one.
        """
        return self.num_calls - self._exempt_check_count

    def export_events(self) -> Iterator[Event]:
        """Yield events that rebuild this state."""
        x, asked, values, gradients = self.x, self.asked, self.values, self.gradients
        derived = self.derived
        for row in range(len(self)):
            yield {
                "kind": "tell",
                "x": x[row],
                "asked": asked[row],
                "reason": self.failure_reasons.get(row),
                "value": values[row],
                "gradient": None if gradients is None else gradients[row],
                "derived": [(name, column[row]) for name, column in derived.items()],
            }
        yield {"kind": "ask", "x": self.pending}
        yield {"kind": "budget", "max_calls": self._budget}
        yield {"kind": "check", "count": self.spent - len(self), "free": False}
        yield {"kind": "check", "count": self._exempt_check_count, "free": True}
        yield {"kind": "metadata", "entries": self.metadata}

    def _reset(self) -> None:
        self.failure_reasons: dict[int, str] = {}
        self.metadata: dict[str, Any] = {}
        self._x, self._values, self._gradients = Column(), Column(), Column()
        self._asked = Column()
        self._derived: defaultdict[str, Column] = defaultdict(Column)
        self._derived_shapes: dict[str, tuple[int, ...]] = {}
        self._rows_by_value: defaultdict[int, list[int]] = defaultdict(list)
        self._pending: Counter[bytes] = Counter()
        self.latencies: list[int] = []  # the age of each pending point when its result came
        self._asked_at: dict[bytes, int] = {}  # the row count when each point was asked for
        self._row_count = self._check_count = self._exempt_check_count = 0
        self._budget: int | None = None

    def _apply(self, event: Event) -> None:
        if event.get("asked") is not None:
            key = np.asarray(event["asked"], np.float64).tobytes()
            if event["kind"] == "tell" and key in self._asked_at:
                self.latencies.append(len(self) - self._asked_at[key])
            self._pending[key] -= 1
            if self._pending[key] <= 0:
                del self._pending[key]
        match event["kind"]:
            case "ask":
                keys = [row.tobytes() for row in np.asarray(event["x"], np.float64)]
                self._pending.update(keys)
                self._asked_at.update(dict.fromkeys(keys, len(self)))
            case "tell":
                self._append_row(event)
            case "check":
                self._check_count += event["count"]
                self._exempt_check_count += event["count"] * event["free"]
            case "budget":
                self._budget, self._exempt_check_count = event["max_calls"], 0
            case "metadata":
                self.metadata |= event["entries"]
            case "replace":
                del self.failure_reasons[event["row"]]
                self._rows_by_value[hash_value(None)].remove(event["row"])
                self._set_result(event["row"], event)
            case "forget":
                self._remove_rows(event["rows"], event["requeue"])
            case "abandon":
                self._reset()

    def _append_row(self, event: Event) -> None:
        row = self._row_count
        asked = event["x"] if event["asked"] is None else event["asked"]
        self._x.set_row(row, np.asarray(event["x"]))
        self._asked.set_row(row, np.asarray(asked))
        if event["reason"] is None:
            self._set_result(row, event)
        else:
            self.failure_reasons[row] = event["reason"]
            self._rows_by_value[hash_value(None)].append(row)
        self._row_count += 1

    def _set_result(self, row: int, event: Event) -> None:
        value = np.asarray(event["value"], np.float64)
        self._values.set_row(row, value)
        self._rows_by_value[hash_value(value)].append(row)
        for name, entry in event.get("derived", ()):
            self._derived[name].set_row(row, np.asarray(entry))
            self._derived_shapes[name] = np.shape(entry)
        if event["gradient"] is not None and np.isfinite(value).all():
            gradient = np.asarray(event["gradient"])
            is_finite = np.isfinite(gradient).all()
            self._gradients.set_row(row, gradient if is_finite else np.nan + gradient)

    def _remove_rows(self, rows: list[int], requeue: bool) -> None:
        points, removed, events = self.asked[rows], set(rows), list(self.export_events())
        self._reset()
        for index, event in enumerate(events):
            if index not in removed:
                self._apply(event)
        self._apply({"kind": "check", "count": len(rows), "free": True})
        if requeue:
            self._apply({"kind": "ask", "x": points})


def hash_value(value: np.ndarray | None) -> int:
    """Return a 64-bit hash of a row's value, or of None for a failure."""
    return 0 if value is None else hash((value + 0.0).tobytes())  # adding 0.0 removes -0.0
