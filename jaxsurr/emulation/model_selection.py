"""Model selection for one output: fits candidate GPs, and averages them by held-out error."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from jaxsurr.emulation.calibration import (
    Candidate,
    Ensemble,
    calibrate_ensemble,
    compute_stacking_weights,
)
from jaxsurr.emulation.candidates import generate_candidates, make_projection
from jaxsurr.emulation.component import TINY, Component, prepend_low_fidelity
from jaxsurr.emulation.design_structure import (
    DesignStructure,
    Reference,
    analyse_design,
    compute_min_grid_error,
)
from jaxsurr.emulation.direction_learning import (
    compute_model_spectrum,
    learn_directions,
    optimize_directions,
    validate_directions,
)
from jaxsurr.emulation.holdout import predict_held_out, predict_last_rows
from jaxsurr.emulation.member import (
    MULTI_START,
    REFINEMENT,
    SINGLE_START,
    TWO_STARTS,
    Member,
    OptimizerBudget,
    condition_prior,
    fit_member,
    make_observations,
)
from jaxsurr.emulation.outliers import remove_outliers
from jaxsurr.emulation.priors import (
    ModelSpec,
    get_linear_widths,
    make_noise_profile,
    remove_unused_terms,
)
from jaxsurr.emulation.projection import InputProjection
from jaxsurr.emulation.training_data import FitConfig, TrainingData
from jaxsurr.gp import Array
from jaxsurr.prediction import map_in_chunks
from jaxsurr.runtime.compilation import compile_function
from jaxsurr.subspace import compute_spectrum, count_components
from jaxsurr.subspace.encoder import fit_encoder

MAX_MEMBERS = 4
MAX_ENSEMBLE_ROWS = 512  # More rows get one GP, so that memory and prediction time stay low.
_SUFFICIENT_ERROR = 1e-4  # The relative error at which no further candidate is tried.
_TRUSTED_GRADIENT_GAIN = 1.5  # If gradients lower the error so much, the search ends.
# A previous model's structure is kept within this relative error, or this factor of its own.
_REFIT_ERROR, _REFIT_FACTOR = 0.01, 3.0
_ENCODER_VALIDATION_STRIDE = 6
_MIN_NOISE_FRACTION = 0.25  # Of the held-out variance, for noise to be tested for dependence on x.
_NOISE_TEST_LEVEL = 0.01
_MIN_NOISE_STATISTIC = 2.5  # Once the test rejects, the noise depends on each input beyond this.


@dataclass(frozen=True)
class _Selection:
    """The rows on which candidates are compared, with what is common to all of them."""

    rows: TrainingData
    config: FitConfig
    design: DesignStructure
    max_members: int

    def fit(
        self,
        projection: InputProjection,
        spec: ModelSpec,
        start: np.ndarray | None = None,
        budget: OptimizerBudget | None = None,
    ) -> Candidate:
        # Derivatives leave few local optima.
        budget = budget or (SINGLE_START if spec.derivative_count else MULTI_START)
        member = fit_member(projection, spec, self.rows, self.config, budget, start)[0]
        if spec.basis_source == "learned":
            return validate_directions(member, self.design.groups)
        return Candidate(member, predict_held_out(member, self.design.groups))

    def refit(
        self, old: Candidate, budget: OptimizerBudget, noise_inputs: tuple[int, ...] = ()
    ) -> Candidate:
        spec = old.member.spec._replace(noise_inputs=noise_inputs or old.member.spec.noise_inputs)
        return self.fit(old.member.projection, spec, old.member.parameters, budget)

    def select(self, candidates: list[Candidate]) -> tuple[list[Candidate], np.ndarray]:
        """Return the candidates of positive weight, and their weights."""
        weights = compute_stacking_weights(candidates, self.max_members)
        # Sorted, so that ensembles of the same structures share a compiled predictor.
        kept = sorted(
            np.flatnonzero(weights), key=lambda k: candidates[k].member.spec.kernel_form == "radial"
        )
        return [candidates[index] for index in kept], weights[kept]

    def calibrate(self, candidates: list[Candidate], weights: np.ndarray) -> Ensemble:
        return calibrate_ensemble(candidates, weights, self.design.cluster_count)

    def compute_error(self, candidates: list[Candidate]) -> float:
        selected, weights = self.select(candidates)
        return float(np.sqrt(np.mean((weights @ [each.residuals for each in selected]) ** 2)))


def fit_output(
    rows: TrainingData,
    config: FitConfig,
    reference: Reference,
    max_members: int = MAX_MEMBERS,
    previous: Component | None = None,
    low_fidelity: Component | None = None,
) -> Ensemble:
    """Return the calibrated ensemble for shuffled `rows` of one output.

    Args:
        reference: The input distribution, over which the error of a structured design is taken.
        max_members: The most GPs to average.
        previous: An earlier ensemble, whose structure is kept if it still fits.
        low_fidelity: The emulator of a cheaper model of the same output.
    """
    count = len(rows.y)
    # The extremes are included, so that the output transform is defined on every row.
    searched = np.union1d(np.arange(REFINEMENT.row_count - 2), [rows.y.argmin(), rows.y.argmax()])
    searched = np.arange(count) if count <= REFINEMENT.row_count else searched
    subset = rows.take(searched)
    design = analyse_design(subset.u, reference)
    selection = _Selection(subset, config, design, max_members if count <= MAX_ENSEMBLE_ROWS else 1)

    if config.subspace == "deep":
        ensemble = _fit_deep(rows, searched, selection)
    else:
        ensemble = _refit_previous(previous, selection) or _select_model(selection, count)
    can_have_outliers = config.noise is None and config.subspace != "deep"
    if can_have_outliers and count <= MAX_ENSEMBLE_ROWS and not design.is_structured:
        ensemble = remove_outliers(
            ensemble, rows, lambda kept: _select_model(replace(selection, rows=kept), count)
        )
    if low_fidelity is not None:
        joint = _fit_with_low_fidelity(low_fidelity, selection)
        if _is_low_fidelity_useful(joint.component, ensemble.component.error, subset):
            ensemble, rows = joint, _prepend_low_fidelity(low_fidelity, rows)
    if count > len(searched):
        return _condition_on_all_rows(ensemble._replace(rows=searched[ensemble.rows]), rows)
    if not design.is_structured:
        return ensemble
    # No held-out row is a typical point of the domain, so the calibrated variance is averaged.
    std = map_in_chunks(predict_noisy_std, ensemble.component.strip_data(), reference.points)
    component, predicted_error = ensemble.component, float(np.sqrt(np.mean(std**2))) + TINY
    error = max(
        predicted_error, compute_min_grid_error(design, subset.u, subset.y, component.error)
    )
    calibration = component.calibration * error / predicted_error
    return ensemble._replace(component=component._replace(error=error, calibration=calibration))


def _select_model(selection: _Selection, total_count: int) -> Ensemble:
    rows, config, design = selection.rows, selection.config, selection.design
    candidates: list[Candidate] = []
    for projection, spec in generate_candidates(rows, config, design, total_count):
        # A variant in the same projection starts from the most similar optimum, and from one more.
        similar = [each.member for each in candidates if each.member.projection is projection]
        similar = [each for each in similar if not each.spec.derivative_count]
        similar.sort(key=lambda member: member.spec.output_map == spec.output_map)
        start, budget = (similar[-1].parameters, TWO_STARTS) if similar else (None, None)
        candidates.append(selection.fit(projection, spec, start, budget))
        if candidates[-1].error <= _SUFFICIENT_ERROR * rows.y.std():
            candidates = candidates[-1:]
            break
        first, last = candidates[0], candidates[-1]
        is_ignoring_gradients = rows.gradients is not None and spec.basis_source == "axes"
        if is_ignoring_gradients and first.error * _TRUSTED_GRADIENT_GAIN < last.error:
            break
    else:
        if config.subspace == "auto" and (config.dim or not design.is_sweep):
            error = selection.compute_error(candidates) if candidates else rows.y.std() / 10
            if learned := learn_directions(rows, config, design.groups, error):
                candidates.append(learned)
    candidates, weights = selection.select(candidates)
    candidates = _learn_noise_profiles(candidates, weights, selection)
    if len(rows.y) > MULTI_START.row_count:
        candidates = [
            each if each.member.spec.derivative_count else selection.refit(each, REFINEMENT)
            for each in candidates
        ]
    return selection.calibrate(candidates, weights)


def _refit_previous(previous: Component | None, selection: _Selection) -> Ensemble | None:
    """Return the previous members refitted to new rows, unless their error grew too much."""
    if previous is None or previous.low_fidelity is not None or previous.outliers is not None:
        return None
    if len(previous.members) > selection.max_members:
        return None
    rows, config, candidates = selection.rows, selection.config, []
    for member in previous.members:
        spec = member.spec
        if spec.basis_source == "learned" and spec.rank is not None:
            spectrum = compute_model_spectrum(member)
            projection = optimize_directions(spectrum, spec.rank, rows, config)[0].projection
        else:
            projection = make_projection(spec.basis_source, rows, config)
        candidates.append(selection.fit(projection, spec, member.parameters))
    # Members of zero weight stay, so that the predictor keeps its shape.
    ensemble = selection.calibrate(candidates, compute_stacking_weights(candidates, MAX_MEMBERS))
    data = previous.members[0].data
    previous_error = previous.error / (data.y[data.mask].std() or 1.0)
    max_error = max(_REFIT_ERROR, _REFIT_FACTOR * previous_error) * rows.y.std()
    return ensemble if ensemble.component.error <= max_error else None


def _learn_noise_profiles(
    candidates: list[Candidate], weights: np.ndarray, selection: _Selection
) -> list[Candidate]:
    """Refit with input-dependent noise, if the residuals show it and the log score improves."""
    main = int(weights.argmax())
    statistics = _test_heteroscedasticity(candidates[main])
    # The level has Bonferroni's correction, for a two-sided test of two features for each input.
    if statistics.max() < -special.ndtri(_NOISE_TEST_LEVEL / (4 * len(statistics))):
        return candidates
    refitted = []
    for each in candidates:
        inputs = np.flatnonzero(_test_heteroscedasticity(each) > _MIN_NOISE_STATISTIC).tolist()
        refitted.append(selection.refit(each, SINGLE_START, tuple(inputs)) if inputs else each)
    return refitted if refitted[main].log_score > candidates[main].log_score else candidates


def _test_heteroscedasticity(candidate: Candidate) -> np.ndarray:
    """Return Glejser's |z| (r,), which correlates each coordinate with the residuals' size.

    It is zero unless the learned noise is a substantial part of the held-out variance.
    """
    member, (rows, mean, std) = candidate
    transform, z = member.process.model.outputs, np.asarray(member.data.x)[rows]
    noise = np.median(transform.noise(candidate.actual) / std**2)
    if member.spec.derivative_count or not transform.learns_noise or noise < _MIN_NOISE_FRACTION:
        return np.zeros(z.shape[1])
    features = np.asarray(make_noise_profile(z, ()).compute_features(z))
    sizes = np.abs(transform(candidate.actual) - mean) / std
    features, sizes = features - features.mean(axis=0), sizes - sizes.mean()
    norms = np.linalg.norm(features, axis=0) * np.linalg.norm(sizes)
    statistics = np.sqrt(len(np.unique(rows))) * np.abs(sizes @ features) / (norms + TINY)
    return statistics.reshape(2, -1).max(axis=0)


def _fit_with_low_fidelity(low_fidelity: Component, selection: _Selection) -> Ensemble:
    """Fit y = ρ low(x) + GP(x) (Kennedy and O'Hagan), and GP(low(x), x) (Perdikaris et al.)."""
    selection = replace(selection, rows=_prepend_low_fidelity(low_fidelity, selection.rows))
    candidates = [selection.fit(*each) for each in _generate_low_fidelity_candidates(selection)]
    ensemble = selection.calibrate(*selection.select(candidates))
    return ensemble._replace(component=ensemble.component._replace(low_fidelity=low_fidelity))


def _is_low_fidelity_useful(joint: Component, baseline_error: float, rows: TrainingData) -> bool:
    """Return whether `joint` beats `baseline_error` significantly, and through its low fidelity."""
    # The log ratio of two held-out errors has a standard error of about 1 / √(free rows).
    free_count = max(len(rows.y) - rows.u.shape[1], len(rows.y) / 3)
    if joint.error * np.exp(2 / np.sqrt(free_count)) >= baseline_error:
        return False
    # An unrelated input that fits the residuals by chance has an effect of only their size.
    low, sensitivity = map_in_chunks(predict_low_fidelity_term, joint.strip_data(), rows.u).T
    effect = np.sqrt(np.mean((sensitivity * (low - low.mean())) ** 2))
    return bool(effect > min(2 * baseline_error, rows.y.std() / 3))


def _generate_low_fidelity_candidates(
    selection: _Selection,
) -> Iterator[tuple[InputProjection, ModelSpec]]:
    projection = make_projection("axes", selection.rows, selection.config)
    linear = ModelSpec("axes", None, 0, get_linear_widths(projection), "identity")
    yield projection, linear._replace(low_fidelity_term="trend")
    yield projection, linear._replace(low_fidelity_term="trend", trend_widths=(1,))
    yield projection, linear._replace(low_fidelity_term="kernel", trend_widths=(1,))
    yield (
        projection,
        linear._replace(low_fidelity_term="kernel", output_map="log", warps_inputs=True),
    )


def _prepend_low_fidelity(low_fidelity: Component, rows: TrainingData) -> TrainingData:
    u = map_in_chunks(compute_augmented_inputs, low_fidelity.strip_data(), rows.u)
    return TrainingData(np.asarray(u), rows.y, None)


def _fit_deep(rows: TrainingData, searched: np.ndarray, selection: _Selection) -> Ensemble:
    """Fit GPs on an encoder's output, and calibrate them on rows that it was not trained on."""
    basis, dim = np.eye(rows.u.shape[1]), selection.config.dim or 1
    if rows.gradients is not None:
        eigenvalues, basis = compute_spectrum(rows.gradients[rows.has_gradient])
        basis = basis * (np.arange(len(basis)) < count_components(eigenvalues, 1 - 1e-6))
    gradients = None if rows.gradients is None else rows.gradients @ basis
    is_validation = np.arange(len(rows.y)) % _ENCODER_VALIDATION_STRIDE == 1
    encoder = fit_encoder(rows.u @ basis, rows.y, gradients, dim, is_validation)
    projection, candidates = InputProjection(basis, np.zeros(dim), encoder), []
    for output_map in "log", "identity":
        member, held_out = selection.fit(projection, ModelSpec("deep", dim, 0, (dim,), output_map))
        candidates.append(Candidate(member, held_out.take(is_validation[searched][held_out.rows])))
    return selection.calibrate(*selection.select(candidates))


def _condition_on_all_rows(ensemble: Ensemble, rows: TrainingData) -> Ensemble:
    """Condition the one member, which was tuned on a subset, on all `rows`."""
    spec, projection, _, process = ensemble.component.main_member
    data = make_observations(projection, spec, rows)
    member = Member(
        spec, projection, data, condition_prior(remove_unused_terms(process).model, data)
    )
    if data.derivatives is not None or spec.basis_source == "deep":
        return ensemble._replace(component=ensemble.component._replace(members=(member,)))
    full = calibrate_ensemble([Candidate(member, predict_last_rows(member))], np.ones(1))
    low_fidelity = ensemble.component.low_fidelity
    return full._replace(component=full.component._replace(low_fidelity=low_fidelity))


@compile_function()
def predict_noisy_std(component: Component, u: Array) -> Array:
    return component.predict_std(u, 1.0)


compute_augmented_inputs = compile_function()(prepend_low_fidelity)
predict_low_fidelity_term = compile_function()(Component.predict_low_fidelity_term)
