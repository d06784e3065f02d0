"""Learned powers of positive inputs, which straighten curved ridges."""

import numpy as np
import pytest
from likelihoods import infer
from scipy import special, stats

from jaxsurr.gp import make_hyperparameter
from jaxsurr.inference.models.transforms import PowerTransform, SinhArcsinhTransform


@pytest.mark.parametrize("sign", [1, -1])
def test_transform_is_box_cox_with_unit_slope_at_the_mean(sign):
    exponents, mean = np.array([-1.0, 0.0, 0.5, 1.0]), sign * 3.0
    x = sign * np.random.default_rng(0).uniform(0.1, 10, (20, 1))
    transform = PowerTransform(np.full(4, mean), make_hyperparameter(exponents, 0))
    expected = mean * special.boxcox(x / mean, exponents)
    np.testing.assert_allclose(transform(x - mean), expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_warp_is_invertible(seed):
    rng = np.random.default_rng(seed)
    exponents, skew, log_tail = (
        make_hyperparameter(each, 0) for each in rng.normal(0, 0.7, (3, 4))
    )
    mean, u = rng.uniform(-1, 1, 4), rng.uniform(-1, 1, (50, 4))
    power = PowerTransform(mean + np.array([1.1, 5, -1.1, 1e6]), exponents)
    transform = SinhArcsinhTransform(
        mean, np.full(4, 0.1), None, skew, log_tail, *[None] * 3, power
    )
    np.testing.assert_allclose(transform.unwarp(transform.warp(u)), u, atol=1e-7)


@pytest.mark.slow
def test_thin_hyperbolic_ridge_is_solved_in_few_calls():
    mean, covariance = np.log([2.0, 3.0]), 0.04 * np.array([[1, -0.999], [-0.999, 1]])

    def log_likelihood(x):
        return stats.multivariate_normal.logpdf(np.log(x), mean, covariance) - np.log(x).sum()

    posterior = infer(log_likelihood, [(0.5, 10)] * 2, max_calls=70)
    whitened = (np.log(posterior.samples) - mean) @ np.linalg.inv(np.linalg.cholesky(covariance)).T
    assert posterior.converged, posterior.message
    assert len(posterior.surrogate.modes) == 1
    np.testing.assert_allclose(whitened.T @ whitened / len(whitened), np.eye(2), atol=0.15)
    assert posterior.log_evidence == pytest.approx(-2 * np.log(9.5), abs=0.05)
