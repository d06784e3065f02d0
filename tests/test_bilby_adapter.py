import os

import numpy as np
import pytest
from scipy import stats

import jaxsurr

bilby = pytest.importorskip("bilby")

pytestmark = pytest.mark.slow

NOISE_LOG_LIKELIHOOD = -7.0


class NormalLikelihood(bilby.Likelihood):
    """a ~ N(0.5, scale) and b ~ N(1, 0.5). Each call appends its process id to a file."""

    def __init__(self, path):
        super().__init__()
        self.path = path

    def log_likelihood(self, parameters):
        with open(self.path, "a") as file:
            print(os.getpid(), parameters["a"], parameters["b"], file=file)
        return stats.norm.logpdf(
            [parameters["a"], parameters["b"]], [0.5, 1], [parameters["scale"], 0.5]
        ).sum()

    def noise_log_likelihood(self):
        return NOISE_LOG_LIKELIHOOD


def make_priors():
    return {"a": bilby.prior.Uniform(-6, 6), "b": bilby.prior.Uniform(-6, 6), "scale": 0.4}


def run_bilby(directory, priors, **options):
    """Return the result, and the process id and point of each call so far."""
    options = {"sampler": "jaxsurr", "num_samples": 2000, "progress": False, **options}
    likelihood = NormalLikelihood(directory / "calls.txt")
    result = bilby.run_sampler(likelihood, priors, outdir=str(directory), **options)
    return result, np.loadtxt(directory / "calls.txt")


def test_an_unconverged_run_resumes_and_fills_in_the_result(tmp_path):
    with pytest.warns(jaxsurr.ConvergenceWarning):
        result, calls = run_bilby(tmp_path, make_priors(), max_calls=9)
    assert not result.meta_data["jaxsurr"]["converged"]
    assert len(calls) == result.num_likelihood_evaluations == 9

    _, calls = run_bilby(tmp_path, make_priors())
    result = bilby.read_in_result(outdir=str(tmp_path), label="label")
    posterior = result.posterior
    assert result.meta_data["jaxsurr"]["converged"]
    assert len(calls) == result.num_likelihood_evaluations == len(np.unique(calls, axis=0)) + 1
    assert result.log_evidence == pytest.approx(-np.log(144), abs=0.05)
    assert result.log_bayes_factor == pytest.approx(result.log_evidence - NOISE_LOG_LIKELIHOOD)
    np.testing.assert_allclose(posterior[["a", "b", "scale"]].mean(), [0.5, 1, 0.4], atol=0.06)
    expected = stats.norm.logpdf(posterior[["a", "b"]], [0.5, 1], [0.4, 0.5]).sum(axis=1)
    np.testing.assert_allclose(posterior.log_likelihood, expected - NOISE_LOG_LIKELIHOOD, atol=0.02)
    np.testing.assert_allclose(posterior.log_prior, -np.log(144))


def test_npool_evaluates_in_workers_and_resume_false_starts_afresh(tmp_path):
    with pytest.warns(jaxsurr.ConvergenceWarning):
        run_bilby(tmp_path, make_priors(), max_calls=9, save=False)
        result, calls = run_bilby(tmp_path, make_priors(), max_calls=8, npool=2, resume=False)
    assert result.num_likelihood_evaluations == 8 and len(calls) == 17
    assert os.getpid() not in calls[9:, 0]


def center_on_a(reference_parameters, a):
    return {"mu": a, "sigma": reference_parameters["sigma"]}


def add_difference(parameters):
    return parameters | {"difference": parameters["b"] - parameters["a"]}


def test_conditional_and_constraint_priors_match_quadrature(tmp_path):
    entries = {
        "a": bilby.prior.Gaussian(0, 2),
        "b": bilby.prior.ConditionalGaussian(center_on_a, mu=0, sigma=1),
        "difference": bilby.prior.Constraint(0, 100),
        "scale": 0.4,
    }
    priors = bilby.prior.ConditionalPriorDict(entries, conversion_function=add_difference)
    result, calls = run_bilby(tmp_path, priors, save=False)

    a, difference = np.meshgrid(np.arange(-3, 3, 0.01), np.arange(0.005, 5, 0.01))
    weights = 2e-4 * stats.norm.pdf(a, 0, 2) * stats.norm.pdf(difference)
    weights *= stats.norm.pdf(a, 0.5, 0.4) * stats.norm.pdf(a + difference, 1, 0.5)
    expected_mean = [np.average(values, weights=weights) for values in (a, a + difference)]
    assert result.meta_data["jaxsurr"]["converged"]
    assert result.log_evidence == pytest.approx(np.log(weights.sum()), abs=0.08)
    np.testing.assert_allclose(result.posterior[["a", "b"]].mean(), expected_mean, atol=0.06)
    assert (calls[:, 2] > calls[:, 1]).all() and (result.posterior.b > result.posterior.a).all()


def test_joint_and_periodic_priors_map_to_their_own_keys(tmp_path):
    from jaxsurr.adapters.bilby import Jaxsurr, _Problem

    joint = bilby.prior.MultivariateGaussianDist(["a", "b"], mus=[10, 20], sigmas=[1, 1])
    priors = {
        "a": bilby.prior.MultivariateGaussian(joint, "a"),
        "phase": bilby.prior.Uniform(0, 2 * np.pi, boundary="periodic"),
        "b": bilby.prior.MultivariateGaussian(joint, "b"),
    }
    problem = _Problem(Jaxsurr(NormalLikelihood(tmp_path / "calls.txt"), priors, str(tmp_path)))
    assert problem.periodic_keys == ["phase"]
    np.testing.assert_allclose(problem.to_parameters(np.array([0.0, 3.0, 0.0])), [10, 3, 20])


def test_a_peak_across_a_periodic_bound_matches_quadrature(tmp_path):
    times = np.linspace(0, 6, 30)
    likelihood = bilby.likelihood.GaussianLikelihood(
        times, 2 * np.sin(times), lambda times, amplitude, phase: amplitude * np.sin(times + phase)
    )
    priors = {
        "amplitude": bilby.prior.LogUniform(0.5, 5),
        "phase": bilby.prior.Uniform(0, 2 * np.pi, boundary="periodic"),
        "sigma": 0.5,
    }
    result = bilby.run_sampler(
        likelihood, priors, sampler="jaxsurr", outdir=str(tmp_path), num_samples=2000, save=False
    )
    quantiles = (np.arange(400) + 0.5) / 400
    amplitude, phase = np.meshgrid(0.5 * 10**quantiles, 2 * np.pi * quantiles)
    predicted = amplitude[..., None] * np.sin(times + phase[..., None])
    weights = np.exp(stats.norm.logpdf(2 * np.sin(times), predicted, 0.5).sum(axis=-1))
    assert result.meta_data["jaxsurr"]["converged"]
    assert result.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.1)
    assert np.mean(result.posterior.phase > np.pi) == pytest.approx(0.5, abs=0.06)
