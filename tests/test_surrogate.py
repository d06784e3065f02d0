"""What a fitted `Surrogate` offers: joint uncertainty, indices, transforms, tables and updates."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from emulator_cases import TEST_POINTS, UNIT_SQUARE, make_sobol_design, measure_model, wave
from scipy import stats

import jaxsurr
from jaxsurr import Categorical, Integer, fit

PLAIN = {"domain": UNIT_SQUARE, "subspace": None, "output_transform": None}  # One GP compiles fast.
X, QUERIES = make_sobol_design(12), TEST_POINTS[:6]


def reload_model(model, directory):
    model.save(directory / "model.npz")
    return jaxsurr.load(directory / "model.npz")


@pytest.fixture(scope="module")
def model():
    return fit(X, wave(X), **PLAIN)


def epidemic(x):
    time = np.linspace(0, 1, 12)
    return 0.3 * np.exp(-((time - 0.2 - 0.6 * x[:, :1]) ** 2) * (8 + 10 * np.sin(3 * x[:, 1:])))


@pytest.fixture(scope="module")
def curve_model():
    x = make_sobol_design(16)
    return fit(x, epidemic(x), domain=UNIT_SQUARE, subspace=None, output_transform="log")


@pytest.mark.slow
def test_samples_have_the_stated_mean_and_covariance(model):
    count, points = 4000, np.vstack([QUERIES[:5], QUERIES[0] + 1e-3])
    covariance, std = np.asarray(model.covariance(points)), np.asarray(model.std(points))
    np.testing.assert_allclose(np.diag(covariance), std**2)
    assert covariance[0, 5] / (std[0] * std[5]) > 0.99
    assert np.linalg.eigvalsh(covariance).min() > -1e-12
    draws = np.asarray(model.sample(points, count, seed=1))
    tolerance = 4.5 * np.sqrt(2 / count)
    np.testing.assert_allclose((draws.mean(0) - model.predict(points)) / std, 0, atol=tolerance)
    np.testing.assert_allclose(
        (np.cov(draws.T) - covariance) / np.outer(std, std), 0, atol=tolerance
    )
    assert not np.allclose(draws, model.sample(points, count, seed=2))


@pytest.mark.slow
def test_samples_work_under_jit_and_grad(model):
    def draw(model, x):
        return model.sample(x, 4000, seed=4)[0].sum()

    value, gradient = jax.jit(jax.value_and_grad(draw, argnums=1))(model, QUERIES)
    assert value == pytest.approx(float(draw(model, QUERIES)))
    step = 1e-5 * np.random.default_rng(0).normal(size=QUERIES.shape)
    change = (draw(model, QUERIES + step) - draw(model, QUERIES - step)) / 2
    assert np.sum(gradient * step) == pytest.approx(float(change), rel=1e-3)


@pytest.mark.slow
def test_a_log_transform_keeps_every_output_positive(curve_model, tmp_path):
    assert np.min(curve_model.interval(TEST_POINTS)[0]) > 0
    error, coverage = measure_model(curve_model, TEST_POINTS, epidemic(TEST_POINTS))
    assert error < 0.1
    assert coverage > 0.85
    loaded = reload_model(curve_model, tmp_path)
    np.testing.assert_array_equal(loaded.interval(TEST_POINTS), curve_model.interval(TEST_POINTS))
    np.testing.assert_array_equal(loaded.error, curve_model.error)


@pytest.mark.slow
def test_outputs_are_sampled_jointly(curve_model):
    covariance = np.asarray(curve_model.covariance(QUERIES[0]))
    draws = np.asarray(curve_model.sample(QUERIES[:1], 4000))
    assert (covariance.shape, draws.shape) == ((12, 12), (4000, 1, 12))
    std = np.sqrt(np.diag(covariance))
    np.testing.assert_allclose(draws[:, 0].std(axis=0), std, rtol=0.1)
    np.testing.assert_allclose(
        np.corrcoef(draws[:, 0].T), covariance / np.outer(std, std), atol=0.1
    )
    assert covariance[0, 1] / (std[0] * std[1]) > 0.9


def test_std_includes_what_the_output_basis_leaves_out():
    x = make_sobol_design(40)
    y = np.outer(x[:, 0], np.ones(30)) + 0.1 * np.random.default_rng(0).normal(size=(40, 30))
    model = fit(x, y, **PLAIN)
    assert len(model.components) < 10
    assert np.median(model.std(x)) == pytest.approx(0.1, rel=0.25)


@pytest.mark.slow
def test_sobol_indices_match_the_closed_form():
    x = 2 * make_sobol_design(32) - 1
    y = x[:, 0] + 2 * x[:, 0] * x[:, 1]  # The terms have variances 1/3 and 4/9.
    indices = fit(x, y, **{**PLAIN, "domain": {"$a": (-1, 1), "b": (-1, 1)}}).sobol_indices(
        level=0.999
    )
    for found, intervals, expected in (
        (indices.first_order, indices.first_order_interval, {"$a": 3 / 7, "b": 0}),
        (indices.total, indices.total_interval, {"$a": 1, "b": 4 / 7}),
    ):
        assert found == pytest.approx(expected, abs=0.01)
        assert all(low <= expected[name] <= high for name, (low, high) in intervals.items())
    figure = indices.plot()
    figure.draw_without_rendering()
    assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == ["$a", "b"]


@pytest.mark.slow
def test_sobol_intervals_include_the_error_of_the_emulator(model):
    low, high = model.sobol_indices().total_interval["x0"]
    assert high - low > 0.05  # The sampling error alone is below 0.005.
    correlated = stats.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]])
    with pytest.raises(ValueError, match="independent inputs"):
        fit(X, X[:, 0], domain=[correlated]).sobol_indices()


@pytest.mark.slow
def test_a_low_fidelity_helps_if_it_is_related_and_does_no_harm_otherwise(model, tmp_path):
    x_low = make_sobol_design(64, seed=1)
    y_low = 0.5 * wave(x_low) - x_low[:, 0]
    joint = fit(X, wave(X), low_fidelity=(x_low, y_low), **PLAIN)
    alone = measure_model(model, TEST_POINTS, wave(TEST_POINTS))[0]
    error, coverage = measure_model(joint, TEST_POINTS, wave(TEST_POINTS))
    assert error < alone / 20
    assert coverage > 0.85
    loaded = reload_model(joint, tmp_path)
    np.testing.assert_array_equal(loaded.predict(TEST_POINTS), joint.predict(TEST_POINTS))
    useless = fit(X, wave(X), low_fidelity=(x_low, np.sin(20 * x_low.prod(axis=1))), **PLAIN)
    assert measure_model(useless, TEST_POINTS, wave(TEST_POINTS))[0] < 1.1 * alone


@pytest.mark.slow
def test_a_text_column_is_a_categorical_input(tmp_path):
    def function(table):
        return np.sin(3 * table["load"]) * table["material"].map(
            {"steel": 1, "alloy": -2, "wood": 0.5}
        )

    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "material": np.tile(["steel", "alloy", "wood"], 20),
            "load": rng.random(60),
            "plies": rng.integers(1, 9, 60),
        }
    )
    model = reload_model(fit(table[:48], function(table[:48]), subspace=None), tmp_path)
    expected = function(table[48:]).to_numpy()
    for held in table[48:], table[48:].astype({"material": "category"}), table[48:].to_numpy():
        np.testing.assert_allclose(model.predict(held), expected, atol=0.02)
    assert model.x[0, 0] == "steel"
    gradient = jax.grad(lambda load: model.predict({"material": "alloy", "load": load, "plies": 3}))
    assert jax.jit(gradient)(0.3) == pytest.approx(-6 * np.cos(0.9), rel=0.05)
    with pytest.raises(ValueError, match=r"x\['material'\] must be one of .* not 'glass'"):
        model.predict(["glass", 0.5, 2])


def test_failed_runs_are_left_out_and_output_names_are_kept(tmp_path):
    y = pd.DataFrame({"lift": X[:, 0], "drag": X[:, 1]}, dtype="Float64")
    y.loc[[2, 5], "drag"] = None
    with pytest.warns(UserWarning, match="2 failed run") as caught:
        model = reload_model(fit(X, y, **PLAIN), tmp_path)
    assert len(caught) == 1
    assert model.output_names == ("lift", "drag")
    np.testing.assert_array_equal([failure.x for failure in model.failures], X[[2, 5]])
    updated = model.update(QUERIES, {"drag": QUERIES[:, 1], "lift": QUERIES[:, 0]})
    np.testing.assert_array_equal(updated.y[10:], QUERIES)
    assert len(updated.failures) == 2


def test_update_equals_a_fit_to_all_rows(model):
    x = make_sobol_design(24)
    updated = model.update(x[12:], wave(x[12:]))
    expected = fit(x, wave(x), **PLAIN)
    np.testing.assert_array_equal(updated.predict(TEST_POINTS), expected.predict(TEST_POINTS))
    assert (len(model.x), len(updated.x)) == (12, 24)
    with pytest.raises(ValueError, match="y must have 1 output"):
        model.update(x, x)


def test_a_model_can_be_pickled(model):
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_array_equal(copy.predict(TEST_POINTS), model.predict(TEST_POINTS))


TABLE = pd.DataFrame(X, columns=["a", "b"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"x": TABLE, "y": TABLE["a"].sort_values()}, "the index of y differs from that of x"),
        ({"x": TABLE, "gradients": TABLE[::-1]}, "the index of gradients"),
        ({"x": TABLE.assign(b=list("abcdefghijkl"))}, r"x\['b'\] holds 12 distinct labels"),
        ({"x": TABLE.assign(b=["p", None, "q"] * 4)}, r"x\['b'\] holds labels, but also"),
        ({"x": TABLE.assign(b=["p", "q"] * 6), "gradients": X}, "categorical input"),
        ({"domain": [Integer(0, 1), (0, 1)]}, r"x\['x0'\] must be a whole number"),
        ({"y": np.where(X[:, 0] > 0.5, np.inf, 0)}, "y must be finite"),
        ({"output_transform": "sqrt"}, "output_transform must be one of"),
        ({"y": TABLE.assign(b=0.0), "output_transform": "log"}, "holds 0 in 'b'"),
        ({"output_transform": "log", "noise": 0.1}, "relative noise"),
        ({"low_fidelity": X}, "low_fidelity must be a pair"),
        ({"low_fidelity": (X, X)}, r"low_fidelity\[1\] must have 1 output"),
        ({"low_fidelity": (X[:, :1], X[:, 0])}, r"low_fidelity\[0\] must have shape"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(**{"x": X, "y": X[:, 0], **arguments})


@pytest.mark.parametrize("labels", ["steel", [], ["a", "a"], [np.nan], [[1]], range(65)])
def test_bad_labels_are_named(labels):
    with pytest.raises((ValueError, TypeError), match="labels must"):
        Categorical(labels)


def test_oversized_joint_queries_are_refused(model):
    with pytest.raises(ValueError, match="limit is 8,192"):
        model.covariance(np.zeros((10_000, 2)))
    with pytest.raises(ValueError, match="num_samples"):
        model.sample(QUERIES, 10**9)
