"""`ActiveSubspace`: the directions along which a function varies, and their uncertainty."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from jaxsurr import validation
from jaxsurr.domain import Domain, as_domain
from jaxsurr.io.serialization import register_type
from jaxsurr.subspace.spectrum import (
    Bootstrap,
    active_dimension,
    compute_bootstrap,
    compute_spectrum,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BOOTSTRAP_DIRECTION_COUNT = 20  # leading directions, unless more are active
_MAX_UNIFORM = 1 - 2.0**-53  # a bound itself would map to an infinite normal coordinate


@register_type("ActiveSubspace")
@dataclass(frozen=True, eq=False, repr=False)
class ActiveSubspace:
    """The eigenpairs of C_N = (1/N) sum grad f grad f^T, in normalised inputs (Constantine 2015).

    Attributes:
        eigenvalues: (D,), descending and never negative.
        eigenvectors: (D, D), as columns. The largest entry of each is positive.
        dim: how many leading directions are active.
        domain: the inputs. Normalised, uniform ones lie on [-1, 1] and others are N(0, 1).
        all_normal: whether uniform inputs map to N(0, 1) too, as they do in inference.
        num_calls: the number of evaluations of the function.
        gradients: (n, m, D), the normalised gradients behind C_N, if they were kept.
        x, values: the sampled points (n, D) and their outputs (n,), if known.
        failures: the calls that failed, each with its input and reason.
        sample_count: N, if the four attributes above cover only the first of the N samples.
    """

    eigenvalues: np.ndarray
    eigenvectors: np.ndarray
    dim: int
    domain: Domain
    all_normal: bool = False
    num_calls: int = 0
    gradients: np.ndarray | None = None
    x: np.ndarray | None = None
    values: np.ndarray | None = None
    failures: tuple[Any, ...] = ()
    sample_count: int | None = None

    @classmethod
    def from_gradients(
        cls, gradients: Any, domain: Any = None, *, x: Any = None, dim: int | None = None
    ) -> "ActiveSubspace":
        """Form C_N from gradients (n, D) or (n, m, D), in the user's units.

        Without a domain, every input lies on [-1, 1]. The points `x` are needed only if an input
        is neither uniform nor normal. Several outputs add their C_N, so scale them alike.
        """
        if domain is None:
            width = np.shape(gradients)[-1] if np.ndim(gradients) else 1
            ranges = [(-1.0, 1.0)] * width
            names = getattr(gradients, "columns", None)
            domain = ranges if names is None else dict(zip(map(str, names), ranges, strict=True))
        inputs = as_domain(domain, "domain")
        rows = validation.as_finite_array(inputs.order_columns(gradients, "gradients"), "gradients")
        if rows.ndim != 3 or rows.shape[2] != inputs.dim:
            rows = validation.validate_points(rows, inputs.dim, "gradients")[:, None]
        if not rows.size:
            raise ValueError("gradients must hold at least one row")
        if x is None and inputs.marginals:
            names = [inputs.names[index] for index in inputs.marginals]
            raise ValueError(f"x is needed, because the inputs {names} are not uniform or normal")
        points = None if x is None else inputs.parse_points(x, "x")
        if points is not None and len(points) != len(rows):
            raise ValueError(f"x has {len(points)} rows, but gradients has {len(rows)}")
        rows = inputs.normalise_gradients(inputs.centre if points is None else points, rows)
        subspace = replace(cls.from_normalised(rows, inputs), x=points)
        return subspace if dim is None else subspace.with_dim(dim)

    @classmethod
    def from_normalised(cls, gradients: np.ndarray, domain: Domain) -> "ActiveSubspace":
        """As `from_gradients`, for checked gradients (n, m, D) in normalised inputs."""
        rows = gradients.reshape(-1, domain.dim)
        eigenvalues, eigenvectors = compute_spectrum(rows)
        dim = active_dimension(eigenvalues, len(rows))
        return cls(eigenvalues * gradients.shape[1], eigenvectors, dim, domain, gradients=gradients)

    def __repr__(self) -> str:
        leading = ", ".join(f"{value:.3g}" for value in self.eigenvalues[: min(self.dim + 1, 6)])
        failed = f", {len(self.failures)} failed" if self.failures else ""
        return (
            f"ActiveSubspace(dim={self.dim} of {self.domain.dim}, leading eigenvalues [{leading}], "
            f"{self.num_calls} calls{failed})"
        )

    @property
    def directions(self) -> np.ndarray:
        """W, the active eigenvectors, (D, dim)."""
        return self.eigenvectors[:, : self.dim]

    @property
    def activity_scores(self) -> dict[str, float]:
        """Each input's part of the active eigenvalues, by name (Constantine and Diaz 2017)."""
        scores = self.directions**2 @ self.eigenvalues[: self.dim]
        return dict(zip(self.domain.names, scores.tolist(), strict=True))

    def with_dim(self, dim: int) -> "ActiveSubspace":
        """The same spectrum, with another number of active directions."""
        return replace(self, dim=validate_dim(dim, self.domain))

    def in_domain_coordinates(self) -> tuple[np.ndarray, np.ndarray]:
        """The eigenpairs with uniform inputs on [-1, 1]; linearised, if they were `all_normal`."""
        if not self.all_normal:
            return self.eigenvalues, self.eigenvectors
        scales = np.where(self.domain.is_uniform, np.sqrt(3), 1.0)  # ratio of standard deviations
        return compute_spectrum((self.eigenvectors * np.sqrt(self.eigenvalues)).T * scales)

    def project(self, x: Any) -> np.ndarray:
        """Active coordinates of points in the user's units: (D,) -> (dim,), (n, D) -> (n, dim)."""
        x = self.domain.order_columns(x, "x")
        u = self.domain.normalise(self.domain.parse_points(x, "x"))
        if self.all_normal:
            normal = np.sqrt(2) * special.erfinv(np.clip(u, -_MAX_UNIFORM, _MAX_UNIFORM))
            u = np.where(self.domain.is_uniform, normal, u)
        return _match_shape(x, u @ self.directions, self.domain.dim)

    def lift(self, coordinates: Any) -> np.ndarray:
        """Invert `project`: the point of the domain, nearest its centre, with these coordinates."""
        targets = validation.validate_points(coordinates, self.dim, "coordinates")
        limits = np.where(self.domain.is_uniform & (not self.all_normal), 1.0, np.inf)
        points = [_find_nearest_point(self.directions, limits, target) for target in targets]
        u = np.reshape(points, (-1, self.domain.dim))
        if self.all_normal:
            u = np.where(self.domain.is_uniform, special.erf(u / np.sqrt(2)), u)
        return _match_shape(coordinates, self.domain.denormalise(u), self.dim)

    def bootstrap(self, replicates: int = 100, level: float = 0.95, seed: int = 0) -> Bootstrap:
        """Intervals for the leading eigenvalues and subspaces, from resampled gradients."""
        replicates = validation.validate_integer(replicates, "replicates", minimum=2)
        level, seed = validate_level(level), validation.validate_seed(seed)
        if self.gradients is None:
            raise ValueError("this subspace holds no sampled gradients, so it has no bootstrap")
        count = min(max(_BOOTSTRAP_DIRECTION_COUNT, self.dim + 1), self.domain.dim)
        sample_count = self.sample_count or len(self.gradients)
        span = max(count, sample_count * self.gradients.shape[1])  # the rank of any replicate
        coordinates = np.tensordot(self.gradients, self.eigenvectors[:, :span], axes=1)
        return compute_bootstrap(
            coordinates, self.eigenvalues[:span], sample_count, count, replicates, level, seed
        )

    def plot(self) -> "Figure":
        """The spectrum with its intervals, the directions, and the sampled outputs over them."""
        from jaxsurr.plots.subspace import plot_subspace

        intervals = None if self.gradients is None else self.bootstrap().eigenvalues
        samples = None if self.values is None else (self.project(self.x), self.values)
        return plot_subspace(
            self.eigenvalues, self.directions, self.domain.names, intervals, samples
        )


def validate_dim(dim: Any, domain: Domain) -> int:
    """Return `dim` as a number of active directions of `domain`."""
    dim = validation.validate_integer(dim, "dim")
    if dim > domain.dim:
        raise ValueError(f"dim must be at most the number of inputs, {domain.dim}, not {dim}")
    return dim


def validate_level(level: Any) -> float:
    """Return `level` as the probability of an interval."""
    level = validation.validate_positive(level, "level")
    if level >= 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level:g}")
    return level


def _match_shape(given: Any, rows: np.ndarray, width: int) -> np.ndarray:
    return rows[0] if np.shape(given) in {(), (width,)} else rows


def _find_nearest_point(
    directions: np.ndarray, limits: np.ndarray, target: np.ndarray
) -> np.ndarray:
    """Minimize |u| subject to W^T u = target and |u| <= limits, through the dual u = clip(W t)."""
    from scipy.optimize import minimize

    def compute_dual(multipliers: np.ndarray) -> tuple[float, np.ndarray]:
        free = directions @ multipliers
        u = np.clip(free, -limits, limits)
        return u @ (free - u / 2) - target @ multipliers, u @ directions - target

    multipliers = minimize(compute_dual, target, jac=True, method="L-BFGS-B", tol=1e-15).x
    u = np.clip(directions @ multipliers, -limits, limits)
    if not np.allclose(u @ directions, target, rtol=0, atol=1e-6):
        raise ValueError(f"coordinates {target.tolist()} belong to no point inside the domain")
    return u
