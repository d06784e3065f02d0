"""An emulator's inputs, and the map from the user's values to the encoded inputs of its GPs.

A point passes through three forms: the user's values; numeric points (n, D), in which a label is
its index; and encoded inputs (n, F), which are scaled and hold one column for each label.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import validation
from jaxsurr.domain import Domain, TracedMap, as_domain
from jaxsurr.emulation.design_structure import Reference
from jaxsurr.emulation.discrete import Categorical, Discrete, Integer, decode_points, encode_labels
from jaxsurr.emulation.transforms import get_namespace
from jaxsurr.gp import Array
from jaxsurr.io.serialization import register_type
from jaxsurr.prediction import is_traced, parse_points

_REFERENCE_COUNT = 512
_MIN_SKEWNESS = 0.02  # Of the 16%, 50% and 84% quantiles. A distribution with less stays linear.
_BOUND_TOLERANCE = 1e-6  # Relative, so that a bound that was rounded to float32 is accepted.


@register_type("BoundedScaling")
class BoundedScaling(NamedTuple):
    """(g(x) - centre) / scale, where g(x) is x if `sign` is 0, and else log(sign (x - pole)).

    This replaces the normal score of an input whose distribution has a bound, where that score is
    infinite. The pole makes the distribution symmetric: it is 0 for a log-uniform or a log-normal.
    All fields have shape (D,), and give the identity for the other inputs.
    """

    sign: Array
    pole: Array
    min_distance: Array  # From the pole; it keeps g finite where the pole is the bound.
    centre: Array
    scale: Array

    def __call__(self, x: Array) -> Array:
        xp = get_namespace(x, self.pole)
        logarithm = xp.log(self._get_distance(x))
        return (xp.where(self.sign == 0, x, logarithm) - self.centre) / self.scale

    def compute_inverse_derivative(self, x: np.ndarray) -> np.ndarray:
        """Return dx / d(scaled x), elementwise."""
        return np.asarray(self.scale) * np.where(
            self.sign == 0, 1.0, self.sign * self._get_distance(x)
        )

    def _get_distance(self, x: Array) -> Array:
        return get_namespace(x, self.pole).maximum(self.sign * (x - self.pole), self.min_distance)


@register_type("InputSpace")
@dataclass(frozen=True, eq=False)
class InputSpace:
    """The inputs of an emulator.

    Attributes:
        domain: The distribution of the numeric points. A discrete input is uniform before rounding.
        kinds: For each input, its `Categorical` or `Integer`, or None.
        scaling: For the inputs with a bounded distribution, or None to keep their normal scores.
    """

    domain: Domain
    kinds: tuple[Discrete | None, ...]
    scaling: BoundedScaling | None

    @property
    def has_labels(self) -> bool:
        return any(isinstance(kind, Categorical) for kind in self.kinds)

    def parse(self, x: Any, argument: str) -> np.ndarray:
        """Return the user's training points as numeric points (n, D)."""
        names = self.domain.names
        points = self.domain.parse_points(encode_labels(x, names, self.kinds, argument), argument)
        _require_support(points, names, self._support, argument)
        for name, kind, column in zip(names, self.kinds, points.T, strict=True):
            if isinstance(kind, Integer):
                is_invalid = column != np.clip(np.round(column), kind.low, kind.high)
                if is_invalid.any():
                    raise ValueError(
                        f"{argument}[{name!r}] must be a whole number from {kind.low} to "
                        f"{kind.high}, not {column[is_invalid][0]:g}"
                    )
        return points

    def decode(self, points: np.ndarray) -> np.ndarray:
        """Return numeric points (..., D) in the user's values."""
        return decode_points(points, self.kinds)

    def encode(self, points: np.ndarray) -> np.ndarray:
        """Map numeric points (n, D) to encoded inputs (n, F)."""
        u = self._unscaled_domain.normalise(points)
        return np.asarray(_finish_encoding(points, u, self.scaling, self.kinds))

    def encode_gradients(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """Map dy/dx (n, m, D) at `points` to the encoded inputs, none of which is categorical."""
        gradients = self._unscaled_domain.normalise_gradients(points, gradients)
        if self.scaling is None:
            return gradients
        return gradients * self.scaling.compute_inverse_derivative(points)[:, None]

    def normalise_gradients(self, points: np.ndarray, encoded: np.ndarray) -> np.ndarray:
        """Map gradients (n, m, D) in the encoded inputs to the domain's normalised coordinates."""
        ones, factors = np.ones((len(points), 1, self.domain.dim)), np.ones_like(points)[:, None]
        columns = [k for k in self.domain.marginals if k not in self._unscaled_domain.marginals]
        if columns:
            normalised = self.domain.normalise_gradients(points, ones)[..., columns]
            factors[..., columns] = normalised / self.encode_gradients(points, ones)[..., columns]
        return encoded * factors

    def make_points(self, u: np.ndarray) -> np.ndarray:
        """Map the domain's normalised coordinates (n, D) to numeric points."""
        points = self.domain.denormalise(u)
        rounded = np.clip(np.round(points), self.domain.low + 0.5, self.domain.high - 0.5) + 0.0
        return np.where([kind is None for kind in self.kinds], points, rounded)

    @cached_property
    def reference(self) -> Reference:
        points = self.make_points(self.domain.make_design("lhs", _REFERENCE_COUNT, 0))
        widths = [len(kind.labels) if isinstance(kind, Categorical) else 1 for kind in self.kinds]
        return Reference(self.encode(points), np.repeat([not kind for kind in self.kinds], widths))

    @cached_property
    def traced(self) -> "InputEncoder":
        normalise = self._unscaled_domain.traced
        return InputEncoder(self.domain.names, self.kinds, normalise, self.scaling, self._support)

    @cached_property
    def _unscaled_domain(self) -> Domain:
        """The domain whose normalisation leaves the inputs of `scaling` as they are."""
        if self.scaling is None:
            return self.domain
        scaled = _list_bounded_inputs(self.domain)
        marginals = {k: value for k, value in self.domain.marginals.items() if k not in scaled}
        return replace(self.domain, marginals=marginals)

    @cached_property
    def _support(self) -> np.ndarray:
        """(2, D). A range `(low, high)` is no limit: a model may extrapolate beyond it."""
        bounds = np.where(
            self.domain.is_uniform, [[-np.inf], [np.inf]], [self.domain.low, self.domain.high]
        )
        return bounds + _BOUND_TOLERANCE * np.abs(bounds) * [[-1], [1]]


class InputEncoder(eqx.Module):
    """`InputSpace.encode` as a pytree, which works under `jit`, `grad` and `vmap`."""

    names: tuple[str, ...] = eqx.field(static=True)
    kinds: tuple[Discrete | None, ...] = eqx.field(static=True)
    normalise: TracedMap
    scaling: BoundedScaling | None
    support: Array  # (2, D)

    def __call__(self, points: Array) -> Array:
        """Map (n, D) to (n, F). A point outside the support gives NaN."""
        u = _finish_encoding(points, jax.vmap(self.normalise)(points), self.scaling, self.kinds)
        is_outside = (points < self.support[0]) | (points > self.support[1])
        return u * jnp.where(is_outside.any(axis=1, keepdims=True), jnp.nan, 1.0)

    def parse(self, x: Any) -> tuple[Array, bool]:
        """Return the user's query as numeric points (n, D), and whether it was a single point."""
        points, is_single = parse_points(encode_labels(x, self.names, self.kinds, "x"), self.names)
        if not is_traced((points, self.support)):
            _require_support(np.asarray(points), self.names, np.asarray(self.support), "x")
        return points, is_single


def as_input_space(spec: Any, argument: str) -> InputSpace:
    """Return the inputs of a user's `domain`, whose entries may be `Categorical` or `Integer`."""
    if isinstance(spec, InputSpace):
        return spec
    if isinstance(spec, Categorical | Integer):
        spec = [spec]
    entries = list(spec.values()) if isinstance(spec, Mapping) else spec
    if not isinstance(entries, list | tuple) or not any(isinstance(e, Discrete) for e in entries):
        domain = as_domain(spec, argument)
        return InputSpace(domain, (None,) * domain.dim, _make_bounded_scaling(domain))
    numeric = [entry.bounds if isinstance(entry, Discrete) else entry for entry in entries]
    domain = as_domain(
        dict(zip(spec, numeric, strict=True)) if isinstance(spec, Mapping) else numeric, argument
    )
    kinds: list[Discrete | None] = []
    for entry in entries:  # A multivariate normal is one entry for several inputs.
        kinds += (
            [entry] if isinstance(entry, Discrete) else [None] * as_domain([entry], argument).dim
        )
    return InputSpace(domain, tuple(kinds), _make_bounded_scaling(domain))


def _finish_encoding(
    points: Array, u: Array, scaling: BoundedScaling | None, kinds: tuple[Discrete | None, ...]
) -> Array:
    u = u if scaling is None else scaling(u)
    if not any(isinstance(kind, Categorical) for kind in kinds):
        return u
    columns = [
        1.0 * (points[:, [index]] == np.arange(len(kind.labels)))
        if isinstance(kind, Categorical)
        else u[:, [index]]
        for index, kind in enumerate(kinds)
    ]
    return get_namespace(u).hstack(columns)


def _require_support(
    points: np.ndarray, names: tuple[str, ...], support: np.ndarray, argument: str
) -> None:
    is_outside = (points < support[0]) | (points > support[1])
    if is_outside.any():
        row, column = np.argwhere(is_outside)[0]
        low, high = support[:, column]
        raise ValueError(
            f"{argument}[{names[column]!r}] is {points[row, column]:g} in row {row}, outside the "
            f"support [{low:.5g}, {high:.5g}] of its distribution"
        )


def _list_bounded_inputs(domain: Domain) -> list[int]:
    return [k for k in domain.marginals if np.isfinite([domain.low[k], domain.high[k]]).any()]


def _make_bounded_scaling(domain: Domain) -> BoundedScaling | None:
    if not (indices := _list_bounded_inputs(domain)):
        return None
    fields = np.tile([0.0, 0.0, 1.0, 0.0, 1.0], (domain.dim, 1))
    for index in indices:
        quantiles = domain.marginals[index].denormalise(np.array([-8.0, -1.0, 0.0, 1.0, 8.0]))
        fields[index] = _fit_shifted_log(quantiles, domain.low[index], domain.high[index])
    return BoundedScaling(*validation.as_finite_array(fields.T, "the scaling of domain"))


def _fit_shifted_log(quantiles: np.ndarray, low: float, high: float) -> tuple[float, ...]:
    """Return one input's `BoundedScaling`, from its quantiles at normal scores -8, -1, 0, 1, 8."""
    below, above = np.diff(quantiles[1:4])
    sign = np.sign(above - below)
    bound = low if sign > 0 else high
    if abs(above - below) < _MIN_SKEWNESS * (above + below) or np.isinf(bound):
        return 0.0, 0.0, 1.0, quantiles[2], (above + below) / 2
    # Distances from the bound, ascending. Beyond it by `shift`, they are in geometric progression.
    extreme, near, middle, far, _ = np.sort(np.abs(quantiles - bound))
    shift = (middle**2 - near * far) / (near + far - 2 * middle)
    if shift < 0 or (bound == 0 and shift < 1e-6 * near):  # The pole is at the bound, or inside.
        shift = 0.0 if shift > -1e-4 * near else near / 2
    logs = np.log(np.array([near, middle, far]) + shift)
    min_distance = max((extreme + shift) / 2, 1e-300)
    return sign, bound - sign * shift, min_distance, logs[1], sign * (logs[2] - logs[0]) / 2
