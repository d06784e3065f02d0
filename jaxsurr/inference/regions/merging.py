"""Merges a region that has reached another one, and prunes one that holds no mass."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.models.partition import ModeApproximation, make_partition
from jaxsurr.inference.models.whitening import make_whitening
from jaxsurr.inference.regions.approximations import is_unconfirmed
from jaxsurr.inference.regions.restarts import compute_depth_ratio, compute_path_minimum
from jaxsurr.inference.regions.update import keep_region, move_region, refit_regions
from jaxsurr.inference.state import ModeCandidate, ModelState, Region


def detach_parent(origin: ModeCandidate | None) -> ModeCandidate | None:
    """Drop the parent, whose model refers to other coordinates or to another region."""
    return origin and origin._replace(parent=None)


def merge_regions(
    model: ModelState, config: InferenceConfig, rng: np.random.Generator
) -> ModelState:
    """Merge the lowest redundant region, if there is one, into the region that covers its mean."""
    regions = list(model.regions)
    ascending = np.argsort([region.best_value for region in regions]) if len(regions) > 1 else ()
    index = next((i for i in ascending if is_redundant(i, model)), None)
    if index is None:
        return model
    removed = regions.pop(index)
    partition = make_partition([region.approximation for region in regions])
    target_index = int(partition.assign_points(removed.whitening.mean[None])[0])
    target, origin = regions[target_index], removed.origin
    if target.origin and (origin is None or origin.created_at_row < target.origin.created_at_row):
        target = replace(target, origin=detach_parent(origin))  # Its restart found nothing new.
    count = max(target.false_positive_count, removed.false_positive_count)
    target = regions[target_index] = replace(target, false_positive_count=count)
    updates = [keep_region(region) for region in regions]
    if not removed.is_tempered and removed.log_evidence > target.log_evidence - 4:
        updates[target_index] = move_region(target, _match_moments(target, removed))
    # Its cell also held remote rows that it never examined. Those may still start a region.
    rows = removed.row_indices
    is_examined = ~removed.is_extrapolated(model.observations.u[rows])
    is_examined |= rows >= (origin.created_at_row if origin else np.inf)
    model = replace(model, excluded_rows=(*model.excluded_rows, *rows[is_examined]))
    return refit_regions(model, updates, model.row_count, config, rng)


def _match_moments(first: Region, second: Region) -> ModeApproximation:
    """Return the first region's approximation with the moments of the mixture of both."""
    weight = softmax([first.log_evidence, second.log_evidence])[1]
    a, b = first.whitening, second.whitening
    offset = b.mean - a.mean
    within = (1 - weight) * a.covariance + weight * b.covariance
    between = weight * (1 - weight) * np.outer(offset, offset)
    whitening = make_whitening(a.mean + weight * offset, within + between)
    return replace(first.approximation, whitening=whitening)


def is_redundant(index: int, model: ModelState) -> bool:
    """Return whether a region has reached another one, or shares a ridge of mass with it."""
    region, partition = model.regions[index], model.partition

    def compute_highest_other(u: np.ndarray) -> np.ndarray:
        return np.delete(partition.compute_log_densities(u), index, axis=0).max(0)

    at_best_point = compute_highest_other(model.observations.u[region.best_index][None])
    if at_best_point > region.best_value - 1 or _is_failed_restart(region, model, at_best_point):
        return True
    points = region.population.points
    own = np.maximum(partition.compute_log_densities(points)[index] - 1, region.typical_value - 3)
    shared_mass = region.population.weights @ (compute_highest_other(points) > own)
    has_shape = region.temperature <= 2 and len(region.row_indices) >= 2 * region.dim + 2
    return bool(shared_mass > constants.MAX_SHARED_MASS) and (has_shape or not region.is_tempered)


def _is_failed_restart(region: Region, model: ModelState, predicted: np.ndarray) -> bool:
    """Return whether a restart is on a known mode's flank, where that mode has `predicted`."""
    if (origin := region.origin) is None:
        return False
    u, values = model.observations.u, model.observations.values
    best_value, own_value, dim = model.best_region.best_value, region.best_value, region.dim
    min_ratio, has_improved = (
        constants.MIN_NEW_MODE_DEPTH_RATIO,
        region.best_index >= origin.created_at_row,
    )
    if own_value < values[origin.row]:
        return True
    # Towards a new mode, the depth ratio would grow.
    ratio = compute_depth_ratio(predicted, own_value, best_value, dim)
    if has_improved and ratio < min(min_ratio, origin.depth_ratio**0.5):
        return True
    if (parent := origin.parent) is None or own_value >= parent.best_value:
        return False
    # The parent predicts any row that it was fitted to, so only a later row can test it.
    has_ascended = has_improved and best_value - own_value < 0.65 * (
        best_value - values[origin.row]
    )
    is_uncertain = is_unconfirmed(region.approximation, parent) or not region.fit.is_determined
    if not (is_uncertain and (has_ascended or _has_stalled(region, values, best_value))):
        return False
    point = u[region.best_index][None]
    by_parent = parent.best_value + parent.target.remove_envelope().estimate(point).mean
    barrier = own_value - compute_path_minimum(parent, point, parent.whitening.mean)
    is_predicted = compute_depth_ratio(by_parent, own_value, best_value, dim) < min_ratio
    return bool(is_predicted and barrier < 1 + 0.1 * (best_value - own_value))


def _has_stalled(region: Region, values: np.ndarray, best_value: float) -> bool:
    window = (1 if region.fit.has_gradients or region.fit.emulates_outputs else 2) * region.dim + 2
    if region.origin is not None:
        start = region.origin.created_at_row
        if len(values) - max(region.best_index, start) > 3 * window:
            return True
        if (region.row_indices >= start).sum() < window:
            return False
    earlier = values[region.row_indices[:-window]]
    required_improvement = 0.15 * (best_value - region.best_value)
    return len(earlier) > 0 and region.best_value - earlier.max() < required_improvement


def is_inactive(region: Region, model: ModelState) -> bool:
    """Return whether a region holds negligible mass and has stopped improving."""
    best_value = model.best_region.best_value
    depth = (best_value - region.best_value) / region.typical_depth
    gap = model.log_evidence - region.log_evidence
    if depth <= (constants.MAX_MODELED_DEPTH if region.fit.is_determined else 2.0):
        # A broad mode this high could hold mass, so its evidence must have been measured.
        if region.is_tempered or not region.fit.is_determined or depth < constants.MIN_PRUNED_DEPTH:
            return False
        gap -= region.population.evidence_std
    is_negligible = gap > constants.NEGLIGIBLE_LOG_EVIDENCE
    return is_negligible and _has_stalled(region, model.observations.values, best_value)
