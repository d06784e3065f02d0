"""The strategy behind `Learner` and `infer`: it runs the iterations that are due, and asks.

Only `ask` commits a state. Every other method computes provisional states from the committed one,
so that reading a result never changes the points that follow.
"""

import math
import warnings
from collections.abc import Hashable
from functools import cached_property

import numpy as np

from jaxsurr.evaluation import EvaluationLog
from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.constants import ASK_STREAM, BACKLOG_ITERATIONS, ITERATION_STREAM
from jaxsurr.inference.design.batch import BatchPlanner, KnownPoints
from jaxsurr.inference.design.pending import is_overdue
from jaxsurr.inference.design.space_filling import DesignSequence
from jaxsurr.inference.design.symmetries import list_symmetries
from jaxsurr.inference.iteration import IterationContext, run_iteration
from jaxsurr.inference.models.rank_selection import is_gradient_rank_growing
from jaxsurr.inference.models.subspace import describe_rank
from jaxsurr.inference.observations import Observations, replace_sentinels
from jaxsurr.inference.outputs.log_view import LikelihoodLog
from jaxsurr.inference.reports import ConvergenceReport, InferenceState, WorkingSet
from jaxsurr.inference.schedule import compute_refit_interval
from jaxsurr.inference.snapshot import SnapshotStore
from jaxsurr.inference.state import ModelState
from jaxsurr.inference.working_set import compute_working_set_size, select_informative_rows

GRADIENTS_REQUIRED = (
    f"prior has {{dim}} inputs, and above {constants.MAX_SUBSPACE_RANK} inference needs gradients: "
    'write the function in JAX, or return (value, gradient) with gradient="returned", or fix some '
    "of the inputs"
)


class GradientWarning(UserWarning):
    """The gradients are unreliable, so inference continues with the values."""


def _lacks_required_gradients(observations: Observations) -> bool:
    return observations.gradients is None and observations.input_count > constants.MAX_SUBSPACE_RANK


class InferenceStrategy:
    """Chooses the points of one run from its evaluation log."""

    def __init__(self, log: EvaluationLog | LikelihoodLog, config: InferenceConfig) -> None:
        self.log, self.config = log, config
        self._sequence = DesignSequence(config)
        self._context = IterationContext(config, list_symmetries(log.domain))
        self._has_warned = False
        self._snapshots = (
            SnapshotStore(log, config, self.get_observations) if log.has_checkpoint else None
        )
        self._planner: BatchPlanner | None = None
        # Each with the length of the log at which it was computed.
        self._due_state = self._latest_state = (
            -1,
            self._make_initial_state(self.get_observations(0)),
        )
        self._provisional_states: dict[Hashable, tuple[InferenceState, InferenceState]] = {}

    @cached_property
    def _committed_state(self) -> InferenceState:
        """Loaded on first use, since the driver may replace failed rows when it resumes."""
        saved = self._snapshots.load_state() if self._snapshots else None
        return saved or self._make_initial_state(self.get_observations(0))

    def _make_initial_state(self, observations: Observations) -> InferenceState:
        return InferenceState(ModelState(self.config.make_initial_subspace(), observations))

    def get_observations(self, row_count: int) -> Observations:
        domain, x, gradients = self.log.domain, self.log.x[:row_count], self.log.gradients
        values = replace_sentinels(x, self.log.values[:row_count])
        if gradients is not None:
            gradients = domain.normalise_gradients(x, gradients[:row_count])
            is_known = np.isfinite(values) & np.isfinite(gradients).all(1)
            gradients = np.where(is_known[:, None], gradients, np.nan) if is_known.any() else None
        outputs = None
        if isinstance(self.log, LikelihoodLog):
            outputs = self.log.get_output_rows(slice(row_count))
        return Observations(self.config.normalize_points(x), values, gradients, outputs)

    def get_state(self) -> InferenceState:
        """Return the state after the last iteration that is due."""
        if self._due_state[0] != len(self.log):
            self._due_state = len(self.log), self._process_backlog(self._committed_state)
        return self._due_state[1]

    def get_latest_state(self) -> InferenceState:
        """Return a state that has processed every row."""
        state, row_count = self.get_state(), len(self.log)
        first_row = state.working_set.log_row_count
        if self._latest_state[0] == row_count:
            state = self._latest_state[1]
        elif first_row < row_count or state.report is None:
            state = self._iterate(state, np.arange(first_row, row_count), row_count, is_forced=True)
            self._latest_state = row_count, state
        if state.report is None:
            raise self._make_initialization_error()
        return state

    def get_report(self) -> ConvergenceReport | None:
        """Return the last report. One that needs no points must also hold for the rows since."""
        report = self.get_state().report
        return report if report is None or report.needs_points else self.get_latest_state().report

    @property
    def finished(self) -> bool:
        report = self.get_report()
        return report is not None and report.is_finished

    @property
    def status(self) -> str:
        state = self._due_state[1]
        report, basis = state.report, state.model.subspace.basis
        if report is None:
            return "initial design"
        status = f"log-evidence {report.log_evidence:.2f} ± {report.evidence_error:.2f}"
        status += " (not converged)" if report.unmet_criteria else ""
        return status if basis is None else f"{status}, {describe_rank(*basis.shape[::-1])}"

    def ask(self, count: int) -> np.ndarray:
        """Return `count` new points (count, D) in the user's units, and reserve them."""
        log, state = self.log, self.get_state()
        if state.request is None and self._cannot_initialize():
            raise self._make_initialization_error()
        rows = state.working_set
        if self._planner is None or state is not self._committed_state:
            observations = self.get_observations(rows.log_row_count).select_rows(rows.indices)
            self._planner = BatchPlanner(state, observations, self.config, self._sequence)
        processed, later = np.split(self.config.normalize_points(log.asked), [rows.log_row_count])
        pending, overdue = self._split_pending()
        known = KnownPoints(processed, np.concatenate([later, pending]), overdue)
        rng = np.random.default_rng([self.config.seed, ASK_STREAM, len(log), len(known.points)])
        x = self._planner.plan_batch(known, count, rng)
        log.reserve(x)
        self._commit(state)
        return x

    def commit_state(self) -> None:
        """Commit the state that is due, for a caller that has reserved points of its own."""
        if (state := self.get_state()) is not self._committed_state:
            self._planner = None
            self._commit(state)

    def _commit(self, state: InferenceState) -> None:
        if state is not self._committed_state:
            self._committed_state = state
            self._provisional_states.clear()
            if self._snapshots and state.report is not None:
                self._snapshots.save_state(state)

    def _split_pending(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the normalized pending points that are in flight, and those that are overdue."""
        points = self.config.normalize_points(self.log.pending)
        mask = is_overdue(self.log.pending_ages, self.log.latencies)
        return points[~mask], points[mask]

    def _process_backlog(self, state: InferenceState) -> InferenceState:
        """Run the iterations that the rows after `state` make due, in equal parts if many."""
        first_row, row_count = state.working_set.log_row_count, len(self.log)
        backlog = np.arange(first_row, row_count)
        if len(backlog) > constants.MAX_BACKLOG_ROWS:
            rows = self.get_observations(row_count).select_rows(backlog)
            backlog = backlog[select_informative_rows(rows, compute_working_set_size(rows))]
        min_interval = math.ceil(len(backlog) / BACKLOG_ITERATIONS)
        while row_count - first_row >= (interval := compute_refit_interval(state)):
            new_rows, backlog = np.split(backlog, [max(interval, min_interval)])
            first_row = int(new_rows[-1]) + 1 if len(backlog) else row_count
            state = self._iterate(state, new_rows, first_row)
        return state

    def _cannot_initialize(self) -> bool:
        log, observations = self.log, self.get_observations(len(self.log))
        if not observations.is_finite.any():
            return len(log) >= constants.MAX_NONFINITE_CALLS
        # A call in flight may yet bring the first gradient.
        none_to_come = log.gradients is None and not len(log.pending)
        is_final = none_to_come or len(log) > constants.MAX_SUBSPACE_RANK
        return _lacks_required_gradients(observations) and is_final

    def _get_initial_count(self, observations: Observations) -> int:
        return self._sequence.get_initial_count(observations.gradients is not None)

    def _can_start(self, observations: Observations, is_forced: bool) -> bool:
        is_designing = len(observations.values) < self._get_initial_count(observations)
        is_designing = is_designing or is_gradient_rank_growing(observations)
        return not _lacks_required_gradients(observations) and (is_forced or not is_designing)

    def _iterate(
        self,
        state: InferenceState,
        new_rows: np.ndarray,
        row_count: int,
        *,
        is_forced: bool = False,
    ) -> InferenceState:
        """Add the log's rows with the indices `new_rows`, as a selection of its first `row_count`.

        If `is_forced`, the initial design need not be complete.
        """
        indices = np.concatenate([state.working_set.indices, new_rows])
        observations = self.get_observations(row_count).select_rows(indices)
        can_start = state.report is not None or self._can_start(observations, is_forced)
        if not observations.is_finite.any() or not can_start:
            initial = self._make_initial_state(observations)
            return initial._replace(working_set=WorkingSet(indices, row_count))
        requested = self.config.normalize_points(self.log.asked[:row_count])
        unprocessed_count = len(self.log) - row_count + len(self.log.pending)
        rows = WorkingSet(
            indices, row_count, self._sequence.count_used(requested, unprocessed_count)
        )
        overdue = self._split_pending()[1]
        # Each entry holds `state`, so that its id is not reused. Initial states are all alike.
        previous = state.report and id(state)
        key = previous, indices.tobytes(), row_count, rows.design_count, overdue.tobytes()
        if key not in self._provisional_states:
            rng = np.random.default_rng([self.config.seed, ITERATION_STREAM, row_count])
            result = run_iteration(
                state, observations, rows, requested[indices], overdue, self._context, rng
            )
            self._provisional_states[key] = state, result
            self._warn_of_gradients(result)
        # The entries are ordered by their last use.
        entry = self._provisional_states[key] = self._provisional_states.pop(key)
        if len(self._provisional_states) > BACKLOG_ITERATIONS + 2:
            del self._provisional_states[next(iter(self._provisional_states))]
        return entry[1]

    def _warn_of_gradients(self, state: InferenceState) -> None:
        if self._has_warned or (gradients := self.log.gradients) is None:
            return
        model = state.model
        latest = gradients[state.working_set.indices][model.observations.is_finite][-2:]
        if model.statistics.has_wrong_gradients:
            fault = "do not match the changes in its values; continuing with the values alone"
        elif np.isnan(latest).all() and model.regions[0].prediction_errors:
            fault = "are missing or not finite at some points; using only the values there"
        else:
            return
        self._has_warned = True
        warnings.warn(f"the log-likelihood's gradients {fault}", GradientWarning, stacklevel=2)

    def _make_initialization_error(self) -> ValueError:
        if not len(self.log):
            return ValueError("there is no posterior before the first value has been told")
        if self.get_observations(len(self.log)).is_finite.any():
            return ValueError(GRADIENTS_REQUIRED.format(dim=self.log.domain.dim))
        return ValueError(
            f"the log-likelihood was -inf or a sentinel value (below -1e20), or failed, at all "
            f"{len(self.log)} points tried; narrow the prior, or give a good point as start="
        )
