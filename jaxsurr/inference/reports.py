"""What one iteration measured, and what it requests. All of it is plain data."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxsurr.inference.state import ModeCandidate, ModelState
from jaxsurr.io.serialization import register_type


@register_type("Criterion")
class Criterion(NamedTuple):
    """A condition of convergence: `value` must be at most `threshold`, or at least if so marked."""

    name: str
    value: float
    threshold: float
    is_lower_bound: bool = False
    advice: str = ""

    @property
    def is_met(self) -> bool:
        """False if the value is NaN."""
        if self.is_lower_bound:
            return bool(self.value >= self.threshold)
        return bool(self.value <= self.threshold)

    def __str__(self) -> str:
        relation = "below" if self.is_lower_bound else "above"
        advice = f" ({self.advice})" if self.advice else ""
        return f"{self.name} is {self.value:.3g}, {relation} {self.threshold:.3g}{advice}"


@register_type("RegionDiagnostics")
class RegionDiagnostics(NamedTuple):
    """One region's errors.

    Attributes:
        criteria: Its conditions of convergence.
        error_ratio: The model's estimated error over the posterior, divided by its tolerance.
        boundary_error_ratio: The mass that may be misclassified, divided by its tolerance.
        lack_of_fit: The residual std that is not known to be noise, divided by the tolerance.
        evidence_error: The model's part of the standard deviation of its log-evidence.
        should_exploit: Whether evaluations belong in the typical set rather than the tails.
        is_exact: Whether the model predicts even its deepest rows.
        is_active: False once it has negligible mass and has stopped improving.
    """

    criteria: tuple[Criterion, ...]
    error_ratio: float
    boundary_error_ratio: float
    lack_of_fit: float
    evidence_error: float
    should_exploit: bool
    is_exact: bool
    is_active: bool

    @property
    def is_accurate(self) -> bool:
        return self.error_ratio <= 1 and self.boundary_error_ratio <= 1

    @property
    def needs_points(self) -> bool:
        return self.is_active and not all(criterion.is_met for criterion in self.criteria)


class SearchStatus(NamedTuple):
    """The state of the search for other modes.

    Attributes:
        points: (k, D), normalized points at which a mode is suspected, not yet evaluated.
        completed_count, required_count: Space-filling points evaluated, and required by now.
        candidate: The row from which the next region should be started.
        is_due: Whether its points should be evaluated now, rather than after the regions'.
    """

    points: np.ndarray
    completed_count: int
    required_count: int
    candidate: ModeCandidate | None
    is_due: bool

    @property
    def missing_count(self) -> float:
        """The points that convergence still needs. It tolerates a tenth fewer space-fillers."""
        return max(np.ceil(0.9 * self.required_count) - self.completed_count, 0) + len(self.points)


@register_type("ConvergenceReport")
@dataclass(frozen=True)
class ConvergenceReport:
    """The outcome of the convergence check.

    Attributes:
        diagnostics: For each region.
        criteria: The conditions that further evaluations can meet.
        limits: Size limits. A run stops at once if one is not met.
        failure_criterion: Whether failed calls cut off mass, which no evaluation can fix.
        log_evidence, evidence_error: The particles' estimate, and the models' part of its error.
    """

    diagnostics: tuple[RegionDiagnostics, ...]
    criteria: tuple[Criterion, ...]
    limits: tuple[Criterion, ...]
    failure_criterion: Criterion
    log_evidence: float
    evidence_error: float

    @property
    def needs_points(self) -> bool:
        return not all(criterion.is_met for criterion in self.criteria)

    @property
    def is_finished(self) -> bool:
        return not self.needs_points or not all(limit.is_met for limit in self.limits)

    @property
    def unmet_criteria(self) -> list[Criterion]:
        every_criterion = (*self.limits, self.failure_criterion, *self.criteria)
        return [criterion for criterion in every_criterion if not criterion.is_met]


@register_type("DesignRequest")
class DesignRequest(NamedTuple):
    """The points that an iteration asks for.

    Attributes:
        priorities: (K,), each region's need for points; zero if it has converged.
        unverified_points: By region index, points (k, d) on mass that no evaluation has tested.
        needs_replicate: Whether to measure the noise or test the gradients.
        search_points: (k, D), normalized points at which another mode is suspected.
        space_filling_count: The number of further space-filling points.
    """

    priorities: np.ndarray
    unverified_points: dict[int, np.ndarray]
    needs_replicate: bool
    search_points: np.ndarray
    space_filling_count: int

    @property
    def exploration_count(self) -> int:
        return len(self.search_points) + self.space_filling_count


@register_type("IterationSummary")
class IterationSummary(NamedTuple):
    """One iteration's estimates, from its particles and in the user's units.

    `drift` is the KL divergence by which the iteration moved the posterior.
    """

    num_calls: int
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float
    log_evidence_error: float
    drift: float


@register_type("WorkingSet")
class WorkingSet(NamedTuple):
    """The rows of the evaluation log that an iteration uses.

    Attributes:
        indices: (n,), the index in the log of each row of the model, ascending.
        log_row_count: The leading rows of the log from which they were selected.
        design_count: The space-filling points among those leading rows.
    """

    indices: np.ndarray = np.empty(0, int)
    log_row_count: int = 0
    design_count: int = 0


@register_type("InferenceState")
class InferenceState(NamedTuple):
    """The result of an iteration. `report` and `request` are None during the initial design."""

    model: ModelState
    report: ConvergenceReport | None = None
    request: DesignRequest | None = None
    history: tuple[IterationSummary, ...] = ()
    working_set: WorkingSet = WorkingSet()
