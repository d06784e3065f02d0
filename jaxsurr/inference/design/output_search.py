"""The search for other modes when the outputs are emulated.

One emulator over the whole prior predicts where the outputs might fit as well as they do at the
best row. A simulator that it explains needs no search at all. Otherwise a budget of points goes to
its other optima and to where a good fit is hardest to rule out. A region starts from a row that
confirms such an optimum.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from jaxsurr.inference import constants
from jaxsurr.inference.config import InferenceConfig
from jaxsurr.inference.constants import SEARCH_THINNING_DISTANCE
from jaxsurr.inference.design.axis_aligned import list_axis_steps, make_axis_points, search_line
from jaxsurr.inference.design.planes import search_planes
from jaxsurr.inference.design.span_search import analyze_span, select_span_points
from jaxsurr.inference.design.symmetries import Symmetry, find_untested_symmetric_points
from jaxsurr.inference.models.protocol import FitRequest, ModelFit
from jaxsurr.inference.models.whitening import make_prior_whitening
from jaxsurr.inference.outputs.family import OutputFamily
from jaxsurr.inference.outputs.model import OutputModel
from jaxsurr.inference.reports import RegionDiagnostics, SearchStatus
from jaxsurr.inference.state import ModeCandidate, ModelState, Region

_DESIGN_SIZE = 1024
_START_COUNT = 12  # Of each kind: the best rows, the best predicted design points, and any others.
_MAX_NORMAL_COORDINATE = 5.0


def compute_output_search_status(
    model: ModelState,
    diagnostics: Sequence[RegionDiagnostics],
    requested: np.ndarray,
    symmetries: list[Symmetry],
    config: InferenceConfig,
) -> SearchStatus:
    """Return what the search still needs. `requested` (n, D) holds each row as it was asked for."""
    is_due = not any(each.needs_points for each in diagnostics)
    status = SearchStatus(requested[:0], 0, 0, None, is_due)
    if model.subspace.basis is not None or not is_due:
        return status
    search = _GlobalSearch(model, config)
    span = analyze_span(model, search.rows, search.family.problem)
    budget = search.input_count + constants.SEARCH_BUDGET_OFFSET
    if span.is_oscillating:
        scores = span.scores / constants.MIN_SPAN_SCORE
        order = np.argsort(-np.abs(scores))[: (np.abs(scores) > 1).sum()]
        rows, is_correlated = search.rows[order], scores[order] > 0
        if candidate := search.make_candidate(rows[is_correlated], is_capped=True):
            return status._replace(candidate=candidate)
        points = select_span_points(
            requested[rows[~is_correlated]], requested, config, span.is_growing
        )
        if len(points):
            return status._replace(points=points)
    if candidate := search.find_candidate():
        return status._replace(candidate=candidate)
    structured = find_untested_symmetric_points(symmetries, model, requested)
    structured = np.concatenate([structured, make_axis_points(model, list_axis_steps(model))])
    structured = model.subspace.project(config.drop_forbidden(structured))
    points = search.select_points(structured, model.search_point_count / budget / model.mode_count)
    if len(points) or not span.is_saturated:
        return status._replace(points=config.reset_nuisance(search.lift(points)))
    # Few outputs cannot show an oscillation by their span, but the emulator fails on it.
    lines = [search_line(model, step, requested, config) for step in list_axis_steps(model)]
    if not (any(line.is_rough for line in lines) or search.is_inaccurate):
        return status
    planes = search_planes(model, lines, requested, config)
    for kind, results in ("line", lines), ("plane", [planes]):
        rows = np.array([row for result in results for row in result.promising_rows], int)
        count = sum(restart.kind == kind for restart in model.restarts)
        has_budget = count < constants.MAX_FAILED_RESTARTS + model.mode_count
        rows = rows[np.argsort(search.depths[rows])]
        if has_budget and (candidate := search.make_candidate(rows, is_capped=False)):
            return status._replace(candidate=candidate._replace(kind=kind))
    points = np.concatenate([*(line.missing for line in lines), planes.missing])
    return status._replace(points=config.reset_nuisance(points))


class _GlobalSearch:
    def __init__(self, model: ModelState, config: InferenceConfig) -> None:
        self.model, self.config, self.best = model, config, model.best_region
        self.u, self.input_count = model.observations.u, model.observations.input_count
        self.prior = make_prior_whitening(model.subspace.is_uniform)
        self.depths = self.best.best_value - model.observations.values
        self.rows = self._thin_rows()
        self.median_depth = max(float(np.median(self.depths[self.rows])), self.best.typical_depth)
        assert isinstance(config.family, OutputFamily)
        self.family = config.family

    def lift(self, z: np.ndarray) -> np.ndarray:
        return self.model.subspace.lift(z, np.random.default_rng(0))[0]

    def _compute_distances(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return (n, k) distances between the simulator's inputs, in prior stds."""
        return cdist(*((u / self.prior.stds)[:, : self.input_count] for u in (first, second)))

    def _set_nuisance(self, u: np.ndarray) -> np.ndarray:
        """Return the points with the best row's nuisance values."""
        return np.where(
            np.arange(self.prior.dim) < self.input_count, u, self.u[self.best.best_index]
        )

    def _thin_rows(self) -> np.ndarray:
        """Return the finite rows, best first, that have no better one within a small distance."""
        rows, kept = np.flatnonzero(self.model.observations.is_finite), [self.best.best_index]
        for row in rows[np.argsort(self.depths[rows], kind="stable")]:
            if (
                self._compute_distances(self.u[kept], self.u[[row]]).min()
                > SEARCH_THINNING_DISTANCE
            ):
                kept.append(row)
        return np.array(kept)

    @cached_property
    def design(self) -> np.ndarray:
        design = self.config.make_design("sobol", _DESIGN_SIZE)
        return self._set_nuisance(self.model.subspace.project(design))

    @cached_property
    def fit(self) -> ModelFit:
        observations = self.model.observations.select_rows(self.rows)
        rows, temperature = np.arange(len(self.rows)), self.median_depth / self.best.typical_depth
        request = FitRequest(observations, rows, self.prior, temperature, None, None, False)
        return self.family.fit(request, np.random.default_rng(0))

    @property
    def emulator(self) -> OutputModel:
        assert isinstance(self.fit.model, OutputModel)
        return self.fit.model

    @property
    def is_inaccurate(self) -> bool:
        """Whether any row's depth has a large leave-one-out error."""
        depths = self.depths[self.rows]
        errors = np.abs(self.fit.loo_predictions + depths) / (depths + self.best.typical_depth)
        return bool(errors.max() > constants.MAX_GLOBAL_EMULATOR_ERROR)

    def _predict_depths(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        prediction = self.emulator.predict(self._set_nuisance(u))
        return -np.asarray(prediction.mean), np.asarray(prediction.std)

    def is_unknown(self, u: np.ndarray) -> np.ndarray:
        """Return whether each point lies outside every region, pruned ones included."""
        regions = self.model.regions
        modes = self.u[[region.best_index for region in regions]]
        is_unknown = self._compute_distances(u, modes).min(1) > SEARCH_THINNING_DISTANCE
        for region in regions:
            is_nuisance = np.arange(region.dim) >= self.input_count
            is_unknown &= region.is_extrapolated(np.where(is_nuisance, region.whitening.mean, u))
        return is_unknown

    def _descend(self, model: OutputModel, starts: np.ndarray) -> np.ndarray:
        limits = np.where(self.model.subspace.is_uniform, 1.0, _MAX_NORMAL_COORDINATE)
        return model.find_optima(self._set_nuisance(starts), limits, constants.SEARCH_DESCENT_STEPS)

    def _is_flank(self, u: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """Return whether a region's own model confirms these `depths` below its typical set."""
        is_flank, tolerances = np.zeros(len(u), bool), constants.FLANK_TOLERANCE * depths
        for region in self.model.regions:
            mean, std = region.fit.model.predict(self._set_nuisance(u))[:2]
            error = np.abs(self.best.best_value - region.best_value - mean - depths)
            is_flank |= (np.maximum(error, std) < tolerances) & (depths > region.typical_depth)
        return is_flank

    def _is_explained(self, row: int, region: Region) -> bool:
        """Return whether the region's model predicts the row, and ascends from it to the mode."""
        residual = region.compute_loo_residuals(self.model.observations.values)[
            region.row_indices == row
        ]
        if abs(residual) > 1 + constants.FLANK_TOLERANCE * self.depths[row]:
            return False
        if not isinstance(region.fit.model, OutputModel):
            return True
        end = self._descend(region.fit.model, self.u[[row]])
        is_higher = region.best_value + region.fit.model.predict(end).mean > region.typical_value
        return not (self.is_unknown(end) & is_higher)[0]

    @cached_property
    def optima(self) -> np.ndarray:
        """The emulator's promising optima outside the regions, the best first."""
        best_design = self.design[np.argsort(self._predict_depths(self.design)[0])]
        starts = [each[:_START_COUNT] for each in (self.u[self.rows[1:]], best_design, self.design)]
        u = self._descend(self.emulator, np.concatenate(starts))
        depths, stds = self._predict_depths(u)
        limit = self.best.typical_depth + constants.PROMISING_DEPTH_FRACTION * self.median_depth
        is_kept = self.is_unknown(u) & (depths - constants.SEARCH_MARGIN * stds < limit)
        is_kept &= ~self._is_flank(u, depths)
        if self.config.joint_prior is not None:
            is_kept &= self.config.joint_prior.is_allowed(self.lift(u))
        return u[is_kept][np.argsort(depths[is_kept])]

    def find_candidate(self) -> ModeCandidate | None:
        """Return a row that fits well outside every region, or else one at another optimum."""
        rows = self.rows
        distances = self._compute_distances(self.u[rows], self.optima).min(1, initial=np.inf)
        typical = self.make_candidate(
            rows[self.depths[rows] < self.best.typical_depth], is_capped=False
        )
        return typical or self.make_candidate(
            rows[distances <= SEARCH_THINNING_DISTANCE], is_capped=True
        )

    def make_candidate(self, rows: np.ndarray, *, is_capped: bool) -> ModeCandidate | None:
        """Return the first of `rows` that no region explains. Failed restarts may be capped."""
        model = self.model
        failed_count = len(model.restarts) - (len(model.regions) - 1)
        if is_capped and failed_count >= constants.MAX_FAILED_RESTARTS * model.mode_count:
            return None
        rows = rows[~np.isin(rows, model.excluded_rows) & self.is_unknown(self.u[rows])]
        for row in map(int, rows):
            parent = next((each for each in model.regions if row in each.row_indices), None)
            if parent and len(parent.row_indices) > 1 and not self._is_explained(row, parent):
                return ModeCandidate(row, 1.0, model.row_count, parent)
        return None

    def select_points(self, structured: np.ndarray, spent_fraction: float) -> np.ndarray:
        """Return the next point (1, d), or none if the budget is spent or a good fit is ruled out.

        Predicted optima come first, then the `structured` points, then uncertain ones.
        """
        u = np.concatenate([self.optima, structured, self.design])
        depths, stds = self._predict_depths(u)
        margins = (depths - self.best.typical_depth) / stds
        distances = self._compute_distances(u, self.u).min(1)
        is_optimum = np.arange(len(u)) < len(self.optima)
        # Until remote calls have tested the emulator, its error bars rule out much less.
        is_tested = self.model.search_point_count >= constants.MIN_TESTED_SEARCH_POINTS
        limit = constants.SEARCH_MARGIN if is_tested else constants.UNTESTED_SEARCH_MARGIN
        is_possible = (margins < limit) & (spent_fraction < 1)
        is_possible = np.where(is_optimum, spent_fraction < 2, is_possible)
        is_possible &= self.is_unknown(u) & (distances > SEARCH_THINNING_DISTANCE)
        scores = np.log(distances + 1e-9) - margins.clip(min=0)
        scores[: -len(self.design)] = np.inf
        return u[is_possible][np.argsort(-scores[is_possible], kind="stable")[:1]]
