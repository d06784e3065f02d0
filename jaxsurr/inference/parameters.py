"""Converts between the user's parameters x and the free coordinates z at the public interface.

The evaluation log and the strategy hold only z. Under the identity map nothing here has an effect.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsurr import validation
from jaxsurr.domain import Parameterisation, order_columns
from jaxsurr.evaluation.point_matching import compute_rounding_error

_MAX_ROUNDING_ERROR = 1e-3  # of a constrained parameter, relative to the larger of 1 and its value


@dataclass(frozen=True)
class CoordinateFunction:
    """The user's function of x as a function of z. It pickles if the user's function does."""

    function: Callable[[Any], Any]
    parameterisation: Parameterisation
    returns_gradient: bool

    @property
    def __wrapped__(self) -> Callable[[Any], Any]:
        return self.function

    def __call__(self, z: Any) -> Any:
        result = self.function(self.parameterisation.to_parameters(z))
        if not (self.returns_gradient and isinstance(result, tuple | list) and len(result) == 2):
            return result
        value, gradient = result
        return value, _pull_back_gradient(self.parameterisation, z, gradient)


def wrap_function(
    function: Callable[[Any], Any], parameterisation: Parameterisation, gradient: bool | str
) -> Callable[[Any], Any]:
    """Return `function` as a function of z. `gradient` is the calling keyword."""
    if parameterisation.is_identity:
        return function
    validation.validate_callable(function, "the function")
    return CoordinateFunction(function, parameterisation, gradient == "returned")


def describe_fixed_values(parameterisation: Parameterisation) -> str | None:
    """Return the part of a checkpoint's identity that its domain lacks."""
    pairs = zip(parameterisation.names, parameterisation.fixed_values.tolist(), strict=True)
    return ", ".join(f"{name}={value!r}" for name, value in pairs if not np.isnan(value)) or None


def parse_told_points(
    parameterisation: Parameterisation, x: Any, gradients: Any, pending: np.ndarray
) -> tuple[Any, Any]:
    """Return the arguments of `tell` in z, given the `pending` points (k, d)."""
    names = parameterisation.names
    if parameterisation.is_identity:
        return parameterisation.complete_points(x), gradients
    ordered = order_columns(parameterisation.complete_points(x), names, "x")
    points = validation.validate_points(ordered, len(names), "x")
    if parameterisation.blocks and len(pending):
        # A bijector hides decimal rounding from the log, so rounded points are matched here.
        asked = parameterisation.to_parameters(pending)
        for point in points:
            limits = _MAX_ROUNDING_ERROR * np.maximum(np.abs(point), 1)
            errors = np.abs(asked - point) / np.minimum(compute_rounding_error(point), limits)
            if errors.max(axis=1).min() <= 1:
                point[:] = asked[errors.max(axis=1).argmin()]
    z = parameterisation.parse_points(points, "x")
    if gradients is None:
        return z, None
    rows = order_columns(gradients, names, "gradients")
    if len(z) == 1 and len(rows) != 1:
        rows = [rows]
    if len(rows) != len(z):
        raise ValueError(f"gradients must have a row for each of {len(z)} points, not {len(rows)}")
    return z, [_pull_back_gradient(parameterisation, *pair) for pair in zip(z, rows, strict=True)]


def convert_paid_calls(error: BaseException | None, parameterisation: Parameterisation) -> None:
    """Express the `paid_calls` of an exception in x, so that `tell` accepts them."""
    calls = getattr(error, "paid_calls", None)
    is_converted = calls is getattr(error, "_converted_calls", None)
    if calls is None or is_converted or parameterisation.is_identity:
        return
    gradients = calls.gradients
    if gradients is not None:
        inverses = np.linalg.pinv(np.nan_to_num(parameterisation.compute_jacobians(calls.x)))
        gradients = np.einsum("n...i,nij->n...j", gradients, inverses)
    x = parameterisation.to_parameters(calls.x)
    calls = calls._replace(x=x, gradients=gradients)
    vars(error).update(paid_calls=calls, _converted_calls=calls)


def _pull_back_gradient(
    parameterisation: Parameterisation, z: Any, gradient: Any
) -> np.ndarray | None:
    """Map d/dx (..., D) at the point z to d/dz (..., d). Fixed parameters' entries are ignored."""
    if gradient is None:
        return None
    array, count = validation.as_float_array(gradient, "the gradient"), len(parameterisation.names)
    array = array.ravel() if array.size == count else array
    if array.shape[-1:] != (count,):
        raise ValueError(
            f"the gradient must have an entry for each of the {count} parameters, fixed ones "
            f"included, but has shape {array.shape}"
        )
    jacobian = parameterisation.compute_jacobians(np.asarray(z)[None])[0]
    return np.where(np.isnan(parameterisation.fixed_values), array, 0.0) @ jacobian
