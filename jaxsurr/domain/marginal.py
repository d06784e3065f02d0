"""The map from one continuous distribution to N(0, 1), as a monotone spline.

An input x is first mapped to the real line, by t = log(x - low) - log(high - x), or by asinh where
it has no bound, which makes power-law tails exponential. A rational quadratic spline (Gregory and
Delbourgo 1982) then maps t to u. It has a continuous derivative and a closed-form inverse, and is
saved as plain arrays. Methods with an argument `xp` accept `numpy` or `jax.numpy`.
"""

from types import ModuleType
from typing import NamedTuple

import jax
import numpy as np

from jaxsurr.io.serialization import register_type

TINY = float(np.finfo(np.float64).tiny)

Array = np.ndarray | jax.Array


@register_type("UnconstrainingTransform")
class UnconstrainingTransform(NamedTuple):
    """The map from the support (low, high) to the real line.

    Where both bounds are infinite, it is t = asinh((x - centre) / width).
    """

    low: float
    high: float
    centre: float
    width: float

    def forward(self, x: Array, xp: ModuleType = np) -> np.ndarray:
        """Return t, of the shape of x."""
        above, below = self._compute_bound_distances(x, xp)
        is_unbounded = xp.isinf(self.low) & xp.isinf(self.high)
        compressed = xp.arcsinh((x - self.centre) / self.width)
        return xp.where(is_unbounded, compressed, xp.log(above) - xp.log(below))

    def compute_log_derivative(self, x: np.ndarray) -> np.ndarray:
        """Return log dt/dx."""
        if np.isinf(self.low) and np.isinf(self.high):
            return -np.log(np.hypot(x - self.centre, self.width))
        above, below = self._compute_bound_distances(x, np)
        span = self.high - self.low
        return np.log(span if np.isfinite(span) else 1.0) - np.log(above) - np.log(below)

    def inverse(self, t: np.ndarray) -> np.ndarray:
        """Return x, strictly inside the support."""
        t = np.clip(t, -700.0, 700.0)
        with np.errstate(over="ignore"):
            if np.isinf(self.low) and np.isinf(self.high):
                x = self.centre + self.width * np.sinh(t)
            elif np.isinf(self.high):
                x = self.low + np.exp(t)
            elif np.isinf(self.low):
                x = self.high - np.exp(-t)
            else:
                distance = (self.high - self.low) / (1 + np.exp(np.abs(t)))
                x = np.where(t < 0, self.low + distance, self.high - distance)
        return np.clip(x, np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf))

    def _compute_bound_distances(self, x: Array, xp: ModuleType) -> tuple[np.ndarray, np.ndarray]:
        """Return x - low and high - x, with 1 for an infinite bound."""
        above = xp.where(xp.isinf(self.low), 1.0, x - self.low)
        below = xp.where(xp.isinf(self.high), 1.0, self.high - x)
        return xp.maximum(above, TINY), xp.maximum(below, TINY)


@register_type("Spline")
class Spline(NamedTuple):
    """An increasing spline through the knots (t, u) with slopes du/dt, extrapolated linearly.

    In a bin with relative position ξ, and end slopes `left` and `right` relative to its mean slope,
    u = u₀ + bin_height (ξ² + left ξ (1 - ξ)) / (1 + (left + right - 2) ξ (1 - ξ)).
    """

    t: np.ndarray
    u: np.ndarray
    slope: np.ndarray

    def forward(self, t: np.ndarray, xp: ModuleType = np) -> tuple[np.ndarray, np.ndarray]:
        """Return u and du/dt."""
        index, bin_width, bin_height, left, right = self._find_bin(self.t, t, xp)
        clipped = xp.where(t < self.t[0], self.t[0], xp.where(t > self.t[-1], self.t[-1], t))
        xi = (clipped - self.t[index]) / bin_width
        xi_product = xi * (1 - xi)
        denominator = 1 + (left + right - 2) * xi_product
        numerator = right * xi**2 + 2 * xi_product + left * (1 - xi) ** 2
        slope = bin_height / bin_width * numerator / denominator**2
        u = self.u[index] + bin_height * (xi**2 + left * xi_product) / denominator
        return u + slope * (t - clipped), slope

    def inverse(self, u: np.ndarray) -> np.ndarray:
        """Return t."""
        index, bin_width, bin_height, left, right = self._find_bin(self.u, u, np)
        clipped = np.clip(u, self.u[0], self.u[-1])
        height = (clipped - self.u[index]) / bin_height
        linear = left - height * (left + right - 2)
        root = np.sqrt(np.maximum(linear**2 + 4 * (1 - linear) * height, 0.0))
        xi = np.minimum(2 * height / np.maximum(linear + root, TINY), 1.0)
        end_slope = np.where(u < self.u[0], self.slope[0], self.slope[-1])
        return self.t[index] + bin_width * xi + (u - clipped) / end_slope

    def pad_knots(self, size: int) -> "Spline":
        """Return the same function on `size` knots."""
        steps = np.arange(1, size - len(self.t) + 1) * (self.t[-1] - self.t[0])
        return Spline(
            np.append(self.t, self.t[-1] + steps),
            np.append(self.u, self.u[-1] + self.slope[-1] * steps),
            np.pad(self.slope, (0, len(steps)), mode="edge"),
        )

    def _find_bin(
        self, knots: np.ndarray, value: np.ndarray, xp: ModuleType
    ) -> tuple[np.ndarray, ...]:
        """Return the index, width and height of the bin of `value`, and its relative end slopes."""
        index = xp.clip(xp.searchsorted(knots, value, side="right") - 1, 0, len(knots) - 2)
        width, height = self.t[index + 1] - self.t[index], self.u[index + 1] - self.u[index]
        left, right = self.slope[index] * width / height, self.slope[index + 1] * width / height
        return index, width, height, left, right


@register_type("Marginal")
class Marginal(NamedTuple):
    """The map between x and its standard normal coordinate u = Φ⁻¹(F(x))."""

    transform: UnconstrainingTransform
    spline: Spline

    def normalise(self, x: Array, xp: ModuleType = np) -> np.ndarray:
        return self.spline.forward(self.transform.forward(x, xp), xp)[0]

    def denormalise(self, u: np.ndarray) -> np.ndarray:
        return self.transform.inverse(self.spline.inverse(u))

    def compute_log_derivative(self, x: np.ndarray) -> np.ndarray:
        """Return log du/dx."""
        _, slope = self.spline.forward(self.transform.forward(x))
        return np.log(slope) + self.transform.compute_log_derivative(x)
