"""Finds evaluated points that may belong to an unknown mode, and starts regions from them."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.models.whitening import compute_typical_depth, make_prior_whitening
from jaxsurr.inference.regions.approximations import make_local_approximation
from jaxsurr.inference.regions.tempering import compute_improvement
from jaxsurr.inference.regions.update import RegionUpdate, keep_region, move_region, refit_regions
from jaxsurr.inference.state import ModeCandidate, ModelState, Region

_SEGMENT_FRACTIONS = np.linspace(0.2, 0.8, 4)[:, None, None]


def compute_depth_ratio(
    predicted: np.ndarray, values: np.ndarray | float, best_value: float, dim: int
) -> np.ndarray:
    """Return the predicted depths over the observed ones, both offset by half a typical depth."""
    offset = compute_typical_depth(dim) / 2
    predicted_depth = np.maximum(best_value - predicted, 0) + offset
    return predicted_depth / (np.maximum(best_value - values, 0) + offset)


def _list_high_regions(model: ModelState) -> list[Region]:
    """Leave out restarts that stalled on a ridge or a plateau: they predict nothing beyond it."""
    best = model.best_region
    return [
        each for each in model.regions if each.best_value > best.best_value - best.typical_depth
    ]


def compute_gaussian_depth_ratios(model: ModelState, rows: np.ndarray) -> np.ndarray:
    """Return the depth ratios of `rows` under the highest of the known modes' Gaussians."""
    u, best = model.observations.u[rows], model.best_region
    predictions = [
        region.best_value - region.temperature * region.whitening.compute_squared_radius(u) / 2
        for region in _list_high_regions(model)
    ]
    values = model.observations.values[rows]
    return compute_depth_ratio(np.max(predictions, axis=0), values, best.best_value, best.dim)


def compute_path_minimum(
    region: Region, starts: np.ndarray, ends: np.ndarray, std_count: float = 1.0
) -> np.ndarray:
    """Return the lowest upper confidence bound (n,) of the region's model on each path.

    A path is a segment in the inputs or in the model's warp of them, whichever stays higher.
    """
    points = (starts + _SEGMENT_FRACTIONS * (ends - starts))[None]
    if (transform := region.fit.input_warp) is not None:
        first, last = transform.warp(starts), transform.warp(ends)
        points = np.stack(
            [points[0], transform.unwarp(np.asarray(first + _SEGMENT_FRACTIONS * (last - first)))]
        )
    estimate = region.target.remove_envelope().estimate(points.reshape(-1, region.dim))
    bounds = np.where(estimate.feasibility > 0.1, estimate.mean + std_count * estimate.std, -np.inf)
    return region.best_value + bounds.reshape(points.shape[:-1]).min(1).max(0)


def is_connected(region: Region, model: ModelState, row: int) -> bool:
    """Return whether a path through particles and rows leads from `row` to the region's best row.

    It may fall by less than a barrier's height. Unlike one segment, it can follow a curved ridge.
    """
    population, (u, values, *_) = region.population, model.observations
    level = values[row] - constants.MIN_BARRIER_HEIGHT * region.typical_depth * region.temperature
    estimate, rows = population.estimate, region.row_indices
    particles = population.points[estimate.in_region & (region.best_value + estimate.mean > level)]
    others = np.concatenate([u[rows[values[rows] > level]], particles])
    others = others[:: 1 + len(others) // constants.PATH_NODE_COUNT]
    nodes = np.concatenate([u[[row, region.best_index]], others])
    whitened = nodes @ region.whitening.matrix
    neighbors = np.argsort(cdist(whitened, whitened))[:, 1 : 1 + constants.PATH_NEIGHBORS]
    neighbors = np.column_stack([neighbors, np.ones(len(nodes), int)])  # And the best row.
    starts, ends = np.repeat(np.arange(len(nodes)), neighbors.shape[1]), neighbors.ravel()
    is_open = compute_path_minimum(region, nodes[starts], nodes[ends], 0.0) > level
    edges = np.ones(is_open.sum()), (starts[is_open], ends[is_open])
    labels = connected_components(coo_array(edges, (len(nodes),) * 2), directed=False)[1]
    return bool(labels[0] == labels[1])


def _is_in_mode(region: Region, model: ModelState, row: int) -> bool:
    """Return whether a row is on a ridge of the region, high enough for its model to be tested."""
    depth = region.best_value - model.observations.values[row]
    is_high = depth < constants.MAX_CONNECTED_DEPTH * region.typical_depth
    return bool(is_high) and is_connected(region, model, row)


def find_separated_maximum(region: Region, model: ModelState) -> ModeCandidate | None:
    """Return a high row of the region that barriers separate from its nearest better rows."""
    all_values = model.observations.values
    # Symmetric points tie, and the region's own best row must still come first.
    rows = region.row_indices[np.argsort(-all_values[region.row_indices], kind="stable")]
    scale = region.typical_depth * region.temperature
    rows = rows[all_values[rows] > region.best_value - scale]
    u, values = model.observations.u[rows], all_values[rows]
    # While a region ascends a curved ridge, the rows behind it look like local maxima.
    window = (1 if region.fit.has_gradients else 4) * region.dim + 2
    improvement = compute_improvement(all_values[region.row_indices], window)
    if len(rows) < 2 or improvement > constants.MIN_IMPROVEMENT:
        return None
    distances = cdist(u @ region.whitening.matrix, u @ region.whitening.matrix)
    distances[np.triu_indices(len(rows))] = np.inf
    isolation = np.where(np.isin(rows, model.excluded_rows), 0.0, distances.min(1))[1:]
    tested = 1 + np.argsort(-isolation)[: constants.MAX_BARRIER_TESTS]
    tested = np.sort(tested[isolation[tested - 1] > 0])
    if not len(tested):
        return None
    nearest = np.argsort(distances[tested])[:, : constants.BARRIER_NEIGHBORS]
    better = np.minimum(nearest, tested[:, None] - 1)
    starts = np.repeat(u[tested], better.shape[1], axis=0)
    minima = compute_path_minimum(region, starts, u[better.ravel()], 2.0).reshape(better.shape)
    separated = tested[minima.max(1) < values[tested] - constants.MIN_BARRIER_HEIGHT * scale]
    row = next((row for row in rows[separated] if not is_connected(region, model, row)), None)
    return None if row is None else ModeCandidate(row, 0.0, model.row_count, region)


def find_residual_candidate(
    model: ModelState, is_accurate: bool, min_depth_ratio: float
) -> ModeCandidate | None:
    """Return the most isolated of the remote rows that lie far above their predictions.

    Args:
        model: The fitted state.
        is_accurate: Whether every region meets its tolerance. If not, a high row beyond a barrier
            counts even where a model predicts it.
        min_depth_ratio: What a row below the typical set needs.
    """
    candidates = [
        candidate
        for region in model.regions
        for candidate in _list_residual_candidates(region, model, is_accurate, min_depth_ratio)
    ]
    if not candidates:
        return None
    values = model.observations.values
    whitened = model.observations.u @ make_prior_whitening(model.subspace.is_uniform).matrix

    def compute_isolation(candidate: ModeCandidate) -> float:
        better = whitened[values > values[candidate.row]]
        return cdist(better, whitened[[candidate.row]]).min(initial=np.inf)

    max_depth_ratio = max(candidate.depth_ratio for candidate in candidates)
    return max(candidates, key=compute_isolation)._replace(max_depth_ratio=max_depth_ratio)


def _list_residual_candidates(
    region: Region, model: ModelState, is_accurate: bool, min_depth_ratio: float
) -> list[ModeCandidate]:
    rows, typical_depth = region.row_indices, region.typical_depth
    u, values = model.observations.u[rows], model.observations.values[rows]
    best_value = model.best_region.best_value
    residuals = region.compute_loo_residuals(model.observations.values)
    predicted = model.partition.compute_log_densities(u).max(0)
    # An approximation is too broad for a ring or an arc, where only the model misses a high row.
    is_high = values > best_value - constants.HIGH_ROW_DEPTH * typical_depth
    predicted = np.where(is_high, np.minimum(predicted, values - residuals), predicted)
    ratios = compute_depth_ratio(np.asarray(predicted), values, best_value, region.dim)
    is_remote, depths = region.is_extrapolated(u), best_value - values + typical_depth
    errors = residuals / depths
    # Where the model predicts most remote rows well, even a small excess is an outlier.
    median_error = np.median(np.abs(errors[is_remote])) if is_remote.any() else 0.0
    is_outlier = errors > max(0.04, constants.OUTLIER_FACTOR * median_error)
    is_tested = is_remote & ((ratios > constants.MIN_DEPTH_RATIO) | is_outlier)
    is_tested &= ~np.isin(rows, model.excluded_rows)
    if not is_tested.any() or len(rows) == 1:  # The region must keep a row.
        return []
    barriers = np.zeros(len(rows))
    minima = compute_path_minimum(region, u[is_tested], region.whitening.mean)
    barriers[is_tested] = (values[is_tested] - minima) / depths[is_tested]
    is_explained = (np.abs(errors) < 0.01) & (is_accurate | (depths > 2 * typical_depth))
    is_tested &= is_outlier | ((np.maximum(errors, barriers) > 0.15) & ~is_explained)
    is_tested &= (ratios >= min_depth_ratio) | (values > best_value - typical_depth / 2)
    selected = np.flatnonzero(is_tested & (ratios > constants.MIN_OUTLIER_DEPTH_RATIO))
    return [
        ModeCandidate(rows[i], ratios[i], model.row_count, region, kind="residual")
        for i in selected
        if not _is_in_mode(region, model, rows[i])
    ]


def find_basin_candidate(model: ModelState, rows: np.ndarray, kind: str) -> ModeCandidate | None:
    """Return the best of the promising `rows` that a barrier separates from every known mode."""
    u, values = model.observations.u, model.observations.values
    modes, rows = _list_high_regions(model), np.setdiff1d(rows, model.excluded_rows)
    rows = rows[np.argsort(-values[rows], kind="stable")]
    for row, ratio in zip(rows.tolist(), compute_gaussian_depth_ratios(model, rows), strict=True):
        minima = [compute_path_minimum(each, u[[row]], u[each.best_index], 0.0) for each in modes]
        # A stalled restart that holds the row would absorb the new one, so it is replaced.
        parent = next((each for each in modes if row in each.row_indices), model.best_region)
        height = constants.MIN_BARRIER_HEIGHT * parent.typical_depth
        is_separated = (
            ratio > constants.MIN_PLATEAU_DEPTH_RATIO and np.max(minima) < values[row] - height
        )
        if is_separated and len(parent.row_indices) > 1:
            return ModeCandidate(row, ratio, model.row_count, parent, ratio, kind)
    return None


def start_region(
    model: ModelState, candidate: ModeCandidate, config: InferenceConfig, rng: np.random.Generator
) -> ModelState:
    """Add a region around `candidate`. It replaces any stalled restart that held that row."""
    parent, row, observations = candidate.parent, candidate.row, model.observations
    assert parent is not None
    other_row, u = parent.best_index, observations.u
    if other_row == row:  # The new approximation would have no width.
        others = parent.row_indices[parent.row_indices != row]
        other_row = int(min(others, key=lambda i: parent.whitening.compute_squared_radius(u[i])))
    updates = []
    for region in model.regions:
        if region is parent and not parent.is_extrapolated(u[row]):
            shrunk = make_local_approximation(other_row, row, parent, observations)
            updates.append(move_region(parent, shrunk))
        elif region is parent or row not in region.row_indices:
            updates.append(keep_region(region))
    radius = constants.RESTART_RADII[candidate.kind]
    shape = make_local_approximation(row, other_row, parent, observations, radius)
    # The parent's own origin is dropped, or each restart would hold a chain of old regions.
    origin = candidate._replace(parent=replace(parent, origin=None))
    model = replace(
        model,
        excluded_rows=(*model.excluded_rows, row),
        restarts=(*model.restarts, candidate._replace(parent=None)),
    )
    updates.append(RegionUpdate(shape, None, origin))
    return refit_regions(model, updates, model.row_count, config, rng)
