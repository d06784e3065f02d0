import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

from jaxsurr.domain import as_domain, parse_prior
from jaxsurr.io import archive
from jaxsurr.io.serialization import deserialize_tree, serialize_tree

CONCENTRATION = np.array([0.5, 2.0, 7.0])
COVARIANCE = np.array([[1.0, 0.6], [0.6, 2.0]])


@pytest.fixture(scope="module")
def mixed():
    return parse_prior({"a": (0, 4), "z": 0.3, "w": stats.dirichlet(CONCENTRATION), "b": (1, 2)})[0]


def draw_coordinates(parameterisation, count):
    domain = parameterisation.domain
    return domain.denormalise(domain.make_design("sobol", count, 0))


def test_draws_of_a_dirichlet_have_its_moments(mixed):
    x = mixed.to_parameters(draw_coordinates(mixed, 4096))
    reference = stats.dirichlet(CONCENTRATION)
    assert mixed.names == ("a", "z", "w[0]", "w[1]", "w[2]", "b")
    assert mixed.domain.dim == 4 and (x[:, 1] == 0.3).all()
    np.testing.assert_allclose(x[:, 2:5].mean(axis=0), reference.mean(), atol=1e-3)
    np.testing.assert_allclose(np.cov(x[:, 2:5].T), reference.cov(), atol=1e-4)
    np.testing.assert_array_equal(mixed.bounds, [[0, 0.3, 0, 0, 0, 1], [4, 0.3, 1, 1, 1, 2]])


@pytest.mark.parametrize(
    ("create_distribution", "needs_correction"),
    [
        (lambda: dist.LKJ(3, 1.5), False),
        (
            lambda: dist.TransformedDistribution(
                dist.MultivariateNormal(np.ones(2), COVARIANCE), dist.transforms.ExpTransform()
            ),
            False,
        ),
        (lambda: dist.MultivariateStudentT(5.0, np.ones(2), np.linalg.cholesky(COVARIANCE)), True),
    ],
    ids=["lkj", "log_normal", "student_t"],
)
@pytest.mark.slow
def test_a_multivariate_prior_has_numpyro_log_density(create_distribution, needs_correction):
    distribution = create_distribution()
    parameterisation, correction = parse_prior({"w": distribution})
    z = draw_coordinates(parameterisation, 16)
    x = parameterisation.to_parameters(z)
    actual = parameterisation.domain.log_density(z) - parameterisation.compute_log_jacobian(z)
    assert (correction is not None) == needs_correction
    if needs_correction:
        actual += correction(z)
    expected = jax.jit(distribution.log_prob)(x.reshape(-1, *distribution.shape()))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_the_map_is_the_same_traced_inverted_and_saved(mixed, tmp_path):
    z = draw_coordinates(mixed, 4)
    x = mixed.to_parameters(z)
    archive.write_archive(tmp_path / "file", "map", serialize_tree(mixed))
    loaded = deserialize_tree(archive.read_archive(tmp_path / "file")[1])
    np.testing.assert_array_equal(loaded.to_parameters(z), x)
    np.testing.assert_allclose(jax.jit(mixed.to_parameters)(jnp.asarray(z)), x, atol=1e-15)
    np.testing.assert_allclose(mixed.parse_points(x, "x"), z, atol=1e-10)
    step = 1e-6 * np.arange(1, 5)
    expected = mixed.to_parameters(z + step) - x
    np.testing.assert_allclose(mixed.compute_jacobians(z) @ step, expected, atol=1e-10)


def test_a_dict_of_points_may_hold_arrays_and_omit_fixed_parameters(mixed):
    expected = mixed.parse_points([1, 0.3, 0.2, 0.3, 0.5, 1.5], "x")
    point = {"b": 1.5, "w": [0.2, 0.3, 0.5], "a": 1}
    for x in point, [point], {name: [value] for name, value in point.items()}:
        np.testing.assert_array_equal(mixed.parse_points(x, "x"), expected)


@pytest.mark.parametrize(
    "x", [[1, 0.31, 0.2, 0.3, 0.5, 1.5], [1, 0.3, 0.2, 0.3, 0.6, 1.5], [1, 0.3, 0, 0.5, 0.5, 1.5]]
)
def test_a_point_that_violates_a_constraint_is_refused(mixed, x):
    with pytest.raises(ValueError, match="start must have the prior's fixed values"):
        mixed.parse_points(x, "start")


def test_a_prior_without_fixed_or_constrained_entries_keeps_its_domain():
    prior = [(0, 1), stats.norm(2, 3)]
    parameterisation, _ = parse_prior(prior)
    assert parameterisation.is_identity
    assert parameterisation.domain.get_identity() == as_domain(prior, "prior").get_identity()
