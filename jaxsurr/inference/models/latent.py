"""What every `LikelihoodModel` derives from the joint posterior of its latent GP."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsurr import gp
from jaxsurr.gp import Array
from jaxsurr.gp.classifier import compute_feasibility
from jaxsurr.inference.models.protocol import BatchRequest, ModelPrediction
from jaxsurr.runtime.compilation import compile_function

T = TypeVar("T")

BLOCK_SIZE = 256  # Points in one compiled prediction: one size, so one compilation.


def map_blocks(function: Callable[[Any, Array], T], state: Any, u: np.ndarray) -> T:
    """Return a compiled, row-wise `function(state, u)` for any number of rows (n, D), n >= 1."""
    starts = range(0, len(u), BLOCK_SIZE)
    parts = [function(state, gp.pad(u[start : start + BLOCK_SIZE], BLOCK_SIZE)) for start in starts]
    return jax.tree.map(lambda *fields: np.concatenate(fields)[: len(u)], *parts)


@compile_function()
def predict_feasibility(classifier: gp.ConditionedGP, u: Array) -> Array:
    """Return the probability (n,) that the log-likelihood is finite."""
    return compute_feasibility(*classifier.predict(u)[:2])


@compile_function()
def compute_average_std(process: gp.ConditionedGP, u: Array, std: Array) -> Array:
    """Return the std of the mean of n errors with the stds `std` and the GP's correlation at u."""
    prediction = process.predict(u)
    weights = std / jnp.sqrt(prediction.variance + 1e-300) / len(u)
    variance = weights @ process.covariance(prediction, weights, np.arange(len(u)))
    return jnp.sqrt(jnp.maximum(variance, 0.0))


def select_batch(
    process: gp.ConditionedGP,
    compute_std: Callable[[Array, Array], Array],
    prediction: ModelPrediction,
    request: BatchRequest,
) -> Array:
    """Implement `LikelihoodModel.select_batch`, given `compute_std(link, latent variance)`."""
    noise = prediction.latent_noise_variance

    def compute_score(variance: Array) -> Array:
        gain = jnp.log(variance / (variance + noise))  # A noisy call resolves only a part.
        return request.compute_score(compute_std(prediction.link, variance)) + 0.5 * gain

    counts = request.pending_count, request.total_count, request.size
    return gp.select_batch(process, process.predict(request.u), compute_score, noise, *counts)
