"""Measures each region's errors against their tolerances."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from jaxsurr.gp import count_terms
from jaxsurr.inference import constants
from jaxsurr.inference.constants import EXACT_TOLERANCE
from jaxsurr.inference.convergence.stationarity import compute_long_term_change
from jaxsurr.inference.regions.merging import is_inactive
from jaxsurr.inference.reports import Criterion, RegionDiagnostics
from jaxsurr.inference.sampling.pmc import Population
from jaxsurr.inference.state import ModelState, PredictionError, Region


def compute_tolerance(dim: int) -> float:
    """Return the acceptable RMS error of the log-density over the posterior.

    With more inputs an error is spread over more moments, and moves each of them less.
    """
    return min(0.1 * dim**0.7, constants.MAX_LOG_DENSITY_ERROR)


def compute_tolerance_factor(weight: float) -> float:
    """Return the factor by which a mode with `weight` of the mass may be less accurate."""
    return float(np.clip(constants.FULL_ACCURACY_WEIGHT / max(weight, 1e-300), 1, 25) ** 0.5)


def diagnose_regions(
    model: ModelState, stated_noise: float | None
) -> tuple[RegionDiagnostics, ...]:
    max_noise = max(1.3 * (stated_noise or 0.0), 3 * model.statistics.noise_std)
    return tuple(
        diagnose_region(region, model, weight, max_noise)
        for region, weight in zip(model.regions, model.region_weights, strict=True)
    )


def diagnose_region(
    region: Region, model: ModelState, weight: float, max_noise: float
) -> RegionDiagnostics:
    """Measure a region with `weight` of the mass. Residuals up to `max_noise` count as noise."""
    population, dim, values = region.population, region.dim, model.observations.values
    factor = compute_tolerance_factor(weight)
    hysteresis = constants.HYSTERESIS_FACTOR if region.was_accurate else 1.0
    is_stationary = compute_long_term_change(region) <= constants.MAX_STATIONARY_CHANGE * hysteresis
    slack = max(factor, constants.STATIONARY_TOLERANCE_FACTOR) if is_stationary else factor
    tolerance = compute_tolerance(dim) * slack * hysteresis

    depths = region.best_value - values[region.row_indices]
    residuals = np.abs(region.compute_loo_residuals(values))
    is_exact = bool((residuals <= EXACT_TOLERANCE * (1 + depths)).all())
    validation = _validate_recent_errors(region, is_exact, tolerance, max_noise)
    std, lack_of_fit = _compute_rms_std(region, validation.calibration_factor, max_noise)
    evidence_std = validation.calibration_factor * population.evidence_std
    misclassified_mass, size = _compute_misclassified_mass(population), population.effective_size

    accuracy = Criterion("predictive standard deviation", std, tolerance)
    evidence = Criterion(
        "log-evidence standard deviation", evidence_std, constants.MAX_EVIDENCE_STD * slack
    )
    max_mass = constants.MAX_MISCLASSIFIED_MASS * factor * dim**0.5
    boundary = Criterion("mass on an uncertain boundary", misclassified_mass, max_mass)
    # However small the predictive std is, some evaluation must have reached the typical set.
    gap = region.typical_value - region.best_value
    ascent = Criterion("predicted typical value minus the best value", gap, EXACT_TOLERANCE)
    count = region.fit.observation_count
    required_count = count if region.fit.is_determined else count_terms(dim, 2) + 1
    support = Criterion("number of observations", count, required_count, is_lower_bound=True)
    max_change = constants.MAX_KL_CHANGE * factor**2 + 2 * _compute_chance_divergence(region)
    window_start = (1 - constants.KL_CHANGE_WINDOW) * len(region.prediction_errors)
    first = sum(each.validation_count <= window_start for each in region.moment_history[1:])
    change = max(region.compute_kl_change(), region.compute_kl_change(first))
    min_size = constants.MIN_EFFECTIVE_PARTICLES / factor
    # An estimate near its limit may have dipped below it by chance, so it must stay there.
    is_marginal = 2 * std > tolerance and not region.fit.emulates_outputs
    held_count = (len(region.prediction_errors) - region.accurate_error_count) * region.was_accurate
    name = "number of predictions since the error met its limit"
    confirmation = Criterion(name, held_count, (dim + 2) * is_marginal, is_lower_bound=True)
    criteria = (
        Criterion("temperature", region.temperature, 1.0),
        Criterion("number of refits since the last ascent", not region.was_ascending, 1, True),
        *(accuracy, evidence, boundary, ascent, support, confirmation, *validation.criteria),
        Criterion("KL divergence between iterations", change, max_change),
        Criterion("effective number of particles", size, min_size, is_lower_bound=True),
    )

    std_ratio, evidence_ratio = std / tolerance, evidence_std / evidence.threshold
    is_premature = not (ascent.is_met and support.is_met)
    is_validated = all(criterion.is_met for criterion in validation.criteria)
    lacks_validation = 2 * std < tolerance and not is_validated
    # `evidence_std` omits structure that the model has not seen, and the bias of exp(error). The
    # tails, which `std` emphasizes, add at most the tolerance to these.
    mass_variance = population.weights @ np.fmin(population.estimate.std, 3.0) ** 2
    mass_std = 0.0 if is_stationary else validation.calibration_factor * np.sqrt(mass_variance)
    bulk_std = min(std, max(mass_std, tolerance * factor / slack))
    unseen_errors = bulk_std / 3, np.log1p(bulk_std**2 / 2)
    return RegionDiagnostics(
        criteria=criteria,
        error_ratio=max(std_ratio, evidence_ratio, 1.01 * region.is_tempered, 3.0 * is_premature),
        boundary_error_ratio=misclassified_mass / max_mass,
        lack_of_fit=lack_of_fit / tolerance,
        evidence_error=float(np.linalg.norm([evidence_std, *unseen_errors, misclassified_mass])),
        should_exploit=bool(not ascent.is_met or evidence_ratio > std_ratio or lacks_validation),
        is_exact=is_exact,
        is_active=not is_inactive(region, model),
    )


def _compute_chance_divergence(region: Region) -> float:
    """Return the expected KL divergence between the moments of two populations like its own.

    It is Σ w² (|z|⁴ + D) / 2 for whitened particles z, which is large on a curved ridge.
    """
    population, dim = region.population, region.dim
    radii = region.whitening.compute_squared_radius(population.points)
    gaussian = dim * (dim + 3) / (2 * population.effective_size)
    estimate = population.weights**2 @ (np.minimum(radii, 1e50) ** 2 + dim) / 2
    return float(np.clip(estimate, gaussian, gaussian + constants.MAX_CHANCE_DIVERGENCE))


class _Validation(NamedTuple):
    """Criteria on recent predictions, and the factor by which errors exceeded their std."""

    criteria: tuple[Criterion, Criterion]
    calibration_factor: float


def _compute_rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _get_latest_errors(region: Region, count: int) -> np.ndarray:
    """Return (2, k): the latest errors and their predicted standard deviations."""
    return np.array(region.prediction_errors[-count:] or [PredictionError(0, 0)]).T


def _validate_recent_errors(
    region: Region, is_exact: bool, tolerance: float, noise: float
) -> _Validation:
    # Hyperparameters can fit a few rows exactly, so later rows must confirm an exact fit.
    has_gradients, count = region.fit.has_gradients, len(region.prediction_errors)
    window = 2 if has_gradients else 3
    is_confirmed = is_exact and (_get_latest_errors(region, window)[0] < 2 * EXACT_TOLERANCE).all()
    if not is_confirmed:
        window = 4 + region.dim // (2 if has_gradients else 1)
    if region.fit.emulates_outputs:  # Each row has tested every output.
        window = min(window, constants.MIN_OUTPUT_VALIDATIONS + region.dim // 3)
    errors, stds = _get_latest_errors(region, window)
    # Where the predicted std exceeded the tolerance, an error counts relative to that std.
    rmse = _compute_rms(errors / np.maximum(stds / np.hypot(tolerance, noise), 1.0))
    max_rmse = np.hypot(constants.VALIDATION_TOLERANCE_FACTOR * tolerance, 1.8 * noise)
    if not is_confirmed:  # Over a short window, a long run would sooner or later pass by chance.
        errors, stds = _get_latest_errors(region, max(window, count // 6))
    scores = np.minimum(errors / (stds + EXACT_TOLERANCE), constants.MAX_CALIBRATION_FACTOR)
    criteria = (
        Criterion("number of validated predictions", count, window, is_lower_bound=True),
        Criterion("RMSE of recent predictions", rmse, max_rmse),
    )
    return _Validation(criteria, max(_compute_rms(scores), 1.0))


def _compute_rms_std(
    region: Region, calibration_factor: float, noise: float
) -> tuple[float, float]:
    """Return the calibrated RMS predictive std over the posterior, and its lack-of-fit part."""
    population, estimate, dim = region.population, region.population.estimate, region.dim
    # The tails decide the covariance, and may hold more mass than the mean predicts.
    tails = np.log1p(region.whitening.compute_squared_radius(population.points) / dim)
    weights = softmax(population.log_weights + tails + np.minimum(estimate.std, 2.0))
    residual_std = np.clip(estimate.noise_std, noise, np.hypot(noise, 3.0))
    unexplained_variance = weights @ ((residual_std - noise) * (residual_std + noise))
    # Until the data far outnumber the trend's terms, they hardly show what the trend lacks.
    observed_count = len(region.row_indices) * (1 + dim * region.fit.has_gradients)
    inflation = calibration_factor * (1 + 2 * min(count_terms(dim, 2) / observed_count, 0.7) ** 2)
    inflation = calibration_factor if region.fit.emulates_outputs else inflation
    variance = weights @ np.minimum(estimate.std, 3.0) ** 2 + unexplained_variance
    return inflation * np.sqrt(variance), np.sqrt(unexplained_variance)


def _compute_misclassified_mass(population: Population) -> float:
    """Return the expected fraction of the mass on the wrong side of the classifier's boundary."""
    estimate = population.estimate
    is_inside = estimate.in_region & (estimate.feasibility > 0.5)
    values = np.minimum(estimate.mean, estimate.mean.max(where=is_inside, initial=-1e100))
    risk = np.minimum(estimate.feasibility, 1 - estimate.feasibility) * estimate.in_region
    log_mass = logsumexp(population.log_base_weights + values + np.log(risk + 1e-300))
    return float(np.exp(min(log_mass - population.log_evidence, 0.0)))
