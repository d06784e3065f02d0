"""`fit` and `Surrogate` on functions with known answers. Most share one shape, to compile once."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import tinygp
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxsurr
from jaxsurr import fit, gp
from jaxsurr.emulation import model_selection
from jaxsurr.emulation.holdout import predict_held_out, predict_last_rows
from jaxsurr.emulation.member import MULTI_START, REFINEMENT
from jaxsurr.gp.conditioned import condition_large_gp

RNG = np.random.default_rng(0)
BOX = [(-1, 1)] * 5
X, TESTS = RNG.uniform(-1, 1, (60, 5)), RNG.uniform(-1, 1, (500, 5))
W = np.linalg.qr(RNG.normal(size=(5, 2)))[0]


def f(x):
    a, b = (x @ W).T
    return np.sin(2 * a) + a * np.cos(b)


def gradient(x):
    a, b = (x @ W).T
    return np.stack([2 * np.cos(2 * a) + np.cos(b), -a * np.sin(b)], axis=-1) @ W.T


def compute_error(model, truth=None):
    truth = f(TESTS) if truth is None else truth
    return np.sqrt(np.mean((np.asarray(model.predict(TESTS)) - truth) ** 2, axis=0)) / truth.std(0)


def compute_distance(subspace):
    return np.linalg.norm(subspace.directions @ subspace.directions.T - W @ W.T, 2)


@pytest.fixture(scope="module")
def full():
    return fit(X, f(X), domain=BOX, subspace=None)


@pytest.fixture(scope="module")
def learned():
    return fit(X, f(X), domain=BOX)


@pytest.fixture(scope="module")
def model_with_gradients():
    return fit(X, f(X), gradient(X), BOX)


@pytest.mark.slow
def test_directions_are_learned_from_values_alone(learned, full):
    assert learned.subspace.dim == 2
    assert compute_distance(learned.subspace) < 1e-3
    assert compute_error(learned) < min(5e-3, compute_error(full) / 10)
    assert full.subspace is None


@pytest.mark.slow
def test_gradients_are_observations(model_with_gradients):
    assert compute_error(model_with_gradients) < 1e-4
    assert (model_with_gradients.subspace.dim, compute_distance(model_with_gradients.subspace)) == (
        2,
        pytest.approx(0, abs=1e-9),
    )
    points = np.vstack([X[:4], TESTS[:4]])  # training points included
    found = jax.jit(jax.vmap(jax.grad(model_with_gradients.predict)))(points)
    np.testing.assert_allclose(found, gradient(points), atol=1e-3)


@pytest.mark.parametrize("corrupt", [lambda g: g[:, ::-1], lambda g: g[::-1] * 100])
@pytest.mark.slow
def test_wrong_gradients_do_no_harm(learned, corrupt):
    assert compute_error(fit(X, f(X), corrupt(gradient(X)), BOX)) <= max(
        1.05 * compute_error(learned), 2e-3
    )


@pytest.mark.slow
def test_a_given_ridge_is_learned_from_few_points(tmp_path):
    subspace = jaxsurr.ActiveSubspace.from_gradients([W[:, 0]], BOX)
    for count, bound in (8, 1e-3), (32, 1e-6):
        model = fit(X[:count], np.exp(X[:count] @ W[:, 0]), subspace=subspace)
        errors = np.abs(model.predict(TESTS) - np.exp(TESTS @ W[:, 0]))
        assert errors.max() < bound
    # Beyond the data, the trend of degree 18 amplifies rounding error: changing x by a few ulps
    # moves the largest error there between 1e-12 and 1e-8. Within the data nothing amplifies it.
    seen, tested = X[:32] @ W[:, 0], TESTS @ W[:, 0]
    assert errors[(seen.min() <= tested) & (tested <= seen.max())].max() < 1e-8
    assert np.median(errors) < 1e-10
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(
        jaxsurr.load(tmp_path / "model").subspace.directions, subspace.directions
    )


@pytest.mark.slow
def test_dim_keeps_exactly_so_many_directions():
    model = fit(X, f(X), domain=BOX, dim=1)
    along_the_rest = TESTS[0] + 0.3 * model.subspace.eigenvectors[:, 1:].T
    np.testing.assert_allclose(model.predict(along_the_rest), model.predict(TESTS[0]), atol=1e-9)


@pytest.mark.slow
def test_an_encoder_needs_one_coordinate_where_a_projection_needs_two(tmp_path):
    def bump(x):
        return np.exp(-np.sum((x @ W) ** 2, axis=1))

    model = fit(X, bump(X), -2 * bump(X)[:, None] * X @ W @ W.T, BOX, "deep", dim=1)
    assert compute_error(model, bump(TESTS)) ** 2 < 0.01
    assert model.subspace.project(TESTS).shape == (500, 1)
    assert len(model.subspace.plot().axes) == 1
    model.save(tmp_path / "deep")
    np.testing.assert_array_equal(jaxsurr.load(tmp_path / "deep").predict(X), model.predict(X))


def test_prediction_works_under_transformations(full):
    many = np.vstack([TESTS, X])  # more than one chunk
    expected = np.asarray(full.predict(many))
    assert full.predict(X[0]).shape == full.std(list(X[0])).shape == ()
    assert full.predict(np.empty((0, 5))).shape == (0,)
    np.testing.assert_allclose(jax.jit(lambda m, x: m.predict(x))(full, many), expected, atol=1e-8)
    np.testing.assert_allclose(jax.jit(lambda: full.predict(many))(), expected)
    derivative = jax.jit(jax.grad(full.std))
    step = 1e-4 * np.eye(5)
    differenced = (
        np.asarray(full.std(TESTS[0] + step)) - np.asarray(full.std(TESTS[0] - step))
    ) / 2e-4
    np.testing.assert_allclose(derivative(TESTS[0]), differenced, atol=1e-4)
    assert np.isfinite(derivative(X[0])).all()


@pytest.mark.parametrize("noise", [None, 0.2])
@pytest.mark.slow
def test_intervals_include_the_noise_and_std_does_not(noise):
    rng = np.random.default_rng(1)
    model = fit(X, X[:, 0] + 0.2 * rng.normal(size=60), subspace=None, noise=noise)
    low, high = jax.device_get(model.interval(TESTS))
    fresh = TESTS[:, 0] + 0.2 * rng.normal(size=500)
    assert 0.9 < np.mean((low < fresh) & (fresh < high)) < 0.995
    assert np.median(high - low) / (2 * 1.96) == pytest.approx(0.2, rel=0.35)
    assert np.median(np.asarray(model.std(TESTS))) < 0.15


@pytest.mark.slow
def test_cross_validation_measures_the_true_error(full):
    result = full.cross_validate()
    assert 0.5 < result.error / compute_error(full) < 3
    assert result.coverage > 0.85
    assert len(result.plot().axes) == 1
    few = fit(X[:6], f(X[:6]), domain=BOX, subspace=None).cross_validate("loo")
    without_first = fit(X[1:6], f(X[1:6]), domain=BOX, subspace=None)
    assert few.predicted[0] == pytest.approx(without_first.predict(X[0]))


@pytest.mark.slow
def test_cross_validation_does_not_leak_through_directions_or_repeats():
    x, y = np.tile(X[:30], (2, 1)), np.tile(np.random.default_rng(2).normal(size=30), 2)
    assert fit(x, y, dim=1).cross_validate(3).error > 0.9


@settings(max_examples=4)
@given(st.integers(-9, 9), st.integers(-9, 9))
@pytest.mark.slow
def test_units_do_not_matter(full, input_power, output_power):
    a, b = 10.0**input_power, -(10.0**output_power)
    model = fit(a * (X + 3), b * (f(X) + 100), domain=[(2 * a, 4 * a)] * 5, subspace=None)
    points = a * (TESTS + 3)
    np.testing.assert_allclose(
        np.asarray(model.predict(points)) / b - 100, full.predict(TESTS), atol=0.02
    )
    np.testing.assert_allclose(np.asarray(model.std(points)) / -b, full.std(TESTS), rtol=0.1)


def test_input_as_people_hold_it():
    x, y = np.round(100 * X), np.round(1000 * f(X))
    expected = fit(x, y, subspace=None).predict(x[:3] + 1)
    for held in (x.astype(int), y.astype(np.float32)), (x.tolist(), y[:, None]):
        np.testing.assert_array_equal(fit(*held, subspace=None).predict(x[:3] + 1), expected)
    table = pd.DataFrame(x, columns=list("abcde"))
    model = fit(table, pd.Series(y), subspace=None)
    np.testing.assert_array_equal(model.predict(table[list("edcba")][:3] + 1), expected)
    with pytest.raises(ValueError, match=r"lacks the inputs \['e'\]"):
        model.predict(table[list("abcd")])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (np.vstack([X[:30], X[:30]]), np.tile(f(X[:30]), 2)),
        (np.vstack([X[:30], X[:30] + 1e-12]), np.tile(f(X[:30]), 2)),
        (X, np.full(60, 7.0)),
        (X, np.zeros(60)),
        (X * [1, 1, 0, 1, 1] + 2, X[:, 0] ** 2),
        (X[:1], [3.0]),
        (X[:2], [3.0, 3.0]),
    ],
    ids=["repeats", "near repeats", "constant", "zero", "constant input", "one row", "two rows"],
)
@pytest.mark.slow
def test_degenerate_data(x, y):
    model = fit(x, y)
    np.testing.assert_allclose(model.predict(x), y, atol=0.02)
    deviations = np.asarray(model.std(np.vstack([x, TESTS])))
    assert np.isfinite(deviations).all()
    assert (deviations >= 0).all()


@pytest.mark.slow
def test_a_few_outputs_are_learned_separately(full):
    model = fit(X, np.column_stack([f(X), 1e6 * X[:, 1]]), domain=BOX, subspace=None)
    np.testing.assert_allclose(
        np.asarray(model.predict(TESTS))[:, 0], full.predict(TESTS), atol=1e-9
    )
    np.testing.assert_allclose(np.asarray(model.predict(X[0]))[1], 1e6 * X[0, 1], rtol=1e-6)
    assert model.std(TESTS).shape == model.interval(TESTS)[0].shape == (500, 2)


@pytest.mark.slow
def test_many_outputs_go_through_a_reduced_basis():
    def field(x):
        grid = np.linspace(0, 3, 200)
        return np.outer(np.sin(2 * x[:, 0]), np.sin(grid)) + np.outer(x[:, 1] ** 2, np.cos(grid))

    model = fit(X, field(X), subspace=None)
    assert len(model.components) == 2
    assert compute_error(model, field(TESTS)).max() < 0.01
    low, high = jax.device_get(model.interval(TESTS))
    assert np.mean((low <= field(TESTS)) & (field(TESTS) <= high)) > 0.88


@pytest.mark.slow
def test_large_data_are_tuned_on_a_subset_and_conditioned_on_all(monkeypatch):
    monkeypatch.setattr(model_selection, "REFINEMENT", REFINEMENT._replace(row_count=40))
    monkeypatch.setattr(model_selection, "MULTI_START", MULTI_START._replace(row_count=20))
    monkeypatch.setattr(model_selection, "MAX_ENSEMBLE_ROWS", 40)
    model = fit(X, f(X), subspace=None, noise=0)
    np.testing.assert_allclose(model.predict(X), f(X), atol=1e-5)
    (part,) = model.components[0].members
    staged = condition_large_gp(part.process.model, part.data).solution
    whole = gp.condition_gp(part.process.model, part.data).solution
    np.testing.assert_allclose(staged.weights, whole.weights, rtol=1e-5)
    # For the very last row, all earlier rows are all other rows. Its deviation omits the trend's.
    assert predict_last_rows(part).std[-1] == pytest.approx(predict_held_out(part).std[-1], rel=0.2)


@pytest.mark.slow
def test_a_stale_previous_model_is_not_followed(learned):
    other = np.sin(2 * X[:, 0]) + X[:, 1] ** 2 + X[:, 2] * X[:, 3]
    fresh, continued = fit(X, other, domain=BOX), fit(X, other, domain=BOX, previous=learned)
    np.testing.assert_array_equal(continued.predict(TESTS), fresh.predict(TESTS))
    assert compute_error(fit(X, 2 * f(X), domain=BOX, previous=learned), 2 * f(TESTS)) < 5e-3


@pytest.mark.slow
def test_a_users_kernel_and_objective_are_fitted_and_saved(tmp_path):
    kernel = tinygp.kernels.ExpSquared() + 0.01 * tinygp.kernels.Matern32()
    model = fit(X, f(X), subspace=None, kernel=kernel, objective="cross_validation")
    assert compute_error(model) < 0.3
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(jaxsurr.load(tmp_path / "model").predict(X), model.predict(X))


@pytest.mark.slow
def test_save_and_load(model_with_gradients, tmp_path):
    model_with_gradients.save(tmp_path / "model")
    loaded = jaxsurr.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict(TESTS), model_with_gradients.predict(TESTS))
    np.testing.assert_array_equal(
        loaded.subspace.directions, model_with_gradients.subspace.directions
    )
    assert repr(loaded) == repr(model_with_gradients)


@pytest.mark.slow
def test_a_file_of_format_1_still_loads():
    model = jaxsurr.load(Path(__file__).parent / "fixtures" / "surrogate-1.npz")
    assert model.predict({"b": 0.5, "a": 0.25}) == pytest.approx(np.sin(0.25 + 2 * 0.5), abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.ones(59)}, "x has 60 rows"),
        ({"y": np.full(60, np.nan)}, "y must be finite"),
        ({"x": np.where(X > 0.9, np.inf, X)}, "x must be finite"),
        ({"x": np.empty((0, 5)), "y": []}, "at least one row"),
        ({"x": np.zeros((30_000, 1)), "y": np.zeros(30_000)}, "at most 20,480"),
        ({"gradients": X.T}, r"gradients must have shape \(60, 5\)"),
        ({"domain": BOX[:4]}, "x must have shape"),
        ({"subspace": "linear"}, "subspace"),
        ({"subspace": None, "dim": 2}, "dim counts"),
        ({"dim": 6}, "dim must be at most"),
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"objective": "loo"}, "objective must be one of"),
        ({"noise": -1}, "noise must be"),
        ({"previous": "model"}, "previous must be"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**{"x": X, "y": f(X), **arguments})


def test_bad_queries_are_named(full):
    with pytest.raises(ValueError, match="x must have shape"):
        full.predict(np.ones((3, 4)))
    with pytest.raises(ValueError, match="x must have shape"):
        jax.jit(full.predict)(jnp.ones(4))
    with pytest.raises(ValueError, match="level"):
        full.interval(X, 95)
    with pytest.raises(ValueError, match="folds"):
        full.cross_validate(1)
