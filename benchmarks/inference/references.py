"""Computes the true posterior and log-evidence of inference problems, and caches them.

The method is exact sampling where a problem has a sampler, quadrature in one or two dimensions,
and otherwise importance sampling from a mixture fitted to NUTS draws. The other benchmarks do this
by themselves when they miss a reference; run this command to refresh the cache, or to check a
references file against it.
"""

import argparse
import json
from dataclasses import asdict
from functools import partial
from pathlib import Path

import jax
import numpy as np
from scipy import special, stats

from benchmarks import OUTPUT_DIRECTORY
from benchmarks.inference import nuts, problems
from benchmarks.inference.problems import Problem
from benchmarks.inference.scoring import Reference

CACHE_DIRECTORY = OUTPUT_DIRECTORY / "references"
_DRAWS, _CHUNK = 400_000, 20_000
_CHAINS, _WARMUP, _CHAIN_LENGTH = 16, 200, 300
_MAX_COMPONENTS, _DEGREES_OF_FREEDOM, _PRIOR_WEIGHT = 8, 8, 0.3
_TARGET_EFFECTIVE_DRAWS, _MIN_EFFECTIVE_DRAWS, _MAX_CHUNKS = 100_000, 20_000, 200

WeightedDraws = tuple[
    np.ndarray, np.ndarray
]  # Scored quantities, and logs of weights that sum to Z.


def add_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--references", type=Path, help="a JSON file of references by name; others are computed"
    )


def find_reference(name: str, problem: Problem, file: Path | None = None) -> Reference:
    """The reference in `file`, else the cached one, else a new one."""
    cached = CACHE_DIRECTORY / f"{name}.json"
    for path in filter(None, [file, cached if cached.exists() else None]):
        if entry := json.loads(path.read_text()).get(name):
            arrays = (np.array(entry[key]) for key in ("mean", "cov", "bin_edges"))
            return Reference(entry["log_evidence"], entry["effective_draws"], *arrays)
    return refresh_reference(name, problem)


def refresh_reference(name: str, problem: Problem) -> Reference:
    reference = compute_reference(problem)
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    text = json.dumps({name: asdict(reference)}, default=np.ndarray.tolist)
    (CACHE_DIRECTORY / f"{name}.json").write_text(text)
    return reference


def compute_reference(problem: Problem) -> Reference:
    rng = np.random.default_rng(0)
    if problem.sample_exactly is not None:
        draws = problem.sample_exactly(rng, _DRAWS)
        draws = draws[problem.contains(draws)]
        log_weights = np.full(len(draws), -problem.log_volume - np.log(_DRAWS))
    elif problem.dim <= 2:
        draws, log_weights = _integrate_by_quadrature(problem, rng)
    else:
        draws, log_weights = _importance_sample(problem, _run_pilot_chains(problem, rng), rng)
    reference = Reference.from_draws(
        draws, special.softmax(log_weights), special.logsumexp(log_weights)
    )
    if not reference.effective_draws >= _MIN_EFFECTIVE_DRAWS:
        raise RuntimeError(
            f"effective_draws={reference.effective_draws:.0f} is below {_MIN_EFFECTIVE_DRAWS}"
        )
    return reference


def _integrate_by_quadrature(problem: Problem, rng: np.random.Generator) -> WeightedDraws:
    """On Sobol points, since a grid's marginals would be too coarse for the bins."""
    assert problem.bounds is not None
    unit = stats.qmc.Sobol(problem.dim, seed=rng).random_base2(23)
    points = stats.qmc.scale(unit, *problem.bounds.T)
    values = np.asarray(nuts.compile_over_rows(problem.evaluate_jax)(points))
    is_significant = values > values.max() - 30
    return points[is_significant], values[is_significant] - np.log(len(points))


def _run_pilot_chains(problem: Problem, rng: np.random.Generator) -> np.ndarray:
    """NUTS draws from chains that start at the best of many prior draws, and so in many modes."""
    candidates = rng.normal(size=(_CHUNK, problem.dim))
    values = np.asarray(nuts.compile_over_rows(partial(nuts.log_likelihood, problem))(candidates))
    chain = nuts.make_chain(problem, _WARMUP, _CHAIN_LENGTH, dense_mass=problem.dim <= 20)
    starts = candidates[np.argsort(-values)[:_CHAINS]]
    runs = [chain(jax.random.key(k), start)[0] for k, start in enumerate(starts)]
    return np.vstack([np.asarray(run)[_WARMUP:] for run in runs])


def _importance_sample(
    problem: Problem, pilot_draws: np.ndarray, rng: np.random.Generator
) -> WeightedDraws:
    """Proposes from a mixture of Student t's in the informed directions and the prior elsewhere.

    The weights use the full likelihood, so the choice of directions costs efficiency only.
    """
    log_likelihood = partial(nuts.log_likelihood, problem)
    gradients = np.asarray(nuts.compile_over_rows(jax.grad(log_likelihood))(pilot_draws))
    eigenvalues, directions = np.linalg.eigh(gradients.T @ gradients / len(gradients))
    basis = directions[:, np.cumsum(eigenvalues) > 0.05]
    weights, components = _fit_mixture(pilot_draws @ basis)
    evaluate = nuts.compile_over_rows(log_likelihood)

    def sample_chunk() -> WeightedDraws:
        counts = rng.multinomial(_CHUNK, weights)
        parts = [
            distribution.rvs(n, random_state=rng)
            for distribution, n in zip(components, counts, strict=True)
        ]
        informed = np.vstack([part.reshape(-1, basis.shape[1]) for part in parts])
        z = rng.normal(size=(_CHUNK, problem.dim))
        z += (informed - z @ basis) @ basis.T
        densities = [distribution.logpdf(informed) for distribution in components]
        log_proposal = special.logsumexp(densities, b=weights[:, None], axis=0)
        log_ratio = stats.norm.logpdf(informed).sum(axis=1) - log_proposal
        scored = problem.summarize(np.asarray(nuts.to_inputs(problem, z)))
        return scored, np.asarray(evaluate(z)) + log_ratio

    pilot = special.softmax(sample_chunk()[1])
    chunks = min(int(np.ceil(_TARGET_EFFECTIVE_DRAWS * (pilot @ pilot))), _MAX_CHUNKS)
    draws, log_weights = zip(*(sample_chunk() for _ in range(chunks)), strict=True)
    return np.vstack(draws), np.concatenate(log_weights) - np.log(chunks * _CHUNK)


def _fit_mixture(draws: np.ndarray) -> tuple[np.ndarray, list[stats.rv_continuous]]:
    """Weights and components. The prior is one of them, which bounds the weights."""
    from sklearn.mixture import GaussianMixture

    count = int(np.clip(64 // draws.shape[1], 1, _MAX_COMPONENTS))
    mixture = GaussianMixture(count, reg_covar=1e-9, random_state=0).fit(draws)
    pairs = zip(mixture.means_, mixture.covariances_, strict=True)
    components = [stats.multivariate_t(*pair, df=_DEGREES_OF_FREEDOM) for pair in pairs]
    prior = stats.multivariate_normal(np.zeros(draws.shape[1]))
    return np.append((1 - _PRIOR_WEIGHT) * mixture.weights_, _PRIOR_WEIGHT), [*components, prior]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    problems.add_arguments(parser, default=problems.BASIC_GROUPS)
    add_argument(parser)
    args = parser.parse_args()
    for name, problem in problems.select_problems(args).items():
        ours = refresh_reference(name, problem)
        line = f"{name}: log-evidence {ours.log_evidence:.3f}, {ours.effective_draws:,.0f} draws"
        if args.references and name in json.loads(args.references.read_text()):
            given = find_reference(name, problem, args.references)
            line += f"; against the file, gskl {given.compute_gskl(ours.mean, ours.cov):.4f}"
            line += f" and dlogz {abs(given.log_evidence - ours.log_evidence):.4f}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
