"""`fit` on data that mislead a plain GP or its leave-one-out error."""

import itertools

import jax
import numpy as np
import pytest
from emulator_cases import TEST_POINTS, UNIT_SQUARE, make_sobol_design, measure_model, wave
from scipy import stats

from jaxsurr import fit, gp, load
from jaxsurr.emulation.calibration import Candidate, compute_stacking_weights
from jaxsurr.emulation.design_structure import Reference, analyse_design
from jaxsurr.emulation.holdout import HeldOut, predict_held_out
from jaxsurr.emulation.input_space import as_input_space

pytestmark = pytest.mark.slow


def branin(x):
    a, b = 15 * x[:, 0] - 5, 15 * x[:, 1]
    return (b - 5.1 / (4 * np.pi**2) * a**2 + 5 / np.pi * a - 6) ** 2 + 9.602 * np.cos(a) + 10


def make_grid(level_count):
    return np.array(list(itertools.product(np.linspace(0, 1, level_count), repeat=2)))


SWEEP = np.vstack([0.5 + np.outer(np.linspace(-0.5, 0.5, 11), axis) for axis in np.eye(2)])
CLUSTERS = np.repeat(make_sobol_design(10), 5, axis=0) + 0.003 * np.random.default_rng(0).normal(
    size=(50, 2)
)


@pytest.mark.parametrize("noise", [None, 0.0])
def test_an_output_that_is_mostly_zero_is_no_worse_than_untransformed(noise):
    def overflow(x):
        return np.maximum(0, x[:, 0] + x[:, 1] ** 2 - 1)

    x, actual = make_sobol_design(48), overflow(TEST_POINTS)
    model = fit(x, overflow(x), domain=UNIT_SQUARE, noise=noise)
    plain = fit(x, overflow(x), None, UNIT_SQUARE, None, noise=noise, output_transform=None)
    error = measure_model(model, TEST_POINTS, actual)[0]
    assert error < min(0.15, 1.25 * measure_model(plain, TEST_POINTS, actual)[0])
    assert np.min(model.interval(TEST_POINTS)[0]) >= -1e-12


def test_a_discontinuous_output_does_not_explode():
    x = make_sobol_design(40)
    y = np.where((x < 0.55).all(axis=1), np.exp(4 * x.sum(axis=1)), 0.0)
    assert np.abs(fit(x, y, domain=UNIT_SQUARE).predict(TEST_POINTS)).max() < 3 * y.max()


@pytest.mark.parametrize(
    ("x", "function"),
    [
        (make_grid(5), branin),
        (make_grid(7), wave),
        (SWEEP, lambda x: (x[:, 0] + 0.2) * (x[:, 1] + 0.3)),
        (CLUSTERS, wave),
    ],
    ids=["aliased grid", "grid", "sweep", "clusters"],
)
def test_the_error_of_a_structured_design_holds_between_its_points(x, function):
    model = fit(x, function(x), domain=UNIT_SQUARE)
    error, coverage = measure_model(model, TEST_POINTS, function(TEST_POINTS))
    assert error < 3 * model.error
    assert coverage > 0.8


def test_designs_are_classified():
    reference = Reference(TEST_POINTS, np.ones(2, bool))
    assert not analyse_design(np.random.default_rng(0).random((60, 2)), reference).is_structured
    assert analyse_design(SWEEP, reference).is_sweep
    assert analyse_design(CLUSTERS, reference).cluster_count == 10
    grid = analyse_design(make_grid(5), reference)
    assert (len(grid.groups), grid.max_degree, grid.is_sweep) == (6, 3, False)
    assert not analyse_design(make_grid(5), Reference(TEST_POINTS, np.zeros(2, bool))).groups


def test_intervals_hold_with_hardly_more_rows_than_inputs():
    def function(x):
        return np.sin(x @ np.linspace(2, 0.2, 5)) + 0.5 * x[:, 0] ** 2

    rng = np.random.default_rng(0)
    tests, designs = rng.uniform(-1, 1, (500, 5)), rng.uniform(-1, 1, (10, 7, 5))
    coverages = [measure_model(fit(x, function(x)), tests, function(tests))[1] for x in designs]
    assert np.mean(coverages) > 0.88


def test_held_out_groups_equal_a_gp_conditioned_without_them():
    x = make_sobol_design(20)
    member = fit(x, wave(x)).components[0].members[0]
    # At the mode of the prior no hyperparameter counts as fitted.
    prior = gp.set_parameters(member.process.model, 0 * member.parameters)
    member, group = member._replace(process=gp.condition_gp(prior, member.data)), np.arange(3)
    held_out = predict_held_out(member, [group])
    rest = gp.condition_gp(prior, member.data._replace(mask=member.data.mask & (np.arange(64) > 2)))
    expected = jax.jit(gp.ConditionedGP.mean)(rest, member.data.x[:3])
    np.testing.assert_array_equal(held_out.rows[-3:], group)
    np.testing.assert_allclose(held_out.mean[-3:], expected, atol=1e-6)


def test_stacking_averages_independent_errors_and_drops_a_bad_candidate():
    x = make_sobol_design(64)
    member = fit(x, wave(x), output_transform=None).components[0].members[0]
    latent = member.process.model.outputs(member.data.y)
    rng = np.random.default_rng(0)
    candidates = [
        Candidate(member, HeldOut(np.arange(64), latent + std * rng.normal(size=64), np.ones(64)))
        for std in (0.01, 0.01, 1.0)
    ]
    # Each weight has a standard error of about 1 / (2 √64).
    np.testing.assert_allclose(compute_stacking_weights(candidates, 4), [0.5, 0.5, 0], atol=0.2)


def test_a_power_law_is_linear_after_the_learned_transforms():
    def power_law(x):
        return (0.2 + x[:, 0]) ** 1.5 / (0.3 + x[:, 1]) ** 0.7

    x = make_sobol_design(14)
    model = fit(x, power_law(x), domain=UNIT_SQUARE)
    assert measure_model(model, TEST_POINTS, power_law(TEST_POINTS))[0] < 0.01


def test_an_additive_function_needs_few_rows():
    def additive(x):
        return np.sin(4 * x + np.arange(5)).sum(axis=1)

    rng = np.random.default_rng(0)
    x, tests = rng.uniform(-1, 1, (60, 5)), rng.uniform(-1, 1, (500, 5))
    assert measure_model(fit(x, additive(x)), tests, additive(tests))[0] < 0.1


def test_noise_that_depends_on_an_input_is_learned():
    x = make_sobol_design(64)
    y = np.sin(3 * x[:, 0]) + (0.02 + 0.5 * x[:, 1] ** 2) * np.random.default_rng(1).normal(size=64)
    low, high = fit(x, y).interval([[0.5, 0.1], [0.5, 0.9]])
    quiet, loud = np.asarray(high - low) / (2 * 1.96)
    assert quiet < 0.1 < 0.25 < loud  # The true values are 0.025 and 0.425.


def test_a_gross_outlier_is_left_out_unless_the_noise_is_stated(tmp_path):
    x = make_sobol_design(60)
    y = wave(x) + 10 * (np.arange(60) == 7)
    fit(x, y).save(tmp_path / "model")
    model = load(tmp_path / "model")
    assert list(model.outliers) == [7]
    assert measure_model(model, TEST_POINTS, wave(TEST_POINTS))[0] < 0.05
    assert not len(fit(x, y, noise=0).outliers)


def test_loguniform_inputs_are_accurate_up_to_their_bounds():
    def function(x):
        return np.sin(np.log10(x[:, 0])) + 0.3 * np.log10(x[:, 1])

    x, tests = 10 ** (4 * make_sobol_design(32) - 2), 10 ** (4 * TEST_POINTS - 2)
    model = fit(x, function(x), domain=dict.fromkeys("ab", stats.loguniform(1e-2, 1e2)))
    assert measure_model(model, tests, function(tests))[0] < 1e-3
    corners = 10 ** (4 * make_grid(2) - 2)
    np.testing.assert_allclose(model.predict(corners), function(corners), atol=0.01)
    assert np.isfinite(model.std(corners)).all()
    with pytest.raises(ValueError, match=r"x\['b'\] is 101 in row 0, outside the support"):
        model.predict([1.0, 101.0])
    assert np.isnan(jax.jit(model.predict)(np.array([1.0, 101.0])))
    with pytest.raises(ValueError, match=r"x\['x0'\] is -1"):
        fit([[-1.0], [1.0]], [0, 1], domain=[stats.expon()])


@pytest.mark.parametrize(
    "distribution",
    [
        stats.loguniform(1e-9, 1e3),
        stats.beta(2, 5),
        stats.beta(5, 0.7),
        stats.truncnorm(-1, 1),
        stats.expon(),
        stats.pareto(1.5),
        stats.lognorm(0.8),
    ],
    ids=lambda distribution: distribution.dist.name,
)
def test_encoded_inputs_are_finite_on_a_closed_support_and_transform_gradients(distribution):
    inputs = as_input_space([distribution], "domain")
    bounds = [[bound] for bound in distribution.support() if np.isfinite(bound)]
    assert np.abs(inputs.encode(np.array(bounds))).max() < 10
    x = distribution.ppf([[0.1], [0.5], [0.9]])
    step = 1e-6 * np.where(x == 0, 1, x)
    expected = 2 * step / (inputs.encode(x + step) - inputs.encode(x - step))
    assert (expected > 0).all()
    np.testing.assert_allclose(inputs.encode_gradients(x, np.ones((3, 1, 1)))[:, 0], expected, 1e-5)
