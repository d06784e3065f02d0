"""The definition of an inference problem, and functions that several problems share.

A log-likelihood is written once, for one point and an array module `xp`. With NumPy it is a black
box; with `jax.numpy` it can be differentiated. Baselines' interpreters may lack JAX, so nothing in
this package imports it unless asked to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

Array = Any  # From NumPy or JAX, according to `xp`.
LogLikelihood = Callable[[Array, ModuleType], Array]


@dataclass(frozen=True)
class Calibration:
    """A simulator, and observations of its outputs with normal errors.

    Attributes:
        simulate: (parameters, xp) -> outputs (m,).
        observed: (m,).
        sigma: a standard deviation, one for each output, or a covariance matrix. If it is None,
            the problem's last inputs are standard deviations, which the simulator does not see.
        sigma_index: (m,), which of those standard deviations each output has.
    """

    simulate: Callable[[Array, ModuleType], Array]
    observed: np.ndarray
    sigma: float | np.ndarray | None = None
    sigma_index: np.ndarray | None = None

    @property
    def nuisance_count(self) -> int:
        return 0 if self.sigma_index is None else int(self.sigma_index.max()) + 1

    def score_outputs(self, outputs: Array, nuisance: Array, xp: ModuleType) -> Array:
        """Return the log-likelihood of the simulator's `outputs`."""
        residuals = outputs - self.observed
        sigma = nuisance[self.sigma_index] if self.sigma is None else self.sigma
        if np.ndim(self.sigma) == 2:
            variances, axes = np.linalg.eigh(sigma)
            residuals, sigma = residuals @ axes, np.sqrt(variances)
        return normal_logpdf(residuals, 0.0, sigma, xp).sum()


@dataclass(frozen=True)
class Problem:
    """A log-likelihood and its prior.

    Attributes:
        bounds: the uniform prior's box, (D, 2); None for a standard normal on every input.
        summary: maps draws (n, D) to the quantities that are scored; None scores the inputs.
        sample_exactly: draws from the likelihood, if that is a density with a known sampler.
        has_infeasible_region: whether the log-likelihood is -inf on part of the box.
        calibration: the simulator and observations behind the log-likelihood, if there are any.
        constraint: a cheap test of points (..., D); the log-likelihood is -inf where it is false.
        periodic: the indices of the inputs whose period is the width of the box.
    """

    log_likelihood: LogLikelihood
    dim: int
    bounds: np.ndarray | None = None
    summary: Callable[[np.ndarray], np.ndarray] | None = None
    sample_exactly: Callable[[np.random.Generator, int], np.ndarray] | None = None
    has_infeasible_region: bool = False
    calibration: Calibration | None = None
    constraint: Callable[[Array], Array] | None = None
    periodic: tuple[int, ...] = ()

    def evaluate_numpy(self, x: np.ndarray) -> float:
        return float(self.log_likelihood(np.asarray(x, dtype=float).ravel(), np))

    def evaluate_jax(self, x: Array) -> Array:
        import jax.numpy as jnp

        return self.log_likelihood(jnp.asarray(x), jnp)

    def make_prior(self) -> list[Any]:
        """The prior as `jaxsurr.infer` takes it."""
        if self.bounds is not None:
            return [(float(low), float(high)) for low, high in self.bounds]
        from scipy import stats

        return [stats.norm()] * self.dim

    def summarize(self, draws: np.ndarray) -> np.ndarray:
        return draws if self.summary is None else self.summary(draws)

    def contains(self, draws: np.ndarray) -> np.ndarray:
        if self.bounds is None:
            return np.ones(len(draws), dtype=bool)
        return np.all((draws >= self.bounds[:, 0]) & (draws <= self.bounds[:, 1]), axis=1)

    @property
    def log_volume(self) -> float:
        """The logarithm of the volume of the box."""
        assert self.bounds is not None
        return float(np.log(np.diff(self.bounds)).sum())


def make_box_problem(
    log_likelihood: LogLikelihood, bounds: Sequence[tuple[float, float]], **details: Any
) -> Problem:
    return Problem(log_likelihood, len(bounds), np.array(bounds, dtype=float), **details)


def make_calibration_problem(
    calibration: Calibration,
    bounds: Sequence[tuple[float, float]],
    constraint: Callable[[Array], Array] | None = None,
    **details: Any,
) -> Problem:
    """`bounds` holds the simulator's parameters, then the nuisance parameters."""
    count = len(bounds) - calibration.nuisance_count

    def log_likelihood(x: Array, xp: ModuleType) -> Array:
        value = calibration.score_outputs(calibration.simulate(x[:count], xp), x[count:], xp)
        return value if constraint is None else xp.where(constraint(x), value, -np.inf)

    return make_box_problem(
        log_likelihood,
        bounds,
        calibration=calibration,
        constraint=constraint,
        has_infeasible_region=constraint is not None,
        **details,
    )


def normal_logpdf(x: Array, mean: Array, sd: Array, xp: ModuleType) -> Array:
    return -0.5 * ((x - mean) / sd) ** 2 - xp.log(sd) - 0.5 * np.log(2 * np.pi)


def compute_poisson_deviance(counts: Array, expected: Array, xp: ModuleType) -> Array:
    """The Poisson log-likelihood less that of a perfect fit."""
    return (counts * xp.log(expected / np.maximum(counts, 1)) + counts - expected).sum()


def fold(step: Callable[[Any, Array], Any], state: Any, rows: np.ndarray, xp: ModuleType) -> Any:
    """Applies `state = step(state, row)` for each row. JAX compiles the body once."""
    if xp is np:
        for row in rows:
            state = step(state, row)
        return state
    from jax import lax

    return lax.scan(lambda state, row: (step(state, row), None), state, rows)[0]
