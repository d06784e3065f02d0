"""Evaluates further posterior draws after convergence, until the derived values are accurate."""

import numpy as np
from scipy.spatial import KDTree

from jaxsurr.evaluation import EvaluationLog
from jaxsurr.inference.reports import InferenceState
from jaxsurr.inference.results.derived import (
    MAX_RELATIVE_ERROR,
    DerivedEmulator,
    Neighbourhood,
    fit_derived,
)
from jaxsurr.inference.strategy import InferenceStrategy

_TARGET_ERROR = MAX_RELATIVE_ERROR / 4  # The estimate understates the error in the far tails.
_DRAW_COUNT = 1024
_BATCH_FRACTION = 0.25  # The evaluations near the posterior grow by this between two fits.
# An emulator has stalled if the last third of its rows left more than this fraction of its error.
_STALL_RATIO = 0.9
# In units of `Neighbourhood.min_row_count`: the near rows before a stall counts, and their limit.
_MIN_STALL_ROWS, _MAX_NEAR_ROWS = 5, 25
_DERIVED_STREAM = 100


class DerivedStrategy:
    """Follows `inner` until that has converged, then refines the derived parameters' emulators."""

    def __init__(self, inner: InferenceStrategy, log: EvaluationLog) -> None:
        self.inner, self.log = inner, log
        self._batch = np.empty((0, self.log.domain.dim))
        self._planned_row_count = self._fitted_row_count = -1
        self._fit: tuple[Neighbourhood, dict[str, DerivedEmulator]] | None = None

    @property
    def finished(self) -> bool:
        return self.inner.finished and not len(self._get_batch())

    @property
    def status(self) -> str:
        return self.inner.status + (", refining derived values" if len(self._batch) else "")

    def ask(self, count: int) -> np.ndarray:
        if not self.log.derived or not self.inner.finished:
            return self._ask_inner(count)
        known = {row.tobytes() for row in np.concatenate([self.log.asked, self.log.pending])}
        batch = self._get_batch()
        points = batch[[row.tobytes() not in known for row in batch]][:count]
        self.log.reserve(points)
        self.inner.commit_state()
        if len(points) == count:
            return points
        return np.concatenate([points, self._ask_inner(count - len(points))])

    def _ask_inner(self, count: int) -> np.ndarray:
        """Return the inner strategy's points without any nuisance parameters."""
        return self.inner.ask(count)[:, : self.log.domain.dim]

    def get_emulators(self) -> dict[str, DerivedEmulator]:
        """Return the emulator of each derived parameter, fitted to every row of the log."""
        return self._fit_emulators()[1] if self.log.derived else {}

    def _fit_emulators(self) -> tuple[Neighbourhood, dict[str, DerivedEmulator]]:
        if self._fit is None or self._fitted_row_count != len(self.log):
            rng = np.random.default_rng([self.inner.config.seed, _DERIVED_STREAM, len(self.log)])
            state = self.inner.get_latest_state()
            draws, draw_values = _resample_particles(state, rng)
            neighbourhood = Neighbourhood(
                self.log.x,
                self.inner.get_observations(len(self.log)).values,
                self.log.domain.denormalise(draws[:, : self.log.domain.dim]),
                draw_values,
            )
            emulators = {
                name: fit_derived(neighbourhood, y) for name, y in self.log.derived.items()
            }
            self._fit, self._fitted_row_count = (neighbourhood, emulators), len(self.log)
        return self._fit

    def _get_batch(self) -> np.ndarray:
        """Return the planned points (k, d). A new plan is due once k rows have been added."""
        report = self.inner.get_report()
        if not self.log.derived or report is None or report.unmet_criteria:
            return self._batch[:0]
        if len(self.log) >= self._planned_row_count + max(len(self._batch), 1):
            self._batch, self._planned_row_count = self._plan_batch(), len(self.log)
        return self._batch

    def _plan_batch(self) -> np.ndarray:
        neighbourhood, emulators = self._fit_emulators()
        near_count, min_count = int(neighbourhood.is_near.sum()), neighbourhood.min_row_count
        errors = [
            emulator.relative_errors
            for name, emulator in emulators.items()
            if near_count < _MAX_NEAR_ROWS * min_count
            and not emulator.error <= _TARGET_ERROR
            and not _has_stalled(neighbourhood, self.log.derived[name], emulator)
        ]
        if not errors:
            return self._batch[:0]
        count = max(min_count - near_count, int(_BATCH_FRACTION * near_count), 2)
        return _select_points(neighbourhood, np.max(errors, axis=0), count)


def _resample_particles(
    state: InferenceState, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return normalized posterior draws (k, d) and their predicted log-likelihoods (k,)."""
    model = state.model
    counts = rng.multinomial(_DRAW_COUNT, model.region_weights)
    points, values = [], []
    for region, count in zip(model.regions, counts, strict=True):
        population = region.population
        indices = rng.choice(len(population.points), count, p=population.weights)
        points.append(population.points[indices])
        values.append(region.best_value + population.estimate.mean[indices])
    return model.subspace.lift(np.concatenate(points), rng)[0], np.concatenate(values)


def _has_stalled(
    neighbourhood: Neighbourhood, column: np.ndarray, emulator: DerivedEmulator
) -> bool:
    """Return whether more rows have stopped helping, as for a noisy or undefined value."""
    (near_rows,) = np.nonzero(neighbourhood.is_near)
    if len(near_rows) < _MIN_STALL_ROWS * neighbourhood.min_row_count:
        return False
    earlier = column.copy()
    earlier[near_rows[2 * len(near_rows) // 3] :] = np.nan
    return not emulator.error < _STALL_RATIO * fit_derived(neighbourhood, earlier).error


def _select_points(neighbourhood: Neighbourhood, errors: np.ndarray, count: int) -> np.ndarray:
    """Greedily select draws by their error times their distance from the evaluated points."""
    draws = neighbourhood.whiten(neighbourhood.draws)
    distances, _ = KDTree(neighbourhood.whiten(neighbourhood.x)).query(draws)
    weights = np.minimum(errors, 1.0)
    selected: list[int] = []
    while len(selected) < count and (weights * distances).max() > 0:
        selected.append(int(np.argmax(weights * distances)))
        distances = np.minimum(distances, np.linalg.norm(draws - draws[selected[-1]], axis=1))
    return neighbourhood.draws[selected]
