import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from likelihoods import COV, MEAN, assert_solved, gaussian, gaussian_gradient, infer
from scipy import stats

import jaxsurr
from jaxsurr.inference.models.subspace import InformedSubspace

pytestmark = pytest.mark.slow


def jax_gaussian(x):
    return jax.scipy.stats.multivariate_normal.logpdf(x, MEAN, COV)


def test_jax_likelihood_needs_fewer_calls():
    posterior = infer(jax_gaussian)
    assert_solved(posterior)
    assert posterior.num_calls < infer(jax_gaussian, gradient=False).num_calls


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda g: 0 * g,
        lambda g: 1.5 * g,
        lambda g: g * [1, 0],
        lambda g: g * [1, -1],
        lambda g: g * np.nan,
    ],
    ids=["zero", "scaled", "one missing", "one reversed", "NaN"],
)
def test_bad_gradients_are_reported_once_and_do_no_harm(corrupt):
    with pytest.warns(jaxsurr.GradientWarning) as caught:
        posterior = infer(
            lambda x: (gaussian(x), corrupt(gaussian_gradient(x))), gradient="returned"
        )
    assert len(caught) == 1
    assert_solved(posterior)


def test_table_look_up_is_noticed():
    with pytest.warns(jaxsurr.GradientWarning):
        posterior = infer(lambda x: jax_gaussian(jnp.array([x[0], jnp.round(x[1], 2)])))
    assert_solved(posterior)


def test_zero_gradients_of_a_constant_are_right():
    posterior = infer(lambda x: (1.0, np.zeros(2)), [(0, 1)] * 2, gradient="returned")
    assert_solved(posterior, [0.5, 0.5], np.eye(2) / 12, 1.0)


def test_many_inputs_are_reduced_to_the_informed_directions():
    dim, observed, noise = 60, np.array([1.0, -0.5]), 0.2
    basis = np.linalg.qr(np.random.default_rng(0).normal(size=(dim, 3)))[0]
    informed = basis[:, :2]

    def log_likelihood(x):
        residual = (observed - x @ informed) / noise
        return stats.norm.logpdf(residual).sum(), informed @ residual / noise

    posterior = infer(log_likelihood, [stats.norm()] * dim, gradient="returned")
    assert posterior.converged
    assert posterior.num_calls < 30
    projected, shrink = posterior.samples @ basis, 1 / (1 + noise**2)
    np.testing.assert_allclose(projected.mean(0), [*(observed * shrink), 0], atol=0.06)
    np.testing.assert_allclose(projected.var(0), [1 - shrink, 1 - shrink, 1], rtol=0.1)
    exact = (stats.norm.logpdf(observed, 0, shrink**-0.5) + np.log(noise)).sum()
    assert posterior.log_evidence == pytest.approx(exact, abs=0.05)
    leading = posterior.subspace.eigenvectors[:, :2]
    np.testing.assert_allclose(leading @ leading.T, informed @ informed.T, atol=1e-8)
    draw = posterior.samples[0]
    assert posterior.surrogate(draw) == pytest.approx(log_likelihood(draw)[0], abs=0.01)


def test_sum_of_many_uniform_inputs_beside_one_at_its_bound():
    total, bound = stats.norm(24.5, 0.4), stats.norm(1, 0.1)

    def log_likelihood(x):
        gradient = np.full(41, (total.mean() - x[1:].sum()) / total.var())
        gradient[0] = (bound.mean() - x[0]) / bound.var()
        return total.logpdf(x[1:].sum()) + bound.logpdf(x[0]), gradient

    posterior = infer(log_likelihood, [(0, 1)] * 41, gradient="returned", max_calls=60)
    sums = np.linspace(22, 27, 200)
    density = stats.irwinhall(40).pdf(sums) * total.pdf(sums)
    assert posterior.converged
    assert posterior.log_evidence == pytest.approx(
        np.log(np.trapezoid(density, sums) / 2), abs=0.05
    )
    drawn = posterior.samples[:, 1:].sum(1)
    assert drawn.mean() == pytest.approx(np.average(sums, weights=density), abs=0.04)
    assert stats.kstest(1 - posterior.samples[:, 0], stats.halfnorm(0, 0.1).cdf).statistic < 0.05


@given(st.integers(2, 30), st.floats(-2, 2))
def test_lifted_points_reach_their_coordinates_and_weigh_in_the_true_prior(dim, z):
    uniform = np.ones(dim, bool)
    subspace = InformedSubspace(uniform, np.full((dim, 1), dim**-0.5), is_linear=uniform)
    u, log_weights = subspace.lift(np.full((3000, 1), z), np.random.default_rng(0))
    np.testing.assert_allclose(subspace.project(u), z, atol=1e-8)
    assert np.abs(u).max() <= 1
    weights, spread = np.exp(log_weights), np.sqrt(dim / 12)
    exact = spread * stats.irwinhall(dim).pdf(dim / 2 + spread * z) / stats.norm.pdf(z)
    assert weights.mean() == pytest.approx(exact, rel=0.12)


def test_coordinates_beyond_the_box_get_no_weight():
    uniform = np.ones(2, bool)
    subspace = InformedSubspace(uniform, np.full((2, 1), 0.5**0.5), is_linear=uniform)
    u, log_weights = subspace.lift(np.array([[2.5]]), np.random.default_rng(0))
    assert np.abs(u).max() <= 1
    assert np.exp(log_weights) == 0


def test_black_box_with_many_inputs_is_refused_at_its_first_value():
    with pytest.raises(ValueError, match="needs gradients") as raised:
        infer(lambda x: -x @ x, [(-1, 1)] * 50)
    assert len(raised.value.paid_calls.x) == 1
