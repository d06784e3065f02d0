"""The parts of the output model, against dense linear algebra and closed forms."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from jaxsurr import gp
from jaxsurr.domain import as_domain
from jaxsurr.gp.multi_output import compute_shared_loss, condition_columns, predict_columns
from jaxsurr.gp.prior import assemble
from jaxsurr.inference.models.trust_region import TrustRegion
from jaxsurr.inference.models.whitening import make_prior_whitening
from jaxsurr.inference.outputs.emulator import make_output_prior, make_output_transform
from jaxsurr.inference.outputs.nuisance import make_nuisance_map
from jaxsurr.inference.sampling.shear import fit_shear


@pytest.mark.slow
def test_many_columns_match_a_dense_gp():
    rng = np.random.default_rng(0)
    u, targets = rng.uniform(-1, 1, (8, 2)), rng.normal(size=(8, 3))
    whitening, kernel = make_prior_whitening(np.ones(2, bool)), gp.as_kernel("matern52")
    arguments = np.arange(2), u[0], np.full(2, np.nan), whitening, np.ones(8), np.zeros(8)
    prior = make_output_prior(kernel, *arguments, log_size=0.0, is_noisy=True)
    data = jax.device_put(gp.make_padded_data(u, np.zeros(8), None, np.eye(2), 8, 0))

    def compute_covariance(model):
        system = assemble(model, data)
        return system.covariance + system.features @ system.features.T

    def compute_dense_loss(parameters):
        covariance = compute_covariance(gp.set_parameters(prior, parameters))
        quadratic = (targets * jax.numpy.linalg.solve(covariance, targets)).sum()
        return (jax.numpy.linalg.slogdet(covariance)[1] + quadratic) / 2

    def compute_loss(parameters):
        return compute_shared_loss(gp.set_parameters(prior, parameters), data, targets)

    parameters = gp.get_parameters(prior)
    actual, expected = (
        jax.jit(jax.grad(f))(parameters) for f in (compute_loss, compute_dense_loss)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-8)

    process, columns, residuals, _ = condition_columns(prior, data, targets)
    inverse = np.linalg.inv(jax.jit(compute_covariance)(prior))
    weights = inverse @ targets
    np.testing.assert_allclose(residuals, weights / np.diag(inverse)[:, None], rtol=1e-6)
    gram = columns.innovations.T @ columns.innovations
    np.testing.assert_allclose(gram, targets.T @ weights, rtol=1e-6)
    mean = jax.jit(predict_columns)(process, columns.weights, columns.coefficients, u)
    noise = prior.outputs.noise(np.zeros(8))[:, None]
    np.testing.assert_allclose(mean, targets - noise * weights, atol=1e-6)


@given(st.integers(0, 1000), st.booleans())
def test_output_transform_round_trips(seed, use_log):
    rng = np.random.default_rng(seed)
    y = np.exp(rng.normal(0, 3, (6, 3))) * np.column_stack([[1] * 6, [-1] * 6, [1, -1] * 3])
    transform = make_output_transform(y, y[0], use_log)
    assert transform.is_log.tolist() == [use_log, use_log, False]
    np.testing.assert_allclose(transform.inverse(transform(y)), y, rtol=1e-6)


def test_nuisance_map_matches_the_quantile_functions():
    nuisance_map = make_nuisance_map(as_domain([(1, 3), stats.gamma(2)], "nuisance"))
    u = np.column_stack([np.linspace(-1, 1, 7), np.linspace(-3, 3, 7)])
    expected = np.column_stack([2 + u[:, 0], stats.gamma(2).ppf(stats.norm.cdf(u[:, 1]))])
    np.testing.assert_allclose(nuisance_map(u), expected, rtol=1e-4)


def test_shear_straightens_a_parabola_and_preserves_volume():
    normals = np.random.default_rng(0).normal(size=(2000, 2))
    normals = np.vstack([normals, normals * [-1, 1]])
    v = np.column_stack([5 * normals[:, 0], normals[:, 0] ** 2 + 0.01 * normals[:, 1]])
    shear = fit_shear(v, np.full(len(v), 1 / len(v)))
    straightened = shear.straighten(v)
    assert straightened[:, 1].std() == pytest.approx(0.01, rel=0.05)
    np.testing.assert_allclose(shear.bend(straightened), v, atol=1e-9)
    assert abs(np.linalg.det(jax.jacfwd(shear.straighten)(v[0]))) == pytest.approx(1)


def test_trust_region_grows_after_an_accurate_step_and_shrinks_after_an_inaccurate_one():
    region, point = TrustRegion(np.zeros(2), 0.5), np.array([0.3, 0.4, 9.0])
    assert region.update_radius(point, 0.1).radius > 0.5
    assert region.update_radius(point, 0.7).radius == 0.5
    assert region.update_radius(point, 2.0).radius < 0.5
