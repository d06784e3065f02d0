"""`Domain.normalise` for one point, as a pytree that works under jit, grad and vmap."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxsurr.domain.marginal import Array, Marginal


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class TracedMap:
    """Call it on x of shape (D,) to get u of shape (D,)."""

    centre: Array
    scale: Array
    correlated: Array  # (k,) indices of the inputs with a joint normal distribution
    whitening: Array  # (k, k)
    tabulated: Array  # (j,) indices of the inputs that are neither uniform nor normal
    marginals: Marginal | None  # stacked along a first axis of length j

    def compute_log_density(self, x: ArrayLike, is_uniform: Array) -> jax.Array:
        """Return the log-density at x (D,) inside the support. `is_uniform` is the domain's."""
        u, x = self(x), jnp.asarray(x)
        terms = jnp.where(is_uniform, -jnp.log(2.0), jax.scipy.stats.norm.logpdf(u))
        log_density = jnp.sum(terms - jnp.log(self.scale)) + jnp.log(jnp.diag(self.whitening)).sum()
        if self.marginals is not None:
            derivative = jax.grad(lambda value, marginal: marginal.normalise(value, jnp))
            log_density += jnp.log(jax.vmap(derivative)(x[self.tabulated], self.marginals)).sum()
        return log_density

    def __call__(self, x: ArrayLike) -> jax.Array:
        x = jnp.asarray(x)
        u = (x - self.centre) / self.scale
        if len(self.correlated):
            u = u.at[self.correlated].set(self.whitening @ u[self.correlated])
        if self.marginals is not None:
            normalise_each = jax.vmap(lambda marginal, value: marginal.normalise(value, jnp))
            u = u.at[self.tabulated].set(normalise_each(self.marginals, x[self.tabulated]))
        return u
