"""Joint priors and constraints, through `log_prior=`."""

import jax
import numpy as np
import pytest
from likelihoods import BOX, COV, MEAN, assert_solved, gaussian, infer
from scipy import stats

import jaxsurr


@pytest.mark.slow
def test_constraint_holds_for_every_call_and_draw_and_renormalizes_the_evidence():
    posterior = infer(lambda x: -0.5 * x @ x, log_prior=lambda x: 0.0 if x[0] < x[1] else -np.inf)
    for points in posterior.x, posterior.samples, posterior.sample(3000, seed=1):
        assert (points[:, 0] < points[:, 1]).all()
    mean = np.array([-1, 1]) / np.sqrt(np.pi)  # The order statistics of two normals.
    assert_solved(posterior, mean, np.eye(2) - np.outer(mean, mean), np.log(2 * np.pi / 144))
    assert posterior.log_prob([1.0, 0.0]) == -np.inf
    assert posterior.log_prob([0.0, 1.0]) == pytest.approx(-0.5 - np.log(72), abs=0.03)


@pytest.mark.slow
def test_narrow_unnormalized_joint_prior_is_conjugate():
    prior = stats.multivariate_normal([1, -1], [[0.02, 0.015], [0.015, 0.02]])
    precision = np.linalg.inv(prior.cov)
    posterior = infer(
        gaussian, log_prior=lambda x: 7 - (x - prior.mean) @ precision @ (x - prior.mean) / 2
    )
    cov = np.linalg.inv(precision + np.linalg.inv(COV))
    mean = cov @ (precision @ prior.mean + np.linalg.solve(COV, MEAN))
    assert_solved(
        posterior, mean, cov, stats.multivariate_normal(MEAN, COV + prior.cov).logpdf(prior.mean)
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"log_prior": lambda x: -np.inf}, "leaves too little of the prior"),
        ({"log_prior": lambda x: np.nan}, "finite number or -inf"),
        ({"log_prior": lambda x: x}, "one number"),
        (
            {"log_prior": lambda x: 0 if x[0] > 0 else -np.inf, "start": [-1, 0]},
            "-inf at the start",
        ),
    ],
)
def test_bad_log_prior_is_refused_before_any_call(options, message):
    with pytest.raises(ValueError, match=message):
        jaxsurr.Learner(BOX, **options)


@pytest.mark.slow
def test_log_prob_includes_the_prior_on_the_host_and_under_jit():
    prior = [stats.norm(0, 2), (-6, 6)]
    posterior, x = infer(gaussian, prior), np.array([[0.3, -0.8], [0.3, 6.5]])
    expected = [gaussian(x[0]) + prior[0].logpdf(0.3) - np.log(12), -np.inf]
    np.testing.assert_allclose(posterior.log_prob(x), expected, atol=0.01)
    np.testing.assert_allclose(jax.jit(posterior.log_prob)(x), expected, atol=0.01)
    gradient = jax.grad(posterior.surrogate.predict)({"x0": 0.3, "x1": -0.8})
    np.testing.assert_allclose(
        list(gradient.values()), np.linalg.solve(COV, MEAN - x[0]), atol=0.01
    )
    assert jax.jit(lambda shift: shift + posterior.surrogate(x[0]))(0.0) == posterior.surrogate(
        x[0]
    )
