"""Nonlinear reduction: a small network that maps the inputs to a few coordinates."""

from itertools import pairwise
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr.gp import Array, compute_padded_size, pad
from jaxsurr.io.serialization import register_type
from jaxsurr.runtime.compilation import compile_function

_HIDDEN_WIDTH = 32
_BATCH_SIZE = 64
_EPOCH_COUNT, _STEPS_PER_EPOCH = 40, 150
_PEAK_LEARNING_RATE = 1e-2
_AUXILIARY_LOSS_WEIGHT = 0.1  # keeps the first coordinate near the output, and so bounded
_GROUP_LASSO_WEIGHT = 1e-4  # on each input's weights, so that unused inputs drop out


@register_type("Network")
class Network(eqx.Module):
    """A perceptron with SiLU activations, applied along the last axis."""

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]

    def __call__(self, x: Array) -> Array:
        for weight, bias in zip(self.weights[:-1], self.biases[:-1], strict=True):
            x = jax.nn.silu(x @ weight + bias)
        return x @ self.weights[-1] + self.biases[-1]


class _TrainingData(NamedTuple):
    x: Array  # (n, r)
    values: Array  # (n,), standardised
    gradients: Array  # (n, r)
    gradient_weights: Array  # (n,), zero where there is no gradient
    validation: Array  # (n,), True on the rows that choose the best epoch


def fit_encoder(
    x: np.ndarray, y: np.ndarray, gradients: np.ndarray | None, dim: int, held_out: np.ndarray
) -> Network:
    """Learn `dim` coordinates from which y, and its gradients where finite, can be decoded.

    Rows marked `held_out` are not trained on: they only choose when to stop.
    """
    rng, scale = np.random.default_rng(0), y.std() or 1.0
    scaled_gradients = np.full(x.shape, np.nan) if gradients is None else gradients / scale
    has_gradient = np.isfinite(scaled_gradients).all(axis=1)
    scaled_gradients = np.where(has_gradient[:, None], scaled_gradients, 0.0)
    weights = has_gradient / max(np.mean(np.sum(scaled_gradients**2, axis=1)), 1.0)
    columns = x, (y - y.mean()) / scale, scaled_gradients, weights, held_out
    examples = _TrainingData(*(pad(column, compute_padded_size(len(x)), 0) for column in columns))
    batches = rng.choice(np.flatnonzero(~held_out), (_EPOCH_COUNT, _STEPS_PER_EPOCH, _BATCH_SIZE))
    networks = (
        _initialize_network((x.shape[1], _HIDDEN_WIDTH, _HIDDEN_WIDTH, dim), rng),
        _initialize_network((dim, _HIDDEN_WIDTH, 1), rng),
    )
    return train.optimized(networks, examples, batches)


def _initialize_network(widths: tuple[int, ...], rng: np.random.Generator) -> Network:
    shapes = list(pairwise(widths))
    return Network(
        tuple(rng.uniform(-1, 1, shape) / np.sqrt(shape[0]) for shape in shapes),
        tuple(rng.uniform(-1, 1, shape[1]) / np.sqrt(shape[0]) for shape in shapes),
    )


def _predict_output(networks: tuple[Network, Network], x: Array) -> Array:
    encoder, decoder = networks
    code = encoder(x)
    return (code + decoder(code))[..., 0]  # a decoder that starts monotone seldom folds the code


@compile_function()
def train(start: tuple[Network, Network], examples: _TrainingData, batches: Array) -> Network:
    """Run Adam on an encoder and its decoder. Returns the encoder of the best epoch."""
    import optax  # Only tracing needs it, and a cached step is not traced.

    optimiser = optax.adam(
        optax.cosine_onecycle_schedule(_EPOCH_COUNT * _STEPS_PER_EPOCH, _PEAK_LEARNING_RATE)
    )

    def compute_loss(networks: tuple[Network, Network], rows: Array) -> Array:
        values, pull_back = jax.vjp(lambda x: _predict_output(networks, x), examples.x[rows])
        (gradients,) = pull_back(jnp.ones_like(values))
        gradient_errors = jnp.sum((gradients - examples.gradients[rows]) ** 2, axis=1)
        errors = (values - examples.values[rows]) ** 2
        errors += (
            _AUXILIARY_LOSS_WEIGHT
            * (networks[0](examples.x[rows])[:, 0] - examples.values[rows]) ** 2
        )
        usage = jnp.sum(jnp.sqrt(jnp.sum(networks[0].weights[0] ** 2, axis=1) + 1e-12))
        return (
            jnp.mean(errors + examples.gradient_weights[rows] * gradient_errors)
            + _GROUP_LASSO_WEIGHT * usage
        )

    def take_step(carry: tuple, rows: Array) -> tuple[tuple, None]:
        networks, state = carry
        updates, state = optimiser.update(jax.grad(compute_loss)(networks, rows), state)
        return (optax.apply_updates(networks, updates), state), None

    def run_epoch(carry: tuple, rows: Array) -> tuple[tuple, tuple]:
        (networks, state), _ = jax.lax.scan(take_step, carry, rows)
        errors = (_predict_output(networks, examples.x) - examples.values) ** 2
        return (networks, state), (networks[0], jnp.sum(errors, where=examples.validation))

    _, (encoders, errors) = jax.lax.scan(run_epoch, (start, optimiser.init(start)), batches)
    best = jnp.nanargmin(errors)
    return jax.tree.map(lambda stack: stack[best], encoders)
