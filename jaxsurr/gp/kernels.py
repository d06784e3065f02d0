"""tinygp kernels, evaluated between inputs that are already divided by their length scales."""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import tinygp

from jaxsurr.gp.hyperparameters import Array, Hyperparameter, make_hyperparameter
from jaxsurr.io.serialization import register_type

FAMILIES: dict[str, Any] = {
    "squared_exponential": tinygp.kernels.ExpSquared,
    "matern32": tinygp.kernels.Matern32,
    "matern52": tinygp.kernels.Matern52,
    "rational_quadratic": tinygp.kernels.RationalQuadratic,
}

# A user's kernel is saved under tinygp's own class and field names.
for _module in tinygp.kernels, tinygp.transforms:
    for _member in vars(_module).values():
        if isinstance(_member, type) and issubclass(_member, eqx.Module):
            register_type(_member.__name__)(_member)


@register_type("SmoothDistance")
class SmoothDistance(tinygp.kernels.Distance):
    """Euclidean distance. Unlike tinygp's, it gives a Matérn kernel the right Hessian at zero."""

    def distance(self, X1: Array, X2: Array) -> jax.Array:
        return jnp.sqrt(self.squared_distance(X1, X2) + 1e-12)

    def squared_distance(self, X1: Array, X2: Array) -> jax.Array:
        return jnp.sum(jnp.square(X1 - X2))


class _KnownDistance(SmoothDistance):
    """Takes the squared distances themselves as the first coordinate."""

    def squared_distance(self, X1: Array, X2: Array) -> jax.Array:
        return jnp.asarray(X1)


def compute_squared_distances(a: Array, b: Array) -> Array:
    """Return |a_i - b_j|², of shape (n, m), for rows a (n, d) and b (m, d)."""
    squared = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    # Rounding can give a negative; clipping it must not also clip the derivatives.
    return squared - jax.lax.stop_gradient(jnp.minimum(squared, 0.0))


@register_type("RadialKernel")
class RadialKernel(eqx.Module):
    """One of FAMILIES, with all distances from one matrix product."""

    family: str = eqx.field(static=True)
    log_alpha: Hyperparameter  # Only the rational quadratic uses it.

    def __call__(self, a: Array, b: Array) -> Array:
        return self.at(compute_squared_distances(a, b))

    def at(self, squared: Array) -> Array:
        """The kernel's values at these squared distances."""
        shape = {}
        if self.family == "rational_quadratic":
            shape["alpha"] = jnp.exp(self.log_alpha.value)
        kernel = FAMILIES[self.family](scale=1.0, distance=_KnownDistance(), **shape)
        return kernel.evaluate(squared, None)

    def diagonal(self, a: Array) -> Array:
        return jnp.ones(len(a))


@register_type("CustomKernel")
class CustomKernel(eqx.Module):
    """A user's tinygp kernel. Its own parameters stay fixed."""

    kernel: tinygp.kernels.Kernel

    def __call__(self, a: Array, b: Array) -> Array:
        return self.kernel(jnp.asarray(a), jnp.asarray(b))

    def diagonal(self, a: Array) -> Array:
        return self.kernel(jnp.asarray(a))


@register_type("MixtureKernel")
class MixtureKernel(NamedTuple):
    """k(r) = (1 - w) smooth(r) + w rough(r / ratio), with w = sigmoid(mixture_logit)."""

    smooth: RadialKernel
    rough: RadialKernel
    mixture_logit: Hyperparameter  # the log-odds of the rough part's variance
    log_length_ratio: Hyperparameter

    def __call__(self, a: Array, b: Array) -> Array:
        fraction = jax.nn.sigmoid(self.mixture_logit.value)
        squared = compute_squared_distances(a, b)
        rough = self.rough.at(squared * jnp.exp(-2 * self.log_length_ratio.value))
        return (1 - fraction) * self.smooth.at(squared) + fraction * rough

    def diagonal(self, a: Array) -> Array:
        return jnp.ones(len(a))


@register_type("AnovaKernel")
class AnovaKernel(NamedTuple):
    """k = v radial + (Π_j (1 + g w_j k_j) - 1) / g, a sum over the subsets of the inputs.

    The second term is additive as g → 0, and each further order of interaction is weighted by g.
    k_j = (1 + c r) exp(-c r - r² / 2), with r = |a_j - b_j|, is a squared exponential times a
    Matérn 3/2, which admits kinks for a large c. Inputs have 2 d columns: d for `radial`, then
    d for the k_j, so that each term has its own length scales.
    """

    radial: MixtureKernel
    log_radial_std: Hyperparameter  # log √v
    log_effect_stds: Hyperparameter  # (d,), log √w
    log_effect_scale: Hyperparameter  # Added to each of `log_effect_stds`.
    log_interaction: Hyperparameter  # log g
    log_roughness: Hyperparameter  # log c
    has_effects: Array  # If False, the second term is skipped, with no new compilation.

    def __call__(self, a: Array, b: Array) -> Array:
        dim = a.shape[1] // 2
        effects = self._sum_effects(a.T[dim:, :, None], b.T[dim:, None, :])
        radial = self.radial(a[:, :dim], b[:, :dim])
        return effects + jnp.exp(2 * self.log_radial_std.value) * radial

    def diagonal(self, a: Array) -> Array:
        origin = jnp.zeros((a.shape[1] // 2, 1))
        variance = self._sum_effects(origin, origin) + jnp.exp(2 * self.log_radial_std.value)
        return jnp.broadcast_to(variance, len(a))

    def _sum_effects(self, a: Array, b: Array) -> Array:
        """Return the second term, for coordinates `a` and `b` that broadcast to (d, ...)."""
        interaction = jnp.exp(self.log_interaction.value)
        roughness = jnp.exp(self.log_roughness.value)
        weights = jnp.exp(2 * (self.log_effect_stds.value + self.log_effect_scale.value))

        def add_input(total: Array, coordinate: tuple[Array, ...]) -> tuple[Array, None]:
            left, right, weight = coordinate
            effect = weight * _evaluate_effect(left, right, roughness)
            return total + effect * (1 + interaction * total), None

        def add_inputs() -> Array:
            return jax.lax.scan(jax.checkpoint(add_input), zeros, (a, b, weights))[0]

        zeros = jnp.zeros(jnp.broadcast_shapes(a.shape, b.shape)[1:])
        return jax.lax.cond(self.has_effects, add_inputs, lambda: zeros)


def _evaluate_effect(a: Array, b: Array, roughness: Array) -> Array:
    distance = jnp.abs(a - b)
    return (1 + roughness * distance) * jnp.exp(-distance * (roughness + distance / 2))


Kernel = RadialKernel | CustomKernel | MixtureKernel | AnovaKernel


def make_mixture_kernel() -> MixtureKernel:
    """The squared exponential and the Matérn 5/2, for a function of unknown smoothness."""
    smooth, rough = (
        RadialKernel(name, make_hyperparameter(0, 0))
        for name in ("squared_exponential", "matern52")
    )
    return MixtureKernel(smooth, rough, make_hyperparameter(0, 4), make_hyperparameter(0, 0.7))


def _make_euclidean(kernel: tinygp.kernels.Kernel) -> tinygp.kernels.Kernel:
    """tinygp's default L1 distance makes these families indefinite in several dimensions."""

    def is_radial(node: object) -> bool:
        return isinstance(node, tuple(FAMILIES.values()))

    def replace(node: Any) -> Any:
        stock = (tinygp.kernels.L1Distance, tinygp.kernels.L2Distance)
        if is_radial(node) and type(node.distance) in stock:
            return dataclasses.replace(node, distance=SmoothDistance())
        return node

    return jax.tree.map(replace, kernel, is_leaf=is_radial)


def as_kernel(kernel: str | tinygp.kernels.Kernel) -> Kernel:
    """Checks a user's `kernel` argument."""
    if isinstance(kernel, tinygp.kernels.Kernel):
        return CustomKernel(_make_euclidean(kernel))
    if not isinstance(kernel, str) or kernel not in FAMILIES:
        names = ", ".join(map(repr, FAMILIES))
        raise ValueError(f"kernel must be one of {names} or a tinygp kernel, not {kernel!r}")
    return RadialKernel(kernel, make_hyperparameter(0.5, 1.0))
