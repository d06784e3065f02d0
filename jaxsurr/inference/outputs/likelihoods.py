"""Cheap log-likelihoods of outputs y (n, m) and nuisance values (n, K), in the user's units."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import validation
from jaxsurr.gp import Array, pad
from jaxsurr.gp.hyperparameters import ArrayT
from jaxsurr.inference.models.user_function import UserFunction
from jaxsurr.io.serialization import register_type

_CURVATURE_GROUP_COUNT = 256  # More outputs than this share their finite differences.
_BATCH_SIZE, _BATCH_VALUE_COUNT = 64, 2**20  # The limits on rows and on values in one call.
_CURVATURE_STEP = 1e-3  # Relative to each output's spread.


@register_type("GaussianLikelihood")
class GaussianLikelihood(NamedTuple):
    """Normal errors. If there is a nuisance parameter, it multiplies every standard deviation.

    Attributes:
        observed: (m,), zero where it is missing.
        whitening: (m,) or (m, k), which maps residuals to independent standard normals. It is
            zero for a missing value.
        log_normalization: The log-likelihood of zero residuals.
        observed_count: The number of values that are not missing.
    """

    observed: Array
    whitening: Array
    log_normalization: Array
    observed_count: Array

    @property
    def is_traceable(self) -> bool:
        return True

    def whiten(self, residuals: ArrayT) -> ArrayT:
        matrix = self.whitening
        return cast(ArrayT, residuals @ matrix if matrix.ndim == 2 else residuals * matrix)

    def evaluate(self, y: ArrayT, nuisance: Array) -> ArrayT:
        """Return the log-likelihoods (n,), on the host or under jit."""
        scale, log = nuisance.prod(axis=1), nuisance.__array_namespace__().log
        squares = (self.whiten(y - self.observed) ** 2).sum(axis=1)
        return self.log_normalization - 0.5 * squares / scale**2 - self.observed_count * log(scale)

    def fit_metric(self, y: np.ndarray, nuisance: np.ndarray, spread: np.ndarray) -> "Metric":
        return Metric(self.whitening / nuisance.prod())


class _BatchedFunction:
    """A user's `log_likelihood` over batches: by `vmap` if that reproduces it, else by a loop."""

    def __init__(self, function: Callable[..., Any], takes_nuisance: bool) -> None:
        self._function, self._argument_count = function, 1 + takes_nuisance
        self._batched = jax.jit(jax.vmap(lambda *point: jnp.reshape(self._call(*point), ())))
        self.is_traceable: bool | None = None

    def __call__(self, y: Array, nuisance: Array) -> Array:
        if isinstance(y, jax.core.Tracer):
            if self.is_traceable:
                return self._batched(y, nuisance).astype(float)
            shape = jax.ShapeDtypeStruct((len(y),), jnp.float64)
            return jax.pure_callback(self._loop, shape, y, nuisance, vmap_method="sequential")
        y, nuisance = np.asarray(y), np.asarray(nuisance)
        if self.is_traceable is None:
            self.is_traceable = self._test_tracing(y[:1], nuisance[:1])
        return self._call_batched(y, nuisance) if self.is_traceable else self._loop(y, nuisance)

    def _call(self, *point: Array) -> Any:
        return self._function(*point[: self._argument_count])

    def _call_batched(self, y: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        size = min(_BATCH_SIZE, max(_BATCH_VALUE_COUNT // y.shape[1], 1))
        batches = ((y[i : i + size], nuisance[i : i + size]) for i in range(0, len(y), size))
        values = [self._batched(pad(a, size), pad(b, size)) for a, b in batches]
        return np.concatenate(values, dtype=float)[: len(y)]

    @np.errstate(all="ignore")  # Emulated outputs can lie outside the likelihood's support.
    def _loop(self, y: np.ndarray, nuisance: np.ndarray) -> np.ndarray:
        points = zip(np.array(y), np.array(nuisance), strict=True)
        values = validation.as_float_array(
            [self._call(*each) for each in points], "log_likelihood's value"
        )
        if values.size != len(y):
            raise ValueError(f"log_likelihood must return one number, not shape {values.shape[1:]}")
        return values.reshape(len(y))

    def _test_tracing(self, y: np.ndarray, nuisance: np.ndarray) -> bool:
        expected = self._loop(y, nuisance)
        try:
            jax.eval_shape(
                jax.grad(lambda *point: self._batched(*point).sum(), (0, 1)), y, nuisance
            )
            return np.allclose(self._call_batched(y, nuisance), expected, equal_nan=True)
        except Exception:  # Untraceable code raises errors of every kind.
            return False


def wrap_likelihood(function: Callable[..., Any], nuisance_count: int) -> UserFunction:
    """Wrap f(outputs, nuisance_values), or f(outputs) if there is no nuisance parameter."""
    signature = inspect.signature(validation.validate_callable(function, "log_likelihood"))
    for argument_count in (2,) if nuisance_count else (1, 2):
        try:
            signature.bind(*range(argument_count))
        except TypeError:
            continue
        return UserFunction("log_likelihood", _BatchedFunction(function, argument_count == 2))
    raise TypeError(f"log_likelihood must take (outputs, nuisance_values), not {signature}")


@register_type("CustomLikelihood")
class CustomLikelihood(NamedTuple):
    """A user's likelihood, from `wrap_likelihood`."""

    function: UserFunction

    @property
    def is_traceable(self) -> bool:
        return bool(getattr(self.function.function, "is_traceable", False))

    def evaluate(self, y: ArrayT, nuisance: Array) -> ArrayT:
        """Return the log-likelihoods (n,), on the host or under jit. NaN becomes -inf."""
        values = self.function(y, nuisance)
        return values.__array_namespace__().where(values < np.inf, values, -np.inf)

    def fit_metric(self, y: np.ndarray, nuisance: np.ndarray, spread: np.ndarray) -> "Metric":
        """Estimate the diagonal Fisher information at `y` (m,), by steps relative to `spread`."""
        group_count = min(len(y), _CURVATURE_GROUP_COUNT)
        groups = np.arange(len(y)) * group_count // len(y)
        sizes = _CURVATURE_STEP * np.where(y == 0, spread, np.minimum(spread, 100 * np.abs(y)))
        signs = np.random.default_rng(0).choice([-1.0, 1.0], len(y))
        steps = (groups == np.arange(group_count)[:, None]) * sizes * signs
        slopes, curvatures = differentiate_along(self, y, nuisance, steps)
        information = np.maximum(curvatures, slopes**2) / np.bincount(groups)
        return Metric(np.sqrt(information[groups]) / np.where(sizes > 0, sizes, np.inf))


OutputLikelihood = GaussianLikelihood | CustomLikelihood


class Metric(NamedTuple):
    """A linear map (m,) or (m, k) under which the likelihood has about unit curvature."""

    matrix: np.ndarray

    def __call__(self, differences: np.ndarray) -> np.ndarray:
        return differences @ self.matrix if self.matrix.ndim == 2 else differences * self.matrix


def differentiate_along(
    likelihood: OutputLikelihood, y: np.ndarray, nuisance: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and the absolute second central differences (k,) along `steps` (k, m).

    Both are zero along a step that leaves the likelihood's support.
    """
    points = np.concatenate([y[None], y + steps, y - steps])
    values = likelihood.evaluate(points, np.tile(nuisance, (len(points), 1)))
    with np.errstate(invalid="ignore"):
        above, below = (values[1:] - values[0]).reshape(2, -1)
        differences = np.array([(above - below) / 2, np.abs(above + below)])
    return tuple(np.where(np.isfinite(differences), differences, 0.0))
