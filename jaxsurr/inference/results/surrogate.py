"""The learned log-likelihood, in the user's units."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import prediction
from jaxsurr.domain import Domain, Parameterisation, TracedMap
from jaxsurr.gp import Array
from jaxsurr.inference.models.subspace import InformedSubspace
from jaxsurr.inference.models.user_function import UserFunction
from jaxsurr.inference.sampling.draws import Mode
from jaxsurr.io.serialization import register_type

_State = tuple[TracedMap, InformedSubspace, tuple[Mode, ...]]


def _project_points(state: _State, points: Array) -> Array:
    normalise, subspace, _ = state
    return subspace.project(jax.vmap(normalise)(points), jax.scipy.special)


@jax.jit
def _predict_mean(state: _State, points: Array) -> Array:
    z = _project_points(state, points)
    values = [mode.best_value + mode.target.compute_log_likelihood(z) for mode in state[-1]]
    return functools.reduce(jnp.maximum, values)


@jax.jit
def _predict_std(state: _State, points: Array) -> Array:
    z = _project_points(state, points)
    targets = [mode.target for mode in state[-1]]
    stds = [jnp.where(t.is_in_cell(z), t.model.compute_prediction(z).std, 0.0) for t in targets]
    return functools.reduce(jnp.add, stds)


@jax.jit
def _predict_log_posterior(state: _State, points: Array, is_uniform: Array) -> Array:
    log_prior = jax.vmap(state[0].compute_log_density, (0, None))(points, is_uniform)
    return _predict_mean(state, points) + log_prior


@register_type("LikelihoodSurrogate")
@dataclass(eq=False)
class LikelihoodSurrogate:
    """Predicts the log-likelihood, without the prior. It works under `jit`, `grad` and `vmap`.

    A point of shape (D,) gives a scalar, and (n, D) gives (n,). Calling it is `predict`, which
    suits dynesty; emcee needs `Posterior.log_prob`. It is accurate where the posterior has mass.

    Attributes:
        domain: The prior of the free coordinates.
        subspace, modes: The models, in normalized coordinates.
        parameterisation: The map from the free coordinates to the parameters; None is the identity.
        log_prior_normalization: The logarithm of the prior mean of exp(`log_prior`).
    """

    domain: Domain
    subspace: InformedSubspace
    modes: tuple[Mode, ...]
    parameterisation: Parameterisation = None  # type: ignore[assignment]
    log_prior_normalization: float = 0.0

    def __post_init__(self) -> None:
        self.parameterisation = self.parameterisation or Parameterisation.from_domain(self.domain)
        self._state = jax.device_put((self.domain.traced, self.subspace, self.modes))

    def __repr__(self) -> str:
        input_count = len(self.parameterisation.names)
        return f"LikelihoodSurrogate({input_count} inputs, {len(self.modes)} regions)"

    @property
    def has_functions(self) -> bool:
        """Whether the density can be evaluated. A saved file holds none of the user's functions."""
        nodes = jax.tree.leaves(self.modes, is_leaf=lambda node: isinstance(node, UserFunction))
        functions = [node.function for node in nodes if isinstance(node, UserFunction)]
        return None not in functions and self.parameterisation.is_available

    def predict(self, x: Any) -> Any:
        """The log-likelihood, which is -inf beyond a learned boundary."""
        return self._evaluate(_predict_mean, x)

    __call__ = predict

    def std(self, x: Any) -> Any:
        """The predictive standard deviation of the log-likelihood."""
        return self._evaluate(_predict_std, x)

    def compute_log_posterior(self, x: Any) -> Any:
        """The log-likelihood plus the log-prior, which is -inf outside the prior's support."""
        parameterisation, (points, is_single) = self.parameterisation, self._parse_points(x)
        xp, z = jnp if prediction.is_traced(points) else np, parameterisation.to_coordinates(points)
        result = prediction.map_in_chunks(
            _predict_log_posterior, self._state, z, self.domain.is_uniform
        )
        is_inside = ((z >= self.domain.low) & (z <= self.domain.high)).all(axis=-1)
        if (factor := self.modes[0].target.prior_factor) is not None:
            if xp is jnp:
                raise TypeError(
                    "log_prob of a run with a joint prior or log_prior= cannot be traced"
                )
            log_factors = np.zeros(len(z))
            log_factors[is_inside] = factor.function(self.domain.normalise(z[is_inside]))
            result = result + log_factors - self.log_prior_normalization
        if not parameterisation.is_identity:
            result = result - xp.asarray(parameterisation.compute_log_jacobian(z))
            is_inside &= parameterisation.satisfies_constraints(points)
        result = xp.where(is_inside, result, -np.inf)
        return result[0] if is_single else result

    def _parse_points(self, x: Any) -> tuple[Array, bool]:
        """Return the user's `x` as parameters (n, D), and whether it was a single point."""
        parameterisation = self.parameterisation
        return prediction.parse_points(parameterisation.complete_points(x), parameterisation.names)

    def _evaluate(self, function: Any, x: Any) -> Any:
        points, is_single = self._parse_points(x)
        coordinates = self.parameterisation.to_coordinates(points)
        result = prediction.map_in_chunks(function, self._state, coordinates)
        return result[0] if is_single else result
