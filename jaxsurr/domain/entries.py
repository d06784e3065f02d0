"""One parsed entry of a prior, and the validating constructors of its inputs."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxsurr import validation
from jaxsurr.domain.bijectors import Bijector
from jaxsurr.domain.marginal import Marginal
from jaxsurr.domain.tabulation import LogDensity, tabulate


class Input(NamedTuple):
    """One coordinate of a `Domain`: uniform, normal, or tabulated in `marginal`."""

    is_uniform: bool = False
    low: float = -np.inf
    high: float = np.inf
    centre: float = 0.0
    scale: float = 1.0
    marginal: Marginal | None = None


class Entry(NamedTuple):
    """The parameters that one bound pair, distribution or number describes.

    Attributes:
        inputs: The k free coordinates.
        shape: The shape of the parameters.
        factor: (k, k), the Cholesky factor of the correlations of jointly normal coordinates.
        fixed_values: The flattened values of fixed parameters, which have no coordinates.
        bijector: The map from the coordinates to constrained parameters. None is the identity.
        log_correction: Maps coordinates (n, k) to (n,), the log of their true density over the
            density that `inputs` and `factor` define. None if the two are equal.
    """

    inputs: list[Input]
    shape: tuple[int, ...] = ()
    factor: np.ndarray | None = None
    fixed_values: np.ndarray | None = None
    bijector: Bijector | None = None
    log_correction: Callable[[np.ndarray], np.ndarray] | None = None


def make_uniform(low: float, high: float, label: str) -> Input:
    low, high = float(low), float(high)
    if not np.isfinite(high - low):
        raise ValueError(
            f"{label} must have finite bounds, not ({low}, {high}); "
            "give an unbounded input a distribution"
        )
    if low > high:
        raise ValueError(f"{label} must have low < high, but ({low}, {high}) are reversed")
    if low == high:
        raise ValueError(
            f"{label} must have low < high, but ({low}, {high}) are equal; "
            f"in the prior of an inference, write a fixed parameter as the number {low}"
        )
    return Input(True, low, high, low / 2 + high / 2, (high - low) / 2)


def make_normal(mean: float, std: float, label: str) -> Input:
    centre = float(validation.as_finite_array(mean, f"the mean of {label}"))
    scale = validation.validate_positive(std, f"the standard deviation of {label}")
    return Input(centre=centre, scale=scale)


def make_tabulated(
    log_density: LogDensity, low: float, high: float, quantiles: ArrayLike, label: str
) -> Input:
    """Return the input of a normalised density on (low, high), whose mass is at `quantiles`."""
    low, high = float(low), float(high)
    marginal, mass = tabulate(log_density, low, high, np.asarray(quantiles, np.float64), label)
    if not abs(mass - 1) < 1e-3:
        raise ValueError(
            f"{label} is not a normalised density: it integrates to {mass:.4g} on ({low}, {high})"
        )
    return Input(low=low, high=high, marginal=marginal)


def make_joint_normal(mean: ArrayLike, covariance: ArrayLike, label: str) -> Entry:
    centres = validation.as_finite_array(mean, f"the mean of {label}")
    matrix = validation.as_finite_array(covariance, f"the covariance of {label}")
    try:
        factor = np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        raise ValueError(f"{label} must have a positive definite covariance") from None
    scales = np.linalg.norm(factor, axis=1)
    inputs = [Input(centre=c, scale=s) for c, s in zip(centres, scales, strict=True)]
    return Entry(inputs, (len(inputs),) if len(inputs) > 1 else (), factor / scales[:, None])


def make_fixed(value: ArrayLike, label: str) -> Entry:
    values = validation.as_finite_array(value, label)
    return Entry([], values.shape, fixed_values=values.ravel())


def make_discrete_error(label: str) -> ValueError:
    return ValueError(f"{label} is discrete, and only continuous inputs are supported")
