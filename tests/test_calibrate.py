"""`calibrate` against closed forms and quadrature."""

import jax.numpy as jnp
import numpy as np
import pytest
from likelihoods import assert_solved
from scipy import special, stats

import jaxsurr

TIMES = np.linspace(0, 3, 12)
DESIGN = np.column_stack([np.ones(12), TIMES])
NORMAL_PRIOR = {"intercept": stats.norm(0, 2), "slope": stats.norm(0, 2)}
BOX = {"amplitude": (1, 10), "rate": (0.1, 3)}
NOISE = np.random.default_rng(0).normal(0, 0.1, 12)


def simulate_line(x):
    return DESIGN @ x


def simulate_decay(x):
    return x[..., :1] * np.exp(-x[..., 1:] * TIMES)


def compute_decay_jacobian(x):
    return np.column_stack([simulate_decay(x) / x[0], -TIMES * simulate_decay(x)])


LINE_DATA = simulate_line([1.0, -0.5]) + NOISE
DECAY_DATA = simulate_decay(np.array([5.0, 0.8])) + NOISE


def calibrate(simulator, prior=BOX, **options):
    return jaxsurr.calibrate(simulator, prior, num_samples=4000, progress=False, **options)


def solve_linear(design, data, covariance, prior_variance=4.0):
    precision = design.T @ np.linalg.solve(covariance, design)
    cov = np.linalg.inv(precision + np.eye(design.shape[1]) / prior_variance)
    marginal = stats.multivariate_normal(0 * data, covariance + prior_variance * design @ design.T)
    return cov @ design.T @ np.linalg.solve(covariance, data), cov, marginal.logpdf(data)


def integrate(log_likelihood, limits, prior_volume, count=60):
    """The mean, covariance and log-evidence under a uniform prior, by the midpoint rule."""
    axes = [low + (high - low) * (np.arange(count) + 0.5) / count for low, high in limits]
    x = np.stack(np.meshgrid(*axes), -1).reshape(-1, len(limits))
    values = log_likelihood(x)
    weights, volume = special.softmax(values), np.diff(limits).prod() / prior_volume
    log_evidence = special.logsumexp(values) + np.log(volume / len(x))
    return weights @ x, np.cov(x.T, aweights=weights, ddof=0), log_evidence


def solve_decay(data=DECAY_DATA):
    def log_likelihood(x):
        return stats.norm.logpdf(data, simulate_decay(x), 0.1).sum(1)

    return integrate(log_likelihood, [(4, 6), (0.6, 1.0)], 9 * 2.9)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tmp_path_factory.mktemp("calibrate") / "calls.jsonl"


@pytest.fixture(scope="module")
def decay(checkpoint):
    return calibrate(simulate_decay, observed=DECAY_DATA, sigma=0.1, checkpoint=checkpoint)


def test_nonlinear_simulator_matches_quadrature_in_few_calls(decay):
    assert_solved(decay, *solve_decay())
    assert decay.num_calls <= 16
    np.testing.assert_array_equal(decay.outputs, simulate_decay(decay.x))


def test_sampled_outputs_follow_the_simulator_at_the_draws(decay):
    outputs, expected = decay.sample_outputs(4000), simulate_decay(decay.samples)
    np.testing.assert_allclose(outputs.mean(0), expected.mean(0), atol=0.005)
    np.testing.assert_allclose(np.corrcoef(outputs.T), np.corrcoef(expected.T), atol=0.02)
    assert len(decay.plot_fit(TIMES).axes) == 2


@pytest.mark.slow
def test_verify_calls_the_simulator(decay):
    verification = decay.verify(simulate_decay, 20, progress=False)
    expected = stats.norm.logpdf(DECAY_DATA, simulate_decay(verification.x), 0.1).sum(1)
    np.testing.assert_allclose(verification.actual, expected)
    assert verification.error < 0.05
    with pytest.raises(ValueError, match="needs the simulator, with 12 outputs"):
        decay.verify(lambda x: 0.0, 2, progress=False)


def test_saved_calibration_gives_the_same_outputs_and_density(decay, tmp_path):
    decay.save(tmp_path / "result.npz")
    loaded = jaxsurr.load(tmp_path / "result.npz")
    np.testing.assert_array_equal(loaded.sample_outputs(5), decay.sample_outputs(5))
    assert loaded.log_prob(decay.samples[0]) == decay.log_prob(decay.samples[0])


@pytest.mark.slow
def test_other_data_start_from_the_checkpoint(decay, checkpoint):
    data = simulate_decay(np.array([5.05, 0.81])) + NOISE[::-1]
    second = calibrate(simulate_decay, observed=data, sigma=0.1, checkpoint=checkpoint)
    assert_solved(second, *solve_decay(data))
    np.testing.assert_array_equal(second.x[: decay.num_calls], decay.x)
    assert second.num_calls - decay.num_calls <= 4


@pytest.mark.slow
def test_covariance_and_missing_values_through_ask_and_tell():
    covariance = 0.01 * 0.6 ** np.abs(np.subtract.outer(range(12), range(12)))
    is_known = np.arange(12) % 5 > 0
    observed = np.where(is_known, LINE_DATA, np.nan).tolist()
    learner = jaxsurr.Learner(NORMAL_PRIOR, observed=observed, sigma=covariance)
    while not learner.finished:
        x = learner.ask(2)
        learner.tell(x, x @ DESIGN.T)
    known = DESIGN[is_known], LINE_DATA[is_known], covariance[np.ix_(is_known, is_known)]
    assert_solved(learner.posterior(4000), *solve_linear(*known))


@pytest.mark.slow
def test_noise_level_is_inferred_under_its_stated_prior():
    posterior = calibrate(simulate_decay, observed=DECAY_DATA)
    assert posterior.names == ("amplitude", "rate", "sigma")

    def log_likelihood(x):  # Of the logarithm of sigma, whose prior spans seven decades.
        return stats.norm.logpdf(DECAY_DATA, simulate_decay(x[:, :2]), np.exp(x[:, 2:])).sum(1)

    mean, cov, log_evidence = integrate(
        log_likelihood, [(4.5, 5.5), (0.65, 0.95), (-4, -1)], 9 * 2.9 * np.log(1e7)
    )
    draws = np.column_stack([posterior.samples[:, :2], np.log(posterior.samples[:, 2])])
    assert posterior.converged
    np.testing.assert_allclose((draws.mean(0) - mean) / np.diag(cov) ** 0.5, 0, atol=0.1)
    np.testing.assert_allclose(draws.std(0), np.diag(cov) ** 0.5, rtol=0.1)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.1)


@pytest.mark.parametrize("xp", [np, jnp])
@pytest.mark.slow
def test_poisson_likelihood_in_numpy_and_in_jax(xp, tmp_path):
    counts = np.random.default_rng(1).poisson(100 * simulate_decay(np.array([5.0, 0.8])))

    def log_likelihood(y):
        return xp.sum(counts * xp.log(100 * y) - 100 * y, axis=-1)

    posterior = calibrate(simulate_decay, log_likelihood=log_likelihood)
    limits = [(4, 6), (0.6, 1.0)]
    expected = integrate(lambda x: np.array(log_likelihood(simulate_decay(x))), limits, 9 * 2.9)
    assert_solved(posterior, *expected)
    posterior.save(tmp_path / "result.npz")
    loaded = jaxsurr.load(tmp_path / "result.npz")
    assert np.isin(loaded.sample(5), posterior.samples).all()
    np.testing.assert_array_equal(loaded.sample_outputs(5), posterior.sample_outputs(5))
    with pytest.raises(ValueError, match="passed as log_likelihood="):
        loaded.log_prob(posterior.samples[0])


@pytest.mark.slow
def test_returned_jacobians_save_calls(decay):
    posterior = calibrate(
        lambda x: (simulate_decay(x), compute_decay_jacobian(x)),
        observed=DECAY_DATA,
        sigma=0.1,
        gradient="returned",
    )
    assert_solved(posterior, *solve_decay())
    assert posterior.num_calls <= decay.num_calls


@pytest.mark.slow
def test_many_inputs_are_reduced_and_the_nuisance_parameter_is_not():
    rng = np.random.default_rng(0)
    design = rng.normal(size=(12, 3)) @ rng.normal(size=(3, 50)) / 12
    data, levels = design @ rng.normal(size=50) + NOISE, np.linspace(0.02, 0.5, 200)
    posterior = calibrate(
        lambda x: jnp.asarray(design) @ x,
        [stats.norm()] * 50,
        observed=data,
        nuisance={"sigma": (0.02, 0.5)},
    )
    log_evidences = [solve_linear(design, data, s**2 * np.eye(12), 1.0)[2] for s in levels]
    assert posterior.converged
    assert posterior.num_calls < 30
    expected = special.logsumexp(log_evidences) - np.log(200)
    assert posterior.log_evidence == pytest.approx(expected, abs=0.1)
    expected = special.softmax(log_evidences) @ levels
    assert posterior.samples[:, -1].mean() == pytest.approx(expected, rel=0.03)


@pytest.mark.filterwarnings("ignore::jaxsurr.ConvergenceWarning")
@pytest.mark.slow
def test_noisy_simulator_gives_the_evidence_of_its_mean_outputs():
    rng = np.random.default_rng(0)
    posterior = calibrate(
        lambda x: simulate_decay(x) + rng.normal(0, 0.05, 12),
        observed=DECAY_DATA,
        sigma=0.1,
        max_calls=60,
    )
    mean, cov, log_evidence = solve_decay()
    # The mean log-likelihood of the noisy outputs is lower by 1.5.
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.6)
    assert (np.abs(posterior.samples.mean(0) - mean) < 0.3 * np.diag(cov) ** 0.5).all()


@pytest.mark.slow
def test_second_mode_with_the_same_outputs_is_found():
    def simulate(x):
        return (x[0] - 0.7) ** 2 * TIMES + np.sin(x[1] * TIMES / 3)

    posterior = calibrate(simulate, [(-2, 5), (0, 2)], observed=simulate([2, 1]) + NOISE, sigma=0.1)
    assert posterior.converged
    assert (posterior.samples[:, 0] > 0.7).mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "give observed="),
        ({"observed": [[1, 2], [3, 4]]}, "observed must be a vector"),
        ({"observed": [np.nan]}, "at least one value"),
        ({"observed": [1, np.inf]}, "infinite at index 1"),
        ({"observed": np.zeros(2_000_000)}, "the limit is"),
        ({"observed": [1, 2], "sigma": -1}, "sigma must be positive"),
        ({"observed": [1, 2], "sigma": [1, 2, 3]}, "sigma must be a number, 2 standard"),
        ({"observed": [1, 2], "sigma": [[1, 2], [2, 1]]}, "positive definite"),
        ({"observed": [1, 2], "sigma": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"sigma": 1, "log_likelihood": np.sum}, "not both"),
        ({"log_likelihood": lambda y, s: 0, "nuisance": {"rate": (0, 1)}}, "both use the names"),
    ],
)
def test_invalid_argument_is_refused_before_any_call(options, message):
    calls = []
    with pytest.raises(ValueError, match=message):
        calibrate(calls.append, **options)
    assert not calls


def test_wrong_length_is_refused_after_one_call():
    calls = []
    with pytest.raises(ValueError, match="observed has 3 values, but the simulator returns 12"):
        calibrate(lambda x: calls.append(x) or simulate_decay(x), observed=[1, 2, 3], sigma=1)
    assert len(calls) == 1


@pytest.mark.slow
def test_aliased_frequency_of_few_outputs_is_found():
    def simulate(x):
        return np.sin(2 * np.pi * x[0] * np.arange(8) + x[1])

    prior = [(0.15, 0.85), (-1, 4)]
    posterior = calibrate(simulate, prior, observed=simulate([0.3, 0.5]) + NOISE[:8], sigma=0.2)
    assert posterior.converged
    assert (posterior.samples[:, 0] > 0.5).mean() == pytest.approx(0.5, abs=0.08)
