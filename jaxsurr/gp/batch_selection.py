"""Greedy batch selection: each selected candidate is treated as observed before the next."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxsurr.gp.conditioned import ConditionedGP, Prediction
from jaxsurr.gp.hyperparameters import Array


def select_batch(
    process: ConditionedGP,
    prediction: Prediction,
    utility: Callable[[Array], Array],
    noise: Array,
    num_pending: Array | int,
    count: Array | int,
    size: int,
) -> Array:
    """Returns `size` indices of distinct candidates, of which the first `count` are filled.

    The first `num_pending` candidates are pending evaluations: they are selected first, and
    included in `count`. `utility` maps every candidate's latent variance to its score, and `noise`
    is the latent noise variance of each. Each selection lowers the variances by a rank-one update.
    """
    floor = noise + 1e-9 * prediction.variance + 1e-300

    def select_next(iteration: Array, state: tuple[jax.Array, ...]) -> tuple[Array, ...]:
        selected, is_available, variance, updates = state
        lowest = jnp.finfo(float).min
        score = jnp.nan_to_num(utility(variance), nan=lowest, neginf=lowest)
        best = jnp.where(
            iteration < num_pending, iteration, jnp.argmax(jnp.where(is_available, score, -jnp.inf))
        )
        column = process.covariance(prediction, jnp.ones(1), best[None])
        column = (column - updates[:, best] @ updates) / jnp.sqrt((variance + floor)[best])
        return (
            selected.at[iteration].set(best),
            is_available.at[best].set(False),
            jnp.maximum(variance - column**2, 1e-12 * prediction.variance),
            updates.at[iteration].set(column),
        )

    total = len(prediction.mean)
    empty = jnp.zeros(size, int), jnp.ones(total, bool), prediction.variance
    return jax.lax.fori_loop(0, count, select_next, (*empty, jnp.zeros((size, total))))[0]
