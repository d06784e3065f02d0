"""Compares each new row with what the models had predicted for it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.design import replicates
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.target import Estimate
from jaxsurr.inference.models.trust_region import TrustRegion
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.sampling.pmc import compute_ucb_bonus
from jaxsurr.inference.state import ModelState, PredictionError, Region, ValidationStatistics

_MISCLASSIFICATION_ERROR = PredictionError(1.5, 0.3)  # Large enough to fail the validation.


class _NewRows(NamedTuple):
    """The new rows in one region's cell, with that region's predictions.

    Attributes:
        indices, values: (n,), the rows and their log-likelihoods.
        z: (n, d), their coordinates in the subspace.
        estimate, predicted: The region's estimate, and its log-likelihood (n,).
        is_feasible: (n,), whether both the value and the classifier say so.
    """

    indices: np.ndarray
    values: np.ndarray
    z: np.ndarray
    estimate: Estimate
    predicted: np.ndarray
    is_feasible: np.ndarray


def validate_predictions(model: ModelState, observations: Observations) -> ModelState:
    """Return `model` with the statistics of those `observations` (in all inputs) that are new."""
    if not model.regions:
        return model
    z, first = model.subspace.project(observations.u), model.row_count
    labels = model.partition.assign_points(z[first:])
    regions, statistics = list(model.regions), replace(model.statistics, was_misclassified=False)
    for index in np.unique(labels):
        region, indices = regions[index], first + np.flatnonzero(labels == index)
        estimate, values = region.target.estimate(z[indices]), observations.values[indices]
        is_inside, is_finite = estimate.feasibility > 0.5, np.isfinite(values)
        predicted = region.best_value + estimate.mean
        new = _NewRows(indices, values, z[indices], estimate, predicted, is_inside & is_finite)
        statistics = replace(
            _add_kl_bound_terms(statistics, region, new, model.subspace, observations),
            was_misclassified=statistics.was_misclassified or bool((is_inside != is_finite).any()),
        )
        if count := _count_discontinuities(region, new, observations.values):
            count, level = count + statistics.discontinuity_count, model.best_region.best_value
            statistics = replace(statistics, discontinuity_count=count, discontinuity_level=level)
        statistics, errors = _score_values(statistics, region, new, model.subspace, observations, z)
        regions[index] = replace(
            region,
            trust_region=_update_trust_region(region, new),
            prediction_errors=(*region.prediction_errors, *errors),
            false_positive_count=region.false_positive_count + _count_false_positives(region, new),
        )
    best = model.best_region
    if best.best_value > statistics.discontinuity_level + best.typical_depth:
        # Those drops lay outside the posterior, as on the wall of a funnel that leads to it.
        statistics = replace(statistics, discontinuity_count=0)
    return replace(model, regions=tuple(regions), statistics=statistics)


def _update_trust_region(region: Region, new: _NewRows) -> TrustRegion | None:
    """Hold each overestimate against the predicted gain, or the tempered values' spread."""
    if (trust_region := region.trust_region) is None:
        return None
    spread = region.temperature * (region.dim / 2) ** 0.5 + region.typical_depth
    errors = (new.predicted - new.values) / np.maximum(new.estimate.mean, spread)
    for point, error in zip(new.z[new.is_feasible], errors[new.is_feasible], strict=True):
        trust_region = trust_region.update_radius(point, error)
    return trust_region


def _count_discontinuities(region: Region, new: _NewRows, values: np.ndarray) -> int:
    is_typical = region.is_typical(values[region.row_indices])
    errors = np.abs(region.compute_loo_residuals(values))[is_typical]
    # A model that is wrong everywhere is no evidence of a discontinuity.
    if region.is_tempered or (errors < 0.1).sum() <= max(len(errors) / 3, 2):
        return 0
    std, min_drop = new.estimate.std, constants.DISCONTINUITY_DEPTH * region.typical_depth
    is_confident = region.is_typical(new.predicted) & (~region.is_extrapolated(new.z) | (std < 0.3))
    has_dropped = new.predicted - new.values > np.maximum(min_drop, 100 * std)
    return int((new.is_feasible & is_confident & has_dropped).sum())


def _count_false_positives(region: Region, new: _NewRows) -> int:
    # The search for unverified mass ignores the envelope, so its predictions must count here.
    mean = region.target.remove_envelope().estimate(new.z).mean
    upper_bound = region.best_value + mean + compute_ucb_bonus(new.estimate.std)
    # Particles on false mass inflate the radius quantile, so the Gaussian's depth counts too.
    is_remote = region.is_extrapolated(new.z) | region.whitening.is_far(new.z)
    is_positive = new.is_feasible & is_remote & region.is_typical(upper_bound)
    is_refuted = upper_bound - new.values > region.typical_depth
    return 0 if region.is_tempered else int((is_positive & is_refuted).sum())


def _add_kl_bound_terms(
    statistics: ValidationStatistics,
    region: Region,
    new: _NewRows,
    subspace: InformedSubspace,
    observations: Observations,
) -> ValidationStatistics:
    if subspace.basis is None or observations.gradients is None:
        return statistics
    # Rows are selected by their prediction: a value that a missing direction lowered must count.
    is_selected = new.is_feasible & region.is_typical(new.predicted)
    rows = new.indices[is_selected & observations.has_gradient[new.indices]]
    terms = subspace.compute_kl_bound_terms(observations.u[rows], observations.gradients[rows])
    depths = region.compute_standardized_depth(observations.values[rows])
    terms /= region.temperature**2 * (1 + depths**2)
    return replace(
        statistics,
        kl_bound_terms=(*statistics.kl_bound_terms, *terms),
        validation_rows=(*statistics.validation_rows, *rows),
    )


def _score_values(
    statistics: ValidationStatistics,
    region: Region,
    new: _NewRows,
    subspace: InformedSubspace,
    observations: Observations,
    z: np.ndarray,
) -> tuple[ValidationStatistics, list[PredictionError]]:
    """Add each replicate to the statistics, and return the prediction errors of the other rows."""
    errors, is_remote = [], region.is_extrapolated(new.z)
    scales = replicates.compute_input_scales(region.whitening, subspace, observations)
    u, is_finite = observations.u, observations.is_finite
    for position, row in enumerate(new.indices):
        estimate = Estimate(*(field[position] for field in new.estimate))
        earlier = np.flatnonzero(is_finite[:row])
        replicated = replicates.find_replicated_row(u[row], u[earlier], scales)
        if replicated is not None and is_finite[row]:
            pair = np.array([earlier[replicated], row])
            rows = observations.select_rows(pair)
            statistics = _add_replicate(statistics, region, rows, z[pair], scales)
        elif is_remote[position] and estimate.std > 2:
            continue  # The model made no confident prediction here.
        elif error := _compute_prediction_error(region, observations.values[row], estimate):
            errors.append(error)
    return statistics, errors


def _compute_prediction_error(
    region: Region, value: float, estimate: Estimate
) -> PredictionError | None:
    """Return the error, weighted down with depth; None if it does not concern the posterior."""
    predicted = region.best_value + estimate.mean
    if np.isnan(value) or region.is_tempered:
        return None
    if (value == -np.inf) != (estimate.feasibility < 0.5):
        is_relevant = (
            region.compute_standardized_depth(predicted if value == -np.inf else value) < 2
        )
        is_confident = abs(estimate.feasibility - 0.5) > 0.49
        return _MISCLASSIFICATION_ERROR if is_relevant and is_confident else None
    depth = float(region.compute_standardized_depth(np.maximum(value, predicted)))
    if value == -np.inf or depth > constants.TYPICAL_SET_LIMIT:
        return None
    tolerance_factor = 1 + (depth / 1.5) ** 2
    std = np.hypot(estimate.std, estimate.noise_std)
    return PredictionError(abs(value - predicted) / tolerance_factor, std / tolerance_factor)


def _add_replicate(
    statistics: ValidationStatistics,
    region: Region,
    pair: Observations,
    z: np.ndarray,
    scales: np.ndarray,
) -> ValidationStatistics:
    if not region.is_tempered and region.is_typical(pair.values.max()):
        difference = abs(np.diff(pair.values - region.target.estimate(z).mean)[0])
        # The model's slope may be far off, and that is not noise.
        distance = np.linalg.norm(np.diff(pair.u, axis=0) / scales)
        difference = max(difference - constants.MAX_TYPICAL_SLOPE * distance, 0.0)
        differences = (*statistics.replicate_differences, difference)
        statistics = replace(statistics, replicate_differences=differences)
    are_correct = replicates.check_gradients(pair, scales, region.temperature)
    if are_correct is None:
        return statistics
    return replace(
        statistics,
        gradient_check_level=max(statistics.gradient_check_level, 1 if region.is_tempered else 2),
        has_wrong_gradients=statistics.has_wrong_gradients or not are_correct,
    )
