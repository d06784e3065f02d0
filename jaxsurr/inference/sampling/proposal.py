"""A defensive Gaussian mixture that follows the surrogate posterior, for importance sampling.

The mixture is defined in unconstrained coordinates that are linear inside the box and move its
bounds to infinity. So a thin ridge stays straight, and an uninformed input is nearly Gaussian.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import erf

from jaxsurr.gp import Array
from jaxsurr.inference.models.target import compute_log_prior
from jaxsurr.inference.models.whitening import Whitening, compute_moments, make_whitening
from jaxsurr.inference.sampling.shear import Shear, fit_shear, make_identity_shear
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function

COMPONENT_COUNT = 16
EM_STEPS = 4
# Of every 32 draws, 21 come from the mixture, 7 and 3 from wider copies, and 1 from the prior.
_DEFENSIVE_COMPONENTS = np.array([0] * 21 + [1] * 7 + [2] * 3 + [3])
_DEFENSIVE_WEIGHTS = np.bincount(_DEFENSIVE_COMPONENTS) / len(_DEFENSIVE_COMPONENTS)
_MAX_COORDINATE = 1 - 1e-15


def _compute_defensive_scales(dim: int) -> np.ndarray:
    return 1 + np.array([0.1, 1.0, 3.0]) / dim**0.5


@register_type("BoxBijector")
class BoxBijector(NamedTuple):
    """u = softclip(bend(mean + z @ axes)), where uniform inputs are clipped softly to (-1, 1).

    Attributes:
        mean: (D,).
        axes, whitening_matrix: (D, D), triangular and inverse to each other.
        widths: (D,), the distance over which the clipping sets in.
        is_uniform: (D,).
        shear: Provides `bend`; None is the identity.
    """

    mean: Array
    axes: Array
    whitening_matrix: Array
    widths: Array
    is_uniform: Array
    shear: Shear | None = None

    def forward(self, z: Array) -> Array:
        v, w = self._compute_unclipped(z), self.widths
        clipped = w * (jax.nn.softplus((v + 1) / w) - jax.nn.softplus((v - 1) / w)) - 1
        return jnp.where(self.is_uniform, jnp.clip(clipped, -_MAX_COORDINATE, _MAX_COORDINATE), v)

    def inverse(self, u: Array) -> Array:
        v = _invert_softclip(u, self.widths, self.is_uniform)
        v = v if self.shear is None else self.shear.straighten(v)
        return (v - self.mean) @ self.whitening_matrix

    def compute_log_jacobian(self, z: Array) -> Array:
        """Return log |du / dz|."""
        v, w = self._compute_unclipped(z), self.widths
        terms = -jax.nn.softplus((-1 - v) / w) - jax.nn.softplus((v - 1) / w)
        terms += jnp.log(-jnp.expm1(-2 / w))
        return jnp.where(self.is_uniform, terms, 0.0).sum(-1) + jnp.log(jnp.diag(self.axes)).sum()

    def _compute_unclipped(self, z: Array) -> Array:
        v = self.mean + z @ self.axes
        return v if self.shear is None else self.shear.bend(v)


def _invert_softclip(u: Array, widths: Array, is_uniform: Array) -> Array:
    xp = u.__array_namespace__()
    safe = xp.where(is_uniform, xp.clip(u, -_MAX_COORDINATE, _MAX_COORDINATE), 0.0)
    return u + widths * xp.log(xp.expm1((-1 - safe) / widths) / xp.expm1((safe - 1) / widths))


@register_type("Proposal")
class Proposal(NamedTuple):
    """A mixture of J Gaussians in the bijector's coordinates z.

    Attributes:
        log_weights: (J,).
        means: (J, D).
        cholesky_factors: (J, D, D), upper triangular R with Rᵀ R the covariance.
        whitening_matrices: (J, D, D), their inverses.
    """

    bijector: BoxBijector
    log_weights: Array
    means: Array
    cholesky_factors: Array
    whitening_matrices: Array

    def draw_points(self, normals: Array) -> Array:
        """Map standard normals (n, D) to draws u (n, D), stratified over the components."""
        count, dim = normals.shape
        components = resample_systematically(jnp.exp(self.log_weights), count)
        defensive = _DEFENSIVE_COMPONENTS[np.arange(count) * 13 % len(_DEFENSIVE_COMPONENTS)]
        steps = normals * np.append(_compute_defensive_scales(dim), 1.0)[defensive, None]
        z = self.means[components] + (steps[:, :, None] * self.cholesky_factors[components]).sum(1)
        uniform = _MAX_COORDINATE * erf(normals / np.sqrt(2))
        prior = jnp.where(self.bijector.is_uniform, uniform, normals)
        return jnp.where(defensive[:, None] == 3, prior, self.bijector.forward(z))

    def compute_log_density(self, u: Array) -> Array:
        """Return the log-density (n,) of `draw_points` at `u` (n, D)."""
        dim = u.shape[1]
        z, scales = self.bijector.inverse(u), _compute_defensive_scales(dim)[:, None, None]
        radii, log_norms = self._compute_component_terms(z)
        log_scales = dim * np.log(scales * np.sqrt(2 * np.pi))
        defensive = np.log(_DEFENSIVE_WEIGHTS[:3, None, None]) - log_scales
        mixture = jax.nn.logsumexp(defensive + log_norms - 0.5 * radii / scales**2, axis=(0, 1))
        prior = np.log(_DEFENSIVE_WEIGHTS[3]) + compute_log_prior(u, self.bijector.is_uniform)
        return jnp.logaddexp(mixture - self.bijector.compute_log_jacobian(z), prior)

    def _compute_component_terms(self, z: Array) -> tuple[Array, Array]:
        """Return the squared Mahalanobis distances (J, n) and the log-normalizers (J, 1)."""
        matrices = self.whitening_matrices
        whitened = z @ matrices - self.means[:, None] @ matrices
        log_determinants = jnp.log(jnp.diagonal(matrices, axis1=1, axis2=2)).sum(1)
        return (whitened * whitened).sum(-1), (self.log_weights + log_determinants)[:, None]


def resample_systematically(weights: Array, count: int, offset: float = 0.5) -> Array:
    """Return `count` ascending indices into normalized `weights`, on the host or under jit."""
    xp = weights.__array_namespace__()
    options = {} if xp is np else {"method": "compare_all"}  # It compiles fastest.
    indices = xp.searchsorted(xp.cumsum(weights), (np.arange(count) + offset) / count, **options)
    return xp.minimum(indices, len(weights) - 1)


def _factorize(covariance: Array) -> tuple[Array, Array]:
    """Return the upper Cholesky factors of (..., D, D), and their inverses."""
    identity = jnp.broadcast_to(jnp.eye(covariance.shape[-1]), covariance.shape)
    factor = jnp.linalg.cholesky(covariance * (1 + 1e-12 * identity) + 1e-30 * identity).mT
    return factor, solve_triangular(factor, identity)


def fit_proposal(u: np.ndarray, weights: np.ndarray, is_uniform: np.ndarray) -> Proposal:
    """Fit a bijector and a mixture to points (n, D) with normalized `weights` (n,)."""
    conditional_stds = make_whitening(*compute_moments(u, weights)).compute_conditional_stds()
    widths = 0.6 * conditional_stds
    v = _invert_softclip(u, widths, is_uniform)
    return fit_mixture(v, weights, widths, is_uniform, fit_shear(np.asarray(v), weights))


@compile_function()
def fit_mixture(
    v: Array, weights: Array, widths: Array, is_uniform: Array, shear: Shear
) -> Proposal:
    """Run weighted EM on unclipped points (n, D).

    Each covariance is shrunk towards the pooled one, more so in many dimensions.
    """
    dim, v = v.shape[1], shear.straighten(v)
    mean, covariance = compute_moments(v, weights)
    bijector = BoxBijector(mean, *_factorize(covariance), widths, is_uniform, shear)
    z = (v - mean) @ bijector.whitening_matrix
    shrinkage = 0.5 * dim**2 * (weights @ weights)

    def run_em_step(_: Array, proposal: Proposal) -> Proposal:
        radii, log_norms = proposal._compute_component_terms(z)
        responsibilities = jax.nn.softmax(log_norms - 0.5 * radii, axis=0) * weights
        totals = responsibilities.sum(1) + 1e-12
        means = responsibilities @ z / totals[:, None]
        offsets = z - means[:, None]
        scatter = (offsets * responsibilities[:, :, None]).mT @ offsets
        pooled = scatter.sum(0) + 1e-6 * jnp.eye(dim)
        covariances = (scatter + shrinkage * pooled) / (totals + shrinkage)[:, None, None]
        return Proposal(bijector, jnp.log(totals), means, *_factorize(covariances))

    scale = COMPONENT_COUNT ** (-1 / dim)
    identities = np.tile(np.eye(dim), (COMPONENT_COUNT, 1, 1))
    means = z[resample_systematically(weights, COMPONENT_COUNT)] * (1 - scale**2) ** 0.5
    log_weights = np.zeros(COMPONENT_COUNT)
    start = Proposal(bijector, log_weights, means, identities * scale, identities / scale)
    return jax.lax.fori_loop(0, EM_STEPS, run_em_step, start)


def make_gaussian_proposal(whitening: Whitening, is_uniform: np.ndarray) -> Proposal:
    """Return a proposal with the moments of `whitening`, on the host."""
    dim = whitening.dim
    axes = np.linalg.cholesky(whitening.covariance).T
    widths = 0.3 * whitening.compute_conditional_stds()
    identities = np.tile(np.eye(dim), (COMPONENT_COUNT, 1, 1))
    bijector = BoxBijector(
        whitening.mean, axes, np.linalg.inv(axes), widths, is_uniform, make_identity_shear(dim)
    )
    log_weights = np.full(COMPONENT_COUNT, -np.log(COMPONENT_COUNT))
    return Proposal(bijector, log_weights, np.zeros((COMPONENT_COUNT, dim)), identities, identities)
