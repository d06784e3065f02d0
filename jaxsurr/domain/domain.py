"""The `Domain`: named inputs, and the map between the user's units and normalised coordinates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from jaxsurr import validation
from jaxsurr.domain.designs import DESIGNS, generate_unit_design
from jaxsurr.domain.marginal import Marginal
from jaxsurr.domain.traced import TracedMap
from jaxsurr.io.serialization import register_type


def make_default_name(index: int) -> str:
    return f"x{index}"


@register_type("Domain")
@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """Inputs with a distribution. Normalised, uniform ones lie on [-1, 1] and others are N(0, 1).

    Build one with `as_domain`. Its methods take and return NumPy arrays of shape (..., D).
    """

    names: tuple[str, ...]
    is_uniform: np.ndarray  # True where the input is uniform
    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    correlated: np.ndarray  # indices of the inputs with a joint normal distribution
    factor: np.ndarray  # the Cholesky factor of their correlation matrix
    marginals: Mapping[int, Marginal]  # the inputs that are neither uniform nor normal

    def __repr__(self) -> str:
        supports = zip(self.names, self.low, self.high, strict=True)
        return f"Domain({', '.join(f'{n!r}: ({low:g}, {high:g})' for n, low, high in supports)})"

    @property
    def dim(self) -> int:
        return len(self.names)

    @property
    def named(self) -> bool:
        """Whether the user chose the names."""
        return not _are_default_names(self.names)

    @property
    def width(self) -> np.ndarray:
        """The length of each uniform input, and of the central 68% of each other one."""
        width = 2 * self.scale
        for index, marginal in self.marginals.items():
            width[index] = np.ptp(marginal.denormalise(np.array([-1.0, 1.0])))
        return width

    def normalise(self, x: ArrayLike) -> np.ndarray:
        x = np.asarray(x, np.float64)
        u = (x - self.centre) / self.scale
        u[..., self.correlated] = u[..., self.correlated] @ self._whitening.T
        for index, marginal in self.marginals.items():
            u[..., index] = marginal.normalise(x[..., index])
        return u

    def denormalise(self, u: ArrayLike) -> np.ndarray:
        """Invert `normalise`, without ever leaving the support."""
        u = np.asarray(u, np.float64)
        x = u.copy()  # The rest is in place, since a design can take gigabytes.
        x[..., self.correlated] = u[..., self.correlated] @ self.factor.T
        x *= self.scale
        x += self.centre
        for index, marginal in self.marginals.items():
            x[..., index] = marginal.denormalise(u[..., index])
        return np.clip(x, self.low, self.high, out=x)

    def normalise_gradients(self, x: ArrayLike, gradients: np.ndarray) -> np.ndarray:
        """Turn d/dx at x (n, D) into d/du. Gradients have shape (n, D) or (n, m, D)."""
        jacobian = self.scale
        if self.marginals:
            jacobian = np.exp(-self._compute_log_derivatives(np.asarray(x, float)))
        result = gradients * (jacobian[..., None, :] if np.ndim(gradients) == 3 else jacobian)
        result[..., self.correlated] = result[..., self.correlated] @ self.factor
        return result

    def log_density(self, x: ArrayLike) -> np.ndarray:
        """Return the normalised log-density of x, of shape (...), and -inf outside the support."""
        x = np.asarray(x, np.float64)
        normal = -(self.normalise(x) ** 2 + np.log(2 * np.pi)) / 2
        terms = np.where(self.is_uniform, -np.log(2), normal) + self._compute_log_derivatives(x)
        total = terms.sum(axis=-1) - np.log(np.diag(self.factor)).sum()
        return np.where(self.contains(x), total, -np.inf)

    def contains(self, x: np.ndarray) -> np.ndarray:
        """Return whether each point lies in the support, bounds included."""
        return np.all((x >= self.low) & (x <= self.high), axis=-1)

    @cached_property
    def traced(self) -> TracedMap:
        """`normalise` for one point, as a pytree of arrays."""
        stacked = None
        if self.marginals:
            knot_count = max(len(marginal.spline.t) for marginal in self.marginals.values())
            size = max(4096, 1 << (knot_count - 1).bit_length())  # few shapes to compile
            padded = [m._replace(spline=m.spline.pad_knots(size)) for m in self.marginals.values()]
            stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *padded)
        tabulated = np.array(list(self.marginals), np.int64)
        return TracedMap(
            self.centre, self.scale, self.correlated, self._whitening, tabulated, stacked
        )

    def make_design(self, kind: str, count: int, seed: int) -> np.ndarray:
        """Return (count, D) normalised points. Except for "lhs", more points extend fewer."""
        validation.validate_option(kind, "design", DESIGNS)
        points = generate_unit_design(kind, count, self.dim, np.random.default_rng(seed))
        np.clip(points, 2.0**-32, 1 - 2.0**-32, out=points)
        normal = special.ndtri(points[:, ~self.is_uniform])
        points *= 2
        points -= 1
        points[:, ~self.is_uniform] = normal
        return points

    def parse_points(self, x: Any, argument: str) -> np.ndarray:
        """Return the user's points as finite float64 (n, D), matching any labels by name."""
        return validation.validate_points(self.order_columns(x, argument), self.dim, argument)

    def order_columns(self, x: Any, argument: str) -> Any:
        """Return a dict, Series, DataFrame or list of dicts as an array in the order of `names`."""
        return order_columns(x, self.names, argument)

    def get_identity(self) -> dict[str, Any]:
        """Return a small JSON summary that `matches` compares: the names and some quantiles."""
        return {"names": list(self.names), "probes": self.denormalise(self._levels).tolist()}

    def matches(self, identity: Mapping[str, Any]) -> bool:
        """Return whether `identity` came from the same names and distributions."""
        if list(self.names) != identity["names"]:
            return False
        # A uniform input may have been tabulated, as 0.3.0 did for `scipy.stats.Uniform`.
        tabulated = np.where(self.is_uniform, 2 * special.ndtr(self._levels) - 1, self._levels)
        expected = self.denormalise(np.stack([self._levels, tabulated]))
        is_close = np.abs(expected - identity["probes"]) <= 1e-7 * np.ptp(expected[0], axis=0)
        return bool(is_close.all(axis=1).any(axis=0).all())

    @property
    def _levels(self) -> np.ndarray:
        """The normalised points (6, D) by which a domain is identified."""
        levels = np.array([-3.0, -0.9, -0.3, 0.4, 1.0, 3.0])
        return levels[(np.arange(len(levels))[:, None] + np.arange(self.dim)) % len(levels)]

    @cached_property
    def _whitening(self) -> np.ndarray:
        return np.linalg.inv(self.factor)

    def _compute_log_derivatives(self, x: np.ndarray) -> np.ndarray:
        """Return log du/dx of each input, before the correlated ones are whitened."""
        log_derivatives = np.zeros_like(x) - np.log(self.scale)
        for index, marginal in self.marginals.items():
            log_derivatives[..., index] = marginal.compute_log_derivative(x[..., index])
        return log_derivatives


def order_columns(x: Any, names: tuple[str, ...], argument: str) -> Any:
    """Return a dict, Series, DataFrame or list of dicts as an array in the order of `names`."""
    if isinstance(x, list | tuple) and x and all(hasattr(row, "keys") for row in x):
        return np.vstack([order_columns(row, names, argument) for row in x])
    if not hasattr(x, "keys"):
        return x
    keys = list(x.keys())
    labels = {str(key): key for key in keys}
    missing = [name for name in names if name not in labels]
    if missing:
        by_position = _are_default_names(names) or not any(isinstance(key, str) for key in keys)
        if by_position and not isinstance(x, Mapping):
            return x
        raise ValueError(f"{argument} lacks the inputs {missing}; it has {keys}")
    columns = [validation.as_float_array(x[labels[name]], argument) for name in names]
    if len({column.shape for column in columns}) > 1:
        shapes = {name: column.shape for name, column in zip(names, columns, strict=True)}
        raise ValueError(f"{argument} must give every input the same shape, not {shapes}")
    return np.stack(columns, axis=-1)


def _are_default_names(names: tuple[str, ...]) -> bool:
    return names == tuple(map(make_default_name, range(len(names))))
