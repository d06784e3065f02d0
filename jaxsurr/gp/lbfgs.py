"""optax's L-BFGS with a stopping rule, arranged so that the loss is compiled only once."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from jaxsurr.gp.hyperparameters import Array

if TYPE_CHECKING:
    import optax

MAX_STEP = 1.0  # In any one coordinate.


class _LBFGSState(NamedTuple):
    point: Array
    loss: Array
    gradient: Array
    move: Array
    memory: "optax.ScaleByLBFGSState"
    evaluations: Array
    stalls: Array


def minimise_lbfgs(
    loss: Callable[[Array], Array], start: Array, max_evaluations: Array, tolerance: float
) -> tuple[Array, Array]:
    """Returns the best point and its loss, which is inf if no evaluation was finite.

    Stops once three trials in a row predict a decrease below `tolerance`.
    """
    import optax  # Slow to import, and a cached step is never traced.

    lbfgs = optax.scale_by_lbfgs(memory_size=12)

    def advance(old: _LBFGSState) -> _LBFGSState:
        point = old.point + old.move
        value, gradient = jax.value_and_grad(loss)(point)
        slope = old.gradient @ old.move
        accepted = jnp.isfinite(value + gradient.sum()) & (value <= old.loss + 1e-4 * slope)
        # A step across negative curvature makes the Hessian indefinite, so it is stored as zero.
        convex = (gradient - old.gradient) @ old.move > 0
        memory = old.memory._replace(
            params=jnp.where(convex, old.point, point),
            updates=jnp.where(convex, old.gradient, gradient),
        )
        descent, memory = lbfgs.update(gradient, memory, point)
        move = -descent / jnp.maximum(1.0, jnp.abs(descent).max() / MAX_STEP)
        stalls = jnp.where(jnp.isfinite(old.loss) & (-slope < tolerance), old.stalls + 1, 0)
        new = _LBFGSState(point, value, gradient, move, memory, old.evaluations + 1, stalls)
        parabola = jnp.nan_to_num(-0.5 * slope / (value - old.loss - slope))
        shorter = old._replace(
            move=old.move * jnp.clip(parabola, 0.1, 0.5),
            evaluations=new.evaluations,
            stalls=jnp.where(jnp.isfinite(old.loss), stalls, 3),
        )
        return jax.tree.map(lambda a, b: jnp.where(accepted, a, b), new, shorter)

    zero, count = jnp.zeros_like(start), jnp.zeros((), int)
    first = _LBFGSState(
        start, jnp.array(jnp.inf, float), zero, zero, lbfgs.init(start), count, count
    )
    last = jax.lax.while_loop(
        lambda search: (search.evaluations < max_evaluations) & (search.stalls < 3), advance, first
    )
    return last.point, last.loss
