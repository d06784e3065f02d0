"""C_N, its spectrum and its bootstrap against closed forms; finite differences and their guards."""

import doctest
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxsurr
from jaxsurr import ActiveSubspace, active_subspace
from jaxsurr.domain import as_domain
from jaxsurr.evaluation import recovery
from jaxsurr.io import archive
from jaxsurr.io.serialization import deserialize_tree, serialize_tree
from jaxsurr.subspace import active_dimension, api, compute_spectrum, vectorized

C = np.array([0.01, 0.7, 0.02, 0.03, 0.04, 0.05, 0.06, 0.08, 0.09, 0.1])
BOX = [(-1, 1)] * 10
ignores_difference_warning = pytest.mark.filterwarnings("ignore:the function gives no gradient")


class RecordingFunction:
    def __init__(self, function):
        self.function, self.points = function, []

    def __call__(self, x):
        self.points.append(x)
        return self.function(x)


def compute_misalignment(subspace):
    return np.linalg.norm(subspace.eigenvectors[:, 0] - C / np.linalg.norm(C))


@pytest.fixture(scope="module")
def ridge():
    return active_subspace(lambda x: jnp.exp(C @ x), BOX)


def test_the_ridge_has_its_exact_spectrum(ridge):
    exact = C @ C * np.prod(np.sinh(2 * C) / (2 * C))
    assert ridge.eigenvalues[0] == pytest.approx(exact, rel=0.02)
    assert 0 <= ridge.eigenvalues[1] < 1e-14
    assert compute_misalignment(ridge) < 1e-12
    assert (ridge.dim, ridge.num_calls) == (1, 301)
    np.testing.assert_allclose(ridge.values, np.exp(ridge.x @ C))


def test_every_way_of_calling_gives_the_same_subspace(ridge, tmp_path):
    def compute_value_and_gradient(x):
        return np.exp(C @ x), C * np.exp(C @ x)

    with ThreadPoolExecutor(2) as pool:
        threaded = active_subspace(
            compute_value_and_gradient, BOX, gradient="returned", executor=pool
        )
    checkpointed = active_subspace(lambda x: jnp.exp(C @ x), BOX, checkpoint=tmp_path / "calls")
    for other in threaded, checkpointed:
        np.testing.assert_allclose(other.gradients, ridge.gradients, rtol=1e-12)


def test_docstring_example():
    assert doctest.testmod(api) == (0, 3)


def test_timeout_and_disabled_checkpoint_are_accepted(ridge):
    for keywords in {"timeout": 60}, {"checkpoint": False}:
        subspace = active_subspace(lambda x: jnp.exp(C @ x), BOX, 9, **keywords)
        np.testing.assert_allclose(subspace.gradients, ridge.gradients[:9], rtol=1e-12)


@pytest.mark.parametrize(("last_input", "is_cpu"), [((1, 3), False), (stats.gamma(2), True)])
def test_accumulated_matrix_matches_the_gradients_at_the_hosts_design(
    monkeypatch, last_input, is_cpu
):
    monkeypatch.setattr(vectorized, "is_cpu_default", lambda: is_cpu)
    monkeypatch.setattr(vectorized, "MAX_RETAINED_ROWS", 100)
    pair = stats.multivariate_normal([1, 2], [[1, 0.6], [0.6, 4]])
    spec, count = [(-1, 4), stats.norm(0, 2), pair, last_input], 1003

    def compute_log_of_first(x):  # NaN on a fifth of the domain
        return jnp.log(x[0]) + x @ x / 2

    with pytest.warns(UserWarning, match=f"of {count} samples have no finite"):
        subspace = active_subspace(compute_log_of_first, spec, count, seed=3, batch_size=20)
    domain = as_domain(spec, "domain")
    x = domain.denormalise(domain.make_design("sobol", count, 3))
    retained_count, x = np.sum(x[:100, 0] > 0), x[x[:, 0] > 0]
    gradients = domain.normalise_gradients(x, x + np.eye(5)[0] / x[:, :1])
    actual = subspace.eigenvectors * subspace.eigenvalues @ subspace.eigenvectors.T
    np.testing.assert_allclose(actual, gradients.T @ gradients / len(x), rtol=1e-7)
    np.testing.assert_allclose(subspace.x, x[:retained_count], rtol=1e-9)
    np.testing.assert_allclose(subspace.gradients[:, 0], gradients[:retained_count], rtol=1e-8)
    assert subspace.sample_count == len(x)


def test_bootstrap_of_the_retained_rows_has_the_width_of_the_whole_sample(monkeypatch):
    monkeypatch.setattr(vectorized, "MAX_RETAINED_ROWS", 2048)
    count = 2**15
    subspace = active_subspace(lambda x: jnp.array([1.5, 0.5]) @ x**2, [stats.norm()] * 2, count)
    low, high = subspace.bootstrap(400).eigenvalues[0]
    assert len(subspace.gradients) == 2048
    assert low < 9 < high
    assert high - low == pytest.approx(2 * 1.96 * 9 * np.sqrt(2 / count), rel=0.2)


def test_an_expensive_jax_function_keeps_its_calls_when_interrupted(monkeypatch):
    monkeypatch.setattr(api, "_MAX_VECTORIZED_SECONDS", 0.0)
    monkeypatch.setattr(recovery, "MIN_COST_SECONDS", 0.0)
    ask = api._SamplingStrategy.ask

    def ask_until_interrupted(strategy, count):
        if len(strategy.log) == 20:
            raise KeyboardInterrupt
        return ask(strategy, count)

    monkeypatch.setattr(api._SamplingStrategy, "ask", ask_until_interrupted)
    with pytest.raises(KeyboardInterrupt) as caught:
        active_subspace(lambda x: jnp.exp(C @ x), BOX)
    assert caught.value.paid_calls.gradients.shape == (20, 10)


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_smallest_sample_counts_match_a_larger_run(ridge, count):
    subspace = active_subspace(lambda x: jnp.exp(C @ x), BOX, count)
    np.testing.assert_allclose(subspace.gradients, ridge.gradients[:count], rtol=1e-12)
    assert subspace.num_calls == count + 1


def test_a_product_has_three_directions():
    assert active_subspace(lambda x: x[1] * x[2] * jnp.exp(C @ x), BOX, 64).dim == 3


@given(st.integers(1, 12), st.integers(1, 6), st.integers(0, 99))
def test_spectrum_matches_the_svd_of_weighted_rows(rows, dim, seed):
    rng = np.random.default_rng(seed)
    gradients, repeats = rng.normal(size=(rows, dim)), rng.integers(1, 4, rows)
    values, vectors = compute_spectrum(gradients, repeats)
    singular = np.linalg.svd(np.repeat(gradients, repeats, axis=0), compute_uv=False)
    np.testing.assert_allclose(
        values[: len(singular)], singular[:dim] ** 2 / repeats.sum(), atol=1e-12
    )
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(dim), atol=1e-12)
    assert (values >= 0).all()
    assert (vectors.max(axis=0) >= -vectors.min(axis=0)).all()


@pytest.mark.parametrize(
    ("eigenvalues", "rows", "dim"),
    [
        ([1, 0.5, 1e-3, 1e-3, 1e-3], None, 2),
        ([1, 1, 1], None, 3),
        ([1, 1e-5, 0], None, 1),
        ([1, 0.01, 0.005, 0], 3, 1),
        ([0, 0], None, 1),
    ],
)
def test_active_dimension(eigenvalues, rows, dim):
    assert active_dimension(np.array(eigenvalues, float), rows) == dim


def test_units_names_and_distributions_are_normalised_away():
    domain = {"a$": (0, 4), "b": stats.norm(1, 3), "c": stats.lognorm(0.5)}
    subspace = active_subspace(lambda x: x[0] + x[1] + jnp.log(x[2]), domain, 16)
    assert subspace.activity_scores == pytest.approx({"a$": 4, "b": 9, "c": 0.25}, rel=1e-5)
    table = pd.DataFrame({"c": 1 / subspace.x[:, 2], "b": 1, "a$": 1})
    from_table = ActiveSubspace.from_gradients(table, domain, x=subspace.x)
    np.testing.assert_allclose(from_table.eigenvalues, subspace.eigenvalues, atol=1e-9)
    with pytest.raises(ValueError, match="x is needed"):
        ActiveSubspace.from_gradients(table, domain)


@given(st.integers(0, 99), st.booleans())
def test_lift_inverts_project_inside_the_domain(seed, all_normal):
    rng = np.random.default_rng(seed)
    domain = as_domain([(0, 1), (-5, 3), (2, 4), (0, 1e6)], "domain")
    subspace = ActiveSubspace(*compute_spectrum(rng.normal(size=(9, 4))), 2, domain, all_normal)
    coordinates = subspace.project(domain.denormalise(rng.choice([-0.97, 0.97], (3, 4))))
    lifted = subspace.lift(coordinates)
    assert domain.contains(lifted).all()
    np.testing.assert_allclose(subspace.project(lifted), coordinates, atol=1e-5)


def test_lift_refuses_coordinates_outside_the_domain(ridge):
    assert ridge.lift([0.3]).shape == (10,)
    with pytest.raises(ValueError, match="no point inside"):
        ridge.lift([5.0])


def test_bootstrap_has_the_spread_of_a_gaussian_sample():
    stds, rows = np.array([3, 1, 1, 0.1]), 2000
    gradients = stds * np.random.default_rng(0).normal(size=(rows, 4))
    result = ActiveSubspace.from_gradients(gradients).bootstrap(400)
    low, high = result.eigenvalues[0]
    assert low < 9 < high
    assert high - low == pytest.approx(2 * 1.96 * 9 * np.sqrt(2 / rows), rel=0.2)
    assert result.distances[0, 1] < 0.05
    assert result.distances[1, 1] > 0.3  # a tie between eigenvalues leaves that span open


def test_a_subspace_is_saved_and_plotted(ridge, tmp_path):
    archive.write_archive(tmp_path / "file", "subspace", serialize_tree(ridge))
    loaded = deserialize_tree(archive.read_archive(tmp_path / "file")[1])
    np.testing.assert_array_equal(loaded.project(ridge.x), ridge.project(ridge.x))
    assert len(loaded.plot().axes) == 3
    assert len(loaded.with_dim(2).plot().axes) == 4  # with a colour bar


def test_finite_differences_announce_their_cost_and_keep_to_the_budget():
    f = RecordingFunction(lambda x: np.exp(C @ x))
    with pytest.warns(UserWarning, match="will take 95 calls for 8 samples"):
        subspace = active_subspace(f, BOX, max_calls=100)
    assert subspace.num_calls == len(f.points) == 95
    assert np.abs(f.points).max() <= 1
    assert compute_misalignment(subspace) < 1e-6


def test_too_small_a_budget_is_refused_before_any_call():
    f = RecordingFunction(np.sum)
    with pytest.raises(ValueError, match="max_calls=12 is too few"):
        active_subspace(f, BOX, max_calls=12, gradient=False)
    assert not f.points


@ignores_difference_warning
def test_the_step_adapts_to_single_precision():
    assert (
        compute_misalignment(active_subspace(lambda x: np.float32(np.exp(C @ x)), BOX, 20)) < 1e-3
    )


@ignores_difference_warning
@pytest.mark.parametrize(
    "corrupt", [lambda y, rng: y + 0.02 * rng.normal(), lambda y, _: y.round(1)]
)
def test_noise_that_dominates_is_noticed_after_a_few_calls(corrupt):
    rng = np.random.default_rng(0)
    with pytest.raises(jaxsurr.EvaluationError, match="jaxsurr.fit") as caught:
        active_subspace(lambda x: corrupt(np.exp(C @ x), rng), BOX)
    assert len(caught.value.paid_calls.x) < 20


@ignores_difference_warning
@pytest.mark.filterwarnings("ignore:.*no finite gradient")
def test_failed_neighbours_are_tried_again():
    rng = np.random.default_rng(0)
    subspace = active_subspace(lambda x: None if rng.random() < 0.1 else np.exp(C @ x), BOX, 20)
    assert len(subspace.failures) > 10
    assert len(subspace.x) >= 15
    assert compute_misalignment(subspace) < 1e-5


def test_points_where_a_jax_function_fails_are_reported():
    with pytest.warns(UserWarning, match="no finite gradient"):
        subspace = active_subspace(lambda x: jnp.sqrt(x[0] + 0.5), [(-1, 1)] * 2, 32)
    assert (len(subspace.failures), len(subspace.x)) == (8, 24)


@ignores_difference_warning
def test_an_interrupted_run_resumes(tmp_path):
    def interrupted(x):
        if len(first.points) == 40 and not second.points:
            raise KeyboardInterrupt
        return np.exp(C @ x)

    first, second = RecordingFunction(interrupted), RecordingFunction(interrupted)
    with pytest.raises(KeyboardInterrupt):
        active_subspace(first, BOX, 8, checkpoint=tmp_path / "calls")
    resumed = active_subspace(second, BOX, 8, checkpoint=tmp_path / "calls")
    assert len(second.points) == 95 - 39 + 1  # what was left, and the check of the function
    uninterrupted = active_subspace(second, BOX, 8)
    np.testing.assert_array_equal(resumed.gradients, uninterrupted.gradients)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: active_subspace(np.sum, BOX, num_samples=0), "num_samples"),
        (lambda: active_subspace(np.sum, BOX, num_samples=2**31), "num_samples"),
        (lambda: active_subspace(np.sum, BOX, timeout=0), "timeout"),
        (lambda: active_subspace(lambda x: x, BOX), "one number"),
        (lambda: ActiveSubspace.from_gradients(np.ones((5, 3)), BOX), "gradients must have shape"),
        (lambda: ActiveSubspace.from_gradients([[1, np.nan]]), "gradients must be finite"),
        (lambda: ActiveSubspace.from_gradients(np.ones((5, 3)), dim=4), "dim must be at most"),
        (lambda: ActiveSubspace.from_gradients(np.ones((5, 3))).bootstrap(level=95), "level"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
