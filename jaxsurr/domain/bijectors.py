"""NumPyro's bijectors onto constrained supports, described by plain values that can be saved."""

import functools
from collections.abc import Callable
from dataclasses import InitVar, dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.domain.marginal import Array
from jaxsurr.io.serialization import register_type

# Bounds of each element, by the name of the constraint in numpyro.distributions.constraints.
_ELEMENT_BOUNDS = {
    "corr_cholesky": (-1.0, 1.0),
    "corr_matrix": (-1.0, 1.0),
    "l1_ball": (-1.0, 1.0),
    "lower_cholesky": (-np.inf, np.inf),
    "ordered_vector": (-np.inf, np.inf),
    "positive_definite": (-np.inf, np.inf),
    "positive_ordered_vector": (0.0, np.inf),
    "positive_semidefinite": (-np.inf, np.inf),
    "scaled_unit_lower_cholesky": (-np.inf, np.inf),
    "simplex": (0.0, 1.0),
    "softplus_lower_cholesky": (-np.inf, np.inf),
}


@register_type("Bijector")
class Bijector(NamedTuple):
    """The map x = T(z) from k unconstrained coordinates to the m elements of a parameter array.

    Attributes:
        constraint: The name of a constraint in `numpyro.distributions.constraints`.
        shape: The shape of the parameter array.
        event_dim: The number of trailing axes that the constraint couples.
        low, high: (m,), the bounds of each element.
    """

    constraint: str
    shape: tuple[int, ...]
    event_dim: int
    low: np.ndarray
    high: np.ndarray

    def forward(self, z: Array) -> tuple[jax.Array, jax.Array]:
        """Map z (..., k) to x (..., m), and return that with log |det dx/dz|, of shape (...)."""
        return _apply_forward(*self, z)

    def inverse(self, x: Array) -> jax.Array:
        """Map x (..., m) to z (..., k), which is not finite on the boundary of the support."""
        return _apply_inverse(*self, x)


@register_type("FunctionBijector")
@dataclass(eq=False)
class FunctionBijector:
    """A bijector given by the functions `forward` and `inverse`, as `Bijector` defines them.

    A saved file holds no code, so a loaded one has only the bounds `low` and `high`.
    """

    low: np.ndarray
    high: np.ndarray
    functions: InitVar[tuple[Callable[..., Any], Callable[..., Any]] | None] = None

    def __post_init__(self, functions: Any) -> None:
        self.is_available = functions is not None
        self.forward: Callable[..., Any] = functions[0] if functions else _raise_unavailable
        self.inverse: Callable[..., Any] = functions[1] if functions else _raise_unavailable


def _raise_unavailable(_: Array) -> Any:
    raise RuntimeError(
        "this needs the code of the hierarchical model, which a saved posterior does not hold; "
        "use its samples, or resume the run from its checkpoint"
    )


def make_bijector(support: Any, shape: tuple[int, ...], label: str) -> Bijector | None:
    """Return the bijector onto a NumPyro `support`, or None if that is unconstrained."""
    from numpyro.distributions import constraints

    while isinstance(support, constraints.independent):
        support = support.base_constraint
    names = [name for name in _ELEMENT_BOUNDS if support is getattr(constraints, name)]
    low, high = _ELEMENT_BOUNDS[names[0]] if names else get_support_bounds(support)
    if names:
        name = names[0]
    elif isinstance(support, constraints.zero_sum):
        name = "zero_sum"
    elif support.event_dim:
        raise ValueError(f"{label} has the support {support}, which has no bijector")
    elif np.isinf(low).all() and np.isinf(high).all():
        return None
    else:
        has_low, has_high = np.isfinite(low).all(), np.isfinite(high).all()
        name = "interval" if has_low and has_high else "greater_than" if has_low else "less_than"
    bounds = (np.broadcast_to(np.asarray(bound, float), shape).flatten() for bound in (low, high))
    return Bijector(name, shape, support.event_dim, *bounds)


def get_support_bounds(support: Any) -> tuple[Any, Any]:
    """Return the lower and upper bounds of a scalar NumPyro constraint, infinite where absent."""
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)


def _make_transform(
    constraint: str, shape: tuple[int, ...], event_dim: int, low: Array, high: Array
) -> Any:
    from numpyro.distributions import biject_to, constraints

    low, high = low.reshape(shape), high.reshape(shape)
    arguments: dict[str, tuple[Any, ...]] = {
        "interval": (low, high),
        "greater_than": (low,),
        "less_than": (high,),
        "zero_sum": (event_dim,),
    }
    support = getattr(constraints, constraint)
    return biject_to(support(*arguments[constraint]) if constraint in arguments else support)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply_forward(
    constraint: str, shape: tuple[int, ...], event_dim: int, low: Array, high: Array, z: Array
) -> tuple[jax.Array, jax.Array]:
    transform = _make_transform(constraint, shape, event_dim, low, high)

    def transform_point(point: jax.Array) -> tuple[jax.Array, jax.Array]:
        point = point.reshape(transform.inverse_shape(shape))
        x = transform(point)
        return x.ravel(), jnp.sum(transform.log_abs_det_jacobian(point, x))

    return jnp.vectorize(transform_point, signature="(k)->(m),()")(z)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply_inverse(
    constraint: str, shape: tuple[int, ...], event_dim: int, low: Array, high: Array, x: Array
) -> jax.Array:
    inverse = _make_transform(constraint, shape, event_dim, low, high).inv
    return jnp.vectorize(lambda row: inverse(row.reshape(shape)).ravel(), signature="(m)->(k)")(x)
