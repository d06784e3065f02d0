"""What the true likelihood's gradients give without a surrogate: plain NUTS, and Laplace.

NUTS runs one chain from a prior draw. Its cost is the gradient calls, warm-up included, from which
the draws so far meet the limits on gskl and mmtv and keep meeting them; it gives no evidence.
Laplace starts from the best of 1,000 prior draws, and is tried both in the problem's own inputs
and in those where the prior is standard normal.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from scipy import optimize

from benchmarks import OUTPUT_DIRECTORY
from benchmarks.inference import nuts, problems, references
from benchmarks.inference.problems import Problem
from benchmarks.inference.scoring import Reference, is_solved
from benchmarks.report import format_table

_DRAWS = 20_000


def count_nuts_calls(
    problem: Problem, reference: Reference, seeds: list[int], warmup: int, length: int
) -> list[float]:
    """The calls that solve the problem, for each seed; inf where `length` draws do not."""
    chain = nuts.make_chain(problem, warmup, length)
    costs = []
    for seed in seeds:
        candidates, values = _sample_prior(problem, seed, 100)
        start = candidates[np.isfinite(values)][0]
        positions, steps = map(np.asarray, chain(jax.random.key(seed), start))
        draws = problem.summarize(np.asarray(nuts.to_inputs(problem, positions[warmup:])))
        cost = np.inf
        for count in np.geomspace(length, 50, 40).astype(int):
            if not is_solved(reference.compute_errors(draws[:count], reference.log_evidence)):
                break
            cost = float(steps[: warmup + count].sum())
        costs.append(cost)
    return costs


def is_solved_by_laplace(problem: Problem, reference: Reference) -> bool:
    candidates, values = _sample_prior(problem, 0, 1_000)
    start = candidates[values.argmax()]

    def log_joint(z: jax.Array) -> jax.Array:
        return nuts.log_likelihood(problem, z) - (z @ z + len(z) * np.log(2 * np.pi)) / 2

    answers = []
    if normal := _fit_laplace(log_joint, start, None):
        answers.append((np.asarray(nuts.to_inputs(problem, normal[0])), normal[1]))
    if problem.bounds is not None:
        start = np.asarray(nuts.to_inputs(problem, start))
        if plain := _fit_laplace(problem.evaluate_jax, start, problem.bounds):
            inside = problem.contains(plain[0])
            if inside.sum() > 100:
                log_evidence = plain[1] + np.log(inside.mean()) - problem.log_volume
                answers.append((plain[0][inside], log_evidence))
    return any(
        is_solved(reference.compute_errors(problem.summarize(x), log_z)) for x, log_z in answers
    )


def _fit_laplace(
    log_density: Callable[[jax.Array], jax.Array], start: np.ndarray, bounds: np.ndarray | None
) -> tuple[np.ndarray, float] | None:
    """Draws from the Gaussian at the mode, and the log of its mass; None if it is not a maximum."""
    # Inputs in unequal units would stall the optimiser.
    scale = np.ones(len(start)) if bounds is None else np.diff(bounds)[:, 0]

    def compute_loss(u: jax.Array) -> jax.Array:
        return -log_density(u * scale)

    limits = None if bounds is None else bounds / scale[:, None]
    objective = jax.jit(jax.value_and_grad(compute_loss))
    mode = optimize.minimize(objective, start / scale, jac=True, method="L-BFGS-B", bounds=limits)
    curvatures, directions = np.linalg.eigh(jax.jit(jax.hessian(compute_loss))(mode.x))
    if not np.all(curvatures > 0):
        return None
    noise = np.random.default_rng(0).normal(size=(_DRAWS, len(start)))
    draws = (mode.x + (noise / np.sqrt(curvatures)) @ directions.T) * scale
    return draws, -mode.fun + np.log(scale).sum() + np.log(2 * np.pi / curvatures).sum() / 2


def _sample_prior(problem: Problem, seed: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    z = np.random.default_rng(seed).normal(size=(count, problem.dim))
    return z, np.array(list(map(problem.evaluate_numpy, np.asarray(nuts.to_inputs(problem, z)))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    problems.add_arguments(parser, default=problems.BASIC_GROUPS)
    references.add_argument(parser)
    parser.add_argument("--seeds", nargs="+", type=int, default=range(5))
    parser.add_argument("--warmup", type=int, default=200, help="NUTS iterations of warm-up")
    parser.add_argument("--draws", type=int, default=5_000, help="the maximum number of NUTS draws")
    parser.add_argument("--results", type=Path, default=OUTPUT_DIRECTORY / "baselines.json")
    args = parser.parse_args()

    results, records = {}, []
    for name, problem in problems.select_problems(args).items():
        reference = references.find_reference(name, problem, args.references)
        costs = count_nuts_calls(problem, reference, args.seeds, args.warmup, args.draws)
        solved = is_solved_by_laplace(problem, reference)
        results[name] = {"nuts_calls": costs, "laplace_solves": solved}
        median = f"{np.median(costs):,.0f}" if np.isfinite(np.median(costs)) else "not solved"
        solved_count = f"{np.isfinite(costs).sum()} of {len(costs)}"
        records.append(
            {
                "problem": name,
                "NUTS: median calls": median,
                "NUTS: solved": solved_count,
                "Laplace solves it": solved,
            }
        )
        print(name, results[name], flush=True)
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.write_text(json.dumps(results, indent=1))
    print(format_table(records))


if __name__ == "__main__":
    main()
