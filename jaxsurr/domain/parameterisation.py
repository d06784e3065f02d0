"""The map between the user's parameters and the free coordinates that inference works in."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import validation
from jaxsurr.domain.bijectors import Bijector, FunctionBijector
from jaxsurr.domain.domain import Domain, order_columns
from jaxsurr.domain.marginal import Array
from jaxsurr.domain.priors import build_domain, make_element_names, parse_entries
from jaxsurr.io.serialization import register_type

# A fixed value or a constraint must hold to this tolerance, which admits six printed digits.
_CONSTRAINT_TOLERANCE = 1e-5


@register_type("ConstrainedBlock")
class ConstrainedBlock(NamedTuple):
    """One constrained array: x[parameter_indices] = bijector(z[coordinate_indices])."""

    bijector: Bijector | FunctionBijector
    parameter_indices: np.ndarray
    coordinate_indices: np.ndarray


@register_type("Parameterisation")
@dataclass(frozen=True, eq=False, repr=False)
class Parameterisation:
    """Maps d free coordinates z to the user's D parameters x, which may be fixed or constrained.

    `to_parameters` and `to_coordinates` take NumPy or JAX arrays with any leading axes, and return
    the same kind. Build one with `parse_prior`.

    Attributes:
        domain: The distribution of z.
        names: The D parameter names.
        source_indices: (D,), the index in z of each free parameter, and -1 for any other.
        fixed_values: (D,), the value of each fixed parameter, and NaN for any other.
        blocks: The constrained arrays.
        shapes: The shape of each array-valued entry, by its key in the prior.
    """

    domain: Domain
    names: tuple[str, ...]
    source_indices: np.ndarray
    fixed_values: np.ndarray
    blocks: tuple[ConstrainedBlock, ...] = ()
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)

    @classmethod
    def from_domain(cls, domain: Domain) -> "Parameterisation":
        """Return the identity map."""
        return cls(domain, domain.names, np.arange(domain.dim), np.full(domain.dim, np.nan))

    def __repr__(self) -> str:
        return f"Parameterisation({len(self.names)} parameters, {self.domain.dim} coordinates)"

    @property
    def is_identity(self) -> bool:
        return bool((self.source_indices >= 0).all())

    @property
    def is_available(self) -> bool:
        """Whether the map can be evaluated, which a loaded `FunctionBijector` cannot."""
        return all(getattr(block.bijector, "is_available", True) for block in self.blocks)

    @property
    def bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper bounds of the parameters, each of shape (D,)."""
        low, high = (
            np.where(self.source_indices < 0, self.fixed_values, side[self.source_indices])
            for side in (self.domain.low, self.domain.high)
        )
        for bijector, indices, _ in self.blocks:
            low[indices], high[indices] = bijector.low, bijector.high
        return low, high

    def to_parameters(self, z: Any) -> Any:
        """Map z (..., d) to x (..., D)."""
        if self.is_identity:
            return z
        xp = jnp if isinstance(z, jax.Array) else np
        x = xp.where(self.source_indices < 0, self.fixed_values, z[..., self.source_indices])
        for bijector, parameter_indices, coordinate_indices in self.blocks:
            values, _ = bijector.forward(z[..., coordinate_indices])
            x = _set_columns(x, parameter_indices, values)
        return x

    def to_coordinates(self, x: Any) -> Any:
        """Map x (..., D) to z (..., d). It does not check fixed values and constraints."""
        if self.is_identity:
            return x
        xp = jnp if isinstance(x, jax.Array) else np
        (free_indices,) = np.nonzero(self.source_indices >= 0)
        z = xp.zeros((*x.shape[:-1], self.domain.dim))
        z = _set_columns(z, self.source_indices[free_indices], x[..., free_indices])
        for bijector, parameter_indices, coordinate_indices in self.blocks:
            z = _set_columns(z, coordinate_indices, bijector.inverse(x[..., parameter_indices]))
        return z

    def compute_log_jacobian(self, z: Array) -> Array | float:
        """Return log p(z) - log p(x), of shape (...), with p(x) as NumPyro's `log_prob` has it."""
        return sum(bijector.forward(z[..., indices])[1] for bijector, _, indices in self.blocks)

    def compute_jacobians(self, z: np.ndarray) -> np.ndarray:
        """Return dx/dz at z (n, d), of shape (n, D, d)."""
        if self.blocks:
            return np.asarray(_compute_jacobians(self, z))
        selection = self.source_indices[:, None] == np.arange(self.domain.dim)
        return np.broadcast_to(selection.astype(float), (len(z), *selection.shape))

    def satisfies_constraints(self, x: Any) -> Any:
        """Return whether each point of x (..., D) meets the fixed values and constraints."""
        xp = jnp if isinstance(x, jax.Array) else np
        z = self.to_coordinates(x)
        scale = xp.where(np.isnan(self.fixed_values), xp.maximum(xp.abs(x), 1.0), xp.abs(x))
        is_close = xp.abs(self.to_parameters(z) - x) <= _CONSTRAINT_TOLERANCE * scale
        return is_close.all(axis=-1) & xp.isfinite(z).all(axis=-1)

    def parse_points(self, x: Any, argument: str) -> np.ndarray:
        """Return the coordinates (n, d) of the user's points. A dict may omit fixed parameters."""
        x = order_columns(self.complete_points(x), self.names, argument)
        points = validation.validate_points(x, len(self.names), argument)
        if not self.is_identity and not (is_valid := self.satisfies_constraints(points)).all():
            raise ValueError(
                f"{argument} must have the prior's fixed values and lie strictly inside its "
                f"constraints, but {points[~is_valid][0].tolist()} does not"
            )
        return self.to_coordinates(points)

    def group_parameters(self, x: np.ndarray) -> dict[str, np.ndarray]:
        """Return x (..., D) by name, with each array-valued entry as one array (..., *shape)."""
        first_names = {make_element_names(key, shape)[0]: key for key, shape in self.shapes.items()}
        groups, index = {}, 0
        while index < len(self.names):
            key = first_names.get(self.names[index], self.names[index])
            shape = self.shapes[key] if self.names[index] in first_names else ()
            groups[key] = x[..., index : index + math.prod(shape)].reshape(x.shape[:-1] + shape)
            index += math.prod(shape)
        return groups

    def complete_points(self, x: Any) -> Any:
        """Return a dict of points with the fixed parameters added, and arrays split by element."""
        if isinstance(x, list | tuple) and x and all(isinstance(row, Mapping) for row in x):
            return [self.complete_points(row) for row in x]
        if not isinstance(x, Mapping):
            return x
        columns = dict(x)
        for key, shape in self.shapes.items():
            if key in columns:
                values = columns.pop(key)
                values = values if hasattr(values, "shape") else np.asarray(values, float)
                if values.shape[values.ndim - len(shape) :] != tuple(shape):
                    raise ValueError(f"{key!r} must have shape {shape}, not {values.shape}")
                elements = (values[..., *index] for index in np.ndindex(*shape))
                columns.update(zip(make_element_names(key, shape), elements, strict=True))
        given = [columns[name] for name in self.names if name in columns]
        for name, value in zip(self.names, self.fixed_values, strict=True):
            if given and not np.isnan(value):
                columns.setdefault(name, np.full(np.shape(given[0]), value))
        return columns


class ParsedPrior(NamedTuple):
    """A prior in free coordinates z.

    Attributes:
        parameterisation: The map to the user's parameters, and the reference density of z.
        log_correction: Maps z (n, d) to (n,), the log of the prior density over the reference
            density, up to a constant. None if the two are equal.
    """

    parameterisation: Parameterisation
    log_correction: Callable[[np.ndarray], np.ndarray] | None = None


def parse_prior(spec: Any, argument: str = "prior") -> ParsedPrior:
    """Parse the prior of an inference, which may hold numbers and constrained distributions."""
    if isinstance(spec, ParsedPrior):
        return spec
    if isinstance(spec, Domain):
        return ParsedPrior(Parameterisation.from_domain(spec))
    named_entries = parse_entries(spec, argument)
    names = tuple(name for named in named_entries for name in named.names)
    source_indices, fixed_values = np.full(len(names), -1), np.full(len(names), np.nan)
    coordinate_names: list[str] = []
    blocks, corrections, shapes, start = [], [], {}, 0
    for key, _, entry_names, entry in named_entries:
        parameter_indices = start + np.arange(len(entry_names))
        coordinate_indices = len(coordinate_names) + np.arange(len(entry.inputs))
        start += len(entry_names)
        if entry.fixed_values is not None:
            fixed_values[parameter_indices] = entry.fixed_values
        elif entry.bijector is not None:
            blocks.append(ConstrainedBlock(entry.bijector, parameter_indices, coordinate_indices))
            stem = key if isinstance(key, str) else entry_names[0]
            coordinate_names += make_element_names(f"{stem} unconstrained", (len(entry.inputs),))
        else:
            source_indices[parameter_indices] = coordinate_indices
            coordinate_names += entry_names
        if entry.log_correction is not None:
            corrections.append((entry.log_correction, coordinate_indices))
        if entry.shape and isinstance(key, str):
            shapes[key] = entry.shape

    def compute_log_correction(z: np.ndarray) -> np.ndarray:
        return np.sum([correction(z[:, indices]) for correction, indices in corrections], axis=0)

    domain = build_domain(coordinate_names, [named.entry for named in named_entries])
    parameterisation = Parameterisation(
        domain, names, source_indices, fixed_values, tuple(blocks), shapes
    )
    return ParsedPrior(parameterisation, compute_log_correction if corrections else None)


def _set_columns(array: Any, indices: np.ndarray, values: Array) -> Any:
    """Return `array` with `values` in these columns. A NumPy array is modified in place."""
    if isinstance(array, jax.Array):
        return array.at[..., indices].set(values)
    array[..., indices] = values
    return array


@functools.partial(jax.jit, static_argnums=0)
def _compute_jacobians(parameterisation: Parameterisation, z: np.ndarray) -> jax.Array:
    return jax.vmap(jax.jacfwd(parameterisation.to_parameters))(z)
