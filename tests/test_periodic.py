"""Periodic parameters: a peak across the bounds of the prior is one mode."""

import jax
import numpy as np
import pytest
from likelihoods import infer
from scipy import special, stats

import jaxsurr
from jaxsurr.inference.models.periodic import BranchCuts
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.observations import Observations, OutputRows

pytestmark = pytest.mark.slow

CONCENTRATION, PEAK = 20.0, 0.05
PRIOR = {"phase": (0, 2 * np.pi), "offset": (-6, 6)}
LOG_EVIDENCE = np.log(special.i0e(CONCENTRATION)) - np.log(12)


def compute_log_likelihood(x):
    """Von Mises in the phase, and normal in the offset around a function of the phase."""
    offset_term = stats.norm.logpdf(x[..., 1], np.sin(x[..., 0]), 0.5)
    return CONCENTRATION * (np.cos(x[..., 0] - PEAK) - 1) + offset_term


@pytest.fixture(scope="module")
def posterior():
    return infer(compute_log_likelihood, PRIOR, periodic="phase")


def test_peak_across_the_bounds_is_one_mode(posterior):
    phases = posterior.samples[:, 0]
    assert posterior.converged, posterior.message
    assert len(posterior.surrogate.modes) == 1
    assert abs(posterior.log_evidence - LOG_EVIDENCE) < 0.06
    assert phases.min() >= 0 and phases.max() <= 2 * np.pi
    centered = (phases - PEAK + np.pi) % (2 * np.pi) - np.pi
    assert stats.kstest(centered, stats.vonmises(CONCENTRATION).cdf).statistic < 0.05


def test_saved_result_keeps_the_period(posterior, tmp_path):
    posterior.save(tmp_path / "posterior.npz")
    loaded = jaxsurr.load(tmp_path / "posterior.npz")
    x = np.array([[0.0, 0.1], [2 * np.pi, 0.1], [0.2, 0.3], [6.1, -0.2]])
    assert loaded.periodic == ("phase",)
    np.testing.assert_allclose(loaded.surrogate.predict(x), compute_log_likelihood(x), atol=0.1)
    pytest.importorskip("getdist")
    assert loaded.to_getdist().ranges.periodic == {"phase"}


def make_random_cuts(rng):
    is_periodic, is_uniform = np.array([[1, 1, 0, 0], [1, 0, 1, 0]], bool)
    return BranchCuts(is_periodic, is_uniform, rng.uniform(0, 2, 4) * is_periodic)


def draw_prior(cuts, count, rng):
    return np.where(cuts.is_uniform, rng.uniform(-1, 1, (count, 4)), rng.normal(size=(count, 4)))


@pytest.mark.parametrize("seed", range(3))
def test_rotation_is_invertible_and_preserves_the_prior(seed):
    rng = np.random.default_rng(seed)
    cuts = make_random_cuts(rng)
    u = draw_prior(cuts, 4000, rng)
    rotated = cuts.rotate(u)
    np.testing.assert_allclose(cuts.unrotate(rotated), u, atol=1e-9)
    np.testing.assert_array_equal(rotated[:, 2:], u[:, 2:])
    assert stats.kstest(rotated[:, 0], stats.uniform(-1, 2).cdf).pvalue > 1e-4
    assert stats.kstest(rotated[:, 1], stats.norm.cdf).pvalue > 1e-4


@pytest.mark.parametrize("basis", [None, np.eye(4)[::-1]])
def test_derivatives_follow_the_rotation(basis):
    rng = np.random.default_rng(0)
    cuts = make_random_cuts(rng)
    subspace, u = InformedSubspace(cuts.is_uniform, basis, cuts=cuts), draw_prior(cuts, 1, rng)
    gradients = rng.normal(size=(1, 4))
    outputs = OutputRows(np.zeros((1, 1)), gradients[:, None], 0)
    projected = subspace.project_observations(Observations(u, np.zeros(1), gradients, outputs))
    jacobian = jax.jit(jax.jacfwd(lambda x: subspace.project(x, jax.scipy.special)))(u[0])
    np.testing.assert_allclose(projected.gradients @ np.asarray(jacobian), gradients)
    np.testing.assert_allclose(subspace.lift(projected.u, rng)[0], u)
    if basis is None:
        np.testing.assert_array_equal(projected.outputs.jacobians[:, 0], projected.gradients)


def test_cut_moves_into_the_gap_between_modes_and_stays_for_a_flat_density():
    cuts = BranchCuts(np.array([True]), np.array([True]), np.zeros(1))
    modes, flat = np.array([[0.95], [-0.45]]), np.linspace(-1, 1, 50)[:, None]
    moved = cuts.move_from_mass(modes, np.full(2, 0.5))
    np.testing.assert_allclose(moved.rotate(modes)[:, 0], [-0.3, 0.3], atol=0.03)
    assert moved.move_from_mass(modes, np.full(2, 0.5)) is moved
    assert cuts.move_from_mass(flat, np.full(50, 0.02)) is cuts


@pytest.mark.parametrize(
    ("periodic", "expected"), [(None, ()), ([], ()), (1, (0,)), (np.array([-1, 0, 1]), (0, 2))]
)
def test_indices_count_fixed_parameters(periodic, expected):
    prior = {"fixed": 1.0, "a": (0, 1), "b": stats.norm(), "c": stats.beta(2, 2)}
    learner = jaxsurr.Learner(prior, periodic=periodic)
    assert learner._strategy.config.periodic_indices == expected


@pytest.mark.parametrize(
    ("periodic", "error", "message"),
    [
        (["angle"], ValueError, "'angle', but the prior's parameters are"),
        ([2], ValueError, "index 2, but there are 2"),
        ([True, False], TypeError, "names or indices"),
        (["normal"], ValueError, "'normal' needs a prior of its own with finite bounds"),
    ],
)
def test_invalid_periodic_raises(periodic, error, message):
    with pytest.raises(error, match=message):
        jaxsurr.Learner({"phase": (0, 1), "normal": stats.norm()}, periodic=periodic)
