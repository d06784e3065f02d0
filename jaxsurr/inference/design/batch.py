"""Fills a batch from an ordered list of point sources."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.constants import BATCH_STREAM
from jaxsurr.inference.design import pending
from jaxsurr.inference.design.local import make_local_design
from jaxsurr.inference.design.regional import plan_regional_points
from jaxsurr.inference.design.replicates import plan_replicate
from jaxsurr.inference.design.space_filling import DesignSequence, is_near
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.reports import InferenceState
from jaxsurr.inference.schedule import compute_refit_interval


class KnownPoints(NamedTuple):
    """Every normalized point that was asked for or told, in three arrays (k, D).

    Attributes:
        processed: The rows that the state has processed.
        in_flight: Later rows, the other pending points, and the points of this batch so far.
        overdue: Pending points whose results may never come.
    """

    processed: np.ndarray
    in_flight: np.ndarray
    overdue: np.ndarray

    @property
    def points(self) -> np.ndarray:
        return np.concatenate(self)


# Returns the normalized points (k, D) that it proposes, given the number of free positions.
PointSource = Callable[[KnownPoints, int, np.random.Generator], np.ndarray]


class BatchPlanner:
    """Chooses points for one `state`, whose rows in all normalized inputs are `observations`."""

    def __init__(
        self,
        state: InferenceState,
        observations: Observations,
        config: InferenceConfig,
        sequence: DesignSequence,
    ) -> None:
        self._state, self._observations = state, observations
        self._config, self._sequence = config, sequence
        self._scheduled_batch: np.ndarray | None = None

    def plan_batch(self, known: KnownPoints, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` new points (count, D) in the user's units. Start points come first."""
        config = self._config
        start = config.start[~is_near(config.normalize_points(config.start), known.points)][:count]
        sources: list[PointSource] = [self._propose_near_start, self._propose_space_filling]
        if self._state.request is not None:
            sources = [
                self._propose_replicate,
                self._propose_search_points,
                self._propose_exploration,
                self._propose_acquisition,
                self._propose_space_filling,
            ]
        batch = config.normalize_points(start)
        for propose in sources:
            if len(batch) < count:
                so_far = known._replace(in_flight=np.concatenate([known.in_flight, batch]))
                points = propose(so_far, count - len(batch), rng)
                batch = np.concatenate([batch, points])[:count]
        return np.concatenate([start, config.domain.denormalise(batch[len(start) :])])

    def _propose_near_start(self, known: KnownPoints, *_: object) -> np.ndarray:
        """Return what is left of the initial design, if the user gave a start."""
        size = self._sequence.get_initial_count(self._observations.gradients is not None)
        points = make_local_design(self._config, size - len(self._config.start))
        return points[~is_near(points, known.points)]

    def _propose_replicate(
        self, known: KnownPoints, _: int, rng: np.random.Generator
    ) -> np.ndarray:
        model, request = self._state.model, self._state.request
        if request is None or not request.needs_replicate:
            return known.in_flight[:0]
        replicate = plan_replicate(model, self._observations, known.in_flight, rng)
        return self._config.drop_forbidden(replicate)

    def _propose_search_points(
        self, known: KnownPoints, _: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the suspected modes that nothing in flight tests, or a neighbor if overdue."""
        model, request = self._state.model, self._state.request
        assert request is not None
        points = request.search_points[~is_near(request.search_points, known.processed)]
        points = points[pending.count_attempts(points, known.in_flight, model) == 0]
        points = pending.drop_abandoned(points, known.overdue, model)
        is_repeated = is_near(points, known.overdue)
        points[is_repeated] = pending.make_substitutes(points[is_repeated], model, rng)
        return self._config.drop_forbidden(points)

    def _propose_exploration(
        self, known: KnownPoints, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the space-filling points that are requested, less those in flight."""
        request, sequence = self._state.request, self._sequence
        assert request is not None
        expected = np.concatenate([known.processed, known.in_flight])
        if len(expected) >= sequence.get_initial_count(self._observations.gradients is not None):
            if not request.space_filling_count:
                return known.in_flight[:0]
            issued_count = sequence.count_used(expected, len(known.overdue))
            in_flight_count = max(issued_count - self._state.working_set.design_count, 0)
            count = min(count, max(request.space_filling_count - in_flight_count, 0))
        return self._propose_space_filling(known, count, rng)

    def _propose_acquisition(
        self, known: KnownPoints, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        points = self._plan_regions(known.in_flight, count, rng)
        is_repeated = is_near(self._config.reset_nuisance(points), known.overdue)
        return self._config.drop_forbidden(points[~is_repeated])

    def _propose_space_filling(
        self, known: KnownPoints, count: int, _: np.random.Generator
    ) -> np.ndarray:
        return self._sequence.find_unused(known.points, count)

    def _plan_regions(
        self, in_flight: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Plan all the points up to the next iteration at once, and issue them in order."""
        state, acquisition = self._state, self._config.acquisition
        size = compute_refit_interval(state)
        if count < size and len(in_flight) + count <= size:
            if self._scheduled_batch is None:
                row_count = state.working_set.log_row_count
                batch_rng = np.random.default_rng([self._config.seed, BATCH_STREAM, row_count])
                self._scheduled_batch = plan_regional_points(
                    state, acquisition, in_flight[:0], size, batch_rng
                )
            issued, remaining = np.split(self._scheduled_batch, [len(in_flight)])
            if np.allclose(issued, in_flight):
                return remaining[:count]
        return plan_regional_points(state, acquisition, in_flight, count, rng)
