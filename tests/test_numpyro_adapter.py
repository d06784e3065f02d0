import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import jaxsurr
from jaxsurr.adapters.numpyro_conditionals import make_conditional
from jaxsurr.metrics import gaussian_kl

pytestmark = pytest.mark.slow

OBSERVED, NOISE = np.array([1.0, 2.0, 1.5]), 0.5
PRIOR_COVARIANCE = np.array([[4.0, 4.0], [4.0, 5.0]])


def hierarchical_model(observed, *, noise):
    mu = numpyro.sample("mu", dist.Normal(0, 2))
    with numpyro.plate("groups", 1):
        theta = numpyro.sample("theta", dist.Normal(mu, 1))
    numpyro.deterministic("offsets", jnp.outer(theta - mu, jnp.array([1.0, 2.0])))
    # A loop has an unknown cost, so this site is emulated.
    cube, _ = jax.lax.scan(lambda power, _: (power * theta[0], None), 1.0, length=3)
    numpyro.deterministic("cube", cube)
    numpyro.sample("y", dist.Normal(theta, noise), obs=observed)


@pytest.fixture(scope="module")
def posterior():
    return jaxsurr.adapters.numpyro.infer(
        hierarchical_model, (OBSERVED,), {"noise": NOISE}, num_samples=4000, progress=False
    )


def test_a_hierarchical_model_matches_its_closed_form(posterior):
    covariance = np.linalg.inv(np.linalg.inv(PRIOR_COVARIANCE) + np.diag([0, 3 / NOISE**2]))
    mean = covariance @ [0, OBSERVED.sum() / NOISE**2]
    log_evidence = stats.multivariate_normal.logpdf(OBSERVED, cov=5 + NOISE**2 * np.eye(3))
    samples = posterior.samples
    assert posterior.converged and posterior.names == ("mu", "theta[0]")
    assert posterior.subspace is not None  # Gradients were used.
    assert gaussian_kl(samples.mean(axis=0), np.cov(samples.T), mean, covariance) < 0.01
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.05)
    expected = stats.multivariate_normal.logpdf(samples[:4], mean, covariance) + log_evidence
    np.testing.assert_allclose(posterior.log_prob(samples[:4]), expected, atol=0.02)


def test_deterministic_sites_are_derived_parameters(posterior):
    mu, theta = posterior.samples.T
    np.testing.assert_allclose(posterior.derived["offsets"][:, 0], np.outer(theta - mu, [1, 2]))
    assert np.std(posterior.derived["cube"] - theta**3) < 0.05 * np.std(theta**3)
    assert posterior.derived_errors["offsets"] == 0 < posterior.derived_errors["cube"]


@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
def test_a_loaded_posterior_gives_each_site_its_shape(posterior, tmp_path):
    pytest.importorskip("arviz")
    posterior.save(tmp_path / "posterior.npz")
    loaded = jaxsurr.load(tmp_path / "posterior.npz")
    variables = loaded.to_arviz().posterior.data_vars
    shapes = {name: variable.shape[2:] for name, variable in variables.items()}
    assert shapes == {"mu": (), "theta": (1,), "offsets": (1, 2), "cube": ()}
    with pytest.raises(RuntimeError, match="code of the hierarchical model"):
        loaded.log_prob(loaded.samples[0])


@pytest.mark.parametrize(
    ("create_distribution", "is_exact"),
    [
        (lambda a: dist.Uniform(0, a), True),
        (lambda a: dist.MultivariateNormal(a * jnp.ones(2), a * jnp.eye(2) + 0.5), True),
        (lambda a: dist.Gamma(a, 2.0).expand([2]), False),
        (lambda a: dist.StudentT(4.0, a, 0.2), False),
    ],
    ids=["uniform", "multivariate_normal", "gamma", "student_t"],
)
def test_a_conditional_satisfies_the_change_of_variables(create_distribution, is_exact):
    @jax.jit
    def compute_terms(parent, z):
        distribution = create_distribution(parent)
        conditional = make_conditional(distribution)
        x, log_correction = conditional.forward(z)
        jacobian = jax.jacfwd(lambda z: conditional.forward(z)[0].ravel())(z)
        log_density = distribution.log_prob(x).sum() + jnp.log(jnp.abs(jacobian.diagonal())).sum()
        slope = jax.grad(lambda a: make_conditional(create_distribution(a)).forward(z)[0].sum())
        return log_density, log_correction, conditional.inverse(x), slope(parent)

    z = np.array([0.7, -1.2])[: np.prod(create_distribution(1.7).shape(), dtype=int)]
    log_density, log_correction, recovered, slope = jax.device_get(compute_terms(1.7, z))
    assert log_density == pytest.approx(stats.norm.logpdf(z).sum() + log_correction, abs=1e-8)
    assert (abs(log_correction) < 1e-8) == is_exact
    np.testing.assert_allclose(recovered, z, atol=1e-8)
    assert slope > 0


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (lambda: numpyro.sample("k", dist.Bernoulli(0.5)), "site 'k' is discrete"),
        (
            lambda: numpyro.sample("a", dist.ImproperUniform(dist.constraints.real, (), ())),
            "site 'a' is improper",
        ),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), "no latent site"),
        (lambda: np.sin(numpyro.sample("a", dist.Normal())), "jax.pure_callback"),
    ],
)
def test_an_unsupported_model_is_explained(model, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        jaxsurr.adapters.numpyro.infer(model)


def test_a_site_with_no_quantile_function_matches_quadrature():
    def model():
        concentration = numpyro.sample("concentration", dist.Uniform(1, 5))
        rate = numpyro.sample("rate", dist.Gamma(concentration, 1.0))
        numpyro.sample("count", dist.Poisson(2 * rate), obs=9)

    posterior = jaxsurr.adapters.numpyro.infer(model, num_samples=4000, progress=False)
    grid = np.arange(1.005, 5, 0.01)
    weights = stats.nbinom.pmf(9, grid, 1 / 3)
    mean = np.average(grid, weights=weights)
    assert posterior.converged
    assert posterior.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.08)
    np.testing.assert_allclose(posterior.samples.mean(axis=0), [mean, (mean + 9) / 3], atol=0.12)
