"""Non-centred forms of distributions whose parameters depend on other latent sites.

Each is a bijection x = T(z) from scores z with a standard normal reference density. Where T does
not transport that density exactly, the log-correction log p(T(z)) + log |det dT/dz| - log N(z)
accounts for the difference.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import linalg, special, stats
from numpyro import distributions

from jaxsurr.domain.numpyro_priors import unwrap_distribution

_MAX_SCORE = 8.0  # The normal distribution function rounds to 1 beyond this.


class Conditional(NamedTuple):
    """The map between flat scores z (k,) and a site's value x.

    Attributes:
        forward: Returns x and the log-correction.
        inverse: Returns z.
    """

    forward: Callable[[jax.Array], tuple[jax.Array, jax.Array | float]]
    inverse: Callable[[jax.Array], jax.Array]


def make_conditional(distribution: Any) -> Conditional:
    """Return the non-centred form of a site with this distribution."""
    base, shape = unwrap_distribution(distribution), distribution.shape()
    if isinstance(base, distributions.Normal):
        return Conditional(
            lambda z: (base.loc + base.scale * z.reshape(shape), 0.0),
            lambda x: ((x - base.loc) / base.scale).ravel(),
        )
    if base.event_shape or not _has_quantile_function(base):
        return _make_laplace_conditional(distribution, shape, is_elementwise=not base.event_shape)

    def compute_quantile(z: jax.Array) -> tuple[jax.Array, float]:
        return base.icdf(special.ndtr(jnp.clip(z, -_MAX_SCORE, _MAX_SCORE)).reshape(shape)), 0.0

    return Conditional(compute_quantile, lambda x: special.ndtri(base.cdf(x)).ravel())


def _has_quantile_function(distribution: Any) -> bool:
    """Return whether `cdf` and `icdf` exist, and are differentiable in the parameters."""

    def compute_round_trip(distribution: Any) -> jax.Array:
        return jnp.sum(distribution.cdf(distribution.icdf(0.5)))

    try:
        jax.eval_shape(jax.grad(compute_round_trip, allow_int=True), distribution)
    except (NotImplementedError, ImportError, ValueError):
        return False
    return True


def _make_laplace_conditional(
    distribution: Any, shape: tuple[int, ...], is_elementwise: bool
) -> Conditional:
    """Standardise the unconstrained value y by one Newton step from the mean, and the curvature.

    That is exact if y is normal.
    """
    transform = distributions.biject_to(distribution.support)
    unconstrained_shape = transform.inverse_shape(shape)

    def constrain(y: jax.Array) -> tuple[jax.Array, jax.Array]:
        y = y.reshape(unconstrained_shape)
        x = transform(y)
        return x, jnp.sum(distribution.log_prob(x)) + jnp.sum(transform.log_abs_det_jacobian(y, x))

    try:
        initial = transform.inv(jnp.broadcast_to(distribution.mean, shape)).ravel()
    except NotImplementedError:
        initial = jnp.zeros(unconstrained_shape).ravel()
    initial = jnp.where(jnp.isfinite(initial), initial, 0.0)
    initial += 1e-10 * (1 + jnp.abs(initial))  # The third derivative of y ** 2.0 is NaN at y = 0.
    compute_gradient = jax.grad(lambda y: constrain(y)[1])
    # The precision is block diagonal, with blocks of size 1 for independent elements.
    if is_elementwise:
        _, diagonal = jax.jvp(compute_gradient, (initial,), (jnp.ones_like(initial),))
        precision = -diagonal[:, None, None]
    else:
        precision = -jax.jacfwd(compute_gradient)(initial)[None]
    is_definite = jnp.linalg.cholesky(jax.lax.stop_gradient(precision))[:, -1:, -1:] > 0
    factor = jnp.linalg.cholesky(jnp.where(is_definite, precision, jnp.eye(precision.shape[-1])))
    block_shape = (*factor.shape[:2], 1)
    step = linalg.cho_solve((factor, True), compute_gradient(initial).reshape(block_shape))
    centre = initial + step.ravel()
    log_determinant = jnp.log(jnp.diagonal(factor, axis1=1, axis2=2)).sum()

    def transform_scores(z: jax.Array) -> tuple[jax.Array, jax.Array]:
        offset = linalg.solve_triangular(factor, z.reshape(block_shape), trans="T", lower=True)
        x, log_density = constrain(centre + offset.ravel())
        return x, log_density - log_determinant - stats.norm.logpdf(z).sum()

    def compute_scores(x: jax.Array) -> jax.Array:
        return (factor.mT @ (transform.inv(x).ravel() - centre).reshape(block_shape)).ravel()

    return Conditional(transform_scores, compute_scores)
