"""The fitted state that one iteration hands to the next: immutable data and derived quantities."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxsurr.gp import Array
from jaxsurr.inference import constants
from jaxsurr.inference.models.feasibility import FeasibilityModel
from jaxsurr.inference.models.partition import ModeApproximation, Partition, make_partition
from jaxsurr.inference.models.protocol import ModelFit
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.target import Target
from jaxsurr.inference.models.trust_region import TrustRegion
from jaxsurr.inference.models.whitening import Whitening, compute_typical_depth
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.sampling.pmc import Population, clip_predicted_mean, compute_max_reliable_std
from jaxsurr.io.serialization import register_type
from jaxsurr.metrics import gaussian_kl


@register_type("PredictionError")
class PredictionError(NamedTuple):
    """The absolute error of a prediction made before its evaluation, and its predicted std."""

    error: float
    predicted_std: float


@register_type("PosteriorMoments")
class PosteriorMoments(NamedTuple):
    """A region's posterior when it had `validation_count` prediction errors."""

    validation_count: int
    whitening: Whitening
    log_evidence: float


@register_type("ModeCandidate")
class ModeCandidate(NamedTuple):
    """An evaluated point from which a region is started, in search of another mode.

    Attributes:
        row: Its index in the observations.
        depth_ratio: Its predicted depth over its observed depth; 0 if a barrier revealed it.
        created_at_row: The number of rows when it was found.
        parent: The region that held it, as it was then; None once its coordinates are outdated.
        max_depth_ratio: The largest depth ratio among the candidates of that iteration.
        kind: What revealed it: a "residual", a "barrier", or a high value on a "line" or in
            a "plane" of the search.
    """

    row: int
    depth_ratio: float
    created_at_row: int
    parent: "Region | None"
    max_depth_ratio: float = 0.0
    kind: str = "barrier"


@register_type("Region")
@dataclass(frozen=True)
class Region:
    """One mode of the posterior, with its own model and particles.

    Attributes:
        approximation: Its location, shape and temperature after the last refit.
        row_indices: The rows that its model was fitted to, ascending.
        best_index, best_value: The best of those rows, and its log-likelihood.
        recent_improvement: What the last D + 2 rows added to `best_value`.
        fit, target, population: Its model, its surrogate posterior, and particles on that.
        multi_start_row_count: Its number of rows at the last multi-start fit.
        was_ascending: Whether its last refit was tempered or followed a clearly better value.
            Its target is then not final: it may lack the envelope, or exceed its cell.
        moment_history: Its posterior in the iterations that span the recent errors, oldest first.
        prediction_errors: Of predictions made before their evaluations, oldest first.
        fitted_error_count: How many of those there were at the last refit.
        was_accurate: Whether it met its tolerances in the last iteration.
        accurate_error_count: Its number of prediction errors when it began to meet them.
        false_positive_count: Predictions of remote mass that an evaluation refuted.
        origin: The candidate that it was started from; None for the first region.
        trust_region: Limits its particles while it is tempered; None for the scalar GP.
    """

    approximation: ModeApproximation
    row_indices: np.ndarray
    best_index: int
    best_value: float
    recent_improvement: float
    fit: ModelFit
    target: Target
    population: Population
    multi_start_row_count: int
    was_ascending: bool
    moment_history: tuple[PosteriorMoments, ...] = ()
    prediction_errors: tuple[PredictionError, ...] = ()
    fitted_error_count: int = 0
    was_accurate: bool = False
    accurate_error_count: int = 0
    false_positive_count: int = 0
    origin: ModeCandidate | None = None
    trust_region: TrustRegion | None = None

    @property
    def whitening(self) -> Whitening:
        return self.approximation.whitening

    @property
    def dim(self) -> int:
        return self.whitening.dim

    @property
    def typical_depth(self) -> float:
        return compute_typical_depth(self.dim)

    @property
    def temperature(self) -> float:
        return self.approximation.temperature

    @property
    def is_tempered(self) -> bool:
        return self.temperature > 1

    @property
    def is_expanding(self) -> bool:
        """Whether its target extends beyond its cell of the partition."""
        return bool(np.isfinite(self.target.expansion_level))

    @cached_property
    def log_evidence(self) -> float:
        """Without the mass that rests on predictions of very large standard deviation."""
        estimate = self.population.estimate
        penalty = estimate.mean - clip_predicted_mean(estimate, 1.0, self.dim)
        penalty += 3 * np.maximum(estimate.std - 2 * compute_max_reliable_std(self.dim), 0.0)
        offset = self.best_value + self.fit.noise_bias
        return offset + float(logsumexp(self.population.log_weights - penalty))

    @property
    def is_extrapolation_dominated(self) -> bool:
        """Whether such predictions hold most of its mass."""
        return self.best_value + self.population.log_evidence > self.log_evidence + 1

    @cached_property
    def _value_moments(self) -> tuple[float, float]:
        weights, values = self.population.adaptation_weights, self.population.estimate.mean
        mean = weights @ values
        return self.best_value + mean, float(np.sqrt(weights @ (values - mean) ** 2))

    @property
    def typical_value(self) -> float:
        """The mean log-likelihood under the tempered posterior."""
        return self._value_moments[0]

    @cached_property
    def squared_radius_quantile(self) -> float:
        """The squared Mahalanobis distance within which nearly all of the mass lies."""
        radii = self.whitening.compute_squared_radius(self.population.points)
        weights, level = self.population.adaptation_weights, constants.RADIUS_QUANTILE
        return float(np.quantile(radii, level, weights=weights, method="inverted_cdf"))

    def is_extrapolated(self, u: np.ndarray) -> np.ndarray:
        """Return whether each of the points (..., D) lies beyond `squared_radius_quantile`."""
        return self.whitening.compute_squared_radius(u) > self.squared_radius_quantile

    def compute_standardized_depth(self, values: Array | float) -> np.ndarray:
        """Return how far `values` lie below `typical_value`, in units of their spread."""
        mean, std = self._value_moments
        return np.maximum(mean - values, 0.0) / (std + self.temperature)

    def is_typical(self, values: Array | float) -> np.ndarray:
        """Return whether log-likelihoods lie in or above the tempered typical set."""
        return self.compute_standardized_depth(values) < constants.TYPICAL_SET_LIMIT

    def compute_loo_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of the region's rows, given the `values` of all rows."""
        return values[self.row_indices] - self.best_value - self.fit.loo_predictions

    def compute_kl_change(self, history_index: int = -1) -> float:
        """Return the KL divergence, plus a term for the evidence, from an earlier iteration."""
        if not self.moment_history:
            return np.inf
        _, whitening, log_evidence = self.moment_history[history_index]
        divergence = gaussian_kl(*self.whitening[:2], *whitening[:2])
        return divergence + 0.5 * (self.log_evidence - log_evidence) ** 2


@register_type("ValidationStatistics")
@dataclass(frozen=True)
class ValidationStatistics:
    """What new rows have shown that belongs to no one region.

    Attributes:
        replicate_differences: Between replicates, beyond what the model's slope explains.
        gradient_check_level: 1 once a replicate has tested the gradients; 2 if at temperature 1.
        has_wrong_gradients: Whether such a test failed.
        kl_bound_terms: Terms of the subspace's KL bound, at rows that were new to its basis.
        validation_rows: Those rows.
        was_misclassified: Whether the classifier was wrong about a row of the last iteration.
        discontinuity_count: Values far below a confident prediction in the typical set.
        discontinuity_level: The best value when the latest of those was seen.
    """

    replicate_differences: tuple[float, ...] = ()
    gradient_check_level: int = 0
    has_wrong_gradients: bool = False
    kl_bound_terms: tuple[float, ...] = ()
    validation_rows: tuple[int, ...] = ()
    was_misclassified: bool = False
    discontinuity_count: int = 0
    discontinuity_level: float = -np.inf

    @property
    def has_discontinuity(self) -> bool:
        """Whether the likelihood drops too sharply for a GP, as it does under a penalty."""
        return self.discontinuity_count >= constants.MIN_DISCONTINUITY_COUNT

    @property
    def noise_std(self) -> float:
        """The noise that the replicates show, or zero if it is negligible."""
        differences = np.array(self.replicate_differences)
        std = float(np.sqrt(differences @ differences / (2 * max(len(differences), 1))))
        return std if std > constants.MIN_NOISE_STD else 0.0

    @property
    def kl_bound(self) -> float:
        """The bound on the KL divergence that the subspace causes."""
        terms = self.kl_bound_terms[-constants.KL_BOUND_WINDOW :]
        return float(np.mean(terms)) if terms else 0.0


@register_type("ModelState")
@dataclass(frozen=True)
class ModelState:
    """Everything that has been fitted.

    Attributes:
        subspace: The coordinates of the regions.
        observations: In those coordinates, without gradients that proved wrong.
        regions: Empty until the initial design is complete.
        feasibility: None while every value is finite.
        statistics: See `ValidationStatistics`.
        excluded_rows: Rows from which no region is started again.
        restarts: The candidates from which regions were started, without their parents.
        search_point_count: The iterations in which the search for other modes requested points.
        search_base_row: The row whose inputs that search varies.
    """

    subspace: InformedSubspace
    observations: Observations
    regions: tuple[Region, ...] = ()
    feasibility: FeasibilityModel | None = None
    statistics: ValidationStatistics = ValidationStatistics()
    excluded_rows: tuple[int, ...] = ()
    restarts: tuple[ModeCandidate, ...] = ()
    search_point_count: int = 0
    search_base_row: int = 0

    @property
    def row_count(self) -> int:
        return len(self.observations.values)

    @property
    def best_region(self) -> Region:
        return max(self.regions, key=lambda region: region.best_value)

    @property
    def log_evidence(self) -> float:
        return float(logsumexp([region.log_evidence for region in self.regions]))

    @property
    def region_weights(self) -> np.ndarray:
        """Each region's fraction of the posterior mass."""
        return softmax([region.log_evidence for region in self.regions])

    @property
    def mode_count(self) -> int:
        return int((self.region_weights > constants.MIN_MODE_WEIGHT).sum())

    @cached_property
    def partition(self) -> Partition:
        return make_partition([region.approximation for region in self.regions])
