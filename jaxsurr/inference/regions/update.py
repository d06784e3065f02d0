"""Refits the regions' models and moves their particles."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.models.envelope import Envelope, make_envelope
from jaxsurr.inference.models.partition import ModeApproximation, Partition, make_partition
from jaxsurr.inference.models.protocol import FitRequest
from jaxsurr.inference.models.target import PriorFactor, Target
from jaxsurr.inference.models.whitening import compute_typical_depth
from jaxsurr.inference.observations import Observations
from jaxsurr.inference.regions import approximations, tempering
from jaxsurr.inference.regions.precompile import precompile_iteration
from jaxsurr.inference.sampling.pmc import run_pmc
from jaxsurr.inference.sampling.proposal import Proposal, make_gaussian_proposal
from jaxsurr.inference.state import ModeCandidate, ModelState, PosteriorMoments, Region


class RegionUpdate(NamedTuple):
    """What is known about one region before it is refitted.

    Attributes:
        approximation: Its shape, which decides its rows and its whitening.
        previous: Its last state, or None if it is new.
        origin: The candidate that it was started from.
        is_moved: Whether its shape or its coordinates changed, which voids its particles.
    """

    approximation: ModeApproximation
    previous: Region | None
    origin: ModeCandidate | None = None
    is_moved: bool = False


def keep_region(region: Region) -> RegionUpdate:
    return RegionUpdate(region.approximation, region, region.origin)


def move_region(region: Region, approximation: ModeApproximation) -> RegionUpdate:
    return RegionUpdate(approximation, region, region.origin, is_moved=True)


def refit_regions(
    model: ModelState,
    updates: Sequence[RegionUpdate],
    first_new_row: int,
    config: InferenceConfig,
    rng: np.random.Generator,
) -> ModelState:
    """Assign the rows to the `updates`, and refit each region whose rows or shape changed.

    A region that gets no finite row is dropped.
    """
    observations = model.observations
    shapes = [update.approximation for update in updates]
    labels = approximations.assign_rows(shapes, [each.origin for each in updates], observations)
    nonempty_labels = np.unique(labels[observations.is_finite])
    partition = make_partition([shapes[label] for label in nonempty_labels])
    classifier = model.feasibility.classifier if model.feasibility else None
    best_value = observations.values[observations.is_finite].max()
    regions = []
    for index, label in enumerate(nonempty_labels):
        shape, previous, _, is_moved = update = updates[label]
        rows = np.flatnonzero(observations.is_finite & (labels == label))
        is_changed = is_moved or (labels[first_new_row:] == label).any()
        if previous is None:
            min_temperature = shape.temperature if len(updates) > 1 else 1.0
        else:
            is_changed |= previous.is_expanding or not np.array_equal(rows, previous.row_indices)
            log_evidence = model.log_evidence
            min_temperature = tempering.compute_min_temperature(previous, best_value, log_evidence)
        if previous is None or is_changed:
            region = _refit_region(
                model, update, rows, partition, index, min_temperature, config, rng
            )
            if len(nonempty_labels) > 1 and region.target.trust_region is None:
                region = approximations.recenter_on_best_point(region, shape, observations)
        else:
            target = previous.target._replace(
                classifier=classifier, partition=partition, region_index=np.array(index)
            )
            region = replace(previous, target=target)
        regions.append(approximations.cap_max_log_density(region, best_value))
    return replace(model, regions=tuple(regions))


def make_region_envelope(
    region: Region | None, shape: ModeApproximation, rows: Observations, margin: float
) -> Envelope:
    """Return an envelope of `shape`, `margin` above its maximum and above all of the `rows`.

    Once the region's remote mass has been refuted, it ends soon after the last typical row.
    """
    depths = np.asarray(make_partition([shape]).compute_depths(rows.u)[0])
    cutoff_depth = np.inf
    if region and region.false_positive_count >= constants.MAX_FALSE_POSITIVES:
        farthest = depths[region.is_typical(rows.values)].max(initial=region.typical_depth)
        cutoff_depth = constants.ENVELOPE_CUTOFF_FACTOR * farthest
    maximum = max(shape.max_log_density, rows.values.max()) + margin
    return make_envelope(rows.values, depths, maximum, cutoff_depth)


def _refit_region(
    model: ModelState,
    update: RegionUpdate,
    assigned_rows: np.ndarray,
    partition: Partition,
    index: int,
    min_temperature: float,
    config: InferenceConfig,
    rng: np.random.Generator,
) -> Region:
    observations, (shape, previous, origin, _) = model.observations, update
    ranking = np.argsort(-observations.values[assigned_rows])
    rows = assigned_rows[np.sort(ranking[: constants.MAX_REGION_ROWS])]
    values, dim, temperature = observations.values[rows], model.subspace.rank, shape.temperature
    best_index, best_value = int(rows[values.argmax()]), float(values.max())
    old_count = previous.multi_start_row_count if previous else 0
    multi_start = len(assigned_rows) >= constants.REFIT_RESTART_GROWTH * old_count
    trust_region = tempering.make_trust_region(observations, best_index, shape, previous)
    is_limited = temperature > 1 and observations.outputs is not None
    request = FitRequest(
        observations,
        rows,
        shape.whitening,
        temperature,
        _get_noise_prior(model, config),
        previous.fit if previous else None,
        multi_start,
        trust_region.radius * is_limited,
        _get_particles(update),
        config.compute_origins() if model.subspace.basis is None else np.nan,
    )
    classifier = model.feasibility.classifier if model.feasibility else None
    if observations.outputs is None:  # The fit of the outputs branches on computed values.
        precompile_iteration(request, classifier, partition, model.subspace.is_uniform, config)
    fit = config.family.fit(request, rng)

    target = Target(fit.model, classifier, partition, np.array(index), model.subspace.is_uniform)
    if config.joint_prior is not None:
        factor = PriorFactor(config.joint_prior.function, model.subspace)
        target = target._replace(prior_factor=factor)
    if is_limited and fit.emulates_outputs:
        target = target._replace(trust_region=trust_region)
    # An expansion that brought no new row lapses, or the region would request points for ever.
    if temperature > 1 and (previous is None or rows[-1] > previous.row_indices[-1]):
        target = target._replace(expansion_level=np.array(best_value))
    # A region that still ascends must be free to do so, unless its extrapolation has proved false.
    is_refuted = previous and previous.false_positive_count >= constants.MAX_FALSE_POSITIVES
    improvement = best_value - previous.best_value if previous else 0.0
    is_ascending = temperature > 1 or improvement > constants.MIN_IMPROVEMENT
    if is_refuted or not is_ascending:
        margin = compute_typical_depth(dim) * temperature / 2
        envelope = make_region_envelope(previous, shape, observations.select_rows(rows), margin)
        target = target._replace(envelope=envelope)

    has_gradients = observations.gradients is not None or fit.emulates_outputs
    is_only_region = not np.isfinite(partition.max_log_densities[1])
    max_temperature = tempering.compute_max_temperature(
        values, dim, has_gradients, temperature, is_only_region
    )
    stays_tempered = min(temperature, max_temperature) > 1
    population = run_pmc(
        target,
        _choose_proposal(update, observations.u[best_index], best_value, target.is_uniform),
        rng,
        temperature,
        temperature_limits=(min_temperature, max(max_temperature, min_temperature)),
        max_iterations=(
            constants.TEMPERED_PMC_ITERATIONS if stays_tempered else constants.MAX_PMC_ITERATIONS
        ),
    )
    region = Region(
        approximations.fit_approximation(population, best_value, fit.tail_weight, shape),
        rows,
        best_index,
        best_value,
        tempering.compute_improvement(values, dim + 2),
        fit,
        target,
        population,
        multi_start_row_count=len(assigned_rows) if multi_start else old_count,
        was_ascending=is_ascending,
        origin=origin,
        trust_region=trust_region if fit.emulates_outputs else None,
    )
    return region if previous is None else _inherit_history(region, previous, update)


def _get_particles(update: RegionUpdate) -> tuple[np.ndarray, np.ndarray] | None:
    """Return the last particles and their weights, unless the region has moved away from them."""
    if update.previous is None or update.is_moved:
        return None
    population = update.previous.population
    points, weights = population.points, population.adaptation_weights
    return None if update.approximation.whitening.is_far(weights @ points) else (points, weights)


def _get_noise_prior(model: ModelState, config: InferenceConfig) -> tuple[float, float] | None:
    """Return a tight prior around stated noise, or a loose one around the replicates' estimate."""
    if config.noise is not None:
        return (config.noise, 0.1) if config.noise else None
    return (model.statistics.noise_std, 0.7) if model.statistics.noise_std else None


def _choose_proposal(
    update: RegionUpdate, best_point: np.ndarray, best_value: float, is_uniform: np.ndarray
) -> Proposal:
    whitening, previous = update.approximation.whitening, update.previous
    if previous is None or update.is_moved:
        return make_gaussian_proposal(whitening, is_uniform)
    is_far = whitening.compute_squared_radius(best_point) > 2 * previous.squared_radius_quantile
    if best_value > previous.best_value and is_far:
        return make_gaussian_proposal(whitening._replace(mean=best_point), is_uniform)
    return previous.population.proposal


def _inherit_history(region: Region, previous: Region, update: RegionUpdate) -> Region:
    errors, whitening = previous.prediction_errors, update.approximation.whitening
    moments = PosteriorMoments(previous.fitted_error_count, whitening, previous.log_evidence)
    history = (*(() if update.is_moved else previous.moment_history), moments)
    window_start = (1 - constants.STATIONARY_WINDOW) * len(errors)
    outdated_count = sum(each.validation_count <= window_start for each in history[1:])
    return replace(
        region,
        moment_history=history[outdated_count:],
        prediction_errors=errors,
        fitted_error_count=len(errors),
        was_accurate=previous.was_accurate,
        accurate_error_count=previous.accurate_error_count,
        false_positive_count=previous.false_positive_count,
    )
