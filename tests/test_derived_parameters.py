"""Fixed, constrained and derived parameters, from the prior to the saved result."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from likelihoods import BOX, COV, LOG_EVIDENCE, MEAN, gaussian, gaussian_gradient, infer
from scipy import stats

import jaxsurr
from jaxsurr.inference.results.derived import Neighbourhood, fit_derived

pytestmark = pytest.mark.slow

PRIOR = {"a": BOX[0], "z": 0.25, "b": BOX[1]}
CONCENTRATION, COUNTS = np.array([1.0, 2.0, 3.0]), np.array([30, 5, 12])


def compute_derived(x):
    a, z, b = x.T
    return {
        "product": a * b + z,
        "wave": np.exp(a / 2) * np.sin(b),
        "pair": np.stack([a, b * b], -1),
    }


def compute_results(x):
    assert x[1] == PRIOR["z"]
    return {"log_likelihood": gaussian(x[::2]), **compute_derived(x)}


@pytest.fixture(scope="module")
def posterior():
    return infer(compute_results, PRIOR, start={"a": 0.5, "b": -1})


def test_a_fixed_parameter_is_a_constant_column(posterior):
    assert posterior.converged and posterior.names == ("a", "z", "b")
    assert (posterior.samples[:, 1] == 0.25).all() and (posterior.sample(8)[:, 1] == 0.25).all()
    np.testing.assert_array_equal(posterior.x[0], [0.5, 0.25, -1])
    np.testing.assert_allclose(posterior.history[-1].mean, [MEAN[0], 0.25, MEAN[1]], atol=0.1)
    np.testing.assert_allclose(np.cov(posterior.samples[:, ::2].T), COV, atol=0.05)
    assert posterior.log_evidence == pytest.approx(LOG_EVIDENCE, abs=0.05)
    assert (posterior.r_hat < 1.05).all()
    assert posterior.verify(compute_results, 4, progress=False).error < 0.01


def test_log_prob_includes_the_prior(posterior):
    x = posterior.samples[:4]
    expected = gaussian(x[:, ::2]) - np.log(144)
    np.testing.assert_allclose(posterior.log_prob(x), expected, atol=0.01)
    assert posterior.log_prob({"b": x[0, 2], "a": x[0, 0]}) == posterior.log_prob(x[0])
    assert np.isneginf(posterior.log_prob([[7, 0.25, 0], [0, 0.3, 0]])).all()
    gradient = jax.jit(jax.grad(posterior.log_prob))(jnp.asarray(x[0]))
    np.testing.assert_allclose(gradient[::2], gaussian_gradient(x[0, ::2]), atol=0.02)


def test_derived_parameters_match_their_closed_forms(posterior):
    for name, expected in compute_derived(posterior.samples).items():
        errors = np.sqrt(np.mean((posterior.derived[name] - expected) ** 2, axis=0))
        assert np.all(errors < 0.05 * expected.std(axis=0)), name
        assert posterior.derived_errors[name] < 0.05


def test_derived_parameters_reach_the_summary_the_plot_and_the_file(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.npz")
    loaded = jaxsurr.load(tmp_path / "posterior.npz")
    np.testing.assert_equal(dict(loaded.derived), dict(posterior.derived))
    np.testing.assert_array_equal(loaded.log_prob(loaded.x), posterior.log_prob(posterior.x))
    rows = {line.split()[0]: line.split()[1:] for line in loaded.summary().splitlines()[5:]}
    assert list(rows) == ["a", "z", "b", "product", "wave", "pair[0]", "pair[1]"]
    assert rows["z"] == ["0.25", "fixed"] and rows["wave"][-1] == "derived"
    figure = loaded.plot(truths=[0.5, 0.25, -1], points=True)
    labels = [ax.get_xlabel() for ax in figure.axes if ax.get_xlabel()]
    assert labels == [name for name in rows if name != "z"]


@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
def test_derived_parameters_reach_arviz_and_getdist(posterior):
    pytest.importorskip("arviz")
    pytest.importorskip("getdist")
    assert posterior.to_arviz().posterior["pair"].shape == (4, 1000, 2)
    samples = posterior.to_getdist()
    assert samples.paramNames.parWithName("wave").isDerived
    assert samples.mean("wave") == pytest.approx(posterior.derived["wave"].mean())


def test_a_noisy_derived_parameter_is_reported_and_costs_a_bounded_number_of_calls():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="emulator error above 0.05 .*'seconds'"):
        posterior = infer(lambda x: {"log_likelihood": gaussian(x), "seconds": rng.random()})
    assert posterior.converged and posterior.num_calls < 150
    assert "'seconds'" in posterior.summary()


def test_near_replicates_do_not_make_a_polynomial_look_exact():
    rng = np.random.default_rng(0)
    x = np.repeat(rng.normal(size=(6, 2)), [5, 1, 1, 1, 1, 1], axis=0)
    x += 1e-7 * rng.normal(size=x.shape)
    draws = rng.normal(size=(256, 2))
    neighbourhood = Neighbourhood(x, gaussian(x), draws, gaussian(draws))
    assert fit_derived(neighbourhood, np.sin(2 * x.sum(axis=1))).error > 0.05


def test_a_chi_squared_is_read_from_the_log_likelihood():
    x, draws = np.split(np.random.default_rng(0).normal(size=(268, 2)), [12])
    values, draw_values = (-np.abs(points).sum(axis=1) for points in (x, draws))
    emulator = fit_derived(Neighbourhood(x, values, draws, draw_values), 5 - 2 * values)
    np.testing.assert_allclose(emulator.predict(draws, draw_values), 5 - 2 * draw_values)
    assert emulator.error < 1e-9


def test_a_dirichlet_prior_gives_the_conjugate_posterior_and_evidence():
    def compute_with_gradient(w):
        return stats.multinomial.logpmf(COUNTS, COUNTS.sum(), w), COUNTS / w

    prior = {"w": stats.dirichlet(CONCENTRATION)}
    posterior = infer(compute_with_gradient, prior, gradient="returned")
    expected = stats.dirichlet(CONCENTRATION + COUNTS)
    log_evidence = stats.dirichlet_multinomial.logpmf(COUNTS, CONCENTRATION, COUNTS.sum())
    assert posterior.converged
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.1)
    np.testing.assert_allclose(posterior.samples.mean(axis=0), expected.mean(), atol=0.01)
    np.testing.assert_allclose(posterior.samples.var(axis=0), expected.var(), rtol=0.2)
    w = expected.mean()
    assert posterior.log_prob(w) == pytest.approx(expected.logpdf(w) + log_evidence, abs=0.1)


def test_a_learner_matches_rounded_constrained_points():
    learner = jaxsurr.Learner({"w": stats.dirichlet(CONCENTRATION), "z": 1 / 3})
    x = learner.ask(3)
    np.testing.assert_array_equal(learner.pending, x)
    learner.tell(x.round(4), np.zeros(3))
    assert len(learner.pending) == 0 and learner.num_calls == 3


def test_paid_calls_are_in_the_users_parameters():
    points = []

    def interrupt_fourth_call(x):
        if len(points) == 3:
            raise KeyboardInterrupt
        points.append(x)
        return x.sum(), [1.0, np.nan, 2.0]

    with pytest.raises(KeyboardInterrupt) as raised:
        infer(interrupt_fourth_call, PRIOR, gradient="returned")
    calls = raised.value.paid_calls
    np.testing.assert_array_equal(calls.x, points)
    np.testing.assert_allclose(calls.gradients, [[1, 0, 2]] * 3)
    learner = jaxsurr.Learner(PRIOR)
    learner.tell(*calls)
    assert learner.num_calls == 3


def test_a_checkpoint_refuses_another_fixed_value(tmp_path):
    jaxsurr.Learner(PRIOR, checkpoint=tmp_path / "run").close()
    with pytest.raises(jaxsurr.CheckpointError, match="z=0.25"):
        jaxsurr.Learner(PRIOR | {"z": 0.5}, checkpoint=tmp_path / "run")
