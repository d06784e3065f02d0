"""What users do with a result."""

import dataclasses
import re
from pathlib import Path

import dynesty
import emcee
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from likelihoods import COV, LOG_EVIDENCE, MEAN, gaussian, gaussian_gradient, infer
from scipy import stats

import jaxsurr
from jaxsurr.inference.models.whitening import make_whitening
from jaxsurr.inference.results.summary import unwrap_periodic
from jaxsurr.inference.sampling.draws import (
    draw_importance_sample,
    draw_posterior,
    draw_until_mixed,
    refine_proposal,
)
from jaxsurr.inference.sampling.proposal import make_gaussian_proposal
from jaxsurr.metrics import gaussian_kl

NAMES = "cost $x_1$", "b"


@pytest.fixture(scope="module")
def posterior():
    return infer(gaussian, dict.fromkeys(NAMES, (-6, 6)))


@pytest.fixture(scope="module")
def unconverged():
    with pytest.warns(jaxsurr.ConvergenceWarning):
        return infer(gaussian, dict.fromkeys(NAMES, (-6, 6)), max_calls=8)


@pytest.mark.slow
def test_surrogate_works_under_jit_grad_and_vmap(posterior):
    x, surrogate = posterior.samples[:5], posterior.surrogate
    np.testing.assert_allclose(surrogate.predict(x), gaussian(x), atol=1e-3)
    slopes = jax.jit(jax.vmap(jax.grad(surrogate.predict)))(x)
    np.testing.assert_allclose(slopes, [gaussian_gradient(point) for point in x], atol=1e-3)
    assert surrogate.predict([0, 1]).shape == ()
    assert 0 <= surrogate.std(x[0]) < 0.01
    table = pd.DataFrame(x, columns=NAMES)[list(NAMES[::-1])]
    np.testing.assert_array_equal(surrogate.predict(table), surrogate.predict(x))


@pytest.mark.slow
def test_emcee_and_dynesty_agree(posterior):
    rng = np.random.default_rng(0)
    nested = dynesty.NestedSampler(posterior.surrogate, lambda u: 12 * u - 6, 2, 200, rstate=rng)
    nested.run_nested(print_progress=False)
    assert abs(nested.results.logz[-1] - posterior.log_evidence) < 3 * nested.results.logzerr[-1]
    ensemble = emcee.EnsembleSampler(32, 2, posterior.surrogate, vectorize=True)
    state = np.random.RandomState(0).get_state()
    ensemble.run_mcmc(emcee.State(posterior.samples[:32], random_state=state), 600)
    draws = ensemble.get_chain(flat=True)
    assert gaussian_kl(draws.mean(0), np.cov(draws.T), MEAN, COV) < 0.02


@pytest.mark.slow
def test_more_draws_need_no_calls(posterior):
    draws = posterior.sample(25_001, seed=1)
    assert draws.shape == (25_001, 2)
    assert stats.kstest(draws[:, 0], stats.norm(MEAN[0], COV[0, 0] ** 0.5).cdf).statistic < 0.015


def test_verify_measures_and_corrects_an_error(posterior):
    report = posterior.verify(lambda x: gaussian(x) + 0.5, 20, progress=False)
    assert report.num_calls == 20
    assert report.error == pytest.approx(0.5, abs=0.01)
    assert report.log_evidence == pytest.approx(LOG_EVIDENCE + 0.5, abs=0.03)


@pytest.mark.slow
def test_a_verify_checkpoint_belongs_to_one_posterior_and_seed(posterior, tmp_path):
    options = {"checkpoint": tmp_path / "verify", "progress": False}
    first = posterior.verify(gaussian, 4, **options)
    np.testing.assert_array_equal(posterior.verify(gaussian, 6, **options).x[:4], first.x)
    other = dataclasses.replace(posterior, samples=posterior.samples + 0.1)
    for candidate, seed in (posterior, 1), (other, 0):
        with pytest.raises(jaxsurr.CheckpointError, match="another run of verify"):
            candidate.verify(gaussian, 4, seed, **options)


def test_an_unconverged_evidence_is_marked_wherever_it_is_shown(posterior):
    def list_evidence_texts(result):
        verification = result.verify(gaussian, 2, progress=False)
        title = result.plot_convergence().axes[0].get_title()
        return [repr(result), result.summary().splitlines()[1], repr(verification), title]

    unconverged = dataclasses.replace(posterior, unmet_criteria=("error is 2, above 1",))
    assert all("not converged" in text for text in list_evidence_texts(unconverged))
    assert not any("not converged" in text for text in list_evidence_texts(posterior))


def test_progress_marks_an_unconverged_evidence():
    learner, statuses = jaxsurr.Learner([(-6, 6)] * 2), []
    while not learner.converged:
        statuses.append(learner._strategy.status)
        x = learner.ask(8)
        learner.tell(x, gaussian(x))
    assert re.fullmatch(r"log-evidence \S+ ± \S+ \(not converged\)", statuses[1])
    assert re.fullmatch(r"log-evidence \S+ ± \S+", learner._strategy.status)


def test_message_gives_each_unmet_criterion_with_its_value_and_threshold(unconverged):
    prefix, _, criteria = unconverged.message.partition(": ")
    assert prefix == "not converged"
    pattern = r"(.+) is (\S+), (above|below) (\S+)"
    matches = [re.fullmatch(pattern, each).groups() for each in criteria.split("; ")]
    assert ("number of validated predictions", "0", "below") in [each[:3] for each in matches]
    for _, value, relation, threshold in matches:
        assert (float(value) > float(threshold)) == (relation == "above")


def test_saved_posterior_is_whole(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.npz")
    loaded = jaxsurr.load(tmp_path / "posterior.npz")
    assert loaded.summary() == posterior.summary()
    assert len(loaded.history) == len(posterior.history)
    np.testing.assert_array_equal(loaded.sample(100), posterior.sample(100))


def test_first_format_still_opens():
    """The fixture is the standard normal density on x < 1, with one failed call."""
    loaded = jaxsurr.load(Path(__file__).parent / "fixtures" / "posterior-1.npz")
    assert loaded.converged
    assert len(loaded.failures) == 1
    assert loaded.surrogate.predict([[0.5], [2.0]]) == pytest.approx([-1.0439, -np.inf], abs=1e-3)
    assert loaded.sample(2000).mean() == pytest.approx(stats.truncnorm(-5, 1).mean(), abs=0.06)


def test_second_format_still_opens():
    """In the fixture, the sum of 25 inputs on [0, 1] was measured as 15 ± 1."""
    loaded = jaxsurr.load(Path(__file__).parent / "fixtures" / "posterior-2.npz")
    assert loaded.surrogate.predict(np.full(25, 0.56)) == pytest.approx(-0.5, abs=1e-3)
    sums = np.linspace(8, 22, 100)
    exact = np.average(sums, weights=stats.irwinhall(25).pdf(sums) * stats.norm(15).pdf(sums))
    assert loaded.sample(2000).sum(1).mean() == pytest.approx(exact, abs=0.08)


def test_summary_and_plots_keep_the_names(posterior):
    assert NAMES[0] in posterior.summary()
    assert repr(posterior).endswith(", converged)")
    assert "not converged" not in posterior.summary()
    for figure in posterior.plot(MEAN, points=True), posterior.plot_slices():
        assert any("cost" in ax.get_xlabel() + ax.get_title() for ax in figure.axes)
    assert posterior.plot_convergence().axes[0].lines
    assert posterior.plot_predictions().axes[0].has_data()


def test_arviz_gets_four_chains(posterior, unconverged):
    pytest.importorskip("arviz")
    chains = posterior.to_arviz().posterior["b"]
    np.testing.assert_array_equal(chains[1], posterior.samples[1::4, 1])
    assert unconverged.to_arviz().posterior.attrs["message"].startswith("not converged")


def test_getdist_gets_the_draws(posterior):
    pytest.importorskip("getdist")
    np.testing.assert_allclose(posterior.to_getdist().getMeans(), posterior.samples.mean(0))


@given(st.integers(0, 10**6), st.integers(1, 5))
def test_gaussian_kl_is_cross_entropy_less_entropy(seed, dim):
    rng = np.random.default_rng(seed)
    (mean_p, mean_q), roots = rng.normal(size=(2, dim)), rng.normal(size=(2, dim, dim + 2))
    cov_p, cov_q = roots @ roots.mT
    # These 2 D points have p's moments, so they average any quadratic exactly.
    steps = np.sqrt(dim) * np.linalg.cholesky(cov_p).T
    cross = -stats.multivariate_normal(mean_q, cov_q).logpdf(mean_p + np.vstack([steps, -steps]))
    expected = cross.mean() - stats.multivariate_normal(mean_p, cov_p).entropy()
    assert gaussian_kl(mean_p, cov_p, mean_q, cov_q) == pytest.approx(expected)


def test_gaussian_kl_names_a_bad_covariance():
    with pytest.raises(ValueError, match="cov_q must be positive definite"):
        gaussian_kl([0], [[1]], [0], [[0]])


def test_a_periodic_peak_across_its_bounds_is_unwrapped():
    rng = np.random.default_rng(0)
    peak, flat = rng.normal(1.1, 0.2, 1000), rng.uniform(1, 4, 1000)
    np.testing.assert_allclose(unwrap_periodic(1 + (peak - 1) % 3, 1, 4), peak)
    np.testing.assert_array_equal(unwrap_periodic(flat, 1, 4), flat)


@pytest.mark.slow
def test_slowly_mixing_chains_are_thinned(posterior):
    surrogate, rng = posterior.surrogate, np.random.default_rng(0)
    whitening = make_whitening(MEAN / 6, np.diag([1.0, 0.001]) * COV / 36)
    proposal = make_gaussian_proposal(whitening, np.ones(2, bool))
    arguments = (surrogate.modes[0]._replace(proposal=proposal),), surrogate.subspace, 2000, rng
    assert draw_posterior(*arguments).ess.min() < 200
    draws = draw_until_mixed(*arguments)
    assert draws.ess.min() > 200 and draws.chains.shape == (4, 500, 2)
    np.testing.assert_allclose(6 * draws.chains.std((0, 1)), np.diag(COV) ** 0.5, rtol=0.2)


def test_proposal_with_light_tails_is_refined(posterior):
    proposal = make_gaussian_proposal(make_whitening(MEAN / 6, 0.02 * COV / 36), np.ones(2, bool))
    mode, rng = posterior.surrogate.modes[0]._replace(proposal=proposal), np.random.default_rng(0)
    for each, is_refined in (mode, False), (refine_proposal(mode, rng), True):
        weights = np.exp(draw_importance_sample(each, 8192, rng).log_ratios)
        assert (weights.max() < 32 * weights.mean()) == is_refined
