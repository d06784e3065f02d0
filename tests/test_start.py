"""`start` and `start_scale`: the initial design and the first region are local."""

import numpy as np
import pytest
from likelihoods import BOX, COV, MEAN, assert_solved, gaussian, infer
from scipy import stats

import jaxsurr

pytestmark = pytest.mark.slow


def ask_initial_design(prior, count=256, **options):
    return jaxsurr.Learner(prior, num_initial=count + 1, **options).ask(count + 1)[1:]


@pytest.mark.parametrize(
    ("start_scale", "expected"),
    [
        (None, 0.12 * np.eye(2)),
        (0.5, 0.25 * np.eye(2)),
        ([[0.5], [0.1]], np.diag([0.25, 0.01])),
        ({"x1": 0.1, "x0": 0.5}, np.diag([0.25, 0.01])),
        (COV, COV),
    ],
)
def test_initial_design_has_the_covariance_of_start_scale(start_scale, expected):
    x = ask_initial_design(BOX, start=MEAN, start_scale=start_scale)
    whitened = (x - MEAN) @ np.linalg.inv(np.linalg.cholesky(expected)).T
    np.testing.assert_allclose(whitened.T @ whitened / len(x), np.eye(2), atol=0.05)


def test_start_scale_is_in_the_users_units_under_any_prior():
    prior = {"fixed": 3.0, "rate": stats.lognorm(2), "mass": stats.norm(0, 100)}
    x = ask_initial_design(prior, start=[3, 5, 20], start_scale=[0, 0.05, 2])
    np.testing.assert_allclose(x.mean(0), [3, 5, 20], rtol=0.01)
    np.testing.assert_allclose(x.std(0), [0, 0.05, 2], rtol=0.05)


def test_initial_design_respects_bounds_and_log_prior():
    def log_prior(x):
        return 0.0 if x[1] > 0 else -np.inf

    x = ask_initial_design(BOX, 16, start=[6, 0.1], start_scale=[1e3, 1], log_prior=log_prior)
    assert (np.abs(x) < 6).all() and (x[:, 1] > 0).all()


def test_start_leads_to_a_peak_that_is_tiny_in_the_prior():
    def log_likelihood(x):
        return np.logaddexp(gaussian(x), -30.0)  # Constant over nearly all of the prior.

    posterior = infer(log_likelihood, [(-600, 600)] * 2, start=MEAN + 0.5, start_scale=1)
    # The plateau rules out an exact fit, so the error is that of the stopping rule.
    assert_solved(posterior, log_evidence=-2 * np.log(1200), kl=0.033, error=0.1)


def test_wrong_start_and_scale_give_the_same_posterior():
    assert_solved(infer(gaussian, start=[-5, 5], start_scale=0.01))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start_scale": 1}, "needs start="),
        ({"start": MEAN, "start_scale": [1, 0]}, "positive widths"),
        ({"start": MEAN, "start_scale": [1, np.nan]}, "start_scale"),
        ({"start": MEAN, "start_scale": [1, 1, 1]}, "2 widths or a covariance"),
        ({"start": MEAN, "start_scale": [[1, 2], [2, 1]]}, "positive definite"),
        ({"start": MEAN, "start_scale": [[1, 0.5], [0, 1]]}, "symmetric"),
    ],
)
def test_invalid_start_scale_raises(options, message):
    with pytest.raises(ValueError, match=message):
        jaxsurr.Learner(BOX, **options)
