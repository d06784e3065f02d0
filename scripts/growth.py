"""Solves a growth model with D capital stocks by value-function iteration on an ASGP.

After Scheidegger and Bilionis (2019). The stocks k form two groups, equipment and structures,
whose aggregates K = weights @ k produce Y = A K_1^a_1 K_2^a_2. Investing I in a group multiplies
each of its stocks by (I / K)^delta, the rest of Y is consumed, and utility is logarithmic. The
value is then a constant plus b @ log K, which no polynomial represents. The emulator is told
nothing of the groups.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

import jaxsurr

BETA, DELTA, ALPHA = 0.95, 0.5, np.array([0.25, 0.2])
# The closed form's slopes and saving rates. A puts the steady state near K = 1.
SLOPES = ALPHA / (1 - BETA * (1 - DELTA) - BETA * DELTA * ALPHA.sum())
SAVING = BETA * DELTA * SLOPES / (1 + BETA * DELTA * SLOPES.sum())
A = 1 / SAVING.mean()
NEWTON_STEPS = 6


class Economy:
    def __init__(self, dim: int, rng: np.random.Generator) -> None:
        self.groups = np.arange(dim) % 2
        weights = (self.groups == [[0], [1]]) * rng.uniform(0.5, 1.5, dim)
        self.weights = weights / weights.sum(axis=1, keepdims=True)
        self.domain = [(0.3, 2.1)] * dim

    def sample_states(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Stocks with a level common to each group, so that aggregates vary even for large D."""
        levels = rng.uniform(0.45, 1.65, (count, 2))
        return levels[:, self.groups] * rng.uniform(0.75, 1.25, (count, len(self.groups)))

    def compute_output(self, k: jax.Array) -> jax.Array:
        return A * jnp.prod((self.weights @ k) ** ALPHA)

    def compute_reward(
        self, choice: jax.Array, k: jax.Array, value: jaxsurr.Surrogate
    ) -> jax.Array:
        """`choice` holds the log of each group's investment over consumption."""
        consumption = self.compute_output(k) / (1 + jnp.exp(choice).sum())
        growth = (consumption * jnp.exp(choice) / (self.weights @ k)) ** DELTA
        return jnp.log(consumption) + BETA * value.predict(k * growth[self.groups])

    def apply_bellman(self, k: jax.Array, value: jaxsurr.Surrogate) -> jax.Array:
        def take_newton_step(_: int, choice: jax.Array) -> jax.Array:
            slope = jax.grad(self.compute_reward)(choice, k, value)
            step = -jnp.linalg.solve(jax.hessian(self.compute_reward)(choice, k, value), slope)
            return choice + jnp.clip(step, -0.5, 0.5)

        choice = jax.lax.fori_loop(0, NEWTON_STEPS, take_newton_step, jnp.full(2, -1.5))
        # By the envelope theorem, the best choice needs no derivative of its own.
        return self.compute_reward(jax.lax.stop_gradient(choice), k, value)

    def compute_exact_value(self, k: np.ndarray) -> np.ndarray:
        flow = np.log(A * (1 - SAVING.sum())) + BETA * DELTA * SLOPES @ np.log(A * SAVING)
        return flow / (1 - BETA) + np.log(k @ self.weights.T) @ SLOPES


def iterate_value_function(
    economy: Economy, states: np.ndarray
) -> Iterator[tuple[jaxsurr.Surrogate, float]]:
    """Yields each new value function, and the largest change that the Bellman operator made."""
    last_period = jax.jit(
        jax.vmap(jax.value_and_grad(lambda k: jnp.log(economy.compute_output(k))))
    )
    # The model is an argument, so a new one of the same shape needs no new compilation.
    operator = jax.jit(jax.vmap(jax.value_and_grad(economy.apply_bellman), in_axes=(0, None)))
    values, gradients = jax.device_get(last_period(states))
    model = jaxsurr.fit(states, values, gradients, economy.domain)
    while True:
        new_values, gradients = jax.device_get(operator(states, model))
        change = new_values - values
        # MacQueen's correction: a change common to all states would go on for ever, discounted.
        values = new_values + BETA / (1 - BETA) * change.mean()
        model = jaxsurr.fit(states, values, gradients, economy.domain, previous=model)
        yield model, np.abs(change).max()


def solve_model(dim: int, points: int, iterations: int, seed: int) -> list[float]:
    """Prints the result, and returns the mean relative error after each iteration."""
    start, rng = time.perf_counter(), np.random.default_rng(seed)
    economy = Economy(dim, rng)
    test_states = economy.sample_states(1000, rng)
    exact, errors = economy.compute_exact_value(test_states), []
    for model, change in iterate_value_function(economy, economy.sample_states(points, rng)):
        absolute_errors = np.abs(np.asarray(model.predict(test_states)) - exact)
        errors.append(np.mean(absolute_errors / np.abs(exact)))
        if change < 1e-6 or len(errors) == iterations:
            break
    scaled_error = absolute_errors.mean() / exact.std()
    print(
        f"D = {dim}: mean relative error {errors[-1]:.1e} ({scaled_error:.1e} of "
        f"the value's std), d = {model.subspace.dim}, {len(errors)} iterations, "
        f"{time.perf_counter() - start:.0f} s"
    )
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dims", type=int, nargs="+", default=[10, 100, 500], help="at least 2")
    parser.add_argument("--points", type=int, default=64, help="states in each iteration")
    parser.add_argument("--iterations", type=int, default=60, help="the maximum")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--output", type=Path, default=Path("output"), help="directory for the plot"
    )
    args = parser.parse_args()

    figure = Figure(figsize=(5, 3.6), layout="constrained")
    ax = figure.add_subplot(xlabel="iteration", ylabel="mean relative error of the value")
    for dim in args.dims:
        errors = solve_model(dim, args.points, args.iterations, args.seed)
        ax.semilogy(range(1, len(errors) + 1), errors, label=f"D = {dim}")
    ax.legend(frameon=False)
    args.output.mkdir(parents=True, exist_ok=True)
    figure.savefig(args.output / "growth.png", dpi=150)


if __name__ == "__main__":
    main()
