"""Hyperparameters: the nodes of a model that the fit may change, each with its prior."""

from typing import Any, NamedTuple, TypeAlias, TypeVar

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxsurr.io.serialization import register_type

Tree = TypeVar("Tree")
Array: TypeAlias = jax.Array | np.ndarray  # NumPy on the host, JAX under jit.
ArrayT = TypeVar("ArrayT", bound=Array)  # For a function that returns the kind that it is given.


@register_type("Hyperparameter")
class Hyperparameter(NamedTuple):
    """value = loc + scale * raw, where `raw` has a standard Student t prior. All share a shape.

    A scale of zero fixes the value, with no new compilation.
    """

    loc: Array
    scale: Array
    raw: Array

    @property
    def value(self) -> Array:
        return self.loc + self.scale * self.raw


def make_hyperparameter(loc: ArrayLike, scale: ArrayLike) -> Hyperparameter:
    """Return a hyperparameter at the mode of its prior, raw = 0."""
    loc, scale = np.broadcast_arrays(np.asarray(loc, float), np.asarray(scale, float))
    return Hyperparameter(loc.copy(), scale.copy(), np.zeros(loc.shape))


def _is_hyperparameter(node: object) -> bool:
    return isinstance(node, Hyperparameter)


def get_parameters(model: Any) -> np.ndarray:
    """Return the `raw` values of all hyperparameters in `model` as one vector, on the host."""
    return np.concatenate([np.ravel(node.raw) for node in list_hyperparameters(model)])


def list_hyperparameters(model: Any) -> list[Hyperparameter]:
    """Return the hyperparameters in `model`, in the order of `get_parameters`."""
    return list(filter(_is_hyperparameter, jax.tree.leaves(model, is_leaf=_is_hyperparameter)))


def set_parameters(model: Tree, vector: Array) -> Tree:
    """The inverse of `get_parameters`, on the host or under jit."""
    nodes, structure = jax.tree.flatten(model, is_leaf=_is_hyperparameter)
    start = 0
    for index, node in enumerate(nodes):
        if _is_hyperparameter(node):
            stop = start + node.loc.size
            nodes[index] = node._replace(raw=vector[start:stop].reshape(node.loc.shape))
            start = stop
    return jax.tree.unflatten(structure, nodes)
