"""The rules for regions, restarts and convergence, on states constructed from one fitted run."""

from dataclasses import replace
from types import SimpleNamespace

import equinox as eqx
import numpy as np
import pytest
from likelihoods import BOX, gaussian
from scipy.spatial.distance import cdist

import jaxsurr
from jaxsurr.gp import make_hyperparameter
from jaxsurr.inference.constants import KL_CHANGE_WINDOW
from jaxsurr.inference.convergence.diagnostics import diagnose_region, diagnose_regions
from jaxsurr.inference.convergence.unverified_mass import find_unverified_mass
from jaxsurr.inference.convergence.validation import validate_predictions
from jaxsurr.inference.design.axis_aligned import list_axis_steps, search_line
from jaxsurr.inference.design.mode_search import compute_search_status
from jaxsurr.inference.design.planes import search_planes
from jaxsurr.inference.design.replicates import count_missing_replicates
from jaxsurr.inference.design.symmetries import find_untested_symmetric_points, list_symmetries
from jaxsurr.inference.models.envelope import Envelope
from jaxsurr.inference.models.partition import ModeApproximation, make_partition
from jaxsurr.inference.models.target import Estimate
from jaxsurr.inference.models.whitening import make_whitening
from jaxsurr.inference.regions import approximations
from jaxsurr.inference.regions.restarts import (
    find_basin_candidate,
    is_connected,
    start_region,
)
from jaxsurr.inference.regions.tempering import clip_to_trust_region
from jaxsurr.inference.results.build import make_modes
from jaxsurr.inference.state import (
    ModeCandidate,
    PosteriorMoments,
    PredictionError,
    ValidationStatistics,
)


@pytest.fixture(scope="module")
def strategy():
    learner = jaxsurr.Learner(BOX)
    while learner.num_calls < 50:
        x = learner.ask(2)
        learner.tell(x, gaussian(x))
    return learner._strategy


@pytest.fixture(scope="module")
def model(strategy):
    return strategy.get_state().model


@pytest.fixture(scope="module")
def region(model):
    return model.best_region


@pytest.fixture(scope="module")
def deepest_row(model):
    return int(model.observations.values.argmin())


@pytest.fixture(scope="module")
def overestimate(model, region, deepest_row):
    """An approximation at the deepest row, so broad and high that it exceeds the known mode."""
    whitening = make_whitening(model.observations.u[deepest_row], 9 * np.eye(2))
    return ModeApproximation(whitening, 20.0, region.best_value + 30)


def append_rows(model, points, values):
    old = model.observations
    new = old._replace(u=np.concatenate([old.u, points]), values=np.append(old.values, values))
    return replace(model, observations=new)


def test_restart_takes_no_row_that_its_parent_explained(model, region, deepest_row, overestimate):
    shapes = [region.approximation, overestimate]
    assert approximations.assign_rows(shapes, [None, None], model.observations).all()
    origins = [None, ModeCandidate(deepest_row, 2.0, 50, region)]
    labels = approximations.assign_rows(shapes, origins, model.observations)
    assert np.flatnonzero(labels).tolist() == [deepest_row]


def test_restart_takes_no_better_row_from_before_its_start(
    model, region, deepest_row, overestimate
):
    longer = append_rows(model, model.observations.u[[deepest_row] * 2], [-5.0, -5.0])
    origins = [None, ModeCandidate(deepest_row, 2.0, longer.row_count - 1, region)]
    shapes = [region.approximation, overestimate]
    assert approximations.assign_rows(shapes, origins, longer.observations)[-2:].tolist() == [0, 1]


def test_restart_cannot_cover_a_better_region(model, region, deepest_row, overestimate):
    u, values = model.observations.u, model.observations.values
    restart = replace(region, approximation=overestimate, best_value=values[deepest_row])
    capped = approximations.cap_max_log_density(restart, region.best_value)
    partition = make_partition([overestimate, capped.approximation])
    before, after = partition.compute_log_densities(u)[:2, region.best_index]
    assert after < region.best_value - 1 < before


@pytest.mark.parametrize(("rise", "expected"), [(1.0, True), (20.0, False)])
def test_discontinuity_is_forgotten_once_the_posterior_lies_far_higher(model, rise, expected):
    level = model.best_region.best_value - rise
    statistics = ValidationStatistics(discontinuity_count=3, discontinuity_level=level)
    updated = validate_predictions(replace(model, statistics=statistics), model.observations)
    assert updated.statistics.has_discontinuity == expected


def test_restart_at_the_best_row_has_a_positive_width(strategy, model, region):
    candidate = ModeCandidate(region.best_index, 0.0, model.row_count, region)
    for each in start_region(model, candidate, strategy.config, np.random.default_rng(0)).regions:
        assert (each.whitening.stds > 1e-3).all()


def test_restart_steps_at_most_a_quarter_of_the_way_to_a_better_mode(
    model, region, deepest_row, overestimate
):
    u, origin = model.observations.u, ModeCandidate(deepest_row, 2.0, 50, region)
    restart = replace(
        region, approximation=overestimate, best_index=deepest_row, best_value=-99, origin=origin
    )
    steps = np.outer([0.1, 1.0], u[region.best_index] - u[deepest_row])
    clipped = clip_to_trust_region(u[deepest_row] + steps, restart, model)
    np.testing.assert_allclose(clipped - u[deepest_row], steps / [[1], [4]])
    np.testing.assert_array_equal(clip_to_trust_region(u, region, model), u)


def test_approximation_far_from_its_best_row_is_recentered(model, region):
    shape, observations = region.approximation, model.observations
    assert approximations.recenter_on_best_point(region, shape, observations) is region
    moved_shape = replace(shape, whitening=region.whitening._replace(mean=np.ones(2)))
    moved = replace(region, approximation=moved_shape)
    whitening = approximations.recenter_on_best_point(moved, shape, observations).whitening
    np.testing.assert_array_equal(whitening.mean, observations.u[region.best_index])
    np.testing.assert_array_equal(whitening.covariance, region.whitening.covariance)


def test_approximation_far_below_its_best_row_is_shrunk_to_it(model, region):
    observations, best_value = model.observations, region.best_value
    assert approximations.shrink_to_best_point(region, observations, best_value) is None
    low_shape = replace(region.approximation, max_log_density=best_value - 40)
    low = replace(region, approximation=low_shape)
    shrunk = approximations.shrink_to_best_point(low, observations, best_value)
    assert shrunk.max_log_density == best_value
    np.testing.assert_array_equal(shrunk.whitening.mean, observations.u[region.best_index])
    assert approximations.shrink_to_best_point(low, observations, best_value + 40) is None


def test_modes_are_searched_for_unless_one_exact_fit_covers_the_prior(strategy, model, region):
    def list_search_points(state):
        diagnostics, u = diagnose_regions(state, None), state.observations.u
        return compute_search_status(state, diagnostics, u, 50, u[:0], [], strategy.config).points

    assert len(list_search_points(model)) == 0
    plateau = replace(region, best_value=region.best_value - 40)
    assert len(list_search_points(replace(model, regions=(region, plateau)))) > 0


def run_search(model, config, compute_values):
    """Evaluate the lines and then the planes, and return both with the extended state."""
    observations = model.observations
    values = np.fmax(observations.values, compute_values(6 * observations.u))
    model = replace(model, observations=observations._replace(values=values))
    while True:
        u = model.observations.u
        lines = [search_line(model, step, u, config) for step in list_axis_steps(model)]
        planes = search_planes(model, lines, u, config)
        missing = np.concatenate([planes.missing, *(line.missing for line in lines)])
        if not len(missing):
            return model, lines, planes
        model = append_rows(model, missing, compute_values(6 * missing))


@pytest.mark.parametrize("compute_values", [gaussian, lambda x: np.full(len(x), np.nan)])
def test_gaussian_or_failing_lines_take_one_point_each(strategy, model, compute_values):
    searched, lines, _ = run_search(model, strategy.config, compute_values)
    steps = searched.observations.u[model.row_count :] - model.observations.u[model.search_base_row]
    assert len(lines) == 4
    assert 0 < len(steps) <= 4
    assert set(np.count_nonzero(steps, axis=1)) == {1}


def test_plateau_gets_longer_lines_but_no_planes(strategy, model):
    searched, lines, _ = run_search(model, strategy.config, lambda x: gaussian(x).clip(min=-8))
    assert max(len(line.rows) for line in lines) == 5
    assert not any(line.is_rough for line in lines)
    assert searched.row_count - model.row_count <= 20


def test_rough_plateau_is_searched_until_a_second_basin_shows(strategy, model, region):
    offset = np.array([-4.0, 4.5])

    def compute_values(x):
        plateau = -12 + 3 * np.cos(3 * (x[:, 0] - 0.5))
        return np.max([gaussian(x), gaussian(x - offset), plateau], axis=0)

    searched, lines, planes = run_search(model, strategy.config, compute_values)
    assert {line.input_index for line in lines if line.is_rough} == {0}
    owner = replace(region, row_indices=np.arange(searched.row_count))
    candidate = find_basin_candidate(
        replace(searched, regions=(owner,)), planes.promising_rows, "plane"
    )
    assert gaussian(6 * searched.observations.u[candidate.row] - offset) > -8


def test_path_follows_a_curved_ridge_but_crosses_no_gap(model, region):
    angles = np.linspace(0, np.pi, 100)
    arc = 0.5 * np.column_stack([np.cos(angles), np.sin(angles)])
    ends = append_rows(model, arc[[0, -1]], [region.best_value] * 2)

    class RidgeTarget:
        def __init__(self, points):
            self.points = points

        def remove_envelope(self):
            return self

        def estimate(self, u):
            mean = -((cdist(u, self.points).min(1) / 0.02) ** 2)
            return Estimate(mean, 0 * mean, 0 * mean, np.ones(len(u)), np.ones(len(u), bool))

    def are_ends_connected(points):
        target, rows = RidgeTarget(points), model.row_count + np.arange(2)
        population = region.population._replace(points=points, estimate=target.estimate(points))
        ridge = replace(
            region, target=target, population=population, row_indices=rows, best_index=rows[0]
        )
        return is_connected(ridge, ends, rows[1])

    assert are_ends_connected(arc)
    assert not are_ends_connected(np.delete(arc, slice(40, 60), axis=0))


def test_no_replicate_is_required_where_it_could_not_measure_noise(model, region):
    unmeasured = replace(model, statistics=ValidationStatistics())
    diagnostics = [diagnose_regions(model, None)[0]._replace(is_exact=False, lack_of_fit=1.0)]
    assert count_missing_replicates(unmeasured, diagnostics, False) > 0
    estimate = region.population.estimate
    population = region.population._replace(estimate=estimate._replace(mean=estimate.mean + 1e4))
    extrapolating = replace(unmeasured, regions=(replace(region, population=population),))
    assert count_missing_replicates(extrapolating, diagnostics, False) == 0


def test_noise_is_measured_again_if_the_replicates_do_not_explain_the_residuals(model):
    measured = replace(model, statistics=ValidationStatistics(replicate_differences=(0.15,) * 3))
    inexact = diagnose_regions(model, None)[0]._replace(is_exact=False)
    assert count_missing_replicates(measured, [inexact._replace(lack_of_fit=0.0)], False) == 0
    assert count_missing_replicates(measured, [inexact._replace(lack_of_fit=1.0)], False) > 0


def test_symmetric_point_is_requested_until_a_row_lies_near_it(strategy, model, region):
    swap, best_point = (
        list_symmetries(strategy.config.domain)[:1],
        model.observations.u[region.best_index],
    )
    observations = model.observations.select_rows([region.best_index])
    single = replace(model, observations=observations, regions=(replace(region, best_index=0),))
    images = find_untested_symmetric_points(swap, single, observations.u)
    np.testing.assert_array_equal(images, [best_point[::-1]])
    tested = append_rows(single, images + 0.01, [np.nan])
    assert len(find_untested_symmetric_points(swap, tested, tested.observations.u)) == 0


@pytest.mark.parametrize("gap_std", [0.01, 3.0])
def test_uncertain_gap_inside_a_mode_is_unverified_mass(region, gap_std):
    def is_in_gap(u):
        return np.abs((u - region.whitening.mean) @ region.whitening.matrix)[:, 0] < 0.3

    def predict(u):
        prediction = region.target.model.predict(u)
        std = np.where(is_in_gap(u), gap_std, 0.01)
        return prediction._replace(mean=prediction.mean - 4 * is_in_gap(u), std=std)

    stub = SimpleNamespace(predict=predict, compute_average_std=lambda u, std: std.mean())
    with_gap = replace(region, target=region.target._replace(model=stub))
    ratio, points = find_unverified_mass(with_gap, 1.0, np.random.default_rng(0))
    assert (ratio > 1) == (points is not None) == (gap_std > 1)
    assert points is None or is_in_gap(points).mean() > 0.5


def test_inactive_region_is_bounded_near_its_best_value(
    strategy, model, region, deepest_row, overestimate
):
    stalled = replace(
        region,
        approximation=replace(overestimate, max_log_density=region.best_value - 5),
        row_indices=np.array([deepest_row]),
        best_index=deepest_row,
        best_value=model.observations.values[deepest_row],
    )
    report = strategy.get_state().report
    active = report.diagnostics[0]
    report = replace(report, diagnostics=(active, active._replace(is_active=False)))
    both = replace(model, regions=(region, stalled))
    _, mode = make_modes(both, report, np.random.default_rng(0))
    assert mode.target.envelope.intercept == pytest.approx(1)


def test_noise_variance_is_finite_at_any_depth(region):
    fitted = region.target.model
    expanding = fitted.process.model.outputs._replace(
        power_rate=make_hyperparameter(5, 0), log_shift=make_hyperparameter(3, 0)
    )
    fitted = eqx.tree_at(lambda each: each.process.model.outputs, fitted, expanding)
    prediction = fitted.predict(np.outer(np.logspace(-1, 20, 9), [1, -1]))
    assert np.isfinite(prediction.latent_noise_variance).all()


def test_posterior_that_drifts_by_small_steps_is_not_converged(model, region):
    def is_stable(history):
        criteria = diagnose_region(replace(region, moment_history=history), model, 1, 0).criteria
        return next(each for each in criteria if each.name.startswith("KL divergence")).is_met

    first, *_, last = region.moment_history
    window_start = (1 - KL_CHANGE_WINDOW) * len(region.prediction_errors)
    assert first.validation_count <= window_start < last.validation_count
    assert is_stable(region.moment_history)
    drift = [last._replace(log_evidence=region.log_evidence - 0.1 * k) for k in range(6, 0, -1)]
    assert is_stable(drift[-1:])
    assert not is_stable(drift)


@pytest.mark.parametrize(
    ("count", "total_drift", "is_stationary"),
    [(100, 0.0, True), (100, 0.5, False), (40, 0.0, False)],
)
def test_only_a_long_stationary_run_may_have_larger_errors(
    model, region, count, total_drift, is_stationary
):
    history = tuple(
        PosteriorMoments(
            int(count * (1 - age / 2)), region.whitening, region.log_evidence - total_drift * age
        )
        for age in np.linspace(1, 0, 12)
    )
    estimate = region.population.estimate
    uncertain = replace(
        region,
        moment_history=history,
        prediction_errors=(PredictionError(0.4, 0.4),) * count,
        population=region.population._replace(
            estimate=estimate._replace(std=0 * estimate.std + 0.4)
        ),
    )
    assert diagnose_region(uncertain, model, 1, 0).is_accurate == is_stationary


def test_refuted_prediction_counts_although_the_envelope_hides_it(model, region, deepest_row):
    observations, envelope = model.observations, Envelope(np.array(-1e3))
    point = observations.u[[deepest_row]]
    # Raising the region's level makes its model predict a high value at the remote point.
    overestimating = replace(
        region,
        best_value=region.best_value - region.target.model.predict(point).mean[0],
        target=region.target._replace(envelope=envelope),
    )
    vars(overestimating)["_value_moments"] = region._value_moments
    extended = append_rows(model, point + 1e-3, observations.values[[deepest_row]]).observations
    validated = validate_predictions(replace(model, regions=(overestimating,)), extended)
    assert validated.regions[0].false_positive_count == region.false_positive_count + 1


@pytest.mark.parametrize(("held_count", "needs_points"), [(3, True), (4, False)])
def test_error_near_its_limit_must_stay_below_it(model, region, held_count, needs_points):
    estimate = region.population.estimate
    marginal = replace(
        region,
        was_accurate=True,
        accurate_error_count=len(region.prediction_errors) - held_count,
        population=region.population._replace(
            estimate=estimate._replace(std=0 * estimate.std + 0.15)
        ),
    )
    diagnostics = diagnose_region(marginal, model, 1, 0)
    assert diagnostics.is_accurate
    assert diagnostics.needs_points == needs_points
