import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from jaxsurr.domain import DESIGNS, as_domain
from jaxsurr.io import archive
from jaxsurr.io.serialization import deserialize_tree, serialize_tree

JOINT = stats.multivariate_normal([1, -2], [[4, 1], [1, 0.5]])
MIXED = {"a": (-1, 3), ("b", "c"): JOINT, "d": stats.gamma(2), "e $\n": stats.t(3, 5, 2)}
GAMMA = stats.make_distribution(stats.gamma)(a=2.0)
SCIPY = [
    stats.gamma(0.3, scale=1e-9),
    stats.gamma(1e4),
    stats.beta(0.5, 2),
    stats.cauchy(1e3, 0.1),
    stats.laplace(),
    stats.triang(0.3),
    stats.loguniform(1e-9, 1),
    stats.weibull_max(2),
    stats.truncnorm(-1, 2, 5),
    stats.norm(3, 1e-6),
    stats.rv_histogram(([1, 0, 3], [0.0, 1, 2, 3]), density=True),
]


@pytest.fixture(scope="module")
def mixed():
    return as_domain(MIXED, "prior")


def compute_normal_scores(distribution, x):
    lower, upper = distribution.cdf(x), distribution.sf(x)
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))


@pytest.mark.parametrize(
    ("prior", "reference"),
    [
        *((distribution, distribution) for distribution in SCIPY),
        (dist.Weibull(3.0, 2.0), stats.weibull_min(2, scale=3)),
        (dist.Normal(1, 2), stats.norm(1, 2)),
        (stats.Normal(mu=1.0, sigma=2.0), stats.norm(1, 2)),
        (stats.truncate(stats.Normal(), 0, 2), stats.truncnorm(0, 2)),
        (stats.exp(stats.Normal()), stats.lognorm(1)),
        (stats.log(GAMMA), stats.loggamma(2)),
        (stats.abs(stats.Normal() + 1), stats.foldnorm(1)),
        (3 * GAMMA - 1, stats.gamma(2, -1, 3)),
        (1 / GAMMA, stats.invgamma(2)),
        (stats.Normal() ** 2, stats.chi2(1)),
        (
            stats.Mixture([stats.Uniform(a=0, b=1), stats.Uniform(a=1, b=3)], weights=[0.5, 0.5]),
            stats.rv_histogram(([2, 1], [0.0, 1, 3]), density=True),
        ),
    ],
)
def test_a_distribution_maps_to_a_standard_normal(prior, reference):
    domain = as_domain([prior], "prior")
    u = np.linspace(-5, 5, 200)[:, None]
    x = domain.denormalise(u)
    np.testing.assert_allclose(compute_normal_scores(reference, x), u, atol=1e-6)
    np.testing.assert_allclose(domain.normalise(x), u, atol=1e-7)
    np.testing.assert_allclose(domain.log_density(x), reference.logpdf(x[:, 0]), atol=1e-4)


def test_the_far_tails_are_exact():
    u = np.array([[-25.0], [-12.0], [12.0], [25.0]])
    x = as_domain([stats.gamma(3)], "prior").denormalise(u)
    np.testing.assert_allclose(compute_normal_scores(stats.gamma(3), x), u, atol=1e-5)


@given(st.floats(0.2, 50), st.floats(0.2, 50))
def test_any_beta_is_monotone_and_stays_inside(a, b):
    domain = as_domain([stats.beta(a, b)], "prior")
    x = domain.denormalise(np.array([-1e9, -50, *np.linspace(-2, 2, 41), 50, 1e9])[:, None])[:, 0]
    assert np.all(np.diff(x) >= 0) and x[0] > 0 and x[-1] < 1
    assert stats.beta(a, b).cdf(x[22]) == pytest.approx(0.5, abs=1e-7)
    assert np.isfinite(domain.normalise([[0.0], [1.0]])).all()


@pytest.mark.parametrize(
    "entry",
    [
        (1, 5),
        [1.0, 5.0],
        stats.uniform(1, 4),
        dist.Uniform(1, 5),
        stats.Uniform(a=1, b=5),
        5 - 4 * stats.Uniform(a=0, b=1),
        stats.truncate(stats.Uniform(a=0, b=5), 1),
    ],
)
def test_every_uniform_is_a_box(entry):
    domain = as_domain([entry], "prior")
    assert domain.is_uniform.all()
    np.testing.assert_array_equal(domain.normalise([[1], [4]]), [[-1], [0.5]])


@pytest.mark.parametrize("entry", [stats.Normal(mu=1, sigma=2), 1 - 2 * stats.Normal()])
def test_a_normal_random_variable_is_not_tabulated(entry):
    domain = as_domain([entry], "prior")
    assert not domain.marginals
    np.testing.assert_allclose([domain.centre, domain.scale], [[1], [2]], rtol=1e-14)


def test_a_normal_mixture_with_a_small_component_is_tabulated():
    mixture = stats.Mixture([stats.Normal(), stats.Normal() + 5], weights=[0.999, 0.001])
    x = np.linspace(-3, 8, 12)
    log_density = as_domain([mixture], "prior").log_density(x[:, None])
    np.testing.assert_allclose(log_density, mixture.logpdf(x), atol=1e-4)


def test_a_box_matches_the_identity_of_the_same_uniform_tabulated():
    identity = as_domain([stats.beta(1, 1, 1, 4), (0, 1)], "prior").get_identity()
    assert as_domain([stats.Uniform(a=1, b=5), (0, 1)], "prior").matches(identity)
    assert not as_domain([stats.Uniform(a=1, b=5.01), (0, 1)], "prior").matches(identity)


@pytest.mark.parametrize(
    ("entry", "reference"),
    [
        (dist.Normal(np.array([0.0, 3.0]), 2).to_event(1), stats.norm([0, 3], 2)),
        (dist.Exponential(np.array([1.0, 4.0])).expand([1, 2]), stats.expon(0, [1, 0.25])),
        (dist.Uniform(0, 3).expand([2]), stats.uniform(0, 3)),
        (stats.gamma([2, 5]), stats.gamma([2, 5])),
        (stats.Normal(mu=[0, 3], sigma=2), stats.norm([0, 3], 2)),
    ],
)
def test_a_batched_distribution_gives_independent_inputs(entry, reference):
    domain = as_domain({"w": entry}, "domain")
    x = domain.denormalise(domain.make_design("sobol", 16, 0))
    assert domain.names in {("w[0]", "w[1]"), ("w[0,0]", "w[0,1]")}
    np.testing.assert_allclose(domain.log_density(x), reference.logpdf(x).sum(axis=1), atol=1e-4)


def test_a_mixed_prior_has_the_product_density(mixed):
    x = mixed.denormalise(mixed.make_design("sobol", 50, 0))
    exact = JOINT.logpdf(x[:, 1:3]) + MIXED["d"].logpdf(x[:, 3]) + MIXED["e $\n"].logpdf(x[:, 4])
    assert mixed.names == ("a", "b", "c", "d", "e $\n")
    np.testing.assert_allclose(mixed.log_density(x), exact - np.log(4), atol=1e-6)
    assert mixed.log_density([4, 0, 0, 1, 0]) == -np.inf


def test_numpyro_and_scipy_joint_normals_agree():
    domain = as_domain({"w": dist.MultivariateNormal(JOINT.mean, JOINT.cov)}, "prior")
    assert domain.names == ("w[0]", "w[1]")
    np.testing.assert_allclose(
        domain.normalise([3, 1]), as_domain(JOINT, "prior").normalise([3, 1])
    )


def test_the_traced_map_agrees_in_value_and_jacobian(mixed):
    u = mixed.make_design("halton", 8, 0)
    x = mixed.denormalise(u)

    @jax.jit
    def evaluate(traced, x):
        return jax.vmap(traced)(x), jax.vmap(jax.jacrev(traced))(x)

    values, jacobians = evaluate(mixed.traced, x)
    np.testing.assert_allclose(values, u, atol=1e-12)
    identities = mixed.normalise_gradients(x, np.asarray(jacobians))
    np.testing.assert_allclose(identities, np.tile(np.eye(5), (8, 1, 1)), atol=1e-10)


def test_a_saved_domain_is_the_same_and_others_are_not(mixed, tmp_path):
    archive.write_archive(tmp_path / "file", "domain", serialize_tree(mixed))
    loaded = deserialize_tree(archive.read_archive(tmp_path / "file")[1])
    u = mixed.make_design("lhs", 5, 0)
    np.testing.assert_array_equal(loaded.denormalise(u), mixed.denormalise(u))
    assert loaded.matches(mixed.get_identity())
    uncorrelated = stats.multivariate_normal(JOINT.mean, [4, 0.5])
    for change in {"a": (-1, 3.001)}, {"d": stats.gamma(2.001)}, {("b", "c"): uncorrelated}:
        assert not as_domain(MIXED | change, "prior").matches(mixed.get_identity())


@pytest.mark.parametrize("kind", DESIGNS)
def test_designs_follow_the_prior_and_the_seed(mixed, kind):
    u = mixed.make_design(kind, 2000, 1)
    np.testing.assert_allclose(np.cov(u.T), np.diag([1 / 3, 1, 1, 1, 1]), atol=0.1)
    assert not np.array_equal(u, mixed.make_design(kind, 2000, 2))
    assert kind == "lhs" or np.array_equal(mixed.make_design(kind, 7, 1), u[:7])


def test_points_come_in_any_form():
    domain = as_domain({"a": (0, 9), "b": (0, 9)}, "domain")
    labelled = {"b": 2, "a": 1}
    frame = pd.DataFrame([labelled | {"note": "text"}])
    for x in [1, 2], np.float32([[1], [2]]), labelled, [labelled], frame, pd.Series(labelled):
        np.testing.assert_array_equal(domain.parse_points(x, "x"), [[1.0, 2.0]], strict=True)
    with pytest.raises(ValueError, match=r"x lacks the inputs \['b'\]"):
        domain.parse_points(frame.drop(columns="b"), "x")
    with pytest.raises(ValueError, match=r"x must have shape \(2,\) or \(n, 2\)"):
        domain.parse_points([1, 2, 3], "x")


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ([], "empty"),
        (None, "list or a dict"),
        ((0, 1), "single input"),
        ([(1, 0)], "reversed"),
        ([(1, 1)], "equal.*fixed parameter as the number 1.0"),
        ([(0, np.inf)], "finite bounds"),
        ([(0, 1, 2)], "shape"),
        ([stats.poisson(3)], "discrete"),
        ([dist.Poisson(3.0)], "discrete"),
        ([stats.gamma], "not frozen"),
        ([dist.Normal], "call it"),
        ([stats.gamma(-1)], "invalid parameters"),
        ([stats.norm(0, -1)], "finite"),
        ([stats.vonmises(1)], "not a normalised density"),
        ([stats.multivariate_t([1, 2])], "NumPyro equivalent"),
        ([(0, 1), 2.0], "fixed number"),
        ([(0, 1), np.nan], "finite"),
        ([(0, 1), True], "not True"),
        ([stats.Normal(mu=0, sigma=-1)], "invalid parameters"),
        ([dist.ProjectedNormal(np.ones(2))], "no bijector"),
        ({("a", "b", "c"): JOINT}, "3 names for 2"),
        ({"a": (0, 1), ("a", "b"): JOINT}, "more than once"),
    ],
)
def test_a_bad_prior_is_explained(spec, cause):
    with pytest.raises((TypeError, ValueError), match=f"prior.*{cause}"):
        as_domain(spec, "prior")


@pytest.mark.skipif(not hasattr(stats, "Binomial"), reason="needs SciPy 1.16")
def test_a_discrete_random_variable_is_refused():
    with pytest.raises(ValueError, match="discrete"):
        as_domain([stats.Binomial(n=9, p=0.5)], "prior")
