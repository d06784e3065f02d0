"""Posteriors with closed forms, under the defaults."""

import numpy as np
import numpyro.distributions as dist
import pytest
from likelihoods import (
    BOX,
    COV,
    MEAN,
    assert_evidence,
    assert_mode_weight,
    assert_solved,
    gaussian,
    infer,
)
from scipy import special, stats

import jaxsurr

UNIT_SQUARE = [(0, 1), (0, 1)]
TRIANGLE = np.full(2, 1 / 3), np.array([[2, -1], [-1, 2]]) / 36, np.log(0.5)


def test_gaussian_takes_few_calls_and_has_mixed_chains():
    calls = []
    posterior = infer(lambda x: calls.append(x) or gaussian(x))
    assert_solved(posterior)
    assert posterior.num_calls == len(calls) <= 21
    assert posterior.samples.shape == (4000, 2)
    assert (posterior.r_hat < 1.01).all()
    assert (posterior.ess > 2000).all()
    assert posterior.divergences == 0
    assert posterior.history[-1].num_calls == posterior.num_calls
    np.testing.assert_allclose(posterior.history[-1].mean, MEAN, atol=0.1)


@pytest.mark.slow
def test_same_seed_gives_same_draws():
    first, second, other = (infer(gaussian, seed=seed).samples for seed in (3, 3, 4))
    np.testing.assert_array_equal(first, second)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize("outside", [-np.inf, -1e30, -1e4])
@pytest.mark.slow
def test_triangle(outside):
    posterior = infer(lambda x: 0.0 if x.sum() < 1 else outside, UNIT_SQUARE)
    assert_solved(posterior, *TRIANGLE)
    assert (posterior.samples.sum(1) > 1.05).mean() < 0.005
    assert posterior.surrogate.predict([0.8, 0.8]) == -np.inf


@pytest.mark.slow
def test_penalty_discontinuity_becomes_a_boundary():
    def log_likelihood(x):
        return -0.5 * x @ x - (1e4 * (1 + x[0]) if x[0] > 0 else 0)

    mean, cov = [-np.sqrt(2 / np.pi), 0], np.diag([1 - 2 / np.pi, 1])
    assert_solved(infer(log_likelihood), mean, cov, np.log(np.pi / 144))


@pytest.mark.parametrize("width", [1e-2, 1e-4])
@pytest.mark.slow
def test_narrow_peak(width):
    peak = stats.multivariate_normal([3.3, -7.1], width**2)
    assert_solved(infer(peak.logpdf, [(-10, 10)] * 2), peak.mean, peak.cov, -np.log(400))


@pytest.mark.slow
def test_units_and_an_added_constant_do_not_matter():
    units = np.array([1e-9, 1e6])
    posterior = infer(lambda x: gaussian(x / units) + 1e6, np.array(BOX) * units[:, None])
    assert_solved(posterior, MEAN * units, COV * np.outer(units, units), 1e6 - np.log(144))


@pytest.mark.slow
def test_one_input_with_its_peak_on_an_integer_bound():
    posterior = infer(lambda x: stats.norm.logpdf(x), [(0, 5)])
    assert posterior.converged
    assert stats.kstest(posterior.samples[:, 0], stats.truncnorm(0, 5).cdf).statistic < 0.03
    assert posterior.log_evidence == pytest.approx(np.log(0.1), abs=0.02)


@pytest.mark.slow
def test_constant_likelihood_gives_the_prior():
    assert_solved(infer(lambda x: -3, UNIT_SQUARE), [0.5, 0.5], np.eye(2) / 12, -3)


@pytest.mark.parametrize("value", [-np.inf, -1e30])
def test_zero_likelihood_everywhere_is_an_error(value):
    with pytest.raises(ValueError, match=r"-inf.* at all 256 points") as raised:
        infer(lambda x: value)
    assert len(raised.value.paid_calls.x) == 256


@pytest.mark.slow
def test_start_finds_a_support_that_the_design_would_miss():
    def log_likelihood(x):
        offset = (x - 2) / 0.02
        return -0.5 * offset @ offset if np.abs(offset).max() < 6 else -np.inf

    posterior = infer(log_likelihood, start=[2.01, 1.99])
    np.testing.assert_array_equal(posterior.x[0], [2.01, 1.99])
    assert_solved(posterior, [2, 2], 4e-4 * np.eye(2), np.log(2 * np.pi * 4e-4 / 144), 0.03, 0.1)


@pytest.mark.slow
def test_modes_of_different_widths_get_their_weights():
    laws = stats.multivariate_normal([-3, -2], 0.3), stats.multivariate_normal([3, 2], 0.05)
    posterior = infer(lambda x: special.logsumexp([law.logpdf(x) for law in laws], b=[0.7, 0.3]))
    assert_evidence(posterior, -np.log(144))
    assert_mode_weight(posterior, posterior.samples[:, 0] > 0, 0.3)


@pytest.mark.slow
def test_curved_ridge_converges_although_its_arms_look_like_modes():
    posterior = infer(
        lambda x: -((x[1] - x[0] ** 2) ** 2) - (1 - x[0]) ** 2 / 100, [(-5, 5)] * 2, max_calls=35
    )
    x = np.linspace(-5, 5, 2001)
    across = np.sqrt(np.pi) / 2 * (special.erf(5 - x**2) + special.erf(5 + x**2))
    exact = np.log(np.trapezoid(across * np.exp(-((1 - x) ** 2) / 100), x) / 100)
    assert_evidence(posterior, exact)


@pytest.mark.slow
def test_heavy_tails():
    law = stats.multivariate_t(MEAN, COV, df=8)
    posterior = infer(law.logpdf, [(-15, 15)] * 2)
    assert_solved(posterior, MEAN, COV * 8 / 6, -np.log(900))


@pytest.mark.slow
def test_inputs_with_no_effect_keep_their_whole_prior():
    first, second = stats.loggamma(4, scale=0.2), stats.logistic(1, 0.1)
    posterior = infer(lambda x: first.logpdf(x[1]) + second.logpdf(x[4] - 2 * x[1]), [(-3, 3)] * 7)
    mean, cov = np.zeros(7), 3 * np.eye(7)
    mean[[1, 4]] = first.mean(), 2 * first.mean() + 1
    cov[np.ix_([1, 4], [1, 4])] = first.var() * np.array([[1, 2], [2, 4]])
    cov[4, 4] += second.var()
    assert_solved(posterior, mean, cov, -np.log(36), kl=0.03, error=0.08)


@pytest.mark.slow
def test_likelihood_that_diverges_at_a_bound():
    observed = np.array([-1.2, 0.3, 0.9, 1.4, 2.2, 3.5, -0.4, 1.7])

    def log_likelihood(x):
        return stats.norm.logpdf(observed, x[..., :1], x[..., 1:]).sum(-1)

    posterior = infer(log_likelihood, [(-10, 10), (0.01, 15)], max_calls=110)
    grid = np.mgrid[-10:10:400j, 0.01:15:400j].reshape(2, -1).T
    values = log_likelihood(grid)
    weights, log_evidence = special.softmax(values), special.logsumexp(values) - 2 * np.log(399)
    cov = np.cov(grid.T, aweights=weights)
    assert_solved(posterior, weights @ grid, cov, log_evidence, kl=0.03, error=0.1)


@pytest.mark.slow
def test_two_rings_have_no_gaps():
    def rings(x):
        radii = np.hypot(x[0] - np.array([-3.5, 3.5]), x[1])
        return special.logsumexp(stats.norm.logpdf(radii, 2, 0.1))

    posterior = infer(rings)
    assert_solved(posterior, [0, 0], np.diag([14.265, 2.015]), np.log(8 * np.pi / 144))


@pytest.mark.slow
def test_thin_ridge_that_the_data_leave_open():
    posterior = infer(lambda x: stats.norm.logpdf(x[0] - x[1], 0, 0.01), UNIT_SQUARE)
    assert posterior.converged
    assert stats.kstest(posterior.samples[:, 0], "uniform").statistic < 0.04
    assert np.diff(posterior.samples).std() == pytest.approx(0.01, rel=0.05)


@pytest.mark.slow
def test_normal_prior_with_data_four_deviations_out():
    prior = {"a": dist.Normal(0, 1), "b": stats.norm(1, 2)}
    posterior = infer(lambda x: stats.norm.logpdf([4, 1], x, 0.5).sum(), prior)
    log_evidence = stats.norm.logpdf([4, 1], [0, 1], np.sqrt([1.25, 4.25])).sum()
    assert_solved(posterior, [3.2, 1], np.diag([0.2, 1 / 4.25]), log_evidence)
    assert posterior.names == ("a", "b")


@pytest.mark.slow
def test_gamma_and_beta_priors():
    def counts(x):
        return stats.poisson.logpmf(14, 2 * x[0]) + stats.binom.logpmf(3, 20, x[1])

    posterior = infer(counts, [stats.gamma(2, scale=1), dist.Beta(2, 2)])
    laws = stats.gamma(16, scale=1 / 3), stats.beta(5, 19)
    log_evidence = stats.nbinom.logpmf(14, 2, 1 / 3) + stats.betabinom.logpmf(3, 20, 2, 2)
    means, variances = [law.mean() for law in laws], [law.var() for law in laws]
    assert_solved(posterior, means, np.diag(variances), log_evidence)


@pytest.mark.parametrize("stated", [None, 0.5])
@pytest.mark.slow
def test_noisy_likelihood(stated):
    rng = np.random.default_rng(0)
    posterior = infer(lambda x: gaussian(x) + rng.normal(0, 0.5), noise=stated)
    assert_solved(posterior, kl=0.05, error=0.25)


@pytest.mark.slow
def test_random_failures_exclude_no_mass():
    rng = np.random.default_rng(1)
    posterior = infer(lambda x: gaussian(x) if rng.random() > 0.25 else None)
    assert_solved(posterior)
    assert len(posterior.failures) == np.isnan(posterior.values).sum() > 0


def make_failing_likelihood(limit):
    def function(x):
        if x[0] > limit:
            raise FloatingPointError("the solver diverged")
        return gaussian(x)

    return function


@pytest.mark.slow
def test_failing_region_far_from_the_mass_is_harmless():
    posterior = infer(make_failing_likelihood(3.5))
    assert_solved(posterior)
    assert "the solver diverged" in posterior.summary()


@pytest.mark.slow
def test_failing_region_beside_the_mass_is_not_converged():
    with pytest.warns(jaxsurr.ConvergenceWarning, match="return -inf"):
        posterior = infer(make_failing_likelihood(0.8), max_calls=120)
    assert not posterior.converged


@pytest.mark.parametrize("budget", [1, 9])
@pytest.mark.slow
def test_spent_budget_gives_a_result_and_its_unmet_criteria(budget):
    with pytest.warns(jaxsurr.ConvergenceWarning, match=f"predictions.*max_calls={budget}"):
        posterior = infer(lambda x: -np.abs(x - 1).sum(), max_calls=budget)
    assert not posterior.converged
    assert posterior.num_calls == budget
    assert (np.abs(posterior.samples) <= 6).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior": [(1, 0)]}, "prior"),
        ({"prior": [(0, np.inf)]}, "prior"),
        ({"acquisition": "best"}, "acquisition must be one of"),
        ({"kernel": "rbf"}, "kernel must be one of"),
        ({"design": "grid"}, "design must be one of"),
        ({"start": [7, 0]}, "start must lie inside"),
        ({"start": [1, 2, 3]}, "start must have shape"),
        ({"noise": -1}, "noise must be"),
        ({"num_samples": 10**10}, "num_samples must be at most"),
        ({"max_calls": 0}, "max_calls must be"),
        ({"prior": [(0, 1)] * 41, "gradient": False}, "above 40 inference needs gradients"),
    ],
)
def test_bad_input_is_refused_before_any_call(options, message):
    with pytest.raises(ValueError, match=message):
        infer(lambda x: pytest.fail("a call was made"), **options)
