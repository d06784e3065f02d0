"""The schedule of `emulate`: rounds of points, each chosen with a model of the rounds before."""

from collections import deque

import numpy as np

from jaxsurr.emulation.acquisition import remove_known_points, select_points
from jaxsurr.emulation.arguments import Runs
from jaxsurr.emulation.input_space import InputSpace
from jaxsurr.emulation.member import REFINEMENT
from jaxsurr.emulation.surrogate import Surrogate, fit_runs
from jaxsurr.emulation.training_data import FitConfig, compute_output_scales
from jaxsurr.evaluation import EvaluationLog, Failure

_FIRST_ROUND_SIZE = 20
_GROWTH_FACTOR = 1.5  # Of the data, from one fit to the next.
_CHECK_COUNT = 10  # New points on which a model must meet the tolerance.
_DISCRETE_DESIGN_SIZE = 2048  # Rounding repeats points, so a discrete design is drawn longer.


class EmulationStrategy:
    """A round's points depend only on the seed and on the rows before it, so a run can resume."""

    def __init__(
        self,
        log: EvaluationLog,
        inputs: InputSpace,
        config: FitConfig,
        seed: int,
        tolerance: float | None,
    ) -> None:
        self.log, self._inputs, self._config = log, inputs, config
        self._seed, self._tolerance = seed, tolerance
        self._model: Surrogate | None = None
        self._checks = np.empty((0, log.domain.dim))
        self._queue: deque[np.ndarray] = deque()
        self._is_planned = self._is_exhausted = self.has_met_tolerance = False

    @property
    def status(self) -> str:
        return "" if self._model is None else f"relative error {np.max(self._model.error):.2g}"

    @property
    def finished(self) -> bool:
        if not self._is_planned and self._tolerance is not None:  # A resumed run may have ended.
            self._plan_round(max(len(self.log) - 1, 0))
        self.has_met_tolerance = self.has_met_tolerance or self._passes_checks()
        return self.has_met_tolerance or (self._is_exhausted and not len(self.log.pending))

    def ask(self, count: int) -> np.ndarray:
        """Reserve and return at most `count` numeric points, all from one round."""
        if not self._queue:
            self._plan_round(len(self.log) + len(self.log.pending))
            self._is_exhausted = not self._queue
        points = [self._queue.popleft() for _ in range(min(count, len(self._queue)))]
        x = np.reshape(points, (-1, self.log.domain.dim))
        if len(x):
            self.log.reserve(x)
        return x

    def discard_plan(self) -> None:
        """Drop the queued points, after rows were told that the plan did not expect."""
        self._queue.clear()
        self._is_planned = False

    def get_runs(self, count: int) -> Runs:
        """Return the usable rows among the first `count`, and all failures."""
        log, is_usable = self.log, self._find_usable_rows()
        rows = np.flatnonzero(is_usable[:count])
        gradients = None
        if log.gradients is not None and len(rows):
            gradients = log.gradients[rows].reshape(len(rows), -1, log.domain.dim)
        has_value = np.isfinite(log.values).all(axis=tuple(range(1, log.values.ndim)))
        reason = 'an output is not positive, as output_transform="log" requires'
        refused = [Failure(x, reason) for x in log.x[has_value & ~is_usable]]
        return Runs(log.x[rows], log.values[rows], gradients, (*log.failures, *refused))

    def fit_model(self, count: int) -> Surrogate | None:
        """Return a model of the usable rows among the first `count`, if there are any."""
        runs = self.get_runs(count)
        if self._model is not None and np.array_equal(self._model.points, runs.points):
            return self._model
        return fit_runs(self._inputs, runs, self._config) if len(runs.y) else None

    def _find_usable_rows(self) -> np.ndarray:
        values = self.log.values
        is_usable = np.isfinite(values) & ((values > 0) | (self._config.output_transform != "log"))
        return is_usable if is_usable.ndim == 1 else is_usable.all(axis=1)

    def _plan_round(self, position: int) -> None:
        """Queue what is left of the round that holds the point with index `position`."""
        log, start, end = self.log, 0, _FIRST_ROUND_SIZE
        while end <= position:
            start, end = end, int(end * _GROWTH_FACTOR)
        points = self._design_round(start, end)
        if start < len(log) and len(remove_known_points(log.asked[start:], points)):
            # Some rows of this round came from elsewhere, so the rest is planned with them.
            start = len(log)
            end = max(end, position + 2 * _CHECK_COUNT) if start >= _FIRST_ROUND_SIZE else end
            points = self._design_round(start, end)
        new_points = remove_known_points(points, np.vstack([log.x, log.asked, log.pending]))
        self._queue = deque(new_points[: max(end - len(log) - len(log.pending), 0)])
        self._is_planned = True

    def _design_round(self, start: int, end: int) -> np.ndarray:
        """Return the points that follow the first `start` rows, up to row `end`."""
        log, inputs = self.log, self._inputs
        self._model = self.fit_model(start) if start >= _FIRST_ROUND_SIZE else None
        if self._model is None:
            count = end + _DISCRETE_DESIGN_SIZE * any(inputs.kinds)
            return inputs.make_points(log.domain.make_design("sobol", count, self._seed))
        known_count = min(start, len(log))
        check_count = _CHECK_COUNT * self._may_meet_tolerance(self._model)
        points = select_points(
            self._model,
            log.x[:known_count],
            self._find_usable_rows()[:known_count],
            log.pending[: start - known_count],
            count=end - start,
            random_count=check_count,
            seed=int(np.random.default_rng([self._seed, start]).integers(2**63)),
        )
        self._checks = points[:check_count]
        return points

    def _may_meet_tolerance(self, model: Surrogate) -> bool:
        if self._tolerance is None:
            return False
        return len(model.y) > REFINEMENT.row_count or bool(np.max(model.error) <= self._tolerance)

    def _passes_checks(self) -> bool:
        if self._model is None or self._tolerance is None or not len(self._checks):
            return False
        log, keys = self.log, {point.tobytes() for point in self._checks}
        is_check = np.array([point.tobytes() in keys for point in log.asked])
        rows = is_check & self._find_usable_rows()
        if is_check.sum() < len(keys) or 2 * rows.sum() < len(keys):
            return False
        predicted = np.asarray(self._model.predict(self._inputs.decode(log.x[rows])))
        errors = np.sqrt(np.mean((predicted - log.values[rows]) ** 2, axis=0))
        return bool(np.all(errors <= self._tolerance * compute_output_scales(self._model.y)))
